//! Selects the code instances that a package keeps, without modifying any.

use super::baseline::{self, PrecompileBaseline};
use super::candidates;
use super::graph::{self, ReverseGraph};
use super::lookups::LookupCache;
use super::record::{InstanceEntry, Role};
use super::tables::{self, TableView};
use super::unserializable::{ReachabilityScan, UnserializableSet};
use crate::host::compiler;
use crate::host::compiler::{CodeInstance, Edge, Method};
use crate::host::{GcDisableGuard, Value};
use anyhow::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct SelectedInstance {
    pub instance: CodeInstance,
    pub entry: InstanceEntry,
    /// Dependencies that are not among its edges.
    pub implicit_callees: Vec<CodeInstance>,
}

#[derive(Default)]
pub struct Selection {
    instances: Vec<SelectedInstance>,
    /// Why a code instance cannot be saved, apart from its callees and the objects that it refers to.
    errors: FxHashMap<CodeInstance, &'static str>,
    unserializable: UnserializableSet,
    /// Maps each dropped code instance to the callee that caused that, if any.
    dropped: FxHashMap<CodeInstance, Option<CodeInstance>>,
}

/// The target of an `:invoke` can differ from the code instance in the edge of its call. And an edge to a method
/// instance depends on its current code instance, whose invalidation would propagate to the caller.
fn implicit_callees(
    gc: &GcDisableGuard,
    instance: CodeInstance,
    edges: &[Edge],
) -> Result<Vec<CodeInstance>> {
    let mut callees = instance.find_invoke_targets(gc)?;
    let unresolved = edges.iter().flat_map(Edge::targets).filter(|target| target.instance.is_none());
    let unresolved = unresolved.filter_map(|target| target.method_instance);
    callees.extend(unresolved.filter_map(|callee| {
        callee
            .find_valid_instance(instance.owner())
            .or_else(|| callee.find_valid_instance(compiler::nothing()))
    }));
    let mut known: FxHashSet<_> = instance.callees(gc).chain([instance]).collect();
    callees.retain(|&callee| known.insert(callee));
    Ok(callees)
}

