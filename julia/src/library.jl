# Finding, installing and calling the native library.

"""
    ShimError(message, code = :other, path = nothing, type_name = nothing)

A failure that the library reports. `message` names the cause, and can change between releases. `code` is stable:
`:corrupt` is the header's `JLSD_ERROR_CORRUPT`, and so on. `path` leads from a root to the object that cannot be
saved, and `type_name` is the foreign type concerned.
"""
struct ShimError <: Exception
    message::String
    code::Symbol
    path::Union{Nothing,String}
    type_name::Union{Nothing,String}
end

ShimError(message::AbstractString, code::Symbol = :other) = ShimError(message, code, nothing, nothing)

# The enumerators of `jlsd_error_code_t`, in order.
const ERROR_CODES = (:other, :invalid_argument, :unsupported, :io, :corrupt, :newer_format, :not_serializable,
                     :unknown_type, :unknown_name, :version_mismatch, :julia_objects, :callback_failed,
                     :julia_exception, :out_of_date, :internal)

# `jlsd_error_info_t`
struct RawErrorInfo
    code::Cint
    path::Cstring
    type_name::Cstring
    reason::Cstring
end

Base.showerror(io::IO, error::ShimError) = print(io, "ShimError: ", error.message)

const LIBRARY_NAME = "libstaticdata_shim.so"
const SONAME = "libstaticdata_shim.so.0"
const PROJECT_FILE = joinpath(dirname(@__DIR__), "Project.toml")
include_dependency(PROJECT_FILE)
const PACKAGE_VERSION = String(match(r"^version = \"(.*)\""m, read(PROJECT_FILE, String))[1])
const HAS_LIBRARY = Sys.islinux() && Sys.ARCH === :x86_64

# The state of installation in this process. The image writer resets `handle` to null.
mutable struct Library
    handle::Ptr{Cvoid}
    error_message::Union{Nothing,String}
end

const LIBRARY = Library(C_NULL, nothing)

function library_path()::String
    path = get(ENV, "STATICDATA_SHIM_LIBRARY", "")
    isempty(path) || return path
    package = dirname(dirname(something(pathof(StaticDataShim), @__FILE__)))
    installed = joinpath(package, "deps", LIBRARY_NAME)
    # In a checkout, the package is the root or its directory `julia`.
    checkout = isfile(joinpath(package, "Cargo.toml")) ? package : dirname(package)
    built = joinpath(checkout, "target", "release", LIBRARY_NAME)
    return isfile(installed) || !isfile(built) ? installed : built
end

function open_library()::Ptr{Cvoid}
    # Prefer a loaded copy, since a second one could not patch Julia again.
    handle = ccall(:jl_dlopen, Ptr{Cvoid}, (Cstring, UInt32), SONAME, Libdl.RTLD_NOLOAD)
    handle == C_NULL || return handle
    path = library_path()
    isfile(path) || throw(ShimError("the library $path is missing: run `Pkg.build()` or `cargo build --release`, " *
                                    "or name it in STATICDATA_SHIM_LIBRARY"))
    return Libdl.dlopen(path, Libdl.RTLD_LAZY)
end

# The package mirrors the library's C structs, so the two must be of one release.
function check_library_version(handle::Ptr{Cvoid})::Nothing
    get_version = Libdl.dlsym(handle, :jlsd_version; throw_error = false)
    version = get_version === nothing ? "unknown" : unsafe_string(ccall(get_version, Cstring, ()))
    version == PACKAGE_VERSION && return
    throw(ShimError("the library $(Libdl.dlpath(handle)) has version $version, but StaticDataShim needs version " *
                    "$PACKAGE_VERSION: run `Pkg.build()` or `cargo build --release`, and load no other copy first"))
end

# Converts and frees `error`.
function take_error(handle::Ptr{Cvoid}, error::Ptr{Cvoid})::ShimError
    message = unsafe_string(ccall(Libdl.dlsym(handle, :jlsd_error_message), Cstring, (Ptr{Cvoid},), error))
    info = ccall(Libdl.dlsym(handle, :jlsd_error_get_info), RawErrorInfo, (Ptr{Cvoid},), error)
    copy_field(field::Cstring) = field == C_NULL ? nothing : unsafe_string(field)
    result = ShimError(message, ERROR_CODES[info.code + 1], copy_field(info.path), copy_field(info.type_name))
    ccall(Libdl.dlsym(handle, :jlsd_error_free), Cvoid, (Ptr{Cvoid},), error)
    return result
