/* A small C library with a foreign type: a box whose content only its mark callback can see. */
#include <julia.h>
#include <julia_gcext.h>

static uintptr_t mark_box(jl_ptls_t ptls, jl_value_t *box)
{
    return jl_gc_mark_queue_obj(ptls, *(jl_value_t **)box);
}

jl_datatype_t *declare_box(jl_module_t *module)
{
    return jl_new_foreign_type(jl_symbol("Box"), module, jl_any_type, mark_box, NULL, 1, 0);
}

/* What a package must call in its __init__ on stock Julia. The benchmarks' peer does. */
int reinit_box(jl_datatype_t *type) { return jl_reinit_foreign_type(type, mark_box, NULL); }

jl_value_t *new_box(jl_datatype_t *type, jl_value_t *content)
{
    jl_value_t **box = jl_gc_alloc_typed(jl_current_task->ptls, sizeof *box, type);
    *box = content;
    return (jl_value_t *)box;
}

jl_value_t *box_content(jl_value_t **box) { return *box; }
