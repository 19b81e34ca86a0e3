//! The token that a thread needs in order to call Julia.

use crate::host::layout;
use crate::host::sys::*;
use crate::host::version::{Capabilities, get_capabilities, is_present};
use anyhow::{Result, bail, ensure};
use std::ffi::c_void;
use std::ptr::NonNull;

/// Whether `jl_init` has run.
pub fn is_initialized() -> bool {
    // SAFETY: it reads one global.
    is_present() && unsafe { ijl_is_initialized() } != 0
}

pub fn require_initialized() -> Result<()> {
    ensure!(is_present(), "this process has not loaded Julia: load libjulia and call jl_init first");
    ensure!(is_initialized(), "Julia is not initialised: call jl_init first");
    Ok(())
}

/// Proof that the current thread runs a task of an initialized, supported Julia.
///
/// It belongs to that task, so it is neither `Send` nor kept past the call into the library.
#[derive(Clone, Copy)]
pub struct Julia {
    /// The address of the task's `gcstack` field. The offsets of other task fields are relative to it.
    gcstack: NonNull<u8>,
    pub capabilities: &'static Capabilities,
}

/// The kind of image that a process was started to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Package,
    System,
}

impl Julia {
    pub fn current() -> Result<Self> {
        Ok(Self { gcstack: Self::check_thread()?, capabilities: get_capabilities()? })
    }

    /// Checks that Julia is initialized and has adopted this thread, whatever its version. Returns `pgcstack`.
    pub fn check_thread() -> Result<NonNull<u8>> {
        require_initialized()?;
        // SAFETY: it reads a thread-local, which is null on threads that Julia has not adopted.
        match unsafe { ijl_get_pgcstack() } {
            Some(gcstack) => Ok(gcstack),
            None => bail!("Julia does not know this thread: call jl_adopt_thread on it first"),
        }
    }

    pub fn output(self) -> Option<Output> {
        // SAFETY: both read the options, which are fixed once Julia is initialized.
        let (writes, incremental) = unsafe {
            let incremental = jl_options().add(self.capabilities.offsets.option_incremental);
            (ijl_generating_output() != 0, incremental.read() != 0)
        };
        writes.then_some(if incremental { Output::Package } else { Output::System })
    }

    /// Fails in a GC-safe region, where a concurrent collection could free the objects in use.
    pub fn check_gc_unsafe_state(self) -> Result<()> {
        // SAFETY: only this thread changes its state.
        let state = unsafe { self.thread_state().byte_add(layout::THREAD_GC_STATE).cast::<u8>().read() };
        ensure!(state == 0, "this thread is in a GC-safe region: call jl_gc_unsafe_enter on it first");
        Ok(())
    }

    pub(super) fn task(self) -> *mut c_void {
        self.gcstack.as_ptr().wrapping_sub(self.capabilities.offsets.task_gcstack).cast()
    }

    pub(super) fn task_field<T>(self, offset: usize) -> *mut T {
        self.gcstack.as_ptr().wrapping_add(offset).cast()
    }

    /// The `jl_ptls_t` of the thread that runs the task now.
    #[inline]
    pub(super) fn thread_state(self) -> *mut c_void {
        // SAFETY: the task is running, so it is alive.
        unsafe { self.task_field::<*mut c_void>(layout::TASK_THREAD).read() }
    }
}
