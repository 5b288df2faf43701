#include "cpu/steps/int/common.h"

#include <math.h>

hx_coding hx_coding_of(const hx_value *value) {
    const hx_quant *quant = value->type.quant;
    if (!quant || quant->axis >= 0 || (quant->storage != HX_U8 && quant->storage != HX_U16) || hx_count(value) == 0) {
        return (hx_coding){0};
    }
    return (hx_coding){quant->scales[0], quant->zero_point, (int)hx_dtype_size(quant->storage)};
}

bool hx_is_channel_constant(const hx_value *value) {
    return hx_is_constant(value) && value->data && hx_rank(value) == 1 &&
           (!value->type.quant || value->type.quant->block == 0);
}

static float channel_scale(const hx_quant *quant, int64_t channel) {
    return quant->scales[quant->axis < 0 ? 0 : channel];
}

double hx_channel_real(const hx_value *value, int64_t channel) {
    const hx_quant *quant = value->type.quant;
    double stored = hx_load_real(value->type.dtype, value->data, (size_t)channel);
    return quant ? (stored - quant->zero_point) * channel_scale(quant, channel) : stored;
}

bool hx_can_requantize(double largest, double scale, double bias) {
    return largest * fabs(scale) + fabs(bias) < INT32_MAX / 2;
}

bool hx_is_integer_layer(const hx_node *node) {
    if (node->op != HX_OP_CONV && node->op != HX_OP_LINEAR) return false;
    int size = hx_coding_of(node->in[0]).size;
    const hx_value *weight = node->in[1];
    const hx_quant *quant = weight->type.quant;
    if (size == 0 || hx_coding_of(node->out[0]).size != size || !hx_is_constant(weight) || !weight->data) return false;
    if (!quant || quant->storage != HX_I8 || quant->zero_point != 0 || quant->axis > 0) return false;
    if (node->input_count > 2 && !hx_is_channel_constant(node->in[2])) return false;

    int64_t depth = hx_count(weight) / hx_dim(weight, 0);
    if (depth > HX_INTEGER_MAX_DEPTH) return false;
    if (quant->block) return size == 2 && quant->block % HX_INTEGER_STEP == 0 && depth % quant->block == 0;
    for (int64_t channel = 0; size == 1 && channel < hx_dim(weight, 0); channel++) {
        double largest = (double)depth * UINT8_MAX * -INT8_MIN;
        if (!hx_can_requantize(largest, hx_layer_scale(node, channel), hx_layer_bias(node, channel))) return false;
    }
    return true;
}

double hx_layer_scale(const hx_node *node, int64_t channel) {
    const hx_quant *in = node->in[0]->type.quant;
    double ratio = (double)in->scales[0] / node->out[0]->type.quant->scales[0];
    return in->storage == HX_U16 ? ratio : ratio * channel_scale(node->in[1]->type.quant, channel);
}

double hx_layer_bias(const hx_node *node, int64_t channel) {
    const hx_quant *out = node->out[0]->type.quant;
    return (node->input_count > 2 ? hx_channel_real(node->in[2], channel) / out->scales[0] : 0) + out->zero_point;
}

double hx_sum_scale(const hx_node *node, int64_t divisor) {
    return (double)hx_coding_of(node->in[0]).scale / hx_coding_of(node->out[0]).scale / (double)divisor;
}

bool hx_can_sum(const hx_node *node, int64_t count, int64_t divisor) {
    return count <= INT32_MAX / (UINT8_MAX + 1) &&
           hx_can_requantize((double)count * UINT8_MAX, hx_sum_scale(node, divisor), UINT8_MAX);
}
