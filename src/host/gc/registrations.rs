//! The sweeps and finalizers that a provider's callback registers, as its ordinary constructor does.
//!
//! Julia appends each to a list of the thread, and has no call that finds or removes one.

use crate::host::array_list::ArrayList;
use crate::host::sys::*;
use crate::host::{GcDisableGuard, Value};
use std::ffi::c_void;
use std::sync::OnceLock;

/// An upper bound on the size of `jl_tls_states_t`, in words.
const THREAD_STATE_WORD_COUNT: usize = 1 << 14;

/// The offset in `jl_tls_states_t` of the list that `append` adds to. It differs between patch releases, so `append`
/// runs on a zeroed buffer, in which each list is empty.
fn find_list_offset(append: impl FnOnce(*mut c_void)) -> usize {
    let mut state = vec![0usize; THREAD_STATE_WORD_COUNT];
    append(state.as_mut_ptr().cast());
    let index = state.iter().position(|&word| word != 0).expect("a list starts with its length");
    // SAFETY: the list has grown with `realloc`, and its items follow its length and its capacity.
    unsafe { libc::free(state[index + 2] as *mut c_void) };
    index * size_of::<usize>()
}

/// The lengths of the thread's lists before a callback. GC is disabled, so the task stays on its thread and
/// nothing else removes an entry.
pub struct Registrations {
    sweeps: (*mut ArrayList<usize>, usize),
    finalizers: (*mut ArrayList<usize>, usize),
}

impl GcDisableGuard {
    #[inline]
    pub fn watch_registrations(&self) -> Registrations {
        static OFFSETS: OnceLock<[usize; 2]> = OnceLock::new();
        // SAFETY: each function only appends to one list of the state that it is given, and is not a safepoint.
        let offsets = OFFSETS.get_or_init(|| unsafe {
            [
                find_list_offset(|state| ijl_gc_schedule_foreign_sweepfunc(state, self.nothing())),
                find_list_offset(|state| ijl_gc_add_ptr_finalizer(state, self.nothing(), state)),
            ]
        });
        let watch = |offset: usize| {
            let list = self.thread_state().wrapping_byte_add(offset).cast::<ArrayList<usize>>();
            // SAFETY: the thread's state has a list at that offset.
            (list, unsafe { (*list).items().len() })
        };
        let [sweeps, finalizers] = offsets.map(watch);
        Registrations { sweeps, finalizers }
    }
}

impl Registrations {
    /// Removes each sweep of `object` that was scheduled since the snapshot, and returns whether there was one.
    #[inline]
    pub fn cancel_sweep(&self, object: Value) -> bool {
        let (list, start) = self.sweeps;
        // SAFETY: only this thread and the collector use the list.
        unsafe { (*list).remove_entries(start, |[entry]| entry == object.address()) }
    }

    /// Removes each finalizer of `object` that was added since the snapshot.
    pub fn cancel_finalizers(&self, object: Value) {
        let (list, start) = self.finalizers;
        // SAFETY: another thread changes only the entries of an object that it has, and none has `object` yet. An entry
        // is the object, with flags in its two low bits, and the function.
        unsafe { (*list).remove_entries(start, |[entry, _]| entry & !3 == object.address()) };
    }
}
