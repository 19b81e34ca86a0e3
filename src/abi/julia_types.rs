//! Julia's C types, and checked conversions from a caller's pointers to values.

use crate::error::failure;
use crate::host::sys::{MarkFunction, SweepFunction};
use crate::host::{Datatype, Value};
use anyhow::{Context, Result, ensure};
use std::ffi::c_void;

// The header has Julia's own declarations of these.
pub type jl_value_t = c_void;
pub type jl_datatype_t = c_void;
pub type jl_module_t = c_void;
pub type jl_sym_t = c_void;
pub type jl_array_t = c_void;
pub type ios_t = c_void;
pub type jl_markfunc_t = MarkFunction;
pub type jl_sweepfunc_t = SweepFunction;

/// # Safety
/// `pointer` is null or a live object.
pub unsafe fn check_value<T>(pointer: *mut T, name: &str) -> Result<Value> {
    // SAFETY: the caller's contract.
    unsafe { Value::from_raw(pointer) }.with_context(|| super::pointers::create_null_error(name))
}

/// # Safety
/// As for [`check_value`].
pub unsafe fn check_foreign_type(pointer: *mut jl_datatype_t, name: &str) -> Result<Datatype> {
    // SAFETY: the caller's contract.
    let value = unsafe { check_value(pointer, name) }?;
    let datatype = Datatype::from_value(value);
    let datatype = datatype.with_context(|| {
        failure!(JLSD_ERROR_INVALID_ARGUMENT, "a {} is not a foreign type", value.datatype().name())
    })?;
    ensure!(
        datatype.is_foreign(),
        failure!(JLSD_ERROR_INVALID_ARGUMENT, "{} is not a foreign type", datatype.name())
            .with_type(datatype.name())
    );
    Ok(datatype)
}
