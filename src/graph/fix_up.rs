//! Fills and fixes up pending nodes one by one, in the order of a [`Traversal`](super::traversal::Traversal).

use super::codec;
use super::deserializer::{CallbackContext, FillResult};
use super::pending::{Records, state::*};
use super::traversal::{Graph, Visit};
use crate::error::corrupt_graph;
use crate::host::{ExceptionHandler, GcDisableGuard, Value};
use crate::registry::TypeId;
use anyhow::{Result, ensure};
use std::ops::Range;

pub struct Finisher<'r> {
    pub handler: ExceptionHandler<'r>,
    pub records: Records<'r>,
    pub states: &'r mut [u8],
    pub objects: &'r mut [Option<Value>],
    pub context: &'r mut CallbackContext,
    /// The nodes that a fix-up has replaced.
    pub replaced_nodes: Vec<usize>,
}

#[inline]
pub fn schedule_sweep_once(gc: &GcDisableGuard, object: Value, state: &mut u8) {
    if std::mem::replace(state, *state | SWEEP_SCHEDULED) & SWEEP_SCHEDULED == 0 {
        gc.schedule_sweep(object);
    }
}

/// Updates the state of a node that was just filled.
#[inline]
pub fn record_fill(gc: &GcDisableGuard, filled: FillResult, object: Value, state: &mut u8) {
    if filled.needs_sweep {
        schedule_sweep_once(gc, object, state);
    }
    *state = *state & !UNFILLED | if filled.needs_fix_up { NEEDS_FIX_UP } else { 0 };
}

impl Finisher<'_> {
    /// Whether `node` has one of the `bits`. A corrupt index has none, and fails when it is resolved.
    pub fn has_state(&self, node: usize, bits: u8) -> bool {
        self.states.get(node).is_some_and(|state| state & bits != 0)
    }

    fn has_child(&self, node: usize, bits: u8) -> bool {
        self.records.children(node, 0).any(|(_, child)| self.has_state(child, bits))
    }

    fn get_type_name(&self, node: usize) -> TypeId {
        TypeId::of(self.records.get(node).1.datatype)
    }

    fn fill(&mut self, node: usize) -> Result<()> {
        let (record, deserializer) = self.records.get(node);
        let (object, is_refill) = (codec::resolve_node(self.objects, node)?, !self.has_state(node, UNFILLED));
        // SAFETY: the node was allocated for the record, and is not replaced.
        let mut filled = unsafe {
            deserializer.fill(&mut self.handler, (record, object), self.objects, self.context, is_refill)
        }?;
        filled.needs_fix_up &= !is_refill;
        record_fill(self.handler.gc, filled, object, &mut self.states[node]);
        if self.has_child(node, INCOMPLETE) {
            self.states[node] |= MAY_BE_STALE;
        }
        Ok(())
    }

    /// Fills `node` again if it may refer to the placeholder of a replaced child.
    fn refill_if_stale(&mut self, node: usize) -> Result<()> {
        if self.has_state(node, MAY_BE_STALE) && self.has_child(node, REPLACED) {
            self.fill(node)
        } else {
            Ok(())
        }
    }

    /// Sets the external `nodes` to `objects`, which are complete.
    pub fn supply_complete(&mut self, nodes: &[usize], objects: &[Option<Value>]) -> Result<()> {
        ensure!(
            nodes.len() == objects.len() && !objects.contains(&None),
            corrupt_graph!("{} external nodes got {} objects, or a null one", nodes.len(), objects.len())
        );
        for (&node, &object) in nodes.iter().zip(objects) {
            (self.objects[node], self.states[node]) = (object, 0);
        }
        Ok(())
    }

    /// Sets a requested external `node` to `object`. On a cycle it is requested again while Julia code is restoring it,
    /// and that inner request returns first. If the two objects differ, the outer one takes precedence.
    pub fn supply_requested(&mut self, node: usize, object: Value) -> Result<()> {
        if !self.has_state(node, MISSING) {
            if self.handler.gc.identical(codec::resolve_node(self.objects, node)?, object) {
                return Ok(());
            }
            self.states[node] |= REPLACED;
        }
        self.objects[node] = Some(object);
        self.states[node] &= !MISSING;
        Ok(())
    }

    /// The filled `nodes` that need a fix-up, as roots of a traversal.
    pub fn list_fix_ups(&self, nodes: Range<usize>) -> Vec<Option<usize>> {
        nodes.filter(|&node| self.states[node] & NEEDS_FIX_UP != 0).map(Some).collect()
    }

    /// Completes the filled `nodes` that no fix-up reaches, once every fix-up has run.
    pub fn complete_remaining(&mut self, nodes: Range<usize>) -> Result<()> {
        for node in nodes.clone().take(if self.replaced_nodes.is_empty() { 0 } else { usize::MAX }) {
            if self.has_state(node, INCOMPLETE) {
                self.refill_if_stale(node)?;
            }
        }
        self.states[nodes].iter_mut().for_each(|state| *state &= !INCOMPLETE);
        Ok(())
    }

    fn fix_up(&mut self, node: usize) -> Result<()> {
        let ((record, deserializer), placeholder) =
            (self.records.get(node), codec::resolve_node(self.objects, node)?);
        let (result, needs_sweep) =
            deserializer.fix_up(&mut self.handler, (record, placeholder), self.objects, self.context);
        if needs_sweep {
            schedule_sweep_once(self.handler.gc, placeholder, &mut self.states[node]);
        }
        let object = result?;
        if object != placeholder {
            ensure!(
                !self.has_state(node, RETURNED_EARLY),
                "an instance of {} is rebuilt by its fix-up, but is on a cycle through Julia objects",
                self.get_type_name(node)
            );
            self.objects[node] = Some(object);
            self.states[node] |= REPLACED;
            self.replaced_nodes.push(node);
        }
        Ok(())
    }
}

