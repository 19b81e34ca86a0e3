# Saving and restoring instances, from Julia.

const NODE_PRELUDE = """
    using StaticDataShim, Serialization
    using ForeignNodes: Node, node, child, number, build, checksum
    path = $(repr(joinpath(SCRATCH, "survey.image"))); rm(path; force = true)
    """

# A case each for saving `make(size)`, and for loading it in a fresh process, where `is_valid(value, size)` must hold.
# With `is_first`, the call is the process's first. Otherwise a small one has compiled what it needs.
function save_and_load(name::String, size::Int, definitions::String; is_first::Bool = false)
    start = "$NODE_PRELUDE $definitions\n"
    warm = is_first ? start : "$start save_image(path, make(40)); load_image(path); rm(path)\n"
    case("$name-save", size) do size
        write_node_packages()
        "$warm value = make($size); @measured save_image(path, value)"
    end
    case("$name-load", size) do size
        write_node_packages()
        run(julia(`-e "$start save_image(path * \".kept\", make($size))"`))
        "$warm @assert is_valid(@measured(load_image(path * \".kept\")), $size)"
    end
end

save_and_load("first-tiny", 1, "make(n) = build(n); is_valid(root, n) = number(root, 1) == n"; is_first = true)
save_and_load("first-vector", 10, "make(n) = [build(1) for _ in 1:n]; is_valid(nodes, n) = length(nodes) == n"; is_first = true)
save_and_load("graph", 1_000_000, "make(n) = build(n); is_valid(root, n) = checksum(root) == checksum(build(n))")
save_and_load("chain", 1_000_000, """
    make(n) = foldl((last, i) -> node(last, nothing, nothing, i), 1:n; init = nothing)
    is_valid(root, n) = number(root, 1) == n""")
save_and_load("vector", 100_000, "make(n) = [build(1) for _ in 1:n]; is_valid(nodes, n) = length(nodes) == n")

# Julia objects between the foreign ones: strings, which the library saves, and vectors, which `Serialization` does.
const HOLD = "hold(x) = (holder = build(1); GC.@preserve x unsafe_store!(Ptr{Any}(pointer_from_objref(holder)), x); holder)"
save_and_load("strings", 100_000, "$HOLD; make(n) = [hold(string(i)) for i in 1:n]; is_valid(nodes, n) = length(nodes) == n")
save_and_load("mixed", 10_000, "$HOLD; make(n) = [hold(Any[i, build(2)]) for i in 1:n]; is_valid(nodes, n) = length(nodes) == n")
save_and_load("dictionary", 10_000, "make(n) = Dict(i => build(3) for i in 1:n); is_valid(nodes, n) = number(nodes[n], 1) == 3")

save_and_load("huge", 10_000_000, """
    @foreign_type Blob "libc.so.6" nothing nothing large = true
    describe!(Blob, [:count => Int]; tail = :count => UInt8)
    size_of(blob) = Ptr{Int}(pointer_from_objref(blob))
    blob(n) = (new = StaticDataShim.new_instance(Blob, 8 + n); unsafe_store!(size_of(new), n); new)
    make(n) = Any[blob(n) for _ in 1:4]
    is_valid(blobs, n) = unsafe_load(size_of(blobs[4])) == n""")

save_and_load("callbacks", 100_000, """
    using StaticDataShim: new_instance
    @foreign_type Count "libc.so.6" nothing nothing
    cell(count) = Ptr{Int}(pointer_from_objref(count))
    describe!(Count; size = 8, save = (writer, count) -> write(writer, unsafe_load(cell(count))),
              allocate = reader -> new_instance(Count, 8), fill = (reader, count) -> unsafe_store!(cell(count), read(reader, Int)))
    make(n) = Count[(count = new_instance(Count, 8); unsafe_store!(cell(count), i); count) for i in 1:n]
    is_valid(counts, n) = unsafe_load(cell(counts[n])) == n""")

case("many-small-images", 1000) do size
    write_node_packages()
    """$NODE_PRELUDE; graph = build(10); again(i) = (save_image("\$path\$i", graph); root = load_image("\$path\$i"); rm("\$path\$i"); root)
    again(0); @assert checksum(@measured(map(again, 1:$size))[end]) == checksum(graph)"""
end

case("many-deepcopies", 10_000) do size
    write_node_packages()
    """$NODE_PRELUDE; graph = build(3); copies(n) = [deepcopy(graph) for _ in 1:n]; copies(1)
    @assert checksum(@measured(copies($size))[end]) == checksum(graph)"""
end

case("deepcopy", 1_000_000) do size
    write_node_packages()
    "$NODE_PRELUDE; graph = build($size); @assert checksum(@measured deepcopy(graph)) == checksum(graph)"
end

case("serialization", 1_000_000) do size
    write_node_packages()
    "$NODE_PRELUDE; graph = build($size); @assert checksum(@measured (serialize(path, graph); deserialize(path))) == checksum(graph)"
end

case("c-buffer-round-trip", 1_000_000) do size
    write_node_packages()
    """$NODE_PRELUDE
    using StaticDataShim: @checked, @native, RawRoot
    function again(graph)
        bytes, length, roots = Ref{Ptr{UInt8}}(), Ref{Csize_t}(), Ref{Ptr{Cvoid}}()
        root = RawRoot(StaticDataShim.c_name(:graph), pointer_from_objref(graph))
        GC.@preserve graph @checked jlsd_save_buffer(root::Ref{RawRoot}, 1::Csize_t, bytes::Ref{Ptr{UInt8}}, length::Ref{Csize_t})
        @checked jlsd_load_buffer(bytes[]::Ptr{UInt8}, length[]::Csize_t, 0::UInt32, roots::Ref{Ptr{Cvoid}})
        Libc.free(bytes[])
        return @native jlsd_roots_find(roots[]::Ptr{Cvoid}, "graph"::Cstring)::Any
    end
    again(build(1)); graph = build($size); @assert checksum(@measured again(graph)) == checksum(graph)"""
end
