/* Jitter is random error of the size that a correct NPU makes in each op. Running a graph with and without it shows how
 * much the graph magnifies rounding, and so how far a correct NPU's outputs may be from the CPU's. */
#ifndef HX_VERIFY_JITTER_H
#define HX_VERIFY_JITTER_H

#include "ir/graph.h"

typedef struct hx_jitter {
    uint64_t random;
    bool rounds_only; /* leaves out the error of approximating functions such as tanh */
} hx_jitter;

/* Adds jitter to a value's contents in place. Integers, and results of ops that only move data, are left alone. */
void hx_add_jitter(hx_jitter *jitter, const hx_value *value, void *data);

#endif
