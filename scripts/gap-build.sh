# Builds GAP from Debian's source packages, into the cache directory. Source it from bash, after common.sh.
# shellcheck shell=bash disable=SC2154  # common.sh sets $root and $cache
#
#   gap-4.14.0/source        GAP's root directory, with its packages
#   gap-4.14.0/kernel        the kernel's objects for Julia's collector, which every Julia shares
#   gap-4.14.0/julia-X.Y.Z   the program `gap`, and in embedded/ the libgap that runs inside that Julia
#   gap-4.14.0/gasman        the program `gap` on GAP's own collector, for the benchmarks
#   gap-4.14.0/io            GAP's package IO, for the benchmarks
#
# GAP's makefiles cannot quote a path, so each build sees only relative ones.

gap_home=$cache/gap-4.14.0
gap_flags=(-O2 -fno-semantic-interposition)

# build_gap_step NAME FUNCTION ARGS...: once, runs the function in a new directory of that name.
build_gap_step() {
    [[ -e $gap_home/$1/.built ]] || run_locked "gap-$1" run_gap_step "$@" || exit
}

run_gap_step() {
    local directory=$gap_home/$1
    shift
    [[ -e $directory/.built ]] && return
    echo "Building $directory" >&2
    rm -rf "$directory"
    mkdir -p "$directory"
    # A separate shell, because bash ignores `set -e` in a function whose status is tested.
    bash -euo pipefail -c 'source "$0/common.sh"; source "$0/gap-build.sh"; cd "$1"; "${@:2}"' \
        "$root/scripts" "$directory" "$@" >"$directory.log" 2>&1 </dev/null || {
        tail -n 20 "$directory.log" >&2
        die "could not build $directory: see $directory.log"
    }
    touch "$directory/.built"
}

# Prints the Debian mirror that this machine uses.
get_debian_mirror() {
    # shellcheck disable=SC2016  # apt expands these
    apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m 1 '/debian/$'
}

# Downloads with a private apt state, so it needs no privileges and changes nothing on the machine.
fetch_gap_source() {
    local mirror archive
    command -v apt-get >/dev/null || die "apt-get is needed to download GAP's source"
    mirror=${DEBIAN_MIRROR:-$(get_debian_mirror || true)}
    [[ $mirror ]] || die "apt's sources name no Debian mirror: set DEBIAN_MIRROR, and install debian-archive-keyring"
    mkdir -p apt/lists/partial apt/none pkg
    cd apt || exit
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
    local apt=(apt-get -o "Dir::Etc::SourceList=$PWD/sources.list" -o "Dir::Etc::SourceParts=$PWD/none"
        -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o Acquire::Retries=3)
    "${apt[@]}" update
    "${apt[@]}" source --download-only gap gap-gapdoc gap-primgrp gap-smallgrp gap-transgrp gap-io
    tar -xf gap_4.14.0.orig.tar.* --no-same-owner --strip-components 1 -C ..
    for archive in gap-*.orig.tar.*; do
        mkdir "../pkg/${archive%%_*}"
        tar -xf "$archive" --no-same-owner --strip-components 1 -C "../pkg/${archive%%_*}"
    done
    cd .. && rm -r apt
}

# configure_gap JULIA_PREFIX OPTIONS...: GMP and zlib are those that come with Julia.
configure_gap() {
    ln -s "$1" julia
    ../source/configure --without-readline CFLAGS="${gap_flags[*]}" CXXFLAGS="${gap_flags[*]}" \
        CPPFLAGS=-Ijulia/include LDFLAGS=-Ljulia/lib "${@:2}"
}

# The kernel's files that depend on the layout of Julia's objects. The others are the same for every Julia.
gap_julia_files=(julia_gc weakptr)

# make_gap_objects PATTERNS: compiles the program's `main`, and the kernel except for the objects that match.
make_gap_objects() {
    # shellcheck disable=SC2016  # make expands these
    printf 'objects: build/obj/src/main.c.o $(filter-out %s,$(OBJS))\n' "$1" |
        make -j "$(nproc)" -f GNUmakefile -f - objects
}

build_gap_kernel() {
    configure_gap "$1" --with-gc=julia JULIA_VERSION=1 JULIA_CFLAGS=-Ijulia/include/julia \
        JULIA_LDFLAGS=-Ljulia/lib JULIA_LIBS=-ljulia
    make_gap_objects "$(printf '%%/%s.c.o ' "${gap_julia_files[@]}")"
    make sysinfo.gap gac
}

