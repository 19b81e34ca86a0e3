//! The immortal space: memory for foreign objects that are never freed, like image objects.
//!
//! They are outside the collector's pools and flagged as an image's objects are. So they are laid out densely,
//! and do not count as growth of the heap, which would start a collection during the load.
//!
//! Julia clears the marks of its own images' objects after a full collection, so that they are scanned again.
//! [`crate::host::Root::add_immortal_root`] does that for these.

use crate::host::{Datatype, GcDisableGuard, Value, layout};
use crate::os::memory;
use anyhow::{Context, Result};
use std::ops::Range;

/// Each object follows its `objectid`, which 1.12 reads from there, and its header.
const PREFIX: usize = 2 * layout::HEADER_SIZE;

/// A bump allocator for the immortal space.
#[derive(Default)]
pub struct Arena {
    free: Range<usize>,
    used: usize,
}

impl Arena {
    /// The allocation size of an object of `size` bytes, including its prefix and padding.
    pub fn get_allocation_size(size: usize) -> usize {
        (PREFIX + size).next_multiple_of(16)
    }

    /// Allocates a zeroed object for each size and `objectid` in `objects`. Its type is `Nothing` until it is retagged.
    pub fn allocate(
        &mut self,
        gc: &GcDisableGuard,
        objects: impl Iterator<Item = (usize, u64)> + Clone,
    ) -> Result<Vec<Value>> {
        let mut reservation =
            self.reserve(objects.clone().map(|(size, _)| Self::get_allocation_size(size)).sum())?;
        let allocate = |(size, id)| {
            let mut table = [None];
            // SAFETY: the object is initialized immediately, and no collection has seen it.
            unsafe {
                reservation.take(size, 0, &mut table);
                table[0].inspect(|&object| reservation.initialize(object, gc.nothing().datatype(), id))
            }
        };
        Ok(objects.filter_map(allocate).collect())
    }

    pub fn reserve(&mut self, bytes: usize) -> Result<Reservation> {
        if self.free.len() < bytes {
            // Untouched pages use no physical memory.
            let size = bytes.max(self.used).max(16 << 10).next_multiple_of(memory::PAGE_SIZE);
            let start = memmap2::MmapMut::map_anon(size).context("out of memory")?;
            let start = std::mem::ManuallyDrop::new(start).as_mut_ptr() as usize;
            self.free = start..start + size;
        }
        let start = self.free.start;
        self.free.start += bytes;
        self.used += bytes;
        if bytes >= memory::HUGE_PAGE_THRESHOLD {
            memory::prefer_huge_pages(start..self.free.start, true);
        }
        Ok(Reservation { taken: start..start, end: self.free.start, ..Reservation::default() })
    }
}

/// A range of an [`Arena`]. Assigning addresses does not touch its pages, so that any thread can later write each page
/// in a single pass.
#[derive(Default)]
pub struct Reservation {
    taken: Range<usize>,
    end: usize,
    latest: StridedRange,
    /// The longest strided range, whose addresses are computed without a table lookup.
    pub longest_range: StridedRange,
}

/// Objects of one size with consecutive node indices.
#[derive(Clone, Copy, Default)]
pub struct StridedRange {
    first: usize,
    count: usize,
    address: usize,
    stride: usize,
}

impl StridedRange {
    #[inline(always)]
    pub fn address(self, node: usize) -> Option<usize> {
        let index = node.wrapping_sub(self.first);
        (index < self.count).then(|| self.address + index * self.stride)
    }
}

impl Reservation {
    /// Assigns addresses to `table`, which starts at node `first`. It needs [`crate::host::Root::add_immortal_root`].
    ///
    /// # Safety
    /// Nothing dereferences an address before [`Self::initialize`] has written its header.
    pub unsafe fn take(&mut self, size: usize, first: usize, table: &mut [Option<Value>]) {
        let (start, stride) = (self.taken.end, Arena::get_allocation_size(size));
        self.taken.end += stride * table.len();
        assert!(self.taken.end <= self.end);
        if (self.latest.stride, self.latest.first + self.latest.count) != (stride, first) {
            self.latest = StridedRange { first, count: 0, address: start + PREFIX, stride };
        }
        self.latest.count += table.len();
        if self.latest.count > self.longest_range.count {
            self.longest_range = self.latest;
        }
        for (index, slot) in table.iter_mut().enumerate() {
            // SAFETY: the caller's contract.
            *slot = unsafe { Value::from_raw((start + index * stride + PREFIX) as *mut u8) };
        }
    }

    pub fn is_empty(&self) -> bool {
        self.taken.is_empty()
    }

    #[inline]
    pub fn contains(&self, object: Value) -> bool {
        self.taken.contains(&object.address().wrapping_sub(PREFIX))
    }

    /// Prefaults the pages from `first` to `last`, which is much cheaper than one page fault each.
    pub fn fault_in(&self, first: Value, last: Value) {
        assert!(self.contains(first) && self.contains(last));
        let pages = first.address() / memory::PAGE_SIZE * memory::PAGE_SIZE..last.address();
        if pages.len() > 4 * memory::PAGE_SIZE {
            memory::fault_in(pages);
        }
    }

    /// Writes the header and the `objectid` `id` of `object`, if it is in this reservation.
    ///
    /// # Safety
    /// No collection has seen the object, and no other thread uses it.
    #[inline]
    pub unsafe fn initialize(&self, object: Value, datatype: Datatype, id: u64) {
        if self.contains(object) {
            let header = datatype.value().address() | layout::OLD_AND_MARKED | layout::IN_IMAGE_BIT;
            // SAFETY: `take` reserved `PREFIX` bytes before the object.
            unsafe { object.as_ptr::<[usize; 2]>().byte_sub(PREFIX).write([id as usize, header]) };
        }
    }
}

impl Value {
    /// Clears the mark bit of an immortal foreign object that has pointers. Returns whether this is such an object.
    ///
    /// # Safety
    /// The collector has stopped the world, and the caller marks the object again.
    pub(in crate::host) unsafe fn unmark_if_immortal(self) -> bool {
        let is_immortal = self.in_image() && self.datatype().is_foreign() && self.datatype().has_pointers();
        if is_immortal {
            // SAFETY: the caller's contract.
            unsafe { self.set_gc_bits(layout::OLD_BIT) };
        }
        is_immortal
    }

    /// # Safety
    /// No other thread is marking, and the bits keep the collector's invariants.
    pub(in crate::host) unsafe fn set_gc_bits(self, bits: usize) {
        let header = self.header() & !layout::OLD_AND_MARKED | bits;
        // SAFETY: every object follows its header.
        unsafe { self.as_ptr::<usize>().byte_sub(layout::HEADER_SIZE).write(header) };
    }
}
