//! Notifies the Julia package of each foreign type, so that it can add methods for the type.

use crate::host::{Datatype, Julia, Output, Root, Value};
use anyhow::Result;
use once_cell::sync::OnceCell;
use std::sync::atomic::{AtomicBool, Ordering};

static OBSERVER: OnceCell<Root> = OnceCell::new();

/// Sets the function that is called with each type, unless its image records an earlier notification.
pub fn set_observer(julia: Julia, function: Value) -> Result<()> {
    OBSERVER.set(Root::new(julia, function)).ok();
    notify_new_types(julia)
}

/// Lets the optimizer accept foreign constants, and calls the observer with each type that it has not received.
pub fn notify_new_types(julia: Julia) -> Result<()> {
    if !super::REGISTRY.lock().entries.is_empty() {
        julia.allow_foreign_constants();
    }
    let Some(observer) = OBSERVER.get() else { return Ok(()) };
    let get_unnotified = |entry: &super::Entry| (!entry.is_notified).then_some(entry.datatype);
    let types: Vec<_> = super::REGISTRY.lock().entries.iter().filter_map(get_unnotified).collect();
    let mut new_types = types.into_iter().filter(|&datatype| super::mark_notified(datatype));
    new_types.try_for_each(|datatype| {
        julia.disable_gc().call_with_gc_enabled(observer.get(), &[datatype.value()]).map(drop)
    })
}

/// Lets the Julia package precompile its save and load methods into the image of the provider of `datatype`.
pub fn notify_description(julia: Julia, datatype: Datatype) {
    static SENT: AtomicBool = AtomicBool::new(false);
    let is_provider = julia.output() == Some(Output::Package) && !datatype.value().in_image();
    if let Some(observer) = OBSERVER.get().filter(|_| is_provider && !SENT.swap(true, Ordering::Relaxed)) {
        // An error is harmless: the methods are then compiled on their first call.
        julia.disable_gc().call_with_gc_enabled(observer.get(), &[julia.nothing()]).ok();
    }
}
