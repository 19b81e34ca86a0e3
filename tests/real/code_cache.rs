//! Non-native compilers' code in package and system images, and the world bounds of all code.

use crate::support::*;
use std::collections::HashMap;
use std::env::{join_paths, split_paths};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, Once};

const NATIVE: &str = PKGIMAGES[0];

fn create_sandbox(version: &'static str) -> Sandbox {
    let sandbox = Sandbox::new(version);
    sandbox.copy_fixture("code_cache");
    sandbox
}

fn get_env_paths(command: &Command, variable: &str) -> Vec<PathBuf> {
    split_paths(command.get_envs().find(|(name, _)| *name == variable).unwrap().1.unwrap()).collect()
}

/// Lets a Julia find the test compiler, at a path that is the same for all sandboxes.
fn add_compiler_path(mut julia: Command) -> Command {
    let load_path = [
        get_env_paths(&julia, "JULIA_LOAD_PATH"),
        vec![get_repository_path("tests/fixtures/code_cache/compiler")],
    ];
    julia.env("JULIA_LOAD_PATH", join_paths(load_path.concat()).unwrap());
    julia
}

/// A Julia that runs `code`. Each new `AbstractInterpreter` compiles Julia's compiler again, so none optimises.
fn create_command(sandbox: &Sandbox, mode: &str, code: &str) -> Command {
    add_compiler_path(sandbox.eval(&["-O0", mode], code))
}

/// As [`create_command`], after precompiling the test compiler into the shared depot.
fn create_probe_command(sandbox: &Sandbox, mode: &'static str, code: &str) -> Command {
    type Key = (&'static str, &'static str);
    static WARM: LazyLock<Mutex<HashMap<Key, Arc<Once>>>> = LazyLock::new(Mutex::default);
    let once =
        WARM.lock().unwrap().entry((sandbox.version, mode)).or_insert_with(|| Once::new().into()).clone();
    once.call_once(|| {
        let mut warm = create_command(sandbox, mode, "using Probe");
        let shared = join_paths(&get_env_paths(&warm, "JULIA_DEPOT_PATH")[1..]).unwrap();
        warm.env("JULIA_DEPOT_PATH", shared).succeeds();
    });
    create_command(sandbox, mode, code)
}

/// Edits `package` so that it does not load the library.
fn remove_library_import(sandbox: &Sandbox, package: &str) {
    let file = format!("packages/{package}.jl");
    sandbox.edit(&file, "using StaticDataShim", "overlay_table!(owner, table) = table\nusing Base");
}

const CHECK_ALL_CASES: &str = "using Cases, StaticDataShim
    @check length(Cases.CASES) == 24
    @check Cases.failures() == []
    @check audit(Cases) == []";

fn check_every_case_is_kept(version: &'static str, mode: &'static str) {
    let sandbox = create_sandbox(version);
    create_probe_command(&sandbox, mode, CHECK_ALL_CASES).succeeds();
    if mode == NATIVE {
        remove_library_import(&sandbox, "Cases");
        create_probe_command(&sandbox, mode, "using Cases; @check length(Cases.failures()) > 15").succeeds();
    }
}

#[test]
fn every_case_is_kept_on_1_12_5_with_machine_code() {
    check_every_case_is_kept("1.12", PKGIMAGES[0])
}

#[test]
fn every_case_is_kept_on_1_12_5_without_machine_code() {
    check_every_case_is_kept("1.12", PKGIMAGES[1])
}

#[test]
fn every_case_is_kept_on_1_12_1_with_machine_code() {
    check_every_case_is_kept("1.12.1", PKGIMAGES[0])
}

#[test]
fn every_case_is_kept_on_1_12_1_without_machine_code() {
    check_every_case_is_kept("1.12.1", PKGIMAGES[1])
}

#[test]
fn cached_results_of_random_graphs_equal_fresh_ones_after_random_changes() {
    let sandbox = create_sandbox("1.12");
    let runs = [
        "1 method specific delete overlay",
        "2 constant exported",
        "3 method specific delete overlay constant exported",
    ];
    for arguments in runs {
        let code = format!("append!(ARGS, split({arguments:?})); include(\"redefine.jl\")");
        create_probe_command(&sandbox, NATIVE, &code).succeeds();
    }
}

