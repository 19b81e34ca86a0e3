//! The compiler's objects in the running Julia: code instances, methods, bindings and worlds.
//!
//! All of these are unrooted, like any `Value`. Only the items marked "also on 1.10" work on that release.

mod binding;
mod edges;
mod flags;
mod inferred;
mod instance;
mod invalidation_log;
mod method;
mod object;
mod observers;
mod payload;
mod references;
mod sizeof;
mod source;
mod table;

pub use binding::Binding;
pub use edges::{Edge, Target};
pub use inferred::{NewlyInferred, RestoredImage, contains_new_type};
pub use instance::{CodeInstance, MethodInstance, WorldRange};
pub use invalidation_log::InvalidationCause;
pub use method::Method;
pub use object::{Identity, create_vector, find_package_image, format_value, nothing};
pub use observers::{Observers, observe};
pub use payload::DataScanner;
pub use references::ImageItem;
pub use table::{Matches, MethodTable};

use crate::host::GcDisableGuard;
use crate::host::sys::*;
use anyhow::{Result, ensure};
use std::sync::atomic::{AtomicUsize, Ordering};

fn load_counter(counter: *mut usize) -> usize {
    // SAFETY: callers name a `size_t` of the runtime.
    unsafe { AtomicUsize::from_ptr(counter) }.load(Ordering::Acquire)
}

/// Fails with an error that names `function_name` on a Julia without owners.
pub fn require_owners(gc: &GcDisableGuard, function_name: &str) -> Result<()> {
    ensure!(
        gc.capabilities.has_code_owners,
        "{function_name} needs Julia 1.12: code instances have no owner and no edges in Julia {}",
        crate::host::get_version()?
    );
    Ok(())
}

/// `jl_world_counter`. Unlike `jl_get_world_counter`, this is also correct inside a generator.
pub fn get_world_counter(_gc: &GcDisableGuard) -> usize {
    load_counter(jl_world_counter())
}

/// `jl_require_world`: the last world of the system image, on which every package was precompiled.
pub fn get_require_world(_gc: &GcDisableGuard) -> usize {
    load_counter(jl_require_world())
}

/// Whether this process has redefined a binding of an image. Always false on 1.10.
pub fn has_replaced_image_binding(gc: &GcDisableGuard) -> bool {
    gc.capabilities.has_code_owners && load_counter(jl_first_image_replacement_world()) != usize::MAX
}
