# Linking emitted modules. Both sides get the same modules, whose slots have names that do not collide.

module Linking

using Main: ROOT, SCRATCH, benchmark, measure_fastest
include(joinpath(ROOT, "bench", "link_corpus.jl"))
include(joinpath(ROOT, "tests", "fixtures", "bitcode", "llvm.jl"))
using .LLVM: @llvm, Handle

function check(mod::Handle, indices)
    defined = filter(startswith('f'), LLVM.definitions(mod))
    LLVM.verifies(mod) && sort(defined) == sort(["f$index" for index in indices]) || error("the linked module is wrong")
end

function check(unit::BitcodeUnit, indices)
    LLVM.with_module(mod -> check(mod, indices), bitcode_bytes(unit))
    length(bitcode_slots(unit)) == 2 + length(unique(indices .% 50)) + length(indices) || error("the slots are wrong")
    f = bitcode_function(unit, "f$(last(indices))", Int, Tuple{Symbol,Int})
    f(:alpha, 2) == 41 + 2 * last(indices) || error("the linked code is wrong")
end

# The seconds that `link` takes. Its first result is checked, and each is freed before the other side runs.
function time_shim(link::Function, indices)::Function
    is_checked = false
    return function ()
        seconds = @elapsed unit = link()
        is_checked || check(unit, indices)
        is_checked = true
        finalize(unit)
        return seconds
    end
end

# The same for a link that gives a module in a context.
function time_peer(link::Function, indices)::Function
    return () -> LLVM.with_context() do context
        seconds = @elapsed mod = link(context)
        check(mod, indices)
        return seconds
    end
end

# From bitcode in memory to a linked module in memory.
function compare_with_loop(count::Int, rounds::Int)
    inputs = units(count)
    modules = bitcode_bytes.(inputs)
    return measure_fastest(time_peer(context -> LLVM.link(context, modules), 1:count), time_shim(() -> link_bitcode(inputs), 1:count); rounds)
end

# From a file for each module to a file of verified bitcode. The library's side also resolves each slot.
# Neither side records the order of uses, which costs time and which llvm-link does by default.
benchmark("link-vs-llvm-link") do
    count, directory = 5000, mkpath(joinpath(SCRATCH, "modules"))
    tools = readchomp(`bash -c 'source "$0" && get_conda_prefix llvm-tools "$1"' $ROOT/scripts/common.sh $(Base.thispatch(Base.libllvm_version))`)
    cd(directory) do
        for (index, unit) in enumerate(units(count))
            write("$index.bc", bitcode_bytes(unit))
            save_bitcode("$index.unit", unit)
        end
        function llvm_link()
            seconds = @elapsed run(`$tools/bin/llvm-link -preserve-bc-uselistorder=false -o peer.bc $(["$index.bc" for index in 1:count])`)
            LLVM.with_module(mod -> check(mod, 1:count), read("peer.bc"))
            return seconds
        end
        function link_files()
            linked = link_bitcode([load_bitcode("$index.unit") for index in 1:count])
            write("ours.bc", bitcode_bytes(linked))
            return linked
        end
        # The peer is a new process, so finalizing the units of earlier rounds is excluded from the time.
        timed = time_shim(link_files, 1:count)
        measure_fastest(llvm_link, () -> (GC.gc(); timed()); rounds = 5)
    end
end

benchmark(() -> compare_with_loop(1000, 6), "link-vs-loop")
benchmark(() -> compare_with_loop(30, 200), "link-small-vs-loop")

# As a GPU compiler does it: open one linked library lazily, and link with `LinkOnlyNeeded`, which only C++ offers.
function link_only_needed(context::Handle, library::Vector{UInt8}, names::Vector{String})::Handle
    kernel, source = @llvm(ModuleCreateWithNameInContext("kernel"::Cstring, context::Handle)::Handle), Ref(C_NULL)
    LLVM.check(@llvm GetBitcodeModuleInContext2(context::Handle, LLVM.buffer(library)::Handle, source::Ref{Handle})::Cint)
    for name in names
        prototype = @llvm GlobalGetValueType(@llvm(GetNamedFunction(source[]::Handle, name::Cstring)::Handle)::Handle)::Handle
        @llvm AddFunction(kernel::Handle, name::Cstring, prototype::Handle)::Handle
    end
    only_needed, no_callback = 2, zeros(UInt, 4)
    failed = ccall((:_ZN4llvm6Linker11linkModulesERNS_6ModuleESt10unique_ptrIS1_St14default_deleteIS1_EEjSt8functionIFvS2_RKNS_9StringSetINS_15MallocAllocatorEEEEE, LLVM.LIBRARY),
                   Bool, (Handle, Ref{Handle}, Cuint, Ptr{UInt}), kernel, source, only_needed, no_callback)
    LLVM.check(Cint(failed))
    return kernel
end

# The peer's library is in memory already. The other side opens its file, and resolves the slots.
benchmark("link-needed-vs-lazy") do
    whole, path, indices = link_bitcode(units(5000)), joinpath(SCRATCH, "library.unit"), 17:499:5000
    library, names = bitcode_bytes(whole), ["f$index" for index in indices]
    save_bitcode(path, whole)
    GC.@preserve library measure_fastest(time_peer(context -> link_only_needed(context, library, names), indices),
                                 time_shim(() -> load_bitcode(path; only = names), indices); rounds = 40)
end

end
