# Keeping and auditing the code of non-native compilers.

export audit, overlay_table!, retain

"""
    overlay_table!(owner, table::Union{Core.MethodTable,Nothing}) -> table

Declare that the calls in `owner`'s code resolve in `table` before the global method table, or with `nothing` in
the global one alone. Owners compare with `===`. The call can be repeated, and the last one holds.

A package that calls this while it is precompiled repeats the call whenever it loads. Without it, an owner's
code is dropped as soon as any overlay table gains a method for one of its calls. Needs Julia 1.12.
"""
function overlay_table!(@nospecialize(owner), @nospecialize(table))
    @checked jlsd_set_overlay_table(owner::Any, table::Any)
    return table
end

"""
    retain(ci::Core.CodeInstance) -> ci

Keep `ci` in the image that is being built, and have it in its method's cache after loading for as long as
it is valid. Instances that a compiler has cached are kept without this, but dropped silently if they cannot
be saved. If `ci` cannot be, precompilation fails with the reason.

Outside precompilation, this only checks that `ci` is valid. Needs Julia 1.12.
"""
function retain(@nospecialize(ci))
    @checked jlsd_retain(ci::Any)
    return ci
end

"""
    Finding

What [`audit`](@ref) reports: the code instance `caller` has the range `caller_worlds`, but depends on `subject`,
which is valid only in `subject_worlds`. The `kind` is `:edge` or `:invoke` if the subject is a `CodeInstance`,
`:global` if it is a `GlobalRef`, `:lookup` if it is a signature, and `:payload` if it is an object that stores
a world range, such as a `CodeInfo`.
"""
struct Finding
    kind::Symbol
    caller::Core.CodeInstance
    subject::Any
    caller_worlds::UnitRange{UInt}
    subject_worlds::UnitRange{UInt}
    message::String
end

Base.show(io::IO, finding::Finding) = print(io, finding.message)

# `jlsd_finding_t`
struct RawFinding
    caller::Ptr{Cvoid}
    subject::Ptr{Cvoid}
    caller_worlds::NTuple{2,Csize_t}
    subject_worlds::NTuple{2,Csize_t}
    message::Cstring
    reliance::Cint
end

function Finding(raw::RawFinding)
    kind = (:edge, :invoke, :global, :lookup, :payload)[raw.reliance + 1]
    return Finding(kind, unsafe_pointer_to_objref(raw.caller), unsafe_pointer_to_objref(raw.subject),
                   UnitRange(raw.caller_worlds...), UnitRange(raw.subject_worlds...), unsafe_string(raw.message))
end

"""
    audit(mod::Module) -> Vector{Finding}

Find the code instances whose edges, `:invoke` targets, globals or stored world ranges contradict their own
range. The result is empty if there are none. It throws a `ShimError` if a concurrent definition may have caused
a finding.

This examines the code of every owner for the methods of `mod` and its submodules. For a package, it also
examines the code that its image holds for other modules' methods. Needs Julia 1.12.
"""
function audit(@nospecialize(mod))::Vector{Finding}
    findings = Finding[]
    @freeing jlsd_finding_list_free list begin
        @checked jlsd_audit(mod::Any, list::Ptr{Ptr{Cvoid}})
        while (raw = @native jlsd_finding_list_get(list[]::Ptr{Cvoid}, length(findings)::Csize_t)::Ptr{RawFinding}) != C_NULL
            push!(findings, Finding(unsafe_load(raw)))
        end
    end
    return findings
end
