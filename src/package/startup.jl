# Evaluated into a system image by startup.rs, which then defines PATH and SONAME.
# It runs before Base.__init__, and the package StaticDataShim need not be in the image.
@eval module $(gensym("StaticDataShim"))

const RTLD_LAZY, RTLD_NOLOAD = Cint(1), Cint(4)

const NEXT_PHASE = Ref(0)

find_symbol(library::Ptr{Cvoid}, name::String) = ccall(:dlsym, Ptr{Cvoid}, (Ptr{Cvoid}, Ptr{UInt8}), library, name)

function __init__()
    phase = NEXT_PHASE[]
    NEXT_PHASE[] += 1
    library = ccall(:dlopen, Ptr{Cvoid}, (Ptr{UInt8}, Cint), SONAME, RTLD_LAZY | RTLD_NOLOAD)
    if library == C_NULL
        library = ccall(:dlopen, Ptr{Cvoid}, (Ptr{UInt8}, Cint), PATH, RTLD_LAZY)
    end
    if library == C_NULL
        # In a relocated image, StaticDataShim.__init__ locates the library before the next init phase.
        phase == 0 && return
        error("this system image holds foreign objects, and needs the library " * PATH)
    end
    error_handle = ccall(find_symbol(library, "jlsd_resume_system_image"), Ptr{Cvoid}, (Csize_t,), phase)
    error_handle == C_NULL && return
    error(unsafe_string(ccall(find_symbol(library, "jlsd_error_message"), Ptr{UInt8}, (Ptr{Cvoid},), error_handle)))
end

end
