//! Runs the collections that were triggered while the library had GC disabled.
//!
//! Julia triggers a collection from an allocation. Disabling GC could postpone that indefinitely: 1.10 drops a
//! collection that is triggered while GC is disabled, a caller may allocate nowhere else, and the guards of several
//! threads overlap. So a hook records such a collection, and the next export that is called runs it.

use crate::host::Julia;
use crate::host::gc::disable;
use crate::host::sys::*;
use crate::os::patch::Detour;
use anyhow::Result;
use parking_lot::Mutex;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const JL_GC_AUTO: c_int = 0;

/// Identifies the interval between two collections. Never 0.
fn get_gc_cycle() -> u64 {
    // SAFETY: it reads a counter, which only a collection changes.
    unsafe { ijl_gc_total_hrtime() + 1 }
}

/// The latest GC cycle in which a collection was deferred.
static DEFERRED_CYCLE: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" fn collect(kind: c_int) {
    if disable::is_disabled_on_any_thread() {
        return DEFERRED_CYCLE.store(get_gc_cycle(), Relaxed);
    }
    // SAFETY: the argument is the caller's, and this frame has no destructor.
    unsafe { COLLECT.original()(kind) }
}

pub fn plan_collection_detour() -> Result<Detour> {
    COLLECT.plan_detour(collect)
}

/// A callback that runs with GC disabled may wait for the waiting thread, so each wait has a timeout. After a timeout,
/// no thread waits for that long again, and the next timeout is doubled.
#[derive(Clone, Copy)]
struct Backoff {
    timeout: Duration,
    retry_time: Option<Instant>,
}

const INITIAL_BACKOFF: Backoff = Backoff { timeout: Duration::from_millis(50), retry_time: None };
const MAX_TIMEOUT: Duration = Duration::from_secs(5);

impl Julia {
    /// Runs the deferred collection, if any, unless this thread has GC disabled. Waits for other threads to enable GC.
    pub fn run_deferred_collection(self) -> Result<()> {
        static BACKOFF: Mutex<Backoff> = Mutex::new(INITIAL_BACKOFF);
        let is_deferred = || DEFERRED_CYCLE.load(Relaxed) == get_gc_cycle();
        // SAFETY: it reads this thread's `disable_gc` flag.
        if !is_deferred() || unsafe { ijl_gc_is_enabled() } == 0 {
            return Ok(());
        }
        let (start, Backoff { timeout, retry_time }) = (Instant::now(), *BACKOFF.lock());
        if retry_time.is_some_and(|time| start < time) {
            return Ok(());
        }
        let collect_or_wait = || {
            while is_deferred() && start.elapsed() < timeout {
                if disable::is_disabled_on_any_thread() {
                    std::thread::sleep(Duration::from_micros(100));
                    // A thread that disables GC may itself be waiting for a collection that has already started.
                    // SAFETY: the caller's objects are rooted, and no frame has a destructor.
                    unsafe { ijl_gc_safepoint() };
                    continue;
                }
                // SAFETY: the caller's objects are rooted, and no frame has a destructor.
                unsafe { COLLECT.entry()(JL_GC_AUTO) };
                // Unless a new guard was created, the collection has run or the program itself has disabled GC.
                if !disable::is_disabled_on_any_thread() {
                    break;
                }
            }
        };
        // SAFETY: the closure has no destructor.
        let result = unsafe { self.catch(collect_or_wait) };
        let next =
            Backoff { timeout: MAX_TIMEOUT.min(2 * timeout), retry_time: Some(Instant::now() + timeout) };
        *BACKOFF.lock() = if is_deferred() { next } else { INITIAL_BACKOFF };
        result
    }
}
