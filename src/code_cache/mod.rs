//! Selects the non-native code instances that an image keeps, and revalidates them on load.

mod audit;
mod baseline;
mod bindings;
mod candidates;
mod enumerate;
mod external;
mod graph;
mod lookups;
mod overlays;
mod record;
mod restore;
mod save;
mod selection;
mod tables;
mod unowned;
mod unserializable;

pub use audit::{Dependency, Finding, audit};
pub use candidates::retain;
pub use overlays::set_overlay_table;
pub use record::{CodeRecord, InstanceEntry};
pub use restore::restore;
pub use save::{save_package, save_system_image};
pub use unowned::exclude_non_native;

use crate::host::GcDisableGuard;
use crate::host::compiler;
use crate::host::compiler::{CodeInstance, Observers, RestoredImage};
use anyhow::Result;
use selection::Selection;

static OBSERVERS: Observers = Observers {
    instance_added: candidates::record_instance,
    overlay_defined: |gc, method| overlays::invalidate_shadowed(gc, &[method]),
    before_binding_change: bindings::prepare_redefinition,
    after_binding_change: bindings::invalidate_uncached_instances,
};

/// Installs the observers, and accounts for the bindings that were redefined earlier.
pub fn install(gc: &GcDisableGuard) -> Result<()> {
    compiler::observe(gc.julia, &OBSERVERS)?;
    if compiler::has_replaced_image_binding(gc) {
        bindings::register_binding_backedges(gc)?;
    }
    Ok(())
}

/// Invalidates the loaded code that the overlays of `image` shadow.
pub fn before_restoring(gc: &GcDisableGuard, image: RestoredImage) -> Result<()> {
    overlays::invalidate_shadowed(gc, &image.overlays(gc))
}

/// Tracks the bindings that the code in `image` depends on, for every owner.
pub fn after_restoring(gc: &GcDisableGuard, image: RestoredImage) -> Result<()> {
    bindings::register_image(gc, image)
}

/// The new instances of other images' methods that the package would keep if it were written now.
pub fn compute_new_external_instances(gc: &GcDisableGuard) -> Result<Vec<CodeInstance>> {
    external::instances(gc, &Selection::compute(gc)?)
}
