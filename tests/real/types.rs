//! Foreign types in package and system images.

use crate::support::*;
use std::fs;
use std::os::unix::process::ExitStatusExt;

const CHECK_BINDING: &str = "using Dependent, Cells; include(\"bound.jl\")";
const CHECK_MARKING: &str =
    "using Dependent, Cells; @check Cells.is_direct(Cells.Cell) && Cells.marks_content(Cells.Cell)";

fn set_up(sandbox: &Sandbox, flags: &[&str]) {
    sandbox.copy_fixture("types");
    build(sandbox, "libcells.so", flags);
}

fn build(sandbox: &Sandbox, name: &str, flags: &[&str]) {
    sandbox.cc("cells.c", name, &[&["-shared"], flags].concat());
}

fn remove_shim_dependency(sandbox: &Sandbox) {
    sandbox.edit("packages/Cells.jl", "using StaticDataShim\n", "");
}

/// Another provider like `Cells`, with a library of its own and no use of its types in `__init__`.
fn copy_provider(sandbox: &Sandbox, name: &str) {
    let source = fs::read_to_string(sandbox.path("packages/Cells.jl")).unwrap().replace("__init__", "unused");
    let source =
        source.replace("Cells", name).replace("CELLS", name).replace("libcells", &format!("lib{name}"));
    sandbox.write(&format!("packages/{name}.jl"), &source);
    let id: String = name.bytes().map(|byte| format!("{byte:02x}")).collect();
    build(sandbox, &format!("lib{name}.so"), &[&format!("-Wl,--build-id=0x{id}")]);
}

fn precompile(sandbox: &Sandbox, mode: &str) {
    sandbox.eval(&[mode], "using Dependent").succeeds();
}

