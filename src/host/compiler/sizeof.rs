//! Lets 1.12 compile a function that returns a foreign constant.
//!
//! `count_const_size` calls `sizeof` on a constant's type to decide whether to inline it, which throws for a foreign
//! type. The hook returns a large size to that call site only. Other callers still get the exception.

use crate::host::image::placeholder;
use crate::host::layout;
use crate::host::sys::*;
use crate::host::{Julia, Module, Value};
use crate::os::cpu::with_return_address;
use crate::os::patch::redirect;
use anyhow::{Context, Result};
use parking_lot::Mutex;
use std::cell::Cell;

/// Each return address of a call with a foreign type, and whether it is the compiler's call site.
static CALLERS: Mutex<Vec<(usize, bool)>> = Mutex::new(Vec::new());

thread_local! {
    /// Set during [`find_compiler_call_site`]: the return address of the latest call.
    static PROBE_CALLER: Cell<Option<usize>> = const { Cell::new(None) };
}

with_return_address!(sizeof(function: Option<Value>, arguments: *const Value, count: u32) -> Value => sizeof_with_caller, "rcx");

unsafe extern "C" fn sizeof_with_caller(
    function: Option<Value>,
    arguments: *const Value,
    count: u32,
    caller: usize,
) -> Value {
    // SAFETY: the arguments are the builtin's own, and this frame owns nothing when that throws.
    unsafe {
        if count == 1
            && (*arguments).as_foreign_type().is_some()
            && let Ok(Some(size)) =
                std::panic::catch_unwind(|| get_size_for_compiler(caller).ok().flatten()).map_err(drop)
        {
            return size;
        }
        SIZEOF.original()(function, arguments, count)
    }
}

fn get_size_for_compiler(caller: usize) -> Result<Option<Value>> {
    let julia = Julia::current()?;
    let known = CALLERS.lock().iter().find(|known| known.0 == caller).map(|known| known.1);
    let is_compiler = if PROBE_CALLER.get().is_some() {
        PROBE_CALLER.set(Some(caller));
        true
    } else if let Some(known) = known {
        known
    } else {
        let is_compiler = find_compiler_call_site(julia)? == Some(caller);
        CALLERS.lock().push((caller, is_compiler));
        is_compiler
    };
    is_compiler.then(|| julia.disable_gc().box_int64(1 << 20)).transpose()
}

/// Calls `count_const_size` with a foreign object, in the caller's world, to get its return address in `sizeof`.
fn find_compiler_call_site(julia: Julia) -> Result<Option<usize>> {
    let gc = &julia.disable_gc();
    let compiler = Module::try_from_value(julia.any_type().module().require(gc, "Compiler")?)?;
    let function = compiler.require(gc, "count_const_size")?;
    let (datatype, mut constant) =
        (placeholder::unregistered_type(gc, "Probe", julia.main_module())?, [None]);
    gc.create_handler().allocate(datatype, 8, &mut constant)?;
    let arguments = [constant[0].context("nothing was allocated")?, julia.true_value()];
    let world = julia.task_field::<usize>(layout::TASK_WORLD);
    // SAFETY: the task is running, so it is alive.
    let own_world = unsafe { *world };
    PROBE_CALLER.set(Some(0));
    // SAFETY: GC is disabled, and `catch` restores the world.
    let result = unsafe {
        julia.catch(|| {
            *world = own_world;
            ijl_apply_generic(function, arguments.as_ptr(), 2)
        })
    };
    let caller = PROBE_CALLER.take();
    result.map(|_| caller)
}

impl Julia {
    /// Applies the hook. If `jl_f_sizeof` cannot be patched, the compiler behaves as on stock Julia.
    pub fn allow_foreign_constants(self) {
        static PATCHED: std::sync::Once = std::sync::Once::new();
        if self.capabilities.measures_constant_types && !PATCHED.is_completed() {
            // The symbol is resolved outside the lock, which a library's constructor may need.
            let detour = SIZEOF.plan_detour(sizeof);
            PATCHED.call_once(|| drop(detour.and_then(|detour| redirect(&[detour]))));
        }
    }
}
