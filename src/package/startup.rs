//! Makes a system image call the library when it starts, since no loader hook is installed by then.

use crate::host::{GcDisableGuard, InitOrder, Module, completed_modules};
use crate::os::library::Library;
use anyhow::{Context, Result};
use std::os::unix::ffi::OsStrExt;

const MODULE_PREFIX: &str = "##StaticDataShim#";

/// A hidden module of the system image that is being written. Each of its entries in the module init
/// order is an *init phase*. Phase 0 precedes every other module.
pub struct Startup {
    module: Module,
    order: InitOrder,
    /// The other modules, in init order.
    others: Vec<Module>,
    /// All evaluated modules, including those without an `__init__`, in order of completion.
    completed: Vec<Module>,
}

impl Startup {
    pub fn add(gc: &GcDisableGuard) -> Result<Self> {
        let completed = completed_modules(gc)?;
        let module = Module::try_from_value(gc.eval(gc.main_module(), include_str!("startup.jl"))?)?;
        let own = Library::own();
        let path = own.path().context("the library has no path")?;
        module.define(gc, "PATH", gc.string(path.as_os_str().as_bytes())?)?;
        module.define(gc, "SONAME", gc.string(&own.soname().unwrap_or_default())?)?;
        gc.call_base("precompile", &[module.require(gc, "__init__")?, gc.empty_tuple()])?;
        let order = InitOrder::ending_with(gc, module)?;
        // This also removes the startup module of the base system image.
        let mut others = order.modules(gc);
        others.retain(|other| !other.name().starts_with(MODULE_PREFIX));
        let startup = Self { module, order, others, completed };
        startup.schedule(gc, &[])?;
        Ok(startup)
    }

    /// The index in `others` after the last module whose root module satisfies `is_package`, or 0.
    pub fn get_position_after(&self, is_package: impl Fn(Module) -> bool) -> usize {
        self.others
            .iter()
            .rposition(|module| is_package(module.get_module_path()[0]))
            .map_or(0, |last| last + 1)
    }

    /// Each package that was evaluated for this image, in order, with the number of modules initialized before any
    /// code that can use it runs.
    pub fn packages(&self) -> Vec<(Module, usize)> {
        let (mut packages, mut init_count) = (Vec::<(Module, usize)>::new(), 0);
        for &module in &self.completed {
            let package = module.get_module_path()[0];
            let position = self.others.iter().position(|&other| other == module);
            if (position.is_some() || module == package)
                && packages.iter().all(|&(known, _)| known != package)
            {
                packages.push((package, position.unwrap_or(init_count)));
            }
            init_count = position.map_or(init_count, |position| position + 1);
        }
        packages
    }

    /// Inserts the module into the init order at index 0, and at each of the ascending `positions` in `others`.
    pub fn schedule(&self, gc: &GcDisableGuard, positions: &[usize]) -> Result<()> {
        let mut modules = self.others.clone();
        positions.iter().rev().chain(&[0]).for_each(|&position| modules.insert(position, self.module));
        self.order.set(gc, &modules)
    }
}
