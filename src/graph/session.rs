//! Saves, loads and copies that Julia code takes part in, by handling the external nodes.
//!
//! Each foreign object that Julia code visits starts a segment and a call of the [`Traversal`], which then asks for the
//! external nodes that the object reaches.

use super::batched::Batches;
use super::dispatch::{Copies, CopyGraph, DispatchScope, OwnMethods};
use super::load::Added;
use super::pending::state::{INCOMPLETE, RETURNED_EARLY};
use super::rules::Scope;
use super::save::{Drain, SavedSegment};
use super::traversal::Traversal;
use super::{Loader, Saver, explain};
use crate::error::{Failure, corrupt_graph};
use crate::format::segment::{Input, Segment};
use crate::host::{ExternalMemory, GcDisableGuard, Value, Vector};
use anyhow::{Context, Result, ensure};
use std::io;

/// The memory size of a session without nodes, including the tables of its first segment.
const BASE_MEMORY_SIZE: usize = 2 << 10;

/// Receives the segments of a file.
pub trait Sink {
    fn add_data(&mut self, data: &mut Vec<u8>) -> io::Result<()>;
    fn add_head(&mut self, head: Vec<u8>);
}

pub struct SaveSession<'a> {
    saver: Saver,
    own_methods: OwnMethods,
    /// With `None`, the caller reads each segment from `segment`.
    file: Option<&'a mut dyn Sink>,
    /// The latest segment, unless there is a file.
    pub segment: Vec<u8>,
    /// Why a file's save has failed. `file::save` adds the path, since only it has the roots.
    pub(super) failure: Option<anyhow::Error>,
    external_memory: ExternalMemory,
}

/// Saves a segment, and adds the path from `objects` to a `NotSerializableError`.
fn save_segment(
    gc: &GcDisableGuard,
    saver: &mut Saver,
    scope: &dyn Scope,
    objects: &[Option<Value>],
) -> Result<SavedSegment> {
    saver.add(gc, scope, objects, None).map_err(|error| {
        let name = |n: usize| if objects.len() == 1 { "value".into() } else { format!("value[{}]", n + 1) };
        let roots: Vec<_> =
            objects.iter().enumerate().filter_map(|(n, object)| Some((name(n), (*object)?))).collect();
        explain(gc, &(), &[&roots], error)
    })
}

impl<'a> SaveSession<'a> {
    pub fn new(file: Option<&'a mut dyn Sink>) -> Self {
        let (own_methods, segment, failure, external_memory) = Default::default();
        Self { saver: Saver::with_order(), own_methods, file, segment, failure, external_memory }
    }

    /// Saves a segment and starts its call. Returns the depth of that, and whether the segment has external nodes.
    ///
    /// A file ignores `has_own_method`, and saves each instance by its description.
    pub fn add(
        &mut self,
        gc: &GcDisableGuard,
        objects: &[Option<Value>],
        has_own_method: Option<Value>,
    ) -> Result<(usize, bool)> {
        let has_externals = if let Some(file) = &mut self.file {
            let mut save = || {
                let drain: Drain = &mut |data| file.add_data(data);
                let mut saved = self.saver.add(gc, &(), objects, Some(drain))?;
                file.add_data(&mut saved.data)?;
                file.add_head(saved.head);
                anyhow::Ok(!saved.externals.is_empty())
            };
            save().map_err(|error| super::explain::convert_to_failure(self.failure.insert(error)))?
        } else {
            let scope = DispatchScope { gc, has_own_method, own_methods: &self.own_methods, copies: None };
            let saved = save_segment(gc, &mut self.saver, &scope, objects)?;
            self.segment = saved.data;
            self.segment.splice(..0, saved.head);
            !saved.externals.is_empty()
        };
        let depth = self.saver.order.as_mut().expect("`new` made it").begin_call(has_externals);
        if self.file.is_none() || has_externals || depth > 0 {
            self.saver.root_nodes(gc)?;
        }
        if self.file.is_none() {
            self.external_memory.grow_to(gc, BASE_MEMORY_SIZE + self.saver.get_memory_size())?;
        }
        Ok((depth, has_externals))
    }

    /// The next object that the call at `depth` needs serialized. `None` ends the call.
    pub fn find_next_external(&mut self, depth: usize) -> Result<Option<Value>> {
        self.segment = Vec::new();
        let node = self.saver.order.as_mut().expect("`new` made it").find_next_external(depth)?;
        Ok(node.map(|node| self.saver.get_objects()[node]))
    }
}

/// A segment whose nodes are allocated.
pub struct Opened {
    pub depth: usize,
    pub batch_index: usize,
    pub external_count: usize,
}

pub struct LoadSession<'a> {
    loader: Loader<'a>,
    /// A file's segments that are not added yet.
    pub(super) rest: Input<'a>,
    traversal: Traversal,
    /// For the formats that have batches.
    batches: Option<Batches>,
    /// For a copy: the saver of the originals.
    saver: Saver,
    own_methods: OwnMethods,
    /// The error of a call from Julia's deserializer, which returns it to a file's reader only as an exception.
    pub(super) failure: Option<Failure>,
    external_memory: ExternalMemory,
}

impl<'a> LoadSession<'a> {
    pub fn new(gc: &GcDisableGuard, rest: Input<'a>) -> Result<Self> {
        let (traversal, batches, saver, own_methods, external_memory) = Default::default();
        Ok(Self {
            loader: Loader::new(gc, |_| ())?,
            rest,
            traversal,
            batches,
            saver,
            own_methods,
            failure: None,
            external_memory,
        })
    }

