//! Maps the address of each object that a save has visited to its node index.
//!
//! Julia allocates objects in pages, so one table per page never rehashes and preserves locality. A table has one slot
//! per 64 bytes, and covers the objects at one offset modulo 64. The objects of a page have one size, so it needs only
//! as many tables as that size has offsets, which reduces cache misses on large graphs.

use rustc_hash::FxHashMap;

const STRIDE: usize = 64;
const PAGE_SIZE: usize = 16 << 10;
/// A directory lists the tables of this many bytes, for one offset.
const REGION_SIZE: usize = 2 << 20;
const SLOTS_PER_PAGE: usize = PAGE_SIZE / STRIDE;
const PAGES_PER_REGION: usize = REGION_SIZE / PAGE_SIZE;

#[derive(Default)]
pub struct AddressIndexMap {
    /// Where each directory starts in `tables`.
    directories: FxHashMap<usize, usize>,
    /// Zero, or where a table ends in `slots`, in tables.
    tables: Vec<u32>,
    /// Zero, or a node index plus one.
    slots: Vec<u32>,
}

/// The position of an object's entry in [`AddressIndexMap`].
#[derive(Clone, Copy)]
pub struct Slot(usize);

/// The directory's key, the page within it, and the slot within that.
fn split_address(address: usize) -> (usize, usize, usize) {
    let key = address / REGION_SIZE * STRIDE + address % STRIDE;
    (key, address / PAGE_SIZE % PAGES_PER_REGION, address / STRIDE % SLOTS_PER_PAGE)
}

/// Returns the index of the first new item.
#[cold]
fn append_zeroes(items: &mut Vec<u32>, count: usize) -> usize {
    items.resize(items.len() + count, 0);
    items.len() - count
}

impl AddressIndexMap {
    /// Finds or allocates the slot for `address`, and prefetches it.
    #[inline]
    pub fn reserve_slot(&mut self, address: usize) -> Slot {
        let (key, page, slot_in_page) = split_address(address);
        let directory =
            *self.directories.entry(key).or_insert_with(|| append_zeroes(&mut self.tables, PAGES_PER_REGION));
        let table = &mut self.tables[directory + page];
        if *table == 0 {
            *table = (append_zeroes(&mut self.slots, SLOTS_PER_PAGE) / SLOTS_PER_PAGE + 1) as u32;
        }
        let slot = (*table as usize - 1) * SLOTS_PER_PAGE + slot_in_page;
        crate::os::cpu::prefetch(self.slots.as_ptr().wrapping_add(slot));
        Slot(slot)
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<usize> {
        (self.slots[slot.0] as usize).checked_sub(1)
    }

    #[inline]
    pub fn set(&mut self, slot: Slot, index: usize) {
        self.slots[slot.0] = index as u32 + 1;
    }

    pub fn get_memory_size(&self) -> usize {
        (self.tables.capacity() + self.slots.capacity()) * size_of::<u32>()
    }

    pub fn find(&self, address: usize) -> Option<usize> {
        let (key, page, slot_in_page) = split_address(address);
        let table = (self.tables[self.directories.get(&key)? + page] as usize).checked_sub(1)?;
        self.get(Slot(table * SLOTS_PER_PAGE + slot_in_page))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn find_matches_a_hash_map_for_random_addresses() {
        let mut random = fastrand::Rng::with_seed(5);
        let (mut map, mut model) = (AddressIndexMap::default(), FxHashMap::default());
        for index in 0..20_000 {
            let address =
                (random.usize(1..4) << 40) + REGION_SIZE * random.usize(..3) + 8 * random.usize(..10_000)
                    - 40_000;
            assert_eq!(map.find(address), model.get(&address).copied());
            let slot = map.reserve_slot(address);
            map.set(slot, index);
            model.insert(address, index);
        }
    }
}
