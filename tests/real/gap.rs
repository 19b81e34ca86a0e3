//! Real GAP, on its own and inside Julia.

use crate::support::{PKGIMAGES, Run, Sandbox, get_repository_path, run_script_function};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// `scripts/gap` in the sandbox, which builds GAP if need be.
fn create_gap_command(sandbox: &Sandbox, version: &str) -> Command {
    let mut gap = sandbox.command(get_repository_path("scripts/gap"));
    gap.args([version, "-q", "-r"]);
    gap
}

/// A fresh GAP that runs `code`, which can use `checks.g`.
fn create_checked_gap(sandbox: &Sandbox, version: &str, code: &str) -> Command {
    let mut gap = create_gap_command(sandbox, version);
    gap.args(["--quitonbreak", "checks.g", "-c", code, "-c", r#"Print("finished\n"); QuitGap(0);"#]);
    gap
}

/// GAP reports a syntax error and goes on, so success means that it said nothing else.
#[track_caller]
fn run_gap_on(sandbox: &Sandbox, version: &str, code: &str) {
    let finished = create_checked_gap(sandbox, version, code).finish();
    let messages = finished.stderr.lines().filter(|line| !line.starts_with("Building ")).collect::<Vec<_>>();
    assert!(
        finished.status.success() && finished.stdout == "finished\n" && messages.is_empty(),
        "{}\n{}\n{}",
        finished.status,
        finished.stdout,
        finished.stderr
    );
}

#[track_caller]
fn run_gap(sandbox: &Sandbox, code: &str) {
    run_gap_on(sandbox, sandbox.version, code);
}

/// Copies the fixtures in, and builds GAP for GapLite.
fn set_up(sandbox: &Sandbox) {
    sandbox.copy_fixture("gap");
    let version = sandbox.version;
    run_script_function(&format!(
        "source scripts/gap-build.sh && directory=$(get_gap_directory {version}) && build_gap_extension \"$directory\""
    ));
}

fn get_gap_home() -> PathBuf {
    run_script_function("source scripts/gap-build.sh && echo \"$gap_home\"").into()
}

/// The code blocks of one language in `docs/gap.md`, joined.
fn read_documented_code(language: &str) -> String {
    let page = fs::read_to_string(get_repository_path("docs/gap.md")).unwrap();
    let blocks = page.split("```").filter_map(|block| block.strip_prefix(&format!("{language}\n")));
    let code: String = blocks.collect();
    assert!(!code.is_empty());
    code
}

on_both_julias! {
    fn images_load_in_gap_and_julia_of_either_version(sandbox) {
        set_up(sandbox);
        let other = if sandbox.version == "1.10" { "1.12" } else { "1.10" };
        run_gap_on(sandbox, other, r#"Read("values.g"); SaveImage("from gap", AllValues());
            SaveImage("integer", -5); SaveImage("boolean", true); SaveImage("element", Z(25));"#);
        sandbox.eval(&["--threads=2", "--gcthreads=2"], r#"include("files.jl")"#).succeeds();
        run_gap_on(sandbox, other, r#"RenumberNames(); Read("values.g"); CheckValues(LoadImage("from julia"));
            Read("from_julia.g");"#);
    }

    fn saves_and_loads_are_correct_while_another_thread_is_in_gap(sandbox) {
        set_up(sandbox);
        sandbox.eval(&[], r#"Base.compilecache(Base.identify_package("GapConstants"))"#).succeeds();
        sandbox.eval(&["--threads=3"], r#"include("threads.jl")"#).succeeds();
    }

    fn the_packages_own_tests_pass(sandbox) {
        set_up(sandbox);
        let report = create_gap_command(sandbox, sandbox.version).arg(get_repository_path("gap/tst/testall.g")).succeeds();
        assert!(report.contains("0 failures in 3 files"), "{report}");
    }

    fn the_garbage_of_recipes_is_collected(sandbox) {
        set_up(sandbox);
        run_gap(sandbox, r#"Read("garbage.g");"#);
    }

    fn groups_keep_their_orders_and_chains(sandbox) {
        set_up(sandbox);
        run_gap(sandbox, r#"Read("groups.g"); SaveImage("groups", GroupCases());"#);
        run_gap(sandbox, r#"Read("groups.g"); CheckGroupCases(LoadImage("groups"));"#);
    }

    fn gap_objects_are_constants_of_packages(sandbox) {
        set_up(sandbox);
        for mode in PKGIMAGES {
            sandbox.eval(&[mode], r#"Base.compilecache(Base.identify_package("Holder"))"#).succeeds();
            sandbox.eval(&[mode], r#"using Holder; include("constants.jl")"#).succeeds();
        }
        let refused = ["Unserializable.STOCK[2].gens[1]", "this function has no recipe"];
        sandbox.eval(&[], "using Unserializable").fails_with(&refused);
        assert!(sandbox.read_cache_files("Unserializable").is_empty());
    }

    #[on_1_10(ignore = "slow: builds a system image")]
    fn gap_objects_are_constants_of_a_system_image(sandbox) {
        set_up(sandbox);
        // GapLite comes from a cache, and no `__init__` runs, so loading the file has to start GAP.
        sandbox.eval(&["--pkgimages=no"], r#"Base.compilecache(Base.identify_package("GapLite"))"#).succeeds();
        let build = r#"using StaticDataShim, GapLite; const OWN = load_image("version_1.image"); using Holder"#;
        sandbox.create_system_image_command("gap.ji", build).succeeds();
        let check = r#"include("constants.jl"); gap_eval("Read(\"version_1.g\")"); gap_call("CheckVersion1", OWN)"#;
        sandbox.eval(&["-J", "gap.ji", "-O0", "--compile=min"], check).succeeds();
    }
}

#[test]
fn a_constant_can_use_another_packages_recipe() {
    let sandbox = Sandbox::new("1.12");
    set_up(&sandbox);
    let check =
        r#"using GapLite, PcHolder; @check repr(gap_call("IdGroup", PcHolder.GROUP)) == "GAP: [ 24, 12 ]""#;
    sandbox.eval(&[], check).succeeds();
}

#[test]
fn stock_can_save_neither_a_workspace_nor_a_constant() {
    let sandbox = Sandbox::new("1.12");
    set_up(&sandbox);
    create_checked_gap(&sandbox, "1.12", r#"SaveWorkspace("workspace");"#)
        .fails_with(&["only supported when GASMAN"]);
    let libgap = get_gap_home().join("julia-1.12.5/embedded/libgap.so");
    let mut julia = sandbox.eval(&[], "using StockGap");
    julia.env("LIBGAP", libgap).env("GAP_ROOT", get_gap_home().join("source"));
    julia.fails_with(&["Cannot serialize instances of foreign datatypes"]);
}

#[test]
fn malformed_objects_are_refused() {
    let sandbox = Sandbox::new("1.12");
    set_up(&sandbox);
    sandbox.eval(&[], r#"include("write_malformed.jl")"#).succeeds();
    run_gap(&sandbox, r#"Read("load_malformed.g");"#);
}

#[test]
fn load_image_survives_the_truncation_of_its_file() {
    let sandbox = Sandbox::new("1.12");
    set_up(&sandbox);
    run_gap(&sandbox, r#"Read("truncation.g");"#);
}

#[test]
fn a_file_of_the_first_version_loads() {
    let sandbox = Sandbox::new("1.12");
    set_up(&sandbox);
    run_gap(&sandbox, r#"Read("version_1.g"); CheckVersion1(LoadImage("version_1.image"));"#);
}

#[test]
fn the_package_builds_by_convention_and_its_documented_examples_run() {
    let sandbox = Sandbox::new("1.12");
    set_up(&sandbox);
    sandbox.write("page.tst", &read_documented_code("gap"));
    run_gap(&sandbox, r#"Check("the page", Test("page.tst", rec(width := 200)));"#);
    sandbox.eval(&[], &read_documented_code("julia")).succeeds();

    // A copy outside the checkout, in a GAP that `scripts/gap` has not prepared.
    let mut copy = sandbox.command("bash");
    let script = r#"set -e
        mkdir pkg; cp -R "$0/gap" pkg/; cd pkg/gap; rm -r bin
        ./configure "$1/kernel"
        make SHIM_INCLUDE="$0/include"
        for file in makedoc.g ../../manual.g; do
            "$1/julia-1.12.5/gap" -l "$1/source;$SANDBOX" -A -r -q --quitonbreak $file
        done"#;
    let report = copy.args(["-c", script]).arg(get_repository_path("")).arg(get_gap_home()).succeeds();
    assert!(report.ends_with("the manual is valid\n"), "{report}");
}

fn run_gap_test_suite(version: &'static str) {
    let sandbox = Sandbox::new(version);
    let mut gap = create_gap_command(&sandbox, version);
    gap.args(["-c", r#"SaveImage("used", GL(2, 3)); LoadImage("used");;"#]);
    let report = gap.arg(get_gap_home().join("source/tst/testinstall.g")).succeeds();
    assert!(report.contains(" 0 failures in "), "{report}");
}

#[test]
#[ignore = "slow: GAP's testinstall.g takes minutes"]
fn gaps_own_tests_pass_on_julia_1_10() {
    run_gap_test_suite("1.10");
}

#[test]
#[ignore = "slow: GAP's testinstall.g takes minutes"]
fn gaps_own_tests_pass_on_julia_1_12() {
    run_gap_test_suite("1.12");
}
