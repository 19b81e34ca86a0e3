//! Object allocation, write barriers and external memory accounting.

use crate::host::layout;
use crate::host::sys::*;
use crate::host::{Datatype, ExceptionHandler, GcDisableGuard, Value, Vector};
use crate::os::cpu::prefetch;
use anyhow::Result;
use std::ffi::c_void;

/// Frees memory that the collector counts. It is not a safepoint.
///
/// # Safety
/// `memory` is null, or came from `jl_gc_counted_malloc(size)` and is not used again.
pub unsafe fn free_counted(memory: *mut c_void, size: usize) {
    if !memory.is_null() {
        // SAFETY: the caller's contract.
        unsafe { ijl_gc_counted_free_with_size(memory, size) }
    }
}

/// Tells the collector how much memory a finalizer would free outside Julia's heap, so that it collects early enough.
///
/// Julia counts only what it allocates, so this is an allocation of that size which is never touched.
#[derive(Default)]
pub struct ExternalMemory {
    address: usize,
    size: usize,
}

impl ExternalMemory {
    /// Reports at least `size` bytes.
    pub fn grow_to(&mut self, gc: &GcDisableGuard, size: usize) -> Result<()> {
        if size > self.size {
            let size = size.max(self.size + self.size / 2);
            // SAFETY: no frame has a destructor.
            *self = Self { address: unsafe { gc.catch(|| ijl_gc_counted_malloc(size)) }? as usize, size };
        }
        Ok(())
    }
}

impl Drop for ExternalMemory {
    fn drop(&mut self) {
        // SAFETY: `grow_to` allocated it, or it is null.
        unsafe { free_counted(self.address as *mut c_void, self.size) }
    }
}

impl ExceptionHandler<'_> {
    /// Allocates zeroed instances of a foreign type into `table`. `size` must match the type's `large` flag.
    #[inline]
    pub fn allocate(&mut self, datatype: Datatype, size: usize, table: &mut [Option<Value>]) -> Result<()> {
        let (thread, count, table) = (self.gc.thread_state(), table.len(), table.as_mut_ptr());
        // SAFETY: each object has that size, the index is in the table, and no frame has a destructor.
        unsafe {
            self.catch(|| {
                for index in 0..count {
                    let object = ijl_gc_alloc_typed(thread, size, datatype);
                    object.as_ptr::<u8>().write_bytes(0, size);
                    table.add(index).write(Some(object));
                }
            })
        }
    }
}

impl GcDisableGuard {
    /// The size above which an instance must be of a `large` type.
    pub fn get_max_small_object_size(&self) -> usize {
        // SAFETY: it returns a constant.
        unsafe { ijl_gc_max_internal_obj_size() }
    }

    /// Schedules the type's sweep function for `object`. Call it at most once per object.
    pub fn schedule_sweep(&self, object: Value) {
        // An image object is never freed. A failed load retags it as a placeholder, which must not be swept.
        if !object.in_image() {
            // SAFETY: we are on a Julia thread.
            unsafe { ijl_gc_schedule_foreign_sweepfunc(self.thread_state(), object) }
        }
    }

    /// The write barrier, for an object that may have gained references to young ones.
    #[inline]
    pub fn apply_write_barrier(&self, object: Value) {
        if object.header() & layout::OLD_AND_MARKED == layout::OLD_AND_MARKED {
            // SAFETY: we are on a Julia thread, and the object is old.
            unsafe { ijl_gc_queue_root(object) }
        }
    }

    /// A `WeakRef` to the object.
    pub fn weak(&self, object: Value) -> Result<Value> {
        // SAFETY: the object is alive, and no frame has a destructor.
        unsafe { self.catch(|| ijl_gc_new_weakref(object)) }
    }

    pub fn box_int64(&self, number: i64) -> Result<Value> {
        // SAFETY: no frame has a destructor.
        unsafe { self.catch(|| ijl_box_int64(number)) }
    }

    pub fn box_float64(&self, number: f64) -> Result<Value> {
        // SAFETY: no frame has a destructor.
        unsafe { self.catch(|| ijl_box_float64(number)) }
    }

    pub fn box_address<T>(&self, pointer: *mut T) -> Result<Value> {
        // SAFETY: no frame has a destructor.
        unsafe { self.catch(|| ijl_box_voidpointer(pointer.cast())) }
    }
}

