//! Enumerates code instances through every method table of the process.

use crate::host::compiler::{CodeInstance, MethodInstance, MethodTable};
use crate::host::{GcDisableGuard, Module};
use anyhow::Result;
use rustc_hash::FxHashSet;

/// The overlay tables of the loaded packages, of `Main`, and of `extra_modules`.
pub fn find_overlay_tables(gc: &GcDisableGuard, extra_modules: &[Module]) -> Result<Vec<MethodTable>> {
    let modules = [&gc.loaded_modules()?, &[gc.main_module()][..], extra_modules].concat();
    Ok(MethodTable::find_overlay_tables(gc, &modules))
}

/// The code instances that satisfy `include` and are cached, or reachable through the edges of those, such as
/// results of constant propagation. `extra_modules` is as for [`find_overlay_tables`].
pub fn find_cached_instances(
    gc: &GcDisableGuard,
    extra_modules: &[Module],
    include: impl Fn(CodeInstance) -> bool,
) -> Result<Vec<CodeInstance>> {
    let tables = find_overlay_tables(gc, extra_modules)?.into_iter().chain([MethodTable::global(gc)]);
    let methods = tables.flat_map(|table| table.methods(gc));
    let cached = methods.flat_map(|method| method.specializations(gc)).flat_map(MethodInstance::cache);
    let mut seen = FxHashSet::default();
    let mut found = Vec::from_iter(cached.filter(|&instance| include(instance) && seen.insert(instance)));
    let mut next = 0;
    while let Some(&caller) = found.get(next) {
        found.extend(caller.callees(gc).filter(|&callee| include(callee) && seen.insert(callee)));
        next += 1;
    }
    Ok(found)
}
