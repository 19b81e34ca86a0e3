# Shared by scripts/bench and scripts/survey. Source it from bash.
# shellcheck shell=bash source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# run_measurements FILE ARGS...: runs a file of bench/ with a temporary directory and a private depot.
run_measurements() {
    build_library
    make_temporary_directory
    export JULIA_DEPOT_PATH=$temporary_directory/depot: JULIA_LOAD_PATH=@stdlib BENCH_SCRATCH=$temporary_directory
    "$root/scripts/julia" 1.12 --startup-file=no "$root/bench/$1" "${@:2}"
}
