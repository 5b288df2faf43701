/* Signal processing around a network. A spectrum scales with the loudness of its input, from silence to full scale, so
 * it spans more than float16 or an integer holds, and an epsilon that guards its logarithm vanishes there. */
#ifndef HX_COMPILER_SIGNALS_H
#define HX_COMPILER_SIGNALS_H

#include "compilation/compilation.h"

/* What is known of one value. */
typedef struct hx_signal {
    bool scales;      /* it follows the level of an input, of state or of a transform's result */
    bool is_spectrum; /* and that by way of a Fourier transform or a bank of long filters */
    int filters_left; /* how many more products with constants it may pass, before they count as the network */
    bool is_watched;
    float least, largest; /* magnitudes, if it is watched */
} hx_signal;

/* signal_ranges.c */

/* Measures the watched values on the samples, on silence and on a full-scale tone. `signals` goes by value id. If any
 * is a spectrum, *out_tone gets that tone, which lasts as long as the hx_ir. */
hx_status hx_measure_signals(const hx_graph *graph, const hx_sample_set *samples, int threads, hx_signal *signals,
                             hx_sample_set *out_tone, hx_error *error);

/* signals.c */

/* Unless all is float32 on the CPU already: gives an `fp32_reason` to the transforms, to the nodes whose operands no
 * narrower type holds, and to the arithmetic between those and the network, which then stays in one piece. */
hx_status hx_stage_keep_signals(hx_compilation *c, hx_error *error);

#endif
