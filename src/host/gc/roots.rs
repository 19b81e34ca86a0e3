//! GC roots held by Rust. They are marked by a root scanner callback, so the image writer does not reach them.

use crate::host::sys::*;
use crate::host::{Julia, Value, Vector};
use parking_lot::Mutex;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

/// The argument is whether the collection is a full one.
type GcCallback = extern "C" fn(c_int);

/// A node of an append-only list, which the collector traverses without a lock.
#[derive(Default, Debug)]
struct Slot {
    object: AtomicPtr<u8>,
    /// If `object` is a vector of immortal objects: an object of their image that only [`mark_roots`] marks.
    sentinel: AtomicPtr<u8>,
    next: Option<&'static Slot>,
}

static FIRST_SLOT: AtomicPtr<Slot> = AtomicPtr::new(null_mut());
static FREE_SLOTS: Mutex<Vec<&'static Slot>> = Mutex::new(Vec::new());

fn get_first_slot() -> Option<&'static Slot> {
    // SAFETY: slots are leaked, and complete before they are published.
    unsafe { FIRST_SLOT.load(Ordering::Acquire).as_ref() }
}

extern "C" fn mark_roots(_full: c_int) {
    let julia = Julia::current().expect("the collector runs on a Julia thread");
    // SAFETY: the world is stopped, and slots hold objects. Marking says whether the object was unmarked.
    let mark = |object| unsafe { ijl_gc_mark_queue_obj(julia.thread_state(), object) } != 0;
    for slot in std::iter::successors(get_first_slot(), |slot| slot.next) {
        // SAFETY: as above.
        let [object, sentinel] = [&slot.object, &slot.sentinel]
            .map(|pointer| unsafe { Value::from_raw(pointer.load(Ordering::Relaxed)) });
        let Some(object) = object else { continue };
        mark(object);
        // Only a full collection unmarks the sentinel, and then the immortal objects must be traced again.
        if sentinel.is_some_and(mark) {
            // SAFETY: `add_immortal_root` was given a vector, and each unmarked object is marked again.
            unsafe {
                for &object in Vector::assume(object).as_slice(julia).iter().flatten() {
                    if object.unmark_if_immortal() {
                        mark(object);
                    }
                }
            }
        }
    }
}

/// Keeps a Julia object alive until it is dropped, on any thread.
#[derive(Debug)]
pub struct Root(&'static Slot);

impl Root {
    pub fn new(_julia: Julia, value: Value) -> Self {
        let mut free = FREE_SLOTS.lock();
        let slot = free.pop().unwrap_or_else(|| {
            if get_first_slot().is_none() {
                // SAFETY: no collection runs while a Julia thread is in here.
                unsafe { ijl_gc_set_cb_root_scanner(mark_roots, 1) };
            }
            let slot = Box::leak(Box::new(Slot { next: get_first_slot(), ..Slot::default() }));
            FIRST_SLOT.store(slot, Ordering::Release);
            slot
        });
        slot.object.store(value.as_ptr(), Ordering::Relaxed);
        Self(slot)
    }

    /// Roots `value` for the rest of the process.
    pub fn add_permanent_root(julia: Julia, value: Value) {
        std::mem::forget(Self::new(julia, value));
    }

    /// Permanently roots `vector`, and the [immortal](crate::host::Arena) objects in it.
    ///
    /// `sentinel` is an unreferenced object of a loaded image, which refers only to image objects.
    pub fn add_immortal_root(julia: Julia, vector: Vector, sentinel: Value) -> &'static Self {
        assert!(sentinel.in_image());
        let root = Box::leak(Box::new(Self::new(julia, vector.value())));
        // SAFETY: no collection runs while a Julia thread is in here, and an image's object has no page to update.
        unsafe { sentinel.set_gc_bits(crate::host::layout::OLD_AND_MARKED) };
        root.0.sentinel.store(sentinel.as_ptr(), Ordering::Relaxed);
        root
    }

    pub fn get(&self) -> Value {
        // SAFETY: the slot holds a rooted object until we are dropped.
        unsafe { Value::from_raw(self.0.object.load(Ordering::Relaxed)) }.expect("a root is never empty")
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        self.0.object.store(null_mut(), Ordering::Relaxed);
        FREE_SLOTS.lock().push(self.0);
    }
}

impl Julia {
    /// Registers `before` as a pre-GC callback, which runs with the world stopped, and `after` as a post-GC callback.
    pub fn add_collection_callbacks(self, before: GcCallback, after: GcCallback) {
        // SAFETY: no collection runs while a Julia thread is in here.
        unsafe {
            ijl_gc_set_cb_pre_gc(before, 1);
            ijl_gc_set_cb_post_gc(after, 1);
        }
    }
}
