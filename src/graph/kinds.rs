//! Assigns an index to each kind of node in a save.

use crate::format::segment::{Builder, Kind, Plain};
use crate::host::Datatype;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum KindKey {
    External,
    Plain(Plain),
    Named(Datatype),
    Whole(Datatype),
}

#[derive(Default)]
pub struct Kinds {
    indices: FxHashMap<KindKey, u32>,
    last: Option<(KindKey, u32)>,
    /// The foreign type of each kind, by index.
    pub types: Vec<Option<Datatype>>,
}

impl Kinds {
    #[inline]
    pub fn intern(&mut self, key: KindKey, builder: &mut Builder, kind: impl FnOnce() -> Kind) -> u32 {
        if let Some((_, index)) = self.last.filter(|last| last.0 == key) {
            return index;
        }
        let index = *self.indices.entry(key).or_insert_with(|| {
            builder.head.kinds.push(kind());
            self.types.push(if let KindKey::Named(t) | KindKey::Whole(t) = key { Some(t) } else { None });
            self.types.len() as u32 - 1
        });
        self.last = Some((key, index));
        index
    }

    pub fn keys(&self) -> impl Iterator<Item = KindKey> {
        self.indices.keys().copied()
    }
}
