//! Revalidates the code instances of a loaded image against the current methods, overlays and bindings.
//!
//! Usually this runs before `Base.StaticData.insert_backedges`, which then skips them. For an image that was loaded
//! before installation, it overrides Julia's results.

use super::baseline::{self, PrecompileBaseline};
use super::bindings::{self, SourceBindings};
use super::graph::ReverseGraph;
use super::lookups::LookupCache;
use super::overlays;
use super::record::{CodeRecord, InstanceEntry, Role};
use super::tables::{self, Registration, TableView};
use crate::host::compiler;
use crate::host::compiler::{CodeInstance, DataScanner, Edge, InvalidationCause, Method, WorldRange};
use crate::host::{GcDisableGuard, Module};
use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

/// A code instance that is valid if its callees are.
struct VerifiedInstance {
    instance: CodeInstance,
    role: Role,
    method: Method,
    edges: Vec<Edge>,
}

struct Verifier<'a> {
    gc: &'a GcDisableGuard,
    lookups: LookupCache<'a>,
    baseline: PrecompileBaseline<'a>,
    /// Whether an owner may have another table than it was saved with.
    has_changed_view: bool,
    /// `None` while no binding of an image has been redefined, so that no source needs to be uncompressed.
    sources: Option<SourceBindings>,
    instrumented: bool,
}

impl<'a> Verifier<'a> {
    fn verify(&mut self, instance: CodeInstance, entry: InstanceEntry) -> Result<Option<VerifiedInstance>> {
        let gc = self.gc;
        let rejected_by_julia = instance.world_range().max_world == WorldRange::EMPTY.max_world;
        let is_candidate = instance.is_valid()
            || (entry.role != Role::External && (instance.awaits_revalidation() || rejected_by_julia));
        let Some((method, edges)) = instance.method().zip(instance.edges(gc)).filter(|_| is_candidate) else {
            return Ok(None);
        };
        if self.instrumented && instance.needs_instrumentation(gc, method)? {
            return Ok(None);
        }
        let cause = match self.verify_bindings(instance, method)? {
            None => self.verify_lookups(instance, &edges, entry.ambiguous_count)?,
            cause => cause,
        };
        match cause {
            Some(cause) => cause.log(gc, instance).map(|()| None),
            None => Ok(Some(VerifiedInstance { instance, role: entry.role, method, edges })),
        }
    }

    fn verify_bindings(
        &mut self,
        instance: CodeInstance,
        method: Method,
    ) -> Result<Option<InvalidationCause>> {
        let gc = self.gc;
        if let Some(&global) = bindings::find_changed(gc, instance.edge_bindings(gc))?.first() {
            return Ok(Some(InvalidationCause::Binding(global)));
        }
        let bindings = self.sources.as_mut().map(|sources| sources.bindings(gc, instance)).transpose()?;
        let has_changed = method.is_source_invalidated()
            || !bindings::find_changed(gc, bindings.unwrap_or_default())?.is_empty();
        Ok(has_changed.then_some(InvalidationCause::MethodSource(method)))
    }

    fn verify_lookups(
        &mut self,
        instance: CodeInstance,
        edges: &[Edge],
        max_ambiguous_count: u32,
    ) -> Result<Option<InvalidationCause>> {
        for signature in Edge::find_standalone_missing(edges) {
            let mut new_matches = self.lookups.find_matches_in_all_tables(signature)?.to_vec();
            new_matches.retain(|&method| !self.baseline.contains(method));
            if !new_matches.is_empty() {
                return Ok(Some(InvalidationCause::Lookup { signature, new_matches }));
            }
        }
        let view = tables::get_instance_view(instance);
        let mut baseline = (!self.has_changed_view && max_ambiguous_count == 0).then_some(&mut self.baseline);
        let mut ambiguous_count = 0;
        for edge in edges {
            let is_ambiguous = self.lookups.verify_edge(view, edge, baseline.as_deref_mut())?;
            ambiguous_count += u32::from(is_ambiguous == Some(true));
            if (is_ambiguous.is_none() || ambiguous_count > max_ambiguous_count)
                && let Some(signature) = edge.signature()
            {
                let mut new_matches = self.lookups.find_matches_in_all_tables(signature)?.to_vec();
                new_matches.retain(|&method| !edge.has_target(method) && !self.baseline.contains(method));
                return Ok(Some(InvalidationCause::Lookup { signature, new_matches }));
            }
        }
        Ok(None)
    }
}

/// Registers the record's tables, and returns the overlays added to them since the image was written.
fn restore_tables(
    gc: &GcDisableGuard,
    record: &CodeRecord,
    baseline: &PrecompileBaseline,
) -> Result<Vec<Method>> {
    for &(owner, table) in &record.views {
        let view = TableView::from_table(gc, table);
        overlays::register(gc, owner, Registration { view, is_new: false })?;
    }
    tables::add_candidate_tables(gc, record.tables.iter().copied());
    let methods = record.tables.iter().flat_map(|table| table.methods(gc));
    Ok(methods.filter(|&method| !baseline.contains(method)).collect())
}

