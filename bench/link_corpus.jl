# The modules that the benchmarks of linking link.

using StaticDataShim

const SHARED = Ref(41)
const UNITS = BitcodeUnit[]

# Runtime functions with four constants each: two that all have, one that some have, and one of their own.
function units(count::Int)::Vector{BitcodeUnit}
    for index in length(UNITS)+1:count
        own, key = Symbol(:OWN, index), QuoteNode(Symbol(:key, index % 50))
        @eval const $own = Ref($index)
        f = @eval $(Symbol(:f, index))(s::Symbol, x::Int) = s === :alpha ? SHARED[] + x * $index : s === $key ? $own[] : x - $index
        push!(UNITS, Base.invokelatest(emit_bitcode, f, Tuple{Symbol,Int}))
    end
    return UNITS[1:count]
end
