//! Saving and loading images in files and buffers.

use super::error::{c_string, jlsd_error_t, run_ffi_boundary};
use super::install;
use super::julia_types::{check_value, jl_value_t};
use super::pointers::{self, borrow_output, borrow_slice, free, read_text};
use crate::error::failure;
use crate::format::{atomic, container, image::Image};
use crate::graph::file;
use crate::host::{Root, Value, Vector};
use anyhow::{Context, Result};
use std::ffi::{CString, c_char};
use std::io;

/// Rejects an image that holds Julia objects, other than numbers, strings, symbols and `nothing`. Those are loaded by
/// `Serialization`, which can run code from the image.
pub const JLSD_NO_JULIA_OBJECTS: u32 = 1;

/// A named object of an image.
#[repr(C)]
pub struct jlsd_root_t {
    /// Distinct among the image's roots. Julia's `save_image` uses `value`.
    pub name: *const c_char,
    /// A foreign or Julia object.
    pub object: *mut jl_value_t,
}

/// The roots of a loaded image, which it keeps alive. The caller frees it with `jlsd_roots_free`.
pub struct jlsd_roots_t {
    roots: Vec<jlsd_root_t>,
    _names: Vec<CString>,
    _objects: Root,
}

/// # Safety
/// `roots` has `count` valid items.
unsafe fn convert_roots(roots: *const jlsd_root_t, count: usize) -> Result<Vec<(String, Value)>> {
    // SAFETY: the caller's contract.
    unsafe {
        let convert = |root: &jlsd_root_t| {
            Ok((read_text(root.name, "roots[i].name")?.into(), check_value(root.object, "roots[i].object")?))
        };
        borrow_slice(roots, count, "roots")?.iter().map(convert).collect()
    }
}

/// Saves the roots, and all that they reach, to a file. The file is replaced atomically, and is synced to disk when the
/// call returns. It keeps its owner, mode and extended attributes. A symbolic link is followed, and other hard links
/// keep the old content.
///
/// Ownership: none is transferred.
/// Threads: a Julia thread. No other thread may modify the objects during the call.
/// Errors: if the file or its directory cannot be written, if its metadata cannot be kept, or if an instance cannot be
/// saved. The error then has the path to the instance.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_save_file(
    path: *const c_char,
    roots: *const jlsd_root_t,
    count: usize,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let julia = install::enter_julia()?;
        // SAFETY: the caller passes nulls, or arguments that are valid as documented.
        let (path, roots) = unsafe { (pointers::read_path(path)?, convert_roots(roots, count)?) };
        atomic::replace_file(path, |output| file::save(julia, &roots, output))
    })
}

/// As `jlsd_save_file`, into a new buffer.
///
/// Ownership: the caller frees `*bytes` with `free`.
/// Threads: a Julia thread. No other thread may modify the objects during the call.
/// Errors: if an instance cannot be saved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_save_buffer(
    roots: *const jlsd_root_t,
    count: usize,
    bytes: *mut *mut u8,
    length: *mut usize,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let julia = install::enter_julia()?;
        // SAFETY: the caller passes nulls, or arguments that are valid as documented.
        let (roots, bytes, length) = unsafe {
            (convert_roots(roots, count)?, borrow_output(bytes, "bytes")?, borrow_output(length, "length")?)
        };
        let image = file::save(julia, &roots, io::Cursor::new(Vec::new()))?.into_inner();
        // SAFETY: the buffer is new, and as long as the image.
        unsafe {
            let buffer = libc::malloc(image.len()).cast::<u8>();
            anyhow::ensure!(!buffer.is_null(), "cannot allocate {} bytes", image.len());
            buffer.copy_from_nonoverlapping(image.as_ptr(), image.len());
            bytes.write(buffer);
        }
        length.write(image.len());
        Ok(())
    })
}

