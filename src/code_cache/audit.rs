//! Finds code instances whose world range contradicts one of their dependencies.

use super::bindings::SourceBindings;
use super::enumerate::find_cached_instances;
use super::lookups::LookupCache;
use super::{baseline, tables};
use crate::host::compiler;
use crate::host::compiler::{Binding, CodeInstance, DataScanner, Edge, MethodTable, WorldRange};
use crate::host::compiler::{find_package_image, format_value, get_world_counter};
use crate::host::{GcDisableGuard, Julia, Module, Root, Value};
use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashSet;

#[derive(Clone, Copy)]
pub enum Dependency {
    Edge(CodeInstance),
    Invoke(CodeInstance),
    Global(Binding),
    /// The signature of a lookup among the edges.
    Lookup(Value),
    /// An object in the payload that stores a world range.
    Payload(Value),
}

pub struct Finding {
    pub caller: CodeInstance,
    pub caller_worlds: WorldRange,
    pub dependency: Dependency,
    /// The callee's range, the stored one, or the latest one over which the binding or the lookup has one result.
    pub range: WorldRange,
}

impl Finding {
    pub fn format_message(&self, gc: &GcDisableGuard) -> Result<String> {
        let (action, subject, property) = match self.dependency {
            Dependency::Edge(callee) => ("has an edge to", callee.method_instance().into(), "is valid"),
            Dependency::Invoke(callee) => ("invokes", callee.method_instance().into(), "is valid"),
            Dependency::Global(binding) => ("reads", binding.name(), "is unchanged"),
            Dependency::Lookup(signature) => ("looks up", signature, "has its current matches"),
            Dependency::Payload(object) => ("stores a", object.datatype().value(), "is valid"),
        };
        let (caller, subject) =
            (format_value(gc, self.caller.method_instance())?, format_value(gc, subject)?);
        let Self { caller_worlds, range, .. } = self;
        let reason = format!("{action} {subject}, which {property} only in {range}");
        Ok(format!("{caller} has the world range {caller_worlds}, but {reason}"))
    }
}

/// Checks one code instance.
struct Auditor<'a> {
    gc: &'a GcDisableGuard,
    caller: CodeInstance,
    /// The part of the caller's range that can be checked, and the part of that up to the latest world.
    claimed: WorldRange,
    elapsed: WorldRange,
    violations: Vec<(Dependency, WorldRange)>,
}

/// The part of `range` that can be checked for `object`: the system image lacks most of its history.
fn clamp_range(gc: &GcDisableGuard, object: Value, range: WorldRange) -> WorldRange {
    let in_system_image = object.in_image() && find_package_image(gc, object).is_none();
    let floor = if in_system_image { compiler::get_require_world(gc) } else { 0 };
    WorldRange::new(range.min_world.max(floor), range.max_world)
}

impl<'a> Auditor<'a> {
    fn check_callees(&mut self) -> Result<()> {
        let mut reported = FxHashSet::default();
        let edges = self.caller.callees(self.gc).map(|callee| (callee, Dependency::Edge(callee)));
        let targets = self.caller.find_invoke_targets(self.gc)?.into_iter();
        for (callee, dependency) in targets.map(|callee| (callee, Dependency::Invoke(callee))).chain(edges) {
            if !callee.world_range().covers(self.claimed) && reported.insert(callee) {
                self.violations.push((dependency, callee.world_range()));
            }
        }
        Ok(())
    }

    fn check_bindings(&mut self, sources: &mut SourceBindings) -> Result<()> {
        let mut reported = FxHashSet::default();
        for binding in sources.bindings(self.gc, self.caller)? {
            let required = clamp_range(self.gc, binding.module(self.gc).value(), self.elapsed);
            let stable = binding.find_stable_range(self.gc, required)?;
            let is_covered = required.min_world > required.max_world || stable.covers(required);
            if !is_covered && reported.insert(binding) && self.was_read(binding, stable)? {
                let max_world = if self.caller.is_valid() { WorldRange::OPEN } else { stable.max_world };
                self.violations.push((Dependency::Global(binding), WorldRange { max_world, ..stable }));
            }
        }
        Ok(())
    }

    /// Whether inference read `binding`, which is unchanged only in `stable`. If it is in dead code, a caller
    /// that was inferred after the change is also valid in earlier worlds.
    fn was_read(&self, binding: Binding, stable: WorldRange) -> Result<bool> {
        let Self { gc, caller, .. } = *self;
        if Value::from(caller).in_image() || caller.edge_bindings(gc).any(|edge| edge == binding) {
            return Ok(true);
        }
        // Inference can be repeated only in the latest world, and without propagated constants.
        Ok(caller.is_valid()
            && caller.is_cached()
            && caller.method_instance().infer_min_world(gc)?.is_none_or(|world| world >= stable.min_world))
    }

