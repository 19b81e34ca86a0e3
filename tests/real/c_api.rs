//! The header, the exports, and C programs that embed Julia.

use crate::support::*;
use std::process::Command;

const HEADER: &str = include_str!("../../include/staticdata_shim.h");

#[test]
fn the_committed_header_is_the_generated_one() {
    assert!(HEADER == include_str!(concat!(env!("OUT_DIR"), "/staticdata_shim.h")), "run scripts/header");
}

#[test]
fn each_export_has_our_prefix_or_is_a_drop_in_and_is_documented() {
    let drop_ins = [
        "new_foreign_type",
        "reinit_foreign_type",
        "is_foreign_type",
        "create_system_image",
        "compute_new_ext_cis",
    ];
    let symbols = Command::new("nm")
        .args(["-D", "--defined-only", "--format=just-symbols"])
        .arg(get_library_path())
        .succeeds();
    assert!(symbols.contains("jl_create_system_image"));
    for name in symbols.lines() {
        assert!(
            name.starts_with("jlsd_") || drop_ins.iter().any(|own| name == format!("jl_{own}")),
            "{name} is exported"
        );
        let declaration = HEADER
            .split("/**")
            .skip(1)
            .find(|item| item.split("*/").nth(1).unwrap().contains(&format!("{name}(")));
        let declaration = declaration.unwrap_or_else(|| panic!("{name} is not in the header"));
        assert!(
            ["Ownership:", "Threads:", "Errors:"].iter().all(|topic| declaration.contains(topic)),
            "{name}"
        );
    }
}

#[test]
fn preloaded_into_another_program_the_library_is_silent() {
    let mut echo = Command::new("/bin/echo");
    echo.arg("alone")
        .current_dir(get_library_path().parent().unwrap())
        .env("LD_PRELOAD", "./libstaticdata_shim.so");
    let run = echo.finish();
    assert_eq!((run.status.code(), &*run.stdout, &*run.stderr), (Some(0), "alone\n", ""));
}

on_both_julias! {
    fn the_header_compiles_as_c_and_cxx_alone_and_after_julias(sandbox) {
        for before in ["", "#include <julia.h>\n", "#include <julia.h>\n#include <julia_gcext.h>\n"] {
            sandbox.write("header.c", &format!("{before}#include <staticdata_shim.h>\n"));
            for (compiler, language) in [("cc", "-xc"), ("c++", "-xc++")] {
                sandbox.create_compiler_command(compiler).args([language, "-fsyntax-only", "header.c"]).succeeds();
            }
        }
    }

    fn the_collector_calls_the_callbacks_of_an_embedding_program(sandbox) {
        assert_eq!(sandbox.build_c_test("foreign_type", &[]).succeeds(), "1000 swept\n");
    }

    fn a_failed_page_replacement_is_rolled_back(sandbox) {
        let program = sandbox.build_c_test("failed_install", &["-rdynamic"]).get_program().to_owned();
        let mut outcomes = Vec::new();
        while outcomes.last().is_none_or(|outcome| outcome != "installed\n") {
            let run = sandbox.command(&program).arg(get_library_path()).arg(outcomes.len().to_string()).finish();
            assert!(run.status.success(), "replacement {}: {}", outcomes.len(), run.stderr);
            assert_eq!(run.stdout == "degraded\n", run.stderr.contains("warning: cannot patch"), "{}", run.stderr);
            outcomes.push(run.stdout);
        }
        outcomes.dedup();
        // Only 1.12 has compiler hooks outside precompilation.
        let expected = if sandbox.version == "1.10" { "failed\ninstalled\n" } else { "failed\ndegraded\ninstalled\n" };
        assert_eq!(outcomes.concat(), expected);
    }

    fn installation_that_fails_after_patching_reverts_the_patches(sandbox) {
        assert_eq!(sandbox.build_c_test("failed_install", &["-rdynamic"]).arg("record").succeeds(), "failed\n");
    }

    fn bad_calls_name_their_cause(sandbox) {
        let run = sandbox.build_c_test("bad_calls", &[]).finish();
        assert!(run.status.success(), "{}", run.stderr);
        let expected_messages = [
            "jl_new_foreign_type: Julia is not initialised: call jl_init first",
            "jl_reinit_foreign_type: Julia is not initialised: call jl_init first",
            "jl_is_foreign_type: Julia is not initialised: call jl_init first",
            "jl_new_foreign_type: parameter `name` is NULL",
            "jl_new_foreign_type: parameter `module` is NULL",
            "jl_new_foreign_type: parameter `supertype` is NULL",
            "jl_reinit_foreign_type: parameter `dt` is NULL",
            "jl_reinit_foreign_type: Int64 is not a foreign type",
            "jl_is_foreign_type: parameter `dt` is NULL",
            "jl_new_foreign_type: Julia does not know this thread: call jl_adopt_thread on it first",
        ];
        assert_eq!(run.stderr, expected_messages.map(|line| format!("staticdata-shim: {line}\n")).concat());
    }
}
