//! Prepares code instances for Julia's image writer, and builds the image's record.

use super::record::{CodeRecord, Role};
use super::selection::Selection;
use super::tables::{self, TableView};
use super::unserializable::ReachabilityScan;
use super::{bindings, candidates, enumerate, external, unowned};
use crate::host::compiler;
use crate::host::compiler::{NewlyInferred, WorldRange};
use crate::host::{GcDisableGuard, Module, Value};
use anyhow::Result;

/// Prepares the code of the package that consists of `modules`, and returns its record.
pub fn save_package(gc: &GcDisableGuard, modules: &[Module]) -> Result<CodeRecord> {
    unowned::exclude_non_native(gc, modules)?;
    let selection = Selection::compute(gc)?;
    selection.require_retained(gc)?;
    if !selection.is_empty() {
        NewlyInferred::find(gc)?.replace(gc, &external::instances(gc, &selection)?)?;
    }
    let mut record = CodeRecord::default();
    for selected in selection.kept() {
        let instance = selected.instance;
        record.instances.push((instance, selected.entry));
        if selected.entry.role == Role::External {
            continue;
        }
        // Julia's writer saves an instance with `min_world == 1` as valid, without revalidation.
        instance.set_world_range(WorldRange::new(instance.world_range().min_world.max(2), WorldRange::OPEN));
        if !instance.is_native() {
            record.payloads.extend(instance.payload(gc)?.map(|payload| (instance, payload)));
        }
        if !selected.implicit_callees.is_empty() {
            instance.add_callees(gc, &selected.implicit_callees)?;
        }
    }
    for instance in selection.dropped().map(|selected| selected.instance) {
        if instance.is_non_native(gc.julia) && !Value::from(instance).in_image() {
            // `discard` would also invalidate kept callers that have an edge to its method instance.
            instance.set_world_range(WorldRange::EMPTY);
            instance.unlink(gc);
        }
    }
    add_tables(gc, &mut record, modules)?;
    if !record.is_empty() {
        record.dependencies = gc.loaded_modules()?;
        record.dependencies.retain(|package| compiler::find_package_image(gc, package.value()).is_some());
    }
    Ok(record)
}

fn add_tables(gc: &GcDisableGuard, record: &mut CodeRecord, modules: &[Module]) -> Result<()> {
    let registrations = tables::registrations().into_iter().filter(|(_, registration)| registration.is_new);
    record.views = registrations.map(|(owner, entry)| (owner, entry.view.to_table(gc))).collect();
    let mut views = record.instances.iter().map(|&(instance, _)| tables::get_instance_view(instance));
    if views.any(|view| view == TableView::Unknown) {
        record.tables = enumerate::find_overlay_tables(gc, modules)?;
    }
    let mut scan = ReachabilityScan::default();
    let objects = record.views.iter().flat_map(|&(owner, table)| [owner, table.into()]);
    objects.chain(record.tables.iter().map(|&table| table.into())).for_each(|root| _ = scan.visit(gc, root));
    let excluded = scan.finish();
    record.views.retain(|&(owner, table)| !excluded.contains(owner) && !excluded.contains(table));
    record.tables.retain(|&table| !excluded.contains(table));
    Ok(())
}

/// Returns a record with the tables only: Julia keeps every cache, world and backedge in a system image.
pub fn save_system_image(gc: &GcDisableGuard) -> Result<CodeRecord> {
    // The packages' code becomes part of the system image, which is not revalidated.
    bindings::register_binding_backedges(gc)?;
    for instance in candidates::get_retained() {
        if instance.is_valid() && !instance.is_cached() {
            instance.insert(gc)?;
        }
    }
    let views = tables::registrations().into_iter().map(|(owner, entry)| (owner, entry.view.to_table(gc)));
    Ok(CodeRecord { views: views.collect(), tables: tables::candidate_tables(), ..CodeRecord::default() })
}