impl Graph for Finisher<'_> {
    fn find_edge(&mut self, node: usize, first_edge: usize) -> Option<(usize, usize)> {
        self.records.children(node, first_edge).next()
    }

    fn enter(&mut self, node: usize) -> Result<Visit> {
        Ok(if !self.has_state(node, INCOMPLETE) {
            Visit::Skip
        } else if self.has_state(node, MISSING) {
            Visit::Request
        } else {
            Visit::Descend { is_atomic: self.records.get(node).1.was_saved_by_callbacks }
        })
    }

    /// Sets the field, as Julia does for a struct: code that gets the node along a cycle may read it.
    fn pass_edge(&mut self, node: usize, edge: usize) -> Result<()> {
        if self.has_state(node, UNFILLED)
            && let (record, deserializer) = self.records.get(node)
            && let Some(filler) = deserializer.create_filler(self.objects)
        {
            let object = codec::resolve_node(self.objects, node)?;
            // SAFETY: the node was allocated for the record, and provisionally filled from it.
            unsafe { filler.fill_word(object, record, edge) }?;
            self.handler.gc.apply_write_barrier(object);
        }
        Ok(())
    }

    fn leave(&mut self, node: usize) -> Result<()> {
        if self.has_state(node, UNFILLED) && !self.has_child(node, MISSING) {
            self.fill(node)
        } else {
            Ok(())
        }
    }

    fn complete(&mut self, component: &[usize]) -> Result<()> {
        for &node in component {
            self.leave(node)?;
            ensure!(
                !self.has_state(node, UNFILLED | MISSING),
                corrupt_graph!("node {node} is still unfilled at the end of its component")
            );
        }
        // The edges to a node whose fix-up runs later than that of their source.
        let mut back_edges = Vec::new();
        for &node in component {
            self.refill_if_stale(node)?;
            if self.has_state(node, MAY_BE_STALE) {
                let children = self.records.children(node, 0).map(|(_, child)| (node, child));
                back_edges.extend(children.filter(|&(_, child)| self.has_state(child, NEEDS_FIX_UP)));
            }
            if self.has_state(node, NEEDS_FIX_UP) {
                self.fix_up(node)?;
            }
            self.states[node] &= !(INCOMPLETE | NEEDS_FIX_UP);
        }
        back_edges.retain(|&(_, child)| self.has_state(child, REPLACED));
        back_edges.dedup_by_key(|&mut (node, _)| node);
        back_edges.into_iter().try_for_each(|(node, _)| {
            ensure!(
                !self.has_state(node, REPLACED),
                "an instance of {} is rebuilt from another that is rebuilt from it",
                self.get_type_name(node)
            );
            self.fill(node)
        })
    }
}
