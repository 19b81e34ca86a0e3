//! Loads image formats 1 and 2 and stream format 1, which have the external nodes of each segment in one batch.
//!
//! Julia code supplies a batch between opening and closing its segment, or at a depth of 16 after closing it. Each
//! open segment is a node of the traversal, whose edges lead to its roots. An edge to an external node that is still
//! missing is a back edge to the segment that will supply it.

use super::fix_up::Finisher;
use super::load::Added;
use super::pending::state::MISSING;
use super::traversal::{Graph, Traversal, Visit};
use crate::error::corrupt_graph;
use crate::format::segment::MAX_NODE_COUNT;
use crate::host::Value;
use anyhow::{Context, Result};

struct OpenSegment {
    first_node: usize,
    roots: Vec<Option<usize>>,
    batch_index: usize,
}

#[derive(Default)]
pub struct Batches {
    /// The external nodes of each segment, until they are supplied.
    batches: Vec<Vec<usize>>,
    /// Innermost last. The node of a segment is `MAX_NODE_COUNT` plus its batch index.
    open_segments: Vec<OpenSegment>,
}

struct BatchedGraph<'g, 'r> {
    finisher: &'g mut Finisher<'r>,
    open_segments: &'g [OpenSegment],
    /// The number of `open_segments` that will supply missing nodes. Excludes the innermost if its batch is deferred.
    supplier_count: usize,
}

impl Graph for BatchedGraph<'_, '_> {
    fn find_edge(&mut self, node: usize, first_edge: usize) -> Option<(usize, usize)> {
        let (edge, target) = if node < MAX_NODE_COUNT {
            self.finisher.find_edge(node, first_edge).filter(|&(_, target)| target < MAX_NODE_COUNT)?
        } else {
            let roots = self.open_segments.last()?.roots.iter().enumerate().skip(first_edge);
            roots.filter_map(|(edge, root)| Some((edge, (*root)?))).next()?
        };
        if !self.finisher.has_state(target, MISSING) {
            return Some((edge, target));
        }
        let suppliers = &self.open_segments[..self.supplier_count];
        let supplier = suppliers.iter().rfind(|segment| segment.first_node <= target)?;
        Some((edge, MAX_NODE_COUNT + supplier.batch_index))
    }

    fn enter(&mut self, node: usize) -> Result<Visit> {
        Ok(match self.finisher.enter(node)? {
            _ if node >= MAX_NODE_COUNT => Visit::Suspend,
            Visit::Skip => Visit::Skip,
            _ => Visit::Descend { is_atomic: false },
        })
    }

    fn pass_edge(&mut self, node: usize, edge: usize) -> Result<()> {
        self.finisher.pass_edge(node, edge)
    }

    fn leave(&mut self, node: usize) -> Result<()> {
        self.finisher.leave(node)
    }

    fn complete(&mut self, component: &[usize]) -> Result<()> {
        self.finisher
            .complete(&component.iter().copied().filter(|&node| node < MAX_NODE_COUNT).collect::<Vec<_>>())
    }
}

impl Batches {
    /// Starts a call of `traversal` for a segment, and returns the index of its batch.
    pub fn open_segment(
        &mut self,
        traversal: &mut Traversal,
        finisher: &mut Finisher,
        added: Added,
    ) -> Result<usize> {
        let batch_index = self.batches.len();
        traversal.begin_call(vec![Some(MAX_NODE_COUNT + batch_index)]);
        self.open_segments.push(OpenSegment {
            first_node: added.nodes.start,
            roots: added.roots,
            batch_index,
        });
        self.batches.push(added.external_nodes);
        traversal.advance(&mut BatchedGraph { finisher, open_segments: &[], supplier_count: 0 })?;
        Ok(batch_index)
    }

    pub fn supply(
        &mut self,
        finisher: &mut Finisher,
        batch_index: usize,
        objects: &[Option<Value>],
    ) -> Result<()> {
        finisher.supply_complete(
            &std::mem::take(
                self.batches
                    .get_mut(batch_index)
                    .with_context(|| corrupt_graph!("batch index {batch_index} is out of range"))?,
            ),
            objects,
        )
    }

    /// Runs the innermost call to its end, and returns the roots of its segment.
    pub fn close_segment(
        &mut self,
        traversal: &mut Traversal,
        finisher: &mut Finisher,
    ) -> Result<Vec<Option<usize>>> {
        let is_deferred = !self.batches
            [self.open_segments.last().with_context(|| corrupt_graph!("no segment is open"))?.batch_index]
            .is_empty();
        let supplier_count = self.open_segments.len() - usize::from(is_deferred);
        traversal.advance(&mut BatchedGraph {
            finisher,
            open_segments: &self.open_segments,
            supplier_count,
        })?;
        Ok(self.open_segments.pop().with_context(|| corrupt_graph!("no segment is open"))?.roots)
    }
}
