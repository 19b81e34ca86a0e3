// The callbacks that the library calls: they dispatch on a bag's kind, and validate the words of every kind.
#include "callbacks.h"

#include "compressed.h"
#include "host.h"
#include "lists.h"
#include "mappings.h"
#include "numbers.h"
#include "recipes.h"
#include "records.h"

// The arguments of a callback. `obj` is also the result of `allocate` and `fix_up`.
typedef struct {
    jlsd_writer_t *writer;
    jlsd_reader_t *reader;
    Obj            obj;
} Call;

static void save_locked(void *call)
{
    jlsd_writer_t *writer = ((Call *)call)->writer;
    Obj            obj = ((Call *)call)->obj;
    UInt           tnum = TNUM_BAG(obj);
    switch (tnum) {
    case T_INTPOS:
    case T_INTNEG:
        return save_integer(writer, obj);
    case T_RAT:
        return save_rational(writer, obj);
    case T_CYC:
        return save_cyclotomic(writer, obj);
    case T_MACFLOAT:
        return write_node(writer, KIND_FLOAT, CONST_ADDR_OBJ(obj), sizeof(Double));
    case T_PERM2 ... T_PPERM4:
        return save_mapping(writer, obj);
    case T_CHAR:
        return write_node(writer, KIND_CHARACTER, CONST_ADDR_OBJ(obj), 1);
    case T_BOOL:
        if (obj == False || obj == True || obj == Fail)
            return write_node(writer, KIND_BOOLEAN, &(UChar){ obj == Fail ? 2 : obj == True }, 1);
        break;
    case FIRST_RECORD_TNUM ... LAST_RECORD_TNUM:
        return save_record(writer, obj);
    case FIRST_PLIST_TNUM ... LAST_PLIST_TNUM:
        return save_list(writer, obj);
    case T_RANGE_NSORT ... T_RANGE_SSORT + IMMUTABLE:
        return save_range(writer, obj);
    case T_BLIST ... T_BLIST_SSORT + IMMUTABLE:
        return save_blist(writer, obj);
    case T_STRING ... T_STRING_SSORT + IMMUTABLE:
        return write_node(writer, KIND_STRING | get_mutability_flag(obj), CONST_CHARS_STRING(obj), GET_LEN_STRING(obj));
    }
    if (!package_is_loaded)
        shim.refuse(writer, "the GAP package StaticData is not loaded");
    else if (!save_if_compressed(writer, obj))
        save_by_plan(writer, obj);
}

static Obj allocate_boolean(const Node *node)
{
    if (node->size != 1 || node->data[0] > 2)
        return fail_malformed(node);
    node->reader->is_existing = true;
    return node->data[0] == 2 ? Fail : node->data[0] ? True : False;
}

static Obj allocate_character(const Node *node)
{
    if (node->size != 1)
        return fail_malformed(node);
    node->reader->is_existing = true;
    return ObjsChar[node->data[0]];
}

static const struct {
    Obj (*allocate)(const Node *node);
    void (*fill)(const Node *node, Obj obj);
    Obj (*fix_up)(const Node *node, Obj obj);
} kinds[KIND_COUNT] = {
    [KIND_POSITIVE] = { allocate_integer, NULL, NULL },
    [KIND_NEGATIVE] = { allocate_integer, NULL, NULL },
    [KIND_RATIONAL] = { allocate_rational, fill_rational, NULL },
    [KIND_CYCLOTOMIC] = { allocate_cyclotomic, fill_cyclotomic, NULL },
    [KIND_FLOAT] = { allocate_float, NULL, NULL },
    [KIND_BOOLEAN] = { allocate_boolean, NULL, NULL },
    [KIND_CHARACTER] = { allocate_character, NULL, NULL },
    [KIND_STRING] = { allocate_string, NULL, NULL },
    [KIND_RANGE] = { allocate_range, NULL, NULL },
    [KIND_BLIST] = { allocate_blist, NULL, NULL },
    [KIND_LIST] = { allocate_list, fill_list, fix_up_list },
    [KIND_RECORD] = { allocate_record, fill_record, NULL },
    [KIND_PERM2] = { allocate_mapping, NULL, NULL },
    [KIND_PERM4] = { allocate_mapping, NULL, NULL },
    [KIND_TRANS2] = { allocate_mapping, NULL, NULL },
    [KIND_TRANS4] = { allocate_mapping, NULL, NULL },
    [KIND_PPERM2] = { allocate_mapping, NULL, NULL },
    [KIND_PPERM4] = { allocate_mapping, NULL, NULL },
    [KIND_VECTOR] = { allocate_vector, NULL, NULL },
    [KIND_MATRIX] = { allocate_matrix, fill_matrix, NULL },
    [KIND_GLOBAL] = { allocate_global, NULL, NULL },
    [KIND_RECIPE] = { allocate_placeholder, NULL, fix_up_placeholder },
};

