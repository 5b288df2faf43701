/* Keeps the signal processing around a network in float32. A spectrum scales with its input's loudness, so it spans
 * more than float16 or an integer can hold, and the epsilon added before its logarithm would round to zero in them. */
#ifndef HX_PASSES_SIGNALS_H
#define HX_PASSES_SIGNALS_H

#include "data/sample_set.h"

typedef struct hx_signal_options {
    const hx_sample_set *samples;
    int threads;
    bool quantizes; /* the rest of the graph will be in integers, not in float16 */
} hx_signal_options;

/* Keeps in float32: Fourier transforms, nodes whose operands span too wide a range for a narrower type, and the
 * arithmetic between those and the network. If the graph computes a spectrum, *out_tone gets samples that hold a
 * full-scale tone. */
hx_status hx_keep_signals(hx_graph **graph, const hx_signal_options *options, hx_sample_set *out_tone, hx_error *error);

#endif
