//! The statements of methods and of inference results.

use super::binding::GlobalRef;
use super::flags::{IR_FLAG_NARGSMATCHESMETHOD, IR_FLAGS_MASK};
use super::object::{nothing, objects};
use super::{Binding, CodeInstance, Method};
use crate::host::field;
use crate::host::object::field::get_symbol;
use crate::host::sys::*;
use crate::host::{GcDisableGuard, Value, Vector};
use anyhow::Result;

objects! {
    struct CodeInfo = jl_code_info_type;
    struct Expr = jl_expr_type;
}

impl CodeInfo {
    fn expand(
        gc: &GcDisableGuard,
        method: Method,
        instance: Option<CodeInstance>,
        code: Value,
    ) -> Result<Self> {
        // SAFETY: `code` is a `CodeInfo` or was compressed for this method, and no frame has a destructor.
        unsafe { gc.catch(|| ijl_uncompress_ir(method, instance, code)) }.map(Self)
    }

    fn statements(self, gc: &GcDisableGuard) -> Vec<Value> {
        read_vector(gc, field!(self, "code").get())
    }
}

impl Expr {
    fn arguments(self, gc: &GcDisableGuard) -> Vec<Value> {
        read_vector(gc, field!(self, "args").get())
    }
}

fn read_vector(gc: &GcDisableGuard, vector: Option<Value>) -> Vec<Value> {
    let vector = vector.and_then(|vector| Vector::try_from_value(vector).ok());
    vector.map_or_else(Vec::new, |vector| vector.to_vec(gc))
}

/// Whether `bytes` has the header and trailer of compressed code. A compiler can store any other string in
/// `inferred`, and Julia's decoder does not validate its input.
fn is_compressed_code(bytes: &[u8]) -> bool {
    let check = || {
        // The flags, the purity, the cost and the number of slots. Then a byte for each slot.
        let (head, rest) = bytes.split_first_chunk::<10>()?;
        let flags = u16::from_le_bytes(*head.first_chunk()?);
        let slots = u32::from_le_bytes(*head.last_chunk()?) as usize;
        let skipped = slots + if flags & IR_FLAG_NARGSMATCHESMETHOD == 0 { 4 } else { 0 };
        let (statements, rest) = rest.get(skipped..)?.split_first_chunk()?;
        let fits = (1..rest.len() as u64).contains(&u64::from_le_bytes(*statements));
        Some(flags & !IR_FLAGS_MASK == 0 && slots > 0 && fits && *rest.last()? <= 1)
    };
    check() == Some(true)
}

impl Method {
    /// The distinct bindings that its source refers to.
    pub fn bindings(self, gc: &GcDisableGuard) -> Result<Vec<Binding>> {
        let Some(source) = field!(self, "source").get().filter(|&source| source != nothing()) else {
            return Ok(Vec::new());
        };
        let (mut worklist, mut bindings) =
            (CodeInfo::expand(gc, self, None, source)?.statements(gc), Vec::new());
        let jumps = [jl_returnnode_type(), jl_gotoifnot_type(), jl_enternode_type()];
        while let Some(part) = worklist.pop() {
            if let Some(name) = GlobalRef::of(part) {
                bindings.push(name.binding(gc)?);
            } else if let Some(expression) = Expr::of(part) {
                worklist.extend(expression.arguments(gc));
            } else if jumps.contains(&part.datatype().value()) {
                part.for_each_reference(gc, |_, child| worklist.push(child));
            }
        }
        bindings.sort_unstable_by_key(|binding| binding.0.as_ptr::<u8>());
        bindings.dedup();
        Ok(bindings)
    }
}

impl CodeInstance {
    fn has_compressed_code(self, _gc: &GcDisableGuard) -> bool {
        let is_code = |inferred: Value| inferred.string_bytes().is_some_and(is_compressed_code);
        self.inferred().is_some_and(is_code)
            && field!(self, "debuginfo").get().is_some_and(|info| info != nothing())
    }

    fn code(self, gc: &GcDisableGuard) -> Result<Option<CodeInfo>> {
        match self.inferred().zip(self.method()) {
            Some((code, method)) if self.has_compressed_code(gc) => {
                CodeInfo::expand(gc, method, Some(self), code).map(Some)
            }
            _ => Ok(self.inferred().and_then(CodeInfo::of)),
        }
    }

    /// The instances that its `:invoke` statements call.
    pub fn find_invoke_targets(self, gc: &GcDisableGuard) -> Result<Vec<Self>> {
        let heads = [get_symbol("invoke"), get_symbol("invoke_modify")];
        let statements = self.code(gc)?.map(|code| code.statements(gc)).unwrap_or_default();
        let calls = statements
            .into_iter()
            .filter_map(Expr::of)
            .filter(|&call| heads.contains(&field!(call, "head").value()));
        Ok(calls.filter_map(|call| Self::of(*call.arguments(gc).first()?)).collect())
    }

    /// The value to restore to `inferred` after loading, if Julia's writer may omit it.
    pub fn payload(self, gc: &GcDisableGuard) -> Result<Option<Value>> {
        let inferred = self.inferred().filter(|&inferred| inferred != nothing());
        if !self.has_compressed_code(gc) {
            return Ok(inferred);
        }
        // The last byte says whether another process could decode it.
        let relocatable = inferred.is_some_and(|code| code.string_bytes().and_then(<[u8]>::last) == Some(&1));
        if relocatable && !self.has_const_return() {
            return Ok(None);
        }
        Ok(self.code(gc)?.map(Value::from))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compilers_own_bytes_are_not_taken_for_compressed_code() {
        let framed = [&[32, 0, 0, 0, 0, 0, 1, 0, 0, 0, 8][..], &1u64.to_le_bytes(), &[7, 7, 1]].concat();
        assert!(is_compressed_code(&framed));
        assert!((0..framed.len()).all(|length| !is_compressed_code(&framed[..length])));
        assert!(!is_compressed_code(&[b"\x7fELF\x02\x01\x01\0\0\0", &framed[10..]].concat()));
        let mut random = fastrand::Rng::with_seed(5);
        for length in 0..2000 {
            let bytes: Vec<_> = (0..length).map(|_| random.u8(..)).chain([0]).collect();
            assert!(!is_compressed_code(&bytes));
        }
    }
}
