//! The library's steps before and after Julia's image loader.

use super::{cache_metadata::CacheMetadata, code, instances, types};
use crate::host::image::cache_file;
use crate::host::image::cache_file::{CacheFile, Loaded};
use crate::host::image::trailer::Trailer;
use crate::host::{GcDisableGuard, Julia, Root, Value};
use crate::os::library::Library;
use anyhow::{Context, Result, ensure};
use once_cell::sync::Lazy;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A package that does not depend on the library may have been precompiled before the library was preloaded.
fn check_file_without_metadata(file: &Path) -> Result<()> {
    static IS_PRELOADED: Lazy<bool> = Lazy::new(|| Library::own().is_preloaded());
    ensure!(
        !(*IS_PRELOADED && cache_file::has_foreign_type(file)),
        "its foreign types were saved without staticdata-shim"
    );
    Ok(())
}

/// Loads a package's cache file, and returns what Julia's loader returns: a description of the image, or an
/// exception that makes Julia try the next cache file, or recompile.
///
/// `julia_loader` takes a path, and the `completeinfo` flag.
pub fn load(
    julia: Julia,
    path: &CStr,
    julia_loader: impl FnOnce(&CStr, bool) -> Result<Value>,
) -> Result<Value> {
    let file = Path::new(OsStr::from_bytes(path.to_bytes()));
    let prepare = |cache_file: CacheFile| {
        let metadata = CacheMetadata::decode(&cache_file.metadata)?;
        metadata.load_libraries(julia)?;
        let graph = metadata.graph.map(|id| Trailer::open(file, id)).transpose()?;
        anyhow::Ok((graph, cache_file.restore_checksum(path)?, cache_file))
    };
    let prepared = match CacheFile::read(file).map_or_else(
        || check_file_without_metadata(file).map(|()| None),
        |cache_file| prepare(cache_file).map(Some),
    ) {
        Ok(prepared) => prepared,
        Err(reason) => {
            return julia
                .disable_gc()
                .create_exception("ErrorException", &format!("{} is stale: {reason:#}", file.display()));
        }
    };
    let result = match &prepared {
        Some((graph, loadable_path, _)) => {
            julia_loader(&loadable_path.path, graph.is_some() && julia.capabilities.needs_complete_info)
        }
        None => julia_loader(path, false),
    }?;
    let _root = Root::new(julia, result);
    let Some(loaded) = Loaded::from_result(&julia.disable_gc(), result) else { return Ok(result) };
    if let Some((graph, loadable_path, cache_file)) = prepared {
        drop(loadable_path);
        types::restore(julia, loaded.root_module)?;
        let context = || format!("cannot restore the foreign objects of {}", loaded.root_module.name());
        if let Some(graph) = graph {
            instances::restore_package(&julia.disable_gc(), &loaded, &cache_file, graph.bytes())
                .with_context(context)?;
        }
    }
    code::after_loading(&julia.disable_gc(), loaded.root_module, result)?;
    Ok(result)
}

/// Restores the records of the images that were loaded before installation, including the system image.
pub fn restore_loaded_images(gc: &GcDisableGuard) -> Result<()> {
    gc.loaded_modules()?.into_iter().try_for_each(|root_module| types::restore(gc.julia, root_module))?;
    code::after_installing(gc)
}
