//! Julia's `arraylist_t`, a growable list of pointers.

use crate::host::layout;
use std::mem::offset_of;

const INLINE: usize = 29;

/// `T` is a pointer.
#[repr(C)]
pub struct ArrayList<T> {
    length: usize,
    capacity: usize,
    items: *mut T,
    inline: [usize; INLINE],
}

const _: () = {
    type List = ArrayList<*mut u8>;
    assert!(offset_of!(List, length) == layout::LIST_LENGTH && offset_of!(List, items) == layout::LIST_ITEMS);
    assert!(size_of::<List>() == layout::LIST_SIZE);
};

impl<T: Copy> ArrayList<T> {
    pub(super) fn items(&self) -> &[T] {
        // SAFETY: `items` is never null, and points to `length` items.
        unsafe { std::slice::from_raw_parts(self.items, self.length) }
    }

    /// Removes the entries of `N` items, from the item at `start` on, for which `matches` holds. Returns whether any did.
    #[inline]
    pub(super) fn remove_entries<const N: usize>(
        &mut self,
        start: usize,
        matches: impl Fn([T; N]) -> bool,
    ) -> bool {
        let (old_length, mut index) = (self.length, start);
        while let Some(&entry) = self.items().get(index..).and_then(<[T]>::first_chunk) {
            if matches(entry) {
                self.length -= N;
                // SAFETY: both ranges are within the items that the list had.
                unsafe { self.items.add(index).copy_from(self.items.add(index + N), self.length - index) };
            } else {
                index += N;
            }
        }
        self.length != old_length
    }

    /// Calls `fill` with an empty list, and returns its items.
    ///
    /// # Safety
    /// `fill` changes the list only by Julia's functions, and adds only `T`s.
    pub(super) unsafe fn collect(fill: impl FnOnce(*mut Self)) -> Vec<T> {
        let mut list = Self { length: 0, capacity: INLINE, items: std::ptr::null_mut(), inline: [0; INLINE] };
        let list = &raw mut list;
        // SAFETY: the list starts out as `arraylist_new` leaves it, and grows with `malloc`.
        unsafe {
            let inline = (&raw mut (*list).inline).cast();
            (*list).items = inline;
            fill(list);
            let items = std::slice::from_raw_parts((*list).items, (*list).length).to_vec();
            if (*list).items != inline {
                libc::free((*list).items.cast());
            }
            items
        }
    }
}
