# Loaded into each process of the survey.

read_memory_status(field::String)::Int =
    1024 * parse(Int, only(match(Regex("$field:\\s*(\\d+)"), read("/proc/self/status", String))))

"Returns the value of `expression`, and prints its seconds and how far it has raised the peak of resident memory."
macro measured(expression)
    return quote
        GC.gc()
        # This lowers the peak to the current size.
        write("/proc/self/clear_refs", "5")
        local before = read_memory_status("VmRSS")
        local start = time_ns()
        local value = $(esc(expression))
        local seconds = (time_ns() - start) / 1e9
        println("measured ", seconds, " ", read_memory_status("VmHWM") - before)
        value
    end
end
