//! Tests of the built library in real Julias, each in processes of its own.

#[macro_use]
mod support;

mod bitcode;
mod c_api;
mod code_cache;
mod drop_ins;
mod files;
mod gap;
mod install;
mod instances;
mod layouts;
mod limits;
mod manual;
mod memcheck;
mod mutation;
mod ordering;
mod orders;
mod stress;
mod system_image;
mod types;
