//! Per-instance overrides: names and opt-outs.

use crate::host::{Datatype, Julia, Root, Value};
use anyhow::{Result, ensure};
use once_cell::sync::Lazy;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A snapshot of the overrides of one type's instances, so that a save needs no lock.
#[derive(Default)]
pub struct InstanceOverrides {
    pub names: Arc<FxHashMap<Value, String>>,
    /// Each with its reason, and a root so that its address is not reused.
    pub opted_out: FxHashMap<Value, (String, Root)>,
}

struct Named {
    object: Value,
    /// Whether the object was restored from an image, which therefore references it.
    from_image: bool,
}

#[derive(Default)]
struct Instances {
    by_name: FxHashMap<String, Named>,
    names: Arc<FxHashMap<Value, String>>,
    /// Weak references, with the reasons.
    opted_out: Vec<(Root, String)>,
}

// SAFETY: each named object has a permanent root.
unsafe impl Send for Instances {}

/// Keyed by the address of the type.
static INSTANCES: Lazy<Mutex<FxHashMap<usize, Instances>>> = Lazy::new(Mutex::default);

/// Names an instance among those of its type, and keeps it alive.
pub fn name(julia: Julia, object: Value, name: &str, from_image: bool) -> Result<()> {
    if !from_image {
        super::register_and_notify(julia, object.datatype());
    }
    let mut all = INSTANCES.lock();
    let instances = all.entry(object.datatype().value().address()).or_default();
    if let Some(old) = instances.by_name.get(name) {
        ensure!(
            old.object == object || !old.from_image,
            "the name {name:?} belongs to an object that was saved in its provider's own image: use that \
             object, or keep it out of the provider's constants"
        );
        ensure!(old.object == object, "the name {name:?} belongs to another object");
        return Ok(());
    }
    Root::add_permanent_root(julia, object);
    instances.by_name.insert(name.into(), Named { object, from_image });
    Arc::make_mut(&mut instances.names).entry(object).or_insert_with(|| name.into());
    Ok(())
}

pub fn named(datatype: Datatype, name: &str) -> Option<Value> {
    Some(INSTANCES.lock().get(&datatype.value().address())?.by_name.get(name)?.object)
}

fn get_target(julia: Julia, weak: &Root) -> Option<Value> {
    // SAFETY: `opt_out` stores only `WeakRef`s.
    Some(unsafe { weak.get().weak_target() }).filter(|&object| object != julia.nothing())
}

/// Refuses to save an instance, without keeping it alive.
pub fn opt_out(julia: Julia, object: Value, reason: &str) -> Result<()> {
    super::register_and_notify(julia, object.datatype());
    let weak = Root::new(julia, julia.disable_gc().weak(object)?);
    let mut all = INSTANCES.lock();
    let list = &mut all.entry(object.datatype().value().address()).or_default().opted_out;
    if list.len() == list.capacity() {
        list.retain(|(weak, _)| get_target(julia, weak).is_some());
        list.reserve(list.len());
    }
    list.push((weak, reason.into()));
    Ok(())
}

pub fn get_overrides(julia: Julia, datatype: Datatype) -> InstanceOverrides {
    INSTANCES.lock().get(&datatype.value().address()).map_or_else(InstanceOverrides::default, |instances| {
        let root_if_alive = |(weak, reason): &(Root, String)| {
            get_target(julia, weak).map(|object| (object, (reason.clone(), Root::new(julia, object))))
        };
        InstanceOverrides {
            names: instances.names.clone(),
            opted_out: instances.opted_out.iter().filter_map(root_if_alive).collect(),
        }
    })
}
