//! Calls back from inside Julia's image writer, when it stops running Julia code and starts to serialize.

use crate::host::sys::*;
use crate::os::cpu::with_return_address;
use crate::os::patch::{Detour, redirect};
use anyhow::{Result, ensure};
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

static WRITER_ADDRESSES: OnceLock<Range<usize>> = OnceLock::new();
/// Points to the `on_serializing` argument of [`run_writer`] until that is called.
static ON_SERIALIZING: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

with_return_address!(enable_finalizers(task: *mut c_void, on: c_int) => enable_finalizers_with_caller, "rdx");

unsafe extern "C" fn enable_finalizers_with_caller(task: *mut c_void, on: c_int, caller: usize) {
    // SAFETY: the arguments are the caller's.
    unsafe { ENABLE_FINALIZERS.original()(task, on) };
    if !WRITER_ADDRESSES.get().is_some_and(|addresses| addresses.contains(&caller)) {
        return;
    }
    if on != 0 {
        return crate::host::image::dry_run::exit_if_child();
    }
    // SAFETY: the caller is the writer, so the frame of `run_writer` is still live.
    let callback = unsafe { ON_SERIALIZING.swap(null_mut(), Relaxed).cast::<&mut dyn FnMut()>().as_mut() };
    if let Some(on_serializing) = callback {
        on_serializing();
    }
}

/// Verifies that the hook can be applied, which happens only once the writer runs.
pub fn plan_writer_detour() -> Result<Detour> {
    ENABLE_FINALIZERS.plan_detour(enable_finalizers)
}

/// Runs `writer`, which calls `jl_create_system_image`. `on_serializing` may call Julia, and must not unwind.
pub fn run_writer<T>(writer: impl FnOnce() -> T + Copy, mut on_serializing: &mut dyn FnMut()) -> Result<T> {
    let addresses = crate::os::library::get_function_range(CREATE_IMAGE.address());
    ensure!(WRITER_ADDRESSES.set(addresses).is_ok(), "a process can write only one image");
    redirect(&[plan_writer_detour()?])?;
    ON_SERIALIZING.store((&raw mut on_serializing).cast(), Relaxed);
    let result = writer();
    ON_SERIALIZING.store(null_mut(), Relaxed);
    Ok(result)
}
