# Mutual exclusion in GAP, which runs one task at a time: for calls, and for the callbacks that save and load objects.

const LOCK = ReentrantLock()

# The task that has last run, or is waiting to run, a save or load callback. 0 after a call has seen it.
const CALLBACK_TASK_ID = Threads.Atomic{UInt}(0)

const POLL_INTERVAL_SECONDS = 0.001
const MAX_DEFERRAL_COUNT = 25

# The fraction of the free memory that may be allocated while a callback waits for the lock.
const MAX_GARBAGE_FRACTION = Ref(0.25)

get_task_id()::UInt = UInt(pointer_from_objref(current_task()))

# `sleep` needs Julia's event loop, which does not run while the first thread is busy.
function sleep_without_timer(seconds::Float64)::Nothing
    Libc.systemsleep(seconds)
    GC.safepoint()
    yield()
    return
end

# A save or load takes the lock once for each object, with GC disabled throughout. If calls alternated with its
# callbacks, their garbage would pile up. So a call lets it go first, for a limited time.
function defer_to_callbacks()::Nothing
    for _ in 1:MAX_DEFERRAL_COUNT
        Threads.atomic_xchg!(CALLBACK_TASK_ID, UInt(0)) in (UInt(0), get_task_id()) && break
        sleep_without_timer(2POLL_INTERVAL_SECONDS)
    end
    return
end

"""
    with_gap_lock(f)

Call `f()` while no other task is in GAP, and return its result. `f` can call GAP, and save or load its objects.
"""
function with_gap_lock(f::F) where {F}
    LOCK.locked_by === current_task() || defer_to_callbacks()
    return @lock LOCK f()
end

# GC is disabled during this wait, so it fails before the garbage of a long call can exhaust the memory.
function wait_for_lock_in_callback()::Nothing
    start_bytes, max_bytes = Base.gc_bytes(), MAX_GARBAGE_FRACTION[] * Sys.free_memory()
    while !trylock(LOCK)
        CALLBACK_TASK_ID[] = get_task_id()
        allocated_bytes = Base.gc_bytes() - start_bytes
        allocated_bytes <= max_bytes || error(
            "another task is in GAP, and $allocated_bytes bytes were allocated with GC disabled while waiting for it: ",
            "save, load or copy inside `with_gap_lock`, which waits with GC enabled")
        sleep_without_timer(POLL_INTERVAL_SECONDS)
    end
    return
end

# The kernel extension runs each of its callbacks through this.
function run_callback_locked(callback::Ptr{Cvoid}, argument::Ptr{Cvoid})::Nothing
    trylock(LOCK) || wait_for_lock_in_callback()
    try
        @ccall $callback(argument::Ptr{Cvoid})::Cvoid
    finally
        CALLBACK_TASK_ID[] == get_task_id() || (CALLBACK_TASK_ID[] = get_task_id())
        unlock(LOCK)
    end
    return
end

function install_callback_lock()::Nothing
    wrapper = @cfunction(run_callback_locked, Cvoid, (Ptr{Cvoid}, Ptr{Cvoid}))
    return @ccall extension.StaticData_SetCallbackWrapper(wrapper::Ptr{Cvoid})::Cvoid
end
