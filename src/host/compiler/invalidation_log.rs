//! The log that `Base.StaticData.debug_method_invalidation(true)` enables, which SnoopCompile.jl reads.

use super::object::{create_vector, get_base_global, nothing};
use super::{Binding, CodeInstance, Method};
use crate::host::field;
use crate::host::{GcDisableGuard, Value, Vector};
use anyhow::Result;

/// Why a code instance from an image is invalid.
pub enum InvalidationCause {
    /// A binding among its edges has been redefined.
    Binding(Binding),
    /// A binding in the source of this method has been redefined.
    MethodSource(Method),
    /// The lookup of `signature` has another result. `new_matches` are the methods that no edge names.
    Lookup {
        signature: Value,
        new_matches: Vec<Method>,
    },
    Callee(CodeInstance),
}

impl InvalidationCause {
    /// Appends the entries that `Base.StaticData.verify_method` would, if the log is enabled.
    pub fn log(&self, gc: &GcDisableGuard, instance: CodeInstance) -> Result<()> {
        let log = field!(get_base_global(gc, "StaticData", "_jl_debug_method_invalidation")?, "x").value();
        let Ok(log) = Vector::try_from_value(log) else { return Ok(()) };
        let log_edge = |edge: Value, matches: &[Method]| {
            let (tag, matches) = (gc.string(b"insert_backedges_callee")?, matches.iter().copied());
            log.extend(gc, &[edge, tag, instance.0, create_vector(gc, matches)?])
        };
        let mut cause = instance;
        match self {
            Self::Binding(binding) => log_edge(binding.0, &[])?,
            Self::Lookup { signature, new_matches } => log_edge(*signature, new_matches)?,
            Self::MethodSource(method) => {
                log.extend(gc, &[method.0, gc.string(b"method_globalref")?, instance.0, nothing()])?
            }
            Self::Callee(callee) => cause = *callee,
        }
        log.extend(gc, &[instance.0, gc.string(b"verify_methods")?, cause.0])
    }
}
