//! The image that this process is writing.

use crate::host::{Datatype, GcDisableGuard, Module, Value, Vector};
use anyhow::Result;

#[derive(Clone)]
pub enum Image {
    /// A package, with its modules. The root module is last.
    Package(Vec<Module>),
    System,
}

impl Image {
    /// The image for the `worklist` argument of Julia's writer, which is null for a system image.
    pub fn of(gc: &GcDisableGuard, modules: Option<Value>) -> Result<Self> {
        let Some(modules) = modules else { return Ok(Self::System) };
        let modules = Vector::try_from_value(modules)?.to_vec(gc).into_iter();
        Ok(Self::Package(modules.map(Module::try_from_value).collect::<Result<_>>()?))
    }

    pub fn defines(&self, datatype: Datatype) -> bool {
        matches!(self, Self::System) || !datatype.module().value().in_image()
    }

    /// The module that holds the library's records.
    pub fn root_module(&self, gc: &GcDisableGuard) -> Module {
        match self {
            Self::Package(modules) => *modules.last().expect("a package has a module"),
            Self::System => gc.main_module(),
        }
    }

    /// The globals that the image defines, with qualified names.
    pub fn globals(&self, gc: &GcDisableGuard) -> Result<Vec<(String, Value)>> {
        match self {
            Self::Package(modules) => Module::list_all_globals(gc, modules),
            Self::System => Module::list_all_globals(gc, &gc.loaded_modules()?),
        }
    }
}
