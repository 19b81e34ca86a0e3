//! The container format of all the library's files: a kind, a version, and sections that are checksummed one by one.

use crate::error::failure;
use anyhow::{Context, Result, ensure};
use memmap2::{Advice, MmapMut};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

const MAGIC: &[u8; 8] = b"\x89JLSD\r\n\x1a";
const FIXED_HEADER_BYTES: usize = 24;
const ENTRY_BYTES: usize = 16;
fn create_trailing_bytes_error() -> crate::error::Failure {
    failure!(JLSD_ERROR_CORRUPT, "the file is corrupt: it has bytes after its end")
}

pub struct Kind {
    pub tag: [u8; 4],
    /// The version that is written, and the newest that can be read.
    pub version: u32,
    /// For messages, such as "an image".
    pub name: &'static str,
}

fn encode_header(kind: &Kind, sections: &[[u64; 2]]) -> Vec<u8> {
    let section_count = (sections.len() as u64).to_le_bytes();
    let mut header = [&MAGIC[..], &kind.tag, &kind.version.to_le_bytes(), &section_count].concat();
    header.extend(sections.as_flattened().iter().flat_map(|number| number.to_le_bytes()));
    header.extend(xxh3_64(&header).to_le_bytes());
    header
}

/// The header that goes before `sections`, each of which is given in chunks.
pub fn build_header(kind: &Kind, sections: &[&[&[u8]]]) -> Vec<u8> {
    let entry = |chunks: &&[&[u8]]| {
        let mut hash = Xxh3::new();
        chunks.iter().for_each(|chunk| hash.update(chunk));
        [chunks.iter().map(|chunk| chunk.len() as u64).sum(), hash.digest()]
    };
    encode_header(kind, &sections.iter().map(entry).collect::<Vec<_>>())
}

/// Writes a file of `N` sections incrementally, and its header last.
pub struct Writer<W, const N: usize> {
    kind: &'static Kind,
    output: W,
    sections: [[u64; 2]; N],
    section_index: usize,
    hash: Xxh3,
}

impl<W: Write + Seek, const N: usize> Writer<W, N> {
    pub fn new(kind: &'static Kind, mut output: W) -> io::Result<Self> {
        output.write_all(&vec![0; FIXED_HEADER_BYTES + N * ENTRY_BYTES + 8])?;
        Ok(Self { kind, output, sections: [[0; 2]; N], section_index: 0, hash: Xxh3::new() })
    }

    pub fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.sections[self.section_index][0] += chunk.len() as u64;
        self.hash.update(chunk);
        self.output.write_all(chunk)
    }

    pub fn end_section(&mut self) {
        self.sections[self.section_index][1] = self.hash.digest();
        self.hash.reset();
        self.section_index += 1;
    }

    pub fn finish(mut self) -> io::Result<W> {
        assert_eq!(self.section_index, N);
        self.output.rewind()?;
        self.output.write_all(&encode_header(self.kind, &self.sections))?;
        self.output.flush().map(|()| self.output)
    }
}

/// The error for bytes that end before the header or the sections do.
#[derive(Debug)]
struct Truncated {
    required_length: usize,
}

impl std::fmt::Display for Truncated {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "it needs at least {} bytes", self.required_length)
    }
}

fn create_truncation_error(required_length: usize) -> anyhow::Error {
    anyhow::anyhow!(Truncated { required_length })
        .context(failure!(JLSD_ERROR_CORRUPT, "the file is truncated"))
}

/// Copies the file at `path` into private memory. A mapping could change after its checksums are verified.
///
/// `parse` starts with [`Container::parse`]. It gets prefixes of the file, so that one of another kind is not read.
pub fn read_file(path: &Path, parse: impl Fn(&[u8]) -> Result<()>) -> Result<MmapMut> {
    const FIRST_PREFIX_LENGTH: usize = 4096;
    // Opening a device can have side effects. Opening a pipe that has taken the file's name since could block.
    ensure!(path.metadata()?.is_file(), failure!(JLSD_ERROR_IO, "it is not a regular file"));
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let file_length = usize::try_from(file.metadata()?.len())?;
    let mut length = file_length.min(FIRST_PREFIX_LENGTH);
    loop {
        let mut bytes =
            MmapMut::map_anon(length).with_context(|| format!("cannot allocate {length} bytes"))?;
        bytes.advise(Advice::HugePage).ok();
        let result = file.read_exact_at(&mut bytes, 0);
        let is_truncated = result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof);
        ensure!(!is_truncated, create_truncation_error(length));
        result?;
        if length == file_length {
            return Ok(bytes);
        }
        let error = parse(&bytes).err().with_context(create_trailing_bytes_error)?;
        length = match error.downcast_ref() {
            Some(&Truncated { required_length }) if required_length <= file_length => required_length,
            _ => return Err(error),
        };
    }
}

/// The verified header of a file. A section is verified on access.
pub struct Container {
    pub version: u32,
    sections: Vec<(Range<usize>, u64)>,
}