#[test]
fn new_overlay_invalidates_callers_whose_view_may_include_it() {
    let sandbox = create_sandbox("1.12");
    let check = "using Library: Library as L
        @check Kernels.owners(L.calls_box4) == [:plain]
        @check Kernels.owners(L.calls_box17) == [:registered, :plain]
        @check Kernels.owners(L.calls_swapped) == [:registered, :unregistered, :plain]";
    let evaluated = "include(\"packages/Overlays.jl\")";
    for order in
        ["using Overlays, Kernels", "using Kernels, Overlays", &format!("using Kernels; {evaluated}")]
    {
        create_probe_command(&sandbox, NATIVE, &format!("{order}\n{check}")).succeeds();
    }
}

#[test]
fn new_ambiguity_new_method_and_changed_table_invalidate_callers() {
    let code = "using Library: Library as L
        @eval L either(a::Real, b::Float64) = 0
        using Kernels, StaticDataShim
        @check Kernels.owners(L.calls_either) == []
        @check length(Kernels.owners(Kernels.calls_missing)) == 3
        Kernels.nowhere(x) = 1
        @check Kernels.owners(Kernels.calls_missing) == []
        overlay_table!(:registered, L.ELSEWHERE)
        @check Kernels.owners(L.calls_swapped) == [:unregistered, :plain]
        @check length(Kernels.owners(L.calls_box4)) == 3";
    let sandbox = create_sandbox("1.12");
    create_probe_command(&sandbox, NATIVE, code).succeeds();
    create_probe_command(
        &sandbox,
        NATIVE,
        "using Kernels; @check Kernels.owners(Kernels.L.calls_either) == [:plain]",
    )
    .succeeds();
}

#[test]
fn deleting_a_method_or_an_overlay_invalidates_callers() {
    let sandbox = create_sandbox("1.12");
    let delete = "Base.delete_method(which(L.box17, (Int,)))
        Base.delete_method(Probe.specialization(L.swapped, (Int,), L.DEVICE).def)";
    let check = "@check Kernels.owners(L.calls_box17) == []
        @check Kernels.owners(L.calls_swapped) == [:plain]
        @check length(Kernels.owners(L.calls_box4)) == 3";
    for steps in [[delete, "using Kernels"], ["using Kernels", delete]] {
        let code = format!("using Probe; using Library: Library as L\n{}\n{check}", steps.join("\n"));
        create_probe_command(&sandbox, NATIVE, &code).succeeds();
    }
}

/// The releases whose code instances have owners.
const VERSIONS_WITH_OWNERS: [&str; 2] = ["1.12", "1.12.1"];

#[test]
fn a_missing_method_edge_is_checked_in_every_table_in_either_load_order() {
    let definitions = [
        ("L.option(::Float64) = true", 6),
        ("L.option(::Int) = true", 0),
        ("Base.Experimental.@overlay L.DEVICE L.option(::Int) = true", 0),
        ("Base.Experimental.@overlay L.ELSEWHERE L.option(::Int) = true", 0),
    ];
    for version in VERSIONS_WITH_OWNERS {
        let sandbox = create_sandbox(version);
        for (definition, expected_count) in definitions {
            for steps in [[definition, "using MissingEdges"], ["using MissingEdges", definition]] {
                let code = format!(
                    "using StaticDataShim; using Library: Library as L\n{}
                    @check MissingEdges.count_cached() == {expected_count}
                    @check audit(MissingEdges) == []",
                    steps.join("\n")
                );
                create_probe_command(&sandbox, NATIVE, &code).succeeds();
            }
        }
    }
}

#[test]
fn a_missing_method_edge_in_a_stock_image_is_checked_for_its_callers() {
    for version in VERSIONS_WITH_OWNERS {
        let sandbox = create_sandbox(version);
        remove_library_import(&sandbox, "MissingEdges");
        let option = "module Option; import Library; Library.option(::Int) = true; end";
        let caller = "module Caller; using Option, MissingEdges, Probe, StaticDataShim
            run(x) = x
            callee = Probe.cached(:plain, MissingEdges.configured)::Core.CodeInstance
            Probe.build(:plain, run; edges = [callee]); end";
        sandbox.write("packages/Option.jl", option);
        sandbox.write("packages/Caller.jl", caller);
        let code = "using Caller, MissingEdges, Library, Probe, StaticDataShim
            @check Probe.cached(:plain, Caller.run) === nothing
            subjects = [finding.subject for finding in audit(MissingEdges) if finding.kind === :lookup]
            @check unique(subjects) == [Tuple{typeof(Library.option),Integer}]";
        create_probe_command(&sandbox, NATIVE, code).succeeds();
    }
}

