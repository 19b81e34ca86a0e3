//! Invalidates code when a new overlay shadows one of its calls.
//!
//! Julia searches only a new method's own table for the methods that it shadows.

use super::enumerate::find_cached_instances;
use super::lookups::LookupCache;
use super::tables::{self, Registration, TableView};
use crate::host::compiler;
use crate::host::compiler::{CodeInstance, Identity, Method, MethodTable, nothing};
use crate::host::{GcDisableGuard, Value};
use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashSet;

fn has_valid_lookups(gc: &GcDisableGuard, lookups: &mut LookupCache, instance: CodeInstance) -> Result<bool> {
    // The original number of ambiguous calls is unknown here, so none is accepted.
    let Some(edges) = instance.edges(gc) else { return Ok(false) };
    Ok(lookups.verify_edges(instance, &edges)? == Some(0))
}

/// Invalidates the callers that `overlays` shadow. All of them must have the same `primary_world`.
pub fn invalidate_shadowed(gc: &GcDisableGuard, overlays: &[Method]) -> Result<()> {
    if overlays.is_empty() {
        return Ok(());
    }
    let mut lookups = LookupCache::new(gc, overlays);
    tables::add_candidate_tables(gc, overlays.iter().filter_map(|method| method.overlay_table()));
    let all_tables = tables::get_all_tables(gc)?;
    let mut seen = FxHashSet::default();
    for overlay in overlays {
        let can_see_overlay = |caller: CodeInstance| match tables::get_view(caller.owner()) {
            TableView::Global => false,
            TableView::Overlay(table) => overlay.overlay_table() == Some(table),
            TableView::Unknown => true,
        };
        for table in &all_tables {
            let shadowed = table.find_all_matches(gc, overlay.signature(), lookups.world)?.methods;
            let callees = shadowed.into_iter().flat_map(|method| method.specializations(gc));
            // The callers are collected first, because invalidation modifies the backedges.
            let callers = callees.flat_map(|callee| callee.callers());
            for caller in Vec::from_iter(callers.filter(|caller| caller.is_non_native(gc.julia))) {
                if caller.is_valid()
                    && can_see_overlay(caller)
                    && seen.insert(caller)
                    && !has_valid_lookups(gc, &mut lookups, caller)?
                {
                    caller.invalidate(gc, overlay.primary_world() - 1)?;
                }
            }
        }
    }
    Ok(())
}

/// Sets the view of `owner`. If that replaces another, discards the owner's code that resolves differently.
pub fn register(gc: &GcDisableGuard, owner: Value, registration: Registration) -> Result<()> {
    let before = tables::register(gc, owner, registration);
    if before == TableView::Unknown || before == registration.view {
        return Ok(());
    }
    let mut lookups = LookupCache::new(gc, &[]);
    for instance in find_cached_instances(gc, &[], |_| true)? {
        if instance.is_valid()
            && Identity(instance.owner()) == Identity(owner)
            && !has_valid_lookups(gc, &mut lookups, instance)?
        {
            instance.discard(gc)?;
        }
    }
    Ok(())
}

/// Declares that the calls of `owner` resolve in `table` first, or with `nothing` in the global table alone.
pub fn set_overlay_table(gc: &GcDisableGuard, owner: Value, table: Value) -> Result<()> {
    compiler::require_owners(gc, "overlay_table!")?;
    ensure!(
        owner != nothing(),
        "parameter `owner`: `nothing` is Julia's own compiler, which has no overlays"
    );
    let view = match MethodTable::of(table) {
        Some(table) => TableView::from_table(gc, table),
        None if table == nothing() => TableView::Global,
        None => {
            bail!("parameter `table`: expected a MethodTable or nothing, not a {}", table.datatype().name())
        }
    };
    register(gc, owner, Registration { view, is_new: true })
}
