//! Shared libraries, memory, patching and machine instructions. Imports nothing of Julia.

pub mod cpu;
pub mod library;
pub mod memory;
pub mod patch;
