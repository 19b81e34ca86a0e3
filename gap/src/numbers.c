// Large integers, rationals, cyclotomics, floats and elements of small fields.
#include "numbers.h"

#include "catching.h"

// To compute with a cyclotomic, GAP needs a buffer of one word for each root of unity.
enum { MAX_CONDUCTOR = 1 << 27 };

void save_integer(jlsd_writer_t *writer, Obj integer)
{
    write_node(writer, TNUM_BAG(integer) == T_INTPOS ? KIND_POSITIVE : KIND_NEGATIVE, CONST_ADDR_OBJ(integer),
               SIZE_OBJ(integer));
}

Obj allocate_integer(const Node *node)
{
    BOOL negative = (node->tag & KIND_MASK) == KIND_NEGATIVE;
    UInt top;
    if (node->size == 0 || node->size % sizeof top != 0)
        return fail_malformed(node);
    memcpy(&top, node->data + node->size - sizeof top, sizeof top);
    // GAP requires a normalized integer: no leading zero limb, and too large to be immediate.
    if (top <= (node->size == sizeof top ? (UInt)INT_INTOBJ_MAX + negative : 0))
        return fail_malformed(node);
    Obj integer = NewBag(negative ? T_INTNEG : T_INTPOS, node->size);
    memcpy(ADDR_OBJ(integer), node->data, node->size);
    return integer;
}

void save_rational(jlsd_writer_t *writer, Obj rational)
{
    write_node(writer, KIND_RATIONAL, NULL, 0);
    shim.write_words(writer, (jl_value_t *const *)CONST_ADDR_OBJ(rational), 2);
}

Obj allocate_rational(const Node *node)
{
    return node->count == 2 ? NewBag(T_RAT, 2 * sizeof(Obj)) : fail_malformed(node);
}

void fill_rational(const Node *node, Obj rational)
{
    Obj numerator = node->words[0], denominator = node->words[1];
    if (!numerator || !IS_INT(numerator) || numerator == INTOBJ_INT(0) || !denominator || !IS_POS_INT(denominator) ||
        denominator == INTOBJ_INT(1)) {
        fail_malformed(node);
        return;
    }
    memcpy(ADDR_OBJ(rational), node->words, 2 * sizeof(Obj));
    CHANGED_BAG(rational);
}

// A cyclotomic's bag holds its conductor and coefficients, then an unused exponent and one for each coefficient.
enum { TERM_SIZE = sizeof(Obj) + sizeof(UInt4) };

static UInt4 *get_exponents(Obj cyclotomic)
{
    return (UInt4 *)(ADDR_OBJ(cyclotomic) + SIZE_OBJ(cyclotomic) / TERM_SIZE) + 1;
}

void save_cyclotomic(jlsd_writer_t *writer, Obj cyclotomic)
{
    UInt count = SIZE_OBJ(cyclotomic) / TERM_SIZE;
    if (INT_INTOBJ(CONST_ADDR_OBJ(cyclotomic)[0]) > MAX_CONDUCTOR)
        return shim.refuse(writer, "this cyclotomic has a conductor above the limit of 2^27");
    write_node(writer, KIND_CYCLOTOMIC, get_exponents(cyclotomic), (count - 1) * sizeof(UInt4));
    shim.write_words(writer, (jl_value_t *const *)CONST_ADDR_OBJ(cyclotomic), count);
}

Obj allocate_cyclotomic(const Node *node)
{
    if (node->count < 2 || node->size != (node->count - 1) * sizeof(UInt4))
        return fail_malformed(node);
    Obj cyclotomic = NewBag(T_CYC, node->count * TERM_SIZE);
    memcpy(get_exponents(cyclotomic), node->data, node->size);
    return cyclotomic;
}

static BOOL has_valid_terms(const Node *node, const UInt4 *exponents, UInt conductor)
{
    for (UInt i = 0; i + 1 < node->count; i++) {
        Obj coefficient = node->words[i + 1];
        if (!coefficient || TNUM_OBJ(coefficient) > T_RAT || coefficient == INTOBJ_INT(0) ||
            exponents[i] >= conductor || (i > 0 && exponents[i] <= exponents[i - 1]))
            return FALSE;
    }
    return TRUE;
}

void fill_cyclotomic(const Node *node, Obj cyclotomic)
{
    static Int largest_conductor;
    Int        conductor = IS_INTOBJ(node->words[0]) ? INT_INTOBJ(node->words[0]) : 0;
    if (conductor < 3 || conductor > MAX_CONDUCTOR || !has_valid_terms(node, get_exponents(cyclotomic), conductor)) {
        fail_malformed(node);
        return;
    }
    // Inverses, powers and conjugates overrun GAP's buffer, unless it has grown for this field. E makes it grow.
    if (conductor > largest_conductor) {
        if (!call_catching(get_global("E"), node->words[0], 0)) {
            fail_load(node, "%s", get_caught_error());
            return;
        }
        largest_conductor = conductor;
    }
    memcpy(ADDR_OBJ(cyclotomic), node->words, node->count * sizeof(Obj));
    CHANGED_BAG(cyclotomic);
}

Obj allocate_float(const Node *node)
{
    if (node->size != sizeof(Double))
        return fail_malformed(node);
    Obj number = NewBag(T_MACFLOAT, sizeof(Double));
    memcpy(ADDR_OBJ(number), node->data, sizeof(Double));
    return number;
}

// Files hold an immediate element as it is, with GAP's number for its field.
GAP_STATIC_ASSERT(NUM_SHORT_FINITE_FIELDS == 6635, "this GAP numbers its finite fields differently from GAP 4.14");

// An immediate element is usable only once GAP has made the tables of its field.
BOOL prepare_field_element(const Node *node, Obj element)
{
    static bool has_tables[NUM_SHORT_FINITE_FIELDS + 1];
    FF          field = FLD_FFE(element);
    if (field == 0 || field > NUM_SHORT_FINITE_FIELDS || VAL_FFE(element) >= SIZE_FF(field) ||
        element != NEW_FFE(field, VAL_FFE(element))) {
        fail_load(node, "a saved finite field element is malformed (word = %p)", (void *)element);
        return FALSE;
    }
    if (!has_tables[field] && !call_catching(get_global("Z"), INTOBJ_INT(SIZE_FF(field)), 0)) {
        fail_load(node, "%s", get_caught_error());
        return FALSE;
    }
    return has_tables[field] = true;
}