/// Removes from `verified` each transitive caller of a code instance that is invalid.
fn remove_callers_of_invalid(
    gc: &GcDisableGuard,
    verified: &mut Vec<VerifiedInstance>,
    record: &CodeRecord,
) -> Result<()> {
    let mut is_verified: FxHashMap<_, _> = record.instances.iter().map(|entry| (entry.0, false)).collect();
    is_verified.extend(verified.iter().map(|entry| (entry.instance, true)));
    let instances = || verified.iter().map(|entry| entry.instance);
    let is_invalid = |callee: &CodeInstance| !is_verified.get(callee).copied().unwrap_or(callee.is_valid());
    let invalid = Vec::from_iter(instances().flat_map(|caller| caller.callees(gc)).filter(is_invalid));
    if invalid.is_empty() {
        return Ok(());
    }
    let mut callers = ReverseGraph::default();
    instances().for_each(|caller| caller.callees(gc).for_each(|callee| callers.add(caller, callee)));
    let dropped = callers.find_dependents(invalid);
    for caller in verified.extract_if(.., |caller| dropped.contains_key(&caller.instance)) {
        if let Some(callee) = dropped[&caller.instance] {
            InvalidationCause::Callee(callee).log(gc, caller.instance)?;
        }
    }
    Ok(())
}

/// Makes each code instance in the `record` of the package `top` valid from the latest world on, or in none.
pub fn restore(gc: &GcDisableGuard, top: Module, record: &CodeRecord) -> Result<()> {
    let baseline = PrecompileBaseline::of(gc, top, &record.dependencies);
    let new_overlays = restore_tables(gc, record, &baseline)?;
    let mut verifier = Verifier {
        gc,
        lookups: LookupCache::new(gc, &new_overlays),
        baseline,
        has_changed_view: tables::has_changed_view(),
        sources: compiler::has_replaced_image_binding(gc).then(SourceBindings::default),
        instrumented: CodeInstance::is_instrumentation_enabled(gc)?,
    };
    let mut valid = Vec::with_capacity(record.instances.len());
    for &(instance, entry) in &record.instances {
        valid.extend(verifier.verify(instance, entry)?);
    }
    remove_callers_of_invalid(gc, &mut valid, record)?;
    if valid.len() < record.instances.len() {
        let kept: FxHashSet<_> = valid.iter().map(|verified| verified.instance).collect();
        let mut dropped = record.instances.iter().filter(|(instance, _)| !kept.contains(instance));
        dropped.try_for_each(|(instance, _)| instance.discard(gc))?;
    }
    record.payloads.iter().for_each(|&(instance, payload)| instance.set_inferred(gc, payload));
    rebase_stored_ranges(gc, &valid, verifier.lookups.world)?;
    activate(gc, &valid, verifier.lookups.world)?;
    baseline::mark_verified(top);
    Ok(())
}

/// Replaces the world numbers of the saving process, which Julia's loader leaves as they are. Code generation
/// resolves globals over the range of a `CodeInfo`. As after fresh inference, a closed range ends at `world`.
fn rebase_stored_ranges(gc: &GcDisableGuard, valid: &[VerifiedInstance], world: usize) -> Result<()> {
    let mut scanner = DataScanner::default();
    for &VerifiedInstance { instance, .. } in valid {
        let get_image = |object| compiler::find_package_image(gc, object);
        let is_in_same_image = |object| get_image(object) == get_image(instance.into());
        for range in scanner.find_ranges(gc, instance, is_in_same_image)? {
            let is_open = range.get().max_world == WorldRange::OPEN;
            range.set(WorldRange::new(world, if is_open { WorldRange::OPEN } else { world }));
        }
    }
    Ok(())
}

fn activate(gc: &GcDisableGuard, valid: &[VerifiedInstance], world: usize) -> Result<()> {
    // As in Julia's loader, the range is `world` alone until the backedges are registered.
    let mut activated = Vec::with_capacity(valid.len());
    for entry in valid.iter().filter(|entry| !entry.instance.is_valid()) {
        entry.instance.set_world_range(WorldRange::new(world, world));
        entry.instance.add_backedges(gc, entry.method, &entry.edges)?;
        activated.push(entry.instance);
    }
    CodeInstance::promote_to_current(gc, &activated, world)?;
    for &VerifiedInstance { instance, role, .. } in valid {
        if matches!(role, Role::Callee | Role::External) || instance.is_cached() {
            continue;
        }
        if role == Role::Retained
            || instance.method_instance().find_valid_instance(instance.owner()).is_none()
        {
            instance.insert(gc)?;
        } else {
            instance.add_self_backedge(gc)?;
        }
    }
    Ok(())
}
