//! The library's steps in writing and loading a package or system image.

mod cache_metadata;
mod code;
mod image;
mod instances;
mod load;
mod record;
mod startup;
mod tracked;
mod types;
mod write;

pub use instances::resume_system_image;
pub use load::{load, restore_loaded_images};
pub use write::{exit_with_error, write_image};
