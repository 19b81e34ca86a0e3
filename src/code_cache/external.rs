//! Lists the new instances of other images' methods that a package keeps.

use super::graph::ReverseGraph;
use super::record::Role;
use super::selection::Selection;
use crate::host::GcDisableGuard;
use crate::host::compiler;
use crate::host::compiler::{CodeInstance, MethodInstance, NewlyInferred};
use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

fn is_external(gc: &GcDisableGuard, method_instance: MethodInstance) -> bool {
    method_instance.method().is_some_and(|method| method.module(gc).value().in_image())
}

/// Julia's rule for native code: `precompile` requested it, or the package's methods or types lead to it.
fn find_native_instances(gc: &GcDisableGuard) -> Result<Vec<CodeInstance>> {
    let mut instances = NewlyInferred::find(gc)?.instances(gc);
    instances.retain(|&new| {
        !new.is_non_native(gc.julia)
            && new.is_valid()
            && is_external(gc, new.method_instance())
            && NewlyInferred::is_relocatable(gc, new)
    });
    let mut worklist: Vec<_> = instances.iter().map(|instance| instance.method_instance()).collect();
    let (mut seen, mut new_types) = (FxHashSet::default(), FxHashMap::default());
    let (mut required, mut callees) = (Vec::new(), ReverseGraph::default());
    while let Some(callee) = worklist.pop() {
        if !seen.insert(callee) {
            continue;
        }
        let is_internal = callee.method().is_some() && !is_external(gc, callee);
        if is_internal
            || callee.is_precompiled(gc)
            || compiler::contains_new_type(callee.signature(), &mut new_types)
        {
            required.push(callee);
            continue;
        }
        for caller in callee.find_calling_method_instances(gc) {
            callees.add(callee, caller);
            worklist.push(caller);
        }
    }
    let required = callees.find_dependents(required);
    instances.retain(|instance| required.contains_key(&instance.method_instance()));
    Ok(instances)
}

/// The native code instances that Julia would keep, then those of `selection`, without duplicates.
pub fn instances(gc: &GcDisableGuard, selection: &Selection) -> Result<Vec<CodeInstance>> {
    let roots =
        selection.kept().filter(|selected| matches!(selected.entry.role, Role::Cached | Role::Retained));
    let mut instances = find_native_instances(gc)?;
    instances.extend(
        roots.map(|selected| selected.instance).filter(|root| is_external(gc, root.method_instance())),
    );
    let mut seen = FxHashSet::default();
    instances.retain(|&instance| seen.insert(instance));
    Ok(instances)
}
