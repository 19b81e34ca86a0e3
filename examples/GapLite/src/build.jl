# Where scripts/gap has built GAP and the package StaticData.

function get_cache_directory()::String
    get_setting(name, default) = isempty(get(ENV, name, "")) ? default : ENV[name]
    return get_setting("STATICDATA_SHIM_CACHE", joinpath(get_setting("XDG_CACHE_HOME", joinpath(homedir(), ".cache")), "staticdata-shim"))
end

function require_built_path(path::String)::String
    ispath(path) || error("$path is missing: run `scripts/gap $VERSION -c 'QUIT;'` to build GAP for this Julia")
    return path
end

const GAP_HOME = abspath(get_cache_directory(), "gap-4.14.0")
const GAP_PACKAGE = normpath(@__DIR__, "..", "..", "..", "gap")

require_built_path(joinpath(GAP_HOME, "julia-$VERSION", ".built"))
const libgap = joinpath(GAP_HOME, "julia-$VERSION", "embedded", "libgap.so")

const ARCHITECTURE = match(r"^GAParch=(.*)$"m, read(joinpath(GAP_HOME, "kernel", "sysinfo.gap"), String))[1]
const extension = require_built_path(joinpath(GAP_PACKAGE, "bin", ARCHITECTURE, "staticdata.so"))
