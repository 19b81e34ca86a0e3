/* Prints the value of each expression in src/host/layout.rs, which the test writes to expressions.h. */
#include <julia.h>
#include <julia_gcext.h>
#include <stdio.h>

#if JULIA_VERSION_MINOR == 10
#define VECTOR_LENGTH length
#define SINCE_1_12(expression, unused) unused
#define LAYOUT_FLAG(name) name
#else
#define VECTOR_LENGTH dimsize
#define SINCE_1_12(expression, unused) expression
#define LAYOUT_FLAG(name) flags.name
#endif

#define SHOW(expression) printf("%zu\n", (size_t)(expression))

static uint16_t get_foreign_layout_flags(void)
{
    jl_datatype_layout_t layout = {.LAYOUT_FLAG(fielddesc_type) = 3};
    uint16_t flags;
    memcpy(&flags, &layout.alignment + 1, sizeof flags);
    return flags;
}

static uintptr_t get_in_image_header(void)
{
    jl_taggedvalue_t tagged = {.header = 0};
    tagged.bits.in_image = 1;
    return tagged.header;
}

/* The header bits for which Julia's own write barrier queues a parent. */
static int queued;
void jl_gc_queue_root(const jl_value_t *parent) { queued = parent != NULL; }

static uintptr_t find_barrier_bits(void)
{
    uintptr_t parent[2] = {0}, young_child[2] = {0};
    for (queued = 0; parent[0] < 16; parent[0]++) {
        jl_gc_wb(parent + 1, young_child + 1);
        if (queued)
            break;
    }
    return parent[0];
}

/* The header bit of a child for which the write barrier does nothing. */
static uintptr_t find_marked_bit(void)
{
    uintptr_t parent[2] = {find_barrier_bits()}, child[2] = {0};
    do {
        child[0]++;
        queued = 0;
        jl_gc_wb(parent + 1, child + 1);
    } while (queued);
    return child[0];
}

int main(void)
{
#include "expressions.h"
    return 0;
}
