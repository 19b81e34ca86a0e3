//! The orders in which the shim, providers and their dependents can be precompiled and loaded.
//!
//! `types.rs` covers caches written before preloading. `instances.rs` covers extensions and moved depots.

use crate::support::*;
use std::fs;

fn add_boxes(sandbox: &Sandbox, directory: &str, flags: &[&str]) {
    sandbox.write(
        &format!("{directory}/Boxes.jl"),
        &fs::read_to_string(get_repository_path("examples/demo/Boxes.jl")).unwrap(),
    );
    sandbox.cc(
        get_repository_path("examples/demo/boxes.c"),
        &format!("{directory}/libboxes.so"),
        &[&["-shared"], flags].concat(),
    );
}

/// Makes `project` an environment in which three packages hold the instances of `Boxes`.
fn write_environment(sandbox: &Sandbox) {
    let shim = ("StaticDataShim", "5d3c6f0e-8a41-4b7e-9c52-1f6a0d9b7e34".to_owned());
    let serialization = "Serialization = \"9e88b42a-f829-5b0c-bbe9-9e923198166b\"";
    let new_package = |name, number| (name, format!("00000000-0000-4000-8000-00000000000{number}"));
    let boxes = new_package("Boxes", 1);
    let mut project = String::from("[deps]\n");
    let mut manifest = format!(
        "manifest_format = \"2.0\"\n[[deps.Serialization]]\n{}\n\
         [[deps.StaticDataShim]]\nuuid = \"{}\"\npath = {:?}\ndeps = [\"Serialization\"]\n",
        serialization.replace("Serialization", "uuid"),
        shim.1,
        get_repository_path("julia")
    );
    let dependents = [new_package("A", 2), new_package("B", 3), new_package("C", 4)];
    for ((name, uuid), (dependency, dependency_uuid)) in
        dependents.iter().map(|dependent| (dependent, &boxes)).chain([(&boxes, &shim)])
    {
        let text =
            format!("name = \"{name}\"\nuuid = \"{uuid}\"\n[deps]\n{dependency} = \"{dependency_uuid}\"\n");
        sandbox.write(&format!("project/{name}/Project.toml"), &text);
        project += &format!("{name} = \"{uuid}\"\n");
        manifest +=
            &format!("[[deps.{name}]]\nuuid = \"{uuid}\"\npath = \"{name}\"\ndeps = [\"{dependency}\"]\n");
    }
    for (name, _) in dependents {
        let source = format!("module {name}; using Boxes; const BOX = Boxes.box(\"{name}\"); end");
        sandbox.write(&format!("project/{name}/src/{name}.jl"), &source);
    }
    sandbox.write("project/Project.toml", &project);
    sandbox.write("project/Manifest.toml", &manifest);
}

on_both_julias! {
    fn a_provider_cached_without_the_shim_loads_before_or_after_it(sandbox) {
        sandbox.copy_fixture("types");
        sandbox.copy_fixture("orders");
        sandbox.cc("cells.c", "libcells.so", &["-shared"]);
        sandbox.eval(&[], "using Legacy").succeeds();
        let caches = sandbox.read_cache_files("Legacy");
        let check = r#"
            @check_error "Legacy.Cell" "no description" save_image("a.image", Legacy.make(1))
            describe!(Legacy.Cell, [:content => Any])
            copy = deepcopy(Legacy.make(Legacy.make("inner")))
            churn()
            @check Legacy.content(Legacy.content(copy)) == "inner" && only(foreign_types()).type === Legacy.Cell"#;
        for order in ["Legacy, StaticDataShim", "StaticDataShim, Legacy"] {
            sandbox.eval(&["-O0"], &format!("using {order}\n{check}")).succeeds();
        }
        assert!(!caches.is_empty() && sandbox.read_cache_files("Legacy") == caches);
    }

    fn two_providers_share_a_graph_in_either_order_and_racing_processes(sandbox) {
        sandbox.copy_fixture("instances");
        sandbox.copy_fixture("orders");
        sandbox.cc("kern.c", "libkern.so", &["-shared"]);
        add_boxes(sandbox, "packages", &[]);
        let check = "churn(); @check Both.LIST[2] === Both.BOX && Boxes.content(Both.BOX) === Both.LIST";
        // The depot is empty, so each process starts to precompile the same packages.
        std::thread::scope(|scope| {
            for order in ["Kern, Boxes, Both", "Boxes, Kern, Both", "Both, Boxes"] {
                scope.spawn(move || sandbox.eval(&["--pkgimages=no"], &format!("using {order}; {check}")).succeeds());
            }
        });
    }

    fn pkg_precompiles_in_parallel_and_again_when_the_packages_library_is_rebuilt(sandbox) {
        write_environment(sandbox);
        // This is all that `Pkg.precompile` does on 1.12, where Pkg itself would have to be precompiled first.
        let precompile = r#"VERSION < v"1.12" ? (using Pkg; Pkg.precompile()) : Base.Precompilation.precompilepkgs()"#;
        let check = r#"using A, B, C, Boxes; churn(); @check Boxes.content.([A.BOX, B.BOX, C.BOX]) == ["A", "B", "C"]"#;
        sandbox.write("depot/registries/Empty/Registry.toml", EMPTY_REGISTRY);
        let run = |code| {
            let mut julia = sandbox.eval(&["--project=project"], code);
            julia.env("JULIA_LOAD_PATH", "@:@stdlib").env("JULIA_NUM_PRECOMPILE_TASKS", "3").succeeds();
            ["Boxes", "A", "B", "C"].map(|package| sandbox.read_cache_files(package))
        };
        let mut old: [Vec<Vec<u8>>; 4] = Default::default();
        for build in ["-Wl,--build-id=0x01", "-Wl,--build-id=0x02"] {
            add_boxes(sandbox, "project/Boxes/src", &[build]);
            let new = run(precompile);
            assert!(new.iter().zip(&old).all(|(new, old)| new != old), "Pkg left a package out");
            assert!(run(check) == new, "`using` had to precompile");
            old = new;
        }
    }
}

