//! Redirects an exported trampoline, by changing the pointer that it jumps through.

use super::Hook;
use super::code::find_trampoline_slot;
use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicUsize, Ordering};

/// A verified change of a trampoline's slot, not yet applied.
pub struct SlotChange {
    slot: &'static AtomicUsize,
    target: usize,
}

impl SlotChange {
    /// Verifies that the function `name` of the loaded `library` is a trampoline to `function`.
    pub fn plan<F: Copy>(library: &str, name: &CStr, function: &Hook<F>, hook: F) -> Result<Self> {
        let file = CString::new(library)?;
        // SAFETY: nothing is loaded, and the names are C strings.
        let trampoline = unsafe {
            let handle = libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            ensure!(!handle.is_null(), "{library} is not loaded");
            libc::dlsym(handle, name.as_ptr())
        };
        ensure!(!trampoline.is_null(), "{library} has no symbol {name:?}");
        // SAFETY: the symbol is a function.
        let slot = unsafe { find_trampoline_slot(trampoline as usize) }
            .with_context(|| format!("cannot patch {name:?}"))?;
        // SAFETY: the slot is an aligned, writable variable, and the library's handle is never closed.
        let slot = unsafe { AtomicUsize::from_ptr(slot as *mut usize) };
        ensure!(
            slot.load(Ordering::Relaxed) == function.address(),
            "another library has redirected {name:?}"
        );
        // SAFETY: `F` is a function pointer.
        Ok(Self { slot, target: unsafe { std::mem::transmute_copy(&hook) } })
    }

    pub fn apply(self) {
        UNDO_LOG.lock().push(Self { target: self.slot.swap(self.target, Ordering::AcqRel), ..self });
    }
}

static UNDO_LOG: Mutex<Vec<SlotChange>> = Mutex::new(Vec::new());

pub fn revert_all() {
    UNDO_LOG.lock().drain(..).for_each(|change| change.slot.store(change.target, Ordering::Release));
}
