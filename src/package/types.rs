//! Saves the registry's entries in an image, and restores them.

use super::{cache_metadata::CacheMetadata, image::Image, record::Record, tracked};
use crate::host::{GcDisableGuard, Julia, Module, Root};
use crate::registry::description::SavedPolicy;
use crate::registry::{self, CodeAddress, SavedCallbacks};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// A [`SavedType`] for each type. The objects are the types, then their Julia callbacks.
const TYPES: Record = Record("types");
/// `@foreign_type` defines this constant in a module whose types have no callbacks without the library.
const NEEDS_LIBRARY: &str = "#StaticDataShim.relies";

/// Registers the types that were declared before installation, found through the image's globals.
fn register_preexisting_types(gc: &GcDisableGuard, image: &Image) -> Result<()> {
    let types = image.globals(gc)?.into_iter().filter_map(|(_, value)| value.as_foreign_type());
    types.for_each(|datatype| registry::declare(gc.julia, datatype));
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct SavedType {
    callbacks: SavedCallbacks,
    policy: Option<SavedPolicy>,
    is_notified: bool,
}

/// Records the types that the image defines. Returns whether there are any.
pub fn record(gc: &GcDisableGuard, image: &Image, metadata: &mut CacheMetadata) -> Result<bool> {
    register_preexisting_types(gc, image)?;
    let mut entries = registry::entries();
    entries.retain(|entry| image.defines(entry.datatype));
    if entries.is_empty() {
        return Ok(false);
    }
    let mut objects: Vec<_> = entries.iter().map(|entry| entry.datatype.value()).collect();
    let mut saved = Vec::new();
    for entry in entries {
        let callbacks = entry.save_callbacks();
        // A description with `@cfunction` callbacks is not saved, like a mark callback of that kind.
        let policy = entry.policy.and_then(|policy| policy.save(&mut objects).ok());
        let code = policy.iter().flat_map(SavedPolicy::native_code).map(CodeAddress::library);
        callbacks.libraries().chain(code).for_each(|library| metadata.require(library));
        // Without the library, a process that builds a system image would create objects that it cannot save.
        metadata.is_poisoned |= matches!(policy, Some(SavedPolicy::Described(_)));
        metadata.is_poisoned |= entry.datatype.module().get(gc, NEEDS_LIBRARY)?.is_some();
        saved.push(SavedType { callbacks, policy, is_notified: entry.is_notified });
    }
    TYPES.put(gc, image, &saved, &objects)?;
    if let Image::Package(_) = image {
        tracked::track(gc, image.root_module(gc), metadata.library_paths())?;
    }
    Ok(true)
}

/// Binds the types that are recorded in the loaded `root_module`.
pub fn restore(julia: Julia, root_module: Module) -> Result<()> {
    let gc = julia.disable_gc();
    let Some((saved, objects)) = TYPES.take::<Vec<SavedType>>(&gc, root_module)? else { return Ok(()) };
    objects[saved.len()..].iter().for_each(|&function| Root::add_permanent_root(julia, function));
    for (saved, value) in saved.into_iter().zip(&objects) {
        let datatype = value.as_foreign_type().context("a recorded type is not foreign")?;
        registry::restore(julia, datatype, saved.callbacks);
        if let Some(policy) = saved.policy {
            registry::restore_policy(datatype, policy, objects.clone());
        }
        if saved.is_notified {
            registry::mark_notified(datatype);
        }
    }
    drop(gc);
    registry::notify_new_types(julia)
}
