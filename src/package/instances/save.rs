//! Finds the foreign objects that an image reaches, and records them.

use super::plan::{INSTANCES, Objects, Plan};
use super::tables::{self, UnrebuildableTable};
use super::{schedule::InitSchedule, scope::ImageScope};
use crate::format::background_writer::BackgroundWriter;
use crate::graph::{self, Saver};
use crate::host::image::dry_run;
use crate::host::image::dry_run::DryRunResult;
use crate::host::image::placeholder;
use crate::host::{Datatype, GcDisableGuard, Module, Value};
use crate::os::memory;
use crate::package::{image::Image, startup::Startup};
use crate::registry;
use anyhow::{Context, Result, anyhow, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

struct InstanceCollector<'a> {
    gc: &'a GcDisableGuard,
    scope: &'a ImageScope<'a>,
    /// For a system image.
    schedule: Option<InitSchedule<'a>>,
    saver: Saver,
    plan: Plan,
    objects: Objects,
    chunks: Vec<Vec<u8>>,
    /// The number of nodes up to the end of each segment.
    segment_ends: Vec<usize>,
    /// The constants of the image's methods and code instances.
    code_constants: Vec<Value>,
    /// The boundary objects, and the Julia objects that have been searched for boundary objects.
    seen: FxHashSet<Value>,
}

