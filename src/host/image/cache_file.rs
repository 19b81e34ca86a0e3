//! Cache metadata: bytes after the data of a package's cache file, which Julia does not read.
//!
//! Loading an image cannot be undone, so its preconditions must be readable without loading it.

use crate::host::Field;
use crate::host::sys::*;
use crate::host::{GcDisableGuard, Module, Value, Vector, layout};
use crate::os::library;
use anyhow::{Result, ensure};
use std::ffi::{CStr, CString, c_void};
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

const JULIA_MAGIC: &[u8] = b"\xfbjli\r\n\x1a\n";
const DATA_SYMBOL: &str = "jl_system_image_data";
const METADATA_MAGIC: &[u8] = b"staticdata-shim\0";

/// The range of the image's data in `stream`, according to Julia's header.
fn find_data_range(stream: &[u8]) -> Option<Range<usize>> {
    // After the magic: the format version, a byte-order mark and the pointer size, then five strings.
    let after_strings = stream.strip_prefix(JULIA_MAGIC)?.get(5..)?.splitn(6, |&byte| byte == 0).nth(5)?;
    // Then a flag, the checksum, the data's start and its end.
    let read_number =
        |offset: usize| Some(usize::from_le_bytes(*after_strings.get(offset..)?.first_chunk()?));
    Some(read_number(9)?..read_number(17)?)
        .filter(|range| range.start < range.end && range.end <= stream.len())
}

/// The in-memory stream in which Julia's writer has left a package's data.
pub struct Stream(*mut c_void);

impl Stream {
    /// # Safety
    /// `stream` is the `ios_t` that `jl_create_system_image` returned for a package's data.
    pub unsafe fn from_raw(stream: *mut c_void) -> Self {
        Self(stream)
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: a memory stream owns a buffer of its size.
        unsafe {
            let buffer = self.0.byte_add(layout::STREAM_BYTES).cast::<*mut u8>().read();
            std::slice::from_raw_parts_mut(
                buffer,
                self.0.byte_add(layout::STREAM_SIZE).cast::<usize>().read(),
            )
        }
    }

    /// Appends the cache metadata. If `is_poisoned`, also flips a bit of the last data byte, so that Julia's checksum
    /// rejects the file unless the library's loader restores that byte.
    pub fn append_metadata(&mut self, metadata: &[u8], is_poisoned: bool) -> Result<()> {
        let bytes = self.bytes();
        let is_known = find_data_range(bytes).is_some_and(|data| data.end == bytes.len());
        ensure!(is_known, "unexpected cache file header: the data does not end at byte {}", bytes.len());
        let last = bytes.last_mut().expect("there is a header");
        let framed = [METADATA_MAGIC, &[*last], &(metadata.len() as u64).to_le_bytes(), metadata].concat();
        *last ^= u8::from(is_poisoned);
        // SAFETY: the stream is open for writing, and the bytes are valid.
        let written = unsafe {
            ios_seek_end(self.0);
            STREAM_WRITE.entry()(self.0, framed.as_ptr().cast_mut(), framed.len())
        };
        ensure!(written == framed.len(), "wrote only {written} of {} bytes of cache metadata", framed.len());
        Ok(())
    }
}

/// The serialized image: all of a `.ji` file, or the contents of [`DATA_SYMBOL`] in a native one.
fn find_stream(file: &[u8]) -> Option<&[u8]> {
    if file.starts_with(JULIA_MAGIC) { Some(file) } else { library::find_symbol_data(file, DATA_SYMBOL) }
}

/// Whether `path` is a native system or package image, which only Julia may load.
pub fn is_native_image(path: &Path) -> bool {
    library::map(path).is_ok_and(|file| library::find_symbol_data(&file, DATA_SYMBOL).is_some())
}

/// Whether a cache file contains the serialized `jl_datatype_layout_t` of a foreign type.
pub fn has_foreign_type(path: &Path) -> bool {
    let Ok(file) = library::map(path) else { return false };
    // `alignment` = 8, the flags of a foreign and padded layout, and two null callbacks.
    let pattern = [&[8, 0, layout::LAYOUT_FOREIGN_BITS as u8 | 1, 0][..], &[0; 16]].concat();
    let stream = find_stream(&file).unwrap_or_default();
    let offsets = memchr::memmem::find_iter(stream, &pattern);
    // A foreign layout has no fields, and its `npointers` is 0 or 1.
    offsets
        .filter_map(|offset| offset.checked_sub(layout::LAYOUT_ALIGNMENT))
        .any(|start| matches!(stream[start + layout::LAYOUT_FIELD_COUNT..], [0, 0, 0, 0, 0 | 1, 0, 0, 0, ..]))
}

