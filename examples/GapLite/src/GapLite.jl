"""
Real GAP inside Julia, on Julia's collector, as GAP.jl runs it. A [`GapObj`](@ref) can be a constant of a package,
and `save_image` saves it.

`scripts/gap VERSION` builds the GAP that this package loads.
"""
module GapLite

using Base.Libc: Libdl
using StaticDataShim

export GapObj, gap_assign, gap_call, gap_eval, with_gap_lock

include("build.jl")

# The extension finds libgap among the libraries that are loaded.
StaticDataShim.install()
Libdl.dlopen(libgap)

"A GAP object, other than a small integer, `true` or `false`."
const GapObj = @ccall libgap.GAP_DeclareGapObj(:GapObj::Symbol, GapLite::Module, Any::Any)::Any
const SmallBag = @ccall libgap.GAP_DeclareBag(:SmallBag::Symbol, GapLite::Module, Any::Any, 0::Cint)::Any
const LargeBag = @ccall libgap.GAP_DeclareBag(:LargeBag::Symbol, GapLite::Module, Any::Any, 1::Cint)::Any

# This one call makes instances saveable. The description is kept in the package's image.
let error_message = @ccall extension.StaticData_DescribeGapObj(GapObj::Any)::Cstring
    error_message == C_NULL || error(unsafe_string(error_message))
end

include("lock.jl")
include("start.jl")
include("calls.jl")

__init__() = start_gap()

end
