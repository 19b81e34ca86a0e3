//! The order of a load on every route, compared with what stock Julia does for ordinary structs.

use crate::support::*;

fn set_up(sandbox: &Sandbox) {
    sandbox.copy_fixture("instances");
    sandbox.copy_fixture("ordering");
    sandbox.cc("kern.c", "libkern.so", &["-shared"]);
}

fn run_script(sandbox: &Sandbox, flags: &[&str], name: &str) {
    let seed_count = std::env::var("SEED_COUNT").unwrap_or("50".into());
    sandbox
        .eval(flags, &format!("include(\"{name}.jl\")"))
        .arg("-O0")
        .env("SEED_COUNT", seed_count)
        .succeeds();
}

on_both_julias! {
    fn random_graphs_match_plain_structs_in_files_streams_and_copies(sandbox) {
        set_up(sandbox);
        run_script(sandbox, &[], "save");
        run_script(sandbox, &[], "load");
    }

    fn random_graphs_and_tables_match_plain_structs_in_package_and_system_images(sandbox) {
        set_up(sandbox);
        for mode in PKGIMAGES {
            run_script(sandbox, &[mode], "image");
        }
        sandbox.create_system_image_command("sys.ji", "using HeldGraphs").succeeds();
        run_script(sandbox, &["-J", "sys.ji"], "image");
    }

    fn deepcopy_and_serialize_follow_their_protocols_at_any_depth(sandbox) {
        set_up(sandbox);
        run_script(sandbox, &[], "protocols");
    }

    fn each_restored_instance_is_swept_once(sandbox) {
        set_up(sandbox);
        run_script(sandbox, &[], "sweeps");
    }

    fn precompilation_refuses_a_table_that_cannot_be_rebuilt(sandbox) {
        set_up(sandbox);
        sandbox.write("packages/Frozen.jl", "module Frozen
            using Kern
            struct FrozenSet <: AbstractSet{Any}; slots::Vector{Any}; end
            const SETS = (1, FrozenSet(Any[Kern.nil()]))
            end");
        let texts = ["cannot save Frozen.SETS[2].slots: a Frozen.FrozenSet", "no method of `empty!`"];
        sandbox.eval(&[], "Base.compilecache(Base.identify_package(\"Frozen\"))").fails_with(&texts);
        assert!(sandbox.read_cache_files("Frozen").is_empty());
    }
}
