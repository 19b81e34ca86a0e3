//! The drop-in replacements for Julia's entry points. On an unsupported Julia, each forwards to the original.
//!
//! Julia's exceptions unwind through these frames, so they have no destructors: each does its work in
//! `convert_error_to_exception`, and only then calls the original or throws.

use super::error::catch_panic;
use super::install;
use super::julia_types::*;
use crate::host::image::cache_file::Stream;
use crate::host::{self, Callbacks, Datatype, Julia, JuliaException, Module, Value, sys};
use crate::{package, registry};
use anyhow::{Result, ensure};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;

/// For functions whose signature cannot return an error.
fn log_error(function: &str, error: &anyhow::Error) {
    std::io::stderr().write_all(format!("staticdata-shim: {function}: {error:#}\n").as_bytes()).ok();
}

/// Runs `body`. An error becomes a Julia exception of type `kind` if there is a handler, and is logged otherwise.
fn convert_error_to_exception<T: Copy>(
    function: &str,
    kind: &str,
    body: impl FnOnce() -> Result<T>,
) -> Result<T, Option<Value>> {
    catch_panic(body).map_err(|error| {
        let exception = catch_panic(|| {
            let julia = install::ensure_installed()?;
            ensure!(julia.has_handler());
            match error.downcast_ref::<JuliaException>() {
                Some(thrown) => Ok(thrown.exception()),
                None => julia.disable_gc().create_exception(kind, &format!("{function}: {error:#}")),
            }
        });
        exception.inspect_err(|_| log_error(function, &error)).ok()
    })
}

/// The `Julia` token, or `None` if the library cannot be installed.
fn get_supported_julia() -> Option<Julia> {
    catch_panic(install::ensure_installed).ok()
}

fn to_callbacks(mark: jl_markfunc_t, sweep: jl_sweepfunc_t) -> Callbacks {
    Callbacks { mark: mark.map_or(0, |f| f as usize), sweep: sweep.map_or(0, |f| f as usize) }
}

/// Julia's `jl_new_foreign_type`. It also registers the type, so that an image that defines the type
/// binds the callbacks again when it loads. That holds for functions of a shared library or of the main
/// program, `static` ones too. `NULL` and `@cfunction` callbacks still need `jl_reinit_foreign_type`.
///
/// Ownership: the type lives, and the callbacks' library stays loaded, for the rest of the process.
/// Threads: a Julia thread.
/// Errors: throws an `ArgumentError` for a bad argument. Where nothing could catch one, it prints the
/// cause to standard error and returns `NULL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jl_new_foreign_type(
    name: *mut jl_sym_t,
    module: *mut jl_module_t,
    supertype: *mut jl_datatype_t,
    markfunc: jl_markfunc_t,
    sweepfunc: jl_sweepfunc_t,
    haspointers: c_int,
    large: c_int,
) -> *mut jl_datatype_t {
    let checked = convert_error_to_exception("jl_new_foreign_type", "ArgumentError", || {
        Julia::check_thread()?;
        // SAFETY: the caller passes live objects or nulls.
        let (name, module, supertype) = unsafe {
            (check_value(name, "name")?, check_value(module, "module")?, check_value(supertype, "supertype")?)
        };
        let julia = get_supported_julia();
        if let Some(_julia) = julia {
            ensure!(name.is_symbol(), "parameter `name` is a {}, not a Symbol", name.datatype().name());
            Module::try_from_value(module)?;
            let found = supertype.datatype().name();
            ensure!(
                Datatype::from_value(supertype).is_some(),
                "parameter `supertype` is a {found}, not a DataType"
            );
        }
        Ok(julia)
    });
    let julia = match checked {
        Ok(checked) => checked,
        // SAFETY: `convert_error_to_exception` found a handler, and this frame owns nothing.
        Err(Some(exception)) => unsafe { host::throw(exception) },
        Err(None) => return std::ptr::null_mut(),
    };
    // SAFETY: the arguments are checked, and this frame owns nothing.
    let new = unsafe {
        sys::NEW_FOREIGN_TYPE.original()(name, module, supertype, markfunc, sweepfunc, haspointers, large)
    };
    if let Some(julia) = julia
        // SAFETY: Julia has returned a type.
        && let Ok(datatype) = unsafe { check_foreign_type(new, "new") }
    {
        registry::declare(julia, datatype);
        // Defining methods fails in a generator, but the type is still usable.
        catch_panic(|| registry::notify_new_types(julia)).ok();
    }
    new
}

