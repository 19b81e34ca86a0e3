//! Placeholder types, with which boundary objects are retagged while Julia's writer serializes them.

use crate::host::Value;
use crate::host::sys::*;
use crate::host::{Datatype, GcDisableGuard, Module, layout};
use anyhow::{Context, Result};

/// A foreign type without pointers that is not in the registry.
pub(in crate::host) fn unregistered_type(
    gc: &GcDisableGuard,
    name: &str,
    module: Module,
) -> Result<Datatype> {
    let [name, module, any] = [gc.symbol(name)?, module.value(), gc.any_type().value()].map(Value::as_ptr);
    let new = NEW_FOREIGN_TYPE.original();
    // SAFETY: the arguments have the right types, the result is an object, and no frame has a destructor.
    let datatype = unsafe { gc.catch(|| Value::from_raw(new(name, module, any, None, None, 0, 0))) }?;
    datatype.and_then(Datatype::from_value).context("jl_new_foreign_type returned no type")
}

/// A mutable type of `size` bytes and no fields. The writer copies such an object verbatim, with its identity.
pub fn new_type(gc: &GcDisableGuard, module: Module, size: u32) -> Result<Datatype> {
    let datatype = unregistered_type(gc, "UnrestoredForeignObject", module)?;
    let flags = datatype.layout_field::<u16>(layout::LAYOUT_FLAGS) & !(layout::LAYOUT_FOREIGN_BITS as u16);
    // SAFETY: the layout is new and not shared.
    unsafe {
        let field = |offset| datatype.layout().byte_add(offset);
        field(layout::LAYOUT_SIZE).cast::<u32>().write(size);
        field(layout::LAYOUT_FIRST_POINTER).cast::<i32>().write(-1);
        field(layout::LAYOUT_FLAGS).cast::<u16>().write(flags);
    }
    Ok(datatype)
}
