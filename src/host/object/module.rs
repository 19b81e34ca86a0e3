//! Julia modules and their bindings.

use crate::host::sys::*;
use crate::host::{GcDisableGuard, Value, Vector, layout};
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;

/// A live `Module`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Module(Value);

impl Module {
    pub fn from_value(value: Value) -> Option<Self> {
        (value.datatype() == jl_module_type()).then_some(Self(value))
    }

    pub fn try_from_value(value: Value) -> Result<Self> {
        let found = value.datatype();
        ensure!(found == jl_module_type(), "expected a Module, not a {}", found.name());
        Ok(Self(value))
    }

    pub fn value(self) -> Value {
        self.0
    }

    pub fn name(self) -> String {
        // SAFETY: a module starts with its name.
        unsafe { self.0.read::<Value>(layout::MODULE_NAME).get_symbol_text() }
    }

    /// `None` for a package, `Main`, `Core` and `Base`.
    pub fn parent(self) -> Option<Self> {
        // SAFETY: a module's parent is a module or null.
        let parent = unsafe { self.0.read::<Option<Self>>(layout::MODULE_PARENT) }?;
        let is_base = self.name() == "Base" && parent.name() == "Main";
        (parent != self && !is_base).then_some(parent)
    }

    /// The module path, from the root module to this module.
    pub fn get_module_path(self) -> Vec<Self> {
        let mut path: Vec<_> = std::iter::successors(Some(self), |module| module.parent()).collect();
        path.reverse();
        path
    }

    /// The UUID of a package's root module.
    pub fn uuid(self) -> Option<u128> {
        // SAFETY: it reads a field.
        let Uuid { high, low } = unsafe { ijl_module_uuid(self) };
        Some(u128::from(high) << 64 | u128::from(low)).filter(|&uuid| uuid != 0)
    }

    /// The value of a global. Asking for one that does not exist creates no binding.
    pub fn get(self, gc: &GcDisableGuard, name: &str) -> Result<Option<Value>> {
        let name = gc.symbol(name)?;
        // SAFETY: the module is alive, symbols are permanent, and no frame has a destructor.
        unsafe { gc.catch(|| jl_get_module_binding(self, name, 0).and_then(|_| ijl_get_global(self, name))) }
    }

    /// The value of a global, which may be an imported one.
    pub fn require(self, gc: &GcDisableGuard, name: &str) -> Result<Value> {
        let symbol = gc.symbol(name)?;
        // SAFETY: as in `get`.
        let value = unsafe { gc.catch(|| ijl_get_global(self, symbol)) }?;
        value.with_context(|| format!("{}.{name} is not defined", self.name()))
    }

    /// Defines a constant under a name that the module has never used.
    pub fn define(self, gc: &GcDisableGuard, name: &str, value: Value) -> Result<()> {
        let name = gc.symbol(name)?;
        // SAFETY: `value` is alive, and no frame has a destructor.
        unsafe { gc.catch(|| ijl_set_const(self, name, value)) }
    }

    /// The module's own globals that have a value.
    pub fn globals(self, gc: &GcDisableGuard) -> Result<Vec<(String, Value)>> {
        // SAFETY: it returns a `Vector{Symbol}`, and no frame has a destructor.
        let names = unsafe { gc.catch(|| Vector::assume(ijl_module_names(self, 1, 0, 0))) }?;
        let mut globals = Vec::new();
        for name in names.to_vec(gc) {
            // SAFETY: as in `get`. Reading a deprecated binding would print a warning.
            let value = unsafe {
                gc.catch(|| {
                    if ijl_is_binding_deprecated(self, name) == 0 { ijl_get_global(self, name) } else { None }
                })
            }?;
            // SAFETY: it is a symbol.
            globals.extend(value.map(|value| (unsafe { name.get_symbol_text() }, value)));
        }
        Ok(globals)
    }

    /// The globals of these modules and of all that they contain, with qualified names.
    pub fn list_all_globals(gc: &GcDisableGuard, modules: &[Self]) -> Result<Vec<(String, Value)>> {
        let mut seen: HashSet<_> = modules.iter().copied().collect();
        let (mut worklist, mut all) = (modules.to_vec(), Vec::new());
        while let Some(module) = worklist.pop() {
            let path: String = module.get_module_path().iter().map(|module| module.name() + ".").collect();
            for (name, value) in module.globals(gc)? {
                let child = Self::from_value(value).filter(|child| child.parent() == Some(module));
                worklist.extend(child.filter(|&child| seen.insert(child)));
                all.push((path.clone() + &name, value));
            }
        }
        Ok(all)
    }
}

impl GcDisableGuard {
    /// A global that is visible in `Base`.
    pub fn base(&self, name: &str) -> Result<Value> {
        self.base_module().require(self, name)
    }

    /// The root modules of the process, in the order in which they were loaded.
    pub fn loaded_modules(&self) -> Result<Vec<Module>> {
        // SAFETY: it is a `Vector{Module}`.
        let modules = unsafe { Vector::assume(self.base("loaded_modules_order")?) };
        modules.to_vec(self).into_iter().map(Module::try_from_value).collect()
    }
}
