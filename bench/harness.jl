# Shared by the benchmarks. scripts/bench gives them a scratch directory and a private depot.

const ROOT = dirname(@__DIR__)
const SCRATCH = ENV["BENCH_SCRATCH"]
const PACKAGES = mkpath(joinpath(SCRATCH, "packages"))
const BENCHMARKS = Pair{String,Function}[]

pushfirst!(LOAD_PATH, PACKAGES)
ENV["JULIA_LOAD_PATH"] = join(LOAD_PATH, ':')

"Adds a benchmark. `measure()` returns the peer's time and the library's, in seconds."
benchmark(measure::Function, name::String) = push!(BENCHMARKS, name => measure)

"The times of `rounds` runs of each side, interleaved, as the machine may be noisy. Each returns its seconds."
function measure_interleaved(sides::Function...; rounds::Int)
    times = map(_ -> Float64[], sides)
    for round in 1:rounds, side in (isodd(round) ? identity : reverse)(eachindex(sides))
        push!(times[side], sides[side]())
    end
    return times
end

"The fastest time of each side."
measure_fastest(sides::Function...; rounds::Int) = map(minimum, measure_interleaved(sides...; rounds))

julia(arguments::Cmd)::Cmd = `$(joinpath(Sys.BINDIR, "julia")) --startup-file=no $arguments`

"The number that `code` prints in a fresh process."
read_seconds(code::String)::Float64 = parse(Float64, readchomp(julia(`-e $code`)))

"Writes a package that fresh processes can load."
write_package(name::String, body::String) = write(joinpath(PACKAGES, "$name.jl"), "module $name\n$body\nend\n")

"The seconds that one precompilation of a package takes. Its dependencies are precompiled already."
time_precompilation(name::String)::Float64 = @elapsed Base.compilecache(Base.identify_package(name))

"Compiles a C file of the checkout, once, into a library, and returns its path."
function build_c_library(source::String)::String
    library = joinpath(SCRATCH, "lib" * first(splitext(basename(source))) * ".so")
    prefix = dirname(Sys.BINDIR)
    isfile(library) || run(`cc -O2 -shared -fPIC -Wall -Wextra -Werror -isystem $prefix/include/julia -I $ROOT/include
                            $(joinpath(ROOT, source)) -o $library -L $prefix/lib -ljulia`)
    return library
end
