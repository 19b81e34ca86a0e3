# A million of GAP's bags, saved and loaded by the library and by GAP's own mechanisms. Each time is that of the first
# such call in a fresh GAP, with the collections that it causes.

const GAP_BENCH = joinpath(ROOT, "bench", "gap.g")

call_gap_build(call::String)::String =
    readchomp(`bash -c 'source "$0/common.sh" && source "$0/gap-build.sh" && eval "$1"' $(joinpath(ROOT, "scripts")) $call`)

in_scratch(command::Cmd)::Base.AbstractCmd = pipeline(Cmd(command; dir = SCRATCH); stdin = devnull)

run_gap(code::String)::String =
    readchomp(in_scratch(`$(joinpath(ROOT, "scripts", "gap")) 1.12 -q -r --quitonbreak $GAP_BENCH -c $code`))

# The seconds that `code` reports in a fresh GAP on Julia's collector.
time_gap(code::String)::Float64 = parse(Int, run_gap(code)) / 1e9

function write_gap_files()::Nothing
    isfile(joinpath(SCRATCH, "bags.g")) ||
        run_gap("""bags := MillionBags();; SaveImage("bags.image", bags); PrintTo("bags.g", "return ", bags, ";");""")
    return
end

time_gap_load()::Float64 = time_gap("""TimeLoad({} -> LoadImage("bags.image"));""")

benchmark("gap-load-vs-read") do
    write_gap_files()
    measure_fastest(() -> time_gap("""TimeLoad({} -> ReadAsFunction("bags.g")());"""), time_gap_load; rounds = 3)
end

benchmark("gap-load-vs-workspace") do
    write_gap_files()
    directory = call_gap_build("get_gasman_directory")
    gasman(arguments::Cmd) = run(in_scratch(`$directory/gap -l $(joinpath(dirname(directory), "source")) -A -q -r --quitonbreak $arguments`))
    gasman(`$GAP_BENCH -c 'SaveWorkspace("without.ws");; QuitGap();'`)
    gasman(`$GAP_BENCH -c 'bags := MillionBags();; SaveWorkspace("with.ws");; QuitGap();'`)
    gasman(`-L with.ws -c 'CheckBags(bags);'`)
    start(workspace::String) = () -> @elapsed gasman(`-L $workspace -c 'ForceQuitGap(0);'`)
    with, without, ours = measure_fastest(start("with.ws"), start("without.ws"), time_gap_load; rounds = 7)
    with - without, ours
end

benchmark("gap-save-vs-pickle") do
    load_io = """SetPackagePath("io", $(repr(call_gap_build("get_io_directory")))); LoadPackage("io", false);;"""
    # The pickler takes so long that noise does not matter.
    peer = time_gap("$load_io TimeSave(PickleTo, UnpickleFrom);")
    peer, only(measure_fastest(() -> time_gap("TimeSave(SaveImage, LoadImage);"); rounds = 7))
end