on_both_julias! {
    fn stock_crashes_without_a_reinit(sandbox) {
        set_up(sandbox, &[]);
        remove_shim_dependency(sandbox);
        let status = sandbox.eval(&[], "using Cells").fails_with(&["Segmentation fault"]);
        assert_eq!(status.signal(), Some(libc::SIGSEGV));
    }

    fn types_are_bound_before_any_init_with_several_threads(sandbox) {
        set_up(sandbox, &[]);
        let listing = r#"
            using StaticDataShim
            types = foreign_types()
            @check [(t.name, t.haspointers, t.large, t.origin) for t in types] == [
                ("Cells.First.Cell", true, false, :image), ("Cells.Cell", true, false, :image),
                ("Cells.Large", true, true, :image), ("Cells.Plain", false, false, :image)]
            @check occursin(r"^Cells.Large \(large, pointers, bound by image\): mark 0x\w+ in .*libcells.so", repr(types[3]))"#;
        for mode in PKGIMAGES {
            precompile(sandbox, mode);
            sandbox.eval(&[mode, "--threads=4", "--gcthreads=3"], &format!("{CHECK_BINDING}\n{listing}")).succeeds();
        }
    }

    fn preloading_binds_the_types_of_an_unmodified_package(sandbox) {
        set_up(sandbox, &[]);
        remove_shim_dependency(sandbox);
        for mode in PKGIMAGES {
            // A cache that was written without us is recompiled.
            sandbox.eval(&[mode], "Base.compilecache(Base.identify_package(\"Cells\"))").succeeds();
            sandbox.eval(&[mode], CHECK_MARKING).env("LD_PRELOAD", create_preload_path(sandbox)).succeeds();
        }
    }

    fn linking_binds_the_types_of_an_unmodified_package(sandbox) {
        set_up(sandbox, &["-lstaticdata_shim"]);
        remove_shim_dependency(sandbox);
        sandbox.eval(&[], CHECK_MARKING).succeeds();
    }

    fn a_type_declared_before_installation_is_recorded(sandbox) {
        set_up(sandbox, &[]);
        remove_shim_dependency(sandbox);
        sandbox.edit("packages/Cells.jl", "pointers = false)\n", "pointers = false)\nusing StaticDataShim\n");
        sandbox.eval(&[], CHECK_MARKING).succeeds();
    }

    fn a_moved_library_is_found_by_its_build_id(sandbox) {
        for (mode, build_id) in PKGIMAGES.into_iter().zip(["-Wl,--build-id", "-Wl,--build-id=none"]) {
            set_up(sandbox, &[build_id]);
            precompile(sandbox, mode);
            let caches = sandbox.read_cache_files("Cells");
            let one_copy = r#"@check count(contains(r"(libcells|moved)\.so"), Libc.Libdl.dllist()) == 1"#;
            let code = format!("Libc.Libdl.dlopen(abspath(\"moved.so\")); {CHECK_MARKING}; {one_copy}");
            // First with the old file still there, then without it.
            fs::copy(sandbox.path("libcells.so"), sandbox.path("moved.so")).unwrap();
            sandbox.eval(&[mode], &code).env("CELLS", "moved.so").succeeds();
            fs::remove_file(sandbox.path("libcells.so")).unwrap();
            sandbox.eval(&[mode], &code).env("CELLS", "moved.so").succeeds();
            assert!(!caches.is_empty() && sandbox.read_cache_files("Cells") == caches, "the package was recompiled");

            // Where we cannot find it, the package can.
            sandbox.eval(&[mode], CHECK_MARKING).env("CELLS", "moved.so").succeeds();
            assert!(sandbox.read_cache_files("Cells") != caches);
            fs::remove_dir_all(sandbox.path("depot")).unwrap();
        }
    }

    fn a_rebuilt_library_recompiles_the_package_once(sandbox) {
        for (mode, build_id) in PKGIMAGES.into_iter().zip(["-Wl,--build-id=none", "-Wl,--build-id"]) {
            set_up(sandbox, &[build_id]);
            precompile(sandbox, mode);
            let old = sandbox.read_cache_files("Cells");
            build(sandbox, "libcells.so", &[build_id, "-DREBUILT"]);
            let run = sandbox.eval(&[mode], CHECK_MARKING).finish();
            assert!(run.status.success() && !run.stderr.contains("Warning"), "{}", run.stderr);
            let new = sandbox.read_cache_files("Cells");
            sandbox.eval(&[mode], CHECK_MARKING).succeeds();
            assert!(new != old && sandbox.read_cache_files("Cells") == new);
        }
    }

    fn an_explicit_reinit_overrides_the_record_and_can_be_repeated(sandbox) {
        set_up(sandbox, &[]);
        let code = r#"
            using Cells, StaticDataShim
            for other in (1, 1, 0, 1)
                @check ccall(Cells.call(:cell_reinit), Cint, (Any, Cint), Cells.Cell, other) == 1
                before = Cells.count(:cell_other_marks)
                @check Cells.marks_content(Cells.Cell)
                @check (Cells.count(:cell_other_marks) > before) == (other == 1)
            end
            @check foreign_types()[2].origin === :reinit
            # The client is opened with RTLD_DEEPBIND, and stock would crash on this.
            @check ccall(Cells.call(:cell_is_foreign), Cint, (Ptr{Cvoid},), C_NULL) == 0"#;
        sandbox.eval(&[], code).succeeds();
    }

    fn plain_ccalls_work_with_a_reinit_and_abort_by_name_without(sandbox) {
        set_up(sandbox, &[]);
        let code = r#"
            using Stock
            cells = Stock.make.((Stock.Null, Stock.Compiled))
            churn()
            @check ccall((:cell_other_marks, Stock.library), Clong, ()) > 0 && ccall((:cell_marks, Stock.library), Clong, ()) > 0"#;
        sandbox.eval(&[], code).succeeds();
        for name in ["Stock.Forgotten", "Stock.ForgottenCompiled"] {
            let mut julia = sandbox.eval(&[], &format!("using Stock; cell = Stock.make({name}); GC.gc()"));
            let status = julia.fails_with(&[&format!("type {name}, which has no mark"), "jl_reinit_foreign_type"]);
            assert_eq!(status.signal(), Some(libc::SIGABRT));
        }
    }

    fn the_foreign_type_macro_declares_a_type_and_checks_its_arguments(sandbox) {
        set_up(sandbox, &[]);
        let code = r#"
            using StaticDataShim, Declared
            cell = Declared.make("content")
            churn()
            @check Declared.marks() > 0 && cell isa Declared.Thing
            @check haskey(Docs.meta(Declared), Docs.Binding(Declared, :Cell))
            @check [(t.haspointers, t.large, t.mark === nothing) for t in foreign_types()] == [(true, false, false), (false, true, true)]
            @check startswith(foreign_types()[1].mark, "cell_other_mark in ")
            @check_error "libmissing" @eval @foreign_type A "libmissing" :mark :sweep
            @check_error "libcells.so" "no symbol \"absent\"" @eval @foreign_type A Declared.library :absent nothing
            @check_error "abstract type" @eval @foreign_type A <: Int Declared.library nothing nothing
            @check_error "large = " @eval @foreign_type A Declared.library nothing nothing big = true
            new(name, mod) = ccall(:jl_new_foreign_type, Any, (Any, Any, Any, Ptr{Cvoid}, Ptr{Cvoid}, Cint, Cint), name, mod, Any, C_NULL, C_NULL, 0, 0)
            @check_error "ArgumentError" "not a Symbol" new("A", Main)
            @check_error "ArgumentError" "expected a Module" new(:A, 1)"#;
        sandbox.eval(&[], code).succeeds();
    }

    fn a_missing_shim_library_is_reported_with_its_path(sandbox) {
        let mut julia = sandbox.eval(&[], "using StaticDataShim");
        julia.env("STATICDATA_SHIM_LIBRARY", "nowhere.so").fails_with(&["nowhere.so is missing"]);
    }

    fn a_shim_library_of_another_version_is_rejected(sandbox) {
        sandbox.write("old.c", r#"const char *jlsd_version(void) { return "0.0.7"; }"#);
        sandbox.create_compiler_command("cc").args(["-shared", "-Wl,-soname,libstaticdata_shim.so.0", "old.c", "-o", "old.so"]).succeeds();
        let expected = ["old.so has version 0.0.7", concat!("needs version ", env!("CARGO_PKG_VERSION"))];
        sandbox.eval(&[], "using StaticDataShim").env("STATICDATA_SHIM_LIBRARY", "./old.so").fails_with(&expected);
        sandbox.eval(&[], r#"Libc.Libdl.dlopen("./old.so"); using StaticDataShim"#).fails_with(&expected);
    }

    fn an_unsupported_julia_is_not_patched(sandbox) {
        set_up(sandbox, &[]);
        // This cache has no fallback in it.
        sandbox.eval(&[], "using Declared").succeeds();
        for flag in ["-DOTHER_VERSION", "-DOTHER_LAYOUT"] {
            sandbox.create_compiler_command("cc").args(["-shared", flag, "other_version.c", "-o", "other.so"]).succeeds();
            sandbox.eval(&[], "include(\"unsupported.jl\")").env("LD_PRELOAD", "./other.so").succeeds();
        }
    }

    fn a_julia_whose_writer_cannot_be_patched_precompiles_as_on_stock(sandbox) {
        set_up(sandbox, &[]);
        sandbox.create_compiler_command("cc").args(["-shared", "-DOTHER_CODE", "other_version.c", "-o", "other.so"]).succeeds();
        let code = r#"using Declared, StaticDataShim
            cell = Declared.make("content")
            churn()
            @check Declared.marks() > 0 && all(type -> type.origin === :reinit, foreign_types())"#;
        sandbox.eval(&[], code).env("LD_PRELOAD", "./other.so").succeeds();
    }

    fn a_compiler_hook_that_cannot_be_patched_warns_and_keeps_foreign_types(sandbox) {
        set_up(sandbox, &[]);
        sandbox.create_compiler_command("cc").args(["-shared", "-DOTHER_COMPILER", "other_version.c", "-o", "other.so"]).succeeds();
        let precompile = r#"Base.compilecache(Base.identify_package("Cells"))"#;
        let run = sandbox.eval(&[], precompile).env("LD_PRELOAD", "./other.so").finish();
        assert!(run.status.success() && run.stderr.contains("warning: cannot patch ijl_"), "{}", run.stderr);
        sandbox.eval(&[], CHECK_MARKING).succeeds();
    }

    fn a_failed_dry_run_reports_its_cause_and_standard_error(sandbox) {
        set_up(sandbox, &[]);
        sandbox.create_compiler_command("cc").args(["-shared", "dry_run_faults.c", "-o", "faults.so"]).succeeds();
        let timed_out = "made no progress for 3 s";
        for (fault, cause) in [("kill", "terminated by signal 9"), ("block", timed_out), ("spin", timed_out)] {
            let mut julia = sandbox.eval(&["--pkgimages=no"], "using Declared");
            julia.env("LD_PRELOAD", "./faults.so").env("DRY_RUN_FAULT", fault);
            if cause == timed_out {
                julia.env("STATICDATA_SHIM_DRY_RUN_TIMEOUT", "3");
            }
            julia.fails_with(&[cause, &format!("injected fault: {fault}")]);
        }
        let mut julia = sandbox.eval(&["--pkgimages=no"], "using Declared");
        julia.env("STATICDATA_SHIM_DRY_RUN_TIMEOUT", "0").fails_with(&["TIMEOUT is \"0\", not a positive integer"]);
    }

    fn a_dry_run_that_makes_progress_may_exceed_its_timeout(sandbox) {
        set_up(sandbox, &[]);
        sandbox.create_compiler_command("cc").args(["-shared", "dry_run_faults.c", "-o", "faults.so"]).succeeds();
        sandbox.edit("packages/Declared.jl", "const OWN", "const OBJECTS = Ref.(1:200_000)\nconst OWN");
        let mut julia = sandbox.eval(&["--pkgimages=no"], "using Declared");
        julia.env("LD_PRELOAD", "./faults.so").env("DRY_RUN_FAULT", "slow");
        julia.env("STATICDATA_SHIM_DRY_RUN_TIMEOUT", "6").succeeds();
        assert_eq!(fs::read_to_string(sandbox.path("delays.log")).unwrap(), ".".repeat(7));
    }

    fn the_dry_run_does_not_need_the_exit_status_of_its_process(sandbox) {
        set_up(sandbox, &[]);
        sandbox.create_compiler_command("cc").args(["-shared", "dry_run_faults.c", "-o", "faults.so"]).succeeds();
        for mode in ["SIG_IGN", "SA_NOCLDWAIT", "handler", "thread"] {
            let source = format!(r#"module Reaps_{mode}
                using StaticDataShim
                @foreign_type Cell "./libcells.so" :cell_other_mark :cell_other_sweep
                describe!(Cell, [:content => Any])
                const CELL = ccall((:cell_new, "./libcells.so"), Any, (Any, Any), Cell, "{mode}")
                ccall((:discard_exit_statuses, "./faults.so"), Cint, (Cstring,), "{mode}") == 0 || error("failed")
                end"#);
            sandbox.write(&format!("packages/Reaps_{mode}.jl"), &source);
            let code = format!(r#"using Reaps_{mode}: CELL
                @check ccall((:cell_content, "./libcells.so"), Any, (Any,), CELL) == "{mode}""#);
            sandbox.eval(&["--pkgimages=no"], &code).succeeds();
        }
    }

    fn installing_is_safe_while_other_threads_call_the_entry_points(sandbox) {
        let code = r#"
            T = ccall(:jl_new_foreign_type, Any, (Any, Any, Any, Ptr{Cvoid}, Ptr{Cvoid}, Cint, Cint), :T, Main, Any, C_NULL, C_NULL, 0, 0)
            stop, started = Threads.Atomic{Bool}(false), Threads.Atomic{Int}(0)
            function reinit_repeatedly(T, stop, started)
                Threads.atomic_add!(started, 1)
                while !stop[]
                    ccall(:jl_reinit_foreign_type, Cint, (Any, Ptr{Cvoid}, Ptr{Cvoid}), T, C_NULL, C_NULL) == 1 || error("wrong result")
                    GC.safepoint()
                end
            end
            tasks = [Threads.@spawn reinit_repeatedly(T, stop, started) for _ in 1:3]
            while started[] < 3; sleep(0.01); end
            using StaticDataShim
            while isempty(foreign_types()); sleep(0.01); end
            stop[] = true
            foreach(wait, tasks)
            @check only(foreign_types()).type === T"#;
        sandbox.eval(&["--threads=3,1"], code).succeeds();
    }

    fn a_library_with_callbacks_stays_loaded_after_dlclose(sandbox) {
        set_up(sandbox, &[]);
        fs::copy(sandbox.path("libcells.so"), sandbox.path("libreinit.so")).unwrap();
        let code = r#"
            using StaticDataShim, Base.Libc.Libdl
            declaring, rebinding = dlopen("./libcells.so"), dlopen("./libreinit.so")
            types = [ccall(dlsym(declaring, :cell_declare), Any, (Any, Any, Cint, Cint), name, Main, 1, 0) for name in (:A, :B)]
            @check ccall(dlsym(rebinding, :cell_reinit), Cint, (Any, Cint), types[2], 0) == 1
            cells = [ccall(dlsym(declaring, :cell_new), Any, (Any, Any), type, nothing) for type in types]
            foreach(dlclose, (declaring, rebinding))
            churn()
            @check count(contains(r"lib(cells|reinit)\.so"), dllist()) == 2"#;
        sandbox.eval(&[], code).succeeds();
    }

    fn the_constructor_of_a_library_that_the_registry_loads_can_call_the_registry(sandbox) {
        sandbox.copy_fixture("types");
        sandbox.cc("reentrant.c", "libreentrant.so", &["-shared", "-lstaticdata_shim"]);
        let describe = r#"
            const library = Libc.Libdl.dlopen(abspath("libreentrant.so"))
            const T = ccall(:jl_new_foreign_type, Any, (Any, Any, Any, Ptr{Cvoid}, Ptr{Cvoid}, Cint, Cint), :T, Main, Any, C_NULL, C_NULL, 0, 0)
            ccall(Libc.Libdl.dlsym(library, :describe_type), Cint, (Any,), T) == 1 || error("jlsd_describe failed")"#;
        sandbox.create_system_image_command("sys.ji", describe).succeeds();
        // A system image's descriptions are resolved on first use.
        let list = r#"ccall((:jlsd_list_types, "libstaticdata_shim.so.0"), Ptr{Cvoid}, (Ref{Ptr{Cvoid}},), C_NULL)"#;
        let output = sandbox.julia().args(["-J", "sys.ji", "-O0", "--compile=min", "-e", list]).succeeds();
        assert_eq!(output, "constructor sees a type: 1\n");
    }

    // Such an image takes half a minute to start, as all of Base is compiled anew, so each is started once.
    #[on_1_10(ignore = "slow: builds a system image")]
    #[on_1_12(ignore = "slow: builds a system image")]
    fn a_system_image_from_source_binds_its_types(sandbox) {
        set_up(sandbox, &[]);
        remove_shim_dependency(sandbox);
        copy_provider(sandbox, "Moved");
        copy_provider(sandbox, "Rebuilt");
        // The library is preloaded for the build alone: the image loads it by itself.
        let mut builder = sandbox.create_system_image_command("sys.ji", "using Dependent, Moved, Rebuilt");
        builder.env("LD_PRELOAD", create_preload_path(sandbox)).succeeds();

        // A library that has moved is only loaded by its provider, after we have looked for it.
        fs::rename(sandbox.path("libMoved.so"), sandbox.path("elsewhere.so")).unwrap();
        build(sandbox, "libRebuilt.so", &["-DREBUILT"]);
        let code = format!("{CHECK_MARKING}; using Moved, Rebuilt; @check Moved.marks_content(Moved.Large); Rebuilt.marks_content(Rebuilt.Cell)");
        let mut julia = sandbox.eval(&["-J", "sys.ji", "-O0"], &code);
        julia.env("Moved", "elsewhere.so").fails_with(&["type Rebuilt.Cell,", "libRebuilt.so was rebuilt"]);
    }

    #[on_1_10(ignore = "slow: builds a system image")]
    #[on_1_12(ignore = "slow: builds a system image")]
    fn a_system_image_binds_the_types_of_cached_and_uncached_packages(sandbox) {
        set_up(sandbox, &[]);
        precompile(sandbox, "--pkgimages=no");
        // No `__init__` runs in the builder, and nothing in this package calls ours.
        copy_provider(sandbox, "Late");
        sandbox.create_system_image_command("sys.ji", "using Dependent, Late").succeeds();
        let code = format!("{CHECK_MARKING}; using Late; @check Cells.First.WORKED_IN_INIT[] && Late.marks_content(Late.Large)");
        sandbox.eval(&["-J", "sys.ji", "-O0"], &code).succeeds();
    }
}
