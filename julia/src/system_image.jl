# Installs the library in a process that builds a system image, where Julia runs no `__init__`.

builds_system_image()::Bool = ccall(:jl_generating_output, Cint, ()) != 0 && Base.JLOptions().incremental == 0

# Loaded from source, we can install right away.
builds_system_image() && install()

# Loaded from a cache, none of our code runs. But Julia infers each `__init__` just before it writes the
# image, and inference runs generators. A builder on 1.10 must not run a cache's native code, though: that calls
# into the base image, whose code Julia has not loaded there.
if ccall(:jl_generating_output, Cint, ()) != 0 && !builds_system_image() &&
   (VERSION >= v"1.11" || Base.JLOptions().use_pkgimages == 0)
    @eval module LateInstall
    using ..StaticDataShim: builds_system_image, install

    abstract type AbstractTrigger end
    struct Trigger <: AbstractTrigger end

    @generated function Base.reset(::AbstractTrigger)
        builds_system_image() && install()
        return nothing
    end

    # Any other process only interprets the function, and never reaches the call. It is in a separate module, because
    # Julia does not infer the `__init__` of a module with this option.
    module Interpreted
    using ..LateInstall: Trigger
    Base.Experimental.@compiler_options compile = min
    const NEVER = Ref(false)
    start() = getfield(NEVER, :x) ? reset(Trigger()) : nothing
    end

    const __init__ = Interpreted.start

    # A method that `Main` adds to a function of `Base` is not saved with us. `__init__` is inferred with it
    # now, so that result is invalid on load, and the builder has to infer it again.
    # It names no global: Julia 1.12 fails to load the image if `Main` has since used that.
    Core.eval(Main, :(Base.reset(::$Trigger) = $nothing))
    end
end
