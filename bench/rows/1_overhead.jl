# The library's overhead for a program that does not use its features.

# The demo's provider, as it would be written for stock Julia or for the library.
function write_provider(name::String; shim::Bool)
    library = repr(build_c_library("examples/demo/boxes.c"))
    write_package(name, """
        $(shim ? "using StaticDataShim" : "__init__() = @ccall $library.reinit_box(Box::Any)::Cint")
        const Box = @ccall $library.declare_box($name::Module)::Any
        box(content) = @ccall $library.new_box(Box::Any, content::Any)::Any
        content(box) = @ccall $library.box_content(box::Any)::Any""")
end

benchmark("gc-overhead") do
    write_provider("StockBoxes"; shim = false)
    write_provider("OurBoxes"; shim = true)
    # A process collects whenever it reads a line. So the sides are interleaved closely, and see the same system load.
    start(name::String) = open(julia(`-e $("""
        using $name
        boxes = [$name.box(nothing) for _ in 1:1_000_000]
        foreach(_ -> println(@elapsed GC.gc()), eachline(stdin))
        @assert all(box -> $name.content(box) === nothing, boxes)""")`), "r+")
    collection(process::Base.Process) = () -> (println(process); parse(Float64, readline(process)))
    run(julia(`-e 'using StockBoxes, OurBoxes'`))
    pairs = map(1:12) do _
        processes = start.(("StockBoxes", "OurBoxes"))
        seconds = measure_fastest(collection.(processes)...; rounds = 20)
        all(process -> (close(process.in); success(process)), processes) || error("the boxes have changed")
        seconds
    end
    minimum(first, pairs), minimum(last, pairs)
end

benchmark("startup-overhead") do
    run(julia(`-e 'using StaticDataShim; is_supported() || exit(1)'`))
    start(code) = () -> @elapsed run(julia(`-e $code`))
    measure_fastest(start("nothing"), start("using StaticDataShim"); rounds = 60)
end

benchmark("precompile-overhead") do
    body = """
        for i in 1:150
            f = Symbol(:f, i)
            @eval \$f(xs) = sum(x -> x * \$i, xs) + length(string(xs))
            @eval precompile(\$f, (Vector{Int},))
        end"""
    write_provider("StockBoxes"; shim = false)
    write_provider("OurBoxes"; shim = true)
    write_package("StockMidSized", "using StockBoxes\n" * body)
    write_package("OurMidSized", "using OurBoxes\n" * body)
    run(julia(`-e 'using StockBoxes, OurBoxes'`))
    measure_fastest(() -> time_precompilation("StockMidSized"), () -> time_precompilation("OurMidSized"); rounds = 12)
end