impl Value {
    #[inline]
    pub fn address(self) -> usize {
        self.as_ptr::<u8>() as usize
    }

    pub fn get_object_id(self) -> u64 {
        // SAFETY: the object is alive, and hashing it neither allocates nor throws.
        unsafe { ijl_object_id(self) }
    }

    /// Copies the first `size` bytes to `destination`, and relocates each word that points into them.
    ///
    /// # Safety
    /// Both objects have `size` bytes, and nothing else uses `destination`.
    pub unsafe fn move_contents(self, destination: Value, size: usize) {
        // SAFETY: the caller's contract. Objects are aligned.
        let words = unsafe {
            destination.as_ptr::<u8>().copy_from_nonoverlapping(self.as_ptr(), size);
            std::slice::from_raw_parts_mut(destination.as_ptr::<usize>(), size / 8)
        };
        for word in words.iter_mut().filter(|word| word.wrapping_sub(self.address()) <= size) {
            *word = *word - self.address() + destination.address();
        }
    }

    /// Prefetches the object's header and first fields.
    #[inline]
    pub fn prefetch(self) {
        prefetch(self.as_ptr::<u8>().wrapping_sub(layout::HEADER_SIZE));
    }

    /// Prefetches the target of the object's first word, which may point to out-of-line contents.
    #[inline]
    pub fn prefetch_body(self) {
        if !self.address().is_multiple_of(crate::os::memory::PAGE_SIZE) {
            // SAFETY: even in an empty object, the word is on the page of the header.
            let body: *const u8 = unsafe { self.read(0) };
            [body.wrapping_sub(8), body.wrapping_add(48)].into_iter().for_each(prefetch);
        }
    }

    /// The bytes of an `Int64` or a `Float64`.
    pub fn number_bytes(&self) -> Option<&[u8]> {
        let is_number = [jl_int64_type(), jl_float64_type()].contains(&self.datatype());
        // SAFETY: a boxed number is its eight bytes.
        is_number.then(|| unsafe { std::slice::from_raw_parts(self.as_ptr(), 8) })
    }

    /// The target of a `WeakRef`, or `nothing` if it was collected.
    ///
    /// # Safety
    /// The object is a `WeakRef`.
    pub unsafe fn weak_target(self) -> Value {
        // SAFETY: that is its one field.
        unsafe { self.read(0) }
    }

    /// Sets the object's type tag to `datatype`.
    ///
    /// # Safety
    /// Nothing reads the object until its contents are valid for `datatype`, and no collection is running.
    pub unsafe fn retag(self, datatype: Datatype) {
        let header = self.as_ptr::<usize>().wrapping_byte_sub(layout::HEADER_SIZE);
        // SAFETY: every object follows its header, whose GC bits are preserved.
        unsafe { header.write(self.header() - self.tag() + datatype.value().address()) }
    }
}

impl Vector {
    /// Appends unassigned elements to a `Vector{Any}`.
    pub fn grow(self, gc: &GcDisableGuard, count: usize) -> Result<()> {
        // SAFETY: no frame has a destructor.
        unsafe { gc.catch(|| ijl_array_grow_end(self, count)) }
    }

    /// The elements, to be assigned values of the vector's element type.
    ///
    /// # Safety
    /// While the slice is in use, `gc` is held and nothing else uses the vector.
    pub unsafe fn items_mut<'a>(self, gc: &GcDisableGuard) -> &'a mut [Option<Value>] {
        let length = self.get_length(gc);
        if length == 0 {
            return &mut [];
        }
        // SAFETY: the caller's contract. On 1.12 the elements belong to the vector's `Memory`.
        unsafe {
            gc.apply_write_barrier(if gc.capabilities.has_memory_type {
                self.value().read(layout::ARRAY_MEMORY)
            } else {
                self.value()
            });
            std::slice::from_raw_parts_mut(self.value().read(0), length)
        }
    }

    /// Appends to a `Vector{Any}` in one step.
    pub fn append(
        self,
        gc: &GcDisableGuard,
        items: impl ExactSizeIterator<Item = Option<Value>>,
    ) -> Result<()> {
        let start = self.get_length(gc);
        self.grow(gc, items.len())?;
        // SAFETY: the slice does not outlive this call.
        let slots = unsafe { self.items_mut(gc) };
        slots[start..].iter_mut().zip(items).for_each(|(slot, item)| *slot = item);
        Ok(())
    }
}