end

"""
    StaticDataShim.install()

Load and install the library, unless that is done. `using StaticDataShim` does this, as does each call of the
package. But no `__init__` runs in a process that builds a system image, so a build script calls it before it makes
instances of a cached package's types. The result is internal: ask [`is_supported`](@ref).
"""
function install()::Library
    LIBRARY.handle == C_NULL || return LIBRARY
    if HAS_LIBRARY
        handle = open_library()
        check_library_version(handle)
        error = ccall(Libdl.dlsym(handle, :jlsd_install), Ptr{Cvoid}, ())
        LIBRARY.error_message = error == C_NULL ? nothing : take_error(handle, error).message
        LIBRARY.handle = handle
        error == C_NULL && attach_package()
    else
        LIBRARY.error_message = "Julia $VERSION on $(Sys.MACHINE) is not supported: staticdata-shim needs x86-64 Linux"
    end
    return LIBRARY
end

"""
    is_supported() -> Bool

Whether the library has taken over this Julia. If not, nothing is patched, [`@foreign_type`](@ref) falls
back to Julia's own reinit, and the other calls throw a `ShimError` that names the version.
"""
is_supported()::Bool = install().error_message === nothing

# The address of an export, looked up once in each process.
mutable struct Export
    const name::Symbol
    address::Ptr{Cvoid}
end

@inline get_address(function_::Export)::Ptr{Cvoid} = function_.address == C_NULL ? resolve_export!(function_) : function_.address

@noinline function resolve_export!(function_::Export)::Ptr{Cvoid}
    error_message = install().error_message
    error_message === nothing || throw(ShimError(error_message, :unsupported))
    return function_.address = Libdl.dlsym(LIBRARY.handle, function_.name)
end

# `@native jlsd_name(argument::Type, ...)::Result` is `@ccall` into the library.
macro native(call::Expr)
    name, arguments... = call.args[1].args
    target = gensym(name)
    through_pointer = Expr(:(::), Expr(:call, Expr(:$, target), arguments...), call.args[2])
    return esc(:(let $target = $get_address($(Export(name, C_NULL)))
        $(Expr(:macrocall, GlobalRef(Base, Symbol("@ccall")), __source__, through_pointer))
    end))
end

# Registers the export `name` as the finalizer of `object`. A Julia finalizer would discard an `InterruptException`.
macro finalized_by(name::Symbol, object)
    return :(finalizer(get_address($(Export(name, C_NULL))), $(esc(object))))
end

# Runs `body`, in which an export stores its result in `output[]`, and frees that result with the export `free`. The
# call belongs in `body`, since a deferred interrupt is thrown as soon as it returns.
macro freeing(free::Symbol, output::Symbol, body::Expr)
    return esc(:(let $output = Ref(C_NULL)
        try
            $body
        finally
            $StaticDataShim.@native $free($output[]::Ptr{Cvoid})::Cvoid
        end
    end))
end

# `@checked jlsd_name(argument::Type, ...)` calls an export that returns an error or null, and throws the error.
macro checked(call::Expr)
    return esc(:($check_error($StaticDataShim.@native $call::Ptr{Cvoid})))
end

check_error(error::Ptr{Cvoid})::Nothing = error == C_NULL ? nothing : throw_error(error)

# Rethrows the Julia exception that caused `error`, or else throws a `ShimError`.
@noinline function throw_error(error::Ptr{Cvoid})
    thrown = ccall(Libdl.dlsym(LIBRARY.handle, :jlsd_error_exception), Ptr{Cvoid}, (Ptr{Cvoid},), error)
    exception = thrown == C_NULL ? nothing : Some{Any}(unsafe_pointer_to_objref(thrown))
    shim_error = take_error(LIBRARY.handle, error)
    throw(exception === nothing ? shim_error : something(exception))
end
