# `SaveImage` and `LoadImage`, which use the C API with callbacks.

const GAP_MEASURED = """
    MemoryStatus := function(field)
      local status, line;
      status := InputTextFile("/proc/self/status");
      line := "";
      while not StartsWith(line, field) do line := ReadLine(status); od;
      CloseStream(status);
      return 1024 * Int(Filtered(line, IsDigitChar));
    end;;
    Measured := function(action)
      local before, start, result;
      CollectGarbage(true); FileString("/proc/self/clear_refs", "5");
      before := MemoryStatus("VmRSS"); start := NanosecondsSinceEpoch();
      result := CallFuncListWrap(action, []);
      Print("measured ", NanosecondsSinceEpoch() - start, "e-9 ", MemoryStatus("VmHWM") - before, "\\n");
      return result;
    end;;"""

gap_command(code::String)::Base.AbstractCmd =
    pipeline(Cmd(`$(joinpath(ROOT, "scripts", "gap")) 1.12 -q -r --quitonbreak -c $(GAP_MEASURED * code)`; dir = SCRATCH); stdin = devnull)

# `make` is a GAP function of the size.
function gap_save_and_load(name::String, size::Int, make::String)
    value(size::Int) = "value := CallFuncList($make, [$size]);; RemoveFile(\"gap.image\");;"
    case(size -> gap_command("""$(value(size)) Measured(function() SaveImage("gap.image", value); end);;"""), "gap-$name-save", size)
    case("gap-$name-load", size) do size
        run(gap_command("""$(value(size)) SaveImage("gap.image", value);"""))
        gap_command("""if Measured({} -> LoadImage("gap.image"))[1] <> CallFuncList($make, [$size]) then Error("it differs"); fi;""")
    end
end

gap_save_and_load("tiny", 1, "n -> [2^100 + n]")
gap_save_and_load("integers", 1_000_000, "n -> List([1 .. n], i -> i^2)")
gap_save_and_load("field-elements", 1_000_000, "n -> List([1 .. n], i -> Z(3^7)^i)")
gap_save_and_load("huge-permutation", 1_000_000, "n -> PermList(Concatenation([2 .. n], [1]))")
gap_save_and_load("cyclotomics", 20_000, "n -> List([1 .. n], i -> i / 7 + E(12)^i)")
gap_save_and_load("matrices", 2000, "n -> List([1 .. n], i -> ImmutableMatrix(GF(5), Z(5)^i * IdentityMat(8)))")
gap_save_and_load("groups", 200, "n -> List([1 .. n], function(i) local g; g := Group((1, 2), (1, 2, 3, 4, 5 + i mod 4)); Size(g); return g; end)")
