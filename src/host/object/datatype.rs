//! Julia types, and the callbacks that follow a foreign type's `jl_datatype_layout_t`.

use crate::host::sys::*;
use crate::host::{Module, Value, layout};
use std::ffi::c_void;

/// A live `DataType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Datatype(Value);

impl From<Datatype> for Value {
    fn from(datatype: Datatype) -> Self {
        datatype.0
    }
}

/// The addresses of a foreign type's mark and sweep functions, or 0 for null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Callbacks {
    pub mark: usize,
    pub sweep: usize,
}

impl Callbacks {
    pub const NONE: Self = Self { mark: 0, sweep: 0 };
}

impl Datatype {
    #[inline]
    pub fn from_value(value: Value) -> Option<Self> {
        (value.tag() == layout::DATATYPE_TAG).then_some(Self(value))
    }

    #[inline]
    pub fn value(self) -> Value {
        self.0
    }

    pub(in crate::host) fn typename(self) -> Value {
        // SAFETY: every type has a name.
        unsafe { self.0.read(layout::DATATYPE_NAME) }
    }

    pub fn name(self) -> String {
        // SAFETY: a type name starts with its symbol.
        unsafe { self.typename().read::<Value>(layout::TYPENAME_NAME).get_symbol_text() }
    }

    pub fn module(self) -> Module {
        // SAFETY: every type name has a module.
        unsafe { self.typename().read(layout::TYPENAME_MODULE) }
    }

    /// Null for an abstract type.
    #[inline]
    pub(in crate::host) fn layout(self) -> *mut c_void {
        // SAFETY: every type has the field.
        unsafe { self.0.read(layout::DATATYPE_LAYOUT) }
    }

    #[inline]
    pub(in crate::host) fn layout_field<T: Default>(self, offset: usize) -> T {
        let layout = self.layout();
        if layout.is_null() {
            return T::default();
        }
        // SAFETY: callers pass offsets from `layout.rs`, and a layout is never freed.
        unsafe { layout.byte_add(offset).cast::<T>().read_unaligned() }
    }

    #[inline]
    pub fn is_foreign(self) -> bool {
        let bits = layout::LAYOUT_FOREIGN_BITS;
        usize::from(self.layout_field::<u16>(layout::LAYOUT_FLAGS)) & bits == bits
    }

    /// Whether the collector calls a foreign type's mark function.
    pub fn has_pointers(self) -> bool {
        self.layout_field::<u32>(layout::LAYOUT_POINTER_COUNT) != 0
    }

    /// Whether a foreign type's instances are allocated outside the collector's pools.
    pub fn is_large(self) -> bool {
        self.layout_field::<u32>(layout::LAYOUT_SIZE) != 0
    }

    pub fn callbacks(self) -> Callbacks {
        assert!(self.is_foreign());
        Callbacks {
            mark: self.layout_field(layout::LAYOUT_MARK),
            sweep: self.layout_field(layout::LAYOUT_SWEEP),
        }
    }

    /// Unlike `jl_reinit_foreign_type`, which a debug build allows once, this can be repeated.
    pub fn set_callbacks(self, callbacks: Callbacks) {
        assert!(self.is_foreign());
        // SAFETY: a foreign layout is writable, and ends with the two functions, possibly unaligned.
        unsafe {
            self.layout().byte_add(layout::LAYOUT_MARK).cast::<usize>().write_unaligned(callbacks.mark);
            self.layout().byte_add(layout::LAYOUT_SWEEP).cast::<usize>().write_unaligned(callbacks.sweep);
        }
    }
}

impl Value {
    /// The value as a foreign type, if it is one.
    pub fn as_foreign_type(self) -> Option<Datatype> {
        Datatype::from_value(self).filter(|datatype| datatype.is_foreign())
    }

    pub fn is_symbol(self) -> bool {
        self.datatype() == jl_symbol_type()
    }
}
