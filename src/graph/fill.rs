//! The second pass of a load: fills all the instances of a segment.

use super::codec::{self, Filler};
use super::deserializer::{FillResult, InstanceDeserializer};
use super::fix_up::record_fill;
use super::pending::{Pending, Releaser, Tables, state::*};
use crate::format::segment::Run;
use crate::host::{GcDisableGuard, Reservation, Value};
use anyhow::Result;
use parking_lot::Mutex;

/// The saved bytes that are filled together, one field at a time. They and their objects fit in the L1 cache.
const BLOCK_SIZE: usize = 4 << 10;
/// The saved bytes that a thread dequeues at a time. The pages that it faults in for them fit in the L2 cache.
const CHUNK_SIZE: usize = 256 << 10;
/// The saved bytes per thread that amortize the cost of starting it.
const THREAD_THRESHOLD: usize = 2 << 20;
/// More threads would be limited by memory bandwidth and by lock contention in the kernel.
const MAX_THREAD_COUNT: usize = 4;

/// Nodes of one shape with a layout, and the index of the first.
type Block<'r> = (&'r InstanceDeserializer, Run<'r>, usize);

/// The state that the threads share. Its methods do not call Julia.
struct BulkFiller<'r> {
    states: &'r [u8],
    nodes: &'r [Option<Value>],
    reservation: &'r Reservation,
    object_ids: &'r [[u8; 8]],
    release: fn(&[u8]),
}

// SAFETY: GC is disabled until the threads are joined, and each block of objects goes to one thread.
unsafe impl Sync for BulkFiller<'_> {}

impl BulkFiller<'_> {
    fn fill_chunk(&self, chunk: &[Block]) -> Result<()> {
        let objects = chunk.iter().flat_map(|&(_, run, first)| &self.nodes[first..][..run.count]).flatten();
        let mut reserved = objects.filter(|&&object| self.reservation.contains(object));
        if !self.reservation.is_empty()
            && let (Some(&first), Some(&last)) = (reserved.next(), reserved.next_back())
        {
            self.reservation.fault_in(first, last);
        }
        chunk.iter().try_for_each(|&block| self.fill_block(block))
    }

    fn fill_block(&self, (deserializer, mut run, mut first): Block) -> Result<()> {
        let filler = deserializer.create_filler(self.nodes).expect("a block has a layout");
        let filler =
            Filler { longest_range: self.reservation.longest_range, release: self.release, ..filler };
        for states in self.states[first..][..run.count].chunk_by(|a, b| a == b) {
            let (part, objects) = (run.split_off(states.len()), &self.nodes[first..][..states.len()]);
            let object_ids = self.object_ids.get(first..).unwrap_or_default();
            first += states.len();
            if states[0] & UNFILLED != 0 {
                // SAFETY: the nodes were allocated for these records, and only this thread has the block.
                unsafe {
                    for (&object, &id) in
                        objects.iter().flatten().zip(object_ids.iter().chain(std::iter::repeat(&[0; 8])))
                    {
                        self.reservation.initialize(object, deserializer.datatype, u64::from_le_bytes(id));
                    }
                    filler.fill(objects, |index| part.get_record(index))?;
                }
            }
        }
        Ok(())
    }
}

/// Runs `work` on up to `max_thread_count` threads, limited by the number of cores.
fn run_on_threads(max_thread_count: usize, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
    if max_thread_count <= 1 {
        return work();
    }
    std::thread::scope(|scope| {
        let count = max_thread_count.min(std::thread::available_parallelism().map_or(1, usize::from));
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, &work).ok();
        let workers: Vec<_> = (1..count).map_while(spawn).collect();
        workers.into_iter().fold(work(), |result, worker| {
            result.and(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}

/// Fills the instances that have a layout, without updating their states. GC must be disabled.
pub fn fill_by_layouts(
    tables: &Tables,
    pending: &Pending,
    nodes: &[Option<Value>],
    object_ids: &[[u8; 8]],
    release: fn(&[u8]),
) -> Result<()> {
    let (factories, segment, mut next) = (&tables.factories, &pending.segment, pending.nodes.start);
    if factories.iter().all(|factory| factory.get_with_layout().is_none()) {
        return Ok(());
    }
    let blocks =
        segment.runs(&tables.kinds).flat_map(|run| run.split_blocks(BLOCK_SIZE)).filter_map(move |run| {
            next += run.count;
            let (deserializer, _) = factories[run.shape.kind as usize].get_with_layout()?;
            Some((deserializer, run, next - run.count))
        });
    let queue = Mutex::new((blocks, Releaser::new(release, segment)));
    let bulk =
        BulkFiller { states: &tables.states, nodes, reservation: &pending.reservation, object_ids, release };
    run_on_threads((segment.get_data().len() / THREAD_THRESHOLD).min(MAX_THREAD_COUNT), || {
        let mut chunk = Vec::new();
        loop {
            let (mut size, mut queue) = (0, queue.lock());
            for block @ (_, run, _) in &mut queue.0 {
                chunk.push(block);
                size += size_of::<Block>() + run.data.len();
                if size >= CHUNK_SIZE {
                    break;
                }
            }
            let Some(&(_, first, _)) = chunk.first() else { return Ok(()) };
            queue.1.release_up_to(&first.data[..0]);
            drop(queue);
            bulk.fill_chunk(&chunk)?;
            chunk.clear();
        }
    })
}

/// Runs after [`fill_by_layouts`]: calls the providers for the other instances, and updates the states of all.
pub fn fill_by_callbacks(
    gc: &GcDisableGuard,
    Tables { states, kinds, factories, context }: &mut Tables,
    pending: &Pending,
    nodes: &[Option<Value>],
    release: fn(&[u8]),
) -> Result<()> {
    let (mut handler, mut releaser) = (gc.create_handler(), Releaser::new(release, &pending.segment));
    let mut next = pending.nodes.start;
    for run in pending.segment.runs(kinds) {
        let indices = next..next + run.count;
        next = indices.end;
        let Some(deserializer) = factories[run.shape.kind as usize].get_deserializer() else { continue };
        let by_layout: Option<FillResult> =
            deserializer.get_layout().map(|_| deserializer.get_layout_fill_result());
        for (position, state) in states[indices.clone()].iter_mut().enumerate() {
            if *state & UNFILLED == 0 {
                continue;
            }
            let object = codec::resolve_node(nodes, indices.start + position)?;
            let filled = match by_layout {
                Some(filled) => filled,
                None => {
                    let record = run.get_record(position);
                    releaser.release_up_to(&record.bytes[..0]);
                    // SAFETY: the node was allocated for the record.
                    unsafe { deserializer.fill(&mut handler, (record, object), nodes, context, false) }?
                }
            };
            *state |= MAY_BE_STALE;
            record_fill(gc, filled, object, state);
        }
    }
    Ok(())
}