/// A cache file with cache metadata.
pub struct CacheFile {
    pub metadata: Vec<u8>,
    pub(in crate::host) path: PathBuf,
    file: memmap2::Mmap,
    data: Range<usize>,
    /// The correct value of the last data byte, if the checksum is poisoned.
    original_last_byte: Option<u8>,
}

/// A path from which Julia's loader can load a cache file.
pub struct LoadablePath {
    pub path: CString,
    _copy: Option<File>,
}

impl CacheFile {
    /// `None` also for an unreadable file, which is left to Julia's own checks.
    pub fn read(path: &Path) -> Option<Self> {
        let file = library::map(path).ok()?;
        let stream = find_stream(&file)?;
        let data = find_data_range(stream)?;
        let (&last, rest) = stream[data.end..].strip_prefix(METADATA_MAGIC)?.split_first()?;
        let (length, metadata) = rest.split_first_chunk()?;
        let metadata = metadata.get(..usize::from_le_bytes(*length))?.to_vec();
        let original_last_byte = (stream[data.end - 1] != last).then_some(last);
        Some(Self { metadata, path: path.into(), original_last_byte, data, file })
    }

    pub fn restore_checksum(&self, path: &CStr) -> Result<LoadablePath> {
        let Some(last) = self.original_last_byte else {
            return Ok(LoadablePath { path: path.into(), _copy: None });
        };
        if !self.file.starts_with(JULIA_MAGIC) {
            // SAFETY: Julia's loader opens the image in the same way and gets the same mapping, whose data is writable.
            // If opening fails, the loader reports it.
            unsafe {
                let handle = ijl_dlopen(path.as_ptr(), 0);
                if !handle.is_null() {
                    let size = libc::dlsym(handle, c"jl_system_image_size".as_ptr()).cast::<usize>();
                    // `dlopen` returns an earlier file with that path if it is still loaded.
                    let is_current = size.as_ref().copied() == find_stream(&self.file).map(<[u8]>::len);
                    ensure!(is_current, "an older cache file is already loaded from {path:?}");
                    let data = libc::dlsym(handle, c"jl_system_image_data".as_ptr()).cast::<u8>();
                    data.add(self.data.end - 1).write(last);
                }
            }
            return Ok(LoadablePath { path: path.into(), _copy: None });
        }
        let mut copy =
            File::from(rustix::fs::memfd_create(c"package-image", rustix::fs::MemfdFlags::CLOEXEC)?);
        for chunk in self.file[..self.data.end - 1].chunks(2 << 20) {
            copy.write_all(chunk)?;
            crate::os::memory::release_file_pages(chunk);
        }
        copy.write_all(&[last])?;
        Ok(LoadablePath {
            path: CString::new(format!("/proc/self/fd/{}", copy.as_raw_fd()))?,
            _copy: Some(copy),
        })
    }
}

/// A package image that Julia's loader has restored.
pub struct Loaded {
    /// The package's module.
    pub root_module: Module,
    result: Value,
}

impl Loaded {
    /// `None` if the loader returned an exception.
    pub fn from_result(gc: &GcDisableGuard, result: Value) -> Option<Self> {
        let modules = Vector::try_from_value((*result.svec_items()?.first()?)?).ok()?;
        Some(Self { root_module: Module::from_value(modules.to_vec(gc).pop()?)?, result })
    }

    /// The `roots` of external methods that this image specializes. The loader has appended this image's constants to
    /// them.
    pub fn extended_roots(&self, gc: &GcDisableGuard) -> Vec<Value> {
        let items = self.result.svec_items();
        let instances = items.and_then(|items| Vector::try_from_value((*items.get(3)?)?).ok());
        let roots = |code| {
            ["def", "def", "roots"]
                .into_iter()
                .try_fold(code, |object, name| Field::find(object, name)?.get())
        };
        instances.into_iter().flat_map(|instances| instances.to_vec(gc)).filter_map(roots).collect()
    }
}