#[test]
fn stored_world_ranges_are_rebased_on_load() {
    for version in VERSIONS_WITH_OWNERS {
        create_probe_command(&create_sandbox(version), NATIVE, "include(\"stored_ranges.jl\")").succeeds();
    }
}

#[test]
fn audit_finds_stale_lookups_and_stored_ranges() {
    for version in VERSIONS_WITH_OWNERS {
        let sandbox = create_sandbox(version);
        remove_library_import(&sandbox, "StoredRanges");
        create_probe_command(&sandbox, NATIVE, "include(\"audit_edges.jl\")").succeeds();
    }
}

#[test]
fn the_invalidation_log_has_the_cause_of_each_rejected_instance() {
    for version in VERSIONS_WITH_OWNERS {
        create_probe_command(&create_sandbox(version), NATIVE, "include(\"invalidation_log.jl\")").succeeds();
    }
}

#[test]
fn a_new_overlay_invalidates_an_unregistered_caller_of_another_table() {
    let code = "using StaticDataShim, Probe; using Library: Library as L
        caller = Probe.infer(:stacked, L.calls_swapped; table = L.DEVICE)
        Base.Experimental.@overlay L.ELSEWHERE L.swapped(x) = 0
        @check caller.max_world < Base.get_world_counter()";
    for version in VERSIONS_WITH_OWNERS {
        create_probe_command(&create_sandbox(version), NATIVE, code).succeeds();
    }
}

#[test]
fn owners_that_differ_in_a_pointer_stay_distinct() {
    let package = "module Handles; using Library, Probe, StaticDataShim
        Probe.infer((:device, Ptr{Cvoid}(8)), Library.box1)
        Probe.infer((:device, C_NULL), Library.box2); end";
    let code = "using Handles, Library, Probe
        @check Probe.cached((:device, Ptr{Cvoid}(8)), Library.box1) !== nothing
        @check Probe.cached((:device, C_NULL), Library.box1) === nothing
        @check Probe.cached((:device, C_NULL), Library.box2) !== nothing";
    for version in VERSIONS_WITH_OWNERS {
        let sandbox = create_sandbox(version);
        sandbox.write("packages/Handles.jl", package);
        create_probe_command(&sandbox, NATIVE, code).succeeds();
    }
}

#[test]
fn load_revalidates_callees_in_a_stock_image() {
    let sandbox = create_sandbox("1.12");
    let infer = |f: &str| format!("Probe.tagged(() -> Probe.infer(:shared, {f}; table = Library.DEVICE))");
    let below = format!("module Below; using Library, Probe; {}; end", infer("Library.calls_box4"));
    let above = format!(
        "module Above; using Library, Probe, Below, StaticDataShim
        overlay_table!(:shared, Library.DEVICE); f(x) = Library.calls_box4(x); {}; end",
        infer("f")
    );
    sandbox.write("packages/Below.jl", &below);
    sandbox.write("packages/Above.jl", &above);
    create_probe_command(
        &sandbox,
        NATIVE,
        "using Above, Probe; @check Probe.cached(:shared, Above.f) !== nothing",
    )
    .succeeds();
    let code = "using Overlays, Below, Library, Probe
        @check Probe.cached(:shared, Library.calls_box4) !== nothing
        using Above
        @check Probe.cached(:shared, Above.f) === Probe.cached(:shared, Library.calls_box4) === nothing";
    create_probe_command(&sandbox, NATIVE, code).succeeds();
}

#[test]
fn install_revalidates_previously_loaded_code_instances() {
    let sandbox = create_sandbox("1.12");
    remove_library_import(&sandbox, "Kernels");
    sandbox.edit("packages/Kernels.jl", "for f in", "@ccall jl_tag_newly_inferred_enable()::Cvoid\nfor f in");
    create_probe_command(&sandbox, NATIVE, "using Kernels")
        .env("LD_PRELOAD", create_preload_path(&sandbox))
        .succeeds();
    let code = "using Overlays, Kernels
        using Library: Library as L
        @check :registered in Kernels.owners(L.calls_box4) && :registered ∉ Kernels.owners(L.calls_swapped)
        using StaticDataShim
        @check :registered ∉ Kernels.owners(L.calls_box4) && :registered in Kernels.owners(L.calls_swapped)";
    create_probe_command(&sandbox, NATIVE, code).succeeds();
}

