//! What an image records about its foreign objects.

use crate::host::{GcDisableGuard, Root, Value, Vector};
use crate::package::record::Record;
use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub const INSTANCES: Record = Record("instances");

/// The nodes of each loaded image, by its root module.
///
/// They are immortal, like all image objects: a package that is loaded later may reference any of them. A provider's
/// mark function may also skip image objects, as GAP's does.
pub static RESTORED: Mutex<Vec<(Root, &Root)>> = Mutex::new(Vec::new());

#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    /// In a system image, the init phase in which each segment is restored.
    pub segment_phases: Vec<usize>,
    /// The init phase in which each of [`Objects::tables`] is checked.
    pub table_phases: Vec<usize>,
    /// The node and the size of each of [`Objects::boundary_objects`].
    pub boundary_objects: Vec<(u32, u32)>,
    /// The node and the size of each other foreign object that callbacks restore.
    pub callback_instances: Vec<(u32, usize)>,
    /// The graph starts with the `objectid` of each node, or with none if Julia does not keep them.
    pub object_id_count: usize,
    /// For each external that is a node of another image: its index in [`Objects::externals`], which holds that
    /// image's root module, and its node index in that image.
    pub dependency_nodes: Vec<(usize, usize)>,
    /// Named objects that were saved by value: the node index, the index in [`Objects::types`], and the name.
    pub names: Vec<(usize, usize, String)>,
}

#[derive(Default)]
pub struct Objects {
    /// A system image's graph, as one `String`.
    pub graph: Vec<Value>,
    pub externals: Vec<Value>,
    pub boundary_objects: Vec<Value>,
    /// The hash tables whose keys can have other hashes after loading.
    pub tables: Vec<Value>,
    /// The type of each kind, or `nothing`.
    pub types: Vec<Value>,
}

impl Objects {
    pub fn pack(&self, gc: &GcDisableGuard) -> Result<Vec<Value>> {
        let lists = [&self.graph, &self.externals, &self.boundary_objects, &self.tables, &self.types];
        lists.into_iter().map(|list| Ok(Vector::of(gc, list)?.value())).collect()
    }

    /// Empties `lists`, so that a system image that this process writes does not include their elements.
    pub fn unpack(gc: &GcDisableGuard, lists: &[Value]) -> Result<Self> {
        let mut lists = lists.iter();
        let mut take_list = || {
            let list = Vector::try_from_value(*lists.next().context("the record is incomplete")?)?;
            let items = list.to_vec(gc);
            list.clear(gc).map(|()| items)
        };
        Ok(Self {
            graph: take_list()?,
            externals: take_list()?,
            boundary_objects: take_list()?,
            tables: take_list()?,
            types: take_list()?,
        })
    }
}
