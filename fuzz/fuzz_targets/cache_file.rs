//! Parses arbitrary bytes as a plain or native cache file with cache metadata, and as a provider's library.
#![no_main]

use parsers::cache_metadata::CacheMetadata;
use parsers::host::image::cache_file::{self, CacheFile};
use parsers::host::image::trailer::Trailer;
use parsers::os::library::BuildId;
use std::io::Write;
use std::sync::LazyLock;

static FILE: LazyLock<tempfile::TempPath> =
    LazyLock::new(|| tempfile::Builder::new().suffix(".ji").tempfile().unwrap().into_temp_path());

/// A cache file whose data is the first bytes of `rest`, and whose cache metadata is the remainder.
fn build_cache_file(rest: &[u8]) -> Vec<u8> {
    let header = [&b"\xfbjli\r\n\x1a\n"[..], &[0; 5], b"a\0b\0c\0d\0e\0", &[0; 9]].concat();
    let (data, metadata) = rest.split_at(rest.len().min(40));
    let start = header.len() + 16;
    let range = [start, start + data.len()].map(usize::to_le_bytes).concat();
    let frame = [&b"staticdata-shim\0\0"[..], &metadata.len().to_le_bytes()].concat();
    [&header, &range, data, &frame, metadata].concat()
}

fn parse_file(bytes: &[u8]) {
    // Truncating first would make some file systems flush the file each time.
    let mut file = std::fs::File::options().write(true).open(&*FILE).unwrap();
    file.write_all(bytes).and_then(|()| file.set_len(bytes.len() as u64)).unwrap();
    cache_file::has_foreign_type(&FILE);
    BuildId::of_file(&FILE).ok();
    let Some(cache_file) = CacheFile::read(&FILE) else { return };
    // A native file would be loaded, which runs its code.
    if !bytes.starts_with(b"\x7fELF") {
        cache_file.restore_checksum(c"unused").unwrap();
    }
    let Ok(metadata) = CacheMetadata::decode(&cache_file.metadata) else { return };
    metadata.library_paths().for_each(drop);
    if let Some(Ok(trailer)) = metadata.graph.map(|id| Trailer::open(&FILE, id)) {
        assert!(trailer.bytes().len() < bytes.len());
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    parse_file(bytes);
    parse_file(&build_cache_file(bytes));
});
