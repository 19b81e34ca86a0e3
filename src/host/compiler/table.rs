//! Method tables, and Julia's lookups in them.
#![allow(clippy::too_many_arguments, reason = "the signatures are Julia's")]

use super::object::{nothing, objects};
use super::{Binding, Method};
use crate::host::field;
use crate::host::sys::*;
use crate::host::{GcDisableGuard, Module, Value, Vector};
use anyhow::Result;
use once_cell::race::OnceNonZeroUsize;
use rustc_hash::FxHashSet;
use std::ffi::c_int;
use std::num::NonZero;

objects! {
    /// A `Core.MethodTable`.
    pub struct MethodTable = jl_methtable_type;
    pub(super) struct TypeMapEntry = jl_typemap_entry_type;
}

impl TypeMapEntry {
    pub fn method(self) -> Option<Method> {
        field!(self, "func").get().and_then(Method::of)
    }
}

/// The result of a lookup in one method table.
#[derive(Default)]
pub struct Matches {
    pub methods: Vec<Method>,
    /// Whether some arguments have no most specific method.
    pub ambiguous: bool,
    /// Whether the last match has `fully_covers`.
    pub covered: bool,
    /// The first world in which the lookup has this result.
    pub min_world: usize,
}

impl MethodTable {
    /// `Core.methodtable`, which has every method that is not an overlay.
    pub fn global(gc: &GcDisableGuard) -> Self {
        static ADDRESS: OnceNonZeroUsize = OnceNonZeroUsize::new();
        let find = || NonZero::new(gc.core_module().require(gc, "methodtable").ok()?.address());
        let address = ADDRESS.get_or_init(|| find().expect("Core has the global method table"));
        // SAFETY: the table is in the system image.
        Self(unsafe { Value::from_raw(address.get() as *mut u8) }.expect("the address is not zero"))
    }

    /// The overlay tables that these modules and their submodules define.
    pub fn find_overlay_tables(gc: &GcDisableGuard, modules: &[Module]) -> Vec<Self> {
        let mut seen: FxHashSet<Value> = modules.iter().map(|module| module.value()).collect();
        seen.insert(Self::global(gc).0);
        let (mut worklist, mut tables) = (modules.to_vec(), Vec::new());
        while let Some(module) = worklist.pop() {
            for value in Binding::all_of(gc, module).into_iter().filter_map(Binding::get_own_constant) {
                tables.extend(Self::of(value).filter(|_| seen.insert(value)));
                let child = Module::from_value(value).filter(|child| child.parent() == Some(module));
                worklist.extend(child.filter(|_| seen.insert(value)));
            }
        }
        tables
    }

    /// All methods of the table, including replaced and deleted ones.
    pub fn methods(self, gc: &GcDisableGuard) -> Vec<Method> {
        let (mut worklist, mut methods) = (Vec::from_iter(field!(self, "defs").get()), Vec::new());
        while let Some(node) = worklist.pop() {
            let kind = node.datatype().value();
            if let Some(entry) = TypeMapEntry::of(node) {
                methods.extend(entry.method());
                worklist.extend(field!(entry, "next").get());
            } else if kind == jl_typemap_level_type() || kind == jl_memory_any_type() {
                node.for_each_reference(gc, |_, child| worklist.push(child));
            }
        }
        methods
    }

    /// Every method that matches `signature`, including ambiguous ones.
    pub fn find_all_matches(self, gc: &GcDisableGuard, signature: Value, world: usize) -> Result<Matches> {
        Ok(self.find_matches(gc, signature, None, world)?.unwrap_or_default())
    }

    /// With a `limit`, what inference finds for a call, or `None` if there are more methods.
    pub fn find_matches(
        self,
        gc: &GcDisableGuard,
        signature: Value,
        limit: Option<usize>,
        world: usize,
    ) -> Result<Option<Matches>> {
        let all = c_int::from(limit.is_none());
        let limit = limit.map_or(-1, |limit| c_int::try_from(limit).unwrap_or(c_int::MAX));
        let (mut min_world, mut max_world, mut ambiguous) = (0, usize::MAX, 0);
        let (min, max, is_ambiguous) = (&raw mut min_world, &raw mut max_world, &raw mut ambiguous);
        // SAFETY: the objects are live, the output pointers are valid, and no frame owns anything.
        let list = unsafe {
            gc.catch(|| ijl_matching_methods(signature, self, limit, all, world, min, max, is_ambiguous))
        }?;
        if list == nothing() {
            return Ok(None);
        }
        let matches = Vector::try_from_value(list)?.to_vec(gc);
        let covered = matches.last().is_some_and(|&last| field!(last, "fully_covers").byte() != 0);
        let methods = matches.into_iter().map(matched_method).collect();
        Ok(Some(Matches { methods, ambiguous: ambiguous != 0, covered, min_world }))
    }

    /// The method that `invoke` selects.
    pub fn find_invoke_target(
        self,
        gc: &GcDisableGuard,
        signature: Value,
        world: usize,
    ) -> Result<Option<Method>> {
        // SAFETY: as in `find_matches`.
        let found = unsafe {
            gc.catch(|| ijl_gf_invoke_lookup_worlds(signature, self, world, &mut 0, &mut { usize::MAX }))
        }?;
        Ok((found != nothing()).then(|| matched_method(found)))
    }
}

fn matched_method(found: Value) -> Method {
    Method(field!(found, "method").value())
}
