//! The code instances that this process has created and may have to save.

use crate::host::compiler;
use crate::host::compiler::{CodeInstance, NewlyInferred};
use crate::host::{GcDisableGuard, Julia, Root, Value};
use anyhow::{Result, bail};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

/// Recorded on cache insertion, or on 1.10 on creation. `newly_inferred` omits those that were not pushed to it.
static OBSERVED: Mutex<Vec<Root>> = Mutex::new(Vec::new());
static RETAINED: Mutex<Vec<Root>> = Mutex::new(Vec::new());

fn push_root(list: &Mutex<Vec<Root>>, julia: Julia, instance: CodeInstance) {
    let root = Root::new(julia, instance.into());
    list.lock().push(root);
}

fn read_list(list: &Mutex<Vec<Root>>) -> Vec<CodeInstance> {
    list.lock().iter().filter_map(|root| CodeInstance::of(root.get())).collect()
}

pub fn record_instance(julia: Julia, instance: CodeInstance) {
    if !Value::from(instance).in_image() && instance.is_non_native(julia) {
        push_root(&OBSERVED, julia, instance);
    }
}

/// Marks the code instance `value` to be saved in the image that this process writes, if any.
pub fn retain(gc: &GcDisableGuard, value: Value) -> Result<()> {
    compiler::require_owners(gc, "retain")?;
    let Some(instance) = CodeInstance::of(value) else {
        bail!("parameter `instance`: expected a CodeInstance, not a {}", value.datatype().name())
    };
    let error = if instance.method().is_none() {
        Some("it is top-level code, which has no method".into())
    } else if !instance.is_valid() {
        Some(format!("it is valid only in the worlds {}", instance.world_range()))
    } else {
        instance.inferred().is_none().then(|| "its inference has not finished".into())
    };
    if let Some(error) = error {
        let name = compiler::format_value(gc, instance.method_instance())?;
        bail!("parameter `instance`: cannot retain the code of {name}: {error}");
    }
    if gc.output().is_some() {
        push_root(&RETAINED, gc.julia, instance);
        if instance.is_native() && !value.in_image() {
            NewlyInferred::request(gc, instance)?;
        }
    }
    Ok(())
}

pub fn get_retained() -> Vec<CodeInstance> {
    read_list(&RETAINED)
}

/// The new instances of non-native compilers, oldest first.
pub fn find_non_native(gc: &GcDisableGuard) -> Result<Vec<CodeInstance>> {
    let mut seen = FxHashSet::default();
    let mut instances = NewlyInferred::find(gc)?.instances(gc);
    instances.extend(read_list(&OBSERVED));
    instances.retain(|&new| new.is_non_native(gc.julia) && !Value::from(new).in_image() && seen.insert(new));
    Ok(instances)
}
