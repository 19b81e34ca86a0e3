//! Saves foreign objects in an image, and restores them.
//!
//! The graph engine serializes them into a record. Those that Julia objects reference are *boundary objects*. While
//! Julia's writer runs, each is retagged with an ordinary type, so the image gets a placeholder of the same size with
//! all references to it. Loading overwrites the placeholder with the foreign object. All others are allocated in the
//! immortal space. Each foreign object keeps its `objectid`, as Julia's own objects do.

mod load;
mod object_graph;
mod order;
mod plan;
mod save;
mod schedule;
mod scope;
mod tables;

pub use load::{restore_package, resume_system_image};
pub use save::{RetaggedObjects, record};
