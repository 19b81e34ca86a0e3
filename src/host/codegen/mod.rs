//! Julia's code generator, its lowering passes and its JIT.

mod call_graph;
#[allow(clippy::too_many_arguments, reason = "the signatures are Julia's")]
mod emit;
mod jit;
mod lower;

pub use call_graph::CallGraph;
pub use emit::Emitted;
pub use lower::Purpose;
