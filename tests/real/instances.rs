//! Instances of foreign types in images, files and streams.

use crate::support::*;

const SHOP: &str = "include(\"shop.jl\")";

fn set_up_provider(sandbox: &Sandbox) {
    sandbox.copy_fixture("instances");
    sandbox.cc("kern.c", "libkern.so", &["-shared"]);
}

fn run_script(sandbox: &Sandbox, name: &str) {
    sandbox.eval(&["-O0"], &format!("include(\"{name}.jl\")")).succeeds();
}

fn write_package(sandbox: &Sandbox, name: &str, body: &str) {
    sandbox.write(&format!("packages/{name}.jl"), &format!("module {name}\nusing Kern\n{body}\nend\n"));
}

/// Asserts that precompiling fails with an ordinary error that contains `texts`, and leaves no cache file.
#[track_caller]
fn assert_precompile_fails(sandbox: &Sandbox, name: &str, texts: &[&str]) {
    let run = sandbox.eval(&[], &format!("Base.compilecache(Base.identify_package(\"{name}\"))")).finish();
    let is_ordinary_error =
        run.status.code() == Some(1) && !run.stderr.contains("signal") && !run.stderr.contains("fatal");
    assert!(is_ordinary_error && texts.iter().all(|text| run.stderr.contains(text)), "{}", run.stderr);
    assert!(sandbox.read_cache_files(name).is_empty());
}

