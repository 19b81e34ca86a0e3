//! The Julia values that a graph holds as bytes, so that they need neither `Serialization` nor a package.

use crate::error::corrupt_graph;
use crate::format::segment::Plain;
use crate::host::{GcDisableGuard, Value};
use anyhow::{Result, bail};
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

pub fn classify<'v>(gc: &GcDisableGuard, value: &'v Value) -> Option<(Plain, &'v [u8])> {
    if let Some(bytes) = value.string_bytes() {
        Some((Plain::String, bytes))
    } else if let Some(bytes) = value.number_bytes() {
        Some((if value.datatype() == gc.int64_type() { Plain::Int64 } else { Plain::Float64 }, bytes))
    } else if value.is_symbol() {
        // SAFETY: it is a symbol.
        Some((Plain::Symbol, unsafe { value.symbol_bytes() }))
    } else if value.datatype() == gc.true_value().datatype() {
        Some((Plain::Bool, if *value == gc.true_value() { &[1] } else { &[0] }))
    } else {
        (*value == gc.nothing()).then_some((Plain::Nothing, &[]))
    }
}

pub fn restore(gc: &GcDisableGuard, plain: Plain, bytes: &[u8]) -> Result<Value> {
    match (plain, bytes, bytes.try_into()) {
        (Plain::Nothing, [], _) => Ok(gc.nothing()),
        (Plain::Bool, [0], _) => Ok(gc.false_value()),
        (Plain::Bool, [1], _) => Ok(gc.true_value()),
        (Plain::Int64, _, Ok(bytes)) => gc.box_int64(i64::from_le_bytes(bytes)),
        (Plain::Float64, _, Ok(bytes)) => gc.box_float64(f64::from_le_bytes(bytes)),
        (Plain::String, ..) => gc.string(bytes),
        (Plain::Symbol, ..) => gc.symbol(bytes),
        _ => bail!(corrupt_graph!("{} bytes are not a valid {plain:?}", bytes.len())),
    }
}

/// Caches the hash of the content, so that rehashing does not read the objects.
#[derive(Clone, Copy)]
struct PlainNode {
    hash: u32,
    node: u32,
}

impl PlainNode {
    fn wide_hash(&self) -> u64 {
        u64::from(self.hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

/// The plain nodes of a save by their content, since equal ones are identical under `===`.
#[derive(Default)]
pub struct InternTable(HashTable<PlainNode>);

impl InternTable {
    /// The earlier one of `nodes` that equals a plain object. Otherwise `object` is inserted as the next node.
    pub fn find_or_add(&mut self, gc: &GcDisableGuard, object: Value, nodes: &[Value]) -> Option<usize> {
        let content = classify(gc, &object)?;
        let new = PlainNode { hash: FxBuildHasher.hash_one(content) as u32, node: nodes.len() as u32 };
        let is_equal = |old: &PlainNode| {
            old.hash == new.hash && classify(gc, &nodes[old.node as usize]) == Some(content)
        };
        let first = self.0.entry(new.wide_hash(), is_equal, PlainNode::wide_hash).or_insert(new).get().node;
        (first != new.node).then_some(first as usize)
    }
}
