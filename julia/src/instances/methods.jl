# `serialize` and `deepcopy` for foreign types. They share no supertype, so each type gets methods of its own.

# In a stream, these replace the type tag of an instance, or of an array of instances.
struct ForeignObject end
struct ForeignArray end

# The generated methods take a `Vararg` of this, so a provider's own are more specific. Unlike a union, that leaves
# Julia's method table indexed by the type.
struct Unused end

# The signature of a method that the provider has for a supertype, which the generated method must not shadow.
function find_inherited_signature(f, @nospecialize(T::DataType), signature)
    supertype(T) === Any && return nothing
    inherited = signature(supertype(T))
    return which(f, inherited) === which(f, signature(Any)) ? nothing : inherited
end

# Whether `f` has a method of the provider's for the foreign type `T`, or for a supertype.
has_own_method(f, @nospecialize(T::DataType), signature)::Bool =
    !(Tuple{typeof(f),signature(T).parameters...,Unused} <: which(f, signature(T)).sig) || find_inherited_signature(f, T, signature) !== nothing

struct HasOwnSerialize{S} end
(::HasOwnSerialize{S})(@nospecialize(T::DataType)) where {S} = has_own_method(Serialization.serialize, T, U -> Tuple{S,U})
has_own_deepcopy(@nospecialize(T::DataType))::Bool = has_own_method(Base.deepcopy_internal, T, U -> Tuple{U,IdDict{Any,Any}})

function serialize_instance(s::Serializer, @nospecialize(object))
    inherited = find_inherited_signature(Serialization.serialize, typeof(object), S -> Tuple{typeof(s),S})
    inherited === nothing || return invoke(Serialization.serialize, inherited, s, object)
    Serialization.serialize_type(s, ForeignObject)
    return serialize_foreign(s, Any[object])
end

Serialization.deserialize(s::Serializer, ::Type{ForeignObject}) = only(deserialize_foreign(s, nothing))

function copy_instance(@nospecialize(object), copies::IdDict)
    inherited = find_inherited_signature(Base.deepcopy_internal, typeof(object), S -> Tuple{S,typeof(copies)})
    return inherited === nothing ? only(copy_foreign(Any[object], copies, nothing)) : invoke(Base.deepcopy_internal, inherited, object, copies)
end

# An array goes to the library in one call, unless its elements have methods of the provider's.
function serialize_array(s::Serializer, @nospecialize(array::Array))
    HasOwnSerialize{typeof(s)}()(eltype(array)) && return invoke(Serialization.serialize, Tuple{Serializer,Array}, s, array)
    Serialization.serialize_cycle(s, array) && return
    Serialization.serialize_type(s, ForeignArray, true)
    Serialization.serialize(s, (eltype(array), size(array)))
    return serialize_foreign(s, array)
end

function Serialization.deserialize(s::Serializer, ::Type{ForeignArray})
    T, dimensions = Serialization.deserialize(s)
    array = Array{T}(undef, dimensions)
    Serialization.deserialize_cycle(s, array)
    deserialize_foreign(s, array)
    return array
end

# The container whose elements `deepcopy` copies. Arrays that share a `Memory` share its copy.
const Storage = isdefined(Core, :Memory) ? Core.Memory : Array

function copy_storage(@nospecialize(storage::Storage), copies::IdDict)
    has_own_deepcopy(eltype(storage)) && return invoke(Base.deepcopy_internal, Tuple{Storage,IdDict}, storage, copies)
    haskey(copies, storage) && return copies[storage]
    copies[storage] = copy = similar(storage)
    copy_foreign(storage, copies, copy)
    return copy
end

# The methods go into the type's image, if that is being written.
function add_methods(@nospecialize(T::DataType))::Nothing
    definitions = quote
        (::$(typeof(Serialization.serialize)))(s::$Serializer, x::$T, ::$Unused...) = $serialize_instance(s, x)
        (::$(typeof(Serialization.serialize)))(s::$Serializer, x::$(Array{T}), ::$Unused...) = $serialize_array(s, x)
        (::$(typeof(Base.deepcopy_internal)))(x::$T, copies::$IdDict, ::$Unused...) = $copy_instance(x, copies)
        (::$(typeof(Base.deepcopy_internal)))(x::$(Storage{T}), copies::$IdDict, ::$Unused...) = $copy_storage(x, copies)
    end
    try
        Core.eval(parentmodule(T), definitions)
    catch error
        error isa InterruptException && rethrow()
        # The module is another package's, and is closed for evaluation. Methods of `Main` are not saved in a package image.
        Core.eval(Main, definitions)
    end
    return
end

# `Serialization` takes a second to compile. In this package's image, that code would slow down every user's startup.
function precompile_serialization()::Nothing
    S = typeof(Serialization.Serializer(IOBuffer()))
    precompile(write_externals, (Ptr{Cvoid},))
    precompile(read_externals, (Ptr{Cvoid}, Vector{Any}, Bool, Int, Ptr{Cvoid}, Int))
    precompile(serialize_instance, (S, Any))
    precompile(serialize_array, (S, Array))
    precompile(Serialization.serialize, (S, Vector{Any}))
    precompile(Serialization.serialize, (S, Tuple{DataType,Tuple{Int}}))
    precompile(Serialization.deserialize, (S, Type{ForeignObject}))
    precompile(Serialization.deserialize, (S, Type{ForeignArray}))
    precompile(HasOwnSerialize{S}(), (DataType,))
    precompile(has_own_deepcopy, (DataType,))
    precompile(copy_instance, (Any, IdDict{Any,Any}))
    return
end

# The library calls this with each foreign type, and with nothing when the package that is being precompiled has
# described one of its own.
observe(@nospecialize(T::Union{DataType,Nothing}))::Nothing = T === nothing ? Base.invokelatest(precompile_serialization) : add_methods(T)

precompile(observe, (DataType,))
