/* Lowers layer, RMS and group norms. */
#include <math.h>

#include "npu/lower/lower.h"

/* HTP's quantized GroupNorm is wrong if its channels were concatenated anywhere but at a multiple of 32. */
static bool normalizes_uneven_parts(const hx_node *node) {
    const hx_node *concat = hx_made_by(hx_before_layout(node->in[0]), HX_OP_CONCAT);
    if (node->op != HX_OP_GROUP_NORM || !node->in[0]->type.quant || !concat) return false;
    bool is_uneven = false;
    for (int i = 0; i + 1 < concat->input_count; i++) is_uneven |= hx_dim(concat->in[i], -1) % 32 != 0;
    return is_uneven && concat->attr.axis == hx_rank(concat->out[0]) - 1;
}

/* QAIRT 2.47 cannot prepare an RmsNorm without a bias. One of zeros costs no cycles. */
static hx_net_tensor *zero_bias(hx_lowering *l, const hx_net_tensor *x, const hx_net_tensor *gain) {
    hx_type type = gain->type;
    if (x->type.quant && type.quant)
        type = (hx_type){HX_I32, type.shape,
                         hx_new_encoding(l, HX_I32, x->type.quant->scales[0] * type.quant->scales[0], 0)};
    return hx_static_full(l, type, 0);
}

/* Emits a norm whose input is viewed as `shape`. The caller adds the parameters other than epsilon. */
static hx_net_tensor *emit_norm(hx_lowering *l, const hx_node *node, const char *type, hx_shape shape) {
    hx_net_tensor *in[3] = {hx_operand_as(l, node->in[0], shape)};
    if (normalizes_uneven_parts(node)) in[0] = hx_emit_apart(l, in[0]);
    for (int i = 1; i < node->input_count; i++) {
        in[i] = hx_operand(l, node->in[i]);
        /* QNN's norms refuse a per-channel encoding even if there is only one channel, so make it per-tensor. */
        const hx_quant *quant = in[i]->type.quant;
        if (quant && quant->axis >= 0 && quant->scale_count == 1)
            in[i]->type.quant = hx_new_encoding(l, quant->storage, quant->scales[0], quant->zero_point);
    }
    hx_type result = hx_with_shape(hx_inner_type(node->out[0]), shape);
    if (!in[2]) in[2] = zero_bias(l, in[0], in[1]);
    hx_net_tensor *normalized = hx_net_emit(l->net, type, in, 3, result);
    hx_net_param_float(l->net, "epsilon", node->attr.norm.epsilon);
    return normalized;
}

/* The shape in which to run a norm. HTP's RmsNorm is wrong if the third axis from the end is longer than 8, so it gets
 * a flat list of rows. HTP's LayerNorm splits its rows into 8 groups, along with any sums and products before it, and
 * is wrong if those broadcast. In that case it is given its rows in 8 groups already. */
static hx_shape norm_shape(const hx_lowering *l, const hx_node *node) {
    const hx_value *x = node->in[0];
    int64_t rows = hx_count(x) / hx_dim(x, -1);
    if (node->op == HX_OP_RMS_NORM) return HX_SHAPE(1, rows, hx_dim(x, -1));
    if (l->values[x->id].follows_broadcast && rows % 8 == 0) return HX_SHAPE(1, 8, rows / 8, hx_dim(x, -1));
    return x->type.shape;
}

static void add_last_axis(hx_lowering *l, hx_shape shape) {
    hx_net_param_uints(l->net, "axes", HX_SHAPE(1), (int64_t[]){shape.rank - 1});
}

/* A quantized constant's numbers. NULL if the value is computed, or the netlist has failed. */
static float *numbers_of(hx_lowering *l, const hx_value *value) {
    float *numbers = hx_is_constant(value) ? hx_net_alloc(l->net, (size_t)hx_count(value), sizeof *numbers) : NULL;
    if (numbers) hx_dequantize_data(&value->type, value->data, numbers);
    return numbers;
}

static hx_net_tensor *static_vector(hx_lowering *l, const float *numbers, int64_t count, const hx_quant *quant) {
    if (!quant) return &l->net->poison;
    hx_type type = {quant->storage, HX_SHAPE(count), quant};
    void *data = hx_net_alloc(l->net, 1, hx_type_bytes(&type));
    if (data) hx_quantize_data(&type, numbers, data);
    return hx_net_static(l->net, type, data);
}

static float peak_of(const float *numbers, int64_t count) {
    float peak = 0;
    for (int64_t i = 0; i < count; i++) peak = fmaxf(peak, fabsf(numbers[i]));
    return peak;
}

