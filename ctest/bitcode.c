/* Emits, imports, links, saves and runs through the C API alone, without the Julia package. */
#include "check.h"

static const char twice[] = "declare i64 @plus(i64)\n"
                            "@cell = global i64* null\n"
                            "define i64 @twice(i64 %x) {\n"
                            "  %cell = load i64*, i64** @cell\n"
                            "  %own = load i64, i64* %cell\n"
                            "  %theirs = call i64 @plus(i64 %x)\n"
                            "  %sum = add i64 %own, %theirs\n"
                            "  ret i64 %sum\n"
                            "}\n";

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    open_shim(argv[1]);
    jlsd_bitcode_t *units[2] = {NULL, NULL}, *linked = NULL, *needed = NULL;
    FAILS(SHIM(jlsd_bitcode_load)("plus.unit", &linked), "call jl_init first");

    jl_init();
    /* Constants and types need no explicit GC root. */
    jl_value_t *cell = jl_eval_string("const CELL = Ref(20)");
    jl_value_t *plus = jl_eval_string("plus(x) = CELL[] + x");
    jl_value_t *one_int = jl_eval_string("Tuple{Int}"), *int_type = (jl_value_t *)jl_int64_type;
    jlsd_slot_t slot = {"cell", cell};
    OK(SHIM(jlsd_bitcode_emit)(plus, one_int, "plus", NULL, NULL, &units[0]));
    OK(SHIM(jlsd_bitcode_import)("twice", (const uint8_t *)twice, strlen(twice), &slot, 1, &units[1]));
    OK(SHIM(jlsd_bitcode_link)(units, 2, NULL, &linked));

    const jlsd_slot_t *slots, *loaded_slots;
    const char *const *names;
    const uint8_t *bytes;
    size_t count;
    OK(SHIM(jlsd_bitcode_slots)(linked, &slots, &count));
    CHECK(count == 1 && slots[0].object == cell);
    OK(SHIM(jlsd_bitcode_exports)(linked, &names, &count));
    CHECK(count == 2 && !strcmp(names[0], "plus") && !strcmp(names[1], "twice"));
    OK(SHIM(jlsd_bitcode_bytes)(linked, &bytes, &count));
    CHECK(count > 4 && !memcmp(bytes, "BC\xc0\xde", 4));
    CHECK(SHIM(jlsd_bitcode_memory)(linked) >= count && !SHIM(jlsd_bitcode_memory)(NULL));

    const char *libraries[] = {"plus.unit"};
    jlsd_link_options_t options = {.libraries = libraries, .library_count = 1};
    jlsd_callable_t callable;
    OK(SHIM(jlsd_bitcode_save)("plus.unit", units[0]));
    OK(SHIM(jlsd_bitcode_link)(&units[1], 1, &options, &needed));
    SHIM(jlsd_bitcode_free)(units[0]);
    OK(SHIM(jlsd_bitcode_load)("plus.unit", &units[0]));
    OK(SHIM(jlsd_bitcode_slots)(units[0], &loaded_slots, &count));
    CHECK(count == 1 && loaded_slots[0].object == cell);
    SHIM(jlsd_bitcode_free)(units[0]);
    SHIM(jlsd_bitcode_free)(units[1]);
    OK(SHIM(jlsd_bitcode_function)(needed, "twice", int_type, one_int, &callable));
    CHECK(!callable.boxed && ((int64_t (*)(int64_t))callable.direct)(2) == 42);
    OK(SHIM(jlsd_bitcode_function)(needed, "plus", (jl_value_t *)jl_any_type, one_int, &callable));
    SHIM(jlsd_bitcode_free)(needed);
    jl_gc_collect(JL_GC_FULL);
    jl_value_t *argument = jl_box_int64(3);
    jl_value_t *(*boxed)(jl_value_t *, jl_value_t **, uint32_t) = callable.boxed;
    CHECK(!callable.direct && jl_unbox_int64(boxed(callable.function, &argument, 1)) == 23);

    OK(SHIM(jlsd_bitcode_write_object)("linked.o", linked));
    CHECK(!system("cc -shared linked.o -o linked.so"));
    void *library = dlopen("./linked.so", RTLD_NOW);
    CHECK(library);
    OK(SHIM(jlsd_bitcode_bind)(library, linked));
    CHECK(*(jl_value_t **)dlsym(library, slots[0].name) == cell);
    CHECK(((int64_t (*)(int64_t))dlsym(library, "twice"))(5) == 45);

    jlsd_bitcode_t *untouched = NULL;
    FAILS(SHIM(jlsd_bitcode_emit)(NULL, one_int, "f", NULL, NULL, &untouched), "`function` is NULL");
    FAILS(SHIM(jlsd_bitcode_emit)(plus, cell, "f", NULL, NULL, &untouched), "must be a Tuple type");
    FAILS(SHIM(jlsd_bitcode_emit)(plus, one_int, "f", NULL, NULL, NULL), "`unit` is NULL");
    FAILS(SHIM(jlsd_bitcode_import)("f", NULL, 1, NULL, 0, &untouched), "`bytes` is NULL");
    FAILS(SHIM(jlsd_bitcode_link)(&untouched, 1, NULL, &untouched), "`units[i]` is NULL");
    FAILS(SHIM(jlsd_bitcode_function)(linked, "plus", cell, one_int, &callable), "the result type");
    FAILS(SHIM(jlsd_bitcode_save)(NULL, linked), "`path` is NULL");
    FAILS(SHIM(jlsd_bitcode_bind)(NULL, linked), "`library` is NULL");
    CHECK(!untouched);
    SHIM(jlsd_bitcode_free)(linked);
    SHIM(jlsd_bitcode_free)(NULL);
    jl_atexit_hook(0);
    puts("linked and ran");
    return 0;
}
