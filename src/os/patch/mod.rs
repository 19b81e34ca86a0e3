//! Redirects functions of the running process.
//!
//! Every site is verified before the first edit. No page is ever both writable and executable, and other threads may
//! run the patched code at any time.

mod code;
mod pages;
mod slot;
mod threads;

pub use code::find_stored_globals;
pub use slot::SlotChange;

use super::library::Symbol;
use anyhow::{Context, Result};
use code::Prologue;
use pages::{Edit, PageCopy};
use parking_lot::Mutex;
use std::ffi::CStr;
use std::io::Write;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};

/// An exported function, of the pointer type `F`, that can be redirected.
pub struct Hook<F> {
    symbol: Symbol,
    /// The address through which the original is called once it is redirected, or 0.
    trampoline: AtomicUsize,
    signature: PhantomData<F>,
}

impl<F: Copy> Hook<F> {
    pub const fn new(name: &'static CStr) -> Self {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        Self { symbol: Symbol::new(name), trampoline: AtomicUsize::new(0), signature: PhantomData }
    }

    pub fn address(&self) -> usize {
        self.symbol.address() as usize
    }

    /// The function as any caller reaches it, through the hook if it is redirected.
    pub fn entry(&self) -> F {
        // SAFETY: `F` is the function's pointer type.
        unsafe { std::mem::transmute_copy(&self.address()) }
    }

    /// The original function, whether or not it is redirected.
    pub fn original(&self) -> F {
        match self.trampoline.load(Ordering::Acquire) {
            0 => self.entry(),
            // SAFETY: a trampoline behaves as the function.
            trampoline => unsafe { std::mem::transmute_copy(&trampoline) },
        }
    }

    /// Verifies that the function can be redirected to `hook`.
    pub fn plan_detour(&'static self, hook: F) -> Result<Detour> {
        // SAFETY: `F` is a function pointer.
        let target = unsafe { std::mem::transmute_copy(&hook) };
        let error = || PatchError(self.symbol.name.to_string_lossy().into());
        let function = self.symbol.find().context("the symbol is not defined").with_context(error)?;
        // SAFETY: the symbol is a function.
        let prologue = unsafe { Prologue::read(function.as_ptr() as usize) }.with_context(error)?;
        Ok(Detour { name: self.symbol.name, prologue, target, trampoline: &self.trampoline })
    }
}

/// The context of each error of [`Hook::plan_detour`] and [`redirect`]: the names of the functions.
#[derive(Debug)]
pub struct PatchError(String);

impl std::fmt::Display for PatchError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "cannot patch {}", self.0)
    }
}

/// A verified redirection, for [`redirect`] to apply.
pub struct Detour {
    name: &'static CStr,
    prologue: Prologue,
    target: usize,
    trampoline: &'static AtomicUsize,
}

/// The edits that undo each applied detour. The lock also serializes patching.
static UNDO_LOG: Mutex<Vec<Edit>> = Mutex::new(Vec::new());

/// Applies all of `detours`, or none.
pub fn redirect(detours: &[Detour]) -> Result<()> {
    let names = || Vec::from_iter(detours.iter().map(|detour| detour.name.to_string_lossy())).join(", ");
    apply_detours(detours, &mut UNDO_LOG.lock()).with_context(|| PatchError(names()))
}

/// Undoes every patch. Trampolines stay valid, since a thread may still be in a hook.
pub fn revert_all_patches() -> Result<()> {
    slot::revert_all();
    let mut undo_log = UNDO_LOG.lock();
    // SAFETY: each edit replaces one jump with the instructions that were there.
    unsafe { PageCopy::prepare(&undo_log)?.into_iter().try_for_each(|pages| pages.apply()) }?;
    undo_log.clear();
    Ok(())
}

