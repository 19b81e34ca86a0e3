# Declaring foreign types, and listing them.

const SymbolName = Union{Symbol,AbstractString}

function find_callbacks(library, mark::Union{Nothing,SymbolName}, sweep::Union{Nothing,SymbolName})
    # The handle is never closed, as the collector calls into the library.
    handle = library isa Ptr{Cvoid} ? library : Libdl.dlopen(library)
    return map((mark, sweep)) do name
        name === nothing && return C_NULL
        found = Libdl.dlsym(handle, name; throw_error = false)
        found === nothing && throw(ArgumentError("the library $(Libdl.dlpath(handle)) has no symbol $(repr(String(name)))"))
        found
    end
end

# The cache file will have no reinit call. This constant makes the library poison its checksum, so that a process in
# which installation fails recompiles the package with the fallback.
function mark_as_needing_library(mod::Module)::Nothing
    name = Symbol("#StaticDataShim.relies")
    isdefined(mod, name) || ccall(:jl_set_const, Cvoid, (Any, Any, Any), mod, name, true)
    return
end

function new_foreign_type(name::Symbol, mod::Module, supertype, library, mark, sweep;
                          haspointers::Bool = mark !== nothing, large::Bool = false)::DataType
    supertype isa DataType && isabstracttype(supertype) ||
        throw(ArgumentError("the supertype of $name must be an abstract type, not $(repr(supertype))"))
    is_supported() && ccall(:jl_generating_output, Cint, ()) != 0 && mark_as_needing_library(mod)
    mark_address, sweep_address = find_callbacks(library, mark, sweep)
    return ccall(:jl_new_foreign_type, Any, (Any, Any, Any, Ptr{Cvoid}, Ptr{Cvoid}, Cint, Cint),
                 name, mod, supertype, mark_address, sweep_address, haspointers, large)
end

# The fallback for an unsupported Julia.
function reinit_foreign_type(type::DataType, library, mark, sweep)::Nothing
    mark_address, sweep_address = find_callbacks(library, mark, sweep)
    ccall(:jl_reinit_foreign_type, Cint, (Any, Ptr{Cvoid}, Ptr{Cvoid}), type, mark_address, sweep_address)
    return
end

"""
    @foreign_type Name library mark sweep [large = false] [haspointers = true]
    @foreign_type Name <: Supertype library mark sweep ...

Declare the foreign type `Name` as a constant of the current module. `library` is a name, path or handle
that `Libdl` takes, and `mark` and `sweep` name its two callbacks. Either may be `nothing`; a type without
`mark` has no pointers. Instances of a `large` type exceed `jl_gc_max_internal_obj_size()`.

```julia
@foreign_type Cell libcells :cell_mark :cell_sweep
```

The type needs no code in `__init__`.
"""
macro foreign_type(declared, library, mark, sweep, options...)
    name, supertype = Meta.isexpr(declared, :<:, 2) ? declared.args : (declared, Any)
    name isa Symbol || throw(ArgumentError("expected `Name` or `Name <: Supertype`, not `$declared`"))
    keywords = map(options) do option
        Meta.isexpr(option, :(=), 2) && option.args[1] in (:large, :haspointers) ||
            throw(ArgumentError("expected `large = ...` or `haspointers = ...`, not `$option`"))
        Expr(:kw, option.args...)
    end
    definition = :(const $name = $new_foreign_type($(QuoteNode(name)), $__module__, $supertype, $library, $mark, $sweep;
                                                   $(keywords...)))
    if is_supported() || ccall(:jl_generating_output, Cint, ()) == 0
        return esc(:(Base.@__doc__ $definition))
    end
    # A submodule's `__init__` runs before its parent's, and does not conflict with the user's own.
    reinit = gensym(name)
    return esc(Expr(:toplevel, definition,
                    :($reinit() = $reinit_foreign_type($name, $library, $mark, $sweep)),
                    :(module $(gensym(name))
                      __init__() = $__module__.$reinit()
                      end),
                    :(Base.@__doc__ $name)))
end

"""
One row of [`foreign_types`](@ref): the `type`, its qualified `name`, `haspointers` and `large`, where its
`mark` and `sweep` callbacks are (`nothing` for none), and the `origin` of those: `:declaration`, `:image`
or `:reinit`.
"""
struct ForeignTypeInfo
    type::DataType
    name::String
    haspointers::Bool
    large::Bool
    mark::Union{Nothing,String}
    sweep::Union{Nothing,String}
    origin::Symbol
end

# jlsd_type_info_t
struct RawTypeInfo
    type::Ptr{Cvoid}
    name::Cstring
    mark::Cstring
    sweep::Cstring
    origin::Cint
    haspointers::Bool
    large::Bool
end

function ForeignTypeInfo(raw::RawTypeInfo)
    to_string(text::Cstring) = text == C_NULL ? nothing : unsafe_string(text)
    return ForeignTypeInfo(unsafe_pointer_to_objref(raw.type), unsafe_string(raw.name), raw.haspointers, raw.large,
                           to_string(raw.mark), to_string(raw.sweep), (:declaration, :image, :reinit)[raw.origin + 1])
end

function Base.show(io::IO, info::ForeignTypeInfo)
    print(io, info.name, " (", info.large ? "large" : "small", info.haspointers ? ", pointers" : "", ", bound by ", info.origin,
          "): mark ", something(info.mark, "none"), "; sweep ", something(info.sweep, "none"))
end

"""
    foreign_types() -> Vector{ForeignTypeInfo}

The foreign types of this process, oldest first, each with where its callbacks are.
"""
function foreign_types()::Vector{ForeignTypeInfo}
    types = ForeignTypeInfo[]
    @freeing jlsd_type_list_free list begin
        @checked jlsd_list_types(list::Ref{Ptr{Cvoid}})
        while (raw = @native jlsd_type_list_get(list[]::Ptr{Cvoid}, length(types)::Csize_t)::Ptr{RawTypeInfo}) != C_NULL
            push!(types, ForeignTypeInfo(unsafe_load(raw)))
        end
    end
    return types
end