#[test]
fn coverage_invalidates_code_that_needs_instrumentation() {
    let sandbox = create_sandbox("1.12");
    create_probe_command(&sandbox, NATIVE, "using Cases").succeeds();
    let code = "using Cases; @check \"own method\" in Cases.failures() && \"Base.sin\" ∉ Cases.failures()";
    let coverage = format!("--code-coverage=@{}", sandbox.path("packages").display());
    add_compiler_path(sandbox.eval(&["-O0", &coverage], code)).succeeds();
}

#[test]
fn save_drops_only_unserializable_code_instances_and_their_callers() {
    let sandbox = create_sandbox("1.12");
    create_probe_command(&sandbox, NATIVE, "include(\"edge_cases.jl\")").succeeds();
}

#[test]
fn save_keeps_a_payload_with_a_serializable_foreign_object() {
    let sandbox = create_sandbox("1.12");
    sandbox.copy_fixture("instances");
    sandbox.cc("kern.c", "libkern.so", &["-shared"]);
    let package = "module Holder
        using Kern, Library
        using Probe: Note, build
        build(:kept, Library.box1; inferred = Note(Kern.list(41, Ref(2))), note = Kern.nil())
        build(:refused, Library.box1; inferred = Note(Kern.list(Kern.new_instance(Kern.Socket, 8))))
        build(:task, Library.box1; note = Kern.list(Ref(Task(sin))))
        end";
    sandbox.write("packages/Holder.jl", package);
    let code = "using Holder, Kern, Library, Probe
        GC.gc()
        kept = Probe.cached(:kept, Library.box1)
        @check kept.inferred.content[1] == 41 && kept.inferred.content[2][] == 2
        @check Probe.note(kept) === Kern.nil()
        @check Probe.cached(:refused, Library.box1) === Probe.cached(:task, Library.box1) === nothing";
    create_probe_command(&sandbox, NATIVE, code).succeeds();
}

#[test]
fn retain_saves_uncached_code_instances_or_reports_the_cause() {
    let sandbox = create_sandbox("1.12");
    let original = std::fs::read_to_string(sandbox.path("packages/EdgeCases.jl")).unwrap();
    let load_with = |more: &str, code: &str| {
        sandbox.write("packages/EdgeCases.jl", &original.replace("# MORE", more));
        create_probe_command(
            &sandbox,
            NATIVE,
            &format!("using EdgeCases, Probe; using Library: Library as L\n{code}"),
        )
    };
    let more = "retain(build(:retained, L.box10; inferred = Note(5), listed = false, inserted = false))
        function later end
        outdated(x) = later(x)
        retain(infer(:retained, outdated))
        later(x) = 1
        Base.infer_return_type(L.calls_box4, (Int,))
        retain(Probe.cached(nothing, L.box4))";
    let code = "@check Probe.cached(:retained, L.box10).inferred.content == 5
        @check Probe.cached(:retained, EdgeCases.outdated) === nothing
        @check Probe.cached(nothing, L.box4).invoke != C_NULL";
    load_with(more, code).succeeds();
    let errors = [
        (
            "build(:retained, L.box10; inferred = Note(Task(sin)))",
            "box10(::Int64): it refers to a Task (CodeInstance → Note → Task)",
        ),
        (
            "build(:retained, L.box10; edges = [Probe.specialization(L.calls_box4, (Int,)), 1])",
            "edges are not in Julia's format",
        ),
        (
            "build(:task, L.box10; edges = [Probe.specialization(L.box2, (Int,))])",
            "needs the code of MethodInstance for Library.box2",
        ),
        (
            "(overlay_table!(:wrong, nothing); infer(:wrong, L.calls_swapped; table = L.DEVICE))",
            "the right table",
        ),
    ];
    for (instance, reason) in errors {
        load_with(&format!("retain({instance})"), "")
            .fails_with(&["cannot save the retained code of", reason]);
    }
}

