# The API with which a provider describes its types and instances.

"""
    Reference(offset = 0)

A field that is null, or points `offset` bytes into a Julia or foreign object. `Any` stands for `Reference()`.
"""
struct Reference
    offset::Int
    Reference(offset::Integer = 0) = new(offset)
end

"""
    Tagged(offset = 0)

A field that is an immediate if it has a bit of `immediate_mask` set, and otherwise a [`Reference`](@ref).
"""
struct Tagged
    offset::Int
    Tagged(offset::Integer = 0) = new(offset)
end

"""
    Unsaved(T)

A field of the plain type `T`, such as a native pointer, that is not saved and loads as zeroes.
"""
struct Unsaved
    type::DataType
end

# jlsd_field_t
struct RawField
    name::Ptr{UInt8}
    kind::UInt32
    offset::Csize_t
    size::Csize_t
    target_offset::Cptrdiff_t
end

# jlsd_description_t
struct RawDescription
    version::UInt32
    stable_name::Ptr{UInt8}
    size::Csize_t
    immediate_mask::UInt64
    no_sweep::Bool
    fields::Ptr{RawField}
    field_count::Csize_t
    tail_fields::Ptr{RawField}
    tail_field_count::Csize_t
    tail_stride::Csize_t
    tail_length::Ptr{UInt8}
    native_callbacks::NTuple{4,Ptr{Cvoid}}
    julia_callbacks::Ptr{Cvoid}
end

c_name(name::Symbol)::Ptr{UInt8} = Base.unsafe_convert(Ptr{UInt8}, name)
has_address(T::DataType)::Bool = T <: Ptr || any(has_address, fieldtypes(T))
align(offset::Int, alignment::Int)::Int = cld(offset, alignment) * alignment

# The structural signature of a plain type, independent of the Julia version and of the type's module.
function format_type_signature(@nospecialize(T))::String
    T isa DataType || return T isa Type ? string(nameof(typeof(T))) : repr(T)
    name = string(nameof(T), '{', join(map(format_type_signature, collect(Any, T.parameters)), ','), '}')
    isbitstype(T) || return name
    members = T <: Enum ? ["$member=$(Integer(member))" for member in instances(T)] :
              T <: Tuple ? String[] : ["$(fieldname(T, index)):$(format_type_signature(fieldtype(T, index)))" for index in 1:fieldcount(T)]
    return string(name, '(', join(members, ','), ')')
end

# Lays fields out as C would. Returns them, the end of the last, and the largest alignment.
function compute_layout(fields)::Tuple{Vector{RawField},Int,Int}
    raw, offset, max_alignment = RawField[], 0, 1
    for field in fields
        name, content = field isa Pair{Symbol} ? field : (Symbol(), field)
        content === Any && (content = Reference())
        T = content isa Union{Reference,Tagged} ? UInt : content isa Unsaved ? content.type : content
        T isa DataType && isbitstype(T) ||
            throw(ArgumentError("the field `$name` is $(repr(content)), not a plain type, Any, Reference, Tagged or Unsaved"))
        content === T && has_address(T) &&
            throw(ArgumentError("the field `$name` holds an address, which no other process can use: make it Unsaved($T)"))
        offset, max_alignment = align(offset, Base.datatype_alignment(T)), max(max_alignment, Base.datatype_alignment(T))
        if content isa Union{Reference,Tagged}
            push!(raw, RawField(c_name(name), content isa Tagged ? 2 : 1, offset, 0, content.offset))
        elseif content === T
            push!(raw, RawField(c_name(Symbol(name, "::", format_type_signature(T))), 0, offset, sizeof(T), 0))
        end
        offset += sizeof(T)
    end
    return raw, offset, max_alignment
end

"""
    describe!(T, fields; tail, immediate_mask = 0, version = 1, ...)
    describe!(T; size, save, allocate, fill, immediate_mask = 0, version = 1, ...)

Describe how instances of the foreign type `T` are saved. Call it where the type is declared: its image records it.

`fields` is a vector of `name => content`, laid out as C would. A content is a plain type, `Any`, or a
[`Reference`](@ref), [`Tagged`](@ref) or [`Unsaved`](@ref). `tail = length => element` adds as many elements as
the field named `length` says; `element` is a content, or a vector of fields.

```julia
describe!(List, [:count => Int, :owner => Any]; tail = :count => Any)
```

A type whose layout depends on its content has callbacks instead, which run with GC disabled:

- `save(writer, object)` writes to a [`Writer`](@ref).
- `allocate(reader)` returns an uninitialized instance of `size` bytes, or of the size passed to [`set_size!`](@ref).
- `fill(reader, object)` fills it from a [`Reader`](@ref). The objects that it reads may not be filled yet.

Either kind of description can have these too:

- `fix_up(reader, object)` runs when all that `object` reaches is filled, children first. If it returns another instance of `T`, that
  replaces `object`, and `fill` runs again for each object that references it.
- With fields, `save` may only [`refuse`](@ref), and `allocate` and `fill` load the data of every older version.
- `stable_name` is the type's name in files, instead of its package, modules and name.
- `sweep = false` leaves restored instances' sweeps unscheduled.
"""
function describe!(T::Type, fields::Union{Nothing,AbstractVector,Tuple} = nothing; tail::Union{Nothing,Pair{Symbol}} = nothing,
                   version::Integer = 1, stable_name::Union{Nothing,AbstractString} = nothing, size::Union{Nothing,Integer} = nothing,
                   immediate_mask::Integer = 0, sweep::Bool = true, save = nothing, allocate = nothing, fill = nothing,
                   fix_up = nothing)::Type
    @nospecialize
    fields === nothing && tail !== nothing && throw(ArgumentError("a tail needs fields, one of which has its length"))
    fields === nothing && size === nothing && throw(ArgumentError("a description needs fields, or the instances' `size`"))
    head, head_end, _ = compute_layout(something(fields, ()))
    element, element_end, alignment = compute_layout(tail === nothing ? () : tail[2] isa Union{AbstractVector,Tuple} ? tail[2] : (tail[2],))
    step(name, callback) = callback === nothing ? nothing : Step{name,typeof(callback)}(callback, immediate_mask)
    steps = Core.svec(step(:save, save), step(:allocate, allocate), step(:fill, fill), step(:fix_up, fix_up))
    GC.@preserve head element steps begin
        description = RawDescription(version, stable_name === nothing ? C_NULL : c_name(Symbol(stable_name)),
                                     something(size, align(head_end, alignment)), immediate_mask, !sweep,
                                     fields === nothing ? C_NULL : pointer(head), length(head),
                                     tail === nothing ? C_NULL : pointer(element), length(element), align(element_end, alignment),
                                     tail === nothing ? C_NULL : c_name(tail[1]), (C_NULL, C_NULL, C_NULL, C_NULL),
                                     ccall(:jl_value_ptr, Ptr{Cvoid}, (Any,), steps))
        @checked jlsd_describe(T::Any, description::Ref{RawDescription})
    end
    return T
end

"""
    name_object!(object, name) -> object

Name an instance among those of its foreign type, such as a native singleton. It is saved as that name, and loads
as the object that has the name in the loading process, so name it in `__init__`.
"""
function name_object!(@nospecialize(object), name::AbstractString)
    @checked jlsd_name_object(object::Any, name::Cstring)
    return object
end

"""
    opt_out!(T, reason) -> T
    opt_out!(object, reason) -> object

Refuse to save the instances of a foreign type, or one instance. The error message includes `reason`.
"""
function opt_out!(@nospecialize(target), reason::AbstractString)
    @checked jlsd_opt_out(target::Any, reason::Cstring)
    return target
end
