//! A guard that disables GC, so that unrooted values stay alive.
//!
//! `jl_gc_enable` sets a per-thread flag and is a safepoint. So GC could stay disabled permanently if a callback yields
//! and its task migrates to another thread, or if an `InterruptException` unwinds past the guard. The guard therefore
//! makes its task sticky, and defers SIGINT.

use crate::host::Julia;
use crate::host::sys::*;
use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

thread_local! {
    /// The number of guards that this thread's tasks hold, and whether GC was enabled before the first.
    static GUARD_STATE: Cell<(usize, c_int)> = const { Cell::new((0, 0)) };
}

/// The number of threads that hold a guard. Incremented before GC is disabled, and decremented after it is enabled.
static DISABLING_THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub(in crate::host) fn is_disabled_on_any_thread() -> bool {
    DISABLING_THREAD_COUNT.load(Ordering::Relaxed) > 0
}

/// Whether a guard has caught an `InterruptException` that has yet to be raised again.
static HAS_DEFERRED_INTERRUPT: AtomicBool = AtomicBool::new(false);

/// Proof that no collection runs, so that unrooted values stay alive. Functions that need this take a guard.
pub struct GcDisableGuard {
    pub julia: Julia,
    was_sticky: bool,
}

impl std::ops::Deref for GcDisableGuard {
    type Target = Julia;

    fn deref(&self) -> &Julia {
        &self.julia
    }
}

impl Julia {
    /// Disables GC until the guard is dropped.
    pub fn disable_gc(self) -> GcDisableGuard {
        let (count, initial_state) = GUARD_STATE.get();
        // SAFETY: we are on a Julia thread, and the task is running.
        let (was_sticky, was_enabled) = unsafe {
            ijl_sigatomic_begin();
            if count == 0 {
                DISABLING_THREAD_COUNT.fetch_add(1, Ordering::Relaxed);
            }
            (self.sticky_field().replace(true), ijl_gc_enable(0))
        };
        GUARD_STATE.set((count + 1, if count == 0 { was_enabled } else { initial_state }));
        GcDisableGuard { julia: self, was_sticky }
    }

    /// Runs `work` in the GC-safe state, so that other threads can collect. `work` may block, and must not access
    /// Julia objects: `Send` keeps the `Julia` token out of it.
    pub fn run_gc_safe<T>(self, work: impl FnOnce() -> T + Send) -> T {
        struct GcSafeGuard(i8);
        impl Drop for GcSafeGuard {
            fn drop(&mut self) {
                // SAFETY: this is the thread that entered the GC-safe state.
                unsafe { jl_gc_safe_leave(self.0) }
            }
        }
        // SAFETY: we are on a Julia thread.
        let _guard = GcSafeGuard(unsafe { jl_gc_safe_enter() });
        work()
    }

    fn sticky_field(self) -> *mut bool {
        self.task().wrapping_byte_add(self.capabilities.offsets.task_sticky).cast()
    }
}

impl Drop for GcDisableGuard {
    fn drop(&mut self) {
        // This precedes enabling GC: catching is a safepoint, and the caller may be about to return an unrooted value.
        // A catch restores `defer_signal`, so the call is repeated.
        // SAFETY: it matches the guard's `jl_sigatomic_begin`, and no frame has a destructor.
        let end = || unsafe { self.julia.catch_exception(|| ijl_sigatomic_end()) };
        while end().is_err_and(|exception| exception == self.julia.interrupt_exception()) {
            HAS_DEFERRED_INTERRUPT.store(true, Ordering::Relaxed);
        }
        let (count, initial_state) = GUARD_STATE.get();
        GUARD_STATE.set((count - 1, initial_state));
        // SAFETY: the task is running, on the thread on which it disabled GC.
        unsafe {
            if count == 1 {
                ijl_gc_enable(initial_state);
                DISABLING_THREAD_COUNT.fetch_sub(1, Ordering::Relaxed);
            }
            if !self.was_sticky {
                self.julia.sticky_field().write(false);
            }
        }
    }
}

/// Raises a deferred interrupt again, so that Julia throws it at the caller's next safepoint.
#[inline]
pub fn raise_deferred_interrupt() {
    if HAS_DEFERRED_INTERRUPT.load(Ordering::Relaxed) && HAS_DEFERRED_INTERRUPT.swap(false, Ordering::Relaxed)
    {
        raise_interrupt();
    }
}

/// Waits for Julia's signal thread. Otherwise a loop of library calls would get the interrupt inside the next guard.
#[cold]
fn raise_interrupt() {
    let deadline = Instant::now() + Duration::from_millis(100);
    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::INT).ok();
    // SAFETY: the variable is an `int`, which Julia's signal thread sets.
    while unsafe { jl_signal_pending().read_volatile() } == 0 && Instant::now() < deadline {
        std::thread::yield_now();
    }
}
