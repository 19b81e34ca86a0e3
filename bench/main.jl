# Runs the benchmarks that are named, or all. Each file in rows/ adds its own with `benchmark`.

include("harness.jl")
foreach(include, readdir(joinpath(@__DIR__, "rows"); join = true))

for name in ARGS
    any(row -> row.first == name, BENCHMARKS) ||
        (println(stderr, "error: no benchmark is named $name; there are ", join(first.(BENCHMARKS), ", ")); exit(1))
end
for (name, measure) in BENCHMARKS
    isempty(ARGS) || name in ARGS || continue
    peer, ours = measure()
    milliseconds(seconds) = lpad(round(1000seconds; digits = 3), 10)
    println(rpad(name, 28), " peer", milliseconds(peer), " ms  ours", milliseconds(ours), " ms  ", round(peer / ours; digits = 3))
    flush(stdout)
end
