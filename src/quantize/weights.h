/* Rounds the weight of one layer, seen as a matrix with a row for each output channel. */
#ifndef HX_QUANTIZE_WEIGHTS_H
#define HX_QUANTIZE_WEIGHTS_H

#include "cpu/cpu.h"

/* Each row holds `inputs` weights for each of `taps` kernel positions. Transposed convolutions have the same layout. */
typedef struct hx_weight_matrix {
    const float *data;
    int64_t rows, columns;
    int64_t taps, inputs, rows_per_group;
} hx_weight_matrix;

/* `data` is NULL if the weight is held in 16 bits: see hx_read_reals. */
hx_weight_matrix hx_weight_matrix_of(const hx_node *layer);
/* The first input channel that a row reads. It is 0 except in a grouped convolution. */
static inline int64_t hx_first_input(const hx_weight_matrix *w, int64_t row) {
    return row / w->rows_per_group * w->inputs;
}

/* Clips to `lowest` and `highest`, and rounds half to even. Adding 1.5 * 2^23 to a float drops its fraction. */
static inline float hx_nearest_level(float number, float lowest, float highest) {
    float raised = number > lowest ? number : lowest;
    float shifted = (raised < highest ? raised : highest) + 12582912.0f;
    return shifted - 12582912.0f;
}

/* Writes the scales for a row of `count` weights: one for each `block` weights. Returns the channel's scale, which is
 * at least `smallest`. If the row has several blocks, each block's scale is 1 to 16 times the channel's. */
float hx_choose_row_scales(const float *row, int64_t count, int64_t block, int bits, float smallest, float *scales);

/* Multiplies each weight by its input channel's factor, and divides it by its output channel's. The result goes to
 * `equalized`, and w->data then points there. A NULL array of factors stands for all 1. */
void hx_equalize_weight(hx_weight_matrix *w, const float *input_factors, const float *output_factors, float *equalized);
/* Rounds each weight to the nearest level of `quant`, which has a scale for each row or for each block. */
void hx_round_to_nearest(const hx_weight_matrix *w, const hx_quant *quant, int8_t *values);
/* Computes a rounded weight again, from the float weight and the record of its rounding. NULL when out of memory. */
hx_blob *hx_repeat_rounding(const hx_host *host, const hx_rounding *rounding, const hx_value *source);

/* What hx_multiply_columns needs to run float32 matrix products on the CPU back end. */
typedef struct hx_multiplier {
    const hx_host *host;
    hx_cpu_pool *pool;
} hx_multiplier;

/* out[m][n] = the sum over k of a[k][m] * b[k][n]. */
hx_status hx_multiply_columns(const hx_multiplier *multiplier, const float *a, const float *b, int64_t k, int64_t m,
                              int64_t n, float *out, hx_error *error);

/* The covariance of a layer's input channels `first` to before `first + size`, measured on `samples` rows. */
typedef struct hx_covariance {
    float *numbers; /* [size][size]; only the upper triangle is set */
    int64_t first, size, samples;
    float distrust; /* this many times the usual damping is added to that damping */
} hx_covariance;

/* Rounds those columns of the weight again, one at a time, and offsets each error in the columns still to come. This
 * minimizes the error of the layer's output, not of its weights. Block scales are chosen again too: `scales` is
 * quant->scales, and each row's largest stays. The covariance is overwritten. If it is not positive definite, `values`
 * and `scales` are left unchanged. */
hx_status hx_round_compensated(const hx_multiplier *multiplier, const hx_weight_matrix *w, const hx_quant *quant,
                               hx_covariance covariance, float *scales, int8_t *values, hx_error *error);

#endif
