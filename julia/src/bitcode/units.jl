# Units: making them, and looking inside.

"""
    BitcodeUnit

An LLVM module, and the object behind each of its slots, which it keeps alive. It never changes.

A unit belongs to the process that made it. [`save_bitcode`](@ref) takes it to another.
"""
mutable struct BitcodeUnit
    # The fields are a `jlsd_bitcode_owner_t`. A call that makes a unit is given this object as its output pointer,
    # so that a Ctrl-C cannot come between the two.
    handle::Ptr{Cvoid}
    # Memory that is never touched, so it takes no pages. It tells the collector the external memory size.
    ballast::Ptr{Cvoid}
    weight::Csize_t

    BitcodeUnit() = @finalized_by jlsd_bitcode_finalize new(C_NULL, C_NULL, 0)
end

function track_external_memory!(unit::BitcodeUnit)::BitcodeUnit
    unit.weight = @native jlsd_bitcode_memory(unit::Ptr{Cvoid})::Csize_t
    unit.ballast = @ccall jl_gc_counted_malloc(unit.weight::Csize_t)::Ptr{Cvoid}
    return unit
end

function Base.unsafe_convert(::Type{Ptr{Cvoid}}, unit::BitcodeUnit)::Ptr{Cvoid}
    unit.handle == C_NULL && throw(ShimError("the unit was finalized, or made in another process: " *
                                             "use save_bitcode and load_bitcode to keep one"))
    return unit.handle
end

# A copy would share the handle, and outlive it.
Base.deepcopy_internal(unit::BitcodeUnit, ::IdDict) = unit

function Base.show(io::IO, unit::BitcodeUnit)
    unit.handle == C_NULL && return print(io, "BitcodeUnit(unusable)")
    names, slots = bitcode_exports(unit), length(bitcode_slots(unit))
    length(names) > 5 && (names = [names[1:4]; "$(length(names) - 4) more"])
    print(io, "BitcodeUnit(", join(names, ", "), "; ", slots, slots == 1 ? " slot)" : " slots)")
end

# `jlsd_slot_t` and `jlsd_link_options_t`.
struct SlotEntry
    name::Ptr{UInt8}
    object::Ptr{Cvoid}
end

struct LinkOptions
    libraries::Ptr{Ptr{UInt8}}
    library_count::Csize_t
    only::Ptr{Ptr{UInt8}}
    only_count::Csize_t
end

# The pointer lives as long as the string.
get_c_string(text::String)::Ptr{UInt8} = Base.unsafe_convert(Cstring, text)
get_c_string(::Nothing)::Ptr{UInt8} = C_NULL

function get_c_strings(texts::Vector{String})::Vector{Ptr{UInt8}}
    pointers = Vector{Ptr{UInt8}}(undef, length(texts))
    for index in 1:length(texts)
        pointers[index] = get_c_string(texts[index])
    end
    return pointers
end

collect_strings(::Tuple{})::Vector{String} = String[]
collect_strings(text::Union{AbstractString,Symbol})::Vector{String} = [String(text)]
collect_strings(texts)::Vector{String} = String[String(text) for text in texts]

get_function_name(@nospecialize(f))::Symbol = f isa Union{Function,DataType,UnionAll} ? nameof(f) : nameof(typeof(f))

"""
    emit_bitcode(f, Tuple{...}; name = nameof(f), triple = nothing, datalayout = nothing) -> BitcodeUnit

Compile the method that `f` has for those argument types into a unit that defines the function `name`.

The module is not optimised, and has its own copy of what the method calls. It is for this machine, unless
`triple` and `datalayout` give another LLVM target.
"""
function emit_bitcode(@nospecialize(f), @nospecialize(types::Type); name::Union{AbstractString,Symbol} = get_function_name(f),
                      triple::Union{Nothing,AbstractString} = nothing,
                      datalayout::Union{Nothing,AbstractString} = nothing)::BitcodeUnit
    triple, datalayout = triple === nothing ? nothing : String(triple), datalayout === nothing ? nothing : String(datalayout)
    unit = BitcodeUnit()
    GC.@preserve triple datalayout begin
        @checked jlsd_bitcode_emit(f::Any, types::Any, String(name)::Cstring, get_c_string(triple)::Ptr{UInt8},
                                   get_c_string(datalayout)::Ptr{UInt8}, unit::Any)
    end
    return track_external_memory!(unit)
end

"""
    import_bitcode(code, slots = (); name = "imported") -> BitcodeUnit

Make a unit of a module that another compiler emitted, for any target. `code` is bitcode as bytes, or assembly
as a string. `slots` has a pair `variable_name => object` for each slot. Messages call the unit `name`.
"""
function import_bitcode(code::Union{AbstractVector{UInt8},AbstractString}, @nospecialize(slots = ());
                        name::Union{AbstractString,Symbol} = "imported")::BitcodeUnit
    bytes = code isa AbstractString ? Vector{UInt8}(String(code)) : convert(Vector{UInt8}, code)
    names, objects, unit = String[], Any[], BitcodeUnit()
    for (variable, object) in slots
        push!(names, String(variable))
        push!(objects, object)
    end
    GC.@preserve names objects begin
        boxes = Ptr{Ptr{Cvoid}}(pointer(objects))
        table = [SlotEntry(get_c_string(names[index]), unsafe_load(boxes, index)) for index in eachindex(names)]
        @checked jlsd_bitcode_import(String(name)::Cstring, bytes::Ptr{UInt8}, length(bytes)::Csize_t,
                                     table::Ptr{SlotEntry}, length(table)::Csize_t, unit::Any)
    end
    return track_external_memory!(unit)
