/* Lowers the ops that work along an axis: reductions, argmax, top-k, cumulative sums and softmax. */
#include "npu/lower/direct.h"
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

/* A type in which HTP computes a Softmax well. An encoding from another quantizer may have a scale that HTP would
 * round. From 2^-8 up, that costs under one step. */
static hx_type softmax_type(hx_lowering *l, hx_type wanted) {
    const hx_quant *quant = wanted.quant;
    if (quant && quant->bits == 8 && quant->scales[0] < 0x1p-8f)
        wanted.quant = hx_new_encoding(l, quant->storage, hx_qnn_softmax_scale(quant->scales[0]), quant->zero_point);
    return wanted;
}

static hx_net_tensor *emit_softmax(hx_lowering *l, const char *type, hx_net_tensor *x, int axis, hx_type result) {
    hx_net_tensor *y = hx_net_emit(l->net, type, &x, 1, result);
    hx_net_param_uint(l->net, "axis", axis);
    hx_net_param_float(l->net, "beta", 1);
    return y;
}

static hx_net_tensor *emit_maximum(hx_lowering *l, hx_net_tensor *x, int axis) {
    hx_type type = x->type;
    type.shape.dims[axis] = 1;
    hx_net_tensor *maximum = hx_net_emit(l->net, "ReduceMax", &x, 1, type);
    hx_net_param_uints(l->net, "axes", HX_SHAPE(1), (int64_t[]){axis});
    hx_net_param_bool(l->net, "keep_dims", true);
    return maximum;
}

/* HTP's float16 LogSoftmax may be off by 89 in a row that has a number 265 or more below its maximum. So that op gets
 * such numbers raised, and serves only to find the row's largest result. The others follow from their distances. */
static hx_net_tensor *emit_half_log_softmax(hx_lowering *l, hx_net_tensor *x, int axis) {
    enum { NEGLIGIBLE_EXPONENT = -64 };
    hx_net_tensor *distances = hx_emit_binary(l, "ElementWiseSubtract", x, emit_maximum(l, x, axis), HX_F16);
    hx_net_tensor *raised =
        hx_emit_binary(l, "ElementWiseMaximum", distances, hx_static_number(l, HX_F16, NEGLIGIBLE_EXPONENT), HX_F16);
    hx_net_tensor *largest = emit_maximum(l, emit_softmax(l, "LogSoftmax", raised, axis, x->type), axis);
    return hx_emit_binary(l, "ElementWiseAdd", distances, largest, HX_F16);
}

/* HTP fuses a quantized LogSoftmax with a multiply before it and loses the factor. So it runs in float16 or, on a chip
 * without that, apart from its operand. A 16-bit Softmax gets a coarser input where needed, since HTP is wrong for a
 * scale under about 2^-18. */
hx_net_tensor *hx_lower_softmax(hx_lowering *l, const hx_node *node) {
    bool is_log = node->op == HX_OP_LOG_SOFTMAX;
    int axis = node->attr.axis;
    hx_type result = hx_inner_type(node->out[0]);
    hx_net_tensor *x = hx_operand(l, node->in[0]);
    if (is_log && x->type.quant) x = l->has_fp16 ? hx_emit_dequantize(l, x, HX_F16) : hx_emit_apart(l, x);
    if (x->type.dtype == HX_U16) x = hx_emit_coarser(l, x, 0x1p-16f);
    if (!is_log)
        x = emit_softmax(l, "Softmax", x, axis, x->type.quant ? softmax_type(l, result) : x->type);
    else if (x->type.quant)
        x = emit_softmax(l, "LogSoftmax", x, axis, result);
    else
        x = emit_half_log_softmax(l, x, axis);
    return hx_emit_quantize(l, x, result.quant);
}
