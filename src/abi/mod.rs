//! Every exported symbol. Each checks its arguments, calls the implementation and reports the error.
//!
//! The doc comments of exported items are the header's, so they are written for C programmers.
#![allow(non_camel_case_types)]

mod bitcode;
mod code_cache;
mod describe;
mod drop_in;
mod error;
mod images;
mod inspect;
mod install;
mod julia_types;
mod pointers;
mod registry;
mod sessions;
mod steps;
