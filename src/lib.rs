//! Takes over the foreign-type and image entry points of an unpatched Julia.
//!
//! Each module uses only those declared below it. `docs/architecture.md` has the overview.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("the library is for x86-64 Linux; elsewhere the Julia package works without it");

mod abi;

mod package;

mod bitcode;

mod code_cache;

mod graph;

mod registry;

mod format;

mod host;

mod llvm;

mod os;

mod error;
