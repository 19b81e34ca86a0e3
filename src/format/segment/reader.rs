//! Reads segments, and verifies their sizes.

use super::{Head, Kind, SPARE_BITS, Shape, Word, WordEncoding};
use crate::error::corrupt_graph;
use anyhow::{Context, Result, ensure};
use std::borrow::Cow;

/// The segments that are left to read.
#[derive(Clone, Copy, Default)]
pub struct Input<'a> {
    /// Each segment's head and shapes, and then its data unless that is in `data`.
    heads: &'a [u8],
    data: Option<&'a [u8]>,
}

impl<'a> Input<'a> {
    pub fn from_interleaved(bytes: &'a [u8]) -> Self {
        Self { heads: bytes, data: None }
    }

    pub fn from_sections(heads: &'a [u8], data: &'a [u8]) -> Self {
        Self { heads, data: Some(data) }
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty() && self.data.is_none_or(<[u8]>::is_empty)
    }
}

/// One node of a segment.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: usize,
    pub bytes: &'a [u8],
    pub words: &'a [u8],
}

/// Where a node's bytes and words start in its segment.
#[derive(Clone, Copy)]
pub struct RecordOffsets {
    kind: usize,
    bytes: usize,
    words: usize,
}

/// Consecutive nodes of one shape.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub shape: Shape,
    pub count: usize,
    pub data: &'a [u8],
    stride: usize,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn get_record(&self, index: usize) -> Record<'a> {
        let (bytes, words) = self.data[index * self.stride..][..self.stride].split_at(self.shape.byte_count);
        Record { kind: self.shape.kind as usize, bytes, words }
    }

    /// Removes and returns the first `count` nodes, or all if there are fewer.
    #[inline]
    pub fn split_off(&mut self, count: usize) -> Self {
        let count = count.min(self.count);
        let (data, rest) = self.data.split_at(count * self.stride);
        (self.count, self.data) = (self.count - count, rest);
        Self { count, data, ..*self }
    }

    /// Each block has about `block_size` bytes.
    #[inline]
    pub fn split_blocks(mut self, block_size: usize) -> impl Iterator<Item = Self> {
        let count =
            if self.data.len() <= block_size { block_size } else { (block_size / self.stride).max(1) };
        std::iter::from_fn(move || (self.count > 0).then(|| self.split_off(count)))
    }
}

/// A segment whose sizes are verified. Its words are checked when they are resolved.
pub struct Segment<'a> {
    pub head: Head,
    shapes: Cow<'a, [u8]>,
    /// The roots, and then the nodes.
    data: Cow<'a, [u8]>,
}

impl<'a> Segment<'a> {
    /// Parses the next segment, and adds its kinds to those of the earlier ones.
    pub fn parse_next(input: &mut Input<'a>, kinds: &mut Vec<Kind>) -> Result<Self> {
        let head: Head;
        (head, input.heads) = postcard::take_from_bytes(input.heads)
            .with_context(|| corrupt_graph!("a segment head cannot be decoded"))?;
        let shapes = input
            .heads
            .split_off(..head.shapes_size)
            .with_context(|| corrupt_graph!("{} bytes of shapes exceed the input", head.shapes_size))?;
        let data = input
            .data
            .as_mut()
            .unwrap_or(&mut input.heads)
            .split_off(..head.data_size)
            .with_context(|| corrupt_graph!("{} bytes of data exceed the input", head.data_size))?;
        ensure!(
            head.root_count.saturating_mul(WordEncoding::NARROW.width()) <= head.data_size
                && head.kinds.iter().all(|kind| kind.get_encoding().mask & !SPARE_BITS == 0),
            corrupt_graph!("the root count, {}, or a word mask is out of range", head.root_count)
        );
        kinds.extend_from_slice(&head.kinds);
        let segment = Self { head, shapes: shapes.into(), data: data.into() };
        segment.check_sizes(kinds).with_context(|| {
            corrupt_graph!("the shapes of a segment do not match its node count and data size")
        })?;
        Ok(segment)
    }

    /// The data of the roots, and that of the nodes.
    fn split_data(&self) -> (&[u8], &[u8]) {
        self.data.split_at(self.head.root_count * WordEncoding::NARROW.width())
    }

    fn check_sizes(&self, kinds: &[Kind]) -> Option<()> {
        let (mut shapes, mut data) = (&self.shapes[..], self.split_data().1);
        let (mut nodes, mut words) = (0usize, self.head.root_count);
        while !shapes.is_empty() {
            let run = parse_run(&mut shapes, &mut data, kinds)?;
            nodes = nodes.checked_add(run.count)?;
            words += run.count * run.shape.word_count;
        }
        // Each node is referenced by a word, so even empty ones cannot outnumber the bytes.
        (data.is_empty() && nodes == self.head.node_count && nodes <= words).then_some(())
    }

    pub fn into_owned(self) -> Segment<'static> {
        Segment {
            head: self.head,
            shapes: self.shapes.into_owned().into(),
            data: self.data.into_owned().into(),
        }
    }

    pub fn get_data(&self) -> &[u8] {
        &self.data
    }

    /// The roots that the segment was saved from.
    pub fn roots(&self) -> impl ExactSizeIterator<Item = Word> {
        WordEncoding::NARROW.decode_all(self.split_data().0)
    }

    pub fn runs(&self, kinds: &[Kind]) -> impl Iterator<Item = Run<'_>> {
        let (mut shapes, mut data) = (&self.shapes[..], self.split_data().1);
        std::iter::from_fn(move || parse_run(&mut shapes, &mut data, kinds))
    }

    /// An index for [`Self::get_record`].
    pub fn index_records(&self, kinds: &[Kind]) -> Vec<RecordOffsets> {
        let offset = |part: &[u8]| part.as_ptr() as usize - self.data.as_ptr() as usize;
        let get_offsets = |record: Record| RecordOffsets {
            kind: record.kind,
            bytes: offset(record.bytes),
            words: offset(record.words),
        };
        self.records(kinds).map(get_offsets).collect()
    }

    pub fn get_record(&self, offsets: &[RecordOffsets], index: usize) -> Record<'_> {
        let RecordOffsets { kind, bytes, words } = offsets[index];
        let end = offsets.get(index + 1).map_or(self.data.len(), |next| next.bytes);
        Record { kind, bytes: &self.data[bytes..words], words: &self.data[words..end] }
    }

    pub fn records(&self, kinds: &[Kind]) -> impl Iterator<Item = Record<'_>> {
        self.runs(kinds).flat_map(|run| (0..run.count).map(move |index| run.get_record(index)))
    }
}

#[inline(always)]
fn parse_run<'a>(shapes: &mut &[u8], data: &mut &'a [u8], kinds: &[Kind]) -> Option<Run<'a>> {
    let ((shape, count), rest) = match **shapes {
        // Four varints of one byte each.
        [kind, bytes, words, count, ref rest @ ..] if (kind | bytes | words | count) < 0x80 => (
            (Shape { kind: kind.into(), byte_count: bytes.into(), word_count: words.into() }, count.into()),
            rest,
        ),
        _ => postcard::take_from_bytes::<(Shape, usize)>(shapes).ok()?,
    };
    *shapes = rest;
    let width = kinds.get(shape.kind as usize)?.get_encoding().width();
    let stride = shape.word_count.checked_mul(width)?.checked_add(shape.byte_count)?;
    (count > 0).then_some(())?;
    Some(Run { shape, count, stride, data: data.split_off(..stride.checked_mul(count)?)? })
}
