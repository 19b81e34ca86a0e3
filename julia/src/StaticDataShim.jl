"""
Makes foreign types, their instances and non-native compilers' code survive precompilation, and links bitcode.

`using StaticDataShim` is all that a provider of foreign types needs. On a Julia that the library does not
support, the package still loads and [`is_supported`](@ref) is false.
"""
module StaticDataShim

using Base.Libc: Libdl
import Serialization

export @foreign_type, foreign_types, is_supported

include("library.jl")
include("foreign_types.jl")
include("instances.jl")
include("code_cache.jl")
include("bitcode.jl")
include("system_image.jl")

function __init__()
    install()
    return
end

end
