#include "quantize/rules.h"

#include <math.h>

bool hx_is_pixels(const hx_value *value) {
    const hx_node *cast = hx_made_by(value, HX_OP_CAST);
    /* Look through a cast to int32, since the legalizer turns uint8 -> float into uint8 -> int32 -> float. */
    if (cast && cast->in[0]->type.dtype == HX_I32) cast = hx_made_by(cast->in[0], HX_OP_CAST);
    return cast && hx_is_float32(value) && hx_real_dtype(&cast->in[0]->type) == HX_U8;
}

bool hx_is_layer(const hx_node *node) {
    return node->op == HX_OP_CONV || node->op == HX_OP_CONV_TRANSPOSE || node->op == HX_OP_LINEAR;
}

bool hx_touches_floats(const hx_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (hx_is_float32(node->in[i])) return true;
    for (int i = 0; i < node->output_count; i++)
        if (hx_is_float32(node->out[i])) return true;
    return false;
}

static bool is_float_constant(const hx_value *value) { return hx_is_constant(value) && hx_is_float32(value); }
static bool has_constant_bias(const hx_node *node) { return node->input_count < 3 || is_float_constant(node->in[2]); }

bool hx_is_weighted(const hx_node *node) {
    return hx_is_layer(node) && is_float_constant(node->in[1]) && has_constant_bias(node);
}

bool hx_is_matrix_product(const hx_node *node) {
    if (node->op == HX_OP_LINEAR) return true;
    const hx_value *weight = node->in[1];
    return node->op == HX_OP_CONV && hx_count(weight) == hx_dim(weight, 0) * hx_dim(node->in[0], -1) &&
           node->attr.window.groups == 1;
}

hx_encoding_rule hx_rule_for(const hx_node *node) {
    /* A bias is stored as int32, at the input's scale times the weight's. That is possible only if it is a constant. */
    if (hx_is_layer(node) || hx_op_is_norm(node->op)) return has_constant_bias(node) ? HX_RULE_FREE : HX_RULE_NONE;
    switch (node->op) {
    case HX_OP_SIGMOID:
    case HX_OP_TANH: return HX_RULE_FIXED;
    case HX_OP_CONCAT: return HX_RULE_JOINS;
    case HX_OP_PAD:
        return node->attr.pad.mode == HX_PAD_CONSTANT && node->attr.pad.value != 0 ? HX_RULE_JOINS : HX_RULE_KEEPS;
    case HX_OP_SCATTER:
    case HX_OP_SCATTER_ELEMENTS: return node->attr.index.combine == HX_COMBINE_SET ? HX_RULE_JOINS : HX_RULE_NONE;
    case HX_OP_MAX_POOL:
    case HX_OP_AMAX:
    case HX_OP_AMIN:
    case HX_OP_TOPK:
    case HX_OP_DETACH: return HX_RULE_KEEPS;
    case HX_OP_RESIZE: return node->attr.resize.mode == HX_NEAREST ? HX_RULE_KEEPS : HX_RULE_FREE;
    case HX_OP_POW: return hx_is_constant(node->in[1]) && hx_count(node->in[1]) == 1 ? HX_RULE_FREE : HX_RULE_NONE;
    case HX_OP_PROD:
    case HX_OP_ATAN2:
    case HX_OP_GRID_SAMPLE:
    case HX_OP_ATTENTION:
    case HX_OP_FFT:
    case HX_OP_NMS:
    case HX_OP_ROI_ALIGN:
    case HX_OP_OPAQUE: return HX_RULE_NONE;
    default: return hx_op_has(node->op, HX_MOVES) ? HX_RULE_KEEPS : HX_RULE_FREE;
    }
}

bool hx_cannot_absorb_clamp(const hx_node *node) {
    if (node->op == HX_OP_MUL) return hx_is_constant(node->in[0]) || hx_is_constant(node->in[1]);
    return hx_needs_whole_range(node);
}

hx_affine hx_fixed_encoding(hx_op op, int bits) {
    if (op == HX_OP_TANH) return (hx_affine){ldexpf(2, -bits), 1 << (bits - 1)};
    return (hx_affine){ldexpf(1, -bits), 0};
}

bool hx_needs_symmetry(const hx_node *node, int operand, int bits) {
    return bits == 16 && operand == 1 && (node->op == HX_OP_MATMUL || hx_is_layer(node) || hx_op_is_norm(node->op));
}
