//! Copies between an instance and its bytes and words, as a declared layout says.

use super::callback::jlsd_writer_t as Writer;
use crate::error::corrupt_graph;
use crate::format::segment::{Record, Word, WordEncoding};
use crate::host::{StridedRange, Value};
use crate::os::memory;
use crate::registry::layout::{Layout, Part, Tail, WordField};
use anyhow::{Context, Result};

/// # Safety
/// `object` has the layout's fixed part.
#[inline]
unsafe fn read_tail_length(tail: &Tail, object: Value) -> usize {
    let mut bytes = [0; 8];
    // SAFETY: the field is in the fixed part, and has at most eight bytes.
    unsafe { object.as_ptr::<u8>().add(tail.length.start).copy_to(bytes.as_mut_ptr(), tail.length.len()) };
    usize::from_le_bytes(bytes)
}

/// # Safety
/// `start` points to a `part` of a live instance.
#[inline]
unsafe fn save_part(part: &Part, start: *const u8, mask: u64, element: Option<usize>, writer: &mut Writer) {
    for raw in &part.raw {
        // SAFETY: the field is inside the part.
        let bytes = unsafe { std::slice::from_raw_parts(start.add(raw.start), raw.len()) };
        memory::append_short(&mut writer.bytes, bytes);
    }
    for field in &part.words {
        writer.add_label(|| {
            let dot = if field.name.is_empty() { "" } else { "." };
            format!("{}{dot}{}", element.map_or(String::new(), |n| format!("[{}]", n + 1)), field.name)
        });
        // SAFETY: as above.
        let word = unsafe { start.add(field.at).cast::<usize>().read_unaligned() };
        let is_address = word != 0 && !(field.tagged && word as u64 & mask != 0);
        writer.words.push(if is_address { word.wrapping_sub(field.offset as usize) } else { word });
    }
}

/// # Safety
/// `object` has the layout.
#[inline]
pub unsafe fn save(layout: &Layout, mask: u64, object: Value, writer: &mut Writer) -> Result<()> {
    let start = object.as_ptr::<u8>();
    writer.size = layout.head.size;
    // SAFETY: the caller's contract.
    unsafe {
        save_part(&layout.head, start, mask, None, writer);
        let Some(tail) = &layout.tail else { return Ok(()) };
        let (count, element) = (read_tail_length(tail, object), &tail.element);
        writer.size = layout.size(count).context("its length field is too large")?;
        let start = start.add(layout.head.size);
        if element.is_contiguous_bytes() {
            writer.bytes.extend_from_slice(std::slice::from_raw_parts(start, count * element.size));
        } else {
            (0..count).for_each(|n| save_part(element, start.add(n * element.size), mask, Some(n), writer));
        }
    }
    Ok(())
}

#[inline(always)]
pub fn resolve_node(nodes: &[Option<Value>], node: usize) -> Result<Value> {
    nodes.get(node).copied().flatten().with_context(|| {
        corrupt_graph!("node {node} is out of range or unallocated (node_count = {})", nodes.len())
    })
}

/// A tail is filled in chunks of about this many bytes.
const TAIL_CHUNK_SIZE: usize = 2 << 20;

/// Fills instances whose records have one shape.
#[derive(Clone, Copy)]
pub struct Filler<'a> {
    pub layout: &'a Layout,
    pub encoding: WordEncoding,
    pub nodes: &'a [Option<Value>],
    /// The nodes whose addresses are computed without a lookup in `nodes`.
    pub longest_range: StridedRange,
    /// Called with each chunk of a long tail's input after it is consumed.
    pub release: fn(&[u8]),
}