fn load_roots(bytes: &[u8], flags: u32) -> Result<*mut jlsd_roots_t> {
    anyhow::ensure!(
        flags & !JLSD_NO_JULIA_OBJECTS == 0,
        failure!(JLSD_ERROR_INVALID_ARGUMENT, "parameter `flags` has unknown bits: {flags:#x}")
    );
    let julia = install::enter_julia()?;
    let (names, objects) = file::load(julia, bytes, flags == 0)?;
    let names: Vec<_> = names.iter().map(|name| c_string(name)).collect();
    let values = Vector::try_from_value(objects.get())?.to_vec(&julia.disable_gc());
    let roots = names.iter().zip(values);
    let roots = roots.map(|(name, object)| jlsd_root_t { name: name.as_ptr(), object: object.as_ptr() });
    Ok(Box::into_raw(Box::new(jlsd_roots_t { roots: roots.collect(), _names: names, _objects: objects })))
}

/// Runs `read` on a private copy of an image file, and names the file in its errors.
///
/// # Safety
/// `path` is null or a C string.
pub(super) unsafe fn read_image_file<T>(
    path: *const c_char,
    read: impl FnOnce(&[u8]) -> Result<T>,
) -> Result<T> {
    // SAFETY: the caller's contract.
    let path = unsafe { pointers::read_path(path) }?;
    container::read_file(path, |prefix| Image::parse(prefix).map(drop))
        .and_then(|bytes| read(&bytes))
        .with_context(|| format!("cannot load {}", path.display()))
}

/// Restores the objects of an image file. `flags` is 0 or `JLSD_NO_JULIA_OBJECTS`. The file is read into memory and
/// verified first, so another process can overwrite it during the call.
///
/// Ownership: the caller frees `*roots` with `jlsd_roots_free`.
/// Threads: a Julia thread.
/// Errors: for a file that is missing, corrupt, newer or not an image, an unknown type or name, and a failed callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_load_file(
    path: *const c_char,
    flags: u32,
    roots: *mut *mut jlsd_roots_t,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        // SAFETY: the caller passes nulls, or arguments that are valid as documented.
        unsafe {
            borrow_output(roots, "roots")?.write(read_image_file(path, |bytes| load_roots(bytes, flags))?)
        };
        Ok(())
    })
}

/// As `jlsd_load_file`, from a buffer.
///
/// Ownership: the buffer is not needed afterwards. The caller frees `*roots` with `jlsd_roots_free`.
/// Threads: a Julia thread.
/// Errors: as for `jlsd_load_file`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_load_buffer(
    bytes: *const u8,
    length: usize,
    flags: u32,
    roots: *mut *mut jlsd_roots_t,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        // SAFETY: the caller passes nulls, or arguments that are valid as documented.
        let (roots, bytes) =
            unsafe { (borrow_output(roots, "roots")?, borrow_slice(bytes, length, "bytes")?) };
        roots.write(load_roots(bytes, flags).context("cannot load the buffer")?);
        Ok(())
    })
}

/// The root at `index`, counted from 0, or `NULL` past the end.
///
/// Ownership: it lives as long as `roots`.
/// Threads: any.
/// Errors: none. `NULL` has no roots.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_roots_get(roots: *const jlsd_roots_t, index: usize) -> *const jlsd_root_t {
    // SAFETY: the caller passes null or the result of a load.
    unsafe { roots.as_ref() }.and_then(|roots| roots.roots.get(index)).map_or(std::ptr::null(), |root| root)
}

/// The object with that name, or `NULL`.
///
/// Ownership: it lives at least as long as `roots`.
/// Threads: any.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_roots_find(roots: *const jlsd_roots_t, name: *const c_char) -> *mut jl_value_t {
    // SAFETY: the caller passes null or the result of a load, and null or a C string.
    unsafe {
        let is_named = |root: &&jlsd_root_t| !name.is_null() && libc::strcmp(root.name, name) == 0;
        let root = roots.as_ref().and_then(|roots| roots.roots.iter().find(is_named));
        root.map_or(std::ptr::null_mut(), |root| root.object)
    }
}

/// Frees the roots of an image. Root the objects that you still need first.
///
/// Ownership: takes the roots.
/// Threads: any.
/// Errors: none. `NULL` is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_roots_free(roots: *mut jlsd_roots_t) {
    // SAFETY: a load allocated it, and the caller transfers ownership.
    unsafe { free(roots) }
}
