// Compressed vectors and matrices over fields of at most 256 elements. Their types are recreated, never saved.
#include "compressed.h"

#include "catching.h"

#include "vec8bit.h"
#include "vecgf2.h"

// Indices of immutable types in the result of STATICDATA.GetCompressedTypes. The mutable type follows each.
enum { LOCKED_VECTOR_TYPE = 1, VECTOR_TYPE = 3, MATRIX_TYPE = 5 };

enum { MAX_FIELD_SIZE = 256 };

// Read-only globals of the library keep these alive.
static Obj IsGF2Matrix, Is8BitMatrix, IsLockedVector;

// Lists of types by the size of their field.
static Obj types[MAX_FIELD_SIZE + 1];

void init_compressed(void)
{
    IsGF2Matrix = get_global("IsGF2MatrixRep");
    Is8BitMatrix = get_global("Is8BitMatrixRep");
    IsLockedVector = get_global("IsLockedRepresentationVector");
    for (UInt q = 2; q <= MAX_FIELD_SIZE; q++)
        InitGlobalBag(&types[q], "staticdata:types");
}

typedef struct __attribute__((packed)) {
    UInt2 field;
    UInt  length;
} VectorHeader;

// A compressed vector's field and length. The field is 0 for any other object.
static VectorHeader get_vector_header(Obj obj)
{
    if (obj && IS_GF2VEC_REP(obj))
        return (VectorHeader){ 2, LEN_GF2VEC(obj) };
    if (obj && IS_VEC8BIT_REP(obj))
        return (VectorHeader){ FIELD_VEC8BIT(obj), LEN_VEC8BIT(obj) };
    return (VectorHeader){ 0, 0 };
}

static BOOL is_matrix(Obj obj)
{
    return TNUM_OBJ(obj) == T_POSOBJ && (DoFilter(IsGF2Matrix, obj) == True || DoFilter(Is8BitMatrix, obj) == True);
}

BOOL is_compressed(Obj obj) { return get_vector_header(obj).field || is_matrix(obj); }

// A byte holds as many digits to the base q as fit.
static UInt count_entries_per_byte(UInt q)
{
    UInt count = 0;
    for (UInt power = q; power <= 256; power *= q)
        count++;
    return count;
}

static UInt power(UInt q, UInt exponent) { return exponent ? q * power(q, exponent - 1) : 1; }

static UInt get_entries_offset(UInt q) { return (q == 2 ? 2 : 3) * sizeof(Obj); }

static void save_vector(jlsd_writer_t *writer, Obj vector, VectorHeader header)
{
    UInt         locked = DoFilter(IsLockedVector, vector) == True ? FLAG_LOCKED : 0;
    UInt         per_byte = count_entries_per_byte(header.field), full_byte_count = header.length / per_byte;
    const UChar *entries = (const UChar *)CONST_ADDR_OBJ(vector) + get_entries_offset(header.field);
    write_node(writer, KIND_VECTOR | get_mutability_flag(vector) | locked, &header, sizeof header);
    shim.write_bytes(writer, entries, full_byte_count);
    // GAP can leave nonzero padding after the last entry.
    UInt remainder = header.length % per_byte;
    if (remainder)
        shim.write_bytes(writer, &(UChar){ entries[full_byte_count] % power(header.field, remainder) }, 1);
}

// Whether `rows` is nonempty, and has only compressed vectors of equal length over GF(`field`).
static BOOL are_valid_rows(const Obj *rows, UInt count, UInt field)
{
    for (UInt i = 0; i < count; i++) {
        VectorHeader row = get_vector_header(rows[i]);
        if (row.field != field || row.length != get_vector_header(rows[0]).length)
            return FALSE;
    }
    return count > 0 && field != 0;
}

static void save_matrix(jlsd_writer_t *writer, Obj matrix)
{
    // Both representations hold their length, then their rows.
    UInt       count = LEN_GF2MAT(matrix);
    const Obj *rows = CONST_ADDR_OBJ(matrix) + 2;
    UInt2      field = count ? get_vector_header(rows[0]).field : 0;
    // A matrix that has lost all its rows has no field. It is saved as a plain list.
    if (are_valid_rows(rows, count, field))
        write_node(writer, KIND_MATRIX | get_mutability_flag(matrix), &field, sizeof field);
    else
        write_node(writer, KIND_LIST | get_mutability_flag(matrix), NULL, 0);
    write_elements(writer, rows, count);
}

BOOL save_if_compressed(jlsd_writer_t *writer, Obj obj)
{
    VectorHeader header = get_vector_header(obj);
    if (header.field)
        save_vector(writer, obj, header);
    else if (is_matrix(obj))
        save_matrix(writer, obj);
    else
        return FALSE;
    return TRUE;
}

static Obj get_compressed_type(const Node *node, UInt q, UInt type_offset)
{
    if (q > MAX_FIELD_SIZE)
        return fail_malformed(node);
    if (!types[q])
        types[q] = call_catching(get_package_member("GetCompressedTypes"), INTOBJ_INT(q), 0);
    if (!types[q])
        return fail_load(node, "a saved vector or matrix cannot be loaded: %s", get_caught_error());
    return ELM_LIST(types[q], type_offset + ((node->tag & FLAG_MUTABLE) != 0));
}

Obj allocate_vector(const Node *node)
{
    VectorHeader header;
    if (node->size < sizeof header)
        return fail_malformed(node);
    memcpy(&header, node->data, sizeof header);
    Obj type = get_compressed_type(node, header.field, node->tag & FLAG_LOCKED ? LOCKED_VECTOR_TYPE : VECTOR_TYPE);
    if (!type)
        return 0;

    const UChar *entries = node->data + sizeof header;
    UInt         size = node->size - sizeof header, q = header.field, per_byte = count_entries_per_byte(q);
    UInt         remainder = header.length % per_byte, limit = power(q, per_byte);
    if (size != header.length / per_byte + (remainder != 0) || (remainder && entries[size - 1] >= power(q, remainder)))
        return fail_malformed(node);
    for (UInt i = 0; limit < 256 && i < size; i++)
        if (entries[i] >= limit)
            return fail_malformed(node);

    Obj vector = NewWordSizedBag(T_DATOBJ, get_entries_offset(q) + size);
    SET_TYPE_DATOBJ(vector, type);
    // Both representations keep the length at the same offset.
    SET_LEN_VEC8BIT(vector, header.length);
    if (q != 2)
        SET_FIELD_VEC8BIT(vector, q);
    memcpy((char *)ADDR_OBJ(vector) + get_entries_offset(q), entries, size);
    return vector;
}

static UInt get_matrix_field(const Node *node) { return node->data[0] | node->data[1] << 8; }

Obj allocate_matrix(const Node *node)
{
    if (node->size != sizeof(UInt2))
        return fail_malformed(node);
    Obj type = get_compressed_type(node, get_matrix_field(node), MATRIX_TYPE);
    if (!type)
        return 0;
    Obj matrix = NewBag(T_POSOBJ, SIZE_PLEN_GF2MAT(node->count));
    SET_TYPE_POSOBJ(matrix, type);
    SET_LEN_GF2MAT(matrix, 0);
    return matrix;
}

void fill_matrix(const Node *node, Obj matrix)
{
    if (!are_valid_rows(node->words, node->count, get_matrix_field(node))) {
        fail_malformed(node);
        return;
    }
    memcpy(ADDR_OBJ(matrix) + 2, node->words, node->count * sizeof(Obj));
    SET_LEN_GF2MAT(matrix, node->count);
    CHANGED_BAG(matrix);
}
