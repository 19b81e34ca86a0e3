//! Recomputes the checksums of a mutated file, so that the mutation reaches the section parsers.

use xxhash_rust::xxh3::xxh3_64;

const FIXED_HEADER: usize = 24;
const ENTRY: usize = 16;

fn read_usize(file: &[u8], offset: usize) -> Option<usize> {
    Some(usize::from_le_bytes(*file.get(offset..)?.first_chunk()?))
}

/// `None` if `file` is shorter than its header.
pub fn get_header_length(file: &[u8]) -> Option<usize> {
    read_usize(file, 16)?.checked_mul(ENTRY)?.checked_add(FIXED_HEADER + 8).filter(|&end| end <= file.len())
}

/// Also adjusts the length of the last section to the length of `file`.
pub fn repair(file: &mut [u8]) -> Option<()> {
    let (header, mut rest) = file.split_at_mut(get_header_length(file)?);
    let (checked, checksum) = header.split_last_chunk_mut()?;
    let entries = checked[FIXED_HEADER..].as_chunks_mut::<ENTRY>().0;
    let mut lengths: Vec<_> = entries.iter().map(|entry| read_usize(entry, 0)).collect::<Option<_>>()?;
    let (last, others) = lengths.split_last_mut()?;
    *last = others.iter().try_fold(rest.len(), |remaining, &length| remaining.checked_sub(length))?;
    for (entry, length) in entries.iter_mut().zip(lengths) {
        let section = rest.split_off_mut(..length)?;
        entry.copy_from_slice(&[length as u64, xxh3_64(section)].map(u64::to_le_bytes).concat());
    }
    *checksum = xxh3_64(checked).to_le_bytes();
    Some(())
}
