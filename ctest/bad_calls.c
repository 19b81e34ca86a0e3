/* Calls that would crash stock Julia. The test also compares what the drop-ins print. */
#include "check.h"
#include <pthread.h>

static jl_datatype_t *declare(jl_sym_t *name, jl_module_t *module, jl_datatype_t *super)
{
    return SHIM(jl_new_foreign_type)(name, module, super, NULL, NULL, 0, 0);
}

static void *on_unknown_thread(void *type)
{
    CHECK(!declare(((jl_datatype_t *)type)->name->name, jl_main_module, jl_any_type));
    FAILS(SHIM(jlsd_install)(), "does not know this thread");
    /* These two work on any thread in stock Julia. */
    CHECK(SHIM(jl_is_foreign_type)(type) == 1);
    CHECK(SHIM(jl_reinit_foreign_type)(type, NULL, NULL) == 1);
    return NULL;
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    open_shim(argv[1]);
    FAILS(SHIM(jlsd_install)(), "call jl_init first");
    CHECK(!declare(NULL, NULL, NULL));
    CHECK(!SHIM(jl_reinit_foreign_type)(NULL, NULL, NULL));
    CHECK(!SHIM(jl_is_foreign_type)(NULL));

    jl_init();
    jl_sym_t *name = jl_symbol("T");
    CHECK(!declare(NULL, jl_main_module, jl_any_type));
    CHECK(!declare(name, NULL, jl_any_type));
    CHECK(!declare(name, jl_main_module, NULL));
    CHECK(!SHIM(jl_reinit_foreign_type)(NULL, NULL, NULL));
    CHECK(!SHIM(jl_reinit_foreign_type)(jl_int64_type, NULL, NULL));
    CHECK(!SHIM(jl_is_foreign_type)(NULL));
    FAILS(SHIM(jlsd_list_types)(NULL), "`list` is NULL");

    int8_t state = jl_gc_safe_enter(jl_current_task->ptls);
    FAILS(SHIM(jlsd_install)(), "GC-safe region");
    jl_gc_safe_leave(jl_current_task->ptls, state);
    OK(SHIM(jlsd_install)());

    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, on_unknown_thread, declare(name, jl_main_module, jl_any_type)));
    CHECK(!pthread_join(thread, NULL));
    jl_atexit_hook(0);
    return 0;
}