end

"""
    link_bitcode(units; libraries = (), only = nothing) -> BitcodeUnit

Link units into one that has one slot for each object, by `===`. A unit or a definition that is given twice
counts once, the order does not matter, and the inputs stay usable.

`libraries` are files of [`save_bitcode`](@ref). What the units use and do not define is taken from the first
that defines it, without reading the rest. With `only`, the result has just those names and what they need.
"""
function link_bitcode(units; libraries = (), only = nothing)::BitcodeUnit
    return link(units isa Vector{BitcodeUnit} ? units : collect(BitcodeUnit, units), collect_strings(libraries), only === nothing ? nothing : collect_strings(only))
end

link_bitcode(unit::BitcodeUnit, more::BitcodeUnit...; options...)::BitcodeUnit = link_bitcode([unit, more...]; options...)

function link(units::Vector{BitcodeUnit}, libraries::Vector{String}, only::Union{Nothing,Vector{String}})::BitcodeUnit
    handles = Vector{Ptr{Cvoid}}(undef, length(units))
    for index in 1:length(units)
        handles[index] = Base.unsafe_convert(Ptr{Cvoid}, units[index])
    end
    paths, names = get_c_strings(libraries), get_c_strings(something(only, String[]))
    unit = BitcodeUnit()
    GC.@preserve units libraries only paths names begin
        options = LinkOptions(pointer(paths), length(paths), only === nothing ? C_NULL : pointer(names), length(names))
        @checked jlsd_bitcode_link(handles::Ptr{Ptr{Cvoid}}, length(handles)::Csize_t, options::Ref{LinkOptions},
                                   unit::Any)
    end
    return track_external_memory!(unit)
end

"""
    save_bitcode(path, unit)

Save a unit, with a symbolic reference for each slot. The file also serves as a library.

A mutable object needs a name: a `const` holds it, directly or through fields that cannot change, or it is a
literal in a package's method. Otherwise the save is refused, and an older file is left as it was.
"""
save_bitcode(path::AbstractString, unit::BitcodeUnit)::Nothing = @checked jlsd_bitcode_save(path::Cstring, unit::Ptr{Cvoid})

"""
    load_bitcode(path; only = nothing) -> BitcodeUnit

Load a saved unit, with this process's own object behind each slot. With `only`, load just those names and what
they need. The file is code: load only what you would run.

Throws if a method, constant or type that the unit was compiled against differs in this process.
"""
function load_bitcode(path::AbstractString; only = nothing)::BitcodeUnit
    only === nothing || return link(BitcodeUnit[], [String(path)], collect_strings(only))
    unit = BitcodeUnit()
    @checked jlsd_bitcode_load(path::Cstring, unit::Any)
    return track_external_memory!(unit)
end

"""
    bitcode_bytes(unit) -> Vector{UInt8}

The bitcode of the unit's module, which has passed LLVM's verifier. Each slot is an external,
`externally_initialized` variable that starts out null: [`bitcode_slots`](@ref) says what belongs in it.
"""
function bitcode_bytes(unit::BitcodeUnit)::Vector{UInt8}
    start, count = Ref{Ptr{UInt8}}(), Ref{Csize_t}()
    @checked jlsd_bitcode_bytes(unit::Ptr{Cvoid}, start::Ref{Ptr{UInt8}}, count::Ref{Csize_t})
    return GC.@preserve unit copy(unsafe_wrap(Array, start[], count[]))
end

"""
    bitcode_slots(unit) -> Vector{Pair{String,Any}}

The name of each slot in [`bitcode_bytes`](@ref), with its object. No object is listed twice.
"""
function bitcode_slots(unit::BitcodeUnit)::Vector{Pair{String,Any}}
    start, count = Ref{Ptr{SlotEntry}}(), Ref{Csize_t}()
    @checked jlsd_bitcode_slots(unit::Ptr{Cvoid}, start::Ref{Ptr{SlotEntry}}, count::Ref{Csize_t})
    pair(slot::SlotEntry) = Pair{String,Any}(unsafe_string(slot.name), unsafe_pointer_to_objref(slot.object))
    return GC.@preserve unit Pair{String,Any}[pair(unsafe_load(start[], index)) for index in 1:count[]]
end

"""
    bitcode_exports(unit) -> Vector{String}

The names of the functions and variables that the unit defines for others, sorted.
"""
function bitcode_exports(unit::BitcodeUnit)::Vector{String}
    start, count = Ref{Ptr{Ptr{UInt8}}}(), Ref{Csize_t}()
    @checked jlsd_bitcode_exports(unit::Ptr{Cvoid}, start::Ref{Ptr{Ptr{UInt8}}}, count::Ref{Csize_t})
    return GC.@preserve unit String[unsafe_string(unsafe_load(start[], index)) for index in 1:count[]]
end