# link_libgap OUTPUT KERNEL_DIRECTORY JULIA_PREFIX INPUTS...
link_libgap() {
    local objects
    mapfile -t objects < <(find "$2/build" -name '*.o' ! -name main.c.o | sort)
    c++ -shared -pthread -o "$1" -Wl,-soname,libgap.so,-Bsymbolic-functions,--build-id "${objects[@]}" "${@:4}" \
        -L "$3/lib" -Xlinker -rpath -Xlinker "$3/lib" -lgmp -lz -lm -ldl -lutil
}

# link_gap KERNEL_DIRECTORY
link_gap() {
    # shellcheck disable=SC2016  # the loader expands it
    cc -pthread -o gap "$1/build/obj/src/main.c.o" -L . -lgap -Wl,-rpath,'$ORIGIN'
}

build_gap_for_julia() {
    local compile=(cc -c -fPIC -pthread "${gap_flags[@]}" -DUSE_JULIA_GC=1 -I ../kernel/build
        -I ../source/src -I "$1/include/julia")
    mkdir embedded
    "${compile[@]}" ../source/src/weakptr.c ../source/src/julia_gc.c "$root/gap/etc/rescan_stacks.c"
    "${compile[@]}" -DUSE_GAP_INSIDE_JULIA=1 ../source/src/julia_gc.c -o embedded/julia_gc.o
    local shared=(weakptr.o rescan_stacks.o "-Wl,--wrap=jl_gc_set_cb_pre_gc" -ljulia)
    link_libgap libgap.so ../kernel "$1" julia_gc.o "${shared[@]}"
    link_libgap embedded/libgap.so ../kernel "$1" embedded/julia_gc.o "${shared[@]}"
    link_gap ../kernel
}

build_gap_on_gasman() {
    configure_gap "$1"
    make_gap_objects ""
    link_libgap libgap.so . "$1"
    link_gap .
}

# get_gap_directory VERSION: prints the directory of GAP on that Julia's collector, which it builds on first use.
get_gap_directory() {
    local prefix
    prefix=$(get_julia_prefix "$1") || exit
    build_gap_step source fetch_gap_source
    build_gap_step kernel build_gap_kernel "$prefix"
    build_gap_step "${prefix##*/}" build_gap_for_julia "$prefix"
    echo "$gap_home/${prefix##*/}"
}

get_gap_architecture() {
    sed -n 's/^GAParch=//p' "$gap_home/kernel/sysinfo.gap"
}

# The kernel extension links with libgap, so that Julia can open it before GAP has started.
make_gap_extension() {
    local architecture
    architecture=$(get_gap_architecture)
    # shellcheck disable=SC2016  # the shell of the recipe expands these
    GAP_HOME=$gap_home GAP_DIRECTORY=$1 make --silent -C "$root/gap" "GAParch=$architecture" GAP_CC=cc \
        GAP_CFLAGS='-O2 -g -Werror' LDFLAGS='-L "$$GAP_DIRECTORY" -lgap' \
        GAP_CPPFLAGS='-DUSE_JULIA_GC=1 -isystem "$$GAP_HOME/kernel/build" -isystem "$$GAP_HOME/source/src"'
}

# build_gap_extension GAP_DIRECTORY
build_gap_extension() {
    run_locked gap-extension make_gap_extension "$1" >&2 </dev/null || die "could not build the GAP package"
}

# get_gasman_directory: prints the directory of GAP on its own collector, which it builds on first use.
get_gasman_directory() {
    local prefix
    prefix=$(get_julia_prefix 1.12) || exit
    build_gap_step source fetch_gap_source
    build_gap_step gasman build_gap_on_gasman "$prefix"
    echo "$gap_home/gasman"
}

# Debian's source has no `configure`. Linux has every feature that it would test for.
build_gap_io() {
    local architecture
    architecture=$(get_gap_architecture)
    cp -R ../source/pkg/gap-io/. .
    sed -E 's/^#undef (HAVE_.*)/#define \1 1/' src/pkgconfig.h.in >src/pkgconfig.h
    mkdir -p "bin/$architecture"
    cc -shared -fPIC -O2 -DUSE_JULIA_GC=1 -I ../kernel/build -I ../source/src -I ../source src/io.c -o "bin/$architecture/io.so"
}

# get_io_directory: prints the directory of GAP's package IO, for the benchmarks, which it builds on first use.
get_io_directory() {
    get_gap_directory 1.12 >/dev/null
    build_gap_step io build_gap_io
    echo "$gap_home/io"
}
