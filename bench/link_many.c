/* Imports and links modules through the C API. */
#include <julia.h>
#include <staticdata_shim.h>
#include <stdio.h>
#include <stdlib.h>

static void check(jlsd_error_t *error)
{
    if (error) {
        fprintf(stderr, "%s\n", jlsd_error_message(error));
        exit(1);
    }
}

/* Returns the number of names that the linked unit exports. */
size_t link_many(size_t count)
{
    jlsd_bitcode_t **units = calloc(count, sizeof *units), *linked;
    jlsd_slot_t slot = {"slot", jl_nothing};
    for (size_t index = 0; index < count; index++) {
        char text[200];
        int length = snprintf(text, sizeof text, "@slot = global ptr null\ndefine ptr @f%zu() { ret ptr @slot }", index);
        check(jlsd_bitcode_import("small", (const uint8_t *)text, length, &slot, 1, &units[index]));
    }
    check(jlsd_bitcode_link(units, count, NULL, &linked));
    const uint8_t *bytes;
    const char *const *names;
    size_t size, exports;
    check(jlsd_bitcode_bytes(linked, &bytes, &size));
    check(jlsd_bitcode_exports(linked, &names, &exports));
    jlsd_bitcode_free(linked);
    while (count)
        jlsd_bitcode_free(units[--count]);
    free(units);
    return exports;
}
