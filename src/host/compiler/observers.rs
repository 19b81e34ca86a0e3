//! Hooks on the runtime functions that change what cached code depends on.
//!
//! Julia's exceptions unwind through the hooks, so they own nothing while the original function runs.

use super::{Binding, CodeInstance, Method, MethodInstance};
use crate::host::runtime::Output;
use crate::host::sys::*;
use crate::host::{GcDisableGuard, Julia, Value};
use crate::os::patch::redirect;
use anyhow::{Result, anyhow};
use once_cell::sync::OnceCell;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The callbacks. Each may run on any Julia thread, with Julia's locks held.
pub struct Observers {
    /// During precompilation, a code instance enters a cache, or on 1.10 is created. It is not rooted, and
    /// disabling GC would be a safepoint.
    pub instance_added: fn(Julia, CodeInstance),
    /// A method has been added to an overlay table, other than by loading an image.
    pub overlay_defined: fn(&GcDisableGuard, Method) -> Result<()>,
    /// A global is about to be defined or redefined.
    pub before_binding_change: fn(&GcDisableGuard, Binding) -> Result<()>,
    /// Julia is invalidating the backedges of a binding, or of an import of it. The world has not advanced yet.
    pub after_binding_change: fn(&GcDisableGuard, Binding) -> Result<()>,
}

static OBSERVERS: OnceCell<&'static Observers> = OnceCell::new();

fn notify(call: impl FnOnce(Julia, &Observers) -> Result<()>) {
    let (Some(observers), Ok(julia)) = (OBSERVERS.get(), Julia::current()) else { return };
    let outcome = catch_unwind(AssertUnwindSafe(|| call(julia, observers)));
    // An exception would leave Julia's definition incomplete, so the error is only printed.
    if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("internal error"))) {
        writeln!(std::io::stderr(), "staticdata-shim: cannot update the code cache: {error:#}").ok();
    }
}

fn notify_added(instance: CodeInstance) {
    notify(|julia, observers| {
        (observers.instance_added)(julia, instance);
        Ok(())
    })
}

unsafe extern "C" fn new_instance(
    a: Word,
    b: Word,
    c: Word,
    d: Word,
    e: Word,
    f: Word,
    g: Word,
    h: Word,
    i: Word,
    j: Word,
    k: Word,
) -> CodeInstance {
    // SAFETY: the arguments are the caller's.
    let instance = unsafe { NEW_INSTANCE.original()(a, b, c, d, e, f, g, h, i, j, k) };
    notify_added(instance);
    instance
}

unsafe extern "C" fn cache_insert(method_instance: MethodInstance, instance: CodeInstance) {
    notify_added(instance);
    // SAFETY: the arguments are the caller's.
    unsafe { CACHE_INSERT.original()(method_instance, instance) }
}

unsafe extern "C" fn table_insert(table: Value, method: Method, simple_signature: Word) {
    // SAFETY: the arguments are the caller's.
    unsafe { TABLE_INSERT.original()(table, method, simple_signature) };
    notify(|julia, observers| match method.overlay_table() {
        Some(_) => (observers.overlay_defined)(&julia.disable_gc(), method),
        None => Ok(()),
    })
}

unsafe extern "C" fn replace_binding(
    binding: Binding,
    old: Word,
    value: Word,
    kind: Word,
    world: Word,
) -> Word {
    // SAFETY: the new value is null or live. The caller need not have rooted it.
    let new = unsafe { Value::from_raw(value as *mut u8) };
    notify(|julia, observers| {
        let _root = new.map(|new| crate::host::Root::new(julia, new));
        (observers.before_binding_change)(&julia.disable_gc(), binding)
    });
    // SAFETY: the arguments are the caller's.
    unsafe { REPLACE_BINDING.original()(binding, old, value, kind, world) }
}

unsafe extern "C" fn binding_backedges_length(binding: Binding) -> usize {
    notify(|julia, observers| (observers.after_binding_change)(&julia.disable_gc(), binding));
    // SAFETY: the argument is the caller's.
    unsafe { BACKEDGES_LENGTH.original()(binding) }
}

/// Installs the hooks that call `observers` for the rest of the process. Later calls do nothing.
pub fn observe(julia: Julia, observers: &'static Observers) -> Result<()> {
    // Planning resolves symbols, so it is outside the lock, which a library's constructor may need.
    let mut detours = Vec::new();
    if julia.capabilities.has_code_owners {
        detours.push(TABLE_INSERT.plan_detour(table_insert));
        detours.push(REPLACE_BINDING.plan_detour(replace_binding));
        detours.push(BACKEDGES_LENGTH.plan_detour(binding_backedges_length));
    }
    if julia.output() == Some(Output::Package) {
        detours.push(match julia.capabilities.has_code_owners {
            true => CACHE_INSERT.plan_detour(cache_insert),
            false => NEW_INSTANCE.plan_detour(new_instance),
        });
    }
    let patch = || {
        let detours = detours.into_iter().collect::<Result<Vec<_>>>()?;
        if detours.is_empty() { Ok(()) } else { redirect(&detours) }
    };
    OBSERVERS.get_or_try_init(|| patch().map(|()| observers)).map(drop)
}