/// A builder that loads us from a cache with native code, and then runs `code`.
fn build_with_native_caches(version: &'static str, code: &str) -> Sandbox {
    let sandbox = Sandbox::new(version);
    sandbox.copy_fixture("types");
    sandbox.cc("cells.c", "libcells.so", &["-shared"]);
    let cache = "Base.ocachefile_from_cachefile(Base.pkgorigins[Base.PkgId(StaticDataShim)].cachepath)";
    let code = format!("using StaticDataShim; isfile({cache}) || error(\"no native cache\"); {code}");
    sandbox.create_output_command_with("--output-ji=sys.ji", "--pkgimages=yes", &code).succeeds();
    sandbox
}

#[test]
fn a_builder_with_native_caches_records_an_uncached_provider() {
    // No `__init__` runs in the builder, and nothing in the provider calls our package.
    let sandbox = build_with_native_caches("1.12", "using Dependent");
    let check = "using Cells; @check Cells.First.WORKED_IN_INIT[] && Cells.marks_content(Cells.Cell)";
    sandbox.eval(&["-J", "sys.ji", "-O0", "--compile=min"], check).succeeds();
}

#[test]
fn a_builder_on_1_10_does_not_run_the_native_code_of_our_cache() {
    assert!(build_with_native_caches("1.10", "").path("sys.ji").exists());
}

#[test]
fn a_system_image_without_its_library_fails_and_exposes_no_placeholder() {
    let sandbox = Sandbox::new("1.12");
    add_boxes(&sandbox, "packages", &[]);
    fs::copy(get_library_path(), sandbox.path("shim.so")).unwrap();
    let mut builder = sandbox.create_system_image_command("sys.ji", "using Boxes; const BOX = Boxes.box(1)");
    builder.env("STATICDATA_SHIM_LIBRARY", "./shim.so").succeeds();
    fs::remove_file(sandbox.path("shim.so")).unwrap();
    let mut julia = sandbox.eval(&["-J", "sys.ji", "-O0", "--compile=min"], "print(typeof(BOX))");
    let run = julia.env("STATICDATA_SHIM_LIBRARY", "./shim.so").env_remove("LD_LIBRARY_PATH").finish();
    let is_refused = run.status.code() == Some(1) && run.stdout.is_empty() && run.stderr.contains("shim.so");
    assert!(is_refused, "{}\n{}\n{}", run.status, run.stdout, run.stderr);
}

/// Julia 1.12 asserts that no global that a loaded method names has changed, and `Main`'s can have.
#[test]
fn the_package_loads_after_main_has_resolved_its_globals() {
    let sandbox = Sandbox::new("1.12");
    let code = "using Base64
        used = (nothing, Base, reset, getfield)
        using StaticDataShim
        @check is_supported()";
    for mode in PKGIMAGES {
        sandbox.eval(&[mode], "using StaticDataShim").succeeds();
        sandbox.eval(&[mode], code).succeeds();
    }
}
