# Starting GAP, once in a process.

# GAP keeps pointers to its arguments. A saved pointer loads as null, so this also says whether GAP has started.
const ARGUMENTS = Ref{Ptr{Cstring}}(C_NULL)

const SETUP_FILE = joinpath(@__DIR__, "setup.g")
include_dependency(SETUP_FILE)

const SIGCHLD = 17

# GAP installs a handler that would reap Julia's child processes.
function with_sigchld_handler_preserved(f::Function)::Nothing
    action = zeros(UInt8, 256)
    @ccall sigaction(SIGCHLD::Cint, C_NULL::Ptr{Cvoid}, action::Ptr{UInt8})::Cint
    f()
    @ccall sigaction(SIGCHLD::Cint, action::Ptr{UInt8}, C_NULL::Ptr{Cvoid})::Cint
    return
end

function initialize_gap()::Nothing
    install_callback_lock()
    # Kernel extensions take GAP's symbols from the global scope.
    Libdl.dlopen(libgap, Libdl.RTLD_LAZY | Libdl.RTLD_GLOBAL)
    arguments = ["gap", "-l", joinpath(GAP_HOME, "source"), "-A", "-r", "-q", "-T", "--norepl", SETUP_FILE]
    ARGUMENTS[] = Libc.calloc(length(arguments) + 1, sizeof(Cstring))
    for (i, argument) in enumerate(arguments)
        unsafe_store!(ARGUMENTS[], @ccall(strdup(argument::Cstring)::Cstring), i)
    end
    @ccall libgap.GAP_InitJuliaMemoryInterface(GapLite::Module, C_NULL::Ptr{Cvoid})::Cvoid
    with_sigchld_handler_preserved() do
        @ccall libgap.GAP_Initialize(length(arguments)::Cint, ARGUMENTS[]::Ptr{Cstring}, C_NULL::Ptr{Cvoid},
                                     C_NULL::Ptr{Cvoid}, 0::Cint)::Cvoid
    end
    call_global("GAPLITE_LoadStaticData", GAP_PACKAGE)
    return
end

# Every call starts here, because no `__init__` runs in a process that builds a system image. The kernel extension
# calls it too, by this name, if such a process loads a file first.
start_gap()::Nothing = @lock LOCK (ARGUMENTS[] == C_NULL ? initialize_gap() : nothing)
