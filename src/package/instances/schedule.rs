//! Schedules when a system image restores each foreign object: after its provider's `__init__`, and as late as the
//! first package that references it allows, since any package in between may register something that it needs.
//!
//! A *position* is an index in the module init order: the number of modules that have been initialized.

use super::scope::ImageScope;
use crate::graph::Saver;
use crate::host::{Datatype, GcDisableGuard, Module, Value};
use crate::package::startup::Startup;
use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

pub struct InitSchedule<'a> {
    startup: &'a Startup,
    /// For each foreign object that a global or a method reaches: the position of the first package that reaches it.
    first_uses: FxHashMap<Value, usize>,
    /// The position after each type's provider.
    providers: FxHashMap<Datatype, usize>,
    /// The position of each init phase after phase 0.
    phase_positions: Vec<usize>,
}

impl<'a> InitSchedule<'a> {
    pub fn new(startup: &'a Startup) -> Self {
        Self {
            startup,
            first_uses: FxHashMap::default(),
            providers: FxHashMap::default(),
            phase_positions: Vec::new(),
        }
    }

    /// Finds the first package that reaches each foreign object. `code_constants` are grouped by module.
    pub fn find_referring_packages(
        &mut self,
        scope: &ImageScope,
        code_constants: &[(Option<Module>, Vec<Value>)],
    ) -> Result<()> {
        let mut roots = FxHashMap::<Module, Vec<Value>>::default();
        for (module, constants) in
            code_constants.iter().filter_map(|(module, constants)| Some(((*module)?, constants)))
        {
            roots.entry(module.get_module_path()[0]).or_default().extend(constants);
        }
        let mut seen = FxHashSet::default();
        for (package, position) in self.startup.packages() {
            let mut roots = roots.remove(&package).unwrap_or_default();
            roots.extend(Module::list_all_globals(scope.gc, &[package])?.into_iter().map(|(_, value)| value));
            self.first_uses.extend(
                scope.find_instances(roots, &mut seen).into_iter().map(|instance| (instance, position)),
            );
        }
        Ok(())
    }

    fn get_provider_position(&mut self, datatype: Datatype) -> usize {
        let is_provider = |package| package == datatype.module().get_module_path()[0];
        *self.providers.entry(datatype).or_insert_with(|| self.startup.get_position_after(is_provider))
    }

    pub fn get_earliest_position(&mut self, instance: Value) -> usize {
        self.get_provider_position(instance.datatype())
            .max(self.first_uses.get(&instance).copied().unwrap_or(0))
    }

    /// Schedules later segments at or after `position` in the module init order.
    pub fn defer_to_position(&mut self, position: usize) {
        if self.phase_positions.last().is_none_or(|&last| last < position) {
            self.phase_positions.push(position);
        }
    }

    /// Returns the init phase of the segment that `saver` has just saved.
    pub fn assign_phase(&mut self, saver: &Saver) -> usize {
        // If the system image was relocated, `StaticDataShim.__init__` locates the library.
        let mut position = self.startup.get_position_after(|package| package.name() == "StaticDataShim");
        if !saver.is_self_contained() {
            position = saver
                .get_kind_types()
                .iter()
                .flatten()
                .fold(position, |latest, &datatype| latest.max(self.get_provider_position(datatype)));
        }
        self.defer_to_position(position);
        self.phase_positions.len()
    }

    pub fn schedule(&self, gc: &GcDisableGuard) -> Result<()> {
        self.startup.schedule(gc, &self.phase_positions)
    }
}
