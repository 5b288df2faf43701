/* Lowers the ops that work along an axis: reductions, argmax, top-k, cumulative sums, softmax and the norms. */
#include "npu/lower/lower.h"

hx_net_tensor *hx_lower_reduce(hx_lowering *l, const hx_node *node) {
    int64_t axes[HX_MAX_RANK] = {0};
    int count = 0;
    /* Leave out axes of length 1. In 16 bits, HTP gets the encoding wrong if it reduces one along with other axes. */
    for (int axis = 0; axis < hx_rank(node->in[0]); axis++)
        if (node->attr.reduce.axes >> axis & 1 && hx_dim(node->in[0], axis) > 1) axes[count++] = axis;
    if (count == 0) return hx_lower_reshape(l, node);
    hx_net_tensor *result = hx_emit_direct(l, node, l->op_type);
    hx_net_param_uints(l->net, "axes", HX_SHAPE(count), axes);
    hx_net_param_bool(l->net, "keep_dims", true);
    return result;
}

hx_net_tensor *hx_lower_argmax(hx_lowering *l, const hx_node *node) {
    const hx_type *result = &node->out[0]->type;
    hx_net_tensor *x = hx_operand(l, node->in[0]);
    const char *type = node->attr.select.smallest ? "Argmin" : "Argmax";
    hx_net_tensor *indices = hx_net_emit(l->net, type, &x, 1, (hx_type){HX_I32, result->shape});
    hx_net_param_uint(l->net, "axis", node->attr.select.axis);
    hx_net_param_bool(l->net, "keep_dims", true);
    return hx_emit_cast(l, indices, result->dtype);
}

hx_net_tensor *hx_lower_topk(hx_lowering *l, const hx_node *node) {
    if (node->attr.select.axis != hx_rank(node->in[0]) - 1) return hx_refuse(l, "QNN's TopK takes only the last axis");
    hx_net_tensor *x = hx_operand(l, node->in[0]);
    hx_type values = hx_inner_type(node->out[0]);
    hx_net_tensor *out[] = {hx_net_computed(l->net, values), hx_net_computed(l->net, (hx_type){HX_I32, values.shape})};
    hx_net_add_op(l->net, "TopK", &x, 1, out, 2);
    hx_net_param_uint(l->net, "k", node->attr.select.k);
    hx_net_param_bool(l->net, "largest", !node->attr.select.smallest);
    hx_set_lowered(l, node->out[1], hx_emit_cast(l, out[1], node->out[1]->type.dtype));
    return out[0];
}

/* A quantized cumulative sum runs in 16 bits, since HTP rounds each term to the result's step. HTP also clips the
 * running total itself, which would offset every later element. So the total gets a wider range than the result has. */
hx_net_tensor *hx_lower_cumsum(hx_lowering *l, const hx_node *node) {
    hx_net_tensor *x = hx_operand(l, node->in[0]);
    x = hx_emit_quantize(l, x, hx_widened(l, x->type).quant);
    hx_type total = hx_widened(l, hx_inner_type(node->out[0]));
    if (total.quant) {
        int32_t zero = total.quant->zero_point, room = node->out[0]->type.dtype == HX_U8 ? 4 : 2;
        float peak = total.quant->scales[0] * (float)HX_MAX(zero, UINT16_MAX - zero);
        total.quant = hx_new_encoding(l, HX_U16, (float)room * peak / 32768, 32768);
    }
    hx_net_tensor *result = hx_net_emit(l->net, "CumulativeSum", &x, 1, total);
    hx_net_param_uint(l->net, "axis", node->attr.axis);
    hx_net_param_bool(l->net, "exclusive", false);
    hx_net_param_bool(l->net, "reverse", false);
    return hx_emit_quantize(l, result, node->out[0]->type.quant);
}

/* LogSoftmax runs in float16, since HTP fuses a quantized one with a multiply before it and loses the factor. A 16-bit
 * Softmax gets a coarser input where needed, since HTP is wrong for a scale under about 2^-18. */
hx_net_tensor *hx_lower_softmax(hx_lowering *l, const hx_node *node) {
    bool is_log = node->op == HX_OP_LOG_SOFTMAX;
    hx_type result = hx_inner_type(node->out[0]);
    hx_net_tensor *x = hx_operand(l, node->in[0]);
    if (is_log) x = hx_emit_dequantize(l, x, HX_F16);
    if (x->type.dtype == HX_U16) x = hx_emit_coarser(l, x, 0x1p-16f);
    x = hx_net_emit(l->net, is_log ? "LogSoftmax" : "Softmax", &x, 1, is_log ? x->type : result);
    hx_net_param_uint(l->net, "axis", node->attr.axis);
    hx_net_param_float(l->net, "beta", 1);
    return hx_emit_quantize(l, x, result.quant);
}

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

hx_net_tensor *hx_lower_norm(hx_lowering *l, const hx_node *node) {
    hx_shape shape = norm_shape(l, node);
    hx_net_tensor *normalized = emit_norm(l, node, node->op == HX_OP_RMS_NORM ? "RmsNorm" : "LayerNorm", shape);
    hx_net_param_uints(l->net, "axes", HX_SHAPE(1), (int64_t[]){shape.rank - 1});
    return normalized;
}

hx_net_tensor *hx_lower_group_norm(hx_lowering *l, const hx_node *node) {
    const hx_value *x = node->in[0];
    int rank = hx_rank(x);
    int64_t width = rank > 2 ? hx_dim(x, -2) : 1;
    hx_shape image = HX_SHAPE(hx_dim(x, 0), hx_shape_span(&x->type.shape, 1, rank - 1) / width, width, hx_dim(x, -1));
    hx_net_tensor *normalized = emit_norm(l, node, "GroupNorm", image);
    hx_net_param_uint(l->net, "group", node->attr.norm.groups);
    return normalized;
}
