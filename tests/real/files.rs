//! Saved files on a real file system: durability, metadata, and other processes that write to them.

use crate::support::{Run, Sandbox};

on_both_julias! {
    fn a_save_syncs_the_file_and_its_directory(sandbox) {
        sandbox.copy_fixture("files");
        sandbox.create_compiler_command("cc").args(["trace_file_calls.c", "-o", "trace_file_calls"]).succeeds();
        let julia = sandbox.eval(&["-O0"], r#"include("durability.jl")"#);
        let mut tracer = sandbox.command("./trace_file_calls");
        tracer.arg("calls.log").arg(julia.get_program()).args(julia.get_args()).succeeds();
    }

    fn a_save_keeps_the_metadata_and_links_of_the_old_file(sandbox) {
        sandbox.copy_fixture("files");
        sandbox.eval(&["-O0"], r#"include("metadata.jl")"#).succeeds();
    }

    fn a_load_of_an_overwritten_file_returns_one_version_or_an_error(sandbox) {
        sandbox.copy_fixture("files");
        sandbox.eval(&["-O0"], r#"include("overwrite.jl")"#).succeeds();
    }
}
