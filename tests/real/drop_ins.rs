//! Unmodified clients of Julia's foreign-type API.

use crate::support::*;

/// Builds and runs a copy of Julia's own `test/run_gcext`, which the sandbox holds.
fn run_gcext(sandbox: &Sandbox, preload: Option<&str>) -> Finished {
    // Julia's test does not compile with our warning flags.
    sandbox.cc("gcext.c", "gcext", &["-w", "-Wl,--export-dynamic"]);
    sandbox.cc("Foreign/deps/foreignlib.c", "foreignlib.so", &["-w", "-shared"]);
    // The script loads Pkg, which it does not use, and which would have to be precompiled.
    sandbox.edit("gcext-test.jl", "using Pkg", "#using Pkg");
    let mut julia = sandbox.julia();
    julia
        .args(["--depwarn=error", "gcext-test.jl"])
        .arg(sandbox.path("gcext"))
        .env("BINDIR", sandbox.path(""));
    julia.envs(preload.map(|library| ("LD_PRELOAD", library))).finish()
}

fn assert_passed(run: &Finished) {
    let passed = run.status.success() && run.stdout.matches("Test Summary").count() == 2;
    assert!(passed, "{}\n{}", run.stdout, run.stderr);
}

on_both_julias! {
    fn gcext_passes_with_the_library_preloaded(sandbox) {
        sandbox.copy(&sandbox.prefix.join("share/julia/test/gcext"));
        assert_passed(&run_gcext(sandbox, Some(create_preload_path(sandbox))));
    }

    fn gcext_needs_no_reinit_with_the_library_preloaded(sandbox) {
        sandbox.copy(&sandbox.prefix.join("share/julia/test/gcext"));
        sandbox.edit("Foreign/deps/foreignlib.c", "jl_reinit_foreign_type(dt, mark, sweep)", "1");
        assert_passed(&run_gcext(sandbox, Some(create_preload_path(sandbox))));
        assert!(run_gcext(sandbox, None).stderr.contains("Segmentation fault"));
    }

    fn a_client_gets_julias_results_by_each_route(sandbox) {
        let stock = sandbox.build_c_test("drop_in", &[]).succeeds();
        let expected = stock.replace("registered: 0", "registered: 2");
        assert_ne!(stock, expected);
        assert_eq!(sandbox.build_c_test("drop_in", &[]).env("LD_PRELOAD", create_preload_path(sandbox)).succeeds(), expected);
        assert_eq!(sandbox.build_c_test("drop_in", &["-lstaticdata_shim"]).succeeds(), expected);
        assert_eq!(sandbox.build_c_test("drop_in", &["-DINSTALL"]).succeeds(), expected);
    }
}
