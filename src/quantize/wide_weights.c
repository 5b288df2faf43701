#include "quantize/wide_weights.h"

#include "ir/constant.h"
#include "quantize/constants.h"
#include "quantize/weights.h"

/* The second layer's bias takes at most this many steps of its encoding, so that it fits in 32 bits. */
#define MOST_BIAS_STEPS 0x1p30f

/* The layer's equalized float weight, less the rounded one. `numbers` has room for the weight. */
static hx_weight_matrix weight_remainder(const hx_quantizer *q, const hx_node *layer, float *numbers) {
    const hx_rounded_weight *rounded = q->nodes[layer->id].weight;
    hx_weight_matrix w = hx_weight_matrix_of(layer);
    w.data = numbers;
    hx_read_reals(layer->in[1], 0, (size_t)hx_count(layer->in[1]), numbers);
    hx_equalize_weight(&w, hx_input_factors(q, layer), hx_notes(q, layer->out[0])->factors, numbers);
    const int8_t *levels = rounded->values->data;
    for (int64_t row = 0; row < w.rows; row++)
        for (int64_t i = row * w.columns; i < (row + 1) * w.columns; i++)
            numbers[i] -= (float)levels[i] * rounded->quant->scales[row];
    return w;
}

/* Undoes the correction of the first layer's bias, since the error that it cancels is gone. */
static float bias_remainder(const hx_quantizer *q, const hx_node *layer, int64_t row) {
    const float *factors = hx_notes(q, layer->out[0])->factors;
    float exact = layer->input_count > 2 ? ((const float *)layer->in[2]->data)[row] : 0;
    return exact / (factors ? factors[row] : 1) - q->nodes[layer->id].weight->bias[row];
}

/* Fills in[1] and in[2] with the second layer's weight and bias. in[0] is its input. */
static void encode_remainder(hx_builder *b, const hx_quantizer *q, const hx_node *layer, hx_value **in) {
    size_t count = (size_t)hx_count(layer->in[1]), rows = (size_t)hx_dim(layer->in[1], 0);
    float *numbers = hx_alloc(q->arena.host, count + 2 * rows, sizeof *numbers);
    if (!numbers) {
        hx_builder_fail_memory(b);
        return;
    }
    float *bias = numbers + count, *scales = bias + rows;
    hx_weight_matrix w = weight_remainder(q, layer, numbers);
    for (int64_t row = 0; row < w.rows; row++) {
        bias[row] = bias_remainder(q, layer, row);
        float smallest = fmaxf(fabsf(bias[row]) / hx_scale_of(in[0]) / MOST_BIAS_STEPS,
                               q->nodes[layer->id].weight->channel_scales[row] / 256);
        hx_choose_row_scales(w.data + row * w.columns, w.columns, w.columns, 8, smallest, &scales[row]);
    }
    const hx_quant *quant = hx_keep_quant(b, (hx_quant){HX_I8, 8, 0, 0, 0, rows, scales});
    void *levels = NULL;
    if (quant) in[1] = hx_new_constant(b, (hx_type){HX_I8, layer->in[1]->type.shape, quant}, &levels);
    if (levels) hx_round_to_nearest(&w, quant, levels);
    in[2] = hx_quantized_bias(b, bias, w.rows, in[0], scales, rows);
    hx_free(q->arena.host, numbers);
}

hx_value *hx_emit_wide_layer(hx_builder *b, const hx_quantizer *q, const hx_node *layer, const hx_node_spec *coarse) {
    if (!hx_builder_ok(b)) return &b->poison;
    /* Only the sum may saturate, as it does in place of a ReLU. So its terms get twice its range, on both sides. */
    float scale = coarse->quant->scales[0] * 4;
    hx_node_spec term = *coarse;
    term.quant = hx_keep_quant(b, (hx_quant){HX_U16, 16, -1, 0, 1 << 15, 1, &scale});
    hx_value *first[HX_MAX_RESULTS], *second[HX_MAX_RESULTS], *sum[HX_MAX_RESULTS];
    hx_value *operands[] = {coarse->in[0], &b->poison, &b->poison};
    hx_emit_node(b, &term, first);
    encode_remainder(b, q, layer, operands);
    term.in = operands;
    hx_emit_node(b, &term, second);
    if (!hx_builder_ok(b)) return &b->poison;
    hx_emit_node(b, &(hx_node_spec){HX_OP_ADD, (hx_value *[]){first[0], second[0]}, 2, NULL, coarse->quant}, sum);
    return hx_builder_ok(b) ? sum[0] : &b->poison;
}
