//! The fields of Julia's structs, found by name through Julia's own reflection.

use crate::host::sys::*;
use crate::host::{Datatype, GcDisableGuard, Module, Value};
use anyhow::Result;
use std::ffi::c_int;
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize, Ordering};

/// The [`Field`] `$name` of `$object`, whose type must have it. Each call site caches the lookup.
macro_rules! field {
    ($object:expr, $name:literal) => {{
        static CACHE: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        $crate::host::Field::find_cached($object.into(), $name, &CACHE)
    }};
}
pub(crate) use field;

/// Interns `name`, a literal of the library.
pub(in crate::host) fn get_symbol(name: &'static str) -> Value {
    // SAFETY: Julia throws only for a name that is huge or has a NUL, and symbols are permanent.
    unsafe { ijl_symbol_n(name.as_ptr(), name.len()) }
}

impl Datatype {
    /// The index, from 0, of the field `name`.
    pub(in crate::host) fn find_field_index(self, name: &'static str) -> Option<usize> {
        // SAFETY: with `err` = 0, Julia does not throw.
        unsafe { ijl_field_index(self, get_symbol(name), 0) }.try_into().ok()
    }

    /// The offset of the field at `index`, if the type has a layout with that field.
    pub(in crate::host) fn find_field_offset(self, index: usize) -> Option<usize> {
        // SAFETY: the type has the field, so Julia does not throw.
        (index < self.get_field_count()).then(|| unsafe { jl_get_field_offset(self, index as c_int + 1) })
    }

    pub(in crate::host) fn find_offset_of(self, name: &'static str) -> Option<usize> {
        self.find_field_offset(self.find_field_index(name)?)
    }
}

impl Value {
    /// The field at `index`, boxed if it is stored inline. `None` if it is unassigned.
    pub fn get_field_at(self, gc: &GcDisableGuard, index: usize) -> Result<Option<Value>> {
        // SAFETY: Julia checks the index, and no frame has a destructor.
        unsafe { gc.catch(|| ijl_get_nth_field(self, index)) }
    }
}

/// A field of a live object. Other threads may write it. Each accessor panics if the field is of another kind.
#[derive(Clone, Copy)]
pub struct Field {
    object: Value,
    offset: usize,
    is_reference: bool,
}

impl Field {
    pub fn find(object: Value, name: &'static str) -> Option<Self> {
        let offset = object.datatype().find_offset_of(name)?;
        Some(Self {
            object,
            offset,
            is_reference: object.datatype().reference_offsets().any(|other| other == offset),
        })
    }

    /// `cache` holds the address of a permanent type, shifted left by 16 bits, the offset, and `is_reference`.
    #[inline]
    pub fn find_cached(object: Value, name: &'static str, cache: &AtomicUsize) -> Self {
        let (datatype, entry) = (object.datatype(), cache.load(Ordering::Relaxed));
        if entry >> 16 == datatype.value().address() {
            return Self { object, offset: (entry & 0xffff) >> 1, is_reference: entry & 1 != 0 };
        }
        std::hint::cold_path();
        let field =
            Self::find(object, name).unwrap_or_else(|| panic!("{} has no field `{name}`", datatype.name()));
        if datatype.value().in_image() && field.offset < 1 << 15 {
            let entry =
                datatype.value().address() << 16 | field.offset << 1 | usize::from(field.is_reference);
            cache.store(entry, Ordering::Relaxed);
        }
        field
    }

    pub fn address<T>(self) -> *mut T {
        self.object.as_ptr::<u8>().wrapping_add(self.offset).cast()
    }

    fn as_reference(&self) -> &AtomicPtr<u8> {
        assert!(self.is_reference);
        // SAFETY: the field is an aligned reference.
        unsafe { AtomicPtr::from_ptr(self.address()) }
    }

    fn as_word(&self) -> &AtomicUsize {
        assert!(!self.is_reference && self.offset.is_multiple_of(8));
        // SAFETY: the field is aligned, and an allocation is a whole number of words.
        unsafe { AtomicUsize::from_ptr(self.address()) }
    }

    fn as_byte(&self) -> &AtomicU8 {
        assert!(!self.is_reference);
        // SAFETY: every field has a first byte.
        unsafe { AtomicU8::from_ptr(self.address()) }
    }

    /// `None` if the field is not assigned.
    #[inline]
    pub fn get(self) -> Option<Value> {
        // SAFETY: a reference is null or live.
        unsafe { Value::from_raw(self.as_reference().load(Ordering::Acquire)) }
    }

    /// A reference that Julia always assigns.
    #[inline]
    pub fn value(self) -> Value {
        self.get().expect("the field is always assigned")
    }

    pub(in crate::host) fn module(self) -> Module {
        Module::from_value(self.value()).expect("the field is a module")
    }

    pub(in crate::host) fn set(self, gc: &GcDisableGuard, value: Option<Value>) {
        self.as_reference().store(value.map_or(std::ptr::null_mut(), Value::as_ptr), Ordering::Release);
        gc.apply_write_barrier(self.object);
    }

    #[inline]
    pub(in crate::host) fn word(self) -> usize {
        self.as_word().load(Ordering::Acquire)
    }

    pub(in crate::host) fn set_word(self, word: usize) {
        self.as_word().store(word, Ordering::Release)
    }

    /// The low byte of an integer.
    #[inline]
    pub(in crate::host) fn byte(self) -> u8 {
        self.as_byte().load(Ordering::Relaxed)
    }

    pub(in crate::host) fn set_bits(self, bits: u8) {
        self.as_byte().fetch_or(bits, Ordering::Relaxed);
    }
}
