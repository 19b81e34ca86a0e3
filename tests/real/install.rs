//! The ways of installing: by script, as a crate, and through Pkg.

use crate::support::*;
use std::path::Path;
use std::process::Command;

/// Precompiles a package, and loads its foreign type and its constants from the cache.
const LOAD_CONSTANTS: &str = r#"push!(LOAD_PATH, pwd()); Base.compilecache(Base.identify_package("Gifts"))
    using Gifts; churn(); @check Gifts.unwrap(Gifts.PRESENT) == "a puzzle""#;

/// Copies the demo in, and the checkout's files to `checkout`.
fn set_up(sandbox: &Sandbox) {
    sandbox.copy(&get_repository_path("examples/demo"));
    sandbox.cc("boxes.c", "libboxes.so", &["-shared"]);
    std::fs::create_dir(sandbox.path("checkout")).unwrap();
    let copy =
        r#"tar -C "$0" --exclude ./target --exclude ./fuzz --exclude ./.git -cf - . | tar -C checkout -xf -"#;
    sandbox.command("bash").args(["-o", "pipefail", "-c", copy]).arg(get_repository_path("")).succeeds();
}

/// A Julia whose environment does not refer to this checkout.
fn create_isolated_julia(sandbox: &Sandbox, load_path: &str, code: &str) -> Command {
    let mut julia = sandbox.eval(&[], code);
    julia
        .env_remove("STATICDATA_SHIM_LIBRARY")
        .env("JULIA_LOAD_PATH", format!("{}:@stdlib", sandbox.path(load_path).display()));
    julia
}

#[test]
fn an_installation_works_without_the_checkout() {
    let sandbox = Sandbox::new("1.12");
    set_up(&sandbox);
    let built = sandbox.path("checkout/target/release/libstaticdata_shim.so");
    std::fs::create_dir_all(built.parent().unwrap()).unwrap();
    std::fs::copy(get_library_path(), &built).unwrap();
    sandbox
        .command(sandbox.path("checkout/scripts/install"))
        .arg("prefix")
        .env("STATICDATA_SHIM_BUILT", &built)
        .succeeds();
    std::fs::remove_dir_all(sandbox.path("checkout")).unwrap();

    let link = |name: &str| std::fs::read_link(sandbox.path("prefix/lib").join(name)).unwrap();
    assert_eq!(link("libstaticdata_shim.so"), Path::new("libstaticdata_shim.so.0"));
    assert_eq!(
        link("libstaticdata_shim.so.0"),
        Path::new(concat!("libstaticdata_shim.so.", env!("CARGO_PKG_VERSION")))
    );

    let pkg_config = run_script_function("get_conda_prefix pkg-config 0.29.2") + "/bin/pkg-config";
    let mut build = sandbox.command("bash");
    build.args([
        "-c",
        r#"eval "cc -Wall -Wextra -Werror \"\$1\" -o client $("$0" --cflags --libs staticdata-shim)""#,
        &pkg_config,
    ]);
    build
        .arg(get_repository_path("ctest/installed.c"))
        .env("PKG_CONFIG_PATH", sandbox.path("prefix/lib/pkgconfig"))
        .succeeds();
    let shown = sandbox
        .command("./client")
        .arg(get_repository_path("tests/fixtures/instances/format-1.image"))
        .env_remove("LD_LIBRARY_PATH")
        .succeeds();
    assert_eq!(shown, concat!(env!("CARGO_PKG_VERSION"), " value\n"));

    assert!(
        sandbox.command("readelf").args(["-d", "client"]).succeeds().contains("[libstaticdata_shim.so.0]")
    );

    // The loaded copy is found by either name, though it is on no search path.
    let by_name = r#"for name in ("libstaticdata_shim.so", "libstaticdata_shim.so.0")
        @check ccall(:dlopen, Ptr{Cvoid}, (Cstring, Cint), name, 5 #= RTLD_LAZY | RTLD_NOLOAD =#) != C_NULL
    end"#;
    create_isolated_julia(&sandbox, "prefix/share/julia", &format!("{LOAD_CONSTANTS}\n{by_name}"))
        .env_remove("LD_LIBRARY_PATH")
        .succeeds();

    let gap = run_script_function("source scripts/gap-build.sh && get_gap_directory 1.12");
    let source = run_script_function("source scripts/gap-build.sh && echo \"$gap_home/source\"");
    let package = sandbox.path("prefix/share/gap/pkg/staticdata");
    sandbox
        .command("bash")
        .args(["-c", r#"./configure "$0" && make"#, &format!("{source}/../kernel")])
        .current_dir(&package)
        .succeeds();
    let code = r#"SetPackagePath("staticdata", "prefix/share/gap/pkg/staticdata"); LoadPackage("staticdata", false);"#;
    sandbox.write(
        "use.g",
        r#"SaveImage("a.image", [2^70]); Print(LoadImage("a.image")[1] = 2^70, "\n"); QuitGap(0);"#,
    );
    let mut run = sandbox.command(format!("{gap}/gap"));
    run.args(["-l", &source, "-A", "-q", "--quitonbreak", "-c", code, "use.g"])
        .env_remove("STATICDATA_SHIM_LIBRARY");
    assert_eq!(run.succeeds(), "true\n");
}

/// `Pkg.add` of the copied checkout, as a git repository, into a fresh environment.
fn create_pkg_add_command(sandbox: &Sandbox) -> Command {
    let commit = "git init -q && git add -A && git -c user.name=test -c user.email=test@example.invalid commit -q --allow-empty -m test";
    sandbox.command("bash").args(["-c", commit]).current_dir(sandbox.path("checkout")).succeeds();
    sandbox.write("depot/registries/Empty/Registry.toml", EMPTY_REGISTRY);
    create_isolated_julia(
        sandbox,
        "environment",
        r#"using Pkg; Pkg.activate("environment"); Pkg.add(url = abspath("checkout")); Pkg.build()"#,
    )
}

#[test]
fn pkg_adds_the_repository_with_a_prebuilt_library_or_says_that_cargo_is_missing() {
    let sandbox = Sandbox::new("1.12");
    set_up(&sandbox);
    create_pkg_add_command(&sandbox).env("PATH", "/nowhere").fails_with(&["cargo is missing"]);
    create_pkg_add_command(&sandbox).env("STATICDATA_SHIM_LIBRARY", get_library_path()).succeeds();
    std::fs::remove_dir_all(sandbox.path("checkout")).unwrap();
    create_isolated_julia(&sandbox, "environment", LOAD_CONSTANTS).succeeds();
}

#[test]
#[ignore = "slow: rebuilds the library"]
fn pkg_builds_the_library_with_cargo() {
    let sandbox = Sandbox::new("1.10");
    set_up(&sandbox);
    create_pkg_add_command(&sandbox).succeeds();
    create_isolated_julia(&sandbox, "environment", LOAD_CONSTANTS).succeeds();
}

#[test]
#[ignore = "slow: rebuilds the library"]
fn the_packaged_crate_builds_and_restores_constants() {
    let sandbox = Sandbox::new("1.12");
    set_up(&sandbox);
    let script = "(cd checkout && cargo package --no-verify --allow-dirty) && mkdir crate &&
        tar -C crate --strip-components 1 -xf checkout/target/package/*.crate && cd crate && cargo build --release";
    sandbox.command("bash").args(["-c", script]).succeeds();
    let built = sandbox.path("crate/target/release/libstaticdata_shim.so");
    sandbox.eval(&[], LOAD_CONSTANTS).env("STATICDATA_SHIM_LIBRARY", built).succeeds();
}
