/* Rounds the weight of one layer, seen as a matrix with a row for each output channel. */
#ifndef HX_QUANTIZE_WEIGHTS_H
#define HX_QUANTIZE_WEIGHTS_H

#include "cpu/cpu.h"

/* A row is `taps` runs of `inputs` weights. A transposed convolution's weight has the same layout. */
typedef struct hx_weight_matrix {
    const float *data;
    int64_t rows, columns;
    int64_t taps, inputs, rows_per_group;
} hx_weight_matrix;

hx_weight_matrix hx_weight_matrix_of(const hx_node *layer);
/* The input channel that each of the row's runs starts at. */
static inline int64_t hx_first_input(const hx_weight_matrix *w, int64_t row) {
    return row / w->rows_per_group * w->inputs;
}

/* The nearest whole number from `lowest` to `highest`, ties to even. Adding 1.5 * 2^23 drops the fraction. */
static inline float hx_nearest_level(float number, float lowest, float highest) {
    float raised = number > lowest ? number : lowest;
    float shifted = (raised < highest ? raised : highest) + 12582912.0f;
    return shifted - 12582912.0f;
}

/* Chooses a row's scales: one, or with `block` below `count` one for each block. Each of those is then 1 to 16 times
 * the result, the channel's own scale, which is at least `smallest`. */
float hx_choose_row_scales(const float *row, int64_t count, int64_t block, int bits, float smallest, float *scales);

/* Multiplies by each input channel's factor and divides by each output channel's, into `equalized`, which becomes the
 * matrix's data. A NULL list of factors is all 1. */
void hx_equalize_weight(hx_weight_matrix *w, const float *input_factors, const float *output_factors, float *equalized);
/* The nearest values in the encoding, which has a scale for each row or block. */
void hx_round_to_nearest(const hx_weight_matrix *w, const hx_quant *quant, int8_t *values);
/* Makes a weight again from its source, or gives NULL when out of memory. */
hx_blob *hx_repeat_rounding(const hx_host *host, const hx_rounding *rounding, const float *source);

/* Dense float32 products on the CPU back end. */
typedef struct hx_multiplier {
    const hx_host *host;
    hx_cpu_pool *pool;
} hx_multiplier;

/* out[m][n] = the sum over k of a[k][m] * b[k][n]. */
hx_status hx_multiply_columns(const hx_multiplier *multiplier, const float *a, const float *b, int64_t k, int64_t m,
                              int64_t n, float *out, hx_error *error);

/* Rounds a column at a time, moving each error into the columns still to come, so as to keep the layer's output rather
 * than its weights. `covariance` is the input's, [columns][columns], and is overwritten. If it is degenerate,
 * `values` is left as it is. */
hx_status hx_round_compensated(const hx_multiplier *multiplier, const hx_weight_matrix *w, const hx_quant *quant,
                               float *covariance, int8_t *values, hx_error *error);

#endif
