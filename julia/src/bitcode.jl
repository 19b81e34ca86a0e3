# Emitting, linking, saving and running LLVM modules.

export BitcodeUnit, emit_bitcode, import_bitcode, link_bitcode, save_bitcode, load_bitcode
export bitcode_bytes, bitcode_slots, bitcode_exports
export bitcode_function, write_bitcode_object, bind_bitcode_slots

include("bitcode/units.jl")
include("bitcode/running.jl")