fn decode_number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl Container {
    pub fn parse(kind: &Kind, file: &[u8]) -> Result<Self> {
        let Kind { tag, version: max_version, name } = *kind;
        let get_prefix = |length| file.get(..length).ok_or_else(|| create_truncation_error(length));
        ensure!(!file.is_empty(), failure!(JLSD_ERROR_CORRUPT, "the file is empty"));
        let has_magic = file.starts_with(MAGIC) || MAGIC.starts_with(file);
        ensure!(has_magic, failure!(JLSD_ERROR_CORRUPT, "it is not {name} of staticdata-shim"));
        let fixed = get_prefix(FIXED_HEADER_BYTES)?;
        let table_bytes = usize::try_from(decode_number(&fixed[16..]))?.saturating_mul(ENTRY_BYTES);
        let header = get_prefix(table_bytes.saturating_add(FIXED_HEADER_BYTES + 8))?;
        let (header, checksum) = header.split_at(header.len() - 8);
        let is_valid = decode_number(checksum) == xxh3_64(header);
        ensure!(is_valid, failure!(JLSD_ERROR_CORRUPT, "the file is corrupt: its header fails its checksum"));
        ensure!(
            fixed[8..12] == tag,
            failure!(JLSD_ERROR_CORRUPT, "it is a file of staticdata-shim, but not {name}")
        );
        let version = decode_number(&fixed[12..16]) as u32;
        let is_supported = version <= max_version;
        ensure!(
            is_supported,
            failure!(
                JLSD_ERROR_NEWER_FORMAT,
                "it has format version {version}, and this library reads up to {max_version}"
            )
        );

        let mut end = header.len() + 8;
        let section = |entry: &[u8; ENTRY_BYTES]| {
            let start = end;
            end = start.saturating_add(decode_number(&entry[..8]) as usize);
            (start..end, decode_number(&entry[8..]))
        };
        let sections = header[FIXED_HEADER_BYTES..].as_chunks().0.iter().map(section).collect();
        get_prefix(end)?;
        ensure!(end == file.len(), create_trailing_bytes_error());
        Ok(Self { version, sections })
    }

    pub fn section_count(&self) -> usize {
        self.sections.len()
    }

    /// A verified section of the file that was parsed.
    pub fn get_section<'a>(&self, file: &'a [u8], index: usize) -> Result<&'a [u8]> {
        ensure!(
            index < self.sections.len(),
            failure!(JLSD_ERROR_CORRUPT, "the file is corrupt: section {index} is missing")
        );
        let (range, checksum) = &self.sections[index];
        let bytes = &file[range.clone()];
        ensure!(
            xxh3_64(bytes) == *checksum,
            failure!(JLSD_ERROR_CORRUPT, "the file is corrupt: section {index} fails its checksum")
        );
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIND: Kind = Kind { tag: *b"TEST", version: 3, name: "a test" };

    fn read_sections(file: &[u8]) -> Result<Vec<&[u8]>> {
        let container = Container::parse(&KIND, file)?;
        (0..container.section_count()).map(|index| container.get_section(file, index)).collect()
    }

    #[test]
    fn sections_round_trip_and_every_truncation_and_flipped_bit_is_rejected() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..10 {
            let sections: Vec<Vec<u8>> = (0..random.usize(..4))
                .map(|_| (0..random.usize(..40)).map(|_| random.u8(..)).collect())
                .collect();
            let halves: Vec<_> =
                sections.iter().map(|bytes| <[_; 2]>::from(bytes.split_at(bytes.len() / 2))).collect();
            let chunks: Vec<_> = halves.iter().map(|halves| &halves[..]).collect();
            let mut file = [build_header(&KIND, &chunks), sections.concat()].concat();
            assert_eq!(read_sections(&file).unwrap(), sections);
            assert!((0..file.len()).all(|length| read_sections(&file[..length]).is_err()));
            for bit in 0..8 * file.len() {
                file[bit / 8] ^= 1 << (bit % 8);
                assert!(read_sections(&file).is_err());
                file[bit / 8] ^= 1 << (bit % 8);
            }
        }
    }

    #[test]
    fn read_file_returns_a_valid_file_and_rejects_a_shorter_or_longer_one() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let write_and_read = |bytes: &[u8]| {
            std::fs::write(&file, bytes).unwrap();
            let copy = read_file(file.path(), |prefix| Container::parse(&KIND, prefix).map(drop))?;
            read_sections(&copy)?;
            anyhow::Ok(copy.to_vec())
        };
        // The header, or the whole file, is shorter or longer than the first prefix, or ends with it.
        for (section_count, section_length) in [(1, 10), (1, 4048), (1, 9000), (254, 3), (700, 3)] {
            let section = vec![7; section_length];
            let header = build_header(&KIND, &vec![&[&section[..]][..]; section_count]);
            let bytes = [header, section.repeat(section_count)].concat();
            assert!(write_and_read(&bytes).unwrap() == bytes);
            let get_error = |bytes: &[u8]| write_and_read(bytes).unwrap_err().to_string();
            assert!(get_error(&bytes[..bytes.len() - 1]).contains("truncated"));
            assert!(get_error(&[&bytes[..], &[0]].concat()).contains("after its end"));
            assert!(get_error(&[]).contains("empty"));
        }
    }

    #[test]
    fn parse_error_names_a_newer_version_or_another_kind() {
        let error = |kind| read_sections(&build_header(&kind, &[])).unwrap_err().to_string();
        assert!(error(Kind { version: 4, ..KIND }).contains("format version 4"));
        assert!(error(Kind { tag: *b"ELSE", ..KIND }).contains("but not a test"));
    }
}
