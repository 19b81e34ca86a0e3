# Shared by the scripts: paths, and the installation of dependencies. Source it from bash.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${STATICDATA_SHIM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/staticdata-shim}
library=$root/target/release/libstaticdata_shim.so

die() {
    echo "error: $*" >&2
    exit 1
}

# run_locked NAME COMMAND...: runs the command while no other script does so under that name.
run_locked() {
    local name=$1
    shift
    mkdir -p "$cache"
    (flock 9 && "$@") 9>"$cache/$name.lock"
}

install_conda_package() {
    local prefix=$1 spec=$2
    [[ -e $prefix/.installed ]] && return
    command -v micromamba >/dev/null ||
        die "micromamba is needed to install $spec. Get it from your package manager, or see" \
            "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    echo "Installing $spec into $prefix" >&2
    rm -rf "$prefix"
    micromamba create --quiet --yes --root-prefix "$cache/mamba" --prefix "$prefix" \
        --override-channels --channel conda-forge "$spec" >&2 </dev/null || die "could not install $spec"
    touch "$prefix/.installed"
}

# get_conda_prefix NAME VERSION: prints the directory of that package, which it installs on first use.
get_conda_prefix() {
    local prefix=$cache/$1-$2
    [[ -e $prefix/.installed ]] || run_locked conda install_conda_package "$prefix" "$1=$2" || exit
    echo "$prefix"
}

# get_julia_prefix VERSION
get_julia_prefix() {
    case $1 in
    1.10 | 1.10.4) get_conda_prefix julia 1.10.4 ;;
    1.12 | 1.12.5) get_conda_prefix julia 1.12.5 ;;
    1.12.1) get_conda_prefix julia 1.12.1 ;;
    *) die "unknown Julia version '$1': use 1.10, 1.12 or 1.12.1" ;;
    esac
}

# Builds the library, unless a calling script has done so.
build_library() {
    [[ ${STATICDATA_SHIM_BUILT:-} == "$library" ]] && return
    command -v cargo >/dev/null || die "cargo is needed to build the library: see https://rustup.rs"
    # build.rs creates the soname link in the build directory, so that has to be the target directory.
    CARGO_BUILD_BUILD_DIR=$root/target CARGO_TARGET_DIR=$root/target \
        cargo build --quiet --release --manifest-path "$root/Cargo.toml" >&2 </dev/null ||
        die "could not build the library"
    export STATICDATA_SHIM_BUILT=$library
}

# Makes $temporary_directory a directory that is removed when the script ends.
make_temporary_directory() {
    temporary_directory=$(mktemp -d)
    trap 'rm -rf "$temporary_directory"' EXIT
}
