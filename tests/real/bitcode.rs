//! Emitting, linking, saving and running bitcode. The checks are in `tests/fixtures/bitcode`.

use crate::support::*;
use std::fs;

/// Runs a script of the fixture in a fresh process, where nothing may print an error.
#[track_caller]
fn run_script(sandbox: &Sandbox, name: &str, arguments: &[&str]) {
    run_script_with_environment(sandbox, name, arguments, &[]);
}

#[track_caller]
fn run_script_with_environment(
    sandbox: &Sandbox,
    name: &str,
    arguments: &[&str],
    environment: &[(&str, &str)],
) {
    if !sandbox.path(name).exists() {
        sandbox.copy_fixture("bitcode");
    }
    let run = sandbox
        .eval(&["--threads=3"], &format!("include({name:?})"))
        .args(arguments)
        .envs(environment.iter().copied())
        .finish();
    let is_quiet = run.stderr.lines().all(|line| line.contains("recompil") || line.contains('✓'));
    assert!(run.status.success() && is_quiet, "{}\n{}\n{}", run.status, run.stdout, run.stderr);
}

fn link_across_processes(sandbox: &Sandbox) {
    run_script(sandbox, "processes.jl", &["one"]);
    run_script(sandbox, "processes.jl", &["two"]);
    // The runtime is all that the object file needs, and its code needs no relocating.
    let internal = format!("-L{}", sandbox.prefix.join("lib/julia").display());
    sandbox.cc(
        "both.o",
        "both.so",
        &["-shared", "-Wl,-z,defs,-z,text,--fatal-warnings", &internal, "-ljulia-internal"],
    );
    run_script(sandbox, "processes.jl", &["run"]);
}

on_both_julias! {
    fn link_succeeds_where_stock_linking_fails_or_merges_wrongly(sandbox) {
        sandbox.copy_fixture("bitcode");
        for side in ["left", "right"] {
            let emit = format!("include(\"stock.jl\"); write(\"{side}.bc\", stock_bitcode({side}))");
            sandbox.eval(&[], &emit).succeeds();
        }
        run_script(sandbox, "stock_failures.jl", &[]);
    }

    fn units_of_two_processes_run_in_a_third_also_from_an_object_file(sandbox) {
        link_across_processes(sandbox);
    }

    fn symbolic_references_resolve_in_another_process_or_fail_to_save(sandbox) {
        run_script(sandbox, "symbolic_references.jl", &["save"]);
        run_script(sandbox, "symbolic_references.jl", &["load"]);
        // The package's name is used, although the saver's `Main` had one too.
        let code = "using StaticDataShim; import Stockroom
            @check only(bitcode_slots(load_bitcode(\"alias.unit\"))).second === Stockroom.Cellar.COUNT";
        sandbox.eval(&[], code).succeeds();
    }

    fn load_rejects_a_slot_whose_definition_changed(sandbox) {
        run_script(sandbox, "changed_slots.jl", &["save"]);
        run_script(sandbox, "changed_slots.jl", &["load"]);
    }

    fn load_rejects_a_stale_unit_and_names_the_changed_definition(sandbox) {
        for mode in ["save", "absent", "unchanged", "changed"] {
            run_script(sandbox, "stale.jl", &[mode]);
        }
    }

    fn links_have_one_slot_for_each_object_for_any_target_order_and_grouping(sandbox) {
        run_script(sandbox, "linking.jl", &[]);
    }

    fn linkage_precedence_matches_the_llvm_linker(sandbox) {
        run_script(sandbox, "linkages.jl", &[]);
    }

    fn fallback_linker_gives_the_same_results(sandbox) {
        for name in ["linking.jl", "linkages.jl", "libraries.jl"] {
            run_script_with_environment(sandbox, name, &[], &[("STATICDATA_SHIM_IRMOVER", "0")]);
        }
    }

    fn link_reads_only_the_needed_library_members(sandbox) {
        run_script(sandbox, "libraries.jl", &[]);
    }

    fn callables_take_any_signature_and_keep_their_constants(sandbox) {
        run_script(sandbox, "running.jl", &[]);
    }

    fn invalid_input_returns_an_error_without_exiting(sandbox) {
        run_script(sandbox, "bad_input.jl", &[]);
    }

    fn load_survives_a_concurrent_overwrite(sandbox) {
        run_script(sandbox, "overwrite.jl", &[]);
    }

    fn idle_worker_is_reaped(sandbox) {
        run_script(sandbox, "worker.jl", &[]);
    }

    fn worker_runs_when_sigchld_is_ignored(sandbox) {
        run_script(sandbox, "worker.jl", &["ignore_sigchld"]);
    }

    fn a_file_of_each_format_version_loads(sandbox) {
        run_script(sandbox, "format_versions.jl", &[]);
    }

    fn a_package_builds_its_library_while_it_precompiles(sandbox) {
        sandbox.copy_fixture("bitcode");
        let code = r#"
            using StaticDataShim; import Runtime
            @check Runtime.DIGITS == 3
            @check bitcode_function(load_bitcode(Runtime.LIBRARY), "count_call", Int, Tuple{Int})(900) == 4
            @check Runtime.CALLS[] == 1000
            @check_error "another process" bitcode_slots(Runtime.UNIT)
            @check_error "another process" Runtime.FUNCTION(1)"#;
        sandbox.eval(&[], code).succeeds();
    }

    fn a_c_program_links_and_runs(sandbox) {
        assert_eq!(sandbox.build_c_test("bitcode", &[]).succeeds(), "linked and ran\n");
    }
}

#[test]
fn an_earlier_patch_release_links_and_runs() {
    link_across_processes(&Sandbox::new("1.12.1"));
}

#[test]
fn code_of_a_newer_llvm_or_another_julia_is_refused() {
    let (old, new) = (Sandbox::new("1.10"), Sandbox::new("1.12"));
    let emit = r#"using StaticDataShim; unit = emit_bitcode(abs, Tuple{Int})
        save_bitcode("own.unit", unit); write("own.bc", bitcode_bytes(unit))"#;
    for (from, to) in [(&old, &new), (&new, &old)] {
        from.eval(&[], emit).succeeds();
        for extension in ["unit", "bc"] {
            fs::copy(from.path(&format!("own.{extension}")), to.path(&format!("other.{extension}"))).unwrap();
        }
    }
    let refuse_newer = r#"using StaticDataShim
        @check_error "unit abs" "LLVM 18" "newer" "LLVM 15" load_bitcode("other.unit")
        @check_error "unit raw" "LLVM 18" "newer" "LLVM 15" import_bitcode(read("other.bc"); name = "raw")"#;
    old.eval(&[], refuse_newer).succeeds();
    let refuse_older = r#"using StaticDataShim
        @check_error "unit abs" "Julia 1.10.4 emitted it" load_bitcode("other.unit")
        @check "abs" in bitcode_exports(import_bitcode(read("other.bc")))"#;
    new.eval(&[], refuse_older).succeeds();
}

#[test]
fn the_examples_of_the_manual_run() {
    let blocks = include_str!("../../docs/bitcode.md").split("```julia\n").skip(1);
    let examples: Vec<_> = blocks.map(|block| block.split("```").next().unwrap()).collect();
    assert!(examples.len() >= 4);
    for version in ["1.10", "1.12"] {
        let sandbox = Sandbox::new(version);
        sandbox.write("examples.jl", &examples.concat());
        run_script(&sandbox, "examples.jl", &[]);
    }
}
