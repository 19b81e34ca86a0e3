//! Emits, links, saves and runs LLVM modules, whose slots are matched by the objects that they hold.
//!
//! A [`Unit`] is a set of emitted or imported modules, so that neither the order nor the grouping of links matters,
//! and a library can supply single modules.

mod archive;
mod compare;
mod emit;
mod file;
mod import;
mod input_module;
mod limits;
mod link;
mod merge;
mod object;
mod producer;
mod run;
mod signature;
mod structural_hash;
mod summary;
mod symbolic;
mod target;
mod unit;

pub use emit::emit;
pub use file::{load, save};
pub use import::import;
pub use link::link;
pub use object::{bind, write_object};
pub use run::function;
pub use unit::Unit;