on_both_julias! {
    fn stock_julia_cannot_serialize_a_foreign_object(sandbox) {
        set_up_provider(sandbox);
        sandbox.write("packages/Stock.jl", r#"module Stock
            const T = ccall(:jl_new_foreign_type, Any, (Any, Any, Any, Ptr{Cvoid}, Ptr{Cvoid}, Cint, Cint), :T, Stock, Any, C_NULL, C_NULL, 0, 0)
            const X = ccall(:jl_gc_alloc_typed, Any, (Ptr{Cvoid}, Csize_t, Any), Core.getptls(), 8, T)
            end"#);
        sandbox.eval(&[], "using Stock").fails_with(&["Cannot serialize instances of foreign datatypes"]);
    }

    fn packages_restore_foreign_objects_from_every_kind_of_reference(sandbox) {
        set_up_provider(sandbox);
        for mode in PKGIMAGES {
            let first = sandbox.eval(&[mode], "using Customer").finish();
            assert!(first.status.success() && !first.stderr.contains("Internal error"), "{}", first.stderr);
            let caches = sandbox.read_cache_files("Shop");
            let compiler = r#"
                const LATE = Kern.list(1)
                late() = LATE
                @check late() === LATE && Base.return_types(late) == [Kern.List]
                VERSION >= v"1.12" && @check_error "definite size" sizeof(Kern.List)
                VERSION >= v"1.12" && @check_error "definite size" (() -> sizeof(Kern.List))()"#;
            let run = sandbox.eval(&[mode, "--threads=2"], &format!("{SHOP}\n{compiler}")).finish();
            assert!(run.status.success() && run.stderr.is_empty(), "{}", run.stderr);
            assert!(!caches.is_empty() && sandbox.read_cache_files("Shop") == caches);
        }
        sandbox.eval(&["--permalloc-pkgimg=yes"], SHOP).succeeds();
    }

    fn a_large_graph_loads_in_bounded_memory_from_a_smaller_cache_than_structs(sandbox) {
        set_up_provider(sandbox);
        write_package(sandbox, "Large", "using Webs; const ROOT = Webs.web(Webs.foreign_link, Webs.extra)");
        write_package(sandbox, "Structs", "using Webs; const ROOT = Webs.web(Webs.Link, _ -> nothing)");
        let checks = "churn(() -> Kern.list(0), 3); @check Webs.is_valid(root)";
        for mode in PKGIMAGES {
            let save = "using Large, StaticDataShim; save_image(\"large.image\", Large.ROOT)";
            sandbox.eval(&[mode], save).succeeds();
            let load = "root = Webs.check_memory(() -> Base.require(Main, :Large)).ROOT";
            sandbox.eval(&[mode], &format!("using Kern, Webs; {load}; {checks}")).succeeds();
        }
        let load = "root = Webs.check_memory(() -> load_image(\"large.image\"); file_size = filesize(\"large.image\"))";
        sandbox.eval(&[], &format!("using Kern, Webs, StaticDataShim; {load}; {checks}")).succeeds();

        let sizes = r#"
            size_of(name) = sum(filesize, Base.compilecache(Base.identify_package(name)))
            @check size_of("Large") < size_of("Structs")"#;
        sandbox.eval(&[], sizes).succeeds();
    }

    fn a_cache_with_a_mismatched_trailer_is_recompiled(sandbox) {
        set_up_provider(sandbox);
        // An instance that only a weak reference holds is collected before the image is written.
        write_package(sandbox, "Held", "const X = Kern.list(Kern.list(7)); const GONE = WeakRef(Kern.new_instance(Kern.Socket, 8))");
        let code = r#"
            path, = Base.compilecache(Base.identify_package("Held"))
            bytes = read(path)
            bytes[end - 8] ⊻= 1
            write(path, bytes[1:end - 4], Base._crc32c(bytes[1:end - 4]))
            changed = read(path)
            @check Base.isprecompiled(Base.identify_package("Held"))
            using Held
            @check Held.X[1][1] == 7 && Held.GONE.value === nothing && read(path) != changed"#;
        sandbox.eval(&[], code).succeeds();
    }

    fn precompiling_an_unserializable_object_fails_with_its_path(sandbox) {
        set_up_provider(sandbox);
        let stock = "struct Item; price::Int; label::Any; end
            const STOCK = [Item(1, Kern.list(1)), Item(2, Kern.new_instance(Kern.Native, 8))]";
        write_package(sandbox, "Shop", stock);
        assert_precompile_fails(sandbox, "Shop", &["ERROR: cannot save Shop.STOCK[2].label, an instance of Kern.Native", "describe!"]);
        write_package(sandbox, "InCode", "@eval f() = $(Kern.list(Kern.new_instance(Kern.Socket, 8)))");
        assert_precompile_fails(sandbox, "InCode", &["compiled code)[1], an instance of Kern.Socket: it is open"]);

        write_package(sandbox, "Fails", "const X = [Kern.list(1), Kern.handle(Kern.list(Kern.text(\"a\")))]");
        let code = r#"@check_error "foreign objects of Fails" "injected fill failure" @eval using Fails
            churn()"#;
        sandbox.eval(&[], code).env("FAIL_TEXT", "a").succeeds();
    }

    #[on_1_10(ignore = "slow: builds a system image")]
    #[on_1_12(ignore = "slow: builds a system image")]
    fn a_system_image_restores_objects_between_provider_init_and_dependent_init(sandbox) {
        set_up_provider(sandbox);
        // The builder finds existing cache files, and runs no `__init__`.
        sandbox.eval(&["--pkgimages=no"], "using Customer").succeeds();
        sandbox.create_system_image_command("sys.ji", "using Customer").succeeds();
        sandbox.eval(&["-J", "sys.ji", "-O0"], SHOP).succeeds();
    }

    fn an_extension_restores_foreign_objects_from_a_relocated_depot(sandbox) {
        set_up_provider(sandbox);
        let id = |n| format!("uuid = \"00000000-0000-4000-8000-00000000000{n}\"");
        let (kern, host) = (id(1), id(2));
        let shim = std::fs::read_to_string(get_repository_path("julia/Project.toml")).unwrap();
        let shim = shim.lines().find_map(|line| line.strip_prefix("uuid")).unwrap();
        sandbox.write("later/Kern/Project.toml", &format!("name = \"Kern\"\n{kern}\n[deps]\nStaticDataShim{shim}"));
        sandbox.write("later/Kern/src/Kern.jl", &std::fs::read_to_string(sandbox.path("packages/Kern.jl")).unwrap());
        std::fs::remove_file(sandbox.path("packages/Kern.jl")).unwrap();
        let weak = kern.replace("uuid", "Kern");
        sandbox.write("Host/Project.toml", &format!("name = \"Host\"\n{host}\n[weakdeps]\n{weak}\n[extensions]\nExt = \"Kern\""));
        sandbox.write("Host/src/Host.jl", "module Host; function held end; end");
        sandbox.write("Host/ext/Ext.jl", "module Ext; using Host, Kern; const A = Kern.list(3); Host.held() = A; end");
        let code = "push!(LOAD_PATH, abspath(\"later\"), abspath(\"Host\")); using Host, Kern; churn(); @check Host.held()[1] == 3";
        sandbox.eval(&[], code).succeeds();
        let caches = sandbox.read_cache_files("Ext");
        std::fs::rename(sandbox.path("depot"), sandbox.path("moved")).unwrap();
        sandbox.eval(&[], &format!("insert!(DEPOT_PATH, 2, abspath(\"moved\")); {code}")).succeeds();
        assert!(!caches.is_empty() && sandbox.read_cache_files("Ext").is_empty());
    }

    fn a_cache_with_foreign_objects_is_rejected_without_the_library(sandbox) {
        set_up_provider(sandbox);
        // A provider that uses the library only through `LD_PRELOAD`.
        sandbox.write("packages/Plain.jl", r#"module Plain
            const lib = joinpath(ENV["SANDBOX"], "libkern.so")
            new(name, mark) = ccall(:jl_new_foreign_type, Any, (Any, Any, Any, Ptr{Cvoid}, Ptr{Cvoid}, Cint, Cint), name, Plain, Any, mark, C_NULL, 1, 0)
            const Handle, Text = new(:Handle, cglobal((:kern_mark_handle, lib))), new(:Text, cglobal((:kern_mark_text, lib)))
            const X = ccall(:jl_gc_alloc_typed, Any, (Ptr{Cvoid}, Csize_t, Any), Core.getptls(), 16, Text)
            unsafe_store!(Ptr{NTuple{2,UInt}}(pointer_from_objref(X)), (0, 0))
            ccall((:kern_set_text, lib), Cvoid, (Any, Cstring), X, "held")
            haskey(ENV, "LD_PRELOAD") && ccall((:kern_describe, lib), Cint, (Any, Any), Handle, Text)
            end"#);
        for mode in PKGIMAGES {
            let mut julia = sandbox.eval(&[mode], "using Plain; @check Plain.X isa Plain.Text");
            julia.env("LD_PRELOAD", create_preload_path(sandbox)).succeeds();
            sandbox.eval(&[mode], "using Plain").fails_with(&["Cannot serialize instances of foreign datatypes"]);
        }
    }

    fn concurrent_saves_loads_and_collections_do_not_leak(sandbox) {
        set_up_provider(sandbox);
        sandbox.eval(&["--threads=4", "--gcthreads=2"], "include(\"stress.jl\")").succeeds();
    }

    fn a_failed_or_killed_save_leaves_the_old_file(sandbox) {
        set_up_provider(sandbox);
        run_script(sandbox, "interrupted");
    }

    fn files_of_released_format_versions_load(sandbox) {
        set_up_provider(sandbox);
        run_script(sandbox, "released");
    }

    fn random_graphs_round_trip_through_files_streams_and_copies(sandbox) {
        set_up_provider(sandbox);
        run_script(sandbox, "save");
        run_script(sandbox, "load");
    }

    fn files_keep_long_chains_sweeps_and_fix_ups(sandbox) {
        set_up_provider(sandbox);
        sandbox.eval(&[], "include(\"files.jl\")").succeeds();
    }

    fn invalid_input_fails_with_its_cause(sandbox) {
        set_up_provider(sandbox);
        run_script(sandbox, "errors");
        run_script(sandbox, "error_codes");
        let code = r#"using Kern, StaticDataShim
            @check_error "no instance of Kern.Native is named \"only here\"" load_image("named.image")"#;
        sandbox.eval(&[], code).succeeds();
    }

    fn distributed_workers_receive_foreign_objects(sandbox) {
        set_up_provider(sandbox);
        let code = r#"
            using Distributed, Kern
            worker, = addprocs(1; exeflags = "-O0")
            @everywhere using Kern
            shared = Kern.text("sent", [1])
            back = remotecall_fetch(pair -> Kern.list(pair[1] === pair[2], pair[1], Kern.nil()), worker, (shared, shared))
            @check back[1] && Kern.characters(back[2]) == "sent" && Kern.owner(back[2]) == [1] && back[3] === Kern.nil()
            @check_error "an instance of Kern.Socket: it is open" remotecall_fetch(identity, worker, Kern.new_instance(Kern.Socket, 8))
            @check remotecall_fetch(first, worker, (Kern.list(5),))[1] == 5"#;
        sandbox.eval(&["-O0"], code).succeeds();
    }

    fn c_saves_and_loads_named_roots(sandbox) {
        sandbox.build_c_test("images", &[]).arg("save").succeeds();
        sandbox.build_c_test("images", &[]).arg("ring.image").succeeds();
    }
}

#[test]
fn the_demo_fails_on_stock_julia_and_succeeds_with_the_library() {
    let output = std::process::Command::new(get_repository_path("scripts/demo"))
        .env("STATICDATA_SHIM_BUILT", get_library_path())
        .succeeds();
    for line in [
        "Segmentation fault",
        "Failed to precompile Gifts",
        "the box holds \"alive\"",
        "image: a puzzle, shared: true",
    ] {
        assert!(output.contains(line), "{output}");
    }
}