static inline Node get_node(jlsd_reader_t *reader)
{
    return (Node){ reader, reader->bytes[0], reader->bytes + 1, reader->byte_count - 1, (const Obj *)reader->words,
                   reader->word_count };
}

static void allocate_locked(void *argument)
{
    Call *call = argument;
    Node  node = get_node(call->reader);
    UInt  kind = node.tag & KIND_MASK;
    node.reader->is_whole = node.count == 0 && kind != KIND_MATRIX && kind != KIND_RECIPE;
    call->obj = kinds[kind].allocate(&node);
}

static jl_value_t *allocate(jlsd_reader_t *reader)
{
    const char *error_message = package_is_loaded ? NULL : prepare_gap(reader->datatype);
    if (reader->byte_count == 0)
        error_message = "a saved GAP object is of an unknown kind (byte_count = 0)";
    else if ((reader->bytes[0] & KIND_MASK) >= KIND_COUNT)
        return (jl_value_t *)fail_load(&(Node){ .reader = reader }, "a saved GAP object is of an unknown kind, %d",
                                       reader->bytes[0] & KIND_MASK);
    if (error_message) {
        shim.fail(reader, error_message);
        return NULL;
    }
    Call call = { .reader = reader };
    run_with_gap_lock(allocate_locked, &call);
    return (jl_value_t *)call.obj;
}

static inline BOOL check_word(const Node *node, Obj word)
{
    if (IS_FFE(word))
        return prepare_field_element(node, word);
    if (IS_INTOBJ(word)) {
        BOOL fits = INT_INTOBJ_MIN <= INT_INTOBJ(word) && INT_INTOBJ(word) <= INT_INTOBJ_MAX;
        return fits || fail_load(node, "a saved small integer is malformed (word = %p)", (void *)word);
    }
    if (!word || IsGapObj(word))
        return TRUE;
    fail_load(node, "a saved %s holds a Julia object", get_kind_name(node));
    return FALSE;
}

static void fill_locked(void *argument)
{
    Call *call = argument;
    Node  node = get_node(call->reader);
    UInt  kind = node.tag & KIND_MASK;
    node.reader->needs_fix_up = kind == KIND_RECIPE;
    for (UInt i = 0; i < node.count; i++)
        if (!check_word(&node, node.words[i]))
            return;
    if (kinds[kind].fill)
        kinds[kind].fill(&node, call->obj);
}

static void fix_up_locked(void *argument)
{
    Call *call = argument;
    Node  node = get_node(call->reader);
    UInt  kind = node.tag & KIND_MASK;
    if (kinds[kind].fix_up)
        call->obj = kinds[kind].fix_up(&node, call->obj);
}

static void save(jlsd_writer_t *writer, jl_value_t *object)
{
    run_with_gap_lock(save_locked, &(Call){ .writer = writer, .obj = (Obj)object });
}

static void fill(jlsd_reader_t *reader, jl_value_t *object)
{
    run_with_gap_lock(fill_locked, &(Call){ .reader = reader, .obj = (Obj)object });
}

static jl_value_t *fix_up(jlsd_reader_t *reader, jl_value_t *object)
{
    Call call = { .reader = reader, .obj = (Obj)object };
    run_with_gap_lock(fix_up_locked, &call);
    return (jl_value_t *)call.obj;
}

static const jlsd_description_t bag_description = {
    .version = NODE_FORMAT_VERSION,
    .size = sizeof(void *),
    .immediate_mask = 3,
    .stable_name = "GAP.GapObj",
    .save = save,
    .allocate = allocate,
    .fill = fill,
    .fix_up = fix_up,
};

static const char *describe(jl_datatype_t *type, const char *fallback_library)
{
    const char *error_message = open_library(fallback_library);
    if (!error_message)
        error_message = take_error_message(shim.install());
    return error_message ? error_message : take_error_message(shim.describe(type, &bag_description));
}

// For a Julia package that embeds GAP, to call where it declares the type of GAP's objects. GAP need not run yet.
// Returns null, or an error message that is valid until the next call.
__attribute__((visibility("default"))) const char *StaticData_DescribeGapObj(jl_datatype_t *type)
{
    return describe(type, NULL);
}

const char *describe_own_type(const char *fallback_library)
{
    return describe(get_gap_object_type(), fallback_library);
}
