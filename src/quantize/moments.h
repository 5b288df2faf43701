/* Measures the covariance of layers' inputs, for compensated rounding.
 *
 * A covariance grows with the square of a layer's width. So in a large model a wide input is cut into spans of
 * channels, and only the covariance within each span is measured. */
#ifndef HX_QUANTIZE_MOMENTS_H
#define HX_QUANTIZE_MOMENTS_H

#include "quantize/quantizer.h"
#include "quantize/weights.h"

typedef struct hx_moments {
    int64_t channels, span; /* the last span may be shorter */
    int64_t rows, pending_rows;
    double *sums;    /* by channel */
    float *products; /* for each span, the sum of the outer products of its rows */
    float *pending;  /* for each span, the rows that have yet to be added to `products` */
} hx_moments;

/* The moments that one pass over the data measures. Start from a zeroed one with the first three members set. */
typedef struct hx_moments_pass {
    const hx_quantizer *q;
    const hx_multiplier *multiplier;
    hx_arena arena;
    hx_moments *inputs; /* by value id */
    float *scratch;     /* room for the covariance of the widest span */
} hx_moments_pass;

/* Measures the inputs of the nodes that `wanted` flags by id, from node `first` on, for as many as fit in memory.
 * *out_end is the index of the first node that was not covered. */
hx_status hx_measure_moments(hx_moments_pass *pass, const bool *wanted, size_t first, size_t *out_end, hx_error *error);

/* The covariance of the span that starts at channel `first`, with each channel divided by its factor. `factors` may be
 * NULL. The numbers are in the pass's scratch memory. */
hx_covariance hx_span_covariance(const hx_moments_pass *pass, const hx_moments *m, int64_t first, const float *factors);

#endif
