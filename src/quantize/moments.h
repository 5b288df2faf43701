/* Measures the covariance of what layers' weights multiply, for compensated rounding. For a linear layer that is a row
 * of its input, and for a convolution it is a patch: the pixels under one position of the kernel.
 *
 * A covariance grows with the square of a layer's width. So in a large model a wide input is cut into spans of
 * columns, and only the covariance within each span is measured. */
#ifndef HX_QUANTIZE_MOMENTS_H
#define HX_QUANTIZE_MOMENTS_H

#include "quantize/quantizer.h"
#include "quantize/weights.h"

typedef struct hx_moments {
    const hx_node *layer;    /* the first of the layers that share these moments */
    struct hx_moments *next; /* other moments of the same input */
    int64_t columns, span;   /* the last span may be shorter */
    double share;            /* how many of the rows go into the products, from 0 to 1 */
    int64_t rows, kept_rows, pending_rows;
    double *sums, *kept_sums; /* by column: of all the rows, and of those in the products */
    float *products;          /* for each span, the sum of the outer products of its rows */
    float *pending;           /* the rows that have yet to be added to `products` */
} hx_moments;

/* The moments that one pass over the data measures. Start from a zeroed one with the first three members set. */
typedef struct hx_moments_pass {
    const hx_quantizer *q;
    const hx_multiplier *multiplier;
    hx_arena arena;
    hx_moments **inputs; /* by value id */
    float *scratch;      /* room for the covariance of the widest span */
    float *strips;       /* room for two strips of the pending rows */
} hx_moments_pass;

/* Whether the layer's moments can be measured: it is a LINEAR, or a CONV without groups. */
bool hx_has_moments(const hx_node *layer);
/* Measures the inputs of the nodes that `wanted` flags by id, from node `first` on, for as many as fit in memory.
 * *out_end is the index of the first node that was not covered. */
hx_status hx_measure_moments(hx_moments_pass *pass, const bool *wanted, size_t first, size_t *out_end, hx_error *error);
/* NULL if the pass did not measure the layer's moments. */
const hx_moments *hx_moments_of(const hx_moments_pass *pass, const hx_node *layer);

/* The covariance of the span that starts at column `first`, with each input channel divided by its factor. `factors`
 * may be NULL. The numbers are in the pass's scratch memory. */
hx_covariance hx_span_covariance(const hx_moments_pass *pass, const hx_moments *m, int64_t first, const float *factors);

#endif
