// Permutations, transformations and partial permutations. Only their images are saved: what else their bags hold
// (an inverse, a kernel, a domain) is a cache that GAP recomputes.
#include "mappings.h"

#include <stdlib.h>

// In the order of GAP's TNUMs, from T_PERM2 on, and of the kinds.
static const struct {
    UInt offset;    // of the images in the bag
    UInt width;     // of one image
} layouts[] = {
    { sizeof(Obj), 2 },     { sizeof(Obj), 4 },         { 3 * sizeof(Obj), 2 },
    { 3 * sizeof(Obj), 4 }, { 2 * sizeof(Obj) + 2, 2 }, { 2 * sizeof(Obj) + 4, 4 },
};

GAP_STATIC_ASSERT(T_TRANS2 == T_PERM2 + 2 && T_PPERM2 == T_PERM2 + 4 && T_PPERM4 == T_PERM2 + 5,
                  "GAP has reordered its mappings");

void save_mapping(jlsd_writer_t *writer, Obj mapping)
{
    UInt index = TNUM_BAG(mapping) - T_PERM2, offset = layouts[index].offset;
    write_node(writer, KIND_PERM2 + index, (const char *)CONST_ADDR_OBJ(mapping) + offset, SIZE_OBJ(mapping) - offset);
}

static inline UInt get_image(const void *images, UInt width, UInt i)
{
    return width == 2 ? ((const UInt2 *)images)[i] : ((const UInt4 *)images)[i];
}

static inline UInt find_largest_image(const void *images, UInt width, UInt degree)
{
    UInt largest = 0;
    for (UInt i = 0; i < degree; i++)
        largest = get_image(images, width, i) > largest ? get_image(images, width, i) : largest;
    return largest;
}

// Whether no image is repeated, and all are below `limit`. In a partial permutation, 0 means no image.
static BOOL is_injective(const void *images, UInt width, UInt degree, UInt limit, BOOL is_partial)
{
    UInt *seen = calloc(limit / BIPEB + 1, sizeof(UInt));
    UInt  i = 0;
    for (; seen && i < degree; i++) {
        UInt image = get_image(images, width, i), bit = (UInt)1 << image % BIPEB;
        if (image >= limit || (seen[image / BIPEB] & bit && !(is_partial && image == 0)))
            break;
        seen[image / BIPEB] |= bit;
    }
    free(seen);
    return i == degree;
}

// GAP's cycle traversal does not terminate on a permutation that is no bijection.
static inline BOOL is_bijection(const void *images, UInt width, UInt degree)
{
    if (degree >= BIPEB)
        return is_injective(images, width, degree, degree, FALSE);
    UInt seen = 0, bits = 0;
    for (UInt i = 0; i < degree; i++) {
        seen |= (UInt)1 << get_image(images, width, i) % BIPEB;
        bits |= get_image(images, width, i);
    }
    return bits < BIPEB && seen == ((UInt)1 << degree) - 1;
}

Obj allocate_mapping(const Node *node)
{
    UInt index = (node->tag & KIND_MASK) - KIND_PERM2, tnum = T_PERM2 + index;
    UInt width = layouts[index].width, degree = width == 2 ? node->size / 2 : node->size / 4;
    if (degree * width != node->size || (tnum < T_PPERM2 && degree > (UInt)1 << 8 * width))
        return fail_malformed(node);
    Obj   mapping = NewBag(tnum, layouts[index].offset + node->size);
    char *images = (char *)ADDR_OBJ(mapping) + layouts[index].offset;
    memcpy(images, node->data, node->size);
    if (degree == 0)
        return mapping;
    if (tnum == T_PERM2)
        return is_bijection(images, 2, degree) ? mapping : fail_malformed(node);
    if (tnum == T_PERM4)
        return is_bijection(images, 4, degree) ? mapping : fail_malformed(node);
    UInt largest = find_largest_image(images, width, degree);
    if (tnum < T_PPERM2)
        return largest < degree ? mapping : fail_malformed(node);
    // A partial permutation keeps its largest image in front of the others.
    memcpy(images - width, &largest, width);
    BOOL is_valid = get_image(images, width, degree - 1) != 0 && is_injective(images, width, degree, largest + 1, TRUE);
    return is_valid ? mapping : fail_malformed(node);
}
