//! Restores the instances that an image has recorded.

use super::order::{self, Redirector};
use super::plan::{INSTANCES, Objects, Plan, RESTORED};
use crate::format::segment::Input;
use crate::graph::{Loader, Placement};
use crate::host::field;
use crate::host::image::cache_file::{CacheFile, Loaded};
use crate::host::image::memory::ImageMemory;
use crate::host::{Arena, Datatype, GcDisableGuard, Module, Root, Value, Vector};
use crate::os::memory;
use crate::registry::objects;
use anyhow::{Context, Result};
use std::cell::RefCell;

/// A record that was removed from its root module.
struct TakenRecord {
    root_module: Module,
    plan: Plan,
    objects: Objects,
    /// One of the record's lists, now unreferenced. See [`Root::add_immortal_root`].
    sentinel: Value,
}

impl TakenRecord {
    fn take(gc: &GcDisableGuard, root_module: Module) -> Result<Option<Self>> {
        let Some((plan, lists)) = INSTANCES.take::<Plan>(gc, root_module)? else { return Ok(None) };
        Ok(Some(Self { root_module, plan, objects: Objects::unpack(gc, &lists)?, sentinel: lists[0] }))
    }
}

/// A record that is being restored.
struct Restoration<'a> {
    plan: Plan,
    objects: Objects,
    /// Image objects are never freed, but heap objects that only an unreachable image object references are. On 1.10
    /// that includes the entries of an `IdDict`.
    _root: Root,
    memory: ImageMemory,
    loader: Loader<'a>,
    /// The segments that have not been added to `loader`, and the number that have.
    input: Input<'a>,
    segment_count: usize,
    /// The number of externals that the added segments reference.
    external_count: usize,
}

impl<'a> Restoration<'a> {
    /// `graph` is the record's serialized graph. `is_mapped` says whether it is in a file mapping.
    fn start(
        gc: &GcDisableGuard,
        TakenRecord { root_module, plan, mut objects, sentinel }: TakenRecord,
        graph: &'a [u8],
        is_mapped: bool,
        file: Option<&CacheFile>,
    ) -> Result<Self> {
        for &(external, node) in &plan.dependency_nodes {
            let restored = RESTORED.lock();
            let image = restored.iter().find(|(module, _)| module.get() == objects.externals[external]);
            let nodes =
                Vector::try_from_value(image.context("a dependency's image is not restored")?.1.get())?;
            objects.externals[external] =
                nodes.get(gc, node).context("a dependency's object is not restored")?;
        }
        let release = if is_mapped { memory::release_file_pages } else { |_: &[u8]| () };
        let (object_ids, rest) =
            graph.split_at_checked(8 * plan.object_id_count).context("the graph is truncated")?;
        let (object_ids, _) = object_ids.as_chunks();
        let (mut loader, nodes) = Loader::new_immortal(gc, release, sentinel, object_ids)?;
        let get_size_and_id = |&(node, size): &(u32, usize)| {
            (size, object_ids.get(node as usize).map_or(0, |&id| u64::from_le_bytes(id)))
        };
        let destinations =
            Arena::default().allocate(gc, plan.callback_instances.iter().map(get_size_and_id))?;
        let boundary_objects = plan.boundary_objects.iter().map(|&(node, size)| (node, size as usize));
        let destinations = boundary_objects
            .chain(plan.callback_instances.iter().copied())
            .zip(objects.boundary_objects.iter().chain(&destinations));
        loader.add_placements(
            destinations.map(|((node, size), &object)| (node as usize, Placement::InPlace { object, size })),
        );
        RESTORED.lock().push((Root::new(gc.julia, root_module.value()), nodes));
        let memory = ImageMemory::find(sentinel, file)?;
        let _root =
            Root::new(gc.julia, Vector::of(gc, &[&objects.externals[..], &objects.tables].concat())?.value());
        let input = Input::from_interleaved(rest);
        Ok(Self { plan, objects, _root, memory, loader, input, segment_count: 0, external_count: 0 })
    }