impl Filler<'_> {
    /// Fills `count` parts one field at a time, as such short loops let their cache misses overlap.
    ///
    /// # Safety
    /// `locate_part` returns the writable address of a part, and the record's bytes and words from that part on.
    #[inline(always)]
    unsafe fn fill_parts<'r>(
        self,
        part: &Part,
        count: usize,
        locate_part: impl Fn(usize) -> Option<(*mut u8, &'r [u8], &'r [u8])>,
    ) -> Option<()> {
        let mut read = 0;
        for raw in &part.raw {
            for index in 0..count {
                let (start, bytes, _) = locate_part(index)?;
                // SAFETY: the field is inside the part.
                unsafe { memory::copy_short(bytes.get(read..read + raw.len())?, start.add(raw.start)) };
            }
            read += raw.len();
        }
        for (position, field) in part.words.iter().enumerate() {
            for index in 0..count {
                let (start, _, words) = locate_part(index)?;
                // SAFETY: as above.
                unsafe { self.store_word(start, field, self.encoding.decode(words, position)) }?;
            }
        }
        Some(())
    }

    /// # Safety
    /// `start` is a part of an instance that has `field`.
    #[inline(always)]
    unsafe fn store_word(self, start: *mut u8, field: &WordField, word: Word) -> Option<()> {
        let bits = match word {
            Word::Null => 0,
            Word::Node(node) => {
                let look_up = || Some((*self.nodes.get(node)?)?.address());
                self.longest_range.address(node).or_else(look_up)?.wrapping_add_signed(field.offset)
            }
            Word::Immediate(bits) => field.tagged.then_some(bits as usize)?,
        };
        // SAFETY: the caller's contract.
        unsafe { start.add(field.at).cast::<usize>().write_unaligned(bits) };
        Some(())
    }

    /// Fills the one field that the record's word at `word_index` encodes.
    ///
    /// # Safety
    /// `object` was allocated for `record`, which has that word.
    pub unsafe fn fill_word(self, object: Value, record: Record, word_index: usize) -> Result<()> {
        let head = &self.layout.head;
        let (offset, field) = match (word_index.checked_sub(head.words.len()), &self.layout.tail) {
            (Some(index), Some(Tail { element, .. })) => {
                let word_count = element.words.len();
                (head.size + index / word_count * element.size, &element.words[index % word_count])
            }
            _ => (0, &head.words[word_index]),
        };
        let word = self.encoding.decode(record.words, word_index);
        // SAFETY: the caller's contract.
        unsafe { self.store_word(object.as_ptr::<u8>().add(offset), field, word) }
            .with_context(|| corrupt_graph!("word {word_index} is invalid for its field"))
    }

    /// # Safety
    /// The object's fixed part is filled from the record, and it has capacity for the record's tail.
    unsafe fn fill_tail(self, tail: &Tail, object: Value, record: Record) -> Option<()> {
        let (head, element, width) = (&self.layout.head, &tail.element, self.encoding.width());
        let count = self.layout.elements(record.bytes.len(), record.words.len() / width)?;
        // SAFETY: the caller's contract.
        (unsafe { read_tail_length(tail, object) } == count).then_some(())?;
        let (mut bytes, mut words) =
            (&record.bytes[head.raw_size..], &record.words[head.words.len() * width..]);
        let (mut start, mut remaining) = (object.as_ptr::<u8>().wrapping_add(head.size), count);
        let (step, is_long) = (element.words.len() * width, bytes.len() + words.len() > TAIL_CHUNK_SIZE);
        while remaining > 0 {
            let count =
                if is_long { (TAIL_CHUNK_SIZE / element.size).clamp(1, remaining) } else { remaining };
            let (bytes, words) =
                (bytes.split_off(..count * element.raw_size)?, words.split_off(..count * step)?);
            // SAFETY: the caller's contract.
            unsafe {
                if element.is_contiguous_bytes() {
                    memory::copy_short(bytes, start);
                } else {
                    self.fill_parts(element, count, |n| {
                        Some((
                            start.add(n * element.size),
                            &bytes[n * element.raw_size..],
                            &words[n * step..],
                        ))
                    })?;
                }
            }
            if is_long {
                [bytes, words].into_iter().for_each(self.release);
            }
            (start, remaining) = (start.wrapping_add(count * element.size), remaining - count);
        }
        Some(())
    }

    /// # Safety
    /// Each object was allocated for the record with its index, and no other thread uses it.
    #[inline(always)]
    pub unsafe fn fill<'r>(
        self,
        objects: &[Option<Value>],
        record: impl Fn(usize) -> Record<'r>,
    ) -> Result<()> {
        let locate_part = |index: usize| {
            let Record { bytes, words, .. } = record(index);
            Some((objects[index]?.as_ptr(), bytes, words))
        };
        // SAFETY: the caller's contract.
        let filled = unsafe {
            self.fill_parts(&self.layout.head, objects.len(), locate_part).and_then(|()| {
                let Some(tail) = &self.layout.tail else { return Some(()) };
                (0..objects.len()).try_for_each(|index| self.fill_tail(tail, objects[index]?, record(index)))
            })
        };
        if filled.is_none() {
            // The type's mark function trusts the length field, and a conservative scan can still find the objects.
            for object in objects.iter().flatten() {
                // SAFETY: the caller's contract.
                unsafe { object.as_ptr::<u8>().write_bytes(0, self.layout.head.size) };
            }
        }
        filled.with_context(|| corrupt_graph!("a record does not match the layout of its type"))
    }
}
