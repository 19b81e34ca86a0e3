//! Emits, imports, links, saves and runs LLVM modules.

use super::error::{c_string, jlsd_error_t, run_ffi_boundary};
use super::install;
use super::julia_types::{check_value, jl_value_t};
use super::pointers::{borrow, borrow_output, borrow_slice, free, read_path, read_text};
use crate::bitcode::{self, Unit};
use crate::error::failure;
use crate::host::{self, Julia};
use crate::llvm::Target;
use anyhow::{Result, ensure};
use once_cell::sync::OnceCell;
use std::ffi::{CString, c_char, c_void};
use std::mem::take;
use std::ptr::null_mut;

/// A variable of a module that holds a Julia object.
#[repr(C)]
pub struct jlsd_slot_t {
    /// The name of the variable.
    pub name: *const c_char,
    /// The object.
    pub object: *mut jl_value_t,
}

/// An array for C, with the strings that it points into.
struct CArray<T> {
    items: Vec<T>,
    _strings: Vec<CString>,
}

impl<T> CArray<T> {
    fn new<'a>(names: impl Iterator<Item = &'a str>, item: impl Fn(usize, *const c_char) -> T) -> Self {
        let strings: Vec<_> = names.map(c_string).collect();
        Self {
            items: strings.iter().enumerate().map(|(index, name)| item(index, name.as_ptr())).collect(),
            _strings: strings,
        }
    }
}

/// A unit: an LLVM module, and the object behind each of its slots, which it keeps rooted. It never
/// changes, so threads may share it. The caller owns it, and frees it with `jlsd_bitcode_free`.
pub struct jlsd_bitcode_t {
    unit: Unit,
    slots: OnceCell<CArray<jlsd_slot_t>>,
    exports: OnceCell<CArray<*const c_char>>,
}

/// What to link besides whole units. All zeroes means nothing.
#[repr(C)]
pub struct jlsd_link_options_t {
    /// Files of `jlsd_bitcode_save`. What is used and not defined is taken from the first that defines it.
    pub libraries: *const *const c_char,
    /// The length of `libraries`.
    pub library_count: usize,
    /// Unless `NULL`, the result has only these symbols and what they need.
    pub only: *const *const c_char,
    /// The length of `only`.
    pub only_count: usize,
}

/// The ways to call a function. At least one of `direct` and `boxed` is set.
#[repr(C)]
pub struct jlsd_callable_t {
    /// A C function, or `NULL`. It takes and returns a primitive type as such, `Nothing` as `void`, and any
    /// other type as a `jl_value_t *`.
    pub direct: *mut c_void,
    /// For a function that Julia emitted, else `NULL`:
    /// `jl_value_t *boxed(jl_value_t *function, jl_value_t **arguments, uint32_t count)`. It checks no types:
    /// if the result type that you gave is narrower than the inferred one, check the result.
    pub boxed: *mut c_void,
    /// The first argument of `boxed`.
    pub function: *mut jl_value_t,
}

/// # Safety
/// `result` is null or writable.
unsafe fn return_new_unit(
    result: *mut *mut jlsd_bitcode_t,
    create_unit: impl FnOnce(Julia) -> Result<Unit>,
) -> *mut jlsd_error_t {
    run_ffi_boundary(|| {
        let julia = install::enter_julia()?;
        // SAFETY: the caller's contract.
        let result = unsafe { borrow_output(result, "unit") }?;
        let unit =
            jlsd_bitcode_t { unit: create_unit(julia)?, slots: OnceCell::new(), exports: OnceCell::new() };
        result.write(Box::into_raw(Box::new(unit)));
        Ok(())
    })
}

/// # Safety
/// `unit` is null or came from [`return_new_unit`].
unsafe fn with_unit(
    unit: *const jlsd_bitcode_t,
    body: impl FnOnce(Julia, &jlsd_bitcode_t) -> Result<()>,
) -> *mut jlsd_error_t {
    // SAFETY: the caller's contract.
    run_ffi_boundary(|| body(install::enter_julia()?, unsafe { borrow(unit, "unit") }?))
}

/// # Safety
/// `start` and `count` are null or writable.
unsafe fn write_slice<T>(start: *mut *const T, count: *mut usize, items: &[T]) -> Result<()> {
    // SAFETY: the caller's contract.
    let (start, count) = unsafe { (borrow_output(start, "start")?, borrow_output(count, "count")?) };
    start.write(items.as_ptr());
    count.write(items.len());
    Ok(())
}

