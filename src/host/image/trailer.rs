//! The trailer: bulk data at the end of a package's `.ji` file.
//!
//! Inside the image it would be copied by Julia's writer, LLVM and the linker, and checksummed twice by each load.
//! Here it is written once, and the checksum that Julia adds to the finished file covers it.

use crate::host::GcDisableGuard;
use crate::host::field;
use crate::os::library;
use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::ffi::{CStr, OsStr, c_char};
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use xxhash_rust::xxh3::Xxh3;

/// Julia appends two checksums after the trailer: the native image's and the file's own.
const JULIA_CHECKSUMS_SIZE: usize = 8;

/// Identifies an image's trailer, which ends with `hash`. Another process may have replaced only one of the two files.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TrailerId {
    length: usize,
    hash: [u8; 8],
}

static PENDING_TRAILER: Mutex<Option<(File, Vec<Vec<u8>>)>> = Mutex::new(None);

extern "C" fn write_trailer() {
    let Some((mut file, chunks)) = PENDING_TRAILER.lock().take() else { return };
    if let Err(error) = chunks.iter().try_for_each(|chunk| file.write_all(chunk)) {
        writeln!(std::io::stderr(), "ERROR: cannot write foreign objects to the cache file: {error}.").ok();
        // SAFETY: it ends the process, which is exiting already.
        unsafe { libc::_exit(1) }
    }
}

/// Appends `chunks` to this process's output `.ji` file at exit, after Julia has closed it.
pub fn append_at_exit(gc: &GcDisableGuard, mut chunks: Vec<Vec<u8>>) -> Result<TrailerId> {
    let options = gc.call_base("JLOptions", &[])?;
    // SAFETY: the option is null or a C string.
    let path = unsafe {
        let path: *const c_char = field!(options, "outputji").word() as _;
        ensure!(!path.is_null(), "a package that holds foreign objects needs --output-ji");
        Path::new(OsStr::from_bytes(CStr::from_ptr(path).to_bytes()))
    };
    let file = File::options().append(true).create(true).open(path);
    let file = file.with_context(|| format!("cannot write {}", path.display()))?;
    let mut hash = Xxh3::new();
    chunks.iter().for_each(|chunk| hash.update(chunk));
    let id = TrailerId { length: chunks.iter().map(Vec::len).sum(), hash: hash.digest().to_le_bytes() };
    chunks.push(id.hash.into());
    *PENDING_TRAILER.lock() = Some((file, chunks));
    // SAFETY: the library is never unloaded.
    ensure!(unsafe { libc::atexit(write_trailer) } == 0, "cannot register an exit handler");
    Ok(id)
}

/// A trailer, in a mapping of its file.
pub struct Trailer {
    file: memmap2::Mmap,
    range: Range<usize>,
}

impl Trailer {
    /// `image` is the `.ji` file, or the native image beside it.
    pub fn open(image: &Path, id: TrailerId) -> Result<Self> {
        let file = library::map(&image.with_extension("ji"))?;
        let before =
            file.len().checked_sub(JULIA_CHECKSUMS_SIZE).and_then(|end| file[..end].strip_suffix(&id.hash));
        let range = before.and_then(|before| Some(before.len().checked_sub(id.length)?..before.len()));
        Ok(Self { range: range.context("the .ji file has no matching trailer of foreign objects")?, file })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.file[self.range.clone()]
    }
}