    /// In the process that created it, a payload can also hold the code of callees, with their own ranges.
    fn check_stored_ranges(&mut self, scanner: &mut DataScanner) -> Result<()> {
        let Self { gc, caller, elapsed, .. } = *self;
        let image = find_package_image(gc, caller);
        let is_in_scope = |object: Value| !object.in_image() || find_package_image(gc, object) == image;
        for stored in scanner.find_ranges(gc, caller, is_in_scope)? {
            let range @ WorldRange { min_world, max_world } = stored.get();
            let is_within = (caller.world_range().min_world..=elapsed.max_world).contains(&min_world)
                && (max_world == WorldRange::OPEN || (min_world..=elapsed.max_world).contains(&max_world));
            let is_loaded = find_package_image(gc, stored.object).is_some();
            if !is_within && (is_loaded || stored.is_code_of(gc, caller)) {
                self.violations.push((Dependency::Payload(stored.object), range));
            }
        }
        Ok(())
    }

    fn check_lookups(&mut self, lookups: &mut LookupCache) -> Result<()> {
        let Self { gc, caller, claimed, .. } = *self;
        let edges = caller.edges(gc).filter(|_| caller.is_valid()).unwrap_or_default();
        let mut report = |signature, min_world| {
            self.violations
                .push((Dependency::Lookup(signature), WorldRange::new(min_world, WorldRange::OPEN)))
        };
        for signature in Edge::find_standalone_missing(&edges) {
            let matches = lookups.find_matches_in_all_tables(signature)?;
            let min_world = matches.iter().map(|method| method.primary_world()).max().unwrap_or(0);
            if min_world > claimed.min_world {
                report(signature, min_world);
            }
        }
        let view = tables::get_instance_view(caller);
        // Julia adds no backedge for a target that is only a `Method`: the result does not depend on it.
        let has_backedges =
            |edge: &&Edge| edge.targets().iter().all(|target| target.method_instance.is_some());
        for edge in edges.iter().filter(has_backedges) {
            let (Some(signature), None) = (edge.signature(), lookups.verify_edge(view, edge, None)?) else {
                continue;
            };
            let overlay = view.get_overlay_table(edge);
            let tables = overlay.into_iter().chain([MethodTable::global(gc)]);
            let (_, min_world) = lookups.find_matches(tables, signature)?;
            // `hasmethod` has an edge with no target if no single method covers the signature.
            let is_hasmethod =
                edge.targets().is_empty() && lookups.find_invoke_target(overlay, signature, None)?.is_none();
            if !is_hasmethod && (min_world > claimed.min_world || baseline::is_unverified(gc, caller)) {
                report(signature, min_world);
            }
        }
        Ok(())
    }
}

/// Checks the code instances of the methods of `module` and its submodules, and those in its image.
///
/// `module` must be rooted. GC is disabled while `report` runs, but not between batches: the uncompressed
/// code of all instances can take hundreds of megabytes.
pub fn audit(julia: Julia, module: Value, mut report: impl FnMut(&Finding) -> Result<()>) -> Result<()> {
    let guard = julia.disable_gc();
    let gc = &guard;
    compiler::require_owners(gc, "audit")?;
    let module = Module::try_from_value(module).context("parameter `module`")?;
    let is_in_scope = |instance: CodeInstance| {
        let method_module = instance.method().map(|method| method.module(gc));
        std::iter::successors(method_module, |inner| inner.parent()).any(|outer| outer == module)
            || find_package_image(gc, instance) == Some(module)
    };
    let world = get_world_counter(gc);
    let (instances, _root) = {
        // A result of constant propagation is reachable only through its callers, which can be in any module.
        let mut instances = find_cached_instances(gc, &[module], |_| true)?;
        instances.retain(|&found| is_in_scope(found) && (found.is_native() || found.is_non_native(gc.julia)));
        let root = Root::new(gc.julia, compiler::create_vector(gc, instances.iter().copied())?);
        (instances, root)
    };
    drop(guard);
    let (mut sources, mut scanner) = (SourceBindings::default(), DataScanner::default());
    for batch in instances.chunks(64) {
        julia.run_deferred_collection()?;
        let gc = &julia.disable_gc();
        let (mut lookups, mut findings) = (LookupCache::new(gc, &[]), Vec::new());
        for &caller in batch {
            let caller_worlds = caller.world_range();
            let claimed = clamp_range(gc, caller.into(), caller_worlds);
            let elapsed = WorldRange::new(claimed.min_world, claimed.max_world.min(get_world_counter(gc)));
            if elapsed.min_world > elapsed.max_world {
                continue;
            }
            let mut auditor = Auditor { gc, caller, claimed, elapsed, violations: Vec::new() };
            auditor.check_callees()?;
            auditor.check_bindings(&mut sources)?;
            auditor.check_stored_ranges(&mut scanner)?;
            auditor.check_lookups(&mut lookups)?;
            for (dependency, range) in auditor.violations {
                findings.push(Finding { caller, caller_worlds, dependency, range });
            }
        }
        if !findings.is_empty() {
            // A definition invalidates code before it advances the world, with the lock that this call takes.
            CodeInstance::promote_to_current(gc, &[], world)?;
            let latest = get_world_counter(gc);
            ensure!(latest == world, "a concurrent definition advanced the world from {world} to {latest}");
        }
        findings.iter().try_for_each(&mut report)?;
    }
    Ok(())
}
