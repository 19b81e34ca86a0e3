//! The error type of the C API, and the FFI boundary that catches panics.

use super::julia_types::jl_value_t;
use crate::error::{Failure, JLSD_ERROR_JULIA_EXCEPTION, JLSD_ERROR_OTHER, failure, jlsd_error_code_t};
use crate::graph::convert_to_failure;
use crate::host::{self, JuliaException};
use anyhow::Result;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Why a call failed. The caller owns it, and frees it with `jlsd_error_free`.
pub struct jlsd_error_t {
    message: CString,
    code: jlsd_error_code_t,
    /// `path`, `type_name` and `reason` of `jlsd_error_info_t`.
    fields: [Option<CString>; 3],
    cause: anyhow::Error,
}

impl jlsd_error_t {
    #[cold]
    fn new(cause: anyhow::Error) -> Self {
        let Failure { code, message, path, type_name, reason } = convert_to_failure(&cause);
        let is_exception = code == JLSD_ERROR_OTHER && cause.is::<JuliaException>();
        let code = if is_exception { JLSD_ERROR_JULIA_EXCEPTION } else { code };
        let fields = [path, type_name, reason].map(|field| field.as_deref().map(c_string));
        Self { message: c_string(&message), code, fields, cause }
    }
}

/// The structured form of an error. A string that does not apply is `NULL`.
#[repr(C)]
pub struct jlsd_error_info_t {
    /// The category.
    pub code: jlsd_error_code_t,
    /// The path to the object that cannot be saved, which starts with the name of its root.
    pub path: *const c_char,
    /// The foreign type concerned.
    pub type_name: *const c_char,
    /// Why an instance cannot be saved, or why a callback failed.
    pub reason: *const c_char,
}

/// Converts `text` to a C string, with each NUL byte escaped.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no NUL is left")
}

#[inline(always)]
pub fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(body));
    host::raise_deferred_interrupt();
    result.unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(failure!(JLSD_ERROR_INTERNAL, "internal error in staticdata-shim: {}", text.unwrap_or("a panic"))
            .into())
    })
}

/// The body of an export that returns an error, or null.
pub fn run_ffi_boundary(body: impl FnOnce() -> Result<()>) -> *mut jlsd_error_t {
    match catch_panic(body) {
        Ok(()) => std::ptr::null_mut(),
        Err(error) => Box::into_raw(Box::new(jlsd_error_t::new(error))),
    }
}

/// The text of an error, which names the cause. It can change between releases: branch on `jlsd_error_get_info`.
///
/// Ownership: the text lives as long as the error.
/// Threads: any.
/// Errors: none. For `NULL`, the text is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_error_message(error: *const jlsd_error_t) -> *const c_char {
    // SAFETY: the caller passes null or the result of `run_ffi_boundary`.
    unsafe { error.as_ref() }.map_or(c"", |error| &error.message).as_ptr()
}

/// The code and the fields of an error.
///
/// Ownership: the strings live as long as the error.
/// Threads: any.
/// Errors: none. For `NULL`, the code is `JLSD_ERROR_OTHER` and the strings are `NULL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_error_get_info(error: *const jlsd_error_t) -> jlsd_error_info_t {
    // SAFETY: the caller passes null or the result of `run_ffi_boundary`.
    let error = unsafe { error.as_ref() };
    let [path, type_name, reason] = std::array::from_fn(|index| {
        error.and_then(|error| error.fields[index].as_ref()).map_or(std::ptr::null(), |field| field.as_ptr())
    });
    jlsd_error_info_t { code: error.map_or(JLSD_ERROR_OTHER, |error| error.code), path, type_name, reason }
}

/// The Julia exception that the error wraps, or `NULL` if the error originates in the library.
///
/// Ownership: the exception lives at least as long as the error.
/// Threads: any.
/// Errors: none. `NULL` is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_error_exception(error: *const jlsd_error_t) -> *mut jl_value_t {
    // SAFETY: the caller passes null or the result of `run_ffi_boundary`.
    let bare = unsafe { error.as_ref() }.map(|error| &error.cause).filter(|cause| cause.chain().count() == 1);
    bare.and_then(|cause| cause.downcast_ref::<JuliaException>())
        .map_or(std::ptr::null_mut(), |thrown| thrown.exception().as_ptr())
}

/// Frees an error.
///
/// Ownership: takes the error.
/// Threads: any.
/// Errors: none. `NULL` is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_error_free(error: *mut jlsd_error_t) {
    // SAFETY: `run_ffi_boundary` allocated it, and the caller transfers ownership.
    unsafe { super::pointers::free(error) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn run_ffi_boundary_converts_a_panic_to_an_error_with_its_message() {
        let error = run_ffi_boundary(|| panic!("lost {}", "\0"));
        // SAFETY: `run_ffi_boundary` made it.
        let error = unsafe { Box::from_raw(error) };
        assert_eq!(error.message, c"internal error in staticdata-shim: lost \\0");
    }
}
