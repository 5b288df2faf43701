/* Random errors of the size that a sound NPU makes in each op. Running a graph with and without them shows how much of
 * a difference in its outputs is to be expected, however well or badly conditioned the graph is. */
#ifndef HX_VERIFY_JITTER_H
#define HX_VERIFY_JITTER_H

#include "ir/graph.h"

typedef struct hx_jitter {
    uint64_t random;
    bool rounds_only; /* leaves out the error of approximating functions such as tanh */
} hx_jitter;

/* Perturbs the contents of an input or a result in place. Integers, and what is only moved, stay as they are. */
void hx_add_jitter(hx_jitter *jitter, const hx_value *value, void *data);

#endif
