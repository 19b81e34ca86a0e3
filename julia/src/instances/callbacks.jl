# The writer and the reader that Julia save and load callbacks receive.

"""
The stream to which a `save` callback writes one instance. `write` appends to the instance's bytes; see also
[`write_reference`](@ref), [`write_immediate`](@ref), [`set_size!`](@ref) and [`refuse`](@ref).
"""
struct Writer <: IO
    handle::Ptr{Cvoid}
end

function Base.unsafe_write(writer::Writer, bytes::Ptr{UInt8}, count::UInt)
    @native jlsd_write_bytes(writer.handle::Ptr{Cvoid}, bytes::Ptr{UInt8}, count::Csize_t)::Cvoid
    return Int(count)
end

Base.write(writer::Writer, byte::UInt8) = unsafe_write(writer, Ref(byte), 1)

"""
    write_reference(writer, object; label = nothing)

Append a Julia or foreign object to the instance's words. `label`, such as `".next"`, names it in the paths
of error messages.
"""
function write_reference(writer::Writer, @nospecialize(object); label::Union{Nothing,AbstractString} = nothing)::Nothing
    label === nothing || @native jlsd_write_label(writer.handle::Ptr{Cvoid}, label::Cstring)::Cvoid
    @native jlsd_write_words(writer.handle::Ptr{Cvoid}, Ref{Any}(object)::Ptr{Any}, 1::Csize_t)::Cvoid
end

"""
    write_immediate(writer, word::UInt)

Append 0, or a word that has a bit of the type's `immediate_mask` set, to the instance's words.
"""
write_immediate(writer::Writer, word::UInt)::Nothing =
    @native jlsd_write_words(writer.handle::Ptr{Cvoid}, word::Ref{UInt}, 1::Csize_t)::Cvoid

"""
    set_size!(writer, bytes)

Set the size in `bytes` with which `allocate` creates this instance, if it differs from the description's `size`.
"""
set_size!(writer::Writer, bytes::Integer)::Nothing = @native jlsd_write_size(writer.handle::Ptr{Cvoid}, bytes::Csize_t)::Cvoid

"""
    refuse(writer, reason)

Refuse to save this instance. The error has its path and the reason.
"""
refuse(writer::Writer, reason::AbstractString)::Nothing = @native jlsd_refuse(writer.handle::Ptr{Cvoid}, reason::Cstring)::Cvoid

# jlsd_reader_t
struct RawReader
    type::Ptr{Cvoid}
    bytes::Ptr{UInt8}
    byte_count::Csize_t
    words::Ptr{UInt}
    word_count::Csize_t
    strings::Ptr{Cvoid}
    string_count::Csize_t
    version::UInt32
    is_refill::Bool
    is_existing::Bool
    needs_fix_up::Bool
    needs_sweep::Bool
end

"""
The stream of one instance, rewound for each load callback. `read` reads from its bytes, and
[`read_word`](@ref) from its `word_count` words. `version` is that of the description that saved it. It is valid
until the callback returns.
"""
struct Reader <: IO
    version::Int
    word_count::Int
    raw::RawReader
    mask::UInt
    # The number of bytes and of words read so far. A mutable reader would be allocated for each instance, and
    # would accumulate while GC is disabled.
    progress::Ptr{Int}
end

# Adds `count` to the byte offset (`index` 1) or the word offset (`index` 2), and returns the previous offset.
function advance_offset!(reader::Reader, index::Int, count::Int)::Int
    before = unsafe_load(reader.progress, index)
    unsafe_store!(reader.progress, before + count, index)
    return before
end

Base.bytesavailable(reader::Reader) = Int(reader.raw.byte_count) - unsafe_load(reader.progress)
Base.eof(reader::Reader) = bytesavailable(reader) == 0

function Base.unsafe_read(reader::Reader, destination::Ptr{UInt8}, count::UInt)
    count <= bytesavailable(reader) || throw(EOFError())
    unsafe_copyto!(destination, reader.raw.bytes + advance_offset!(reader, 1, Int(count)), count)
    return
end

Base.read(reader::Reader, ::Type{UInt8}) = eof(reader) ? throw(EOFError()) : unsafe_load(reader.raw.bytes + advance_offset!(reader, 1, 1))

"A word that is not a reference: 0, or an immediate. Its field is `word`."
struct Immediate
    word::UInt
end

"""
    read_word(reader)

The instance's next word: an object, or an [`Immediate`](@ref). Not in `allocate`, when no object exists yet.
"""
function read_word(reader::Reader)
    reader.raw.words == C_NULL && throw(ArgumentError("words cannot be read in `allocate`"))
    unsafe_load(reader.progress, 2) < reader.word_count || throw(EOFError())
    word = unsafe_load(reader.raw.words, advance_offset!(reader, 2, 1) + 1)
    return word == 0 || word & reader.mask != 0 ? Immediate(word) : unsafe_pointer_to_objref(Ptr{Cvoid}(word))
end

"""
    new_instance(T, bytes)

A zeroed instance of the foreign type `T`, as an `allocate` callback returns one.
"""
function new_instance(T::DataType, bytes::Integer)
    ccall(:jl_is_foreign_type, Cint, (Any,), T) == 1 || throw(ArgumentError("$T is not a foreign type"))
    # The GC uses the type's `large` flag to distinguish pool objects from big objects.
    max_pool_size, is_large = ccall(:jl_gc_max_internal_obj_size, Csize_t, ()), unsafe_load(Ptr{UInt32}(T.layout)) != 0
    is_large || bytes <= max_pool_size || throw(ArgumentError("$T is not declared large, so it cannot have $bytes bytes"))
    size = is_large ? max(Csize_t(bytes), max_pool_size + 1) : Csize_t(bytes)
    object = ccall(:jl_gc_alloc_typed, Any, (Ptr{Cvoid}, Csize_t, Any), Core.getptls(), size, T)
    GC.@preserve object ccall(:memset, Ptr{Cvoid}, (Ptr{Cvoid}, Cint, Csize_t), pointer_from_objref(object), 0, size)
    return object
end

# A callback as the library calls it. It is a struct, so that the provider's image can hold it.
struct Step{name,F}
    callback::F
    mask::UInt
end

(step::Step{:save})(handle::Ptr{Cvoid}, object) = (step.callback(Writer(handle), object); nothing)

function (step::Step{name})(handle::Ptr{Cvoid}, object) where {name}
    raw, progress = unsafe_load(Ptr{RawReader}(handle)), Ref((0, 0))
    GC.@preserve progress begin
        reader = Reader(raw.version, raw.word_count, raw, step.mask, pointer_from_objref(progress))
        name === :allocate && return step.callback(reader)
        result = step.callback(reader, object)
        return name === :fix_up && typeof(result) === typeof(object) ? result : object
    end
end
