//! Indexes objects and their references on demand, for a [`Traversal`](crate::graph::traversal::Traversal).

use crate::host::Value;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct ObjectGraph {
    indices: FxHashMap<Value, usize>,
    pub objects: Vec<Value>,
    /// The targets of the edges of each object, once it is entered.
    pub edges: Vec<Vec<usize>>,
}

impl ObjectGraph {
    pub fn get_index(&mut self, object: Value) -> usize {
        *self.indices.entry(object).or_insert_with(|| {
            self.objects.push(object);
            self.edges.push(Vec::new());
            self.objects.len() - 1
        })
    }

    pub fn find_edge(&self, index: usize, first_edge: usize) -> Option<(usize, usize)> {
        Some((first_edge, *self.edges[index].get(first_edge)?))
    }
}
