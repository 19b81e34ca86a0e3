# Serializes, deserializes and copies a graph in which foreign and Julia objects are nested.
#
# The library handles the foreign objects, and asks for each Julia object that those refer to in depth-first order.
# Julia handles that object, and calls the library again for the foreign objects that it holds.

# The first two fields match `jlsd_session_owner_t`.
mutable struct Session
    saver::Ptr{Cvoid}
    loader::Ptr{Cvoid}
    # Whether the library keeps the segments, for a file. It then owns the saver or loader too.
    const in_file::Bool
    # Whether the file has a format with batches. A stream has a version for each segment.
    const is_batched::Bool
    batch_depth::Int
    const deferred_batches::Vector{Any}
end

Session(saver::Ptr{Cvoid}, loader::Ptr{Cvoid}, in_file::Bool, is_batched::Bool = false) =
    Session(saver, loader, in_file, is_batched, 0, Any[])
Session() = @finalized_by jlsd_session_finalize Session(C_NULL, C_NULL, false)

# A serializer's or `deepcopy`'s table of objects holds the session under this key, so both have the same lifetime.
mutable struct SessionKey end
const SESSION = SessionKey()

get_session(table::IdDict)::Session = get!(Session, table, SESSION)

function get_saver(session::Session)::Ptr{Cvoid}
    GC.@preserve session session.saver == C_NULL && @checked jlsd_saver_new(pointer_from_objref(session)::Ptr{Cvoid})
    return session.saver
end

function get_loader(session::Session)::Ptr{Cvoid}
    field = pointer_from_objref(session) + fieldoffset(Session, 2)
    GC.@preserve session session.loader == C_NULL && @checked jlsd_loader_new(field::Ptr{Cvoid})
    return session.loader
end

# jlsd_segment_t
struct Segment
    bytes::Ptr{UInt8}
    length::Csize_t
    depth::Csize_t
end

# jlsd_ticket_t
struct SegmentHandle
    id::Csize_t
    externals::Csize_t
    depth::Csize_t
end

# `objects` is an `Array` or a `Memory` of references.
get_elements(@nospecialize(objects::DenseArray))::Ptr{Cvoid} =
    objects isa Array ? ccall(:jl_array_ptr, Ptr{Cvoid}, (Any,), objects) : getfield(objects, :ptr)

const MIN_FREE_STACK_SIZE = 2 << 20
const NEW_STACK_SIZE = 16 << 20

# Calls `f(a, b)`. A long chain of alternating foreign and Julia objects would overflow the stack, so it continues in
# a new task, unless the current task holds a lock: the new one could deadlock on it.
function call_with_stack(f::F, depth::Csize_t, @nospecialize(a), @nospecialize(b)) where {F}
    has_stack = depth == 0 || (@native jlsd_get_free_stack_size()::Csize_t) >= MIN_FREE_STACK_SIZE
    (has_stack || ccall(:jl_gc_get_finalizers_inhibited, Cint, (Ptr{Cvoid},), C_NULL) != 0) && return f(a, b)
    return Base.invokelatest(call_in_new_task, f, a, b)
end

function call_in_new_task(f, a, b)
    @nospecialize
    task, was_sticky = Task(() -> f(a, b), NEW_STACK_SIZE), current_task().sticky
    task.storage = task_local_storage()
    try
        return fetch(schedule(task))
    catch exception
        throw(exception isa TaskFailedException ? task.result : exception)
    finally
        current_task().sticky = was_sticky
    end
end

function assign_elements!(@nospecialize(destination::DenseArray), objects::Vector{Any}, indices::UnitRange{Int})::Nothing
    last(indices) <= min(length(destination), length(objects)) ||
        throw(ShimError("corrupt graph: the indices $indices are out of range", :corrupt))
    for index in indices
        isassigned(objects, index) && (destination[index] = objects[index])
    end
    return
end

# Restores the open segment at `depth`, whose roots go into `objects`. `restore(request, context)` makes each Julia
# object that it needs. An array for the roots is filled as they become ready, since a cycle may lead to it.
function restore_segment!(restore::F, context, session::Session, depth::Csize_t, objects::Vector{Any},
                          @nospecialize(destination::Union{Nothing,DenseArray}))::Vector{Any} where {F}
    supplied, request, assigned_count = Ref{Any}(), Ref(C_NULL), 0
    copies = context isa IdDict ? pointer_from_objref(context) : C_NULL
    GC.@preserve session context supplied while true
        @checked jlsd_loader_next(session.loader::Ptr{Cvoid}, depth::Csize_t,
                                  unsafe_load(Ptr{Ptr{Cvoid}}(pointer_from_objref(supplied)))::Ptr{Cvoid}, objects::Any,
                                  copies::Ptr{Cvoid}, request::Ref{Ptr{Cvoid}})
        request[] == C_NULL && break
        if destination !== nothing && assigned_count < length(objects)
            assign_elements!(destination, objects, assigned_count+1:length(objects))
            assigned_count = length(objects)
        end
        supplied[] = call_with_stack(restore, depth, unsafe_pointer_to_objref(request[]), context)
    end
    destination === nothing || assign_elements!(destination, objects, 1:max(length(objects), length(destination)))
    return objects
end

const Serializer = Serialization.AbstractSerializer
# Precedes each segment in a stream of `Serialization`, as the version of the segment's format.
const SEGMENT_VERSION = 0x02
const BATCHED_SEGMENT_VERSION = 0x01
# Replaces the version if the sender could not save the objects.
const SAVE_FAILED_TAG = 0xff

