# usage: scripts/julia 1.12 bench/link_growth.jl
# Prints the processor time and the memory of a link, for each module, from 500 to 5,000 modules.

include("link_corpus.jl")

get_cpu_seconds()::Float64 = @ccall(clock()::Clong) / 1e6

# The bytes that malloc has allocated, which is where LLVM keeps a module: `hblkhd` and `uordblks`.
get_allocated_bytes()::Int = sum(@ccall(mallinfo2()::NTuple{10,Csize_t})[[5, 8]])

function measure(inputs::Vector{BitcodeUnit})::Tuple{Float64,Int}
    GC.gc()
    GC.enable(false)
    start, before = get_cpu_seconds(), get_allocated_bytes()
    linked = link_bitcode(inputs)
    cost = get_cpu_seconds() - start, get_allocated_bytes() - before - Int(linked.weight)
    length(bitcode_exports(linked)) == length(inputs) || error("functions are missing")
    finalize(linked)
    GC.enable(true)
    return cost
end

for count in (500, 1000, 2000, 5000)
    seconds, bytes = minimum(measure(units(count)) for _ in 1:5)
    println(lpad(count, 5), " modules: ", round(Int, 1e6seconds / count), " µs and ", round(bytes / count / 1024; digits = 1), " KiB each")
end
