# Pkg runs this after `add`. It puts the native library into the `deps` folder of the package that was added: a
# prebuilt one if STATICDATA_SHIM_LIBRARY names one, and otherwise one that cargo builds.

const NAME = "libstaticdata_shim.so"

function build(destination::String)
    prebuilt = get(ENV, "STATICDATA_SHIM_LIBRARY", "")
    if !isempty(prebuilt)
        isfile(prebuilt) || error("STATICDATA_SHIM_LIBRARY names $prebuilt, which is no file")
        return put(prebuilt, destination)
    end
    manifest = joinpath(dirname(dirname(@__DIR__)), "Cargo.toml")
    isfile(manifest) || error("the library's source is missing: add the whole repository, without `subdir`, " *
                              "or name a prebuilt $NAME in STATICDATA_SHIM_LIBRARY")
    cargo = Sys.which("cargo")
    cargo === nothing && error("cargo is missing: install Rust, or name a prebuilt $NAME in STATICDATA_SHIM_LIBRARY. " *
                               "Then run Pkg.build(\"StaticDataShim\")")
    mktempdir() do scratch
        target = get(ENV, "CARGO_TARGET_DIR", scratch)
        run(`$cargo build --release --locked --manifest-path $manifest --target-dir $target`)
        put(joinpath(target, "release", NAME), destination)
    end
end

# By renaming, since a running Julia may have the old one mapped.
put(library::String, destination::String) = mv(cp(library, destination * ".new"; force = true, follow_symlinks = true), destination; force = true)

# Elsewhere the package works without the library.
Sys.islinux() && Sys.ARCH === :x86_64 && build(joinpath(pwd(), NAME))