/// Whether a lookup whose expected result no edge lists matches a method that may be newer than `instance`.
/// Its image has no record of the packages that were loaded when it was written.
fn has_unverifiable_match(
    gc: &GcDisableGuard,
    lookups: &mut LookupCache,
    instance: CodeInstance,
    edges: &[Edge],
) -> Result<bool> {
    let Some(package) = compiler::find_package_image(gc, instance) else { return Ok(false) };
    let baseline = PrecompileBaseline::of(gc, package, &[]);
    for signature in Edge::find_standalone_missing(edges) {
        if !lookups.find_matches_in_all_tables(signature)?.iter().all(|&method| baseline.contains(method)) {
            return Ok(true);
        }
    }
    for edge in edges.iter().filter(|_| tables::get_instance_view(instance) == TableView::Unknown) {
        let Some(signature) = edge.signature() else { continue };
        let is_new_overlay = |&method: &Method| {
            method.overlay_table().is_some() && !edge.has_target(method) && !baseline.contains(method)
        };
        if lookups.find_matches_in_all_tables(signature)?.iter().any(is_new_overlay) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Selection {
    pub fn compute(gc: &GcDisableGuard) -> Result<Self> {
        if !gc.capabilities.has_code_owners {
            return Ok(Self::default());
        }
        let mut roots: Vec<_> =
            candidates::find_non_native(gc)?.into_iter().map(|found| (found, Role::Cached)).collect();
        roots.extend(candidates::get_retained().into_iter().map(|retained| (retained, Role::Retained)));
        roots.retain(|(root, _)| {
            !Value::from(*root).in_image() && root.method().is_some() && root.inferred().is_some()
        });
        let roles: FxHashMap<_, _> = roots.iter().copied().collect();
        let mut worklist: Vec<_> =
            roots.iter().rev().map(|&(root, _)| root).filter(|root| root.is_valid()).collect();

        let (mut selection, mut seen) = (Self::default(), FxHashSet::default());
        let (mut scan, mut callers, mut lookups) =
            (ReachabilityScan::default(), ReverseGraph::default(), LookupCache::new(gc, &[]));
        while let Some(instance) = worklist.pop() {
            let is_new = !Value::from(instance).in_image();
            if !seen.insert(instance)
                || (!is_new && instance.is_valid() && !baseline::is_unverified(gc, instance))
            {
                continue;
            }
            let role =
                roles.get(&instance).copied().unwrap_or(if is_new { Role::Callee } else { Role::External });
            let selected = selection.examine(gc, &mut lookups, instance, role)?;
            for callee in instance.callees(gc).chain(selected.implicit_callees.iter().copied()) {
                callers.add(instance, callee);
                worklist.push(callee);
            }
            // A code instance in a payload is saved too, so it must be verified.
            let children = scan.visit(gc, instance.into()).into_iter();
            worklist.extend(children.filter(|child| child.is_valid() && child.is_non_native(gc.julia)));
            selection.instances.push(selected);
        }
        selection.unserializable = scan.finish();
        let Self { instances, errors, unserializable, .. } = &selection;
        let instances = instances.iter().map(|selected| selected.instance);
        let failed =
            instances.filter(|instance| errors.contains_key(instance) || unserializable.contains(*instance));
        selection.dropped = callers.find_dependents(failed);
        Ok(selection)
    }

    fn examine(
        &mut self,
        gc: &GcDisableGuard,
        lookups: &mut LookupCache,
        instance: CodeInstance,
        role: Role,
    ) -> Result<SelectedInstance> {
        let entry = InstanceEntry { role, ambiguous_count: 0 };
        let mut selected = SelectedInstance { instance, entry, implicit_callees: Vec::new() };
        let error = match instance.edges(gc) {
            _ if !instance.is_valid() => "it has been invalidated",
            _ if instance.method().is_none() => "it is top-level code",
            None => "its edges are not in Julia's format",
            Some(edges)
                if role == Role::External && has_unverifiable_match(gc, lookups, instance, &edges)? =>
            {
                "its image was written without the library, and a method of another image may affect it"
            }
            Some(edges) => match lookups.verify_edges(instance, &edges)? {
                None => {
                    "its calls resolve to other methods than its edges name; does overlay_table! have the right table?"
                }
                Some(ambiguous_count) => {
                    selected.entry.ambiguous_count = ambiguous_count;
                    if role != Role::External && !instance.is_native() {
                        selected.implicit_callees = implicit_callees(gc, instance, &edges)?;
                    }
                    return Ok(selected);
                }
            },
        };
        self.errors.insert(instance, error);
        Ok(selected)
    }

    pub fn is_empty(&self) -> bool {
        self.instances.is_empty()
    }

    pub fn kept(&self) -> impl Iterator<Item = &SelectedInstance> {
        self.instances.iter().filter(|selected| !self.dropped.contains_key(&selected.instance))
    }

    pub fn dropped(&self) -> impl Iterator<Item = &SelectedInstance> {
        self.instances.iter().filter(|selected| self.dropped.contains_key(&selected.instance))
    }

    /// Fails if a code instance that was passed to `retain` cannot be saved.
    pub fn require_retained(&self, gc: &GcDisableGuard) -> Result<()> {
        let Some(dropped) = self.dropped().find(|selected| selected.entry.role == Role::Retained) else {
            return Ok(());
        };
        let name = |instance: CodeInstance| compiler::format_value(gc, instance.method_instance());
        let root_cause =
            *graph::find_path(&self.dropped, dropped.instance).last().expect("a path has its start");
        let reason =
            self.unserializable.explain(root_cause).unwrap_or_else(|| self.errors[&root_cause].into());
        let via = match root_cause == dropped.instance {
            true => String::new(),
            false => format!("it needs the code of {}, and ", name(root_cause)?),
        };
        bail!("cannot save the retained code of {}: {via}{reason}", name(dropped.instance)?)
    }
}
