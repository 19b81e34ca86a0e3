//! Serializes objects into segments, breadth first, so that equal graphs give equal bytes.

use super::address_map::{AddressIndexMap, Slot};
use super::callback::jlsd_writer_t as Writer;
use super::kinds::{KindKey, Kinds};
use super::plain::{self, InternTable};
use super::rules::{Representation, Scope, TypeRules};
use super::save_order::SaveOrder;
use super::traversal::Visit;
use crate::format::segment::{Builder, Kind, MAX_NODE_COUNT, Shape, Word, WordEncoding};
use crate::host::{Datatype, ExceptionHandler, GcDisableGuard, Root, Value, Vector};
use crate::registry;
use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// References are resolved in batches of this length, so that their cache misses overlap.
const BATCH_LENGTH: usize = 192;

/// Data is drained in chunks of this size, which fit in the L2 cache.
const CHUNK_SIZE: usize = 256 << 10;

/// Takes the bytes of a buffer, and leaves it empty.
pub type Drain<'d> = &'d mut dyn FnMut(&mut Vec<u8>) -> std::io::Result<()>;

pub struct SavedSegment {
    /// The encoded head and shapes.
    pub head: Vec<u8>,
    /// The data that was not drained.
    pub data: Vec<u8>,
    /// The objects of its external nodes, in order.
    pub externals: Vec<Value>,
}

/// A reference whose word is reserved at `position` in the data.
struct Reference {
    object: Value,
    slot: Slot,
    position: usize,
    encoding: WordEncoding,
}

/// Saves one graph, to which objects can be added in several steps.
#[derive(Default)]
pub struct Saver {
    nodes: Vec<Value>,
    index_map: AddressIndexMap,
    intern_table: InternTable,
    kinds: Kinds,
    rules: Vec<TypeRules>,
    rule_indices: FxHashMap<Datatype, usize>,
    last_rules: Option<(Datatype, usize)>,
    /// Whether some type has no layout. Its save callback often dereferences the instance's first word.
    prefetches_bodies: bool,
    writer: Writer,
    references: Vec<Reference>,
    /// The nodes that are not written yet, and are foreign objects that Julia code saves.
    delegated_nodes: VecDeque<usize>,
    /// The size of each node's instance and whether callbacks saved it, if the caller needs those.
    sizes: Option<Vec<(usize, bool)>>,
    /// Present if Julia code serializes the external nodes.
    pub order: Option<SaveOrder>,
    /// Roots the nodes while Julia code runs, so that no address is reused.
    rooted_nodes: Option<Root>,
    has_failed: bool,
}

impl Saver {
    pub fn with_sizes() -> Self {
        Self { sizes: Some(Vec::new()), ..Self::default() }
    }

    pub fn with_order() -> Self {
        Self { order: Some(SaveOrder::default()), ..Self::default() }
    }

    /// Saves `roots`, and all that they reach through foreign objects and that is not saved yet.
    ///
    /// GC must stay disabled until the saver is dropped or [`Self::root_nodes`] is called. `drain` receives the
    /// segment's data incrementally.
    pub fn add(
        &mut self,
        gc: &GcDisableGuard,
        scope: &dyn Scope,
        roots: &[Option<Value>],
        mut drain: Option<Drain>,
    ) -> Result<SavedSegment> {
        ensure!(!std::mem::replace(&mut self.has_failed, true), "an earlier step of this save has failed");
        let (mut builder, mut externals) = (Builder::default(), Vec::new());
        let (mut next, mut drained, mut handler) = (self.nodes.len(), 0, gc.create_handler());
        self.writer.words.clear();
        self.writer.words.extend(roots.iter().map(|root| root.map_or(0, Value::address)));
        self.append_words(gc, scope, WordEncoding::NARROW, true)?;
        self.resolve_references(gc, scope, true)?;
        loop {
            if next == self.nodes.len() {
                self.resolve_references(gc, scope, false)?;
            }
            let Some(&object) = self.nodes.get(next) else { break };
            if let Some(drain) = drain.as_mut().filter(|_| self.writer.bytes.len() >= CHUNK_SIZE) {
                self.resolve_references(gc, scope, false)?;
                drained += self.writer.bytes.len();
                drain(&mut self.writer.bytes)?;
            }
            if let Some(later) = self.nodes.get(next + 24) {
                later.prefetch();
                crate::os::cpu::prefetch(later.as_ptr::<u8>().wrapping_add(48));
                if self.prefetches_bodies {
                    self.nodes[next + 12].prefetch_body();
                }
            }
            let start = self.writer.bytes.len();
            self.writer.words.clear();
            let is_external = self.delegated_nodes.pop_front_if(|node| *node == next).is_some();
            let (kind, encoding, visit) =
                self.write_node(&mut handler, scope, (object, is_external), &mut builder)?;
            externals.extend((visit == Visit::Request).then_some(object));
            builder.add_node(Shape {
                kind,
                byte_count: self.writer.bytes.len() - start,
                word_count: self.writer.words.len(),
            });
            if let Some(sizes) = &mut self.sizes {
                sizes.push((self.writer.size, visit == Visit::Descend { is_atomic: true }));
            }
            let edge_count = self.append_words(gc, scope, encoding, false)?;
            if let Some(order) = &mut self.order {
                order.add_node(visit, edge_count);
            }
            next += 1;
        }
        builder.head.strings = std::mem::take(&mut self.writer.new_strings);
        let data = std::mem::take(&mut self.writer.bytes);
        self.has_failed = false;
        Ok(SavedSegment { head: builder.finish(roots.len(), drained + data.len()), data, externals })
    }

