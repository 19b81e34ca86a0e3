// Records. The numbers of component names (RNams) differ between processes, so they are saved as strings.
#include "records.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_NAME_LENGTH = 1023, SMALL_RECORD_THRESHOLD = 16 };

typedef struct {
    const char *name;
    UInt        number;
    Obj         value;
} Component;

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const Component *)a)->name, ((const Component *)b)->name);
}

// The bag is ordered by RNam. Sorting by name gives the same bytes in every process.
static void sort_components(Component *components, UInt count)
{
    if (count > SMALL_RECORD_THRESHOLD)
        return qsort(components, count, sizeof(Component), compare_names);
    for (UInt i = 1; i < count; i++)
        for (UInt j = i; j > 0 && compare_names(&components[j - 1], &components[j]) > 0; j--)
            SWAP(Component, components[j - 1], components[j]);
}

// The index of a name in the file's strings. Most files use few names many times.
static UInt4 get_string_index(jlsd_writer_t *writer, UInt8 save_id, const Component *component)
{
    static struct {
        UInt8 save_id;
        UInt  number;
        UInt4 index;
    } cache[256];
    __auto_type entry = &cache[component->number % ARRAY_SIZE(cache)];
    if (entry->save_id != save_id || entry->number != component->number) {
        entry->save_id = save_id;
        entry->number = component->number;
        entry->index = shim.write_string(writer, component->name, strlen(component->name));
    }
    return entry->index;
}

static void write_label(jlsd_writer_t *writer, const char *name)
{
    char label[MAX_NAME_LENGTH + 8];
    BOOL is_identifier = name[0] != '\0';
    for (const char *c = name; *c; c++)
        is_identifier &= isalnum((UChar)*c) || *c == '_';
    snprintf(label, sizeof label, is_identifier ? ".%s" : ".(\"%s\")", name);
    shim.write_label(writer, label);
}

void save_record(jlsd_writer_t *writer, Obj record)
{
    UInt       count = LEN_PREC(record);
    Component  stack_components[SMALL_RECORD_THRESHOLD];
    Component *components = count <= SMALL_RECORD_THRESHOLD ? stack_components : malloc(count * sizeof(Component));
    if (!components)
        return shim.refuse(writer, "there is not enough memory to sort this record");
    for (UInt i = 0; i < count; i++) {
        UInt number = labs(GET_RNAM_PREC(record, i + 1));
        components[i] = (Component){ CONST_CSTR_STRING(NAME_RNAM(number)), number, GET_ELM_PREC(record, i + 1) };
    }
    sort_components(components, count);

    write_node(writer, KIND_RECORD | get_mutability_flag(record), NULL, 0);
    UInt8 save_id = shim.save_id(writer);
    BOOL  is_explaining = shim.is_explaining(writer);
    for (UInt i = 0; i < count; i++) {
        UInt4 index = get_string_index(writer, save_id, &components[i]);
        shim.write_bytes(writer, &index, sizeof index);
        if (is_explaining)
            write_label(writer, components[i].name);
        shim.write_words(writer, (jl_value_t *const *)&components[i].value, 1);
    }
    if (components != stack_components)
        free(components);
}

Obj allocate_record(const Node *node)
{
    if (node->size != node->count * sizeof(UInt4))
        return fail_malformed(node);
    return NewBag(apply_mutability(node, T_PREC), (node->count + 1) * 2 * sizeof(Obj));
}

// The RNam of the component at index `i`, or 0 if its name is invalid.
static inline UInt get_rnam(const Node *node, UInt i)
{
    UInt4 index;
    memcpy(&index, node->data + i * sizeof index, sizeof index);
    if (index >= node->reader->string_count)
        return 0;
    jlsd_string_t *name = &node->reader->strings[index];
    if (!name->cache && name->length <= MAX_NAME_LENGTH && strlen(name->text) == name->length)
        name->cache = RNamName(name->text);
    return name->cache;
}

void fill_record(const Node *node, Obj record)
{
    // A record can be filled again, after a recipe has turned it into something else.
    BOOL is_valid = IS_PREC(record) && CAPACITY_PREC(record) >= node->count;
    for (UInt i = 0; is_valid && i < node->count; i++) {
        UInt number = get_rnam(node, i);
        is_valid = number && node->words[i];
        // A positive number tells GAP that the components are not sorted yet.
        SET_RNAM_PREC(record, i + 1, number);
        SET_ELM_PREC(record, i + 1, node->words[i]);
    }
    if (!is_valid) {
        fail_malformed(node);
        return;
    }
    SET_LEN_PREC(record, node->count);
    CHANGED_BAG(record);
}
