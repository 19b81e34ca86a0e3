//! The memory of a loaded image: its objects, and the slots through which its machine code reaches them.

use crate::host::Value;
use crate::host::image::cache_file::CacheFile;
use crate::host::sys::*;
use crate::os::library::Library;
use anyhow::{Context, Result};
use std::ops::Range;

pub struct ImageMemory {
    objects: Range<usize>,
    /// The writable segments of the image's machine code.
    code_data: Vec<Range<usize>>,
}

impl ImageMemory {
    /// Whether an object of an image is in a mapping of the image's file.
    pub fn is_file_backed(object: Value) -> bool {
        Library::containing(object.address()).is_some()
    }

    /// The memory of the image that contains `object`. `file` is the cache file, for a package.
    pub fn find(object: Value, file: Option<&CacheFile>) -> Result<Self> {
        // SAFETY: only the loader changes the list, and it holds Julia's lock for loading packages, as does the caller.
        let (blobs, _) = unsafe { &*jl_linkage_blobs() }.items().as_chunks();
        let objects =
            blobs.iter().map(|&[start, end]| start..end).find(|blob| blob.contains(&object.address()));
        // With `--permalloc-pkgimg`, the objects are a copy outside the library.
        let library =
            Library::containing(object.address()).or_else(|| Library::named(file?.path.as_os_str()));
        Ok(Self {
            objects: objects
                .with_context(|| format!("the object at {:#x} is in no image", object.address()))?,
            code_data: library.map_or(Vec::new(), |library| library.writable_ranges()),
        })
    }

    pub fn contains(&self, object: Value) -> bool {
        self.objects.contains(&object.address())
    }

    /// Calls `visit` with the address and the content of each word that points into the image's objects.
    ///
    /// Julia discards an image's relocation list, so this scan is conservative. The load address is randomized after
    /// the image was written, so plain data is not expected to equal such a pointer.
    pub fn for_each_pointer(&self, mut visit: impl FnMut(*mut Value, usize)) {
        let is_separate = !self.code_data.iter().any(|range| range.contains(&self.objects.start));
        for range in self.code_data.iter().chain(is_separate.then_some(&self.objects)) {
            for slot in (range.start.next_multiple_of(8)..range.end - 7).step_by(8) {
                // SAFETY: the range is mapped for the rest of the process.
                let word = unsafe { (slot as *const usize).read_volatile() };
                if self.objects.contains(&word) {
                    visit(slot as *mut Value, word);
                }
            }
        }
    }
}
