//! The lists of code that Julia's image writer takes, and that its loader returns.

use super::table::TypeMapEntry;
use super::{CodeInstance, Method};
use crate::host::field;
use crate::host::sys::*;
use crate::host::{Datatype, GcDisableGuard, Module, Value, Vector};
use anyhow::Result;
use rustc_hash::FxHashMap;

/// `newly_inferred`: the code inferred during precompilation, from which the writer selects what to save.
pub struct NewlyInferred(Vector);

/// Also on 1.10, except `request`.
impl NewlyInferred {
    pub fn find(gc: &GcDisableGuard) -> Result<Self> {
        let module = match gc.capabilities.has_code_owners {
            true => gc.base_module(),
            false => Module::try_from_value(gc.core_module().require(gc, "Compiler")?)?,
        };
        // SAFETY: it is a `Vector{CodeInstance}`.
        Ok(Self(unsafe { Vector::assume(module.require(gc, "newly_inferred")?) }))
    }

    pub fn instances(&self, gc: &GcDisableGuard) -> Vec<CodeInstance> {
        self.0.to_vec(gc).into_iter().filter_map(CodeInstance::of).collect()
    }

    /// GC must be disabled.
    pub fn replace(&self, gc: &GcDisableGuard, instances: &[CodeInstance]) -> Result<()> {
        self.0.clear(gc)?;
        self.0.extend(gc, &instances.iter().map(|instance| instance.0).collect::<Vec<_>>())
    }

    /// Whether the writer could save the code of this native instance of another image's method.
    pub fn is_relocatable(gc: &GcDisableGuard, instance: CodeInstance) -> bool {
        instance.inferred().is_some()
            && (gc.capabilities.has_code_owners || field!(instance, "relocatability").byte() != 0)
    }

    /// Tags a native `instance` as `precompile` would, so that its machine code is saved too.
    pub fn request(gc: &GcDisableGuard, instance: CodeInstance) -> Result<()> {
        // SAFETY: the instance is live, no frame has a destructor, and the switch is a counter.
        unsafe {
            jl_tag_newly_inferred_enable();
            let pushed = gc.catch(|| jl_push_newly_inferred(instance));
            jl_tag_newly_inferred_disable();
            pushed
        }
    }
}

/// Whether the type `value` refers to a type name that is in no loaded image. Also on 1.10.
pub fn contains_new_type(value: Value, known: &mut FxHashMap<Value, bool>) -> bool {
    if value.in_image() {
        return false;
    }
    if let Some(&answer) = known.get(&value) {
        return answer;
    }
    let kind = value.datatype().value();
    let parts = if let Some(datatype) = Datatype::from_value(value) {
        if !datatype.typename().in_image() {
            return true;
        }
        field!(value, "parameters").value().svec_items().unwrap_or_default().to_vec()
    } else if kind == jl_uniontype_type() {
        vec![field!(value, "a").get(), field!(value, "b").get()]
    } else if kind == jl_unionall_type() {
        vec![field!(value, "var").get(), field!(value, "body").get()]
    } else if kind == jl_tvar_type() {
        vec![field!(value, "lb").get(), field!(value, "ub").get()]
    } else if kind == jl_vararg_type() {
        vec![field!(value, "T").get(), field!(value, "N").get()]
    } else {
        vec![Some(kind)]
    };
    let answer = parts.into_iter().flatten().any(|part| contains_new_type(part, known));
    known.insert(value, answer);
    answer
}

/// The lists of code in the result of Julia's package image loader.
#[derive(Clone, Copy)]
pub struct RestoredImage {
    extensions: Vector,
    definitions: Vector,
}

impl RestoredImage {
    /// `None` on 1.10, and if the loader was called with `completeinfo`, as by tools that inspect a cache file.
    pub fn from_result(gc: &GcDisableGuard, result: Value) -> Option<Self> {
        let &[_, _, _, _, extensions, definitions] =
            result.svec_items().filter(|_| gc.capabilities.has_code_owners)?
        else {
            return None;
        };
        let vector = |list: Option<Value>| Vector::try_from_value(list?).ok();
        Some(Self { extensions: vector(extensions)?, definitions: vector(definitions)? })
    }

    /// The methods that the image adds to other images' overlay tables.
    pub fn overlays(self, gc: &GcDisableGuard) -> Vec<Method> {
        let entries = self.extensions.to_vec(gc).into_iter().filter_map(TypeMapEntry::of);
        entries.filter_map(TypeMapEntry::method).filter(|method| method.overlay_table().is_some()).collect()
    }

    /// The loader's `internal_methods`, which include all of the image's code instances.
    pub fn definitions(self) -> Vector {
        self.definitions
    }
}
