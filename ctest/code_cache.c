/* The calls for non-native code, from a program that embeds Julia. */
#include "check.h"

static jl_value_t *eval(const char *code)
{
    jl_value_t *result = jl_eval_string(code);
    CHECK(result);
    return result;
}

#if JULIA_VERSION_MINOR == 10
static void check_calls(void)
{
    jlsd_finding_list_t *list = NULL;
    FAILS(SHIM(jlsd_retain)(jl_nothing), "needs Julia 1.12");
    FAILS(SHIM(jlsd_set_overlay_table)(jl_true, jl_nothing), "needs Julia 1.12");
    FAILS(SHIM(jlsd_audit)(jl_main_module, &list), "in Julia 1.10");
    CHECK(!list);
}
#else
static void check_calls(void)
{
    jl_module_t *module = (jl_module_t *)eval("module M; Base.Experimental.@MethodTable T; const K = 1; f() = K; end");
    jl_value_t *table = eval("M.T"), *instance = eval("precompile(M.f, ()); Base.method_instance(M.f, ()).cache");
    jlsd_finding_list_t *list = NULL;

    OK(SHIM(jlsd_retain)(instance));
    OK(SHIM(jlsd_set_overlay_table)(jl_true, table));
    OK(SHIM(jlsd_set_overlay_table)(jl_true, jl_nothing));
    FAILS(SHIM(jlsd_retain)(table), "expected a CodeInstance, not a MethodTable");
    FAILS(SHIM(jlsd_set_overlay_table)(jl_true, instance), "expected a MethodTable");
    FAILS(SHIM(jlsd_set_overlay_table)(jl_nothing, table), "Julia's own compiler");
    FAILS(SHIM(jlsd_audit)((jl_module_t *)table, &list), "expected a Module");
    CHECK(!list);

    OK(SHIM(jlsd_audit)(module, &list));
    CHECK(!SHIM(jlsd_finding_list_get)(list, 0));
    SHIM(jlsd_finding_list_free)(list);

    eval("@eval M const K = 2");
    FAILS(SHIM(jlsd_retain)(instance), "valid only in the worlds");
    eval("let ci = Base.method_instance(M.f, ()).cache; @atomic ci.max_world = typemax(UInt) end");
    OK(SHIM(jlsd_audit)(module, &list));
    jl_gc_collect(JL_GC_FULL);
    const jlsd_finding_t *finding = SHIM(jlsd_finding_list_get)(list, 0);
    CHECK(finding && !SHIM(jlsd_finding_list_get)(list, 1));
    CHECK(finding->caller == instance && finding->reliance == JLSD_RELIANCE_GLOBAL);
    CHECK(jl_is_globalref(finding->subject) && strstr(finding->message, "M.K"));
    CHECK(finding->caller_worlds.last == SIZE_MAX && finding->caller_worlds.first < finding->subject_worlds.first);
    SHIM(jlsd_finding_list_free)(list);
}
#endif

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    open_shim(argv[1]);
    FAILS(SHIM(jlsd_retain)(NULL), "call jl_init first");
    CHECK(!SHIM(jl_compute_new_ext_cis)());

    jl_init();
    FAILS(SHIM(jlsd_retain)(NULL), "`instance` is NULL");
    FAILS(SHIM(jlsd_set_overlay_table)(NULL, jl_nothing), "`owner` is NULL");
    FAILS(SHIM(jlsd_set_overlay_table)(jl_true, NULL), "`table` is NULL");
    FAILS(SHIM(jlsd_audit)(jl_main_module, NULL), "`list` is NULL");
    CHECK(!SHIM(jlsd_finding_list_get)(NULL, 0));
    SHIM(jlsd_finding_list_free)(NULL);

    eval("sum(abs2, Float16[1])");
    jl_array_t *none = SHIM(jl_compute_new_ext_cis)();
    CHECK(jl_typeis(none, jl_array_any_type) && jl_array_len(none) == 0);
    check_calls();
    jl_atexit_hook(0);
    return 0;
}
