//! Generates the C header and sets how the library is linked.

use std::path::{Path, PathBuf};
use std::{env, io::ErrorKind};

const FILE_NAME: &str = "libstaticdata_shim.so";
/// The Julia package and the GAP package look for a loaded copy under this name.
const SONAME: &str = concat!("libstaticdata_shim.so.", env!("CARGO_PKG_VERSION_MAJOR"));
/// What the header is made of: the exports, the error codes, and the structs that callbacks get.
const HEADER_SOURCES: [&str; 3] = ["src/abi/mod.rs", "src/error.rs", "src/graph/callback.rs"];

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    generate_header(out.join("staticdata_shim.h"));
    // `nodelete`, because Julia's patched entry points jump into us. `-Bsymbolic`, because our own `jl_*` must
    // mean ours, not libjulia's. The run path is for `Library::answer_to`.
    for flag in [&format!("-soname,{SONAME}"), "-z,nodelete", "-z,defs", "-Bsymbolic", "-rpath,$ORIGIN"] {
        println!("cargo::rustc-cdylib-link-arg=-Wl,{flag}");
    }
    // A program that is linked against the profile directory asks for the soname, and Cargo makes no such link.
    // The depth of `OUT_DIR` below `PROFILE/build` depends on Cargo's version.
    let profile_directory = out.ancestors().find(|path| path.ends_with("build")).and_then(Path::parent);
    let profile_directory = profile_directory.expect("OUT_DIR is below PROFILE/build");
    match std::os::unix::fs::symlink(FILE_NAME, profile_directory.join(SONAME)) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            println!("cargo::warning=cannot link {SONAME} to {FILE_NAME}: {error}")
        }
        _ => {}
    }
}

/// A test compares the committed copy with this one.
fn generate_header(path: PathBuf) {
    for watched in ["src/abi", "cbindgen.toml"].iter().chain(&HEADER_SOURCES) {
        println!("cargo::rerun-if-changed={watched}");
    }
    let mut config = cbindgen::Config::from_file("cbindgen.toml").expect("cbindgen.toml is valid");
    let version = format!("\n#define JLSD_VERSION \"{}\"", env!("CARGO_PKG_VERSION"));
    config.after_includes.get_or_insert_default().push_str(&version);
    let builder =
        HEADER_SOURCES.iter().fold(cbindgen::Builder::new(), |builder, source| builder.with_src(source));
    builder.with_config(config).generate().expect("the exports can be expressed in C").write_to_file(path);
}
