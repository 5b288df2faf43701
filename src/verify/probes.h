/* Inputs that the compiler makes to expose faults, since a saved sample may be zeros or noise.
 * Each is the method's first sample with one thing changed. */
#ifndef HX_VERIFY_PROBES_H
#define HX_VERIFY_PROBES_H

#include "data/sample_set.h"

typedef struct hx_probes {
    hx_sample_set samples;  /* the most useful come first; the first one starts on an empty KV cache */
    size_t realistic_count; /* accuracy is scored on this many; the rest only look for NPU faults */
    bool sample_is_flat;    /* the sample is zeros or constant, so passing on it proves little */
} hx_probes;

/* Makes the probes. `samples` may be empty. The probes are valid as long as the arena, the graph and `samples` are. */
hx_status hx_make_probes(hx_arena *arena, const hx_graph *graph, const hx_sample_set *samples, hx_probes *out,
                         hx_error *error);
bool hx_has_ranking(const hx_graph *graph); /* whether the graph has an argmax or a top-k */

#endif
