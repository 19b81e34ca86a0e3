//! LLVM modules, globals, the linker and the worker process. Imports nothing of Julia.

mod global;
mod linker;
mod module;
mod mover;
mod prototype;
mod references;
mod stubs;
mod worker;

pub use global::Global;
pub use linker::{LinkagePrecedence, get_precedence};
pub use module::{Context, Module, OwnedModule, Target, copy_to_buffer, take_buffer, take_error};
pub use prototype::{Prototype, Scalar};
pub use stubs::Llvm;
pub use worker::{Worker, WorkerCache};
