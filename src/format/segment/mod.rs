//! A segment: consecutive nodes of a saved graph, each as bytes and words.
//!
//! A graph is one or more segments. Nodes, kinds and strings are numbered across all of them, and a
//! segment refers only to its own and to earlier ones.

mod builder;
mod reader;

pub use builder::Builder;
pub use reader::{Input, Record, RecordOffsets, Run, Segment};

use serde::{Deserialize, Serialize};

/// A node index plus one fits in a four-byte word.
pub const MAX_NODE_COUNT: usize = u32::MAX as usize - 1;
/// The bits that no address has set, and that may therefore mark an immediate.
pub const SPARE_BITS: u64 = 0xffff_0000_0000_0007;

/// A foreign type, as files name it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TypeName {
    Declared {
        package: Option<u128>,
        path: Vec<String>,
    },
    /// A name that the provider chose, which is valid wherever the type is declared.
    Stable(String),
}

impl std::fmt::Display for TypeName {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Declared { path, .. } => f.write_str(&path.join(".")),
            Self::Stable(name) => f.write_str(name),
        }
    }
}

/// The Julia types whose values are saved as raw bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Plain {
    Nothing,
    Bool,
    Int64,
    Float64,
    String,
    Symbol,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// An object that the caller saves. The node is empty.
    External,
    Plain(Plain),
    /// The bytes are the object's name.
    Named(TypeName),
    Instance {
        name: TypeName,
        version: u32,
        /// The bits that mark a word as an immediate.
        mask: u64,
        /// A hash of the declared layout, if there is one.
        layout: Option<u64>,
    },
}

impl Kind {
    pub fn get_encoding(&self) -> WordEncoding {
        WordEncoding { mask: if let Self::Instance { mask, .. } = self { *mask } else { 0 } }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    Null,
    Immediate(u64),
    Node(usize),
}

/// How a kind's words are encoded: in four bytes, or in eight if they can be immediates.
#[derive(Clone, Copy)]
pub struct WordEncoding {
    pub mask: u64,
}

impl WordEncoding {
    pub const NARROW: Self = Self { mask: 0 };

    #[inline]
    pub fn width(self) -> usize {
        if self.mask == 0 { 4 } else { 8 }
    }

    /// Writes a word at the start of `bytes`.
    #[inline]
    pub fn encode(self, word: Word, bytes: &mut [u8]) {
        let code = match word {
            Word::Null => 0,
            Word::Node(node) => node as u64 + 1,
            Word::Immediate(bits) => return bytes[..8].copy_from_slice(&bits.to_le_bytes()),
        };
        match self.mask {
            0 => bytes[..4].copy_from_slice(&(code as u32).to_le_bytes()),
            _ => bytes[..8].copy_from_slice(&(code << 3).to_le_bytes()),
        }
    }

    #[inline]
    pub fn decode(self, bytes: &[u8], index: usize) -> Word {
        let code = if self.mask == 0 {
            u32::from_le_bytes(bytes.as_chunks().0[index]).into()
        } else {
            let bits = u64::from_le_bytes(bytes.as_chunks().0[index]);
            if bits & self.mask != 0 {
                return Word::Immediate(bits);
            }
            bits >> 3
        };
        if code == 0 { Word::Null } else { Word::Node(code as usize - 1) }
    }

    #[inline]
    pub fn decode_all(self, bytes: &[u8]) -> impl ExactSizeIterator<Item = Word> {
        (0..bytes.len() >> self.width().ilog2()).map(move |index| self.decode(bytes, index))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub kind: u32,
    pub byte_count: usize,
    pub word_count: usize,
}

/// What a segment adds to the graph's tables, and the sizes of its parts.
#[derive(Default, Serialize, Deserialize)]
pub struct Head {
    pub kinds: Vec<Kind>,
    pub strings: Vec<Vec<u8>>,
    pub node_count: usize,
    root_count: usize,
    shapes_size: usize,
    data_size: usize,
}

#[cfg(test)]
mod tests {
    use super::*;
    use anyhow::Result;

    type Node = (usize, Vec<u8>, Vec<Word>);

    fn create_random_segment(random: &mut fastrand::Rng) -> (Vec<u8>, Vec<Node>) {
        let instance =
            |mask| Kind::Instance { name: TypeName::Stable("T".into()), version: 1, mask, layout: None };
        let mut builder = Builder::default();
        builder.head.kinds = vec![instance(0), instance(3), instance(1 << 63)];
        let count = random.usize(..30);
        let (mut data, mut nodes) = (vec![0; 4 * count], Vec::new());
        for _ in 0..count {
            let kind = random.usize(..3);
            let encoding = builder.head.kinds[kind].get_encoding();
            let bytes: Vec<_> = (0..random.usize(..3)).map(|_| random.u8(..)).collect();
            let word = |_| match random.u8(..3) {
                0 if kind > 0 => Word::Immediate(random.u64(..) | encoding.mask),
                1 => Word::Null,
                _ => Word::Node(random.usize(..MAX_NODE_COUNT)),
            };
            let words: Vec<_> = (0..nodes.len() % 3).map(word).collect();
            data.extend(&bytes);
            for &word in &words {
                let start = data.len();
                data.resize(start + encoding.width(), 0);
                encoding.encode(word, &mut data[start..]);
            }
            builder.add_node(Shape { kind: kind as u32, byte_count: bytes.len(), word_count: words.len() });
            nodes.push((kind, bytes, words));
        }
        ([builder.finish(count, data.len()), data].concat(), nodes)
    }

    fn parse_nodes(bytes: &[u8]) -> Result<Vec<Node>> {
        let mut kinds = Vec::new();
        let segment = Segment::parse_next(&mut Input::from_interleaved(bytes), &mut kinds)?;
        let node = |r: Record| {
            (r.kind, r.bytes.to_vec(), kinds[r.kind].get_encoding().decode_all(r.words).collect())
        };
        Ok(segment.records(&kinds).map(node).collect())
    }

    #[test]
    fn random_segments_round_trip_and_corruption_never_yields_more_nodes_than_bytes() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..300 {
            let (mut bytes, nodes) = create_random_segment(&mut random);
            assert_eq!(parse_nodes(&bytes).unwrap(), nodes);
            assert!(parse_nodes(&bytes[..random.usize(..bytes.len())]).is_err());
            for _ in 0..20 {
                let index = random.usize(..bytes.len());
                bytes[index] = random.u8(..);
                assert!(parse_nodes(&bytes).map_or(0, |nodes| nodes.len()) <= bytes.len());
            }
        }
    }

    #[test]
    fn parse_rejects_more_empty_nodes_than_references() {
        let mut builder = Builder::default();
        (builder.head.kinds, builder.head.node_count) = (vec![Kind::External], 1 << 30);
        builder.run = Some((Shape { kind: 0, byte_count: 0, word_count: 0 }, 1 << 30));
        assert!(parse_nodes(&builder.finish(0, 0)).is_err());
    }
}
