//! The first pass of a load: allocates the object of each node of a segment.

use super::deserializer::{AllocationState, CallbackContext, InstanceDeserializer};
use super::fix_up::schedule_sweep_once;
use super::pending::{NodeFactory, Releaser, Tables, state::*};
use super::plain;
use crate::error::{corrupt_graph, failure};
use crate::format::segment::{Run, Segment};
use crate::host::{Arena, ExceptionHandler, GcDisableGuard, Reservation, Value};
use crate::registry::{layout::Layout, objects};
use anyhow::{Context, Result, ensure};

/// A long run is processed in blocks of this many saved bytes.
const BLOCK_SIZE: usize = 16 << 10;

/// A caller's override of where a node is allocated.
#[derive(Clone, Copy)]
pub enum Placement {
    /// In this object, which has a capacity of `size` bytes and is retagged with the node's type.
    InPlace { object: Value, size: usize },
    /// The node is this object, whatever was saved.
    Existing(Value),
}

/// Reserves immortal space for the segment's instances that have a layout.
pub fn reserve(
    gc: &GcDisableGuard,
    arena: &mut Arena,
    tables: &Tables,
    segment: &Segment,
) -> Result<Reservation> {
    let mut bytes = 0;
    for run in segment.runs(&tables.kinds) {
        if let Some((deserializer, layout)) = tables.factories[run.shape.kind as usize].get_with_layout() {
            bytes += run.count * Arena::get_allocation_size(deserializer.get_sizes(gc, layout, run.shape)?.0);
        }
    }
    arena.reserve(bytes)
}

pub struct Allocator<'l> {
    pub handler: ExceptionHandler<'l>,
    pub nodes: &'l mut [Option<Value>],
    /// Sorted by descending node index.
    pub placements: &'l mut Vec<(usize, Placement)>,
    /// The immortal space for instances with a layout. With `None` they go on the GC heap.
    pub reservation: Option<&'l mut Reservation>,
    pub releaser: Releaser<'l>,
}

impl Allocator<'_> {
    /// Returns the external nodes, which are `nothing` until they are supplied.
    pub fn allocate(mut self, tables: &mut Tables, segment: &Segment, first: usize) -> Result<Vec<usize>> {
        let Tables { states, kinds, factories, context } = tables;
        let (mut index, mut missing) = (first, Vec::new());
        for mut block in segment.runs(kinds).flat_map(|run| run.split_blocks(BLOCK_SIZE)) {
            let (factory, data) = (&factories[block.shape.kind as usize], block.data);
            while block.count > 0 {
                let placement =
                    self.placements.pop_if(|(node, _)| *node == index).map(|(_, placement)| placement);
                if let (Some(by_layout), None) = (factory.get_with_layout(), placement) {
                    let max_count =
                        self.placements.last().map_or(usize::MAX, |&(node, _)| node.wrapping_sub(index));
                    index += self.allocate_in_bulk(by_layout, block.split_off(max_count), index)?;
                    continue;
                }
                let (object, allocation) =
                    self.allocate_node(factory, block.split_off(1), placement, context)?;
                self.nodes[index] = Some(object);
                states[index] = match (factory, allocation) {
                    (NodeFactory::External, _) => INCOMPLETE | MISSING,
                    (_, AllocationState::Uninitialized { .. }) => INCOMPLETE | UNFILLED,
                    // Its words may lead to external nodes, which a stream has whether or not they are used.
                    (NodeFactory::Instance(_), _) if block.shape.word_count > 0 => INCOMPLETE,
                    _ => 0,
                };
                missing.extend(matches!(factory, NodeFactory::External).then_some(index));
                if let AllocationState::Uninitialized { needs_sweep: true }
                | AllocationState::Whole { needs_sweep: true } = allocation
                {
                    schedule_sweep_once(self.handler.gc, object, &mut states[index]);
                }
                index += 1;
            }
            self.releaser.release_up_to(data);
        }
        Ok(missing)
    }

    /// Returns the number of nodes.
    fn allocate_in_bulk(
        &mut self,
        (deserializer, layout): (&InstanceDeserializer, &Layout),
        run: Run,
        first: usize,
    ) -> Result<usize> {
        let (size, heap_size) = deserializer.get_sizes(self.handler.gc, layout, run.shape)?;
        let table = &mut self.nodes[first..][..run.count];
        match &mut self.reservation {
            // SAFETY: a load into immortal space fills or discards its nodes before GC is enabled again.
            Some(reservation) => unsafe { reservation.take(size, first, table) },
            None => self.handler.allocate(deserializer.datatype, heap_size, table)?,
        }
        Ok(run.count)
    }

    /// `run` has exactly one node.
    #[inline(always)]
    fn allocate_node(
        &mut self,
        factory: &NodeFactory,
        run: Run,
        placement: Option<Placement>,
        context: &mut CallbackContext,
    ) -> Result<(Value, AllocationState)> {
        let (gc, record) = (self.handler.gc, run.get_record(0));
        let object = match (factory, placement) {
            (NodeFactory::Instance(deserializer), None) => {
                return deserializer.allocate(&mut self.handler, record, context, false);
            }
            (NodeFactory::External, _) => gc.nothing(),
            (_, Some(Placement::Existing(object))) => object,
            (NodeFactory::Plain(kind), _) => plain::restore(gc, *kind, record.bytes)?,
            (NodeFactory::Named(datatype, type_name), _) => {
                let name = String::from_utf8_lossy(record.bytes);
                objects::named(*datatype, &name).with_context(|| {
                    failure!(
                        JLSD_ERROR_UNKNOWN_NAME,
                        "no instance of {type_name} is named {name:?} in this process"
                    )
                    .with_type(type_name)
                })?
            }
            (NodeFactory::Instance(deserializer), Some(Placement::InPlace { object, size })) => {
                return self.allocate_in_place(deserializer, run, (object, size), context);
            }
        };
        Ok((object, AllocationState::Existing))
    }

    fn allocate_in_place(
        &mut self,
        deserializer: &InstanceDeserializer,
        run: Run,
        (destination, size): (Value, usize),
        context: &mut CallbackContext,
    ) -> Result<(Value, AllocationState)> {
        let gc = self.handler.gc;
        let (uninitialized, allocation) = match deserializer.get_layout() {
            Some(layout) => {
                ensure!(
                    deserializer.get_sizes(gc, layout, run.shape)?.0 <= size,
                    corrupt_graph!(
                        "an instance of shape {:?} exceeds its allocation size, {size}",
                        run.shape
                    )
                );
                (None, AllocationState::Uninitialized { needs_sweep: false })
            }
            None => match deserializer.allocate(&mut self.handler, run.get_record(0), context, true)? {
                existing @ (_, AllocationState::Existing) => return Ok(existing),
                (uninitialized, allocation) => (Some(uninitialized), allocation),
            },
        };
        // SAFETY: `destination` has `size` bytes, as do the saved instance and `uninitialized`.
        unsafe {
            match uninitialized {
                Some(uninitialized) => uninitialized.move_contents(destination, size),
                None => destination.as_ptr::<u8>().write_bytes(0, size),
            }
            destination.retag(deserializer.datatype);
        }
        gc.apply_write_barrier(destination);
        Ok((destination, allocation))
    }
}
