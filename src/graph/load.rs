//! Deserializes segments into objects.
//!
//! A segment's nodes are allocated when it is added. If its dependencies are complete, they are filled in bulk.
//! Otherwise they are *pending*, safe to refer to but not to use, until a [`Traversal`] completes them.

use super::allocate::{self, Allocator, Placement};
use super::fill;
use super::fix_up::Finisher;
use super::pending::{NodeFactory, Pending, Records, Releaser, Tables, state::*};
use super::traversal::{Graph, Traversal};
use crate::error::corrupt_graph;
use crate::format::segment::{Input, MAX_NODE_COUNT, Segment, Word};
use crate::host::{Arena, Datatype, GcDisableGuard, Root, Value, Vector};
use anyhow::{Result, bail, ensure};
use once_cell::unsync::OnceCell;
use std::ops::Range;
use std::slice;

/// Restores one graph.
pub struct Loader<'a> {
    /// A `Vector{Any}`, which keeps the nodes alive.
    nodes: Root,
    tables: Tables,
    pending: Vec<Pending<'a>>,
    /// Sorted by descending node index.
    placements: Vec<(usize, Placement)>,
    /// Called with input that is not needed again soon.
    release: fn(&[u8]),
    /// The immortal space for instances with a layout. With `None` they go on the GC heap.
    arena: Option<Arena>,
    /// The `objectid` of each node, if there is an arena and Julia keeps them.
    object_ids: &'a [[u8; 8]],
    has_failed: bool,
}

pub struct Added {
    pub nodes: Range<usize>,
    pub external_nodes: Vec<usize>,
    pub roots: Vec<Option<usize>>,
}

impl<'a> Loader<'a> {
    pub fn new(gc: &GcDisableGuard, release: fn(&[u8])) -> Result<Self> {
        Ok(Self {
            nodes: Root::new(gc.julia, Vector::of(gc, &[])?.value()),
            tables: Tables::default(),
            pending: Vec::new(),
            placements: Vec::new(),
            release,
            arena: None,
            object_ids: &[],
            has_failed: false,
        })
    }

    /// A loader whose nodes live as long as the process, and the vector that will list them. See
    /// [`Root::add_immortal_root`] for `sentinel`. Its segments stay pending until [`Self::fill_pending`], and GC must
    /// stay disabled until then.
    pub fn new_immortal(
        gc: &GcDisableGuard,
        release: fn(&[u8]),
        sentinel: Value,
        object_ids: &'a [[u8; 8]],
    ) -> Result<(Self, &'static Root)> {
        let loader = Self { arena: Some(Arena::default()), object_ids, ..Self::new(gc, release)? };
        let nodes = Root::add_immortal_root(gc.julia, loader.get_node_vector(), sentinel);
        Ok((loader, nodes))
    }

    /// Sets the placements of nodes that are not added yet, overriding earlier ones. The objects must stay alive.
    pub fn add_placements(&mut self, placements: impl IntoIterator<Item = (usize, Placement)>) {
        self.placements.splice(..0, placements);
        self.placements.sort_by_key(|&(node, _)| std::cmp::Reverse(node));
        self.placements.dedup_by_key(|&mut (node, _)| node);
    }

    fn get_node_vector(&self) -> Vector {
        Vector::try_from_value(self.nodes.get()).expect("`new` made it")
    }

    pub fn get_objects(&self, gc: &GcDisableGuard) -> &[Option<Value>] {
        // SAFETY: the loader roots the vector, and resizes it only when it is borrowed mutably.
        unsafe { self.get_node_vector().as_slice(gc.julia) }
    }

    /// The approximate number of bytes that the loader holds outside Julia's heap.
    pub fn get_memory_size(&self) -> usize {
        self.tables.states.capacity()
            + self.tables.factories.len() * size_of::<NodeFactory>()
            + self.tables.context.byte_count
    }

    /// Runs `step`. After a failure, every later step fails too.
    fn run_step<T>(&mut self, gc: &GcDisableGuard, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(!std::mem::replace(&mut self.has_failed, true), "an earlier step of this load has failed");
        let result = step(self).inspect_err(|_| self.clear_nodes(gc))?;
        self.has_failed = false;
        Ok(result)
    }

    /// Unroots the nodes, so that the GC never marks a partially initialized one.
    fn clear_nodes(&mut self, gc: &GcDisableGuard) {
        // SAFETY: the loader has exclusive access to the vector.
        unsafe { self.get_node_vector().items_mut(gc) }.fill(None);
    }

