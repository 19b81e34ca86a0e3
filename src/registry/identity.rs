//! The identity of a foreign type across processes.

use crate::host::Datatype;

/// A type's package, module path and name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeId {
    /// The package's UUID, if it has one.
    pub package: Option<u128>,
    /// The module path from the root module, then the type's name.
    pub path: Vec<String>,
}

impl TypeId {
    pub fn of(datatype: Datatype) -> Self {
        let modules = datatype.module().get_module_path();
        let path = modules.iter().map(|module| module.name()).chain([datatype.name()]).collect();
        Self { package: modules[0].uuid(), path }
    }
}

impl std::fmt::Display for TypeId {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.path.join("."))
    }
}