#[test]
fn compute_new_ext_cis_lists_the_saved_code_instances() {
    let code = r#"using Listing, Probe
        using Library: Library as L
        native = [:box1, :box17, :box3, :calls_box17]
        @check Listing.LISTED == sort([tuple.(native, "nothing"); tuple.([:box1, :box4, :calls_box4], "listed")])
        for (name, owner) in Listing.LISTED
            types = name === :box3 ? (Vector{Listing.Token},) : (Int,)
            @check Probe.cached(owner == "listed" ? :listed : nothing, getglobal(L, name), types) !== nothing
        end
        @check Probe.cached(nothing, L.box5) === Probe.cached(:listed, L.box2) === nothing"#;
    create_probe_command(&create_sandbox("1.12"), NATIVE, code).succeeds();
}

#[test]
fn redefining_a_constant_invalidates_every_kind_of_dependent() {
    const EXPECTED: &str = "100 100 100 100 150 true";
    let sandbox = create_sandbox("1.12");
    let run = |mode, steps: &str| {
        create_command(&sandbox, mode, &format!("include(\"constants.jl\")\n{steps}\nreport()")).succeeds()
    };
    let orders = [
        "using Duplicate, Readers; redefine()",
        "using Readers, Duplicate; redefine()",
        "redefine(); using Duplicate, Readers",
    ];
    for mode in PKGIMAGES {
        orders.iter().for_each(|steps| assert_eq!(run(mode, steps), EXPECTED, "{steps}"));
    }
    remove_library_import(&sandbox, "Readers");
    assert_eq!(run(NATIVE, orders[0]), "2 2 2 2 3 true");
    assert_eq!(run(NATIVE, "using Duplicate, Readers, StaticDataShim; redefine()"), EXPECTED);
    assert_eq!(run(NATIVE, "using Duplicate, Readers; redefine(); using StaticDataShim"), EXPECTED);
}

#[test]
fn redefining_a_constant_invalidates_a_constant_propagation_result() {
    let sandbox = create_sandbox("1.12");
    let code = "include(\"packages/Limits.jl\")
        guarded(x) = first(Limits.guarded(true, x))
        guarded(0)
        @eval Limits const GUARDED = 50
        print(guarded(0))";
    assert_eq!(create_command(&sandbox, NATIVE, code).succeeds(), "1");
    assert_eq!(create_command(&sandbox, NATIVE, &format!("using StaticDataShim\n{code}")).succeeds(), "50");
}

#[test]
fn llvmcall_compiles_and_audit_finds_wrong_ranges_but_none_in_base() {
    for version in ["1.12", "1.12.1"] {
        create_command(&create_sandbox(version), PKGIMAGES[1], "include(\"audit.jl\")").succeeds();
    }
}

#[test]
fn non_native_code_stays_out_of_the_native_cache_on_1_10() {
    let sandbox = create_sandbox("1.10");
    let code = "using Private
        using Library: Library as L
        native = Private.specialization(L.calls_side, Private.AlsoNative)
        has_native_code = isdefined(native, :cache) && native.cache.rettype_const === :host
        kinds = (Private.Listed, Private.Unlisted, Private.AlsoNative)
        answers = [Base.invokelatest(L.calls_side, kind()) for kind in kinds]
        print(join([answers; Base.invokelatest(Private.own, 1); has_native_code], ' '))";
    for mode in PKGIMAGES {
        assert_eq!(create_command(&sandbox, mode, code).succeeds(), "host host host host true");
    }
    remove_library_import(&sandbox, "Private");
    assert!(create_command(&sandbox, PKGIMAGES[1], code).succeeds().starts_with("device device"));
}

#[test]
fn non_native_code_from_before_installation_stays_out_of_the_native_cache_on_1_10() {
    let sandbox = create_sandbox("1.10");
    sandbox.edit("packages/Private.jl", "using StaticDataShim\n", "");
    sandbox.edit(
        "packages/Private.jl",
        "newly_inferred.x = true",
        "newly_inferred.x = true\nusing StaticDataShim",
    );
    let code = "using Private, Library; print(Base.invokelatest(Library.calls_side, Private.Unlisted()))";
    assert_eq!(create_command(&sandbox, PKGIMAGES[1], code).succeeds(), "host");
}

