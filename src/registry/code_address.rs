//! Addresses of native functions, as an offset into one build of a library.

use crate::host::image::cache_file::is_native_image;
use crate::os::library::{BuildId, Library};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A library's build ID, and its path and soname in the saving process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LibraryRecord {
    build_id: BuildId,
    /// `None` for the main program.
    path: Option<Vec<u8>>,
    soname: Option<Vec<u8>>,
}

impl LibraryRecord {
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref().map(|path| Path::new(OsStr::from_bytes(path)))
    }

    /// Returns a loaded library with this build ID, from any path, or else loads the recorded file.
    pub fn open(&self) -> Result<Library> {
        if let Some(library) = Library::find_by_build_id(&self.build_id) {
            library.pin();
            return Ok(library);
        }
        let path = self.path().context("the callbacks were in a different executable")?;
        let names = [Some(path.as_os_str()), self.soname.as_deref().map(OsStr::from_bytes)];
        if names.into_iter().flatten().any(|name| Library::named(name).is_some()) {
            bail!("another build of the library {} is loaded", path.display());
        }
        let file_build_id =
            BuildId::of_file(path).with_context(|| format!("cannot read the library {}", path.display()))?;
        let rebuilt = || format!("the library {} was rebuilt", path.display());
        ensure!(file_build_id == self.build_id, rebuilt());
        let library =
            Library::open(path).with_context(|| format!("cannot load the library {}", path.display()))?;
        ensure!(library.get_build_id() == self.build_id, rebuilt());
        Ok(library)
    }
}

/// A function's address in a form that another process can resolve, also if it is `static` or its library has moved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CodeAddress {
    library: LibraryRecord,
    offset: usize,
}

impl CodeAddress {
    /// `None` for null, and for code that Julia compiled.
    pub fn of(address: usize) -> Option<Self> {
        let is_image = |library: &Library| library.path().is_some_and(|path| is_native_image(&path));
        let library = Library::containing(address).filter(|library| !is_image(library))?;
        let path = library.path().map(|path| path.as_os_str().as_bytes().to_vec());
        let record = LibraryRecord { build_id: library.get_build_id(), path, soname: library.soname() };
        Some(Self { library: record, offset: address - library.base() })
    }

    pub fn library(&self) -> &LibraryRecord {
        &self.library
    }

    pub fn resolve(&self) -> Result<usize> {
        Ok(self.library.open()?.base() + self.offset)
    }

    /// As [`Self::resolve`], but does not call `dlopen`, so the library is neither loaded nor pinned.
    pub fn resolve_if_loaded(&self) -> Result<usize> {
        Ok(Library::find_by_build_id(&self.library.build_id).context("the library is not loaded")?.base()
            + self.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_addresses_in_loaded_code_resolve_to_themselves() {
        let functions = [libc::qsort as *const () as usize, CodeAddress::of as *const () as usize];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..50 {
            let address = functions[random.usize(..2)] + random.usize(..64);
            let bytes = postcard::to_vec(&CodeAddress::of(address).unwrap()).unwrap();
            assert_eq!(postcard::from_bytes::<CodeAddress>(&bytes).unwrap().resolve().unwrap(), address);
        }
    }

    #[test]
    fn addresses_outside_libraries_are_not_recorded() {
        let heap_object = Box::new(0u8);
        assert!(CodeAddress::of(0).is_none());
        assert!(CodeAddress::of(&raw const *heap_object as usize).is_none());
    }
}
