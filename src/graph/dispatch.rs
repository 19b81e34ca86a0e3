//! Applies the protocols of `serialize` and `deepcopy` to foreign objects that only other foreign objects refer to.

use super::fix_up::Finisher;
use super::pending::state::{INCOMPLETE, MISSING};
use super::rules::Scope;
use super::traversal::{Graph, Visit};
use crate::host::{Datatype, GcDisableGuard, Value};
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// The `IdDict` in which `deepcopy` keeps the copy of each object.
#[derive(Clone, Copy)]
pub struct Copies<'a> {
    gc: &'a GcDisableGuard,
    table: Value,
    get: Value,
    setindex: Value,
}

impl<'a> Copies<'a> {
    pub fn new(gc: &'a GcDisableGuard, table: Value) -> Result<Self> {
        Ok(Self { gc, table, get: gc.base("get")?, setindex: gc.base("setindex!")? })
    }

    fn find(self, original: Value) -> Result<Option<Value>> {
        let copy = self.gc.call(self.get, &[self.table, original, self.gc.nothing()])?;
        Ok((copy != self.gc.nothing()).then_some(copy))
    }

    fn insert(self, original: Value, copy: Option<Value>) -> Result<()> {
        match copy.filter(|_| original.datatype().is_foreign()) {
            Some(copy) => self.gc.call(self.setindex, &[self.table, copy, original]).map(drop),
            None => Ok(()),
        }
    }
}

/// Caches the result of `has_own_method` for each foreign type.
pub type OwnMethods = RefCell<FxHashMap<Datatype, bool>>;

pub struct DispatchScope<'a> {
    pub gc: &'a GcDisableGuard,
    /// A Julia function that returns whether a type's provider has defined its own method.
    pub has_own_method: Option<Value>,
    pub own_methods: &'a OwnMethods,
    pub copies: Option<Copies<'a>>,
}

impl Scope for DispatchScope<'_> {
    fn is_delegated(&self, object: Value, is_root: bool) -> Result<bool> {
        if let Some(copies) = self.copies
            && copies.find(object)?.is_some()
        {
            return Ok(true);
        }
        // Julia has already dispatched on a root, and selected the library's method.
        let Some(has_own_method) = self.has_own_method.filter(|_| !is_root) else { return Ok(false) };
        let datatype = object.datatype();
        if let Some(&is_delegated) = self.own_methods.borrow().get(&datatype) {
            return Ok(is_delegated);
        }
        let is_delegated = self.gc.call(has_own_method, &[datatype.value()])? == self.gc.true_value();
        self.own_methods.borrow_mut().insert(datatype, is_delegated);
        Ok(is_delegated)
    }
}

/// Keeps the nodes of a copy and the entries of [`Copies`] in agreement.
pub struct CopyGraph<'g, 'r> {
    pub finisher: &'g mut Finisher<'r>,
    pub originals: &'g [Value],
    pub copies: Copies<'g>,
}

impl CopyGraph<'_, '_> {
    /// Inserts the copy of each of the `nodes` that is complete.
    pub fn insert_complete(&self, nodes: impl Iterator<Item = usize>) -> Result<()> {
        let mut complete = nodes.filter(|&node| !self.finisher.has_state(node, INCOMPLETE));
        complete.try_for_each(|node| self.copies.insert(self.originals[node], self.finisher.objects[node]))
    }
}

impl Graph for CopyGraph<'_, '_> {
    fn find_edge(&mut self, node: usize, first_edge: usize) -> Option<(usize, usize)> {
        self.finisher.find_edge(node, first_edge)
    }

    fn enter(&mut self, node: usize) -> Result<Visit> {
        let original = self.originals[node];
        if self.finisher.has_state(node, INCOMPLETE) && original.datatype().is_foreign() {
            if let Some(copy) = self.copies.find(original)? {
                self.finisher.supply_complete(&[node], &[Some(copy)])?;
            } else if !self.finisher.has_state(node, MISSING) {
                self.copies.insert(original, self.finisher.objects[node])?;
            }
        }
        self.finisher.enter(node)
    }

    fn pass_edge(&mut self, node: usize, edge: usize) -> Result<()> {
        self.finisher.pass_edge(node, edge)
    }

    fn leave(&mut self, node: usize) -> Result<()> {
        self.finisher.leave(node)
    }

    fn complete(&mut self, component: &[usize]) -> Result<()> {
        self.finisher.complete(component)?;
        let replaced_nodes = std::mem::take(&mut self.finisher.replaced_nodes);
        self.insert_complete(replaced_nodes.into_iter())
    }
}
