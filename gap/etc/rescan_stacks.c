// Linked into GAP's kernel with --wrap=jl_gc_set_cb_pre_gc. It is no part of the package.
//
// It works around gap#6528. GAP 4.14 caches the objects that it found on a task's stack, and an automatic collection
// marks them without a new scan. A full collection may have freed them since, and Julia then crashes while marking.
// This passes `full = 1` to GAP's pre-GC hook, whose only effect is that GAP scans the stacks again.

typedef void (*Hook)(int full);

void __real_jl_gc_set_cb_pre_gc(Hook hook, int enable);

static Hook gap_pre_gc_hook;

static void run_pre_gc_hook(int full)
{
    (void)full;
    gap_pre_gc_hook(1);
}

__attribute__((visibility("hidden"))) void __wrap_jl_gc_set_cb_pre_gc(Hook hook, int enable)
{
    gap_pre_gc_hook = hook;
    __real_jl_gc_set_cb_pre_gc(run_pre_gc_hook, enable);
}
