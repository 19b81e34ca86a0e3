//! Saves and restores graphs of foreign objects. Files, streams, copies and packages all use [`Saver`] and [`Loader`].
//!
//! The graph's other Julia objects are *external* nodes, which the caller saves: Julia's image writer for a package,
//! and `Serialization` for a file. Saving and loading are iterative, and run with GC disabled.

mod address_map;
mod allocate;
mod batched;
pub mod callback;
mod codec;
mod deserializer;
mod dispatch;
mod explain;
pub mod file;
mod fill;
mod fix_up;
mod inspect;
mod kinds;
mod load;
mod pending;
mod plain;
mod rules;
mod save;
mod save_order;
pub mod session;
pub mod traversal;

pub use address_map::AddressIndexMap;
pub use allocate::Placement;
pub use explain::{convert_to_failure, explain, find_path};
pub use fix_up::Finisher;
pub use inspect::InstanceReader;
pub use load::{Loader, traverse_without_requests};
pub use rules::Scope;
pub use save::Saver;