/// Compiles the method that `function` has for `arguments`, a tuple type, into a unit that defines `name`.
/// The module is not optimised, and has its own copy of what the method calls. `triple` and `layout` give
/// LLVM's target and data layout. Both are `NULL` for this machine.
///
/// Ownership: the caller frees `*unit`.
/// Threads: a Julia thread.
/// Errors: if no single method matches, if the name is empty or starts with `jlsd_`, `jlsd.` or `llvm.`, or if
/// the layout is malformed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_bitcode_emit(
    function: *mut jl_value_t,
    arguments: *mut jl_value_t,
    name: *const c_char,
    triple: *const c_char,
    layout: *const c_char,
    unit: *mut *mut jlsd_bitcode_t,
) -> *mut jlsd_error_t {
    // SAFETY: the caller passes nulls, or rooted objects, C strings and an output pointer.
    unsafe {
        return_new_unit(unit, |julia| {
            ensure!(
                triple.is_null() == layout.is_null(),
                failure!(JLSD_ERROR_INVALID_ARGUMENT, "a target needs both a triple and a data layout")
            );
            let target = match triple.is_null() {
                true => None,
                false => Some(Target {
                    triple: read_text(triple, "triple")?.into(),
                    layout: read_text(layout, "layout")?.into(),
                }),
            };
            let (function, arguments) =
                (check_value(function, "function")?, check_value(arguments, "arguments")?);
            bitcode::emit(julia, function, arguments, read_text(name, "name")?, target)
        })
    }
}

/// Makes a unit of another compiler's module, for any target, as bitcode or assembly text. `slots` gives the object
/// behind each variable that is a slot. `name` identifies the unit in error messages.
///
/// Ownership: the bytes and the table are copied. The caller frees `*unit`.
/// Threads: a Julia thread. The module is first parsed in a forked process, which exits after two idle seconds.
/// Errors: if the module is corrupt, fails LLVM's verifier or is from a newer LLVM, or if the table names a variable
/// that is not a slot, or lacks one that Julia marked as a slot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_bitcode_import(
    name: *const c_char,
    bytes: *const u8,
    length: usize,
    slots: *const jlsd_slot_t,
    slot_count: usize,
    unit: *mut *mut jlsd_bitcode_t,
) -> *mut jlsd_error_t {
    // SAFETY: the caller passes nulls, or arrays of those lengths, C strings, rooted objects and an output pointer.
    unsafe {
        return_new_unit(unit, |julia| {
            let slot = |slot: &jlsd_slot_t| {
                Ok((read_text(slot.name, "slots[i].name")?, check_value(slot.object, "slots[i].object")?))
            };
            let slots =
                borrow_slice(slots, slot_count, "slots")?.iter().map(slot).collect::<Result<Vec<_>>>()?;
            bitcode::import(julia, read_text(name, "name")?, borrow_slice(bytes, length, "bytes")?, &slots)
        })
    }
}

/// Links units into one, with one slot for each object by Julia's `===`. A unit or a definition that is given
/// twice counts once, and the order does not matter. `options` may be `NULL`.
///
/// Ownership: the units stay the caller's, and may be freed at once. The caller frees `*result`.
/// Threads: a Julia thread.
/// Errors: if targets differ, if a symbol has two different definitions or is used with the wrong signature,
/// if a name in `only` is not defined, or as for `jlsd_bitcode_load`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_bitcode_link(
    units: *const *mut jlsd_bitcode_t,
    count: usize,
    options: *const jlsd_link_options_t,
    unit: *mut *mut jlsd_bitcode_t,
) -> *mut jlsd_error_t {
    // SAFETY: the caller passes nulls, or arrays of those lengths, units, C strings and an output pointer.
    unsafe {
        return_new_unit(unit, |julia| {
            let units =
                borrow_slice(units, count, "units")?.iter().map(|&unit| Ok(&borrow(unit, "units[i]")?.unit));
            let (mut libraries, mut only) = (Vec::new(), None);
            if let Some(options) = options.as_ref() {
                let paths = borrow_slice(options.libraries, options.library_count, "options.libraries")?;
                libraries = paths.iter().map(|&path| read_path(path)).collect::<Result<_>>()?;
                let names = borrow_slice(options.only, options.only_count, "options.only")?;
                let names = names.iter().map(|&name| read_text(name, "options.only[i]"));
                let names = names.collect::<Result<Vec<_>>>()?;
                only = (!options.only.is_null()).then_some(names);
            }
            bitcode::link(julia, &units.collect::<Result<Vec<_>>>()?, &libraries, only.as_deref())
        })
    }
}

