//! Which Julia is running, and what differs in it. No other file tests for a release.

use super::layout::{self, Offsets};
use super::sys::*;
use anyhow::{Result, bail, ensure};
use std::ffi::CStr;
use std::sync::OnceLock;

#[derive(Clone, Copy)]
enum Release {
    V1_10,
    V1_12,
}

/// The differences between the supported releases.
#[derive(Clone, Copy)]
pub struct Capabilities {
    pub offsets: &'static Offsets,
    /// Code instances have an owner and forward edges, and bindings have world ranges.
    pub has_code_owners: bool,
    /// An array keeps its elements in a `Memory`, and has one length for each dimension.
    pub has_memory_type: bool,
    /// Julia can be built with another collector than the stock one.
    pub has_gc_selection: bool,
    /// The functions for exception handlers take the task as their first argument.
    pub passes_task_to_handlers: bool,
    /// An object of an image has the `objectid` that it had when the image was written.
    pub keeps_object_ids: bool,
    /// The loader lists an image's code instances of other images' methods only if it is passed `completeinfo`.
    pub needs_complete_info: bool,
    /// The optimizer calls `sizeof` on the type of a constant, which throws for a foreign type.
    pub measures_constant_types: bool,
    /// The code generator takes inferred code instances, and not method instances that it infers itself.
    pub emits_from_code_instances: bool,
    /// The code generator puts the address of a slot's object into its initializer.
    pub initializes_slots: bool,
    /// The code generator needs an LLVM context that discards the names of local values.
    pub discards_value_names: bool,
}

impl Release {
    const fn get_capabilities(self) -> Capabilities {
        match self {
            Self::V1_10 => Capabilities {
                offsets: &layout::JULIA_1_10,
                has_code_owners: false,
                has_memory_type: false,
                has_gc_selection: false,
                passes_task_to_handlers: false,
                keeps_object_ids: false,
                needs_complete_info: true,
                measures_constant_types: false,
                emits_from_code_instances: false,
                initializes_slots: false,
                discards_value_names: false,
            },
            Self::V1_12 => Capabilities {
                offsets: &layout::JULIA_1_12,
                has_code_owners: true,
                has_memory_type: true,
                has_gc_selection: true,
                passes_task_to_handlers: true,
                keeps_object_ids: true,
                needs_complete_info: false,
                measures_constant_types: true,
                emits_from_code_instances: true,
                initializes_slots: true,
                discards_value_names: true,
            },
        }
    }
}

/// Whether this process has loaded Julia's runtime.
pub fn is_present() -> bool {
    ijl_ver_string::SYMBOL.find().is_some()
}

/// The running Julia's version, as it prints it.
pub fn get_version() -> Result<String> {
    ensure!(is_present(), "this process has not loaded Julia");
    // SAFETY: it returns a constant C string.
    Ok(unsafe { CStr::from_ptr(ijl_ver_string()) }.to_string_lossy().into_owned())
}

/// The capabilities of the running release, or why it is not supported. Needs no `jl_init`.
#[inline]
pub fn get_capabilities() -> Result<&'static Capabilities> {
    static CAPABILITIES: OnceLock<Capabilities> = OnceLock::new();
    // Detection is outside `get_or_init`: `dlsym` takes the dynamic linker's lock, which a calling constructor holds.
    CAPABILITIES.get().map_or_else(|| detect_release().map(|found| CAPABILITIES.get_or_init(|| found)), Ok)
}

#[cold]
fn detect_release() -> Result<Capabilities> {
    let version = get_version()?;
    // SAFETY: both return constants.
    let capabilities = match unsafe { (ijl_ver_major(), ijl_ver_minor()) } {
        (1, 10) => Release::V1_10.get_capabilities(),
        (1, 12) => Release::V1_12.get_capabilities(),
        _ => bail!("Julia {version} is not supported: staticdata-shim needs 1.10 or 1.12"),
    };
    if capabilities.has_gc_selection {
        // SAFETY: it returns a constant C string.
        let collector = unsafe { CStr::from_ptr(jl_gc_active_impl()) }.to_string_lossy();
        ensure!(collector.contains("stock"), "Julia {version} is not supported: {collector}");
    }
    Ok(capabilities)
}