function serialize_externals(s::Serializer, session::Session, depth::Csize_t)::Nothing
    external = Ref(C_NULL)
    GC.@preserve session while true
        @checked jlsd_saver_next(session.saver::Ptr{Cvoid}, depth::Csize_t, external::Ref{Ptr{Cvoid}})
        external[] == C_NULL && return
        call_with_stack(Serialization.serialize, depth, s, unsafe_pointer_to_objref(external[]))
    end
end

# In the formats with batches, the batch of a segment at this depth follows those of the segments before it.
const MAX_BATCH_DEPTH = 16

function deserialize_batch(s::Serializer, session::Session, handle::SegmentHandle)::Nothing
    worklist = push!(session.deferred_batches, handle)
    session.batch_depth < MAX_BATCH_DEPTH || return
    session.batch_depth += 1
    first = next = length(worklist)
    while next <= length(worklist)
        handle = worklist[next]::SegmentHandle
        externals = Any[Serialization.deserialize(s) for _ in 1:handle.externals]
        GC.@preserve session @checked jlsd_loader_supply(session.loader::Ptr{Cvoid}, handle.id::Csize_t, externals::Any)
        next += 1
    end
    resize!(worklist, first - 1)
    session.batch_depth -= 1
    return
end

deserialize_next(::Any, s::Serializer) = Serialization.deserialize(s)

function deserialize_externals(s::Serializer, session::Session, handle::SegmentHandle, is_batched::Bool, objects::Vector{Any},
                               @nospecialize(destination::Union{Nothing,Array}))::Vector{Any}
    is_batched && handle.externals > 0 && Base.invokelatest(deserialize_batch, s, session, handle)
    return restore_segment!(deserialize_next, s, session, handle.depth, objects, destination)
end

# Distributed sends what was serialized before an error too. Its receiver recovers only if that fails to deserialize
# and ends with `MSG_BOUNDARY`.
function end_message(s::Serializer)::Nothing
    owner = parentmodule(typeof(s))
    isdefined(owner, :MSG_BOUNDARY) && write(s.io, SAVE_FAILED_TAG, getglobal(owner, :MSG_BOUNDARY))
    return
end

function save_segment(s::Serializer, session::Session, @nospecialize(objects::Array))::Segment
    segment = Ref{Segment}()
    try
        GC.@preserve session objects @checked jlsd_saver_add(
            get_saver(session)::Ptr{Cvoid}, get_elements(objects)::Ptr{Cvoid}, length(objects)::Csize_t,
            HasOwnSerialize{typeof(s)}()::Any, segment::Ref{Segment})
    catch
        end_message(s)
        rethrow()
    end
    return segment[]
end

function serialize_foreign(s::Serializer, @nospecialize(objects::Array))::Nothing
    session = get_session(s.table)
    segment = save_segment(s, session, objects)
    if !session.in_file
        write(s.io, SEGMENT_VERSION, segment.length)
        GC.@preserve session unsafe_write(s.io, segment.bytes, segment.length)
    end
    return serialize_externals(s, session, segment.depth)
end

function deserialize_foreign(s::Serializer, @nospecialize(destination::Union{Nothing,Array}))::Vector{Any}
    session, handle = get_session(s.table), Ref{SegmentHandle}()
    bytes, is_batched = if session.in_file
        UInt8[], session.is_batched
    else
        version = read(s.io, UInt8)
        version == SAVE_FAILED_TAG && throw(ShimError("the sender could not save a foreign object", :not_serializable))
        version <= SEGMENT_VERSION || throw(ShimError("the stream's foreign objects have format version $version, which is newer than this library", :newer_format))
        read!(s.io, Vector{UInt8}(undef, read(s.io, Csize_t))), version == BATCHED_SEGMENT_VERSION
    end
    GC.@preserve session @checked jlsd_loader_open(get_loader(session)::Ptr{Cvoid}, bytes::Ptr{UInt8}, length(bytes)::Csize_t,
                                                   is_batched::Bool, handle::Ref{SegmentHandle})
    return deserialize_externals(s, session, handle[], is_batched, Any[], destination)
end

copy_external(@nospecialize(original), copies::IdDict) = Base.deepcopy_internal(original, copies)::typeof(original)

function copy_foreign(@nospecialize(objects::DenseArray), copies::IdDict, @nospecialize(destination::Union{Nothing,DenseArray}))::Vector{Any}
    session, depth = get_session(copies), Ref{Csize_t}()
    GC.@preserve session objects @checked jlsd_loader_copy(
        get_loader(session)::Ptr{Cvoid}, get_elements(objects)::Ptr{Cvoid}, length(objects)::Csize_t, has_own_deepcopy::Any,
        copies::Any, depth::Ref{Csize_t})
    return restore_segment!(copy_external, copies, session, depth[], Any[], destination)
end

# The library calls these two for the Julia objects of a file, whose first segment it has opened.

function write_externals(saver::Ptr{Cvoid})::String
    s = Serialization.Serializer(IOBuffer())
    Serialization.writeheader(s)
    s.table[SESSION] = session = Session(saver, C_NULL, true)
    serialize_externals(s, session, Csize_t(0))
    return String(take!(s.io))
end

function read_externals(loader::Ptr{Cvoid}, roots::Vector{Any}, is_batched::Bool, external_count::Int, bytes::Ptr{Cvoid},
                        length::Int)::Nothing
    s = Serialization.Serializer(IOBuffer(unsafe_wrap(Array, Ptr{UInt8}(bytes), length)))
    s.table[SESSION] = session = Session(C_NULL, loader, true, is_batched)
    deserialize_externals(s, session, SegmentHandle(0, external_count, 0), is_batched, roots, nothing)
    return
end
