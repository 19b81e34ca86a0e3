/* Embeds Julia, opens the library, declares a type, and counts its marks and sweeps. */
#include "check.h"

enum { COUNT = 1000 };
static _Atomic int marks, sweeps;

static uintptr_t mark(jl_ptls_t ptls, jl_value_t *object)
{
    (void)ptls;
    marks += jl_is_foreign_type((jl_datatype_t *)jl_typeof(object));
    return 0;
}

static void sweep(jl_value_t *object)
{
    (void)object;
    sweeps++;
}

static int count_writable_code(void)
{
#ifdef UNDER_VALGRIND
    /* Its own heap is executable, and grows. */
    return 0;
#endif
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[4096];
    int count = 0;
    while (fgets(line, sizeof line, maps))
        count += strstr(line, " rwx") != NULL;
    fclose(maps);
    return count;
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    jl_init();
    unsigned char writer[16];
    memcpy(writer, dlsym(RTLD_DEFAULT, "ijl_create_system_image"), sizeof writer);
    int writable_code = count_writable_code();

    open_shim(argv[1]);
    CHECK(!strcmp(SHIM(jlsd_version)(), JLSD_VERSION));
    OK(SHIM(jlsd_install)());
    OK(SHIM(jlsd_install)());
    CHECK(count_writable_code() == writable_code);
    CHECK(!memcmp(writer, dlsym(RTLD_DEFAULT, "ijl_create_system_image"), sizeof writer));

    jl_datatype_t *type = jl_new_foreign_type(jl_symbol("Counted"), jl_main_module, jl_any_type, mark, sweep, 1, 0);
    jlsd_type_list_t *list;
    OK(SHIM(jlsd_list_types)(&list));
    const jlsd_type_info_t *info = SHIM(jlsd_type_list_get)(list, 0);
    CHECK(info->datatype == type && !strcmp(info->name, "Main.Counted") && info->haspointers && !info->large);
    CHECK(info->origin == JLSD_ORIGIN_DECLARATION && strstr(info->mark, "main program"));
    CHECK(!SHIM(jlsd_type_list_get)(list, 1));
    SHIM(jlsd_type_list_free)(list);

    jl_ptls_t ptls = jl_current_task->ptls;
    jl_value_t **objects;
    JL_GC_PUSHARGS(objects, COUNT);
    for (int i = 0; i < COUNT; i++) {
        objects[i] = jl_gc_alloc_typed(ptls, 16, type);
        jl_gc_schedule_foreign_sweepfunc(ptls, objects[i]);
    }
    jl_gc_collect(JL_GC_FULL);
    CHECK(marks >= COUNT && sweeps == 0);
    JL_GC_POP();
    jl_gc_collect(JL_GC_FULL);
    jl_gc_collect(JL_GC_FULL);
    printf("%d swept\n", sweeps);
    jl_atexit_hook(0);
    return 0;
}
