//! LLVM's `IRMover`, which moves chosen definitions into a module. Only C++ offers it.

use super::Llvm;
use super::module::{Module, take_error};
use anyhow::{Context, Result};
use llvm_sys::error::LLVMErrorRef;
use llvm_sys::prelude::{LLVMMetadataRef, LLVMModuleRef, LLVMValueRef};
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;

/// The major versions of LLVM whose `IRMover` has the layout of [`State`].
const KNOWN_VERSIONS: [u32; 2] = [15, 18];

// C++ passes what has a destructor by address, and such a result through a first argument.
unsafe extern "C" {
    #[link_name = "_ZN4llvm7IRMoverC1ERNS_6ModuleE"]
    fn construct(mover: *mut State, destination: LLVMModuleRef);
    #[link_name = "_ZN4llvm7IRMover4moveESt10unique_ptrINS_6ModuleESt14default_deleteIS2_EENS_8ArrayRefIPNS_11GlobalValueEEENS_15unique_functionIFvRS7_St8functionIFvSB_EEEEEb"]
    fn move_values(
        outcome: *mut LLVMErrorRef,
        mover: *mut State,
        source: *mut LLVMModuleRef,
        values: *const c_void,
        count: usize,
        add_lazily: *mut [usize; 4],
        is_import: bool,
    );
    #[link_name = "_ZN4llvm16MetadataTracking7untrackEPvRNS_8MetadataE"]
    fn untrack(reference: *mut LLVMMetadataRef, node: LLVMMetadataRef);
    #[link_name = "_ZN4llvm17deallocate_bufferEPvmm"]
    fn deallocate(buffer: *mut c_void, size: usize, alignment: usize);
}

/// LLVM's `DenseMap`.
#[repr(C)]
struct Map<Bucket> {
    buckets: *mut Bucket,
    entries: u32,
    tombstones: u32,
    capacity: u32,
}

impl<Bucket> Map<Bucket> {
    /// # Safety
    /// LLVM made the map, and it is not used again.
    unsafe fn free(&self) {
        let size = self.capacity as usize * size_of::<Bucket>();
        // SAFETY: the caller's contract.
        unsafe { deallocate(self.buckets.cast(), size, align_of::<Bucket>()) }
    }
}

#[repr(C)]
struct Mapping {
    from: usize,
    to: LLVMMetadataRef,
}

/// `DenseMap` uses the keys from this value up for empty buckets and tombstones.
const TOMBSTONE: usize = usize::MAX << 13;

/// An `IRMover` of LLVM 15 or 18. Its destructor is inline, so the library has none.
#[repr(C)]
struct State {
    destination: LLVMModuleRef,
    structures: [Map<usize>; 2],
    metadata: Map<Mapping>,
    /// Detects a larger `IRMover`, such as that of a build with assertions.
    padding: [usize; 32],
}

/// Caches the destination's types and metadata across moves.
pub struct Mover<'d>(Box<State>, PhantomData<&'d ()>);

impl<'d> Mover<'d> {
    /// `None` if this LLVM's `IRMover` is unknown, or the user has disabled it. The destination is fully parsed.
    pub fn new(llvm: Llvm, destination: &'d Module) -> Option<Self> {
        let is_disabled = std::env::var_os("STATICDATA_SHIM_IRMOVER").is_some_and(|value| value == "0");
        if is_disabled || !KNOWN_VERSIONS.contains(&llvm.version()) || !llvm.has_mover_symbols() {
            return None;
        }
        let mut state = Box::<State>::new_uninit();
        // SAFETY: any bits are a `State`, which has capacity for the constructor's work.
        let state = unsafe {
            state.as_mut_ptr().write_bytes(u8::MAX, 1);
            construct(state.as_mut_ptr(), destination.raw());
            state.assume_init()
        };
        let is_known = state.destination == destination.raw()
            && state.metadata.capacity != u32::MAX
            && state.padding == [usize::MAX; 32];
        is_known.then(|| Self(state, PhantomData))
    }

    /// Moves `values`, and the local definitions that they use. Each replaces the destination's symbol of its name.
    ///
    /// # Safety
    /// `values` are globals of `source`, which belongs to the destination's context.
    pub unsafe fn take(&mut self, source: Module, values: &[LLVMValueRef]) -> Result<()> {
        let (mut outcome, mut source, mut no_callback) = (null_mut(), source.into_raw(), [0; 4]);
        // SAFETY: the values are the source's, which the mover takes. This function owns the error.
        unsafe {
            let (start, count) = (values.as_ptr().cast(), values.len());
            move_values(&mut outcome, &mut *self.0, &mut source, start, count, &mut no_callback, false);
            take_error(outcome).context("LLVM error")
        }
    }
}

impl Drop for Mover<'_> {
    fn drop(&mut self) {
        let State { structures, metadata, .. } = &*self.0;
        // SAFETY: this is what the destructor does. A bucket that holds nothing has only a key.
        unsafe {
            for bucket in (0..metadata.capacity as usize).map(|at| metadata.buckets.add(at)) {
                if (*bucket).from < TOMBSTONE && !(*bucket).to.is_null() {
                    untrack(&raw mut (*bucket).to, (*bucket).to);
                }
            }
            metadata.free();
            structures.iter().for_each(|set| set.free());
        }
    }
}
