# Running a unit's code: in Julia's JIT, or from an object file.

# `jlsd_callable_t`.
struct Callable
    direct::Ptr{Cvoid}
    boxed::Ptr{Cvoid}
    object::Ptr{Cvoid}
end

# `Direct` says whether `address` has C's convention, or else takes `object` and boxed arguments.
# Mutable, because only then does the image writer turn the address into a null pointer.
mutable struct BitcodeFunction{Result,Arguments<:Tuple,Direct} <: Function
    address::Ptr{Cvoid}
    const object::Any
end

@generated (f::BitcodeFunction{Result,Arguments,Direct})(arguments...) where {Result,Arguments,Direct} =
    build_call_expression(Result, Arguments.parameters, Direct, nfields(arguments))

@noinline throw_stale_function() = throw(ShimError("the function was compiled in another process: call bitcode_function again"))

get_ccall_type(@nospecialize(type))::Type = isbitstype(type) ? type : Any

function build_call_expression(@nospecialize(result), types::Core.SimpleVector, is_direct::Bool, count::Int)::Expr
    count == length(types) || return :(throw(MethodError(f, arguments)))
    values, passed = Any[], Any[]
    for index in 1:count
        push!(values, :(convert($(types[index]), arguments[$index])::$(types[index])))
        push!(passed, get_ccall_type(types[index]))
    end
    call = if is_direct
        :(ccall(f.address, $(get_ccall_type(result)), ($(passed...),), $(values...)))
    else
        :(ccall(f.address, Any, (Any, Ptr{Any}, UInt32), f.object, Any[$(values...)], $count))
    end
    return quote
        f.address == C_NULL && throw_stale_function()
        return $call::$result
    end
end

"""
    bitcode_function(unit, name, Result, Tuple{...}) -> Function

Compile the unit's function `name` into this process, and return a callable that converts its arguments to
those types. The types are checked against the function. The functions of one unit share its variables.

As with Julia's own code, the function and its constants live for the rest of the process.
"""
function bitcode_function(unit::BitcodeUnit, name::Union{AbstractString,Symbol}, @nospecialize(result::Type),
                          @nospecialize(arguments::Type))::Function
    found = Ref{Callable}()
    @checked jlsd_bitcode_function(unit::Ptr{Cvoid}, String(name)::Cstring, result::Any, arguments::Any, found::Ref{Callable})
    (; direct, boxed, object) = found[]
    direct == C_NULL || return BitcodeFunction{result,arguments,true}(direct, nothing)
    return BitcodeFunction{result,arguments,false}(boxed, unsafe_pointer_to_objref(object))
end

"""
    write_bitcode_object(path, unit)

Write the unit as a position-independent object file for this machine's processor, for the system linker. Its
slots are exported variables, which [`bind_bitcode_slots`](@ref) fills.
"""
function write_bitcode_object(path::AbstractString, unit::BitcodeUnit)::Nothing
    return @checked jlsd_bitcode_write_object(path::Cstring, unit::Ptr{Cvoid})
end

"""
    bind_bitcode_slots(library, unit)

Fill the slots of `library`, a handle of `dlopen`, which was linked from the unit's object file. Until then, a
function that uses a slot throws. The unit may have been saved and loaded since. Its objects then live for the
rest of the process.
"""
function bind_bitcode_slots(library::Ptr{Cvoid}, unit::BitcodeUnit)::Nothing
    return @checked jlsd_bitcode_bind(library::Ptr{Cvoid}, unit::Ptr{Cvoid})
end

# Precompiling the calls above too would save 50 ms of their first use, but add half a millisecond to every `using`.
precompile(build_call_expression, (Any, Core.SimpleVector, Bool, Int))
