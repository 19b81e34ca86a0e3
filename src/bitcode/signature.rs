//! Checks the types that a caller gives against a function, and decides how it can be called.

use super::emit::argument_types;
use super::input_module::{Entry, InputModule};
use super::summary::Symbol;
use crate::host::Reflect;
use crate::host::{Datatype, Value};
use crate::llvm::Scalar;
use anyhow::{Context, Result, bail, ensure};

/// Whether `ccall` passes a value of a Julia type as that parameter or result.
fn passes_as(reflect: &Reflect, julia_type: Value, scalar: &Scalar, is_emitted: bool) -> Result<bool> {
    let Some(datatype) = Datatype::from_value(julia_type)
        .filter(|_| reflect.test("isbitstype", &[julia_type]).unwrap_or(false))
    else {
        // Other compilers may not use Julia's address space for a `jl_value_t *`.
        return Ok(*scalar == Scalar::Object || (*scalar == Scalar::Pointer && !is_emitted));
    };
    if !reflect.test("isprimitivetype", &[julia_type])? {
        return Ok(false);
    }
    let bits = 8 * reflect.count("Core.sizeof", &[julia_type])? as u32;
    let name = if datatype.module() == reflect.gc.core_module() { datatype.name() } else { String::new() };
    Ok(match (&*name, scalar) {
        ("Float32", Scalar::Float) | ("Float64", Scalar::Double) | ("Bool", Scalar::Integer(1)) => true,
        ("Float16" | "BFloat16" | "Float32" | "Float64", _) => false,
        ("Ptr" | "LLVMPtr", Scalar::Pointer) => true,
        (_, &Scalar::Integer(width)) => width == bits && bits <= 64 && bits.is_power_of_two(),
        _ => false,
    })
}

fn is_c_function(
    reflect: &Reflect,
    symbol: &Symbol,
    result: Value,
    arguments: &[Value],
    is_emitted: bool,
) -> Result<bool> {
    let prototype = symbol.prototype.as_ref().context("it is not a function")?;
    let mut is_compatible = symbol.is_plain_c_function && prototype.parameters.len() == arguments.len();
    is_compatible &= match result == reflect.gc.nothing().datatype().value() {
        true => prototype.result == Scalar::Void,
        false => passes_as(reflect, result, &prototype.result, is_emitted)?,
    };
    for (&argument, parameter) in arguments.iter().zip(&prototype.parameters) {
        is_compatible &= passes_as(reflect, argument, parameter, is_emitted)?;
    }
    Ok(is_compatible)
}

/// Fails unless the function accepts `arguments` and returns `result`. Returns whether the C ABI can call it.
pub fn check(
    reflect: &Reflect,
    input: &InputModule,
    symbol: &Symbol,
    result: Value,
    arguments: Value,
) -> Result<bool> {
    let types = argument_types(reflect, arguments)?;
    ensure!(
        reflect.test("isa", &[result, reflect.core("Type")?])?,
        "the result type must be a Type, not {}",
        reflect.show(result)
    );
    let format_signature =
        |arguments, result| format!("{} -> {}", reflect.show(arguments), reflect.show(result));
    let Some(emitted) = input.signature(&symbol.name) else {
        if !is_c_function(reflect, symbol, result, &types, false)? {
            let prototype = symbol.prototype.as_ref().map(ToString::to_string).unwrap_or_default();
            let note = if symbol.is_plain_c_function { "" } else { ", not by C's plain convention" };
            bail!(
                "wrong signature: it is defined as {prototype}{note}, and not as {}",
                format_signature(arguments, result)
            );
        }
        return Ok(true);
    };
    // `result` may be narrower than the inferred type. The value is then boxed, and checked on return.
    let can_return =
        reflect.test("<:", &[emitted.result, result])? || reflect.test("<:", &[result, emitted.result])?;
    ensure!(
        reflect.test("<:", &[arguments, emitted.arguments])? && can_return,
        "wrong signature: it was emitted as {}, and not as {}",
        format_signature(emitted.arguments, emitted.result),
        format_signature(arguments, result)
    );
    let is_exact =
        reflect.gc.identical(arguments, emitted.arguments) && reflect.gc.identical(result, emitted.result);
    let takes_arguments_only =
        input.origin.entry == Some(Entry::Specsig) && emitted.function == reflect.gc.nothing();
    Ok(is_exact && takes_arguments_only && is_c_function(reflect, symbol, result, &types, true)?)
}
