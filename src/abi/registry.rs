//! Lists the registry.

use super::error::{c_string, jlsd_error_t, run_ffi_boundary};
use super::install;
use super::julia_types::jl_datatype_t;
use super::pointers::{borrow_output, free};
use crate::os::library;
use crate::registry::{self, Entry, Origin};
use std::ffi::{CString, c_char};

/// What last set a foreign type's callbacks.
#[repr(C)]
pub enum jlsd_origin_t {
    /// `jl_new_foreign_type`, in this process.
    JLSD_ORIGIN_DECLARATION,
    /// The record in the image that defines the type.
    JLSD_ORIGIN_IMAGE,
    /// `jl_reinit_foreign_type`.
    JLSD_ORIGIN_REINIT,
}

/// A registered foreign type. Its list owns it and its strings.
#[repr(C)]
pub struct jlsd_type_info_t {
    /// The type, which lives for the rest of the process.
    pub datatype: *mut jl_datatype_t,
    /// Its modules and name, such as `Shop.Stock.Item`.
    pub name: *const c_char,
    /// The symbol or offset of the mark callback and its library, as text. `NULL` if there is none.
    pub mark: *const c_char,
    /// The same for the sweep callback.
    pub sweep: *const c_char,
    /// What last set the callbacks.
    pub origin: jlsd_origin_t,
    /// As given to `jl_new_foreign_type`.
    pub haspointers: bool,
    /// As given to `jl_new_foreign_type`.
    pub large: bool,
}

/// A snapshot of the registry. The caller owns it, and frees it with `jlsd_type_list_free`.
pub struct jlsd_type_list_t {
    types: Vec<jlsd_type_info_t>,
    strings: Vec<CString>,
}

impl jlsd_type_list_t {
    fn store_string(&mut self, text: &str) -> *const c_char {
        self.strings.push_mut(c_string(text)).as_ptr()
    }

    fn describe_address(&mut self, address: usize) -> *const c_char {
        if address == 0 { std::ptr::null() } else { self.store_string(&library::describe(address)) }
    }

    fn push(&mut self, entry: &Entry) {
        let info = jlsd_type_info_t {
            datatype: entry.datatype.value().as_ptr(),
            name: self.store_string(&entry.id.to_string()),
            mark: self.describe_address(entry.callbacks().mark),
            sweep: self.describe_address(entry.callbacks().sweep),
            origin: match entry.origin {
                Origin::Declaration => jlsd_origin_t::JLSD_ORIGIN_DECLARATION,
                Origin::Image => jlsd_origin_t::JLSD_ORIGIN_IMAGE,
                Origin::Reinit => jlsd_origin_t::JLSD_ORIGIN_REINIT,
            },
            haspointers: entry.datatype.has_pointers(),
            large: entry.datatype.is_large(),
        };
        self.types.push(info);
    }
}

/// Lists the registered foreign types, oldest first.
///
/// Ownership: the caller frees `*list` with `jlsd_type_list_free`.
/// Threads: a Julia thread.
/// Errors: if `list` is `NULL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_list_types(list: *mut *mut jlsd_type_list_t) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        install::enter_julia()?;
        // SAFETY: the caller passes null or a writable pointer.
        let result = unsafe { borrow_output(list, "list") }?;
        let mut list = jlsd_type_list_t { types: Vec::new(), strings: Vec::new() };
        registry::entries().iter().for_each(|entry| list.push(entry));
        result.write(Box::into_raw(Box::new(list)));
        Ok(())
    })
}

/// The type at `index`, counted from 0, or `NULL` past the end.
///
/// Ownership: it lives as long as the list.
/// Threads: any.
/// Errors: none. A `NULL` list is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_type_list_get(
    list: *const jlsd_type_list_t,
    index: usize,
) -> *const jlsd_type_info_t {
    // SAFETY: the caller passes null or a list from `jlsd_list_types`.
    unsafe { list.as_ref() }.and_then(|list| list.types.get(index)).map_or(std::ptr::null(), |info| info)
}

/// Frees a list of types.
///
/// Ownership: takes the list.
/// Threads: any.
/// Errors: none. `NULL` is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_type_list_free(list: *mut jlsd_type_list_t) {
    // SAFETY: `jlsd_list_types` allocated it, and the caller transfers ownership.
    unsafe { free(list) }
}
