# From optimised Julia code to C, a statement at a time.

const TYPES = IdDict{Any,String}(Float64 => "double", Int64 => "int64_t", Bool => "bool")

# `A` and `B` are placeholders for the operands. Julia's integers wrap around, as only C's unsigned ones do.
const OPERATIONS = let I = Core.Intrinsics
    IdDict{Any,String}(
        I.add_float => "A + B", I.sub_float => "A - B", I.mul_float => "A * B", I.div_float => "A / B",
        I.neg_float => "-A", I.abs_float => "fabs(A)", I.sitofp => "(double)B",
        I.lt_float => "A < B", I.le_float => "A <= B", I.eq_float => "A == B", I.ne_float => "A != B",
        I.add_int => "(uint64_t)A + B", I.sub_int => "(uint64_t)A - B", I.mul_int => "(uint64_t)A * B",
        I.slt_int => "A < B", I.sle_int => "A <= B", I.and_int => "A & B", I.or_int => "A | B",
        (===) => "!memcmp(&(__typeof__(A)){A}, &(__typeof__(B)){B}, sizeof(A))")
end

unsupported(@nospecialize(what)) = throw(ArgumentError("KernelC cannot compile $what"))

c_type(@nospecialize(type))::String = get(() -> unsupported("a value of type $type"), TYPES, Compiler.widenconst(type))
parameters(ci::CodeInstance) = ci.def.specTypes.parameters[2:end]

# The same in every process, because saved C text refers to it.
c_name(ci::CodeInstance)::String =
    replace(join([ci.def.def.module, ci.def.def.name, parameters(ci)...], '_'), r"\W" => c -> "_$(Int(only(c)))_")

function prototype(ci::CodeInstance)::String
    list = join(("$(c_type(type)) a$(n + 1)" for (n, type) in enumerate(parameters(ci))), ", ")
    return "$(c_type(ci.rettype)) $(c_name(ci))($(isempty(list) ? "void" : list))"
end

literal(value::Bool) = "((bool)$value)"
literal(value::Int64) = "((int64_t)$(unsigned(value))u)"
literal(value::Float64) = "($(replace(repr(value), "Inf" => "INFINITY", "NaN" => "NAN")))"
literal(@nospecialize(value)) = unsupported("the constant $value")

function constant(@nospecialize(operand))
    operand isa QuoteNode && return operand.value
    operand isa GlobalRef || return operand
    return isconst(operand) ? invokelatest(getglobal, operand.mod, operand.name) : unsupported("the variable $operand")
end

operand(value::Core.SSAValue) = "v$(value.id)"
operand(value::Core.Argument) = "a$(value.n)"
operand(@nospecialize(value)) = literal(constant(value))
operands(values::Vector{Any}) = join(map(operand, values), ", ")

function operation(statement::Expr, @nospecialize(type))::String
    f, arguments = constant(statement.args[1]), statement.args[2:end]
    template = f === Core.Intrinsics.not_int ? (type === Bool ? "!A" : "~A") : get(() -> unsupported(statement), OPERATIONS, f)
    return replace(template, r"[AB]" => letter -> operand(arguments[letter == "A" ? 1 : 2]))
end

function value(@nospecialize(statement), index::Int, @nospecialize(type), callees::Vector{CodeInstance})::String
    statement isa Core.PhiNode && return "next$index"
    statement isa Core.PiNode && return operand(statement.val)
    statement isa Expr || return operand(statement)
    statement.head === :call && return operation(statement, type)
    statement.head === :foreigncall && return "$(constant(statement.args[1]))($(operands(statement.args[6:5+length(statement.args[3])])))"
    statement.head === :invoke && statement.args[1] isa CodeInstance || unsupported(statement)
    push!(callees, statement.args[1])
    return "$(c_name(statement.args[1]))($(operands(statement.args[3:end])))"
end

function definition(ci::CodeInstance, callees::Vector{CodeInstance})::String
    source = ci.inferred isa String ? Base._uncompressed_ir(ci, ci.inferred) : ci.inferred
    variables, lines = String[], String[]
    # For each statement, the assignments to the phi nodes of its successors.
    phi_moves = fill("", length(source.code))
    for (index, phi) in enumerate(source.code)
        phi isa Core.PhiNode || continue
        push!(variables, "$(c_type(source.ssavaluetypes[index])) next$index;")
        for (n, from) in enumerate(phi.edges)
            isassigned(phi.values, n) && (phi_moves[from] *= "next$index = $(operand(phi.values[n])); ")
        end
    end
    for (index, statement) in enumerate(source.code)
        type = Compiler.widenconst(source.ssavaluetypes[index])
        line = if statement isa Core.GotoNode
            "$(phi_moves[index])goto s$(statement.label);"
        elseif statement isa Core.GotoIfNot
            "$(phi_moves[index])if (!$(operand(statement.cond))) goto s$(statement.dest);"
        elseif statement isa Core.ReturnNode
            isdefined(statement, :val) ? "return $(operand(statement.val));" : "__builtin_unreachable();"
        elseif statement === nothing
            "$(phi_moves[index]);"
        else
            push!(variables, "$(c_type(type)) v$index;")
            "v$index = $(value(statement, index, type, callees)); $(phi_moves[index])"
        end
        push!(lines, "s$index: $line")
    end
    return "$(prototype(ci))\n{\n    $(join([variables; lines], "\n    "))\n}\n"
end
