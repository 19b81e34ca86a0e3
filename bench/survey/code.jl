# Keeping, loading, invalidating and auditing the code of a compiler with its own owner.

const CODE_PRELUDE = """
    push!(LOAD_PATH, $(repr(joinpath(ROOT, "tests", "fixtures", "code_cache", "compiler"))))
    using Probe, StaticDataShim
    is_kept(package) = Probe.cached(:device, package.top; table = Device.TABLE) !== nothing
    """

# A package whose `top` calls `count` functions through a tree of callers.
function write_kernels(name::String, count::Int)::String
    write_package("Device", """
        using StaticDataShim
        Base.Experimental.@MethodTable TABLE
        overlay_table!(:device, TABLE)
        const SCALE = 2
        @noinline scaled(x) = SCALE * x""")
    write_package(name, """
        using Device, Probe
        for i in 0:$count-1
            calls = [:(x = \$(Symbol(:f, j))(x)) for j in 10i+1:min(10i+10, $count-1)]
            @eval @noinline \$(Symbol(:f, i))(x) = (\$(calls...); Device.scaled(x) + \$i)
        end
        const top = f0
        Probe.infer(:device, top; table = Device.TABLE)""")
    return name
end

function code_case(program::Function, name::String, size::Int)
    case("cache-$name", size) do count
        packages, code = program(count)
        run(pipeline(julia(`-e "$CODE_PRELUDE using $(join(packages, ", "))"`); stderr = devnull))
        return "$CODE_PRELUDE using Device\n$code"
    end
end

# `P` is the package.
function kernels_case(name::String, size::Int, code::String)
    code_case(name, size) do count
        package = "Kernels$count"
        isfile(joinpath(PACKAGES, "$package.jl")) || write_kernels(package, count)
        return [package], replace(code, r"\bP\b" => package, r"\bCOUNT\b" => count)
    end
end

kernels_case("tiny-load", 1, "@measured Base.require(Main, :P); using P; @assert is_kept(P)")
kernels_case("load", 500, "@measured Base.require(Main, :P); using P; @assert is_kept(P)")
kernels_case("precompile", 500, "@measured Base.compilecache(Base.identify_package(\"P\")); using P; @assert is_kept(P)")
kernels_case("audit", 500, "using P; @assert isempty(@measured audit(P))")
kernels_case("overlay", 500, "using P; @measured @eval Base.Experimental.@overlay Device.TABLE Device.scaled(x) = x; @assert !is_kept(P)")
kernels_case("redefine", 500, "using P; @measured @eval Device const SCALE = 3; @assert !is_kept(P)")

code_case("many-packages", 4) do count
    packages = [write_kernels("Small$index", 30) for index in 1:count]
    names = join(packages, ", ")
    return packages, "@measured @eval using $names\n@assert all(is_kept, [$names])"
end

# A large module, as many times as the size says.
case(n -> "using StaticDataShim; @assert $n == @measured count(_ -> isempty(audit(Base)), 1:$n)", "cache-audit-base", 1)
