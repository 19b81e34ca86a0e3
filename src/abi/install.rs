//! Installs the hooks: on request, when preloaded, or when a drop-in is first called.
//!
//! No thread waits here while another calls Julia, since that would block a collection. Steps that call Julia may
//! therefore run on several threads, and are idempotent.

use super::drop_in;
use super::error::{catch_panic, jlsd_error_t, run_ffi_boundary};
use crate::error::{Failure, failure};
use crate::host::{self, Julia, sys};
use crate::os::library::Library;
use crate::os::patch::{PatchError, SlotChange, redirect, revert_all_patches};
use crate::package;
use anyhow::{Context, Result};
use std::ffi::c_char;
use std::io::Write;
use std::sync::{Once, OnceLock};

type CachedResult = OnceLock<Result<(), Failure>>;

/// The result of the first call with this `cache`. `step` must not call Julia or the dynamic linker.
fn run_once(cache: &CachedResult, step: impl FnOnce() -> Result<()>) -> Result<()> {
    cache.get_or_init(|| step().map_err(|error| Failure::from_chain(&error))).clone().map_err(Into::into)
}

fn patch_entry_points() -> Result<()> {
    static PATCHED: CachedResult = OnceLock::new();
    let plan = || {
        // The image writer calls `jl_is_foreign_type` for every object, so only libjulia's public trampoline is changed.
        let library = format!(
            "libjulia.so.{}",
            host::get_version()?.splitn(3, '.').take(2).collect::<Vec<_>>().join(".")
        );
        let slot = SlotChange::plan(
            &library,
            c"jl_is_foreign_type",
            &sys::IS_FOREIGN_TYPE,
            drop_in::jl_is_foreign_type,
        )?;
        let detours = [
            sys::NEW_FOREIGN_TYPE.plan_detour(drop_in::jl_new_foreign_type)?,
            sys::REINIT_FOREIGN_TYPE.plan_detour(drop_in::jl_reinit_foreign_type)?,
            sys::LOAD_NATIVE_IMAGE.plan_detour(drop_in::load_image::<true>)?,
            sys::LOAD_PLAIN_IMAGE.plan_detour(drop_in::load_image::<false>)?,
            host::plan_collection_detour()?,
        ];
        anyhow::Ok((slot, detours))
    };
    // Planning fails if the functions are already patched, and `run_once` then ignores the plan.
    let plan = plan();
    run_once(&PATCHED, || plan.and_then(|(slot, detours)| redirect(&detours).map(|()| slot.apply())))
}

fn patch_writer() -> Result<()> {
    static PATCHED: CachedResult = OnceLock::new();
    let detour = host::plan_writer_detour()
        .and_then(|_| sys::CREATE_IMAGE.plan_detour(drop_in::jl_create_system_image));
    run_once(&PATCHED, || redirect(&[detour?]))
}

fn check_and_patch(julia: Julia) -> Result<()> {
    sys::resolve_symbols(julia.capabilities)?;
    julia.check_layouts()?;
    if julia.output().is_some() {
        patch_writer()?;
    }
    patch_entry_points()
}

fn run_installation(julia: Julia) -> Result<()> {
    let version = host::get_version()?;
    check_and_patch(julia)
        .with_context(|| failure!(JLSD_ERROR_UNSUPPORTED, "Julia {version} is not supported"))?;
    // The guard also defers SIGINT, which would otherwise fail the installation permanently.
    match package::restore_loaded_images(&julia.disable_gc()) {
        // The last step patches the compiler's functions, which foreign types and instances do not need.
        Err(error) if error.is::<PatchError>() => {
            static WARNED: Once = Once::new();
            let warning = format!(
                "staticdata-shim: warning: {error:#}. Packages may omit a non-native compiler's code unless it is \
                 passed to `retain`, and a new overlay or a redefined global invalidates only what stock Julia does.\n"
            );
            WARNED.call_once(|| _ = std::io::stderr().write_all(warning.as_bytes()));
            Ok(())
        }
        result => result,
    }
}

static INSTALLATION: CachedResult = OnceLock::new();

pub fn is_installed() -> bool {
    matches!(INSTALLATION.get(), Some(Ok(())))
}

/// Every `jlsd_` export that touches Julia starts here.
pub fn enter_julia() -> Result<Julia> {
    let julia = ensure_installed()?;
    julia.check_stack()?;
    julia.run_deferred_collection()?;
    Ok(julia)
}

/// Installs the library on the first call, and returns the token for the calling thread.
pub fn ensure_installed() -> Result<Julia> {
    let julia = Julia::current()?;
    julia.check_gc_unsafe_state()?;
    if !is_installed() {
        let result =
            if INSTALLATION.get().is_none() { catch_panic(|| run_installation(julia)) } else { Ok(()) };
        // The first thread to finish decides. Each thread reverts, since it may have patched after that.
        if let Err(error) = run_once(&INSTALLATION, || result) {
            revert_all_patches().with_context(|| format!("{error}, and the patches cannot be reverted"))?;
            return Err(error);
        }
    }
    Ok(julia)
}

extern "C" fn on_load() {
    let install = || {
        host::get_capabilities()?;
        if !host::is_initialized() {
            // Preloaded, or linked into the program. The first call of a hook completes the installation.
            patch_entry_points()
        } else if Library::own().is_needed_by_another() {
            // Linked into a client library, whose types may be in an image that is already loaded.
            ensure_installed().map(drop)
        } else {
            Ok(())
        }
    };
    Library::add_alias(c"libstaticdata_shim.so");
    // An error is cached, and later calls return it.
    if host::is_present() {
        catch_panic(install).ok();
    }
}

/// cbindgen:ignore
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

/// Takes over Julia's foreign-type and image entry points for the rest of the process, also for clients
/// that are loaded already or use `RTLD_DEEPBIND`. Call it once after `jl_init`; more calls do nothing.
///
/// Ownership: the library stays loaded.
/// Threads: a Julia thread. Others may be running.
/// Errors: on an unsupported Julia, whose version the error names, and for a loaded image of another version of
/// the library. No function of Julia's is then left patched, and later calls give the same error. If only a
/// function of the compiler cannot be patched, the call succeeds and prints a warning to standard error.
#[unsafe(no_mangle)]
pub extern "C" fn jlsd_install() -> *mut jlsd_error_t {
    run_ffi_boundary(|| ensure_installed().map(drop))
}

/// Internal: called by the hidden module of a system image, whose `__init__` runs once in each init phase. It installs
/// the library, and restores the instances whose providers are initialized by the phase `phase`.
///
/// Ownership: none is transferred.
/// Threads: the Julia thread that runs the `__init__` functions.
/// Errors: as for `jlsd_install` and `jlsd_load_buffer`.
#[unsafe(no_mangle)]
pub extern "C" fn jlsd_resume_system_image(phase: usize) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        package::resume_system_image(&enter_julia()?.disable_gc(), phase)
            .context("cannot restore the foreign objects of the system image")
    })
}

/// The version of the library, to compare with `JLSD_VERSION`.
///
/// Ownership: the text is constant.
/// Threads: any, with or without Julia.
/// Errors: none.
#[unsafe(no_mangle)]
pub extern "C" fn jlsd_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