impl InstanceCollector<'_> {
    /// Saves a segment, and returns the new boundary objects that its externals reach.
    fn add_segment(&mut self, roots: &[Option<Value>]) -> Result<Vec<Value>> {
        // Page faults cost half as much as serializing, so a background thread takes them. It ends before the next fork.
        let mut writer = BackgroundWriter::new(Vec::new(), |data, chunk| {
            memory::append_long(data, chunk);
            Ok(())
        });
        let saved = self.saver.add(self.gc, self.scope, roots, Some(&mut |chunk| writer.push(chunk)))?;
        self.chunks.extend([saved.head, writer.finish()?, saved.data]);
        self.segment_ends.push(self.saver.get_objects().len());
        let mut worklist = Vec::new();
        for external in saved.externals {
            let origin = self.scope.find_in_dependency(external);
            self.plan.dependency_nodes.extend(origin.map(|(_, node)| (self.objects.externals.len(), node)));
            self.objects.externals.push(origin.map_or(external, |(module, _)| module.value()));
            worklist.extend(origin.is_none().then_some(external));
        }
        // The next dry run would find these too, but only one level of nesting at a time.
        Ok(self.scope.find_instances(worklist, &mut self.seen))
    }

    fn add_boundary_objects(&mut self, mut boundary_objects: Vec<Value>) -> Result<()> {
        while !boundary_objects.is_empty() {
            self.objects.boundary_objects.extend(&boundary_objects);
            boundary_objects =
                self.add_segment(&boundary_objects.into_iter().map(Some).collect::<Vec<_>>())?;
        }
        // These segments are restored together, since a fix-up can reach all of them.
        if self.plan.segment_phases.len() < self.segment_ends.len() {
            let phase = self.schedule.as_mut().map_or(0, |schedule| schedule.assign_phase(&self.saver));
            self.plan.segment_phases.resize(self.segment_ends.len(), phase);
        }
        Ok(())
    }

    /// Adds the new foreign objects among those that a dry run has `reached`. For a system image, they are added in
    /// module init order.
    fn add_reached(&mut self, reached: Vec<Value>) -> Result<()> {
        let (instances, code): (Vec<_>, Vec<_>) =
            reached.into_iter().partition(|object| object.datatype().is_foreign());
        let constants: Vec<_> = code.into_iter().map(|code| code.list_code_constants(self.gc)).collect();
        if let Some(schedule) = &mut self.schedule {
            schedule.find_referring_packages(self.scope, &constants)?;
        }
        self.code_constants = constants.into_iter().flat_map(|(_, constants)| constants).collect();
        let mut positioned: Vec<_> = instances
            .into_iter()
            .map(|object| (self.schedule.as_mut().map_or(0, |s| s.get_earliest_position(object)), object))
            .collect();
        positioned.sort_by_key(|&(position, _)| position);
        for group in positioned.chunk_by(|a, b| a.0 == b.0) {
            self.add_group(group[0].0, group.iter().map(|&(_, object)| object))?;
        }
        Ok(())
    }

    fn add_group(&mut self, position: usize, instances: impl Iterator<Item = Value>) -> Result<()> {
        let new: Vec<_> = instances.filter(|&object| self.seen.insert(object)).collect();
        if let Some(schedule) = self.schedule.as_mut().filter(|_| !new.is_empty()) {
            schedule.defer_to_position(position);
        }
        self.add_boundary_objects(new)
    }

    fn add_tables(&mut self) -> Result<()> {
        let (gc, mut roots) = (
            self.gc,
            self.scope.image.globals(self.gc)?.into_iter().map(|(_, value)| value).collect::<Vec<_>>(),
        );
        roots.extend(self.code_constants.iter().chain(&self.objects.externals));
        self.objects.tables = tables::find_affected_tables(self.scope, roots)?;
        // A table is checked when all of its instances are restored.
        self.plan.table_phases = tables::compute_maxima(&self.objects.tables, |object| {
            match self.saver.find_node_index(object) {
                _ if self.scope.is_package() => (0, Vec::new()),
                Some(node) if object.datatype().is_foreign() => (
                    self.plan.segment_phases[self.segment_ends.partition_point(|&end| end <= node)],
                    Vec::new(),
                ),
                _ => (0, object.list_children(gc)),
            }
        })?;
        Ok(())
    }

    /// A system image restores foreign objects after their provider's `__init__`. That function may use the provider's
    /// own constants, so the self-contained ones are scheduled first.
    fn add_provider_constants(&mut self) -> Result<()> {
        let mut providers: Vec<_> =
            registry::entries().iter().map(|entry| entry.datatype.module().get_module_path()[0]).collect();
        providers.dedup();
        let mut seen = FxHashSet::default();
        for (_, value) in Module::list_all_globals(self.gc, &providers)? {
            let instances = self.scope.find_instances(vec![value], &mut seen);
            let (mut trial, roots) =
                (Saver::default(), instances.iter().copied().map(Some).collect::<Vec<_>>());
            if trial.add(self.gc, self.scope, &roots, None).is_ok_and(|saved| saved.externals.is_empty())
                && trial.is_self_contained()
            {
                self.add_group(0, instances.into_iter())?;
            }
        }
        Ok(())
    }

    /// Adds foreign objects until a dry run finds no new one. Returns whether there is anything to record.
    fn collect(&mut self) -> Result<bool> {
        if !self.scope.is_package() {
            self.add_provider_constants()?;
        }
        loop {
            let external_count = self.objects.externals.len();
            if external_count > 0 {
                INSTANCES.put(self.gc, self.scope.image, &(), &self.objects.externals)?;
            }
            match dry_run::find_boundary_objects(self.gc)? {
                DryRunResult::Reached(reached) => self.add_reached(reached)?,
                DryRunResult::WriterFails | DryRunResult::Child => return Ok(false),
            }
            if self.objects.externals.len() == external_count {
                self.add_tables()?;
                return Ok(!self.segment_ends.is_empty() || !self.objects.tables.is_empty());
            }
        }
    }

    fn finish(mut self) -> Result<RetaggedObjects> {
        let (gc, image) = (self.gc, self.scope.image);
        let mut placeholder_types = FxHashMap::default();
        let (mut boundary_objects, mut sizes) = (Vec::new(), self.saver.list_sizes().to_vec());
        for &boundary_object in &self.objects.boundary_objects {
            let node =
                self.saver.find_node_index(boundary_object).context("a boundary object was not saved")?;
            let size = u32::try_from(std::mem::take(&mut sizes[node]).0)
                .ok()
                .filter(|size| size.checked_next_multiple_of(8).is_some())
                .context("an instance that Julia objects refer to can have at most 4 GiB")?;
            let aligned_size = size.next_multiple_of(8);
            if let std::collections::hash_map::Entry::Vacant(entry) = placeholder_types.entry(aligned_size) {
                entry.insert(placeholder::new_type(gc, image.root_module(gc), aligned_size)?);
            }
            self.plan.boundary_objects.push((node as u32, size));
            boundary_objects.push((boundary_object, placeholder_types[&aligned_size]));
        }
        let indexed_sizes = (0..).zip(sizes);
        self.plan.callback_instances = indexed_sizes
            .filter_map(|(node, (size, has_callbacks))| has_callbacks.then_some((node, size)))
            .collect();
        let get_id = |object: &Value| if object.datatype().is_foreign() { object.get_object_id() } else { 0 };
        let objects = if gc.capabilities.keeps_object_ids { self.saver.get_objects() } else { &[] };
        self.plan.object_id_count = objects.len();
        self.chunks.insert(0, objects.iter().flat_map(|object| get_id(object).to_le_bytes()).collect());
        let types = self.saver.get_kind_types();
        let index = |datatype| types.iter().position(|&other| other == Some(datatype)).expect("it was saved");
        self.plan.names =
            self.saver.list_saved_names().into_iter().map(|(node, t, name)| (node, index(t), name)).collect();
        self.objects.types =
            types.iter().map(|datatype| datatype.map_or(gc.nothing(), Datatype::value)).collect();
        let graph = if self.scope.is_package() {
            Some(self.chunks)
        } else {
            self.objects.graph = vec![gc.concatenate(&self.chunks)?];
            None
        };
        INSTANCES.put(gc, image, &self.plan, &self.objects.pack(gc)?)?;
        if let Some(schedule) = &self.schedule {
            schedule.schedule(gc)?;
        }
        swap_types(&mut boundary_objects);
        Ok(RetaggedObjects { boundary_objects, graph })
    }
}

