/* Saves, inspects and loads a graph from C alone. It runs twice: first it saves, then a fresh process loads. */
#include "check.h"

typedef struct ring {
    int32_t number;
    struct ring *next;
    jl_value_t *label;
} ring_t;

static uintptr_t mark(jl_ptls_t ptls, jl_value_t *object)
{
    ring_t *ring = (ring_t *)object;
    return jl_gc_mark_queue_obj(ptls, (jl_value_t *)ring->next) + jl_gc_mark_queue_obj(ptls, ring->label);
}

static void check_ring(jlsd_roots_t *roots)
{
    jl_gc_collect(JL_GC_FULL);
    ring_t *first = (ring_t *)SHIM(jlsd_roots_find)(roots, "first");
    CHECK(first->number == 1 && first->next->number == 2 && first->next->next == first);
    CHECK(!strcmp(jl_string_ptr(first->next->label), "label"));
    const jlsd_root_t *second = SHIM(jlsd_roots_get)(roots, 1);
    CHECK(!strcmp(second->name, "second") && second->object == (jl_value_t *)first->next);
    CHECK(!SHIM(jlsd_roots_get)(roots, 2) && !SHIM(jlsd_roots_find)(roots, "third"));
    SHIM(jlsd_roots_free)(roots);
}

static jlsd_error_code_t take_code(jlsd_error_t *error)
{
    jlsd_error_code_t code = SHIM(jlsd_error_get_info)(error).code;
    SHIM(jlsd_error_free)(error);
    return code;
}

static void save(jl_datatype_t *type)
{
    jl_gc_enable(0);
    ring_t *first = jl_gc_alloc_typed(jl_current_task->ptls, sizeof *first, type);
    ring_t *second = jl_gc_alloc_typed(jl_current_task->ptls, sizeof *second, type);
    *first = (ring_t){1, second, jl_nothing};
    *second = (ring_t){2, first, jl_cstr_to_string("label")};
    jlsd_root_t roots[] = {{"first", (jl_value_t *)first}, {"second", (jl_value_t *)second}};
    OK(SHIM(jlsd_save_file)("ring.image", roots, 2));

    uint8_t *bytes;
    size_t length;
    jlsd_roots_t *loaded;
    OK(SHIM(jlsd_save_buffer)(roots, 2, &bytes, &length));
    jl_value_t *tuple = jl_eval_string("(1, 2)");
    FAILS(SHIM(jlsd_save_file)("other.image", (jlsd_root_t[]){{"tuple", tuple}}, 1), "using StaticDataShim");
    FAILS(SHIM(jlsd_save_file)("other.image", (jlsd_root_t[]){roots[0], roots[0]}, 2), "two roots are named");
    FAILS(SHIM(jlsd_save_file)("other.image", (jlsd_root_t[]){{"null", NULL}}, 1), "`roots[i].object` is NULL");
    FAILS(SHIM(jlsd_save_file)(NULL, roots, 2), "`path` is NULL");
    CHECK(take_code(SHIM(jlsd_save_file)(NULL, roots, 2)) == JLSD_ERROR_INVALID_ARGUMENT);
    CHECK(take_code(SHIM(jlsd_save_file)("missing/a.image", roots, 2)) == JLSD_ERROR_IO);
    CHECK(take_code(SHIM(jlsd_load_buffer)(bytes, length - 1, 0, &loaded)) == JLSD_ERROR_CORRUPT);
    jl_value_t *excluded = jl_gc_alloc_typed(jl_current_task->ptls, sizeof *first, type);
    *(ring_t *)excluded = (ring_t){3, NULL, jl_nothing};
    OK(SHIM(jlsd_opt_out)(excluded, "it is temporary"));
    second->next = (ring_t *)excluded;
    jlsd_error_t *error = SHIM(jlsd_save_file)("other.image", roots, 1);
    jlsd_error_info_t info = SHIM(jlsd_error_get_info)(error);
    CHECK(!strcmp(info.path, "first.next.next") && !strcmp(info.type_name, "Main.Ring"));
    CHECK(!strcmp(info.reason, "it is temporary") && take_code(error) == JLSD_ERROR_NOT_SERIALIZABLE);
    CHECK(!SHIM(jlsd_error_get_info)(NULL).path);
    jl_gc_enable(1);

    for (size_t prefix_length = 0; prefix_length < length; prefix_length++)
        FAILS(SHIM(jlsd_load_buffer)(bytes, prefix_length, 0, &loaded), "cannot load the buffer");
    for (size_t bit = 0; bit < 8 * length; bit++) {
        bytes[bit / 8] ^= 1 << bit % 8;
        FAILS(SHIM(jlsd_load_buffer)(bytes, length, 0, &loaded), "cannot load the buffer");
        bytes[bit / 8] ^= 1 << bit % 8;
    }
    OK(SHIM(jlsd_load_buffer)(bytes, length, 0, &loaded));
    free(bytes);
    check_ring(loaded);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    open_shim(argv[1]);
    int saves = !strcmp(argv[2], "save");
    if (!saves) {
        jlsd_image_info_t *info;
        OK(SHIM(jlsd_inspect_file)(argv[2], &info));
        CHECK(info->root_count == 2 && !strcmp(info->roots[1], "second") && info->type_count == 3);
        CHECK(!strcmp(info->types[0].name, "Main.Ring") && info->types[0].count == 2 && info->types[0].version == 7);
        SHIM(jlsd_image_info_free)(info);
    }

    jl_init();
    jl_datatype_t *type = jl_new_foreign_type(jl_symbol("Ring"), jl_main_module, jl_any_type, mark, NULL, 1, 0);
    jlsd_field_t fields[] = {
        {.name = "number", .kind = JLSD_BYTES, .offset = offsetof(ring_t, number), .size = sizeof(int32_t)},
        {.name = "next", .kind = JLSD_REFERENCE, .offset = offsetof(ring_t, next)},
        {.name = "label", .kind = JLSD_REFERENCE, .offset = offsetof(ring_t, label)},
    };
    jlsd_description_t description = {.version = 7, .size = sizeof(ring_t), .fields = fields, .field_count = 3};
    OK(SHIM(jlsd_describe)(type, &description));
    fields[0].size = 12;
    FAILS(SHIM(jlsd_describe)(type, &description), "`number` and `next` overlap");

    if (saves) {
        save(type);
    } else {
        jlsd_roots_t *loaded;
        OK(SHIM(jlsd_load_file)(argv[2], JLSD_NO_JULIA_OBJECTS, &loaded));
        check_ring(loaded);
    }
    jl_atexit_hook(0);
    return 0;
}