    pub fn record_failure<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        step(self)
            .inspect_err(|error| self.failure = error.is::<Failure>().then(|| Failure::from_chain(error)))
    }

    /// Adds a segment, or with `None` the file's next one, and starts its call.
    pub fn open(&mut self, gc: &GcDisableGuard, bytes: Option<&[u8]>, is_batched: bool) -> Result<Opened> {
        ensure!(
            self.traversal.is_idle() || is_batched == self.batches.is_some(),
            corrupt_graph!("it nests segments of different format versions")
        );
        let added = if let Some(bytes) = bytes {
            let segment = self.loader.parse(&mut Input::from_interleaved(bytes))?;
            let added = self.loader.add(gc, (segment, Segment::into_owned), &[])?;
            self.report_memory(gc)?;
            added
        } else {
            let segment = self.loader.parse(&mut self.rest)?;
            self.loader.add(gc, (segment, |same| same), &[])?
        };
        let (depth, external_count) = (self.traversal.get_call_count(), added.external_nodes.len());
        let mut batch_index = 0;
        if is_batched {
            let batches = self.batches.get_or_insert_default();
            batch_index = self
                .loader
                .with_finisher(gc, |finisher| batches.open_segment(&mut self.traversal, finisher, added))?;
        } else {
            self.traversal.begin_call(added.roots);
        }
        Ok(Opened { depth, batch_index, external_count })
    }

    /// Starts a call that copies `objects`, and returns its depth. `table` is the `IdDict` of `deepcopy`.
    pub fn open_copy(
        &mut self,
        gc: &GcDisableGuard,
        objects: &[Option<Value>],
        has_own_method: Value,
        table: Value,
    ) -> Result<usize> {
        let copies = Copies::new(gc, table)?;
        let scope = DispatchScope {
            gc,
            has_own_method: Some(has_own_method),
            own_methods: &self.own_methods,
            copies: Some(copies),
        };
        let saved = save_segment(gc, &mut self.saver, &scope, objects)?;
        self.saver.root_nodes(gc)?;
        let segment = self.loader.parse(&mut Input::from_sections(&saved.head, &saved.data))?;
        let Added { nodes, roots, .. } =
            self.loader.add(gc, (segment, Segment::into_owned), self.saver.get_kind_types())?;
        let originals = self.saver.get_objects();
        self.loader
            .with_finisher(gc, |finisher| CopyGraph { finisher, originals, copies }.insert_complete(nodes))?;
        self.report_memory(gc)?;
        Ok(self.traversal.begin_call(roots))
    }

    fn report_memory(&mut self, gc: &GcDisableGuard) -> Result<()> {
        self.external_memory
            .grow_to(gc, BASE_MEMORY_SIZE + self.loader.get_memory_size() + self.saver.get_memory_size())
    }

    pub fn supply_batch(&mut self, gc: &GcDisableGuard, batch_index: usize, objects: Vector) -> Result<()> {
        let batches = self.batches.as_mut().context("no segment with a batch is open")?;
        self.loader.with_finisher(gc, |finisher| {
            batches.supply(finisher, batch_index, &Vec::from_iter(objects.to_vec(gc).into_iter().map(Some)))
        })
    }

    /// Resumes the call at `depth` with `supplied`, and runs it until it needs the next object. For a copy, that node's
    /// original is returned, and otherwise `nothing`. `None` ends the call.
    ///
    /// `objects` gets the roots that are restored so far. `table` is the `IdDict` of a copy.
    pub fn advance(
        &mut self,
        gc: &GcDisableGuard,
        depth: usize,
        supplied: Option<Value>,
        objects: Vector,
        table: Option<Value>,
    ) -> Result<Option<Value>> {
        let Self { loader, traversal, batches, saver, .. } = self;
        traversal.get_call(depth)?;
        let originals = saver.get_objects();
        let request = loader.with_finisher(gc, |finisher| {
            if let Some(object) = supplied.filter(|_| batches.is_none()) {
                finisher.supply_requested(
                    traversal.get_suspended_node().context("no object was requested")?,
                    object,
                )?;
            }
            let (request, batch_roots) = match (batches.as_mut(), table.filter(|_| !originals.is_empty())) {
                (Some(batches), _) => (None, Some(batches.close_segment(traversal, finisher)?)),
                (None, Some(table)) => (
                    traversal.advance(&mut CopyGraph {
                        finisher,
                        originals,
                        copies: Copies::new(gc, table)?,
                    })?,
                    None,
                ),
                (None, None) => (traversal.advance(finisher)?, None),
            };
            let call = traversal.get_call(depth)?;
            let mut roots = batch_roots.as_deref().unwrap_or(&call.roots[..call.root_count]);
            if request.is_some() {
                roots = roots.get(objects.get_length(gc)..).unwrap_or_default();
            } else {
                // A fix-up may have replaced a root since it was appended.
                objects.clear(gc)?;
                for &root in roots.iter().flatten() {
                    finisher.states[root] |=
                        if finisher.has_state(root, INCOMPLETE) { RETURNED_EARLY } else { 0 };
                }
            }
            objects.append(gc, roots.iter().map(|root| root.and_then(|node| finisher.objects[node])))?;
            Ok(request)
        })?;
        if request.is_none() {
            traversal.end_call();
        }
        if traversal.is_idle() {
            *batches = None;
            loader.release_complete_segments();
        }
        Ok(request.map(|node| originals.get(node).copied().unwrap_or(gc.nothing())))
    }
}
