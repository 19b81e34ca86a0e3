//! Changes executable memory without ever making it writable.

use anyhow::{Context, Result, bail};
use memmap2::{Mmap, MmapMut};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use rustix::param::page_size;
use std::collections::BTreeSet;

/// Maps `code`, read-only and executable, at `address`. An old kernel may choose another address.
fn map_code(address: usize, code: &[u8]) -> rustix::io::Result<usize> {
    let flags = MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE;
    // SAFETY: the mapping is new, replaces nothing, and is as long as `code`.
    unsafe {
        let pages = mm::mmap_anonymous(address as _, code.len(), ProtFlags::READ | ProtFlags::WRITE, flags)?;
        pages.cast::<u8>().copy_from_nonoverlapping(code.as_ptr(), code.len());
        mm::mprotect(pages, code.len(), MprotectFlags::READ | MprotectFlags::EXEC).map(|()| pages as usize)
    }
}

/// Maps `code` permanently, within range of a 32-bit relative jump at `near`.
pub fn map_code_near(near: usize, code: &[u8]) -> Result<usize> {
    const MAX_DISTANCE: usize = 2000 << 20;
    // Long strides find the edge of the libraries quickly. Short ones find a gap between them.
    let distances =
        [256 << 20, 4 << 20, 64 << 10].into_iter().flat_map(|stride| (stride..MAX_DISTANCE).step_by(stride));
    for address in distances.flat_map(|distance| [near + distance, near.wrapping_sub(distance)]) {
        match map_code(address & !(page_size() - 1), code) {
            Ok(mapped) if mapped.abs_diff(near) <= MAX_DISTANCE => return Ok(mapped),
            Err(error @ (Errno::ACCESS | Errno::PERM)) => bail!("cannot map executable memory: {error}"),
            _ => {}
        }
    }
    bail!("no free page is within 2 GB of {near:#x}")
}

/// The bytes to write at an address in mapped code.
pub type Edit = (usize, [u8; super::code::JUMP_LENGTH]);

/// An edited, executable copy of consecutive pages of code.
pub struct PageCopy {
    target: usize,
    copy: Mmap,
}

impl PageCopy {
    /// Copies the pages that `edits` touch, and applies `edits` to the copies.
    ///
    /// # Safety
    /// The addresses in `edits` are in code that stays mapped.
    pub unsafe fn prepare(edits: &[Edit]) -> Result<Vec<Self>> {
        let bounds = edits.iter().flat_map(|(address, bytes)| [*address, address + bytes.len() - 1]);
        let pages = Vec::from_iter(BTreeSet::from_iter(bounds.map(|address| address / page_size())));
        let copy_pages = |run: &[usize]| {
            let (target, length) = (run[0] * page_size(), run.len() * page_size());
            let mut copy = MmapMut::map_anon(length)?;
            // SAFETY: the caller's contract.
            copy.copy_from_slice(unsafe { std::slice::from_raw_parts(target as *const u8, length) });
            for (address, bytes) in edits.iter().filter(|edit| (target..target + length).contains(&edit.0)) {
                copy[address - target..][..bytes.len()].copy_from_slice(bytes);
            }
            Ok(Self { target, copy: copy.make_exec()? })
        };
        let copies: std::io::Result<_> =
            pages.chunk_by(|page, next| page + 1 == *next).map(copy_pages).collect();
        copies.context("cannot map executable memory")
    }

    /// Replaces the target pages in one system call, so a thread sees all of an edit or none of it. Does nothing if
    /// they equal the copy.
    ///
    /// # Safety
    /// Every thread that runs the target pages can continue in the edited code.
    pub unsafe fn apply(self) -> Result<()> {
        let (source, target, length) = (self.copy.as_ptr(), self.target as *mut u8, self.copy.len());
        // SAFETY: `prepare` requires that the target stays mapped, and the copy differs only by the edits.
        unsafe {
            if std::slice::from_raw_parts(target, length) == &*self.copy {
                return Ok(());
            }
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            if libc::mremap(source as _, length, length, flags, target) == libc::MAP_FAILED {
                bail!("cannot replace the code page at {target:p}: {}", std::io::Error::last_os_error());
            }
        }
        // The source address is no longer mapped.
        std::mem::forget(self.copy);
        Ok(())
    }
}
