# The packages that make graphs of nodes, as foreign objects and as Julia structs.

# Two packages with one interface: `build(count)` gives a graph's root, and `checksum(root)` reads all of it.
function write_node_packages()
    common = raw"""
        # Each node refers to the one before it, and to two random earlier ones.
        function build(count)
            nodes, state = Vector{Node}(undef, count), Ref(UInt64(1))
            pick(below) = (state[] = state[] * 0x5851f42d4c957f2d + 1; nodes[(state[] >> 33) % below + 1])
            nodes[1] = node(nothing, nothing, nothing, 1)
            for i in 2:count
                nodes[i] = node(nodes[i - 1], pick(i - 1), pick(i - 1), i)
            end
            return nodes[end]
        end
        function checksum(root)
            sum, next = 0, root::Node
            while (previous = child(next, 1)) !== nothing
                sum = 31sum + number(next, 1) + number(child(next, 2)::Node, 2) + number(child(next, 3)::Node, 3)
                next = previous::Node
            end
            return sum
        end"""
    write_package("JuliaNodes", """
        mutable struct Node
            a::Union{Node,Nothing}; b::Union{Node,Nothing}; c::Union{Node,Nothing}
            x::Int; y::Int; z::Int
        end
        node(a, b, c, i) = Node(a, b, c, i, 1000003i, -i)
        child(node, n) = getfield(node, n)
        number(node, n) = getfield(node, 3 + n)::Int
        $common""")
    write_package("ForeignNodes", """
        using StaticDataShim
        @foreign_type Node $(repr(build_c_library("bench/nodes.c"))) :node_mark nothing
        describe!(Node, [:a => Any, :b => Any, :c => Any, :x => Int, :y => Int, :z => Int])
        words(node) = Ptr{Int}(pointer_from_objref(node))
        address(child) = child === nothing ? 0 : Int(words(child))
        function node(a, b, c, i)
            new = StaticDataShim.new_instance(Node, 48)::Node
            GC.@preserve a b c new unsafe_store!(Ptr{NTuple{6,Int}}(words(new)), (address(a), address(b), address(c), i, 1000003i, -i))
            return new
        end
        child(node, n) = (word = unsafe_load(words(node), n); word == 0 ? nothing : unsafe_pointer_to_objref(Ptr{Cvoid}(word))::Node)
        number(node, n) = unsafe_load(words(node), 3 + n)
        $common""")
    run(julia(`-e 'using JuliaNodes, ForeignNodes'`))
end
