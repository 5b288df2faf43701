/* Rounds a weight to the nearest levels. Program files omit such weights, and the debugger computes them again from the
 * model. So these functions must give the same bytes on every machine and in every release. */
#include "ir/constant.h"
#include "quantize/weights.h"

void hx_equalize_weight(hx_weight_matrix *w, const float *input_factors, const float *output_factors,
                        float *equalized) {
    if (!input_factors && !output_factors) return;
    for (int64_t run = 0; run < w->rows * w->taps; run++) {
        int64_t row = run / w->taps, first = hx_first_input(w, row);
        float inverse = output_factors ? 1 / output_factors[row] : 1;
        const float *from = w->data + run * w->inputs;
        float *to = equalized + run * w->inputs;
        if (input_factors) {
#pragma omp simd
            for (int64_t k = 0; k < w->inputs; k++) to[k] = from[k] * input_factors[first + k] * inverse;
        } else {
#pragma omp simd
            for (int64_t k = 0; k < w->inputs; k++) to[k] = from[k] * inverse;
        }
    }
    w->data = equalized;
}

void hx_round_to_nearest(const hx_weight_matrix *w, const hx_quant *quant, int8_t *values) {
    int64_t runs = (int64_t)quant->scale_count, length = w->rows * w->columns / runs;
    float highest = quant->bits == 4 ? 7 : 127, lowest = quant->bits == 4 ? -8 : -127;
    for (int64_t run = 0; run < runs; run++) {
        const float *weights = w->data + run * length;
        float scale = quant->scales[run];
#pragma omp simd
        for (int64_t k = 0; k < length; k++)
            values[run * length + k] = (int8_t)hx_nearest_level(weights[k] / scale, lowest, highest);
    }
}

hx_blob *hx_repeat_rounding(const hx_host *host, const hx_rounding *rounding, const hx_value *source) {
    int64_t count = rounding->count, rows = (int64_t)rounding->quant->scale_count, columns = count / rows;
    float *equalized = hx_alloc(host, (size_t)count, sizeof *equalized);
    hx_weight_matrix w = {
        equalized, rows, columns, columns / rounding->inputs, rounding->inputs, rows / rounding->groups};
    hx_blob *values = equalized ? hx_blob_create(host, (size_t)count) : NULL;
    if (values) {
        hx_read_reals(source, 0, (size_t)count, equalized);
        hx_equalize_weight(&w, rounding->input_factors, rounding->output_factors, equalized);
        hx_round_to_nearest(&w, rounding->quant, values->data);
    }
    hx_free(host, equalized);
    return values;
}
