//! Checked conversions from a caller's raw pointers to references.

use crate::error::{Failure, failure};
use anyhow::{Context, Result};
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn create_null_error(name: &str) -> Failure {
    failure!(JLSD_ERROR_INVALID_ARGUMENT, "parameter `{name}` is NULL")
}

/// A caller's out-parameter, checked before any work is done.
///
/// # Safety
/// `pointer` is null or writable.
pub unsafe fn borrow_output<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut std::mem::MaybeUninit<T>> {
    // SAFETY: the caller's contract.
    unsafe { pointer.cast::<std::mem::MaybeUninit<T>>().as_mut() }.with_context(|| create_null_error(name))
}

/// # Safety
/// `pointer` is null, or came from `Box::into_raw` and is not used again.
pub unsafe fn free<T>(pointer: *mut T) {
    if !pointer.is_null() {
        // SAFETY: the caller's contract.
        drop(unsafe { Box::from_raw(pointer) });
    }
}

/// # Safety
/// `pointer` is null or valid for the call.
pub unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller's contract.
    unsafe { pointer.as_ref() }.with_context(|| create_null_error(name))
}

/// A caller's array, which may be null if it is empty.
///
/// # Safety
/// `pointer` is null or has `count` items.
pub unsafe fn borrow_slice<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller's contract.
    unsafe { Ok(std::slice::from_raw_parts(borrow(pointer, name).map(|_| pointer)?, count)) }
}

/// # Safety
/// `pointer` is null or a C string.
pub unsafe fn read_text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's contract.
    let text = unsafe { CStr::from_ptr(borrow(pointer, name).map(|_| pointer)?) };
    text.to_str().with_context(|| failure!(JLSD_ERROR_INVALID_ARGUMENT, "parameter `{name}` is not UTF-8"))
}

/// A caller's path, in any encoding.
///
/// # Safety
/// As for [`read_text`].
pub unsafe fn read_path<'a>(pointer: *const c_char) -> Result<&'a Path> {
    // SAFETY: the caller's contract.
    let path = unsafe { CStr::from_ptr(borrow(pointer, "path").map(|_| pointer)?) };
    Ok(OsStr::from_bytes(path.to_bytes()).as_ref())
}