    #[inline]
    fn write_node(
        &mut self,
        handler: &mut ExceptionHandler,
        scope: &dyn Scope,
        (object, is_external): (Value, bool),
        builder: &mut Builder,
    ) -> Result<(u32, WordEncoding, Visit)> {
        let (gc, datatype) = (handler.gc, object.datatype());
        if is_external || !datatype.is_foreign() || scope.is_external(object) {
            self.writer.size = 0;
            let Some((plain, bytes)) = plain::classify(gc, &object) else {
                let kind = self.kinds.intern(KindKey::External, builder, || Kind::External);
                return Ok((kind, WordEncoding::NARROW, Visit::Request));
            };
            self.writer.bytes.extend_from_slice(bytes);
            let kind = self.kinds.intern(KindKey::Plain(plain), builder, || Kind::Plain(plain));
            return Ok((kind, WordEncoding::NARROW, Visit::Skip));
        }
        let position = match self.last_rules {
            Some((last, position)) if last == datatype => position,
            _ => self.find_rules(gc, scope, datatype),
        };
        let name = || registry::saved_name(datatype);
        Ok(match self.rules[position].write(handler, object, &mut self.writer)? {
            Representation::Named => {
                let kind = self.kinds.intern(KindKey::Named(datatype), builder, || Kind::Named(name()));
                (kind, WordEncoding::NARROW, Visit::Skip)
            }
            Representation::Whole(description) => {
                let (version, mask) = (description.version, description.mask);
                let layout = description.layout.as_ref().map(|layout| layout.hashes[0]);
                let kind = || Kind::Instance { name: name(), version, mask, layout };
                let visit = Visit::Descend { is_atomic: layout.is_none() };
                (self.kinds.intern(KindKey::Whole(datatype), builder, kind), WordEncoding { mask }, visit)
            }
        })
    }

    fn find_rules(&mut self, gc: &GcDisableGuard, scope: &dyn Scope, datatype: Datatype) -> usize {
        let position = *self.rule_indices.entry(datatype).or_insert_with(|| {
            let rules = TypeRules::of(gc, datatype, scope);
            self.prefetches_bodies |= rules.has_no_layout();
            self.rules.push(rules);
            self.rules.len() - 1
        });
        self.last_rules = Some((datatype, position));
        position
    }

    /// Moves the writer's words into the data, and returns the number of references. Those are encoded later, by
    /// [`Self::resolve_references`].
    #[inline]
    fn append_words(
        &mut self,
        gc: &GcDisableGuard,
        scope: &dyn Scope,
        encoding: WordEncoding,
        are_roots: bool,
    ) -> Result<usize> {
        let (mut position, mut reference_count) = (self.writer.bytes.len(), 0);
        self.writer.bytes.resize(position + encoding.width() * self.writer.words.len(), 0);
        for index in 0..self.writer.words.len() {
            let word = self.writer.words[index];
            if word as u64 & encoding.mask != 0 {
                encoding.encode(Word::Immediate(word as u64), &mut self.writer.bytes[position..]);
            // SAFETY: the provider guarantees that a word is an immediate, null or an object.
            } else if let Some(object) = unsafe { Value::from_raw(word as *mut u8) } {
                ensure!(
                    word.is_multiple_of(8),
                    "{word:#x} was saved as a reference, but is no object's address"
                );
                let slot = self.index_map.reserve_slot(word);
                self.references.push(Reference { object, slot, position, encoding });
                reference_count += 1;
                if self.references.len() == BATCH_LENGTH {
                    self.resolve_references(gc, scope, are_roots)?;
                }
            }
            position += encoding.width();
        }
        Ok(reference_count)
    }