/// Julia's `jl_reinit_foreign_type`. It can be repeated, and overrides what an image has recorded.
/// Returns 1.
///
/// Ownership: the callbacks' library stays loaded, also after a `dlclose`.
/// Threads: any, while no collection runs.
/// Errors: for a null or non-foreign type, and before `jl_init`, it prints the cause to standard error
/// and returns 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jl_reinit_foreign_type(
    dt: *mut jl_datatype_t,
    markfunc: jl_markfunc_t,
    sweepfunc: jl_sweepfunc_t,
) -> c_int {
    let callbacks = to_callbacks(markfunc, sweepfunc);
    let reinit = || {
        host::require_initialized()?;
        let julia = get_supported_julia();
        // SAFETY: the caller passes a live object or null.
        unsafe {
            if !install::is_installed() {
                let original = sys::REINIT_FOREIGN_TYPE.original();
                return Ok(original(check_value(dt, "dt")?.as_ptr(), markfunc, sweepfunc));
            }
            registry::reinit(julia, check_foreign_type(dt, "dt")?, callbacks);
        }
        Ok(1)
    };
    catch_panic(reinit).inspect_err(|error| log_error("jl_reinit_foreign_type", error)).unwrap_or(0)
}

/// Julia's `jl_is_foreign_type`: 1 for a foreign type, and 0 for any other Julia object.
///
/// Ownership: none is transferred.
/// Threads: any, also in a mark or sweep callback. It takes no lock.
/// Errors: for `NULL`, and before `jl_init`, it prints the cause to standard error and returns 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jl_is_foreign_type(dt: *mut jl_datatype_t) -> c_int {
    let query = || {
        host::require_initialized()?;
        // SAFETY: the caller passes a live object or null.
        Ok(unsafe { sys::IS_FOREIGN_TYPE.original()(check_value(dt, "dt")?.as_ptr()) })
    };
    catch_panic(query).inspect_err(|error| log_error("jl_is_foreign_type", error)).unwrap_or(0)
}

/// Julia's `jl_create_system_image`, which Julia calls at the end of a process that writes a package or
/// system image. It records the registry in the image, and lets Julia's writer do the rest.
///
/// Ownership: as for Julia's own, the caller gets the streams.
/// Threads: a Julia thread, while no other runs Julia code.
/// Errors: it prints the cause to standard error and exits with status 1, so that no image is left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jl_create_system_image(
    native_data: *mut *mut c_void,
    worklist: *mut jl_array_t,
    emit_split: i32,
    s: *mut *mut ios_t,
    z: *mut *mut ios_t,
    udeps: *mut *mut jl_array_t,
    srctextpos: *mut i64,
) {
    catch_panic(Julia::check_thread).unwrap_or_else(|error| package::exit_with_error(&error));
    // SAFETY: the caller passes a live vector or null.
    let (modules, original) = (unsafe { Value::from_raw(worklist) }, sys::CREATE_IMAGE.original());
    // SAFETY: the arguments are the caller's, and this frame owns nothing.
    let write = || unsafe { original(native_data, worklist, emit_split, s, z, udeps, srctextpos) };
    let Some(julia) = get_supported_julia() else { return write() };
    package::write_image(julia, modules, || {
        write();
        // SAFETY: the writer has stored its streams.
        unsafe { Stream::from_raw(if emit_split != 0 { *z } else { *s }) }
    })
}

/// The hook for `jl_restore_package_image_from_file` if `IS_NATIVE`, or else for `jl_restore_incremental`.
pub(super) unsafe extern "C" fn load_image<const IS_NATIVE: bool>(
    path: *const c_char,
    dependencies: Value,
    complete: c_int,
    name: *const c_char,
    ignore_native: c_int,
) -> Value {
    let loader = if IS_NATIVE { &sys::LOAD_NATIVE_IMAGE } else { &sys::LOAD_PLAIN_IMAGE };
    let original = loader.original();
    // SAFETY: the arguments are the caller's.
    let call = |path, complete| unsafe { original(path, dependencies, complete, name, ignore_native) };
    let Some(julia) = get_supported_julia() else { return call(path, complete) };
    let loader = |path: &CStr, needs_complete_info: bool| {
        // SAFETY: the closure owns nothing that has a destructor.
        unsafe { julia.catch(|| call(path.as_ptr(), complete | c_int::from(needs_complete_info))) }
    };
    // SAFETY: Julia passes a C string.
    let path = unsafe { CStr::from_ptr(path) };
    match convert_error_to_exception("loading a package", "ErrorException", || {
        package::load(julia, path, loader)
    }) {
        Ok(result) => result,
        // SAFETY: `convert_error_to_exception` found a handler, and this frame owns nothing.
        Err(Some(exception)) => unsafe { host::throw(exception) },
        // As Julia does on an exception that nothing catches.
        Err(None) => std::process::exit(1),
    }
}
