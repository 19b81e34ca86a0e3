# Calling GAP, and converting arguments and results.

"""
    GapError(message)

An error in GAP, with the message that GAP printed.
"""
struct GapError <: Exception
    message::String
end

Base.showerror(io::IO, error::GapError) = print(io, "GapError: ", error.message)

# A GAP object as C sees it: null, an immediate, or the address of a `GapObj`. GAP scans the stack for those.
const Obj = Ptr{Cvoid}

"The result of a call."
const Result = Union{Int,Bool,GapObj,Nothing}

"An argument of a call."
const Argument = Union{Int,Bool,Float64,String,GapObj}

get_gap_true()::Obj = unsafe_load(cglobal((:GAP_True, libgap), Obj))
get_gap_false()::Obj = unsafe_load(cglobal((:GAP_False, libgap), Obj))

to_gap(value::GapObj)::Obj = @ccall jl_value_ptr(value::Any)::Obj
to_gap(value::Bool)::Obj = value ? get_gap_true() : get_gap_false()
to_gap(value::Int)::Obj = @ccall libgap.GAP_NewObjIntFromInt(value::Int)::Obj
to_gap(value::Float64)::Obj = @ccall libgap.GAP_NewMacFloat(value::Float64)::Obj
to_gap(value::String)::Obj = @ccall libgap.GAP_MakeStringWithLen(value::Ptr{UInt8}, sizeof(value)::UInt)::Obj

function from_gap(obj::Obj)::Result
    obj == C_NULL && return nothing
    isodd(UInt(obj)) && return reinterpret(Int, obj) >> 2
    obj in (get_gap_true(), get_gap_false()) && return obj == get_gap_true()
    return unsafe_pointer_to_objref(obj)::GapObj
end

get_element(list::Obj, index::Int)::Obj = @ccall libgap.GAP_ElmList(list::Obj, index::UInt)::Obj

function convert_string(string::Obj)::String
    root = from_gap(string)
    return GC.@preserve root unsafe_string(@ccall(libgap.GAP_CSTR_STRING(string::Obj)::Ptr{UInt8}),
                                           @ccall(libgap.GAP_LenString(string::Obj)::UInt))
end

# Whether the call succeeded, and its result. No GAP error jumps over a Julia frame.
function try_call_global(name::String, arguments::Argument...)::Tuple{Bool,Obj}
    list = from_gap(@ccall libgap.GAP_NewPlist(length(arguments)::Int)::Obj)
    for (index, argument) in enumerate(arguments)
        GC.@preserve argument @ccall libgap.GAP_AssList(list::Any, index::UInt, to_gap(argument)::Obj)::Cvoid
    end
    callee = @ccall libgap.GAP_ValueGlobalVariable(name::Cstring)::Obj
    call_result = @ccall libgap.CALL_WITH_CATCH(callee::Obj, list::Any)::Obj
    return get_element(call_result, 1) == get_gap_true(), get_element(call_result, 2)
end

function call_global(name::String, arguments::Argument...)::Result
    succeeded, obj = try_call_global(name, arguments...)
    result = from_gap(obj)
    messages = convert_string(last(try_call_global("GAPLITE_TakeErrors")))
    succeeded || throw(GapError(chopprefix(strip(messages), "Error, ")))
    isempty(messages) || print(stderr, messages)
    return result
end

"""
    gap_call(name, arguments...) -> Union{Int,Bool,GapObj,Nothing}

Call GAP's global function `name`. An argument is an `Int`, `Bool`, `Float64`, `String` or `GapObj`. A GAP error
is thrown as a `GapError`.
"""
function gap_call(name::String, arguments::Argument...)::Result
    with_gap_lock() do
        start_gap()
        call_global("GAPLITE_Call", name, arguments...)
    end
end

"""
    gap_eval(code) -> Union{Int,Bool,GapObj,Nothing}

Evaluate one GAP expression, given without a semicolon. The result is never viewed or printed.
"""
gap_eval(code::AbstractString)::Result = gap_call("GAPLITE_Eval", String(code))

"""
    gap_assign(name, value)

Assign `value` to GAP's global variable `name`.
"""
gap_assign(name::Union{AbstractString,Symbol}, value::Argument)::Nothing = gap_call("GAPLITE_Assign", String(name), value)

Base.show(io::IO, obj::GapObj) = print(io, "GAP: ", convert_string(to_gap(gap_call("GAPLITE_View", obj))))
