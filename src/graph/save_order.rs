//! The order in which a save passes its external nodes to Julia code, which is the order in which a load needs them.

use super::traversal::{Graph, Traversal, Visit};
use anyhow::Result;

/// The edges of the nodes that were saved since the outermost call began. Earlier nodes are complete.
#[derive(Default)]
struct Edges {
    first_node: usize,
    visits: Vec<Visit>,
    /// Where the edges of each node end in `targets`.
    ends: Vec<usize>,
    targets: Vec<u32>,
}

impl Graph for Edges {
    fn find_edge(&mut self, node: usize, first_edge: usize) -> Option<(usize, usize)> {
        let index = node - self.first_node;
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        Some((first_edge, *self.targets[start..self.ends[index]].get(first_edge)? as usize))
    }

    fn enter(&mut self, node: usize) -> Result<Visit> {
        Ok(node.checked_sub(self.first_node).map_or(Visit::Skip, |index| self.visits[index]))
    }

    fn complete(&mut self, component: &[usize]) -> Result<()> {
        component.iter().for_each(|node| self.visits[node - self.first_node] = Visit::Skip);
        Ok(())
    }
}

#[derive(Default)]
pub struct SaveOrder {
    edges: Edges,
    roots: Vec<Option<usize>>,
    traversal: Traversal,
}

impl SaveOrder {
    /// Adds the next node. Its `edge_count` edges follow those of the previous node.
    #[inline]
    pub(super) fn add_node(&mut self, visit: Visit, edge_count: usize) {
        self.edges.visits.push(visit);
        self.edges.ends.push(self.edges.ends.last().unwrap_or(&0) + edge_count);
    }

    #[inline]
    pub(super) fn add_edge(&mut self, target: usize, is_root: bool) {
        if is_root { self.roots.push(Some(target)) } else { self.edges.targets.push(target as u32) }
    }

    /// Starts a call for the segment that was just saved, and returns its depth.
    pub fn begin_call(&mut self, has_externals: bool) -> usize {
        let mut roots = std::mem::take(&mut self.roots);
        if !has_externals && self.traversal.is_idle() {
            roots.clear();
        }
        self.traversal.begin_call(roots)
    }

    /// The next external node of the call at `depth`. `None` ends the call.
    pub fn find_next_external(&mut self, depth: usize) -> Result<Option<usize>> {
        self.traversal.get_call(depth)?;
        let external = self.traversal.advance(&mut self.edges)?;
        if external.is_none() {
            self.traversal.end_call();
        }
        if self.traversal.is_idle() {
            self.edges =
                Edges { first_node: self.edges.first_node + self.edges.visits.len(), ..Edges::default() };
        }
        Ok(external)
    }
}
