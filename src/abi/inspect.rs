//! Reports the contents of an image, without loading its objects. It needs no Julia.

use super::error::{c_string, jlsd_error_t, run_ffi_boundary};
use super::images::read_image_file;
use super::pointers::{borrow_output, borrow_slice, free};
use crate::format::image::{Image, KindStatistics};
use crate::format::segment::Kind;
use anyhow::Result;
use std::ffi::{CString, c_char};

/// How an image holds some of its objects.
#[repr(C)]
pub enum jlsd_storage_t {
    /// Instances of a foreign type, saved whole.
    JLSD_STORED_WHOLE,
    /// Instances of a foreign type, saved by name.
    JLSD_STORED_BY_NAME,
    /// Julia's numbers, strings, symbols or `nothing`.
    JLSD_STORED_PLAIN,
    /// Other Julia objects, saved by `Serialization`. What they hold is in their bytes, but not in their count.
    JLSD_STORED_SERIALIZED,
}

/// The objects of one type in an image.
#[repr(C)]
pub struct jlsd_tally_t {
    /// The type's name. Serialized objects count as `Any`.
    pub name: *const c_char,
    /// The number of objects.
    pub count: usize,
    /// Their bytes in the image.
    pub bytes: usize,
    /// The version of the description that saved them whole, and otherwise 0.
    pub version: u32,
    /// How they are stored.
    pub storage: jlsd_storage_t,
}

/// What an image holds. The caller frees it with `jlsd_image_info_free`.
#[repr(C)]
pub struct jlsd_image_info_t {
    /// The version of the file format.
    pub format_version: u32,
    /// The size of the image.
    pub bytes: usize,
    /// The names of the roots.
    pub roots: *const *const c_char,
    /// The length of `roots`.
    pub root_count: usize,
    /// The types, in order of first occurrence.
    pub types: *const jlsd_tally_t,
    /// The length of `types`.
    pub type_count: usize,
}

/// The information, and the owners of the memory that it points to.
#[repr(C)]
struct OwnedImageInfo {
    info: jlsd_image_info_t,
    _storage: (Vec<CString>, Vec<*const c_char>, Vec<jlsd_tally_t>),
}

fn inspect_image(file: &[u8]) -> Result<*mut jlsd_image_info_t> {
    use jlsd_storage_t::*;
    let image = Image::parse(file)?;
    let mut strings = Vec::new();
    let mut store_string = |text: &str| {
        strings.push(c_string(text));
        strings[strings.len() - 1].as_ptr()
    };
    let roots: Vec<_> = image.roots.iter().map(|name| store_string(name)).collect();
    let convert = |KindStatistics { kind, count, bytes }| {
        let (name, bytes, version, storage) = match kind {
            Kind::Instance { name, version, .. } => (name.to_string(), bytes, version, JLSD_STORED_WHOLE),
            Kind::Named(name) => (name.to_string(), bytes, 0, JLSD_STORED_BY_NAME),
            Kind::Plain(plain) => (format!("{plain:?}"), bytes, 0, JLSD_STORED_PLAIN),
            Kind::External => ("Any".into(), image.julia.len(), 0, JLSD_STORED_SERIALIZED),
        };
        jlsd_tally_t { name: store_string(&name), count, bytes, version, storage }
    };
    let types: Vec<_> = image.compute_statistics()?.into_iter().map(convert).collect();
    let info = jlsd_image_info_t {
        format_version: image.version,
        bytes: file.len(),
        roots: roots.as_ptr(),
        root_count: roots.len(),
        types: types.as_ptr(),
        type_count: types.len(),
    };
    Ok(Box::into_raw(Box::new(OwnedImageInfo { info, _storage: (strings, roots, types) })).cast())
}

/// Verifies an image file's checksums, and reports its contents. It allocates no object and runs no callback.
///
/// Ownership: the caller frees `*info` with `jlsd_image_info_free`.
/// Threads: any, with or without Julia.
/// Errors: for a file that is missing, corrupt, newer or not an image.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_inspect_file(
    path: *const c_char,
    info: *mut *mut jlsd_image_info_t,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        // SAFETY: the caller passes nulls, or arguments that are valid as documented.
        unsafe { borrow_output(info, "info")?.write(read_image_file(path, inspect_image)?) };
        Ok(())
    })
}

/// As `jlsd_inspect_file`, for a buffer.
///
/// Ownership: the caller frees `*info` with `jlsd_image_info_free`.
/// Threads: any, with or without Julia.
/// Errors: for a buffer that is corrupt, newer or not an image.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_inspect_buffer(
    bytes: *const u8,
    length: usize,
    info: *mut *mut jlsd_image_info_t,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        // SAFETY: the caller passes nulls, or arguments that are valid as documented.
        unsafe { borrow_output(info, "info")?.write(inspect_image(borrow_slice(bytes, length, "bytes")?)?) };
        Ok(())
    })
}

/// Frees the information about an image.
///
/// Ownership: takes the information, with its arrays and strings.
/// Threads: any.
/// Errors: none. `NULL` is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_image_info_free(info: *mut jlsd_image_info_t) {
    // SAFETY: it is the first field of a boxed `OwnedImageInfo`, and the caller transfers ownership.
    unsafe { free(info.cast::<OwnedImageInfo>()) }
}
