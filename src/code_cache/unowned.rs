//! Keeps non-native code instances out of the native cache on Julia 1.10, where they have no owner.
//!
//! Only absence from that cache identifies them, and the loader inserts every valid code instance. No redefinition
//! would invalidate an uncached one, so it is saved as invalid.

use super::candidates;
use crate::host::compiler::{CodeInstance, DataScanner, NewlyInferred, WorldRange};
use crate::host::{GcDisableGuard, Module};
use anyhow::Result;

/// Also searches the globals of `modules`, for code instances that were created before installation. Does nothing
/// on a Julia with owners.
pub fn exclude_non_native(gc: &GcDisableGuard, modules: &[Module]) -> Result<()> {
    if gc.capabilities.has_code_owners {
        return Ok(());
    }
    let globals = Module::list_all_globals(gc, modules)?.into_iter().map(|(_, value)| value);
    let reachable = DataScanner::default().find_reachable(gc, globals, |object| !object.in_image());
    let mut non_native = candidates::find_non_native(gc)?;
    non_native.extend(
        reachable
            .into_iter()
            .filter_map(CodeInstance::of)
            .filter(|instance| instance.is_non_native(gc.julia)),
    );
    if non_native.is_empty() {
        return Ok(());
    }
    non_native.iter().for_each(|instance| instance.set_world_range(WorldRange::EMPTY));
    let list = NewlyInferred::find(gc)?;
    let mut native = list.instances(gc);
    native.retain(|instance| !instance.is_non_native(gc.julia));
    list.replace(gc, &native)
}
