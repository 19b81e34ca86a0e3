//! The library's parsers, for the fuzz targets. It is a `cdylib`, so its source files are compiled in again.
#![allow(dead_code, unused_imports, clippy::duplicate_mod, clippy::len_without_is_empty)]

pub mod checksums;

#[path = "../../src/error.rs"]
pub mod error;
#[path = "../../src/format/mod.rs"]
pub mod format;
#[path = "../../src/host/mod.rs"]
pub mod host;
#[path = "../../src/llvm/mod.rs"]
pub mod llvm;
#[path = "../../src/os/mod.rs"]
pub mod os;
#[path = "../../src/registry/mod.rs"]
pub mod registry;

#[path = "../../src/bitcode"]
pub mod bitcode {
    pub mod archive;
    pub mod input_module;
    pub mod producer;
    pub mod summary;
    pub mod symbolic;
}

#[path = "../../src/package/cache_metadata.rs"]
pub mod cache_metadata;
#[path = "../../src/os/patch/code.rs"]
pub mod machine_code;

/// Calls `parse` on `bytes` unchanged, and then with valid checksums.
pub fn parse_with_checksum_repair(bytes: &[u8], parse: fn(&[u8]) -> anyhow::Result<()>) {
    parse(bytes).ok();
    let mut repaired = bytes.to_vec();
    if checksums::repair(&mut repaired).is_some() {
        parse(&repaired).ok();
    }
}
