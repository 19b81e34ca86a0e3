# Packages that declare types or hold instances.

# A case each for precompiling the package that `body(size)` makes, and for loading it. `is_valid` can use `P`.
function precompile_and_load(body::Function, name::String, size::Int, is_valid::String)
    function write(size::Int)::String
        write_node_packages()
        package = "P" * replace(name, '-' => '_') * string(size)
        write_package(package, "using ForeignNodes: Node, node, build\nusing StaticDataShim\n" * body(size))
        return package
    end
    case(size -> "using ForeignNodes; @measured Base.compilecache(Base.identify_package(\"$(write(size))\"))", "$name-precompile", size)
    case("$name-using", size) do size
        package = write(size)
        run(julia(`-e "using $package"`))
        "using ForeignNodes: number; @measured @eval import $package; P, n = $package, $size; @assert $is_valid"
    end
end

precompile_and_load(n -> "const ROOT = build($n)", "package-graph", 500_000, "number(P.ROOT, 1) == n")
precompile_and_load(n -> "const ALL = [build(1) for _ in 1:$n]", "package-vector", 100_000, "length(P.ALL) == n")
precompile_and_load(n -> "const ALL = Dict(i => build(2) for i in 1:$n)", "package-dictionary", 20_000, "number(P.ALL[n], 1) == 2")
precompile_and_load("package-types", 100, "length(P.ALL) == n") do n
    """const ALL = map(1:$n) do i
        name = Symbol(:T, i)
        @eval @foreign_type \$name "libc.so.6" nothing nothing
        @eval describe!(\$name, [:x => Int])
        @eval StaticDataShim.new_instance(\$name, 8)
    end"""
end

case("package-on-large-package", 500_000) do size
    write_node_packages()
    write_package("Large$size", "using ForeignNodes: build\nconst ROOT = build($size)")
    write_package("OnLarge$size", "using ForeignNodes: node\nusing Large$size: ROOT\nconst TOP = node(ROOT, ROOT, ROOT, 0)")
    run(julia(`-e "using Large$size"`))
    "using Large$size; @measured Base.compilecache(Base.identify_package(\"OnLarge$size\"))"
end

case("many-packages-using", 4) do size
    write_node_packages()
    foreach(i -> write_package("Holder$i", "using ForeignNodes: build\nconst ROOT = build(1000)"), 1:size)
    imports = "import " * join(("Holder$i" for i in 1:size), ", ")
    run(julia(`-e $imports`))
    "using ForeignNodes: number; @measured @eval $imports; @assert number(Holder$size.ROOT, 1) == 1000"
end
