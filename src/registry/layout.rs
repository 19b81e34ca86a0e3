//! A declared layout: the offsets of an instance's raw bytes and references.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// What a field holds.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    Bytes(usize),
    /// Null, or the address of an object plus `offset`. If `tagged`, it can also be an immediate.
    Word {
        offset: isize,
        tagged: bool,
    },
}

pub struct Field {
    pub name: String,
    /// The provider's name for the field's type. It may be empty.
    pub type_name: String,
    pub offset: usize,
    pub content: Content,
}

impl Field {
    fn get_extent(&self) -> Range<usize> {
        let size = if let Content::Bytes(size) = self.content { size } else { 8 };
        self.offset..self.offset.saturating_add(size)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct WordField {
    pub name: String,
    pub at: usize,
    pub offset: isize,
    pub tagged: bool,
}

/// The fixed part of an instance, or one element of its tail.
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    pub size: usize,
    /// The byte ranges of the raw fields, with adjacent ranges merged.
    pub raw: Vec<Range<usize>>,
    pub raw_size: usize,
    pub words: Vec<WordField>,
}

impl Part {
    fn new(fields: &[Field], size: usize, mask: u64) -> Result<Self> {
        let mut sorted: Vec<_> = fields.iter().collect();
        sorted.sort_by_key(|field| field.offset);
        for pair in sorted.windows(2) {
            ensure!(
                pair[0].get_extent().end <= pair[1].offset,
                "the fields `{}` and `{}` overlap",
                pair[0].name,
                pair[1].name
            );
        }
        let mut part = Self { size, raw: Vec::new(), raw_size: 0, words: Vec::new() };
        for field in fields {
            let (name, extent) = (field.name.clone(), field.get_extent());
            ensure!(extent.end <= size, "the field `{name}` ends after the size, {size}");
            match field.content {
                Content::Word { offset, tagged } => {
                    ensure!(
                        !tagged || mask != 0,
                        "the field `{name}` is tagged, but the immediate mask is 0"
                    );
                    part.words.push(WordField { name, at: field.offset, offset, tagged });
                }
                Content::Bytes(size) => {
                    part.raw_size += size;
                    match part.raw.last_mut() {
                        Some(last) if last.end == extent.start => last.end = extent.end,
                        _ => part.raw.push(extent),
                    }
                }
            }
        }
        Ok(part)
    }

    /// Whether the serialized form equals the in-memory form.
    pub fn is_contiguous_bytes(&self) -> bool {
        self.raw_size == self.size && self.raw.len() == 1
    }
}

/// Elements that follow the fixed part.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tail {
    /// The byte range of the element count, an unsigned integer, in the fixed part.
    pub length: Range<usize>,
    pub element: Part,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    pub head: Part,
    pub tail: Option<Tail>,
    /// The first is the hash of the schema: the names, types, sizes and order of the fields, but not their
    /// padding. The second omits names and types, and is what releases up to 0.1.2 saved.
    pub hashes: [u64; 2],
}

/// A tail as a provider declares it.
pub struct TailFields<'a> {
    pub fields: &'a [Field],
    pub stride: usize,
    /// The name of the fixed field that counts the elements.
    pub length: &'a str,
}

impl Layout {
    pub fn new(fields: &[Field], size: usize, mask: u64, tail: Option<TailFields>) -> Result<Self> {
        let contents = |fields: &[Field]| fields.iter().map(|field| field.content).collect::<Vec<_>>();
        let structure = (contents(fields), tail.as_ref().map(|tail| contents(tail.fields)), mask);
        let names = |fields: &[Field]| {
            fields.iter().map(|f| (f.name.clone(), f.type_name.clone())).collect::<Vec<_>>()
        };
        let names = (names(fields), tail.as_ref().map(|tail| (names(tail.fields), tail.length)));
        let hashes = [postcard::to_vec(&(&structure, names))?, postcard::to_vec(&structure)?];
        let hashes = hashes.map(|bytes| xxhash_rust::xxh3::xxh3_64(&bytes));
        let tail = tail.map(|TailFields { fields: element, stride, length: name }| {
            let length = fields.iter().find(|field| field.name == name);
            let length = length.with_context(|| format!("there is no field `{name}` to count the tail"))?;
            ensure!(
                matches!(length.content, Content::Bytes(1 | 2 | 4 | 8)),
                "the field `{name}` is not an integer of 1, 2, 4 or 8 bytes"
            );
            let element = Part::new(element, stride, mask)?;
            ensure!(element.raw_size + element.words.len() > 0, "the tail's elements are empty");
            Ok(Tail { length: length.get_extent(), element })
        });
        Ok(Self { head: Part::new(fields, size, mask)?, tail: tail.transpose()?, hashes })
    }

    pub fn has_references(&self) -> bool {
        !self.head.words.is_empty() || self.tail.as_ref().is_some_and(|tail| !tail.element.words.is_empty())
    }

    /// The size in bytes of an instance whose tail has length `elements`.
    #[inline]
    pub fn size(&self, elements: usize) -> Option<usize> {
        self.tail
            .as_ref()
            .map_or(0, |tail| tail.element.size)
            .checked_mul(elements)?
            .checked_add(self.head.size)
    }

    /// The tail length of a node with the byte count `bytes` and the word count `words`.
    pub fn elements(&self, bytes: usize, words: usize) -> Option<usize> {
        let (bytes, words) =
            (bytes.checked_sub(self.head.raw_size)?, words.checked_sub(self.head.words.len())?);
        let counts =
            self.tail.as_ref().map_or((0, 0), |tail| (tail.element.raw_size, tail.element.words.len()));
        let count = bytes.checked_div(counts.0).or(words.checked_div(counts.1)).unwrap_or(0);
        ((count * counts.0, count.checked_mul(counts.1)?) == (bytes, words)).then_some(count)
    }
}