fn swap_types(objects: &mut [(Value, Datatype)]) {
    for (object, other) in objects {
        // SAFETY: GC is disabled and no Julia code runs from the first swap to the second.
        unsafe { object.retag(std::mem::replace(other, object.datatype())) };
    }
}

/// The boundary objects, retagged as placeholders so that Julia's writer reaches no foreign object.
pub struct RetaggedObjects {
    /// Each with its original type.
    boundary_objects: Vec<(Value, Datatype)>,
    graph: Option<Vec<Vec<u8>>>,
}

impl RetaggedObjects {
    /// Restores the original types. Returns the chunks of a package's graph, which go into the trailer.
    pub fn undo(mut self, _gc: &GcDisableGuard) -> Option<Vec<Vec<u8>>> {
        swap_types(&mut self.boundary_objects);
        self.graph
    }
}

/// Records the foreign objects that `image` reaches, if there are any, and retags the boundary objects.
pub fn record(
    gc: &GcDisableGuard,
    image: &Image,
    startup: Option<&Startup>,
) -> Result<Option<RetaggedObjects>> {
    if registry::entries().is_empty() {
        return Ok(None);
    }
    ensure!(
        INSTANCES.take::<()>(gc, image.root_module(gc))?.is_none(),
        "a system image that holds foreign objects cannot be the base of another: build this one from Julia's own"
    );
    let scope = ImageScope::new(gc, image);
    let (plan, objects, chunks, segment_ends, code_constants, seen) = Default::default();
    let saver = Saver::with_sizes();
    let schedule = startup.map(InitSchedule::new);
    let mut collector = InstanceCollector {
        gc,
        scope: &scope,
        schedule,
        saver,
        plan,
        objects,
        chunks,
        segment_ends,
        code_constants,
        seen,
    };
    match collector.collect() {
        Ok(false) => Ok(None),
        Ok(true) => collector.finish().map(Some),
        Err(error) => {
            let label_constant =
                |&object| ("(a constant in a method or in compiled code)".to_owned(), object);
            let constants: Vec<_> = collector
                .objects
                .boundary_objects
                .iter()
                .chain(&collector.code_constants)
                .map(label_constant)
                .collect();
            let roots: &[&[_]] = &[&image.globals(gc)?, &constants];
            let table = error.downcast_ref::<UnrebuildableTable>();
            Err(match table.and_then(|table| graph::find_path(gc, &scope, roots, table.target.get())) {
                Some(path) => anyhow!("cannot save {path}: {error}"),
                None => graph::explain(gc, &scope, roots, error),
            })
        }
    }
}