fn apply_detours(detours: &[Detour], undo_log: &mut Vec<Edit>) -> Result<()> {
    // Each detour has a relay thunk and then a trampoline.
    let stubs = detours
        .iter()
        .map(|detour| [detour.prologue.relay_thunk(detour.target), detour.prologue.trampoline()]);
    let stubs = Vec::from_iter(stubs);
    let mut address = pages::map_code_near(detours[0].prologue.site(), &stubs.as_flattened().concat())?;
    let [mut self_jumps, mut jumps, mut originals] = <[Vec<Edit>; 3]>::default();
    for (Detour { prologue, trampoline, .. }, [thunk, trampoline_code]) in detours.iter().zip(&stubs) {
        self_jumps.push((prologue.site(), prologue.self_jump()));
        jumps.push((prologue.site(), prologue.jump(address)?));
        originals.push((prologue.site(), prologue.original_bytes()));
        trampoline.store(address + thunk.len(), Ordering::Release);
        address += thunk.len() + trampoline_code.len();
    }
    // Every copy is mapped before the first edit, so that a rollback needs no new memory.
    // SAFETY: the sites are in functions of loaded libraries.
    let prepare = |edits| unsafe { PageCopy::prepare(edits) };
    let (self_jumps, jumps, rollback) = (prepare(&self_jumps)?, prepare(&jumps)?, prepare(&originals)?);
    // SAFETY: a self-jump replaces one whole instruction, and the rollback restores it. A jump replaces instructions
    // that no thread is inside, and which its trampoline repeats.
    let apply = |copies: Vec<PageCopy>| copies.into_iter().try_for_each(|pages| unsafe { pages.apply() });
    // A jump covers several instructions, and a thread could be between two of them. So first stop arriving threads
    // with a self-jump, and let those that are past it move on.
    let result = apply(self_jumps).and_then(|()| {
        threads::wait_for_progress();
        apply(jumps)
    });
    if result.is_ok() {
        undo_log.extend(originals);
    } else if let Err(error) = apply(rollback) {
        // A remaining self-jump would hang the next caller of its function.
        writeln!(std::io::stderr(), "staticdata-shim: cannot roll back a failed patch: {error:#}").ok();
        std::process::abort();
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::AtomicBool;

    type Double = unsafe extern "C" fn(u64) -> u64;
    /// `push rbp; mov rbp, rsp; push rbx; lea rax, [rdi + rdi]; pop rbx; pop rbp; ret`
    const DOUBLE: &[u8] = &[0x55, 0x48, 0x89, 0xe5, 0x53, 0x48, 0x8d, 0x04, 0x3f, 0x5b, 0x5d, 0xc3];

    static ORIGINAL: AtomicUsize = AtomicUsize::new(0);

    extern "C" fn double_plus_one(x: u64) -> u64 {
        // SAFETY: the test stores the trampoline of a `Double` before any call gets here.
        unsafe { std::mem::transmute::<usize, Double>(ORIGINAL.load(Ordering::Acquire))(x) + 1 }
    }

    #[test]
    fn concurrent_callers_run_the_original_or_the_hook() {
        for _ in 0..40 {
            let address = pages::map_code_near(libc::getpid as *const () as usize, DOUBLE).unwrap();
            // SAFETY: the page holds `DOUBLE`.
            let (prologue, double) =
                unsafe { (Prologue::read(address), std::mem::transmute::<usize, Double>(address)) };
            let target = double_plus_one as *const () as usize;
            let detour =
                Detour { name: c"double", prologue: prologue.unwrap(), target, trampoline: &ORIGINAL };
            let done = AtomicBool::new(false);
            // SAFETY: as above.
            let call = || unsafe { double(20) };
            std::thread::scope(|scope| {
                for _ in 0..3 {
                    scope.spawn(|| {
                        while !done.load(Ordering::Relaxed) {
                            assert!(matches!(call(), 40 | 41));
                        }
                    });
                }
                std::thread::sleep(std::time::Duration::from_micros(500));
                let result = redirect(&[detour]);
                done.store(true, Ordering::Relaxed);
                result.unwrap();
            });
            assert_eq!(call(), 41);
        }
    }
}