    /// Restores the segments up to init phase `phase`. `referrers` are objects outside the image that reference it.
    fn restore_phase(&mut self, gc: &GcDisableGuard, phase: usize, mut referrers: Vec<Value>) -> Result<()> {
        // 1. Allocate. A named object that already exists in this process replaces the saved one.
        let types: Vec<_> = self.objects.types.iter().map(|&value| Datatype::from_value(value)).collect();
        let first_node = self.loader.get_objects(gc).len();
        let get_type = |kind: usize| types[kind].context("a named object has no type");
        for (node, kind, name) in self.plan.names.iter().filter(|(node, ..)| *node >= first_node) {
            self.loader.add_placements(
                objects::named(get_type(*kind)?, name).map(|object| (*node, Placement::Existing(object))),
            );
        }
        let mut external_nodes = Vec::new();
        while self.plan.segment_phases.get(self.segment_count).is_some_and(|&scheduled| scheduled <= phase) {
            let segment = self.loader.parse(&mut self.input)?;
            external_nodes.extend(self.loader.add(gc, (segment, |same| same), &types)?.external_nodes);
            self.segment_count += 1;
        }
        let nodes = first_node..self.loader.get_objects(gc).len();
        let externals = &self.objects.externals[self.external_count..][..external_nodes.len()];
        let externals: Vec<_> = externals.iter().copied().map(Some).collect();
        self.external_count += externals.len();

        // 2. Redirect the placeholders of existing objects, before any `fill` can see one.
        let tables = self.objects.tables.iter().zip(&self.plan.table_phases);
        let id_dicts = self.objects.tables.iter().filter(|table| table.datatype().is_in_base(gc, "IdDict"));
        referrers.extend(id_dicts.filter_map(|&table| field!(table, "ht").get()));
        let tables: Vec<_> =
            tables.filter_map(|(&table, &scheduled)| (scheduled == phase).then_some(table)).collect();
        let placeholders = self
            .plan
            .boundary_objects
            .iter()
            .map(|&(node, _)| node as usize)
            .zip(self.objects.boundary_objects.iter().copied());
        let placeholders: Vec<_> = placeholders.filter(|(node, _)| nodes.contains(node)).collect();
        let mut redirector = Redirector {
            gc,
            memory: &self.memory,
            referrers,
            placeholders: placeholders.iter().copied().collect(),
            slots: None,
        };
        self.loader.with_finisher(gc, |finisher| {
            finisher.supply_complete(&external_nodes, &externals)?;
            for &(node, placeholder) in &placeholders {
                let existing = finisher.objects[node].filter(|&object| object != placeholder);
                existing.into_iter().for_each(|object| redirector.redirect(node, object));
            }
            Ok(())
        })?;

        // 3. Fill, then fix up and rehash in dependency order.
        self.loader.fill_pending(gc)?;
        self.loader.with_finisher(gc, |finisher| {
            order::complete_nodes(finisher, redirector, nodes.clone(), &tables)
        })?;
        self.loader.release_complete_segments();

        // 4. Register the names of the named objects that were saved by value.
        for (node, _, name) in self.plan.names.iter().filter(|(node, ..)| nodes.contains(node)) {
            self.loader.get_objects(gc)[*node]
                .map_or(Ok(()), |object| objects::name(gc.julia, object, name, true))?;
        }
        Ok(())
    }
}

/// Restores the foreign objects of a loaded package. `graph` is in a file mapping.
pub fn restore_package(gc: &GcDisableGuard, loaded: &Loaded, file: &CacheFile, graph: &[u8]) -> Result<()> {
    let taken = TakenRecord::take(gc, loaded.root_module)?.context("its record is missing")?;
    let mut restoration = Restoration::start(gc, taken, graph, true, Some(file))?;
    let placeholder_types: Vec<_> =
        restoration.objects.boundary_objects.iter().map(|&object| (object, object.datatype())).collect();
    restoration.restore_phase(gc, 0, loaded.extended_roots(gc)).inspect_err(|_| {
        // SAFETY: with its placeholder type again, the GC does not scan a partially restored object.
        placeholder_types.iter().for_each(|&(object, datatype)| unsafe { object.retag(datatype) });
    })
}

/// Restores the foreign objects that the system image has scheduled for init phase `phase`.
pub fn resume_system_image(gc: &GcDisableGuard, phase: usize) -> Result<()> {
    thread_local!(static UNFINISHED: RefCell<Option<Restoration<'static>>> = const { RefCell::new(None) });
    if phase == 0 {
        return Ok(());
    }
    let mut restoration = match (UNFINISHED.take(), TakenRecord::take(gc, gc.main_module())?) {
        (Some(unfinished), _) => unfinished,
        (None, Some(taken)) => {
            let graph = *taken.objects.graph.first().context("the record has no graph")?;
            // The string is in the system image, so it is never freed.
            let bytes = Box::leak(Box::new(graph)).string_bytes().unwrap_or_default();
            Restoration::start(gc, taken, bytes, ImageMemory::is_file_backed(graph), None)?
        }
        (None, None) => return Ok(()),
    };
    restoration.restore_phase(gc, phase, Vec::new())?;
    UNFINISHED.set(Some(restoration).filter(|restoration| !restoration.input.is_empty()));
    Ok(())
}
