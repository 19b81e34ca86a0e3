//! The constants of the methods and code instances that Julia's writer reaches.

use crate::host::field;
use crate::host::sys::*;
use crate::host::{GcDisableGuard, Module, Value, Vector};

/// Whether [`Value::list_code_constants`] applies to the instances of `datatype`.
pub(super) fn is_code_type(datatype: Value) -> bool {
    [jl_method_type().value(), jl_code_instance_type().value()].contains(&datatype)
}

impl Value {
    /// The constants of a `Method` with its module, or the constant result of a `CodeInstance` with that of its method.
    pub fn list_code_constants(self, gc: &GcDisableGuard) -> (Option<Module>, Vec<Value>) {
        let (method, constants) = if self.datatype() == gc.method_type() {
            let roots = field!(self, "roots").get().and_then(|roots| Vector::try_from_value(roots).ok());
            (Some(self), roots.map_or(Vec::new(), |roots| roots.to_vec(gc)))
        } else {
            let Some(result) = field!(self, "rettype_const").get() else { return (None, Vec::new()) };
            (field!(self, "def").get().and_then(|instance| field!(instance, "def").get()), vec![result])
        };
        let method = method.filter(|method| method.datatype() == gc.method_type());
        (method.and_then(|method| Module::from_value(field!(method, "module").get()?)), constants)
    }
}
