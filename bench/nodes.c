/* The benchmarks' foreign type: a node of three references and three integers. */
#include <julia.h>
#include <julia_gcext.h>

uintptr_t node_mark(jl_ptls_t ptls, jl_value_t *node)
{
    uintptr_t young = 0;
    for (int i = 0; i < 3; i++) {
        jl_value_t *child = ((jl_value_t **)node)[i];
        young += child && jl_gc_mark_queue_obj(ptls, child);
    }
    return young;
}