on_both_julias! {
    fn bad_arguments_and_unsupported_calls_name_their_cause(sandbox) {
        sandbox.build_c_test("code_cache", &[]).succeeds();
        let code = r#"using StaticDataShim
            cause(text) = VERSION < v"1.12" ? "needs Julia 1.12" : text
            @check_error cause("expected a CodeInstance, not a Int64") retain(1)
            @check_error cause("expected a MethodTable or nothing, not a String") overlay_table!(:owner, "table")
            @check_error cause("expected a Module, not a Symbol") audit(:Base)"#;
        sandbox.eval(&[], code).succeeds();
    }
}

#[test]
fn manual_example_generates_c_that_matches_julia() {
    let sandbox = Sandbox::new("1.12");
    let page = std::fs::read_to_string(get_repository_path("docs/code-caching.md")).unwrap();
    let blocks: Vec<_> =
        page.split("```julia\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let [declaration, package, session] = blocks[..] else { panic!("the page has other examples") };
    sandbox.write("packages/Waves.jl", package);
    let run_the_c = r#"write("wave.c", source)
        run(`cc -shared -fPIC wave.c -o wave.so -lm`)
        @check ccall((:wave, "./wave.so"), Float64, (Float64, Int), 0.7, 5) ≈ Waves.wave(0.7, 5)"#;
    create_command(&sandbox, NATIVE, &[session, declaration, run_the_c].join("\n")).succeeds();
}

#[test]
#[ignore = "slow: compiles a whole system image"]
fn every_case_survives_in_a_system_image_with_machine_code() {
    let sandbox = create_sandbox("1.12");
    create_probe_command(&sandbox, PKGIMAGES[1], "using Cases, Kernels, Readers, Duplicate").succeeds();
    let code = "using Cases, Kernels, Readers, Duplicate";
    add_compiler_path(sandbox.create_output_command("--output-o=image.a", code))
        .env("JULIA_IMAGE_THREADS", "1")
        .succeeds();
    let mut link = sandbox.command("cc");
    link.args(["-shared", "-o", "image.so", "-Wl,--whole-archive", "image.a", "-Wl,--no-whole-archive"]);
    link.arg("-L").arg(sandbox.prefix.join("lib")).arg("-L").arg(sandbox.prefix.join("lib/julia"));
    link.args(["-ljulia", "-ljulia-internal"]).succeeds();
    let later = "using Overlays
        @check Kernels.owners(Kernels.L.calls_box4) == [:plain]
        @check Kernels.owners(Kernels.L.calls_box17) == [:registered, :plain]
        include(\"constants.jl\"); redefine(); report()";
    let mut started =
        add_compiler_path(sandbox.eval(&["-Jimage.so"], &format!("{CHECK_ALL_CASES}\n{later}")));
    assert_eq!(started.succeeds(), "100 100 100 100 150 true");
}

#[test]
#[ignore = "slow: starts a system image that has no machine code"]
fn system_image_keeps_retained_code_instances() {
    let sandbox = create_sandbox("1.12");
    create_probe_command(&sandbox, PKGIMAGES[1], "using Cases").succeeds();
    let code = "using StaticDataShim, Probe, Cases
        retain(Probe.build(:builder, identity; inferred = Probe.Note(5), listed = false, inserted = false))";
    add_compiler_path(sandbox.create_system_image_command("image.ji", code)).succeeds();
    let check =
        "@check Probe.cached(:builder, identity).inferred.content == 5; @check Cases.failures() == []";
    add_compiler_path(sandbox.eval(&["-O0", "-Jimage.ji"], check)).succeeds();
}

#[allow(dead_code)]
#[path = "../../src/host/compiler/flags.rs"]
mod flags;

#[test]
fn flags_and_partition_kinds_match_julia() {
    let show = |(expression, _): &(&str, u64)| format!("println({expression:?}, ' ', Int({expression}))\n");
    let code = format!("include(\"flags.jl\")\n{}", flags::ALL.iter().map(show).collect::<String>());
    let expected: String =
        flags::ALL.iter().map(|(expression, value)| format!("{expression} {value}\n")).collect();
    for version in ["1.12", "1.12.1"] {
        let sandbox = Sandbox::new(version);
        sandbox.copy_fixture("code_cache");
        assert_eq!(sandbox.eval(&[], &code).succeeds(), expected, "{version}");
    }
}
