# A graph of a million nodes, as foreign objects and as Julia structs.

include("../nodes.jl")

const NODES = 1_000_000

# Serialization recurses, so it gets the nodes in topological order, in which every reference is a backreference.
const GRAPH_SIDES = (
    peer = """using JuliaNodes: JuliaNodes as M; using Serialization
              prepare(root) = (nodes = M.Node[root]; while nodes[end].a !== nothing; push!(nodes, nodes[end].a); end; reverse!(nodes))
              save(path, nodes) = serialize(path, nodes); load(path) = deserialize(path)[end]
              path = $(repr(joinpath(SCRATCH, "graph.jls")))""",
    ours = """using ForeignNodes: ForeignNodes as M; using StaticDataShim
              prepare(root) = root; save(path, root) = save_image(path, root); load(path) = load_image(path)
              path = $(repr(joinpath(SCRATCH, "graph.image")))""")

# Neither side collects while it is timed.
save_graph(side::String) = () -> read_seconds("""$side
    save(path, prepare(M.build(100)))
    graph = prepare(M.build($NODES)); GC.gc(); GC.enable(false); rm(path)
    print(@elapsed save(path, graph))""")

load_graph(side::String) = () -> read_seconds("""$side
    save(path * ".small", prepare(M.build(100))); load(path * ".small"); GC.gc(); GC.enable(false)
    seconds = @elapsed root = load(path)
    M.checksum(root) == M.checksum(M.build($NODES)) && print(seconds)""")

benchmark("graph-load-vs-serialization") do
    write_node_packages()
    foreach(side -> save_graph(side)(), GRAPH_SIDES)
    measure_fastest(map(load_graph, GRAPH_SIDES)...; rounds = 4)
end

benchmark("graph-save-vs-serialization") do
    write_node_packages()
    measure_fastest(map(save_graph, GRAPH_SIDES)...; rounds = 4)
end

# Packages that hold the graph, or one node. They build the whole graph either way, so that this is not counted.
function write_graph_packages()
    write_node_packages()
    for provider in ("JuliaNodes", "ForeignNodes"), (size, count) in (("Big", NODES), ("Small", 1))
        write_package(size * provider, "using $provider: build\nbuild($(NODES + 1 - count))\nconst ROOT = build($count)")
    end
end

benchmark("package-load-vs-native") do
    write_graph_packages()
    run(julia(`-e 'using BigJuliaNodes, BigForeignNodes'`))
    load(provider) = () -> read_seconds("""
        using $provider: build, checksum
        seconds = @elapsed using Big$provider
        checksum(Big$provider.ROOT) == checksum(build($NODES)) && print(seconds)""")
    measure_fastest(load("JuliaNodes"), load("ForeignNodes"); rounds = 8)
end

benchmark("package-save-vs-native") do
    write_graph_packages()
    names = ("BigJuliaNodes", "SmallJuliaNodes", "BigForeignNodes", "SmallForeignNodes")
    big_peer, small_peer, big, small = measure_interleaved(map(name -> () -> time_precompilation(name), names)...; rounds = 21)
    # The machine's speed drifts by more than the measured difference, so only consecutive runs are subtracted.
    median(differences) = sort(differences)[cld(end, 2)]
    (median(big_peer - small_peer), median(big - small))
end
