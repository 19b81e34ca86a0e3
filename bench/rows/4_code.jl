# The time from loading a package to having its inference results, for a compiler with its own owner.

const PROBE_DIRECTORY = joinpath(ROOT, "tests", "fixtures", "code_cache", "compiler")

# Both sides tag as PrecompileTools does. The library needs that only for the native code of the workload itself.
function write_workload(name::String; shim::Bool, overlay::Bool)
    write_package(name, """
        using LinearAlgebra, Probe
        $(shim ? "using StaticDataShim" : "")
        Base.Experimental.@MethodTable DEVICE
        $(overlay ? "Base.Experimental.@overlay DEVICE @noinline Base.throw_boundserror(array, index) = throw(nothing)" : "")
        $(overlay && shim ? "overlay_table!(:device, DEVICE)" : "")
        const CALLS = let V = Vector{Float64}, M = Matrix{Float64}
            Any[sort => (V,), sortperm => (Vector{Int},), print => (IOBuffer, Float64), show => (IOBuffer, V),
                (*) => (M, M), (\\) => (M, V), lu => (M,), norm => (V,)]
        end
        results(owner::Symbol) = Any[Probe.infer(owner, call.first, call.second; table = DEVICE).rettype for call in CALLS]
        Probe.tagged(() -> results(:device))
        precompile(results, (Symbol,))""")
end

function time_first_results(; overlay::Bool, rounds::Int)
    prelude = "push!(LOAD_PATH, $(repr(PROBE_DIRECTORY))); using LinearAlgebra, Probe"
    sides = map((false, true)) do shim
        name = string(shim ? "Our" : "Stock", overlay ? "Overlaid" : "Inferred")
        write_workload(name; shim, overlay)
        run(julia(`-e "$prelude; using $name; $name.results(:device) == $name.results(:fresh) || exit(1)"`))
        # The library's side includes loading StaticDataShim and the library.
        return () -> read_seconds("""
            $prelude
            start = time_ns()
            using $name
            results = $name.results(:device)
            stop = time_ns()
            results[1] === Vector{Float64} && print((stop - start) / 1e9)""")
    end
    return measure_fastest(sides...; rounds)
end

benchmark(() -> time_first_results(overlay = true, rounds = 7), "overlay-first-result")
benchmark(() -> time_first_results(overlay = false, rounds = 25), "code-load-vs-stock")
