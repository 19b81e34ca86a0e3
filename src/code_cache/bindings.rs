//! Invalidates all code that depends on a binding when the binding is redefined.
//!
//! Julia 1.12 lacks binding backedges for a method whose code is only in another package's image, for a binding
//! that this process has not resolved, and for an uncached code instance. The first two are registered when a
//! binding of an image is first redefined, so that loading costs nothing.

use super::enumerate::find_cached_instances;
use crate::host::compiler;
use crate::host::compiler::{Binding, CodeInstance, InvalidationCause, Method, RestoredImage, WorldRange};
use crate::host::{GcDisableGuard, Root, Value, Vector};
use anyhow::Result;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, Ordering};

/// The `definitions` of each image whose binding backedges are not registered yet.
static PENDING_IMAGES: Mutex<Vec<Root>> = Mutex::new(Vec::new());
/// Whether they are registered for the images that were loaded before installation.
static HAS_ENUMERATED: AtomicBool = AtomicBool::new(false);

/// Caches the bindings that each method's source refers to.
#[derive(Default)]
pub struct SourceBindings(FxHashMap<Method, Vec<Binding>>);

impl SourceBindings {
    /// The bindings in the edges of `instance` and in its method's source.
    pub fn bindings(&mut self, gc: &GcDisableGuard, instance: CodeInstance) -> Result<Vec<Binding>> {
        let named: &[_] = match instance.method().map(|method| (method, self.0.entry(method))) {
            Some((_, Entry::Occupied(known))) => known.into_mut(),
            Some((method, Entry::Vacant(new))) => new.insert(method.bindings(gc)?),
            None => &[],
        };
        Ok(instance.edge_bindings(gc).chain(named.iter().copied()).collect())
    }
}

/// Those of `bindings` that have changed since `jl_require_world`.
pub fn find_changed(
    gc: &GcDisableGuard,
    bindings: impl IntoIterator<Item = Binding>,
) -> Result<Vec<Binding>> {
    let (require_world, latest) = (compiler::get_require_world(gc), compiler::get_world_counter(gc));
    let mut changed = Vec::new();
    for binding in bindings {
        if binding.find_last_change(gc, latest)? > require_world {
            changed.push(binding);
        }
    }
    Ok(changed)
}

pub fn register_image(gc: &GcDisableGuard, image: RestoredImage) -> Result<()> {
    let root = Root::new(gc.julia, image.definitions().value());
    PENDING_IMAGES.lock().push(root);
    if compiler::has_replaced_image_binding(gc) { register_binding_backedges(gc) } else { Ok(()) }
}

pub fn prepare_redefinition(gc: &GcDisableGuard, binding: Binding) -> Result<()> {
    // Julia excludes `Main` too: packages cannot import from it.
    let belongs_to_an_image = Value::from(binding).in_image() && binding.module(gc) != gc.main_module();
    if belongs_to_an_image { register_binding_backedges(gc) } else { Ok(()) }
}

/// Registers the binding backedges of all package images, and discards the code instances that are stale.
pub fn register_binding_backedges(gc: &GcDisableGuard) -> Result<()> {
    if !gc.capabilities.has_code_owners {
        return Ok(());
    }
    let mut instances = Vec::new();
    if !HAS_ENUMERATED.swap(true, Ordering::Relaxed) {
        instances =
            find_cached_instances(gc, &[], |instance| compiler::find_package_image(gc, instance).is_some())?;
    }
    let worklist = std::mem::take(&mut *PENDING_IMAGES.lock());
    for definitions in worklist {
        let definitions = Vector::try_from_value(definitions.get())?.to_vec(gc);
        instances.extend(definitions.into_iter().filter_map(CodeInstance::of));
    }
    let mut sources = SourceBindings::default();
    for instance in instances {
        let bindings = sources.bindings(gc, instance)?;
        if instance.awaits_revalidation() {
            reject_if_stale(gc, instance, bindings)?;
        } else if instance.is_valid() && !is_up_to_date(gc, instance, bindings)? {
            instance.discard(gc)?;
        }
    }
    for (method, bindings) in sources.0 {
        bindings.into_iter().try_for_each(|binding| binding.add_backedge(gc, method))?;
    }
    Ok(())
}

/// Ensures that Julia's loader, which has yet to verify `instance`, rejects it if one of `bindings` has changed.
/// Where possible that is left to the loader, which logs the cause together with the callers.
fn reject_if_stale(gc: &GcDisableGuard, instance: CodeInstance, bindings: Vec<Binding>) -> Result<()> {
    let changed = find_changed(gc, bindings)?;
    if changed.is_empty() || instance.edge_bindings(gc).any(|edge| edge.was_invalidated(gc)) {
        return Ok(());
    }
    if let Some(import) = instance.edge_bindings(gc).find(|edge| changed.contains(edge)) {
        InvalidationCause::Binding(import).log(gc, instance)?;
        return instance.discard(gc);
    }
    instance.method().into_iter().for_each(Method::mark_source_invalidated);
    Ok(())
}

/// Whether `bindings` are unchanged over the range of `instance`. Also resolves them.
fn is_up_to_date(gc: &GcDisableGuard, instance: CodeInstance, bindings: Vec<Binding>) -> Result<bool> {
    let min_world = instance.world_range().min_world.max(compiler::get_require_world(gc));
    let elapsed = WorldRange { min_world, max_world: compiler::get_world_counter(gc) };
    for binding in bindings {
        if !binding.find_stable_range(gc, elapsed)?.covers(elapsed) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Invalidates the uncached code instances that depend on `binding`: results of constant propagation, and
/// duplicates of another package's results. They are reachable only through backedges.
pub fn invalidate_uncached_instances(gc: &GcDisableGuard, binding: Binding) -> Result<()> {
    let mut sources = SourceBindings::default();
    for method in binding.find_backedge_methods(gc)? {
        let mut uncached = FxHashSet::default();
        for method_instance in method.specializations(gc) {
            let known = method_instance.callers().flat_map(|caller| caller.callees(gc).chain([caller]));
            uncached.extend(known.filter(|each| {
                each.method_instance() == method_instance && each.is_valid() && !each.is_cached()
            }));
        }
        for instance in uncached {
            if sources.bindings(gc, instance)?.contains(&binding) {
                instance.invalidate(gc, compiler::get_world_counter(gc))?;
            }
        }
    }
    Ok(())
}
