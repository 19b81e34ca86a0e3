//! How a provider describes its types and instances.

use super::error::{jlsd_error_t, run_ffi_boundary};
use super::install;
use super::julia_types::{check_foreign_type, check_value, jl_datatype_t, jl_value_t};
use super::pointers::{borrow, borrow_slice, read_text};
use crate::graph::callback::{jlsd_reader_t, jlsd_writer_t};
use crate::host::{Julia, Root, Value};
use crate::registry::description::{Code, Description, SerializationPolicy};
use crate::registry::layout::{Content, Field, Layout, TailFields};
use crate::registry::{self, TypeId, objects};
use anyhow::{Context, Result, bail, ensure};
use std::ffi::c_char;

/// A field of `size` raw bytes, which hold no address.
pub const JLSD_BYTES: u32 = 0;
/// A word that is `NULL`, or the address of a Julia or foreign object plus `target_offset`.
pub const JLSD_REFERENCE: u32 = 1;
/// A word that is an immediate if it has a bit of `immediate_mask` set, and otherwise a reference.
pub const JLSD_TAGGED: u32 = 2;

/// A field of a declared layout. Bytes that no field covers are not saved, and load as zeroes.
#[repr(C)]
pub struct jlsd_field_t {
    /// The field's name, optionally followed by `::` and its type, as in `"price::double"`. Both are part of the
    /// layout's identity, so that a file is never read with a different layout. It may be `NULL`.
    pub name: *const c_char,
    /// `JLSD_BYTES`, `JLSD_REFERENCE` or `JLSD_TAGGED`.
    pub kind: u32,
    /// From the start of the instance, or of the tail's element.
    pub offset: usize,
    /// For `JLSD_BYTES`.
    pub size: usize,
    /// How far into its target a reference points.
    pub target_offset: isize,
}

/// How a type's instances are saved: by a declared layout, or by callbacks. Zero what you do not use.
///
/// Callbacks run on the thread that saves or loads, with GC disabled, so they need not root anything. They may switch
/// tasks, or throw a Julia exception, which fails the save or load.
#[repr(C)]
pub struct jlsd_description_t {
    /// Saved with the data. Increment it when the data format changes. Data with a higher version is rejected.
    pub version: u32,
    /// The type's name in files, instead of its package, modules and name. It may be `NULL`.
    pub stable_name: *const c_char,
    /// The bytes of an instance, or of its part before the tail. `jlsd_write_size` overrides it.
    pub size: usize,
    /// The bits that mark a word as an immediate, among the low 3 and the high 16.
    pub immediate_mask: u64,
    /// Restored instances have their sweep scheduled if the type has a sweep callback, unless this is set.
    pub no_sweep: bool,

    /// The layout's fields, or `NULL` for a type that is saved by callbacks.
    pub fields: *const jlsd_field_t,
    /// The length of `fields`.
    pub field_count: usize,
    /// The fields of each element of a tail that starts at `size`, or `NULL`.
    pub tail_fields: *const jlsd_field_t,
    /// The length of `tail_fields`.
    pub tail_field_count: usize,
    /// The bytes of each element.
    pub tail_stride: usize,
    /// The name of the raw field that has the number of elements, as an unsigned integer.
    pub tail_length: *const c_char,

    /// Writes an instance, or refuses it. With a layout it is optional, and may only refuse.
    pub save: Option<unsafe extern "C" fn(writer: *mut jlsd_writer_t, object: *mut jl_value_t)>,
    /// Returns an uninitialized instance that is safe to mark, and may schedule its sweep. A package or system image
    /// moves its first `size` bytes to an object that is never freed, so store the instance's address elsewhere only in
    /// `fill`. With a layout it is optional, and loads the data of every older version.
    pub allocate: Option<unsafe extern "C" fn(reader: *mut jlsd_reader_t) -> *mut jl_value_t>,
    /// Fills the instance. What its words refer to is allocated, but may not be filled. The library applies
    /// the write barrier to the instance; apply it yourself to other objects that you write to.
    pub fill: Option<unsafe extern "C" fn(reader: *mut jlsd_reader_t, object: *mut jl_value_t)>,
    /// Optional. Runs when all that the instance reaches is filled, and apart from cycles also fixed up. Returns the
    /// instance, or another of its type that replaces it in all references.
    pub fix_up:
        Option<unsafe extern "C" fn(reader: *mut jlsd_reader_t, object: *mut jl_value_t) -> *mut jl_value_t>,
    /// For the Julia package: a `SimpleVector` of the four callbacks as Julia functions, or `nothing`s. Each
    /// takes the writer or reader as a `Ptr{Cvoid}`, and the instance. Otherwise `NULL`.
    pub julia_callbacks: *mut jl_value_t,
}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn read_optional_text(pointer: *const c_char, name: &str) -> Result<Option<String>> {
    // SAFETY: the caller's contract.
    (!pointer.is_null()).then(|| unsafe { read_text(pointer, name) }.map(String::from)).transpose()
}

/// # Safety
/// `fields` has `count` valid items.
unsafe fn convert_fields(fields: *const jlsd_field_t, count: usize) -> Result<Vec<Field>> {
    let convert = |field: &jlsd_field_t| {
        // SAFETY: the caller's contract.
        let name = unsafe { read_optional_text(field.name, "fields[i].name") }?.unwrap_or_default();
        let (name, type_name) = name.split_once("::").unwrap_or((&name, ""));
        let content = match field.kind {
            JLSD_BYTES => Content::Bytes(field.size),
            JLSD_REFERENCE | JLSD_TAGGED => {
                Content::Word { offset: field.target_offset, tagged: field.kind == JLSD_TAGGED }
            }
            other => bail!("the field `{name}` has the unknown kind {other}"),
        };
        Ok(Field { name: name.into(), type_name: type_name.into(), offset: field.offset, content })
    };
    // SAFETY: the caller's contract.
    unsafe { borrow_slice(fields, count, "fields") }?.iter().map(convert).collect()
}

