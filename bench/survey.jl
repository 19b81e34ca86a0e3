# Times every feature on inputs other than the benchmarks'. Each file in survey/ adds cases with `case`.

include("harness.jl")
include("nodes.jl")

const CASES = Tuple{String,Int,Function}[]

"""
Adds a case. `program(size)` returns Julia code with one `@measured` expression, or a command that prints what
`@measured` does. Either fails if its result is wrong.
"""
case(program::Function, name::String, size::Int) = push!(CASES, (name, size, program))

command(program::Base.AbstractCmd)::Base.AbstractCmd = program
command(code::String)::Cmd = julia(`-L $(joinpath(@__DIR__, "measured.jl")) -e $code`)

"The seconds and bytes of the faster of two fresh processes."
function measure(program::Base.AbstractCmd)::Tuple{Float64,Float64}
    once() = Tuple(parse.(Float64, match(r"^measured (\S+) (\S+)$"m, read(program, String))))
    return min(once(), once())
end

foreach(include, readdir(joinpath(@__DIR__, "survey"); join = true))

selected_cases = filter(((name, _, _),) -> isempty(ARGS) || any(pattern -> occursin(pattern, name), ARGS), CASES)
isempty(selected_cases) && (println(stderr, "error: no case matches; there are ", join(first.(CASES), ", ")); exit(1))
for (name, size, program) in selected_cases
    print(rpad(name, 30))
    for count in (size, 10size)
        seconds, bytes = measure(command(program(count)))
        print(lpad(count, 10), ":", lpad(round(1000seconds; digits = 2), 9), " ms", lpad(round(Int, bytes / 2^20), 6), " MiB")
    end
    println()
    flush(stdout)
end
