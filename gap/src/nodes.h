// How a bag is saved: as one node, whose first byte gives its kind. docs/gap.md lists what follows that byte.
//
// Kinds are independent of GAP's TNUMs, which change between releases. GC is disabled during a save or a load, so a
// bag needs no root. No GAP error may leave a callback: see catching.h.
#pragma once

#include "gap_all.h"
#include "library.h"

enum { NODE_FORMAT_VERSION = 1 };

typedef enum {
    KIND_POSITIVE,
    KIND_NEGATIVE,
    KIND_RATIONAL,
    KIND_CYCLOTOMIC,
    KIND_FLOAT,
    KIND_BOOLEAN,
    KIND_CHARACTER,
    KIND_STRING,
    KIND_RANGE,
    KIND_BLIST,
    KIND_LIST,
    KIND_RECORD,
    KIND_PERM2,
    KIND_PERM4,
    KIND_TRANS2,
    KIND_TRANS4,
    KIND_PPERM2,
    KIND_PPERM4,
    KIND_VECTOR,
    KIND_MATRIX,
    KIND_GLOBAL,
    KIND_RECIPE,
    KIND_COUNT,
} Kind;

// The rest of the first byte.
enum {
    KIND_MASK = 0x3f,
    FLAG_SORTED = 0x40,    // of a list
    FLAG_LOCKED = 0x40,    // of a vector
    FLAG_MUTABLE = 0x80,
};

// A node that is being loaded. Its data is not aligned.
typedef struct {
    jlsd_reader_t *reader;
    UInt           tag;
    const UChar   *data;
    UInt           size;
    const Obj     *words;
    UInt           count;
} Node;

static inline UInt get_mutability_flag(Obj obj) { return IS_MUTABLE_OBJ(obj) ? FLAG_MUTABLE : 0; }

static inline UInt apply_mutability(const Node *node, UInt tnum)
{
    return node->tag & FLAG_MUTABLE ? tnum : tnum + IMMUTABLE;
}

// Each kind has `save_`, `allocate_` and `fill_` functions in a file of its own. `allocate_` validates a node's data
// and allocates its bag. `fill_` stores the node's words, which are GAP objects.

// Writes the byte `tag`, followed by `size` bytes of `data`.
void write_node(jlsd_writer_t *writer, UInt tag, const void *data, UInt size);

// Writes `count` words, labelled [1], [2] and so on in an error's path.
void write_elements(jlsd_writer_t *writer, const Obj *elements, UInt count);

// These fail the load, and return null.
Obj fail_load(const Node *node, const char *format, ...) __attribute__((format(printf, 2, 3)));
Obj fail_malformed(const Node *node);

const char *get_kind_name(const Node *node);
