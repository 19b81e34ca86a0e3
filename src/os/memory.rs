//! Raw memory: advice to the kernel, and copying.

use rustix::mm::{Advice, MremapFlags, madvise, mremap, munmap};
use std::ops::Range;

pub const PAGE_SIZE: usize = 4096;
/// The size in bytes from which huge pages are requested. They are about eight times cheaper to fault in.
pub const HUGE_PAGE_THRESHOLD: usize = 8 << 20;

/// Unmaps the whole pages inside `bytes` from the page table, if they are in a shared mapping, such as that of a file.
/// The kernel maps them again on access. Private memory would lose its content, and is left alone.
pub fn release_file_pages(bytes: &[u8]) {
    let range = bytes.as_ptr_range();
    let (start, end) =
        ((range.start as usize).next_multiple_of(PAGE_SIZE), range.end as usize / PAGE_SIZE * PAGE_SIZE);
    // SAFETY: with an old size of 0, `mremap` creates an alias, which only a shared mapping can have. A slice lies in
    // one allocation, so all of it is shared if its first page is, and `MADV_DONTNEED` keeps its content.
    unsafe {
        if start < end
            && let Ok(alias) = mremap(start as *mut _, 0, PAGE_SIZE, MremapFlags::MAYMOVE)
        {
            munmap(alias, PAGE_SIZE).ok();
            madvise(start as *mut _, end - start, Advice::LinuxDontNeed).ok();
        }
    }
}

/// Populates the page tables of the writable range `pages`. A kernel before 5.14 faults them in on first access.
pub fn fault_in(pages: Range<usize>) {
    // SAFETY: the advice changes no content.
    unsafe { madvise(pages.start as *mut _, pages.len(), Advice::LinuxPopulateWrite) }.ok();
}

/// Enables or disables transparent huge pages for the part of `range` that is not faulted in yet.
pub fn prefer_huge_pages(range: Range<usize>, is_enabled: bool) {
    let start = range.start / PAGE_SIZE * PAGE_SIZE;
    let advice = if is_enabled { Advice::LinuxHugepage } else { Advice::LinuxNoHugepage };
    // SAFETY: the advice changes no content.
    unsafe { madvise(start as *mut _, range.end - start, advice) }.ok();
}

/// `memcpy`, inlined for a few words, where the call would cost more than the copy.
///
/// # Safety
/// `destination` is valid for writes of `bytes.len()` bytes, and does not overlap `bytes`.
#[inline(always)]
pub unsafe fn copy_short(bytes: &[u8], destination: *mut u8) {
    /// Copies the first and the last `N` bytes, which may overlap.
    unsafe fn copy_ends<const N: usize>(bytes: &[u8], destination: *mut u8) {
        for offset in [0, bytes.len() - N] {
            // SAFETY: both ranges are in bounds.
            unsafe { destination.add(offset).copy_from_nonoverlapping(bytes.as_ptr().add(offset), N) };
        }
    }
    // SAFETY: the caller's contract.
    unsafe {
        match bytes.len() {
            1 => destination.write(bytes[0]),
            4..8 => copy_ends::<4>(bytes, destination),
            8..=16 => copy_ends::<8>(bytes, destination),
            17..=32 => copy_ends::<16>(bytes, destination),
            length => destination.copy_from_nonoverlapping(bytes.as_ptr(), length),
        }
    }
}

/// `extend_from_slice`, for a slice that is usually short.
#[inline(always)]
pub fn append_short<T: Copy + TryInto<u128>>(vector: &mut Vec<T>, items: &[T]) {
    vector.reserve(items.len());
    // SAFETY: the capacity is reserved, and integers have no padding.
    unsafe {
        let bytes = std::slice::from_raw_parts(items.as_ptr().cast(), size_of_val(items));
        copy_short(bytes, vector.as_mut_ptr().add(vector.len()).cast());
        vector.set_len(vector.len() + items.len());
    }
}

/// `extend_from_slice`, for a vector that may grow to many megabytes. Huge pages make that cheaper to fill, to fork and
/// to free.
pub fn append_long(vector: &mut Vec<u8>, bytes: &[u8]) {
    let old_capacity = vector.capacity();
    vector.reserve(bytes.len());
    if vector.capacity() > old_capacity.max(HUGE_PAGE_THRESHOLD) {
        let start = vector.as_ptr() as usize;
        prefer_huge_pages(start..start + vector.capacity(), true);
    }
    vector.extend_from_slice(bytes);
}

#[test]
fn release_file_pages_keeps_the_content_of_private_memory() {
    let bytes = vec![7; 4 * PAGE_SIZE];
    release_file_pages(&bytes);
    assert!(std::hint::black_box(bytes) == [7; 4 * PAGE_SIZE]);
}