    pub fn parse<'b>(&mut self, input: &mut Input<'b>) -> Result<Segment<'b>> {
        Segment::parse_next(input, &mut self.tables.kinds).inspect_err(|_| self.has_failed = true)
    }

    /// Allocates a segment's nodes, and completes them if they depend on no incomplete node. Otherwise the segment
    /// stays pending, through `extend_lifetime`. `types` has the type of each kind, if the caller knows it.
    pub fn add<'b>(
        &mut self,
        gc: &GcDisableGuard,
        (mut segment, extend_lifetime): (Segment<'b>, fn(Segment<'b>) -> Segment<'a>),
        types: &[Option<Datatype>],
    ) -> Result<Added> {
        self.run_step(gc, |this| {
            for kind in &this.tables.kinds[this.tables.factories.len()..] {
                this.tables
                    .factories
                    .push(NodeFactory::new(kind, types.get(this.tables.factories.len()).copied().flatten())?);
            }
            segment.head.strings.drain(..).for_each(|text| this.tables.context.add_string(text));
            let nodes = this.tables.states.len()..this.tables.states.len() + segment.head.node_count;
            ensure!(nodes.end <= MAX_NODE_COUNT, "a graph can have at most {MAX_NODE_COUNT} objects");
            let root = |word| match word {
                Word::Null => Ok(None),
                Word::Node(node) if node < nodes.end => Ok(Some(node)),
                _ => bail!(corrupt_graph!(
                    "a root is an immediate or out of range (node_count = {})",
                    nodes.end
                )),
            };
            let roots = segment.roots().map(root).collect::<Result<_>>()?;
            let vector = this.get_node_vector();
            vector.grow(gc, nodes.len())?;
            this.tables.states.resize(nodes.end, INCOMPLETE | UNFILLED);
            let reserve = |arena| allocate::reserve(gc, arena, &this.tables, &segment);
            let mut reservation = this.arena.as_mut().map(reserve).transpose()?;
            let allocator = Allocator {
                handler: gc.create_handler(),
                // SAFETY: the loader has exclusive access to the vector.
                nodes: unsafe { vector.items_mut(gc) },
                placements: &mut this.placements,
                reservation: reservation.as_mut(),
                releaser: Releaser::new(this.release, &segment),
            };
            let external_nodes = allocator.allocate(&mut this.tables, &segment, nodes.start)?;
            let added = Added { nodes: nodes.clone(), external_nodes, roots };
            let new = Pending {
                segment,
                nodes,
                reservation: reservation.unwrap_or_default(),
                index: OnceCell::new(),
            };
            if this.arena.is_some() {
                this.pending.push(new.map_segment(extend_lifetime));
            } else if added.external_nodes.is_empty() && !this.refers_to_incomplete_node(&new) {
                let segments = slice::from_ref(&new);
                this.fill_in_bulk(gc, segments)?;
                let finisher = &mut create_finisher(gc, vector, &mut this.tables, segments);
                let roots = finisher.list_fix_ups(new.nodes.clone());
                traverse_without_requests(finisher, roots)?;
                finisher.complete_remaining(new.nodes.clone())?;
            } else {
                // A mark function may not accept zeroes, so fill by layout now, with `nothing` for missing nodes.
                fill::fill_by_layouts(&this.tables, &new, this.get_objects(gc), &[], this.release)?;
                this.pending.push(new.map_segment(extend_lifetime));
            }
            Ok(added)
        })
    }

    fn refers_to_incomplete_node(&self, new: &Pending) -> bool {
        let Tables { kinds, states, .. } = &self.tables;
        let is_incomplete = |word| matches!(word, Word::Node(node) if node < new.nodes.start && states[node] & INCOMPLETE != 0);
        !self.pending.is_empty()
            && new
                .segment
                .records(kinds)
                .any(|record| kinds[record.kind].get_encoding().decode_all(record.words).any(is_incomplete))
    }

    /// Only within [`Self::run_step`], for segments whose external nodes are supplied.
    fn fill_in_bulk(&mut self, gc: &GcDisableGuard, segments: &[Pending]) -> Result<()> {
        // SAFETY: only the loader resizes the vector, and it is borrowed.
        let objects = unsafe { self.get_node_vector().as_slice(gc.julia) };
        for pending in segments {
            fill::fill_by_layouts(&self.tables, pending, objects, self.object_ids, self.release)?;
        }
        segments.iter().try_for_each(|pending| {
            fill::fill_by_callbacks(gc, &mut self.tables, pending, objects, self.release)
        })
    }

    /// Fills every pending node, and runs no fix-up. The external nodes are supplied.
    pub fn fill_pending(&mut self, gc: &GcDisableGuard) -> Result<()> {
        self.run_step(gc, |this| {
            let segments = std::mem::take(&mut this.pending);
            this.fill_in_bulk(gc, &segments)?;
            this.pending = segments;
            Ok(())
        })
    }

    /// Runs `body` on the pending nodes. A failure ends the load.
    pub fn with_finisher<T>(
        &mut self,
        gc: &GcDisableGuard,
        body: impl FnOnce(&mut Finisher) -> Result<T>,
    ) -> Result<T> {
        self.run_step(gc, |this| {
            body(&mut create_finisher(gc, this.get_node_vector(), &mut this.tables, &this.pending))
        })
    }

    /// Frees the segments whose nodes are all complete.
    pub fn release_complete_segments(&mut self) {
        let states = &self.tables.states;
        self.pending
            .retain(|pending| states[pending.nodes.clone()].iter().any(|state| state & INCOMPLETE != 0));
    }
}

/// Completes `roots` and all that they reach, in a graph that has no missing node.
pub fn traverse_without_requests(graph: &mut impl Graph, roots: Vec<Option<usize>>) -> Result<()> {
    let mut traversal = Traversal::default();
    traversal.begin_call(roots);
    ensure!(
        traversal.advance(graph)?.is_none(),
        corrupt_graph!("it refers to an external node that has no object")
    );
    Ok(())
}

/// Only within [`Loader::run_step`], with the loader's `nodes`.
fn create_finisher<'r>(
    gc: &'r GcDisableGuard,
    nodes: Vector,
    tables: &'r mut Tables,
    segments: &'r [Pending],
) -> Finisher<'r> {
    // SAFETY: the loader has exclusive access to the vector.
    let objects = unsafe { nodes.items_mut(gc) };
    let Tables { states, kinds, factories, context } = tables;
    let records = Records { segments, kinds, factories };
    Finisher { handler: gc.create_handler(), records, states, objects, context, replaced_nodes: Vec::new() }
}
