//! The fields and dispatch flags of a `Method`.

use super::object::objects;
use super::{MethodInstance, MethodTable, flags};
use crate::host::field;
use crate::host::{GcDisableGuard, Module, Value};

objects! {
    /// A `Method`.
    pub struct Method = jl_method_type;
}

impl Method {
    /// Also on 1.10.
    pub fn module(self, _gc: &GcDisableGuard) -> Module {
        field!(self, "module").module()
    }

    pub fn signature(self) -> Value {
        field!(self, "sig").value()
    }

    /// The world in which it was defined.
    pub fn primary_world(self) -> usize {
        field!(self, "primary_world").word()
    }

    /// Its `external_mt`, if it is an overlay.
    pub fn overlay_table(self) -> Option<MethodTable> {
        field!(self, "external_mt").get().and_then(MethodTable::of)
    }

    pub fn specializations(self, _gc: &GcDisableGuard) -> Vec<MethodInstance> {
        let one_or_many = field!(self, "specializations").value();
        match one_or_many.svec_items() {
            Some(many) => many.iter().flatten().copied().filter_map(MethodInstance::of).collect(),
            None => MethodInstance::of(one_or_many).into_iter().collect(),
        }
    }

    /// Whether it is in the global table, and has been neither replaced nor deleted.
    pub fn is_latest_which(self) -> bool {
        self.overlay_table().is_none()
            && field!(self, "dispatch_status").byte() & flags::METHOD_SIG_LATEST_WHICH != 0
    }

    /// Whether it is known to be the only match for its signature in the global table.
    pub fn is_latest_only(self) -> bool {
        self.is_latest_which() && field!(self, "dispatch_status").byte() & flags::METHOD_SIG_LATEST_ONLY != 0
    }

    /// The methods that intersect it and are not less specific. Julia may omit one that a third one covers.
    pub fn interferences(self, gc: &GcDisableGuard) -> Vec<Self> {
        let mut interferences = Vec::new();
        field!(self, "interferences")
            .value()
            .for_each_reference(gc, |_, method| interferences.extend(Self::of(method)));
        interferences
    }

    /// Whether Julia has found that a binding in its source has changed since `jl_require_world`.
    pub fn is_source_invalidated(self) -> bool {
        field!(self, "did_scan_source").byte() & flags::DID_SCAN_SOURCE_INVALIDATED != 0
    }

    /// Makes Julia's loader reject, and log, every instance of this method that it has yet to verify.
    pub fn mark_source_invalidated(self) {
        field!(self, "did_scan_source").set_bits(flags::DID_SCAN_SOURCE_INVALIDATED)
    }

    /// The `Vector{Any}` of the objects that its compressed code refers to.
    pub(super) fn roots(self) -> Option<Value> {
        field!(self, "roots").get()
    }
}

impl MethodInstance {
    /// Whether its method is known to be the only match for `specTypes` in the global table.
    pub fn is_latest_only(self) -> bool {
        self.method().is_some_and(Method::is_latest_which)
            && field!(self, "dispatch_status").byte() & flags::METHOD_SIG_LATEST_ONLY != 0
    }
}
