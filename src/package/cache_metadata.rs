//! Cache metadata: the preconditions for loading a package's cache file.

use crate::host::image::trailer::TrailerId;
use crate::host::{Julia, Output};
use crate::registry::LibraryRecord;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// The format version of the cache metadata and the records. A package with another version is recompiled.
const FORMAT: u32 = 2;

/// Stored outside the image, since loading an image cannot be undone.
#[derive(Default, Serialize, Deserialize)]
pub struct CacheMetadata {
    /// The libraries that contain the image's callbacks.
    libraries: Vec<LibraryRecord>,
    /// The trailer with the image's foreign objects, if it has any.
    pub graph: Option<TrailerId>,
    /// Whether to poison the checksum, so that Julia rejects the file without the library.
    #[serde(skip)]
    pub is_poisoned: bool,
}

impl CacheMetadata {
    pub fn require(&mut self, library: &LibraryRecord) {
        if !self.libraries.contains(library) {
            self.libraries.push(library.clone());
        }
    }

    pub fn library_paths(&self) -> impl Iterator<Item = &Path> {
        self.libraries.iter().filter_map(LibraryRecord::path)
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        Ok(postcard::to_vec(&(FORMAT, self))?)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (format, metadata) = postcard::take_from_bytes::<u32>(bytes)?;
        ensure!(format == FORMAT, "its cache metadata has format version {format}, not {FORMAT}");
        Ok(postcard::from_bytes(metadata)?)
    }

    /// Loads the libraries. An error means that the package must be recompiled.
    pub fn load_libraries(&self, julia: Julia) -> Result<()> {
        // A system image build runs no provider's `__init__`. The error makes Julia load the package from source.
        let is_building_system_image = julia.output() == Some(Output::System);
        ensure!(
            !(self.graph.is_some() && is_building_system_image),
            "its instances cannot be restored while a system image is built"
        );
        self.libraries.iter().try_for_each(|library| library.open().map(drop))
    }
}