/* A LayerNorm with one positive gain for all channels, which 8 bits hold exactly. */
static hx_net_tensor *emit_uniform_norm(hx_lowering *l, const hx_node *node, float gain, const float *bias,
                                        const hx_quant *quant) {
    hx_shape shape = norm_shape(l, node);
    int64_t channels = hx_dim(node->in[0], -1);
    float step = gain / UINT8_MAX;
    float bias_step = fmaxf(node->in[0]->type.quant->scales[0] * step, 0x1p-30f * peak_of(bias, channels));
    hx_net_tensor *in[3] = {hx_operand_as(l, node->in[0], shape)};
    in[1] = hx_static_full(l, (hx_type){HX_U8, HX_SHAPE(channels), hx_new_encoding(l, HX_U8, step, 0)}, gain);
    in[2] = static_vector(l, bias, channels, hx_new_encoding(l, HX_I32, bias_step, 0));
    hx_net_tensor *normalized = hx_net_emit(l->net, "LayerNorm", in, 3, (hx_type){HX_U16, shape, quant});
    hx_net_param_float(l->net, "epsilon", node->attr.norm.epsilon);
    add_last_axis(l, shape);
    return normalized;
}

static bool is_uniform(const float *gain, int64_t channels) {
    for (int64_t c = 0; c < channels; c++)
        if (gain[c] != gain[0]) return false;
    return gain[0] > 0;
}

/* Before V73, a LayerNorm's gain has at most 8 bits. So a 16-bit gain is applied afterwards. The norm adds the bias
 * divided by the gain, unless that is larger than a normalized number can be: then a third op adds the bias. */
static hx_net_tensor *emit_norm_then_gain(hx_lowering *l, const hx_node *node) {
    int64_t channels = hx_dim(node->in[0], -1);
    const hx_quant *wanted = node->out[0]->type.quant;
    const float *gain = numbers_of(l, node->in[1]), *bias = numbers_of(l, node->in[2]);
    float *early_bias = hx_net_alloc(l->net, (size_t)channels, sizeof *early_bias);
    if (!bias || !early_bias) return hx_refuse(l, "a quantized LayerNorm needs a constant bias");
    if (gain && is_uniform(gain, channels)) return emit_uniform_norm(l, node, gain[0], bias, wanted);

    float bound = sqrtf((float)channels), bias_peak = peak_of(bias, channels);
    bool adds_early = true;
    for (int64_t c = 0; c < channels; c++) adds_early &= fabsf(bias[c]) <= (gain ? bound * fabsf(gain[c]) : 0);
    for (int64_t c = 0; c < channels && adds_early && gain; c++) early_bias[c] = bias[c] == 0 ? 0 : bias[c] / gain[c];
    bound += peak_of(early_bias, channels);
    hx_net_tensor *in[2] = {emit_uniform_norm(l, node, 1, early_bias, hx_encoding_of_range(l, -bound, bound))};
    in[1] = hx_operand(l, node->in[1]);
    hx_type result = {HX_U16, in[0]->type.shape, wanted}, product = result;
    float lowest = -wanted->scales[0] * (float)wanted->zero_point, highest = lowest + wanted->scales[0] * UINT16_MAX;
    if (!adds_early) product.quant = hx_encoding_of_range(l, lowest - bias_peak, highest + bias_peak);
    in[0] = hx_net_emit(l->net, "ElementWiseMultiply", in, 2, product);
    if (adds_early) return in[0];
    in[1] = static_vector(l, bias, channels, hx_encoding_of_range(l, -bias_peak, bias_peak));
    return hx_net_emit(l->net, "ElementWiseAdd", in, 2, result);
}

static bool is_all_16_bits(const hx_node *norm) {
    const hx_value *values[] = {norm->in[0], norm->in[1], norm->out[0]};
    for (size_t i = 0; i < HX_COUNT(values); i++)
        if (!values[i]->type.quant || values[i]->type.dtype != HX_U16) return false;
    return true;
}

hx_net_tensor *hx_lower_norm(hx_lowering *l, const hx_node *node) {
    if (l->is_old && node->op == HX_OP_LAYER_NORM && is_all_16_bits(node)) return emit_norm_then_gain(l, node);
    hx_shape shape = norm_shape(l, node);
    hx_net_tensor *normalized = emit_norm(l, node, node->op == HX_OP_RMS_NORM ? "RmsNorm" : "LayerNorm", shape);
    add_last_axis(l, shape);
    return normalized;
}

/* The image on which to run a GroupNorm. HTP regroups a quantized one's pixels into 8 rows, with LayerNorm's fault. */
static hx_shape group_norm_shape(const hx_lowering *l, const hx_value *x) {
    int64_t pixels = hx_shape_span(&x->type.shape, 1, hx_rank(x) - 1);
    int64_t height = hx_rank(x) > 2 ? pixels / hx_dim(x, -2) : 1;
    if (x->type.quant && l->values[x->id].follows_broadcast && pixels % 8 == 0 && height % 8 != 0) height = 8;
    return HX_SHAPE(hx_dim(x, 0), height, pixels / height, hx_dim(x, -1));
}

hx_net_tensor *hx_lower_group_norm(hx_lowering *l, const hx_node *node) {
    hx_net_tensor *normalized = emit_norm(l, node, "GroupNorm", group_norm_shape(l, node->in[0]));
    hx_net_param_uint(l->net, "group", node->attr.norm.groups);
    return normalized;
}
