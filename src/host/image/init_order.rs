//! The list of modules whose `__init__` a system image runs when it starts.

use crate::host::sys::*;
use crate::host::{GcDisableGuard, Module, Value, Vector, layout};
use crate::os::patch;
use anyhow::{Context, Result};

/// Julia's `jl_module_init_order`. Valid only while the image writer runs.
#[derive(Clone, Copy)]
pub struct InitOrder(Vector);

impl InitOrder {
    /// Finds the list. `last` is the module that was evaluated last, and has an `__init__`.
    ///
    /// Julia does not export the variable. `jl_init_restored_module` assigns it if it is null, so this decodes that
    /// store, and verifies the variable's value.
    pub fn ending_with(gc: &GcDisableGuard, last: Module) -> Result<Self> {
        // SAFETY: the symbol is a function.
        let variables = unsafe { patch::find_stored_globals(ijl_init_restored_module() as usize) };
        // SAFETY: those functions assign only Julia objects to globals.
        let values =
            variables.into_iter().filter_map(|variable| unsafe { (variable as *const Option<Value>).read() });
        let mut vectors = values.filter_map(|value| Vector::try_from_value(value).ok());
        let list = vectors.find(|vector| vector.to_vec(gc).last() == Some(&last.value()));
        list.map(Self).context("cannot find jl_module_init_order")
    }

    pub fn modules(self, gc: &GcDisableGuard) -> Vec<Module> {
        self.0.to_vec(gc).into_iter().filter_map(Module::from_value).collect()
    }

    /// Replaces the list. A module can be in it more than once.
    pub fn set(self, gc: &GcDisableGuard, modules: &[Module]) -> Result<()> {
        self.0.clear(gc)?;
        self.0.append(gc, modules.iter().map(|module| Some(module.value())))
    }
}

/// Every module that this process has evaluated, in order of completion.
///
/// Julia passes that list to the writer only for a package. For a system image it is the first of the two roots in the
/// GC frame of the writer's caller, so call this on entry to the writer.
pub fn completed_modules(gc: &GcDisableGuard) -> Result<Vec<Module>> {
    // SAFETY: the task's innermost GC frame is live, and a `JL_GC_PUSH2` frame holds the addresses of variables.
    let list = unsafe {
        let frame = gc.task_field::<*const usize>(0).read();
        let is_expected = frame.as_ref() == Some(&layout::FRAME_OF_TWO_VARIABLES);
        is_expected
            .then(|| frame.byte_add(layout::FRAME_ROOTS).cast::<*const Option<Value>>().read().read())
            .flatten()
    };
    let list = Vector::try_from_value(list.context("the writer's caller has no worklist root")?)?;
    list.to_vec(gc).into_iter().map(Module::try_from_value).collect()
}