impl jlsd_description_t {
    /// # Safety
    /// The pointers are valid as documented.
    unsafe fn convert_layout(&self) -> Result<Option<Layout>> {
        if self.fields.is_null() && self.field_count == 0 && self.tail_fields.is_null() {
            return Ok(None);
        }
        // SAFETY: the caller's contract.
        unsafe {
            let element = convert_fields(self.tail_fields, self.tail_field_count)?;
            let tail = match self.tail_fields.is_null() {
                true => None,
                false => Some(TailFields {
                    fields: &element,
                    stride: self.tail_stride,
                    length: read_text(self.tail_length, "tail_length")?,
                }),
            };
            Layout::new(&convert_fields(self.fields, self.field_count)?, self.size, self.immediate_mask, tail)
                .map(Some)
        }
    }

    /// # Safety
    /// As for [`Self::convert_layout`].
    unsafe fn convert(&self, julia: Julia) -> Result<Description> {
        let native = [
            self.save.map(|f| f as usize),
            self.allocate.map(|f| f as usize),
            self.fill.map(|f| f as usize),
            self.fix_up.map(|f| f as usize),
        ];
        let mut code = native.map(|address| address.map(Code::Native));
        // SAFETY: the caller's contract.
        if let Some(functions) = unsafe { Value::from_raw(self.julia_callbacks) } {
            let items = functions.svec_items().filter(|items| items.len() == code.len());
            let items = items.context("`julia_callbacks` is not a SimpleVector of length 4")?;
            code = std::array::from_fn(|n| {
                items[n].filter(|&item| item != julia.nothing()).map(Code::Julia).or(code[n])
            });
            Root::add_permanent_root(julia, functions);
        }
        let [save, allocate, fill, fix_up] = code;
        // SAFETY: the caller's contract.
        let (stable_name, layout) =
            unsafe { (read_optional_text(self.stable_name, "stable_name")?, self.convert_layout()?) };
        let (version, size, mask, sweep) = (self.version, self.size, self.immediate_mask, !self.no_sweep);
        Ok(Description { version, stable_name, size, mask, sweep, layout, save, allocate, fill, fix_up })
    }
}

/// Sets how a foreign type's instances are saved, replacing any earlier description. The image that defines the type
/// records the description, so call this where the type is declared.
///
/// Ownership: the description is copied. The callbacks' library must stay loaded.
/// Threads: a Julia thread.
/// Errors: for a type that is not foreign, and for a description that contradicts itself or the type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_describe(
    datatype: *mut jl_datatype_t,
    description: *const jlsd_description_t,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let julia = install::enter_julia()?;
        // SAFETY: the caller passes nulls, or arguments that are valid as documented.
        let (datatype, description) =
            unsafe { (check_foreign_type(datatype, "datatype")?, borrow(description, "description")?) };
        // SAFETY: as above.
        let description = unsafe { description.convert(julia) }.and_then(|d| d.check(datatype).map(|()| d));
        let description = description.with_context(|| {
            let name = TypeId::of(datatype);
            crate::error::failure!(JLSD_ERROR_INVALID_ARGUMENT, "bad description of {name}").with_type(name)
        })?;
        registry::set_policy(julia, datatype, SerializationPolicy::Described(description.into()));
        registry::notify_description(julia, datatype);
        Ok(())
    })
}

/// # Safety
/// `object` is null or a live object.
unsafe fn check_foreign_object(object: *mut jl_value_t) -> Result<Value> {
    // SAFETY: the caller's contract.
    let object = unsafe { check_value(object, "object") }?;
    ensure!(
        object.datatype().is_foreign(),
        "a {} is not an instance of a foreign type",
        object.datatype().name()
    );
    Ok(object)
}

/// Names an instance among those of its type, such as a native singleton. It is saved as that name, and loads
/// as the object that has the name in the loading process. The type needs no description.
///
/// Ownership: the instance lives for the rest of the process.
/// Threads: a Julia thread.
/// Errors: if the object is not foreign, or another has the name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_name_object(object: *mut jl_value_t, name: *const c_char) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let julia = install::enter_julia()?;
        // SAFETY: the caller passes a live object and a C string, or nulls.
        unsafe { objects::name(julia, check_foreign_object(object)?, read_text(name, "name")?, false) }
    })
}

/// Refuses to save one instance, or any instance of a type that is not named, with `reason` in the error.
///
/// Ownership: an instance is not kept alive.
/// Threads: a Julia thread.
/// Errors: if `target` is neither a foreign type nor an instance of one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_opt_out(target: *mut jl_value_t, reason: *const c_char) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let julia = install::enter_julia()?;
        // SAFETY: the caller passes a live object and a C string, or nulls.
        unsafe {
            let reason = read_text(reason, "reason")?;
            if crate::host::Datatype::from_value(check_value(target, "target")?).is_none() {
                return objects::opt_out(julia, check_foreign_object(target)?, reason);
            }
            registry::set_policy(
                julia,
                check_foreign_type(target.cast(), "target")?,
                SerializationPolicy::OptedOut(reason.into()),
            );
        }
        Ok(())
    })
}
