//! The running Julia: its symbols, layouts and version differences.
//!
//! Nothing outside this directory depends on a Julia version or a struct offset.

mod array_list;
mod call;
pub mod codegen;
pub mod compiler;
mod gc;
pub mod image;
mod layout;
mod object;
mod runtime;
mod self_check;
mod stack;
pub mod sys;
mod version;

pub use call::{ExceptionHandler, JuliaException, throw};
pub use gc::deferred_collection::plan_collection_detour;
pub use gc::disable::{GcDisableGuard, raise_deferred_interrupt};
pub use gc::heap::{ExternalMemory, free_counted};
pub use gc::immortal::{Arena, Reservation, StridedRange};
pub use gc::roots::Root;
pub use image::init_order::{InitOrder, completed_modules};
pub use image::writer::{plan_writer_detour, run_writer};
pub use object::datatype::{Callbacks, Datatype};
pub use object::field::Field;
pub(crate) use object::field::field;
pub use object::module::Module;
pub use object::reflect::{Kind, Reflect};
pub use object::value::{Value, Vector};
pub use object::walk::InlineFields;
pub use runtime::{Julia, Output, is_initialized, require_initialized};
pub use version::{get_capabilities, get_version, is_present};
