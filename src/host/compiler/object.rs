//! Typed views of the compiler's objects.

use crate::host::sys::*;
use crate::host::{GcDisableGuard, Module, Value, Vector};
use anyhow::Result;
use std::hash::{Hash, Hasher};

/// Declares typed wrappers for the objects whose type is in the runtime's variable `$type`.
macro_rules! objects {
    ($($(#[$doc:meta])* $vis:vis struct $name:ident = $type:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        $vis struct $name(pub(in $crate::host::compiler) $crate::host::Value);

        impl $name {
            #[inline]
            pub fn of(value: $crate::host::Value) -> Option<Self> {
                (value.datatype().value() == $crate::host::sys::$type().into()).then_some(Self(value))
            }
        }

        impl From<$name> for $crate::host::Value {
            fn from(object: $name) -> Self {
                object.0
            }
        }
    )*};
}

pub(super) use objects;

pub fn nothing() -> Value {
    jl_nothing()
}

/// The global `name` of the submodule `Base.<module>`.
pub(super) fn get_base_global(gc: &GcDisableGuard, module: &str, name: &str) -> Result<Value> {
    Module::try_from_value(gc.base(module)?)?.require(gc, name)
}

/// A new `Vector{Any}`. The objects must be rooted, or GC disabled.
pub fn create_vector<T: Into<Value>>(
    gc: &GcDisableGuard,
    objects: impl IntoIterator<Item = T>,
) -> Result<Value> {
    Ok(Vector::of(gc, &Vec::from_iter(objects.into_iter().map(T::into)))?.value())
}

/// An object that compares as with `===`.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Identity(pub Value);

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        // SAFETY: both are live, and the comparison neither allocates nor throws.
        self.0 == other.0 || unsafe { ijl_egal(self.0, other.0) } != 0
    }
}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // SAFETY: as for `eq`.
        unsafe { ijl_object_id(self.0) }.hash(state)
    }
}

/// The root module of the package image that contains `value`. `None` for the heap and the system image.
pub fn find_package_image(_gc: &GcDisableGuard, value: impl Into<Value>) -> Option<Module> {
    // SAFETY: it searches the loaded images for the address.
    let (top, system) =
        unsafe { (jl_object_top_module(value.into()), jl_object_top_module(jl_base_module().value())) };
    Module::from_value(top).filter(|_| top != system)
}

/// `string(value)`.
pub fn format_value(gc: &GcDisableGuard, value: impl Into<Value>) -> Result<String> {
    let text = gc.call_base("string", &[value.into()])?;
    Ok(String::from_utf8_lossy(text.string_bytes().unwrap_or_default()).into_owned())
}
