// Strings, ranges, boolean lists and plain lists.
//
// The filters that a list's TNUM caches (dense, homogeneous, table) are not saved: GAP's kernel never validates them,
// and recomputes them on demand.
#include "lists.h"

#include "catching.h"

// GAP uses binary search only in a list that is known to be sorted, so a load recomputes that from this length on.
enum { SORTED_LIST_THRESHOLD = 16 };

Obj allocate_string(const Node *node)
{
    Obj string = NewBag(apply_mutability(node, T_STRING), SIZEBAG_STRINGLEN(node->size));
    SET_LEN_STRING(string, node->size);
    memcpy(CHARS_STRING(string), node->data, node->size);
    return string;
}

typedef struct {
    Int length, first, step;
} Range;

void save_range(jlsd_writer_t *writer, Obj range)
{
    Range saved = { GET_LEN_RANGE(range), GET_LOW_RANGE(range), GET_INC_RANGE(range) };
    write_node(writer, KIND_RANGE | get_mutability_flag(range), &saved, sizeof saved);
}

static BOOL is_small(__int128 n) { return INT_INTOBJ_MIN <= n && n <= INT_INTOBJ_MAX; }

Obj allocate_range(const Node *node)
{
    Range saved;
    if (node->size != sizeof saved)
        return fail_malformed(node);
    memcpy(&saved, node->data, sizeof saved);
    if (saved.length < 0 || saved.step == 0 || !is_small(saved.length) || !is_small(saved.first) ||
        !is_small(saved.step) ||
        (saved.length > 0 && !is_small(saved.first + (__int128)(saved.length - 1) * saved.step)))
        return fail_malformed(node);
    Obj range = NEW_RANGE(saved.length, saved.first, saved.step);
    RetypeBag(range, apply_mutability(node, TNUM_BAG(range)));
    return range;
}

void save_blist(jlsd_writer_t *writer, Obj blist)
{
    UInt length = LEN_BLIST(blist);
    write_node(writer, KIND_BLIST | get_mutability_flag(blist), &length, sizeof length);
    shim.write_bytes(writer, CONST_BLOCKS_BLIST(blist), (length + 7) / 8);
}

Obj allocate_blist(const Node *node)
{
    UInt length;
    if (node->size < sizeof length)
        return fail_malformed(node);
    memcpy(&length, node->data, sizeof length);
    UInt size = node->size - sizeof length;
    if (length > 8 * size || size != (length + 7) / 8 || (length % 8 && node->data[node->size - 1] >> length % 8))
        return fail_malformed(node);
    Obj blist = NewBag(apply_mutability(node, T_BLIST), SIZE_PLEN_BLIST(length));
    SET_LEN_BLIST(blist, length);
    memcpy(BLOCKS_BLIST(blist), node->data + sizeof length, size);
    return blist;
}

void save_list(jlsd_writer_t *writer, Obj list)
{
    UInt length = LEN_PLIST(list);
    BOOL sorted = length >= SORTED_LIST_THRESHOLD && HAS_FILT_LIST(list, FN_IS_SSORT);
    write_node(writer, KIND_LIST | get_mutability_flag(list) | (sorted ? FLAG_SORTED : 0), NULL, 0);
    write_elements(writer, CONST_ADDR_OBJ(list) + 1, length);
}

Obj allocate_list(const Node *node)
{
    Obj list = NewBag(apply_mutability(node, T_PLIST), (node->count + 1) * sizeof(Obj));
    SET_LEN_PLIST(list, 0);
    return list;
}

void fill_list(const Node *node, Obj list)
{
    if (node->count == 0)
        return;
    // The second test is for a list that is filled again after a recipe has turned it into something else.
    if (!node->words[node->count - 1] || !IS_PLIST(list) || CAPACITY_PLIST(list) < (Int)node->count) {
        fail_malformed(node);
        return;
    }
    memcpy(ADDR_OBJ(list) + 1, node->words, node->count * sizeof(Obj));
    SET_LEN_PLIST(list, node->count);
    CHANGED_BAG(list);
    node->reader->needs_fix_up = (node->tag & FLAG_SORTED) != 0;
}

Obj fix_up_list(const Node *node, Obj list)
{
    // Comparing domains can take unbounded time. If a comparison fails, the list is not marked as sorted.
    if (node->count > 0 && node->words[0] && TNUM_OBJ(node->words[0]) != T_COMOBJ)
        call_catching(get_global("IS_SSORT_LIST"), list, 0);
    return list;
}