    fn resolve_references(&mut self, gc: &GcDisableGuard, scope: &dyn Scope, are_roots: bool) -> Result<()> {
        let unvisited =
            self.references.iter().filter(|reference| self.index_map.get(reference.slot).is_none());
        unvisited.for_each(|reference| reference.object.prefetch());
        for index in 0..self.references.len() {
            let Reference { object, slot, position, encoding } = self.references[index];
            let node = match self.index_map.get(slot) {
                Some(node) => node,
                None => self.add_node(gc, scope, (object, slot), are_roots)?,
            };
            encoding.encode(Word::Node(node), &mut self.writer.bytes[position..]);
            if let Some(order) = &mut self.order {
                order.add_edge(node, are_roots);
            }
        }
        self.references.clear();
        ensure!(
            self.nodes.len() + BATCH_LENGTH < MAX_NODE_COUNT,
            "a graph can have at most {MAX_NODE_COUNT} objects"
        );
        Ok(())
    }

    #[inline]
    fn add_node(
        &mut self,
        gc: &GcDisableGuard,
        scope: &dyn Scope,
        (object, slot): (Value, Slot),
        is_root: bool,
    ) -> Result<usize> {
        let (node, is_foreign) = (self.nodes.len(), object.datatype().is_foreign());
        if !is_foreign && let Some(first) = self.intern_table.find_or_add(gc, object, &self.nodes) {
            // `object` is not rooted, so its address is not recorded.
            return Ok(first);
        }
        self.nodes.push(object);
        if is_foreign && scope.is_delegated(object, is_root)? {
            // As for a Julia struct, each reference to it goes through Julia's dispatch.
            self.delegated_nodes.push_back(node);
        } else {
            self.index_map.set(slot, node);
        }
        Ok(node)
    }

    pub fn get_objects(&self) -> &[Value] {
        &self.nodes
    }

    /// The approximate number of bytes that the saver holds between segments.
    pub fn get_memory_size(&self) -> usize {
        let word_count = 2 * self.nodes.capacity() + self.writer.words.capacity();
        self.index_map.get_memory_size()
            + self.writer.string_byte_count
            + word_count * size_of::<usize>()
            + self.references.capacity() * size_of::<Reference>()
    }

    /// Roots the nodes so far, after which GC may be enabled.
    pub fn root_nodes(&mut self, gc: &GcDisableGuard) -> Result<()> {
        if self.rooted_nodes.is_none() {
            self.rooted_nodes = Some(Root::new(gc.julia, Vector::of(gc, &[])?.value()));
        }
        let rooted_nodes = Vector::try_from_value(self.rooted_nodes.as_ref().expect("just made").get())?;
        rooted_nodes.append(gc, self.nodes[rooted_nodes.get_length(gc)..].iter().copied().map(Some))
    }

    /// `object` is a foreign object.
    pub fn find_node_index(&self, object: Value) -> Option<usize> {
        self.index_map.find(object.address())
    }

    /// For each node: the bytes of its instance, or zero if it was not saved whole, and whether callbacks saved it.
    pub fn list_sizes(&self) -> &[(usize, bool)] {
        self.sizes.as_deref().unwrap_or_default()
    }

    /// The foreign type of each kind, in order.
    pub fn get_kind_types(&self) -> &[Option<Datatype>] {
        &self.kinds.types
    }

    /// Whether loading the graph so far calls no provider, and looks up no name.
    pub fn is_self_contained(&self) -> bool {
        let has_load_callbacks = |description: &registry::description::Description| {
            description.fill.is_some() || description.fix_up.is_some()
        };
        self.list_saved_names().is_empty()
            && self.kinds.keys().all(|key| match key {
                KindKey::Named(_) => false,
                KindKey::Whole(datatype) => {
                    matches!(registry::get_policy(datatype), Some(registry::description::SerializationPolicy::Described(d)) if !has_load_callbacks(&d))
                }
                _ => true,
            })
    }

    /// The node, type and name of each named object that was saved whole, in the order of the nodes.
    pub fn list_saved_names(&self) -> Vec<(usize, Datatype, String)> {
        let named = self.rules.iter().flat_map(TypeRules::list_saved_names);
        let mut names: Vec<_> = named
            .filter_map(|(&object, name)| {
                Some((self.find_node_index(object)?, object.datatype(), name.clone()))
            })
            .collect();
        names.sort_by_key(|&(node, ..)| node);
        names
    }
}
