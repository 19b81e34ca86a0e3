//! Julia objects, and the few containers whose layout the library reads.

use crate::host::sys::*;
use crate::host::{Datatype, GcDisableGuard, Julia, layout};
use anyhow::{Result, ensure};
use std::ffi::{CStr, c_char, c_void};
use std::ptr::NonNull;

/// A live Julia object.
///
/// It is not a GC root, and not `Send`. Hold one only while it is rooted, or a [`GcDisableGuard`] lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Value(NonNull<u8>);

impl Value {
    /// # Safety
    /// `pointer` is null or a live object of a supported Julia.
    #[inline]
    pub unsafe fn from_raw<T>(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer.cast()).map(Self)
    }

    #[inline]
    pub fn as_ptr<T>(self) -> *mut T {
        self.0.as_ptr().cast()
    }

    /// # Safety
    /// The object has a `T` at `offset`.
    #[inline]
    pub(in crate::host) unsafe fn read<T>(self, offset: usize) -> T {
        // SAFETY: the caller's contract.
        unsafe { self.0.add(offset).cast::<T>().read_unaligned() }
    }

    #[inline]
    pub(in crate::host) fn header(self) -> usize {
        // SAFETY: every object follows its header.
        unsafe { self.0.sub(layout::HEADER_SIZE).cast::<usize>().read() }
    }

    /// The header without the collector's bits: a small type tag for some built-in types, else the type.
    #[inline]
    pub(in crate::host) fn tag(self) -> usize {
        self.header() & !15
    }

    #[inline]
    pub fn datatype(self) -> Datatype {
        let tag = self.tag();
        // SAFETY: a small tag is a byte offset into Julia's table of types. Any other is a type.
        unsafe {
            if tag < layout::SMALL_TAG_LIMIT {
                jl_small_typeof().byte_add(tag).cast::<Datatype>().read()
            } else {
                std::mem::transmute::<usize, Datatype>(tag)
            }
        }
    }

    /// Whether the object was loaded from a system or package image.
    #[inline]
    pub fn in_image(self) -> bool {
        self.header() & layout::IN_IMAGE_BIT != 0
    }

    /// The bytes of a `String`.
    pub fn string_bytes(&self) -> Option<&[u8]> {
        // SAFETY: a string is its length, then its bytes, and never changes.
        (self.datatype() == jl_string_type()).then(|| unsafe {
            std::slice::from_raw_parts(self.as_ptr::<u8>().add(layout::STRING_BYTES), self.read(0))
        })
    }

    /// # Safety
    /// The object is a `Symbol`.
    pub unsafe fn symbol_bytes(self) -> &'static [u8] {
        // SAFETY: a symbol is permanent, and ends with its name as a C string.
        unsafe { CStr::from_ptr(self.as_ptr::<c_char>().add(layout::SYMBOL_TEXT)) }.to_bytes()
    }

    /// # Safety
    /// As for [`Self::symbol_bytes`].
    pub(in crate::host) unsafe fn get_symbol_text(self) -> String {
        // SAFETY: the caller's contract.
        String::from_utf8_lossy(unsafe { self.symbol_bytes() }).into_owned()
    }

    /// The items of a `SimpleVector`.
    pub fn svec_items(&self) -> Option<&[Option<Value>]> {
        // SAFETY: a simple vector is its length, then its items.
        (self.datatype() == jl_simplevector_type()).then(|| unsafe {
            std::slice::from_raw_parts(self.as_ptr::<c_void>().add(layout::SVEC_ITEMS).cast(), self.read(0))
        })
    }
}

impl GcDisableGuard {
    pub fn symbol(&self, text: impl AsRef<[u8]>) -> Result<Value> {
        let text = text.as_ref();
        // SAFETY: the bytes are valid for the length, and no frame has a destructor.
        unsafe { self.catch(|| ijl_symbol_n(text.as_ptr(), text.len())) }
    }

    /// A `String` of the concatenated `chunks`.
    pub fn concatenate(&self, chunks: &[Vec<u8>]) -> Result<Value> {
        // SAFETY: the new string has the total length of `chunks`, and no frame has a destructor.
        unsafe {
            self.catch(|| {
                let string = ijl_alloc_string(chunks.iter().map(Vec::len).sum());
                chunks.iter().fold(string.as_ptr::<u8>().add(layout::STRING_BYTES), |end, chunk| {
                    end.copy_from_nonoverlapping(chunk.as_ptr(), chunk.len());
                    end.add(chunk.len())
                });
                string
            })
        }
    }

    pub fn string(&self, bytes: &[u8]) -> Result<Value> {
        // SAFETY: the bytes are valid for the length, and no frame has a destructor.
        unsafe { self.catch(|| ijl_pchar_to_string(bytes.as_ptr(), bytes.len())) }
    }
}

/// A Julia vector whose elements are references, such as a `Vector{Any}`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Vector(Value);

impl Vector {
    /// A new `Vector{Any}` of `items`.
    pub fn of(gc: &GcDisableGuard, items: &[Value]) -> Result<Self> {
        // SAFETY: no frame has a destructor.
        let vector = unsafe { gc.catch(|| ijl_alloc_vec_any(0)) }?;
        vector.extend(gc, items)?;
        Ok(vector)
    }

    /// Accepts a `Vector{Any}`.
    pub fn try_from_value(value: Value) -> Result<Self> {
        let found = value.datatype();
        ensure!(found == jl_array_any_type(), "expected a Vector{{Any}}, not a {}", found.name());
        Ok(Self(value))
    }

    /// # Safety
    /// `value` is a vector whose elements are references.
    pub(in crate::host) unsafe fn assume(value: Value) -> Self {
        Self(value)
    }

    pub fn value(self) -> Value {
        self.0
    }

    /// The elements. `None` is an unassigned one.
    ///
    /// # Safety
    /// While the slice is in use, the vector is alive and is not resized.
    #[inline]
    pub unsafe fn as_slice<'a>(self, julia: Julia) -> &'a [Option<Value>] {
        // SAFETY: in every release a vector starts with a pointer to its first element.
        unsafe {
            match self.0.read(julia.capabilities.offsets.vector_length) {
                0 => &[],
                length => std::slice::from_raw_parts(self.0.read(0), length),
            }
        }
    }

    pub fn get_length(self, gc: &GcDisableGuard) -> usize {
        // SAFETY: the slice is not kept.
        unsafe { self.as_slice(gc.julia) }.len()
    }

    /// `None` if the element at `index` is unassigned, or out of bounds.
    pub fn get(self, gc: &GcDisableGuard, index: usize) -> Option<Value> {
        // SAFETY: the slice is not kept.
        *unsafe { self.as_slice(gc.julia) }.get(index)?
    }

    /// A copy of the assigned elements.
    pub fn to_vec(self, gc: &GcDisableGuard) -> Vec<Value> {
        // SAFETY: the slice is not kept.
        unsafe { self.as_slice(gc.julia) }.iter().flatten().copied().collect()
    }

    /// Appends to a `Vector{Any}`.
    pub fn extend(self, gc: &GcDisableGuard, items: &[Value]) -> Result<()> {
        // SAFETY: the values are alive, and no frame has a destructor.
        unsafe { gc.catch(|| items.iter().for_each(|&item| ijl_array_ptr_1d_push(self, item))) }
    }

    pub fn clear(self, gc: &GcDisableGuard) -> Result<()> {
        let length = self.get_length(gc);
        // SAFETY: the vector has that many elements, and no frame has a destructor.
        unsafe { gc.catch(|| ijl_array_del_end(self, length)) }
    }
}
