//! Adds a package's libraries to its `include_dependency` list, so that `Pkg.precompile` detects a rebuild.
//!
//! The library's loader rejects such a cache anyway, but Pkg decides without loading. Julia treats a moved
//! dependency as changed, so only libraries that move with their package or its depot are tracked.

use crate::host::{GcDisableGuard, Module};
use anyhow::Result;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// The directory of the package or extension whose entry file is `source`.
fn find_package_directory(source: &Path) -> Option<PathBuf> {
    let is_source_directory = |directory: &&Path| directory.ends_with("src") || directory.ends_with("ext");
    source.ancestors().take(3).find(is_source_directory).unwrap_or(source).parent()?.canonicalize().ok()
}

/// The path under which Julia should track `library`, if it should.
fn get_tracked_path(library: &Path, package: &Path) -> Option<PathBuf> {
    let real = library.parent()?.canonicalize().ok()?.join(library.file_name()?);
    let is_own = real.starts_with(package) || real.iter().any(|directory| directory == "scratchspaces");
    // Julia removes `..` without resolving symlinks. Other paths are kept, so that it can identify their depot.
    let has_dots = library.components().any(|component| component == Component::ParentDir);
    (is_own && real.is_file()).then(|| if has_dots { real } else { library.into() })
}

pub fn track<'a>(
    gc: &GcDisableGuard,
    root_module: Module,
    libraries: impl Iterator<Item = &'a Path>,
) -> Result<()> {
    let source = gc.call_base("pathof", &[root_module.value()])?;
    let source = source.string_bytes().map(|bytes| Path::new(OsStr::from_bytes(bytes)));
    let Some(package) = source.and_then(find_package_directory) else { return Ok(()) };
    for path in libraries.filter_map(|library| get_tracked_path(library, &package)) {
        gc.call_base("include_dependency", &[gc.string(path.as_os_str().as_bytes())?])?;
    }
    Ok(())
}
