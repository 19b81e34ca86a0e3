# Emitting, importing, linking, saving and running bitcode.

const LINK_PRELUDE = raw"""
    using StaticDataShim
    cd(mktempdir())
    holder(index) = "@slot$index = global ptr null\ndefine ptr @held$index() {\n %x = load ptr, ptr @slot$index\n ret ptr %x\n}\n"
    holding(indices, object, more = "") = import_bitcode(join(holder.(indices)) * more, ["slot$i" => object(i) for i in indices])
    name_of(index) = Symbol(:name, index)
    cell(index) = @eval const $(Symbol(:CELL, index)) = Ref($index)
    has(unit, count) = @assert length(bitcode_exports(unit)) == count && length(bitcode_bytes(unit)) > 0
    """

link_case(program::Function, name::String, size::Int) = case(count -> "$LINK_PRELUDE\n$(program(count))", "bitcode-$name", size)

# The first call of each sort in a process.
link_case(n -> "@assert length(@measured [emit_bitcode(abs, Tuple{Int}) for _ in 1:$n]) == $n", "first-emit", 1)

link_case("first-load-link-run", 1) do n
    directory = mkpath(joinpath(SCRATCH, "units$n"))
    run(julia(`-e "$LINK_PRELUDE foreach(i -> save_bitcode(\"$directory/\$i\", emit_bitcode(abs, Tuple{Int}; name = \"f\$i\")), 1:$n)"`))
    """units, paths = BitcodeUnit[], readdir("$directory"; join = true)
       @assert 2 == @measured begin
           for path in paths push!(units, load_bitcode(path)) end
           bitcode_function(link_bitcode(units), "f1", Int, Tuple{Int})(-2)
       end"""
end

# One huge module, with a slot for each function.
link_case(n -> "holding(1:1, name_of); has(@measured(holding(1:$n, name_of)), $n)", "huge-import", 5000)

link_case("huge-emit", 200) do n
    """calls = [:(x = \$(@eval @noinline \$(name_of(i))(x) = x + \$(Ref(i))[])(x)) for i in 1:$n]
       f = @eval x -> (\$(calls...); x)
       f(1); emit_bitcode(abs, Tuple{Int})
       @assert length(bitcode_slots(@measured emit_bitcode(f, Tuple{Int}))) >= $n"""
end

link_case("huge-save-load", 500) do n
    """unit = holding(1:$n, cell)
       @assert length(bitcode_slots(@measured (save_bitcode("huge", unit); load_bitcode("huge")))) == $n"""
end

link_case("huge-object-file", 300) do n
    """unit = holding(1:$n, name_of); @measured write_bitcode_object("huge.o", unit); @assert filesize("huge.o") > $n"""
end

# Definitions that several units have must be compared.
link_case("huge-twice", 500) do n
    """units = [holding(1:$n, name_of), holding(1:$n+1, name_of)]; has(@measured(link_bitcode(units)), $n + 1)"""
end

link_case("huge-and-its-pieces", 100) do n
    """units = [holding(1:$n, name_of); [holding(i:i, name_of) for i in 1:$n]]; has(@measured(link_bitcode(units)), $n)"""
end

# Many small units.
link_case(n -> "holding(1:1, name_of); @assert length(@measured [holding(i:i, name_of) for i in 1:$n]) == $n", "many-import", 300)

link_case("many-with-tables", 1000) do n
    raw"""more(i) = "@table$i = internal constant [1 x ptr] [ptr @held$i]\n@llvm.used = appending global [1 x ptr] [ptr @table$i]"
       """ * "units = [holding(i:i, name_of, more(i)) for i in 1:$n]; has(@measured(link_bitcode(units)), $n)"
end

link_case("many-defined-and-saved", 100) do n
    """saved(i) = save_bitcode("\$i", holding(i:i, cell)); saved(0)
       @measured foreach(saved, 1:$n)
       @assert only(bitcode_slots(load_bitcode("$n"))).second === CELL$n"""
end

link_case("many-run", 10) do n
    """unit = link_bitcode([holding(i:i, name_of) for i in 0:$n])
       held(i) = bitcode_function(unit, "held\$i", Any, Tuple{})(); held(0)
       @assert @measured(map(held, 1:$n)) == name_of.(1:$n)"""
end

# The C API, without the Julia package, from its first call on.
case("bitcode-c-import-link", 100) do n
    """library = Libc.Libdl.dlopen(ENV["STATICDATA_SHIM_LIBRARY"], Libc.Libdl.RTLD_GLOBAL)
       link = Libc.Libdl.dlsym(Libc.Libdl.dlopen($(repr(build_c_library("bench/link_many.c")))), :link_many)
       exports(count) = ccall(link, Csize_t, (Csize_t,), count); precompile(exports, (Int,))
       @assert @measured(exports($n)) == $n"""
end
