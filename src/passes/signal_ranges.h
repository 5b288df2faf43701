/* Measures how widely the values of a signal-processing graph range. */
#ifndef HX_PASSES_SIGNAL_RANGES_H
#define HX_PASSES_SIGNAL_RANGES_H

#include "data/sample_set.h"

/* What is known of one value. Only a value with `is_watched` set has its range measured. */
typedef struct hx_signal {
    bool scales;      /* it scales with the loudness of an input, of state or of a transform */
    bool is_spectrum; /* it also comes from a Fourier transform or a bank of long filters */
    int filters_left; /* how many more products with a constant matrix may follow and count as filters, not layers */
    bool is_watched;
    float least, largest; /* its smallest and largest magnitudes, if it is watched */
} hx_signal;

/* Sets `least` and `largest` of the watched values by running the samples, silence and a full-scale tone. `signals` is
 * indexed by value id. If any value is a spectrum, *out_tone gets the tone, which lasts as long as the hx_ir. */
hx_status hx_measure_signals(const hx_graph *graph, const hx_sample_set *samples, int threads, hx_signal *signals,
                             hx_sample_set *out_tone, hx_error *error);

#endif
