//! Runs the fix-ups of an image's foreign objects and rehashes its tables, in dependency order.
//!
//! The image's Julia objects are already loaded, but may reference foreign objects, so the traversal includes them.

use super::object_graph::ObjectGraph;
use super::tables;
use crate::format::segment::MAX_NODE_COUNT;
use crate::graph::traversal::{Graph, Visit};
use crate::graph::{Finisher, traverse_without_requests};
use crate::host::image::memory::ImageMemory;
use crate::host::{GcDisableGuard, Value};
use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// Redirects the references to placeholders that are not restored in place: those of named objects, and of objects
/// that a fix-up has replaced.
pub struct Redirector<'a> {
    pub gc: &'a GcDisableGuard,
    pub memory: &'a ImageMemory,
    /// Objects outside the image in which Julia's loader has stored references to image objects.
    pub referrers: Vec<Value>,
    /// The placeholder of each node that Julia objects refer to.
    pub placeholders: FxHashMap<usize, Value>,
    /// The references to each placeholder, by its address. Computed on the first redirection.
    pub slots: Option<FxHashMap<usize, Vec<*mut Value>>>,
}

impl Redirector<'_> {
    /// Redirects the references to the placeholder of `node` to `replacement`, which must have a permanent root.
    pub fn redirect(&mut self, node: usize, replacement: Value) {
        let Some(&placeholder) = self.placeholders.get(&node).filter(|&&old| old != replacement) else {
            return;
        };
        let slots = self.slots.get_or_insert_with(|| {
            let mut slots: FxHashMap<_, _> =
                self.placeholders.values().map(|old| (old.address(), Vec::new())).collect();
            let mut add_slot =
                |slot, address| slots.get_mut(&address).into_iter().for_each(|list| list.push(slot));
            self.memory.for_each_pointer(&mut add_slot);
            for referrer in &self.referrers {
                referrer.for_each_reference(self.gc, |slot, child| add_slot(slot, child.address()));
            }
            slots
        });
        for slot in slots.remove(&placeholder.address()).unwrap_or_default() {
            // SAFETY: the slot is in the image or a referrer, which only this load has used. `replacement` has the
            // placeholder's original type.
            unsafe {
                if slot.cast::<usize>().read() == placeholder.address() {
                    slot.write(replacement);
                }
            }
        }
    }
}

/// The node of a Julia object is `MAX_NODE_COUNT` plus its index in `objects`.
struct ImageGraph<'g, 'r, 'a> {
    finisher: &'g mut Finisher<'r>,
    redirector: Redirector<'a>,
    objects: ObjectGraph,
    placeholder_nodes: FxHashMap<Value, usize>,
    tables: FxHashSet<Value>,
    entered: FxHashSet<usize>,
}

impl ImageGraph<'_, '_, '_> {
    /// `None` for an object that cannot reach a foreign object of this image.
    fn find_node(&mut self, object: Value) -> Option<usize> {
        let is_in_scope = !object.in_image() || self.redirector.memory.contains(object);
        let is_julia_object = is_in_scope && !object.datatype().is_foreign();
        let node = self.placeholder_nodes.get(&object).copied();
        node.or_else(|| is_julia_object.then(|| MAX_NODE_COUNT + self.objects.get_index(object)))
    }
}

impl Graph for ImageGraph<'_, '_, '_> {
    fn find_edge(&mut self, node: usize, first_edge: usize) -> Option<(usize, usize)> {
        if let Some(index) = node.checked_sub(MAX_NODE_COUNT) {
            return self.objects.find_edge(index, first_edge);
        }
        let (edge, target) = self.finisher.find_edge(node, first_edge)?;
        let object = self.finisher.objects.get(target).copied().flatten();
        Some((edge, object.and_then(|object| self.find_node(object)).unwrap_or(target)))
    }

    fn enter(&mut self, node: usize) -> Result<Visit> {
        let Some(index) = node.checked_sub(MAX_NODE_COUNT) else {
            let is_complete = self.finisher.enter(node)? == Visit::Skip;
            return Ok(if is_complete { Visit::Skip } else { Visit::Descend { is_atomic: false } });
        };
        if !self.entered.insert(index) {
            return Ok(Visit::Skip);
        }
        let children = self.objects.objects[index].list_children(self.redirector.gc);
        self.objects.edges[index] = children.into_iter().filter_map(|child| self.find_node(child)).collect();
        Ok(Visit::Descend { is_atomic: false })
    }

    fn complete(&mut self, component: &[usize]) -> Result<()> {
        let (instances, julia_objects): (Vec<usize>, Vec<usize>) =
            component.iter().partition(|&&node| node < MAX_NODE_COUNT);
        self.finisher.complete(&instances)?;
        for node in instances {
            self.finisher.objects[node].into_iter().for_each(|object| self.redirector.redirect(node, object));
        }
        for object in julia_objects.into_iter().map(|node| self.objects.objects[node - MAX_NODE_COUNT]) {
            if self.tables.contains(&object) {
                tables::rehash_if_stale(self.redirector.gc, object)
                    .with_context(|| format!("cannot rehash a {}", object.datatype().name()))?;
            }
        }
        Ok(())
    }
}

/// Completes `nodes`, which are filled, and rehashes `tables`.
pub fn complete_nodes(
    finisher: &mut Finisher,
    redirector: Redirector,
    nodes: Range<usize>,
    tables: &[Value],
) -> Result<()> {
    let mut roots = finisher.list_fix_ups(nodes.clone());
    if !roots.is_empty() || !tables.is_empty() {
        let placeholder_nodes =
            redirector.placeholders.iter().map(|(&node, &object)| (object, node)).collect();
        let (objects, entered) = Default::default();
        let table_set = tables.iter().copied().collect();
        let mut graph =
            ImageGraph { finisher, redirector, objects, placeholder_nodes, tables: table_set, entered };
        roots.extend(tables.iter().map(|&table| graph.find_node(table)));
        traverse_without_requests(&mut graph, roots)?;
    }
    finisher.complete_remaining(nodes)
}
