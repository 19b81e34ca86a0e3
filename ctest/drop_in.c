/* Prints the results of Julia's foreign-type API, to compare stock Julia with each way of loading the library. */
#include "check.h"

static uintptr_t mark(jl_ptls_t ptls, jl_value_t *object) { return !ptls && !object; }
static void sweep(jl_value_t *object) { (void)object; }

static void show(const char *name, jl_datatype_t *super, int haspointers, int large)
{
    jl_datatype_t *type = jl_new_foreign_type(jl_symbol(name), jl_main_module, super, mark, sweep, haspointers, large);
    jl_fielddescdyn_t callbacks;
    memcpy(&callbacks, type->layout + 1, sizeof callbacks);
    printf("%s <: %s, size %u, pointers %u, direct %d, foreign %d, reinit %d\n", jl_typename_str((jl_value_t *)type),
           jl_typename_str((jl_value_t *)type->super), type->layout->size, type->layout->npointers,
           callbacks.markfunc == mark && callbacks.sweepfunc == sweep, jl_is_foreign_type(type),
           jl_reinit_foreign_type(type, mark, sweep));
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    jl_init();
#ifdef INSTALL
    open_shim(argv[1]);
    OK(SHIM(jlsd_install)());
#endif
    show("Small", jl_any_type, 1, 0);
    show("Large", jl_number_type, 0, 1);
    printf("others: %d %d %d %d\n", jl_is_foreign_type(jl_int64_type), jl_is_foreign_type(jl_any_type),
           jl_is_foreign_type((jl_datatype_t *)jl_nothing), jl_reinit_foreign_type(jl_int64_type, mark, sweep));

    size_t registered = 0;
    if ((shim = dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD))) {
        jlsd_type_list_t *list;
        OK(SHIM(jlsd_list_types)(&list));
        while (SHIM(jlsd_type_list_get)(list, registered))
            registered++;
        SHIM(jlsd_type_list_free)(list);
    }
    printf("registered: %zu\n", registered);
    jl_atexit_hook(0);
    return 0;
}