/// Saves a unit, with a symbolic reference for each slot. The file also serves as a library.
///
/// Ownership: the unit stays the caller's.
/// Threads: a Julia thread.
/// Errors: if a slot holds a pointer, or a mutable object that has no name, or if the file cannot be written.
/// An older file is then left as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_bitcode_save(
    path: *const c_char,
    unit: *const jlsd_bitcode_t,
) -> *mut jlsd_error_t {
    // SAFETY: the caller passes nulls, or a C string and a unit.
    unsafe { with_unit(unit, |julia, unit| bitcode::save(julia, read_path(path)?, &unit.unit)) }
}

/// Loads a saved unit, with this process's own object behind each slot. The file is code: trust it as such.
///
/// Ownership: the caller frees `*unit`.
/// Threads: a Julia thread.
/// Errors: if the file is corrupt, if it is from a newer LLVM, if another version of Julia emitted it, if a
/// slot cannot be resolved, or if a method, constant or type that it was compiled against differs in this process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_bitcode_load(
    path: *const c_char,
    unit: *mut *mut jlsd_bitcode_t,
) -> *mut jlsd_error_t {
    // SAFETY: the caller passes nulls, or a C string and an output pointer.
    unsafe { return_new_unit(unit, |julia| bitcode::load(julia, read_path(path)?)) }
}

/// The bitcode of a unit's module, which has passed LLVM's verifier. Each slot is an external,
/// `externally_initialized` variable that starts out null.
///
/// Ownership: the bytes live as long as the unit.
/// Threads: a Julia thread.
/// Errors: if an argument is `NULL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_bitcode_bytes(
    unit: *const jlsd_bitcode_t,
    bytes: *mut *const u8,
    length: *mut usize,
) -> *mut jlsd_error_t {
    // SAFETY: the caller passes nulls, or a unit and output pointers.
    unsafe { with_unit(unit, |julia, unit| write_slice(bytes, length, unit.unit.bitcode(julia)?)) }
}

/// The slot table of a unit's module. No object is in it twice.
///
/// Ownership: the table and its objects live as long as the unit.
/// Threads: a Julia thread.
/// Errors: if an argument is `NULL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_bitcode_slots(
    unit: *const jlsd_bitcode_t,
    slots: *mut *const jlsd_slot_t,
    count: *mut usize,
) -> *mut jlsd_error_t {
    let list = |unit: &Unit| {
        let slot = |index: usize, name| jlsd_slot_t { name, object: unit.slots[index].object.as_ptr() };
        CArray::new(unit.slots.iter().map(|slot| &*slot.name), slot)
    };
    // SAFETY: the caller passes nulls, or a unit and output pointers.
    unsafe {
        with_unit(unit, |_, unit| {
            write_slice(slots, count, &unit.slots.get_or_init(|| list(&unit.unit)).items)
        })
    }
}

/// The names of the functions and variables that a unit defines for others, sorted.
///
/// Ownership: the names live as long as the unit.
/// Threads: a Julia thread.
/// Errors: if an argument is `NULL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_bitcode_exports(
    unit: *const jlsd_bitcode_t,
    names: *mut *const *const c_char,
    count: *mut usize,
) -> *mut jlsd_error_t {
    let list = |unit: &Unit| CArray::new(unit.exports().into_iter(), |_, name| name);
    // SAFETY: the caller passes nulls, or a unit and output pointers.
    unsafe {
        with_unit(unit, |_, unit| {
            write_slice(names, count, &unit.exports.get_or_init(|| list(&unit.unit)).items)
        })
    }
}

/// The approximate memory size of a unit in bytes, to report to the GC.
///
/// Ownership: the unit stays the caller's.
/// Threads: any.
/// Errors: none. For `NULL` it is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_bitcode_memory(unit: *const jlsd_bitcode_t) -> usize {
    // SAFETY: the caller passes null or a unit.
    unsafe { unit.as_ref() }.map_or(0, |unit| unit.unit.memory())
}

