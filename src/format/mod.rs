//! The file formats, in safe Rust that does not depend on Julia. `docs/formats.md` describes them.
#![forbid(unsafe_code)]

pub mod atomic;
pub mod background_writer;
pub mod container;
pub mod image;
pub mod segment;
