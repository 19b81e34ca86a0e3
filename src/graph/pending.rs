//! The segments of a load whose nodes are allocated, but not all complete.

use super::deserializer::{CallbackContext, InstanceDeserializer};
use crate::error::failure;
use crate::format::segment::{Kind, Plain, Record, RecordOffsets, Segment, TypeName, Word};
use crate::host::{Datatype, Reservation};
use crate::registry::{self, layout::Layout};
use anyhow::{Context, Result};
use once_cell::unsync::OnceCell;
use std::ops::Range;

/// The bit flags of a node during a load.
pub mod state {
    /// It, or a node that it reaches, is not ready for use.
    pub const INCOMPLETE: u8 = 1;
    pub const UNFILLED: u8 = 2;
    /// An external node that the caller has not supplied.
    pub const MISSING: u8 = 4;
    pub const NEEDS_FIX_UP: u8 = 8;
    /// It was returned to Julia code along a cycle, before it was complete.
    pub const RETURNED_EARLY: u8 = 16;
    /// It was filled while a child could still be replaced.
    pub const MAY_BE_STALE: u8 = 32;
    pub const REPLACED: u8 = 64;
    pub const SWEEP_SCHEDULED: u8 = 128;
}

/// Creates the nodes of one kind.
pub enum NodeFactory {
    External,
    Plain(Plain),
    Named(Datatype, TypeName),
    Instance(InstanceDeserializer),
}

// SAFETY: the registry keeps each type and its callbacks alive.
unsafe impl Sync for NodeFactory {}

impl NodeFactory {
    /// `known` is the kind's type, if the caller knows it.
    pub fn new(kind: &Kind, known: Option<Datatype>) -> Result<Self> {
        let find = |name: &TypeName| {
            let found = known.or_else(|| registry::find(name));
            found.with_context(|| {
                failure!(
                    JLSD_ERROR_UNKNOWN_TYPE,
                    "the type {name} is unknown in this process: load the package that declares it first"
                )
                .with_type(name)
            })
        };
        Ok(match kind {
            Kind::External => Self::External,
            Kind::Plain(plain) => Self::Plain(*plain),
            Kind::Named(name) => Self::Named(find(name)?, name.clone()),
            Kind::Instance { name, version, mask, layout } => {
                Self::Instance(InstanceDeserializer::new(find(name)?, name, *version, *mask, *layout)?)
            }
        })
    }

    #[inline]
    pub fn get_deserializer(&self) -> Option<&InstanceDeserializer> {
        if let Self::Instance(deserializer) = self { Some(deserializer) } else { None }
    }

    /// `None` unless the kind's instances are restored by their layout.
    #[inline]
    pub fn get_with_layout(&self) -> Option<(&InstanceDeserializer, &Layout)> {
        self.get_deserializer().and_then(|deserializer| Some((deserializer, deserializer.get_layout()?)))
    }
}

/// Calls `release` on a segment's data in large chunks as a pass consumes it, and on the remainder when dropped.
pub struct Releaser<'s> {
    release: fn(&[u8]),
    data: &'s [u8],
    released: usize,
}

const RELEASE_INTERVAL: usize = 2 << 20;

impl<'s> Releaser<'s> {
    pub fn new(release: fn(&[u8]), segment: &'s Segment) -> Self {
        Self { release, data: segment.get_data(), released: 0 }
    }

    /// `done` is a subslice of the segment's data.
    #[inline]
    pub fn release_up_to(&mut self, done: &[u8]) {
        let end = done.as_ptr_range().end as usize - self.data.as_ptr() as usize;
        if end >= self.released + RELEASE_INTERVAL {
            // A slower thread can fault released pages in again, so the range overlaps earlier ones.
            (self.release)(&self.data[self.released.saturating_sub(8 * RELEASE_INTERVAL)..end]);
            self.released = end;
        }
    }
}

impl Drop for Releaser<'_> {
    fn drop(&mut self) {
        if self.data.len() >= RELEASE_INTERVAL {
            (self.release)(self.data);
        }
    }
}

/// The tables of a load, which all of its segments share.
#[derive(Default)]
pub struct Tables {
    pub states: Vec<u8>,
    pub kinds: Vec<Kind>,
    pub factories: Vec<NodeFactory>,
    pub context: CallbackContext,
}

pub struct Pending<'a> {
    pub segment: Segment<'a>,
    pub nodes: Range<usize>,
    /// The immortal space of its instances with a layout, if any. They are not valid objects until they are filled.
    pub reservation: Reservation,
    /// Built on the first lookup of a node. Most segments are only read sequentially.
    pub index: OnceCell<Vec<RecordOffsets>>,
}

impl<'a> Pending<'a> {
    pub fn map_segment<'b>(self, extend_lifetime: fn(Segment<'a>) -> Segment<'b>) -> Pending<'b> {
        let Self { segment, nodes, reservation, index } = self;
        Pending { segment: extend_lifetime(segment), nodes, reservation, index }
    }
}

/// Random access to the records of pending segments.
#[derive(Clone, Copy)]
pub struct Records<'r> {
    pub segments: &'r [Pending<'r>],
    pub kinds: &'r [Kind],
    pub factories: &'r [NodeFactory],
}

impl<'r> Records<'r> {
    fn get_record(self, node: usize) -> Record<'r> {
        let pending = &self.segments[self.segments.partition_point(|pending| pending.nodes.end <= node)];
        let index = pending.index.get_or_init(|| pending.segment.index_records(self.kinds));
        pending.segment.get_record(index, node - pending.nodes.start)
    }

    /// The record of an incomplete instance.
    pub fn get(self, node: usize) -> (Record<'r>, &'r InstanceDeserializer) {
        let record = self.get_record(node);
        (record, self.factories[record.kind].get_deserializer().expect("the node is an instance"))
    }

    /// The nodes that an incomplete node refers to, from the word at `first_word` on, each with its word's index.
    pub fn children(self, node: usize, first_word: usize) -> impl Iterator<Item = (usize, usize)> {
        let record = self.get_record(node);
        let encoding = self.kinds[record.kind].get_encoding();
        (first_word..record.words.len() / encoding.width()).filter_map(move |word| {
            match encoding.decode(record.words, word) {
                Word::Node(child) => Some((word, child)),
                _ => None,
            }
        })
    }
}
