#include "nodes.h"

#include <stdarg.h>
#include <stdio.h>

void write_node(jlsd_writer_t *writer, UInt tag, const void *data, UInt size)
{
    UChar first = tag;
    shim.write_bytes(writer, &first, 1);
    if (size > 0)
        shim.write_bytes(writer, data, size);
}

void write_elements(jlsd_writer_t *writer, const Obj *elements, UInt count)
{
    if (!shim.is_explaining(writer)) {
        shim.write_words(writer, (jl_value_t *const *)elements, count);
        return;
    }
    for (UInt i = 0; i < count; i++) {
        char label[32];
        snprintf(label, sizeof label, "[%lu]", i + 1);
        shim.write_label(writer, label);
        shim.write_words(writer, (jl_value_t *const *)&elements[i], 1);
    }
}

const char *get_kind_name(const Node *node)
{
    static const char *const names[KIND_COUNT] = {
        [KIND_POSITIVE] = "integer",
        [KIND_NEGATIVE] = "integer",
        [KIND_RATIONAL] = "rational",
        [KIND_CYCLOTOMIC] = "cyclotomic",
        [KIND_FLOAT] = "float",
        [KIND_BOOLEAN] = "boolean",
        [KIND_CHARACTER] = "character",
        [KIND_STRING] = "string",
        [KIND_RANGE] = "range",
        [KIND_BLIST] = "boolean list",
        [KIND_LIST] = "list",
        [KIND_RECORD] = "record",
        [KIND_PERM2] = "permutation",
        [KIND_PERM4] = "permutation",
        [KIND_TRANS2] = "transformation",
        [KIND_TRANS4] = "transformation",
        [KIND_PPERM2] = "partial permutation",
        [KIND_PPERM4] = "partial permutation",
        [KIND_VECTOR] = "compressed vector",
        [KIND_MATRIX] = "compressed matrix",
        [KIND_GLOBAL] = "global",
        [KIND_RECIPE] = "recipe",
    };
    return names[node->tag & KIND_MASK];
}

Obj fail_load(const Node *node, const char *format, ...)
{
    char    reason[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    shim.fail(node->reader, reason);
    return 0;
}

Obj fail_malformed(const Node *node)
{
    return fail_load(node, "a saved %s is malformed (byte_count = %lu, word_count = %lu)", get_kind_name(node),
                     node->size, node->count);
}
