//! The bytes of a unit's file: members in sections of their own, and an index of what each defines.
#![forbid(unsafe_code)]

use crate::format::container::{self, Container, Kind};
use anyhow::{Context, Result, ensure};
use memmap2::{MmapMut, MmapOptions};
use std::cell::RefCell;
use std::io::Read;
use xxhash_rust::xxh3::xxh3_64;

const KIND: Kind = Kind { tag: *b"BITC", version: 3, name: "a bitcode unit" };
/// An entry of the index: the hash of a name, then the index of a member.
const INDEX_ENTRY_SIZE: usize = 12;
/// The index, and the most members that a link accepts.
const MAX_SECTION_COUNT: usize = 1 + (1 << 22);

/// A member to write.
pub struct ArchiveMember<'a> {
    pub description: Vec<u8>,
    pub bitcode: &'a [u8],
    pub defines: Vec<&'a str>,
}

/// Calls `write` with the chunks of the file.
pub fn encode<T>(members: &[ArchiveMember], write: impl FnOnce(&[&[u8]]) -> T) -> T {
    let entries = members.iter().zip(0u32..).flat_map(|(member, number)| {
        member.defines.iter().map(move |name| (xxh3_64(name.as_bytes()), number))
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_unstable();
    let index: Vec<u8> = entries
        .iter()
        .flat_map(|(hash, number)| hash.to_le_bytes().into_iter().chain(number.to_le_bytes()))
        .collect();
    let lengths: Vec<_> =
        members.iter().map(|member| (member.description.len() as u64).to_le_bytes()).collect();
    let mut sections = vec![vec![&index[..]]];
    sections
        .extend(members.iter().zip(&lengths).map(|(m, length)| vec![&length[..], &m.description, m.bitcode]));
    let header =
        container::build_header(&KIND, &sections.iter().map(|chunks| &chunks[..]).collect::<Vec<_>>());
    write(&[vec![&header[..]], sections.concat()].concat())
}

/// Fills a buffer from an offset of the file.
type ReadAt<'a> = Box<dyn Fn(&mut [u8], usize) -> std::io::Result<()> + 'a>;

/// A file whose header and index are verified. A member is read and verified on demand.
pub struct Archive<'a> {
    read_at: ReadAt<'a>,
    /// A private, sparse copy. A mapping of the file would raise `SIGBUS` if another process truncated it.
    copy: RefCell<MmapMut>,
    /// The offset of each section, then the size of the file.
    offsets: Vec<usize>,
    container: Container,
    index: Vec<[u8; INDEX_ENTRY_SIZE]>,
}

impl<'a> Archive<'a> {
    pub fn open(size: usize, read_at: ReadAt<'a>) -> Result<Self> {
        // The container's header: 16 bytes, the section count, a length and a checksum for each, and a checksum.
        const TABLE_OFFSET: usize = 24;
        let read_word = |bytes: &[u8]| bytes.first_chunk().map_or(0, |&word| usize::from_le_bytes(word));
        let mut copy = MmapOptions::new().len(size).no_reserve_swap().map_anon()?;
        read_at(&mut copy[..size.min(TABLE_OFFSET)], 0)?;
        let section_count = copy.get(TABLE_OFFSET - 8..).map_or(0, read_word).min(MAX_SECTION_COUNT);
        let header_size = size.min(TABLE_OFFSET + 16 * section_count + 8);
        read_at(&mut copy[..header_size], 0)?;
        let container = Container::parse(&KIND, &copy)?;
        let mut offsets = vec![header_size];
        for entry in copy[TABLE_OFFSET..].chunks(16).take(container.section_count()) {
            offsets.push(offsets[offsets.len() - 1] + read_word(entry));
        }
        let mut archive = Self { read_at, copy: copy.into(), offsets, container, index: Vec::new() };
        let section = archive.read_section(0)?;
        let (index, rest) = section.as_chunks();
        ensure!(
            rest.is_empty(),
            "corrupt unit: index size {} is not a multiple of {INDEX_ENTRY_SIZE}",
            section.len()
        );
        archive.index = index.into();
        Ok(archive)
    }

    #[allow(dead_code, reason = "for the unit test and the fuzz target")]
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        Self::open(file.len(), Box::new(move |buffer, offset| (&file[offset..]).read_exact(buffer)))
    }

    fn read_section(&self, index: usize) -> Result<Vec<u8>> {
        let mut copy = self.copy.borrow_mut();
        if let Some(&[start, end]) = self.offsets.get(index..index + 2) {
            (self.read_at)(copy.get_mut(start..end).unwrap_or_default(), start)?;
        }
        Ok(self.container.get_section(&copy, index)?.into())
    }

    pub fn get_version(&self) -> u32 {
        self.container.version
    }

    pub fn member_count(&self) -> usize {
        self.container.section_count() - 1
    }

    /// The members that may define a name.
    pub fn find_candidates(&self, name: &str) -> impl Iterator<Item = usize> {
        let split = |entry: &[u8; INDEX_ENTRY_SIZE]| {
            let [hash @ .., a, b, c, d] = *entry;
            (u64::from_le_bytes(hash), u32::from_le_bytes([a, b, c, d]) as usize)
        };
        let expected = xxh3_64(name.as_bytes());
        let rest = &self.index[self.index.partition_point(|entry| split(entry).0 < expected)..];
        rest.iter().map(split).take_while(move |&(hash, _)| hash == expected).map(|(_, number)| number)
    }

    /// The description and the bitcode of a member.
    pub fn read_member(&self, number: usize) -> Result<(Vec<u8>, Vec<u8>)> {
        let section = self.read_section(number + 1)?;
        let halves = section
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(usize::from_le_bytes(*length)));
        let (description, bitcode) =
            halves.with_context(|| format!("corrupt unit: member {number} is truncated"))?;
        Ok((description.into(), bitcode.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn index_finds_each_member_and_corruption_affects_only_one() {
        let mut random = fastrand::Rng::with_seed(6);
        for count in [1, 2, 7, 60] {
            let names: Vec<Vec<String>> =
                (0..count).map(|at| (0..random.usize(..4)).map(|n| format!("f{at}_{n}")).collect()).collect();
            let mut bytes = || (0..random.usize(1..50)).map(|_| random.u8(..)).collect::<Vec<_>>();
            let bitcodes: Vec<_> = (0..count).map(|_| bytes()).collect();
            let member =
                |(bitcode, names): (&'_ Vec<u8>, &'_ Vec<String>)| (bytes(), bitcode.clone(), names.clone());
            let owned: Vec<_> = bitcodes.iter().zip(&names).map(member).collect();
            let members: Vec<_> = (owned.iter())
                .map(|(description, bitcode, names)| ArchiveMember {
                    description: description.clone(),
                    bitcode,
                    defines: names.iter().map(String::as_str).collect(),
                })
                .collect();
            let mut file = encode(&members, |chunks| chunks.concat());
            *file.last_mut().unwrap() ^= 1;

            let archive = Archive::parse(&file).unwrap();
            assert_eq!(archive.member_count(), count);
            assert_eq!(archive.find_candidates("absent").count(), 0);
            for (at, member) in members.iter().enumerate() {
                assert!(member.defines.iter().all(|name| archive.find_candidates(name).eq([at])));
                let intact =
                    (at + 1 < count).then_some((member.description.clone(), member.bitcode.to_vec()));
                assert_eq!(archive.read_member(at).ok(), intact);
            }
        }
    }
}
