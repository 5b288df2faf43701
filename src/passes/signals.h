/* Signal processing around a network. A spectrum scales with the loudness of its input, from silence to full scale, so
 * it spans more than float16 or an integer holds, and an epsilon that guards its logarithm vanishes there. */
#ifndef HX_PASSES_SIGNALS_H
#define HX_PASSES_SIGNALS_H

#include "data/sample_set.h"

typedef struct hx_signal_options {
    const hx_sample_set *samples;
    int threads;
    bool quantizes; /* the rest of the graph will be in integers, not in float16 */
} hx_signal_options;

/* Keeps three kinds of node in float32: Fourier transforms, nodes whose operands span too much for a narrower type, and
 * the arithmetic between those and the network. For a graph that takes a spectrum, *out_tone gets a full-scale input.
 */
hx_status hx_keep_signals(hx_graph **graph, const hx_signal_options *options, hx_sample_set *out_tone, hx_error *error);

#endif
