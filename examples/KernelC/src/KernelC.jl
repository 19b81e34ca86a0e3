"""
Compiles Julia functions of `Float64`, `Int64` and `Bool` to C, as a GPU compiler would to a kernel.

A package that calls [`to_c`](@ref) while it is precompiled keeps the inferred code and the C text. The call
of `overlay_table!` below is all that this takes.
"""
module KernelC

using Base.Experimental: @MethodTable, @overlay
using Core: CodeInstance
using StaticDataShim

export to_c

const Compiler = Base.Compiler

# The target has a math library, but neither exceptions nor a heap.
@MethodTable TARGET
@overlay TARGET Base.sqrt(x::Float64) = ccall(:sqrt, Float64, (Float64,), x)
@overlay TARGET Base.sin(x::Float64) = ccall(:sin, Float64, (Float64,), x)
@overlay TARGET Base.exp(x::Float64) = ccall(:exp, Float64, (Float64,), x)

struct Owner end
overlay_table!(Owner(), TARGET)

"The C for one instance, once it has been asked for. It lives among the instance's analysis results."
mutable struct Output
    definition::Union{Nothing,String}
    const callees::Vector{CodeInstance}
end

struct Interpreter <: Compiler.AbstractInterpreter
    world::UInt
    local_results::Vector{Compiler.InferenceResult}
end

Compiler.cache_owner(::Interpreter) = Owner()
Compiler.method_table(interpreter::Interpreter) = Compiler.OverlayMethodTable(interpreter.world, TARGET)
Compiler.get_inference_world(interpreter::Interpreter) = interpreter.world
Compiler.get_inference_cache(interpreter::Interpreter) = interpreter.local_results
Compiler.InferenceParams(::Interpreter) = Compiler.InferenceParams()
Compiler.OptimizationParams(::Interpreter) = Compiler.OptimizationParams()
Compiler.may_discard_trees(::Interpreter) = false

function Compiler.transform_result_for_cache(::Interpreter, result::Compiler.InferenceResult)
    Compiler.stack_analysis_result!(result, Output(nothing, CodeInstance[]))
    return result.src
end

include("emit.jl")

"How many functions this process has translated, rather than found translated."
const TRANSLATED = Ref(0)

function output(ci::CodeInstance)::Output
    found = Compiler.traverse_analysis_results(result -> result isa Output ? result : nothing, ci)
    # Julia keeps no code for a function that only returns a constant.
    found === nothing && return Output("$(prototype(ci)) { return $(literal(ci.rettype_const)); }\n", [])
    if found.definition === nothing
        found.definition = definition(ci, found.callees)
        TRANSLATED[] += 1
    end
    return found
end

"""
    to_c(f, types; name = nameof(f)) -> String

A C file that defines the function `name`, which does what `f` does for arguments of those types.
"""
function to_c(@nospecialize(f), @nospecialize(types); name::Symbol = nameof(f))::String
    interpreter = Interpreter(Base.get_world_counter(), Compiler.InferenceResult[])
    match, _ = Compiler.findsup(Base.signature_type(f, types), Compiler.method_table(interpreter))
    match === nothing && throw(ArgumentError("$f has no method for $types"))
    entry = Compiler.typeinf_ext(interpreter, Compiler.specialize_method(match), Compiler.SOURCE_MODE_NOT_REQUIRED)
    needed, definitions = CodeInstance[entry], String[]
    for ci in needed
        (; definition, callees) = output(ci)
        push!(definitions, definition)
        union!(needed, callees)
    end
    return """
        #include <math.h>
        #include <stdbool.h>
        #include <stdint.h>
        #include <string.h>
        #define $(c_name(entry)) $name
        $(join(prototype(ci) * ";\n" for ci in needed))
        $(join(definitions, '\n'))"""
end

# Compiles the compiler here, rather than in each package that uses it.
warm_up(x) = x > 1 ? sqrt(x) * warm_up(x / 2) : 1.0
if Base.generating_output()
    to_c(warm_up, (Float64,))
    TRANSLATED[] = 0
end

end