/// The fields of a Julia object that owns a unit.
#[repr(C)]
pub struct jlsd_bitcode_owner_t {
    /// `NULL` if it has none.
    pub unit: *mut jlsd_bitcode_t,
    /// `NULL`, or memory of `jl_gc_counted_malloc` that accounts for the unit's external memory in the GC's statistics.
    pub ballast: *mut c_void,
    /// The size of `ballast` in bytes.
    pub weight: usize,
}

/// The finalizer of a `jlsd_bitcode_owner_t`. A Julia finalizer would discard an `InterruptException`.
///
/// Ownership: frees `unit` and `ballast`, and zeroes the fields.
/// Threads: a Julia thread.
/// Errors: none. `NULL` is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_bitcode_finalize(owner: *mut jlsd_bitcode_owner_t) {
    // SAFETY: the caller passes null or an owner, and transfers ownership of its fields.
    unsafe {
        if let Some(owner) = owner.as_mut() {
            jlsd_bitcode_free(take(&mut owner.unit));
            host::free_counted(take(&mut owner.ballast), take(&mut owner.weight));
        }
    }
}

/// Compiles a function of a unit into this process, after checking it against a result type and a tuple type
/// of arguments. Call it on a Julia thread, inside `JL_TRY` if it may throw. The functions of one unit share
/// its variables.
///
/// Ownership: as with Julia's own code, the function and its constants live for the rest of the process.
/// Threads: a Julia thread. LLVM runs in a forked process.
/// Errors: if the unit is for another target, if the signature is wrong, or if a symbol is undefined.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_bitcode_function(
    unit: *const jlsd_bitcode_t,
    name: *const c_char,
    result: *mut jl_value_t,
    arguments: *mut jl_value_t,
    callable: *mut jlsd_callable_t,
) -> *mut jlsd_error_t {
    // SAFETY: the caller passes nulls, or a unit, a C string, rooted objects and an output pointer.
    unsafe {
        with_unit(unit, |julia, unit| {
            let (callable, name) = (borrow_output(callable, "callable")?, read_text(name, "name")?);
            let (result, arguments) = (check_value(result, "result")?, check_value(arguments, "arguments")?);
            let found = bitcode::function(julia, &unit.unit, name, result, arguments)?;
            let function = found.function.map_or(null_mut(), |function| function.as_ptr());
            callable.write(jlsd_callable_t { direct: found.direct as _, boxed: found.boxed as _, function });
            Ok(())
        })
    }
}

/// Writes a unit as a position-independent object file for this machine's processor. Its slots are exported
/// variables, which `jlsd_bitcode_bind` fills. It needs Julia's runtime, and what the unit leaves undefined.
///
/// Ownership: the unit stays the caller's.
/// Threads: a Julia thread. LLVM runs in a forked process.
/// Errors: if the unit is for another target, if LLVM cannot compile it, or if the file cannot be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_bitcode_write_object(
    path: *const c_char,
    unit: *const jlsd_bitcode_t,
) -> *mut jlsd_error_t {
    // SAFETY: the caller passes nulls, or a C string and a unit.
    unsafe { with_unit(unit, |julia, unit| bitcode::write_object(julia, read_path(path)?, &unit.unit)) }
}

/// Fills the slots of `library`, a handle of `dlopen`, which was linked from the unit's object file. Until then,
/// a function that uses a slot throws a Julia error. The unit may have been saved and loaded since.
///
/// Ownership: the objects live for the rest of the process.
/// Threads: a Julia thread.
/// Errors: if the library was linked from another unit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_bitcode_bind(
    library: *mut c_void,
    unit: *const jlsd_bitcode_t,
) -> *mut jlsd_error_t {
    // SAFETY: the caller passes nulls, or an open handle and a unit.
    unsafe {
        with_unit(unit, |julia, unit| {
            ensure!(!library.is_null(), super::pointers::create_null_error("library"));
            bitcode::bind(julia, library, &unit.unit)
        })
    }
}

/// Frees a unit. Units that were linked from it, and functions that were compiled, stay usable.
///
/// Ownership: takes the unit.
/// Threads: any.
/// Errors: none. `NULL` is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jlsd_bitcode_free(unit: *mut jlsd_bitcode_t) {
    // SAFETY: `return_new_unit` allocated it, and the caller transfers ownership.
    unsafe { free(unit) }
}
