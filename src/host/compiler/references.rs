//! The objects that Julia's writer would save along with an object.

use super::{Binding, CodeInstance, Method, MethodInstance};
use crate::host::field;
use crate::host::sys::*;
use crate::host::{GcDisableGuard, Module, Value, layout};

/// The elements in the current `Memory` of a `Vector{Any}` that another thread may be resizing.
pub(super) fn elements(vector: Value) -> impl Iterator<Item = Value> {
    // SAFETY: a vector refers to its `Memory`, whose length and address never change.
    let (length, items): (usize, *const Option<Value>) = unsafe {
        let memory: Value = vector.read(layout::ARRAY_MEMORY);
        (memory.read(0), memory.read(layout::MEMORY_ITEMS))
    };
    // SAFETY: the storage has that many references, and those not in use are null.
    (0..length).filter_map(move |index| unsafe { items.add(index).read_volatile() })
}

/// An item that a package image would have to contain.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ImageItem {
    Object(Value),
    /// A method's `roots`, which its compressed code refers to. The writer saves all new ones, or none.
    Roots(Method),
}

/// Whether the module is neither from an image nor part of the package, such as an anonymous one.
fn is_detached(module: Module) -> bool {
    !module.value().in_image() && module.get_module_path()[0].value().in_image()
}

impl ImageItem {
    /// The name for error messages.
    pub fn name(self) -> String {
        match self {
            Self::Object(object) => object.datatype().name(),
            Self::Roots(_) => "the constants of its method".into(),
        }
    }

    /// The new items that the writer saves along with this one, or a description if it is not serializable. Does
    /// not traverse a foreign object.
    pub fn find_children(self, gc: &GcDisableGuard) -> Result<Vec<Self>, String> {
        let mut found = Vec::new();
        let mut roots = None;
        match self {
            Self::Roots(method) => found.extend(method.roots().into_iter().flat_map(elements)),
            Self::Object(object) => {
                push_children(gc, object, &mut found)?;
                let instance = CodeInstance::of(object);
                let has_text = |instance: &CodeInstance| {
                    instance.inferred().is_some_and(|code| code.string_bytes().is_some())
                };
                roots = instance.filter(has_text).and_then(CodeInstance::method).map(Self::Roots);
            }
        }
        found.retain(|object| !object.in_image() && !object.is_symbol());
        Ok(found.into_iter().map(Self::Object).chain(roots).collect())
    }
}

fn push_children(gc: &GcDisableGuard, object: Value, found: &mut Vec<Value>) -> Result<(), String> {
    let kind = object.datatype().value();
    let defined_in = |module: Module, kind_name: &str| match module.value().in_image() {
        true => Err(format!(
            "a {kind_name} that was added to {}, which is not saved with the package",
            module.name()
        )),
        false => Ok(module.value()),
    };
    found.push(kind);
    if kind == jl_task_type() {
        if gc.base("roottask").ok() != Some(object) {
            return Err("a Task".into());
        }
    } else if let Some(module) = Module::from_value(object) {
        // The package's own modules are saved in any case.
        if is_detached(module) {
            Binding::all_of(gc, module).into_iter().for_each(|binding| found.push(binding.0));
        }
    } else if let Some(binding) = Binding::of(object) {
        if is_detached(binding.module(gc)) {
            found.push(binding.name());
            found.extend(
                [field!(binding, "value").get(), field!(binding, "partitions").get()].into_iter().flatten(),
            );
        }
    } else if let Some(method) = Method::of(object) {
        found.push(defined_in(method.module(gc), "method")?);
    } else if kind == jl_typename_type() {
        found.push(defined_in(field!(object, "module").module(), "type")?);
    } else if let Some(method_instance) = MethodInstance::of(object) {
        found.extend([
            field!(object, "def").value(),
            method_instance.signature(),
            field!(object, "sparam_vals").value(),
        ]);
    } else {
        // The writer does not follow `next`, which links the method instance's cache.
        let next = CodeInstance::of(object).map(|instance| field!(instance, "next").address());
        object.for_each_reference(gc, |slot, child| found.extend((Some(slot) != next).then_some(child)));
    }
    Ok(())
}
