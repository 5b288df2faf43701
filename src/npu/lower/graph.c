/* Lowers a partition's body: first its inputs, then each node by the function in the table below, then its outputs. */
#include "npu/lower/direct.h"
#include "npu/lower/lower.h"

#define MOST_AXES 5

/* Each op's lowering function, and QNN's name for the op if that function does not choose one itself. An op that is not
 * listed has no QNN counterpart: either the legalizer has written it in other ops, or it runs on the CPU. */
static const struct {
    hx_lower_fn *lower;
    const char *op_type;
} LOWERINGS[HX_OP_COUNT] = {
    [HX_OP_ABS] = {hx_lower_unary, "ElementWiseAbs"},
    [HX_OP_FLOOR] = {hx_lower_unary, "ElementWiseFloor"},
    [HX_OP_ROUND] = {hx_lower_unary, "ElementWiseRound"},
    [HX_OP_SQRT] = {hx_lower_unary, "ElementWiseSquareRoot"},
    [HX_OP_RSQRT] = {hx_lower_unary, "ElementWiseRsqrt"},
    [HX_OP_EXP] = {hx_lower_unary, "ElementWiseExp"},
    [HX_OP_LOG] = {hx_lower_unary, "ElementWiseLog"},
    [HX_OP_SIN] = {hx_lower_unary, "ElementWiseSin"},
    [HX_OP_COS] = {hx_lower_unary, "ElementWiseCos"},
    [HX_OP_ATAN] = {hx_lower_unary, "ElementWiseAtan"},
    [HX_OP_TANH] = {hx_lower_unary, "Tanh"},
    [HX_OP_SIGMOID] = {hx_lower_unary, "Sigmoid"},
    [HX_OP_GELU] = {hx_lower_unary, "Gelu"}, /* exact and tanh GELU differ by less than HTP's own error */
    [HX_OP_HARDSWISH] = {hx_lower_unary, "HardSwish"},
    [HX_OP_CLAMP] = {hx_lower_clamp},
    [HX_OP_CAST] = {hx_lower_cast},
    [HX_OP_ADD] = {hx_lower_binary, "ElementWiseAdd"},
    [HX_OP_SUB] = {hx_lower_binary, "ElementWiseSubtract"},
    [HX_OP_MUL] = {hx_lower_binary, "ElementWiseMultiply"},
    [HX_OP_DIV] = {hx_lower_binary, "ElementWiseDivide"},
    [HX_OP_POW] = {hx_lower_binary, "ElementWisePower"},
    [HX_OP_MIN] = {hx_lower_binary, "ElementWiseMinimum"},
    [HX_OP_MAX] = {hx_lower_binary, "ElementWiseMaximum"},
    [HX_OP_EQ] = {hx_lower_binary, "ElementWiseEqual"},
    [HX_OP_LT] = {hx_lower_binary, "ElementWiseLess"},
    [HX_OP_LE] = {hx_lower_binary, "ElementWiseLessEqual"},
    [HX_OP_PRELU] = {hx_lower_direct, "Prelu"},
    [HX_OP_WHERE] = {hx_lower_where, "ElementWiseSelect"},
    [HX_OP_DETACH] = {hx_lower_reshape},
    [HX_OP_RESHAPE] = {hx_lower_reshape},
    [HX_OP_PERMUTE] = {hx_lower_permute},
    [HX_OP_EXPAND] = {hx_lower_expand},
    [HX_OP_SLICE] = {hx_lower_slice},
    [HX_OP_CONCAT] = {hx_lower_concat},
    [HX_OP_PAD] = {hx_lower_pad},
    [HX_OP_SPACE_TO_DEPTH] = {hx_lower_blocks, "SpaceToDepth"},
    [HX_OP_DEPTH_TO_SPACE] = {hx_lower_blocks, "DepthToSpace"},
    [HX_OP_GATHER] = {hx_lower_gather},
    [HX_OP_GATHER_ELEMENTS] = {hx_lower_gather_elements},
    [HX_OP_SCATTER] = {hx_lower_scatter},
    [HX_OP_SCATTER_ELEMENTS] = {hx_lower_scatter_elements},
    [HX_OP_SUM] = {hx_lower_reduce, "ReduceSum"},
    [HX_OP_MEAN] = {hx_lower_reduce, "ReduceMean"},
    [HX_OP_AMAX] = {hx_lower_reduce, "ReduceMax"},
    [HX_OP_AMIN] = {hx_lower_reduce, "ReduceMin"},
    [HX_OP_ARGMAX] = {hx_lower_argmax},
    [HX_OP_TOPK] = {hx_lower_topk},
    [HX_OP_CUMSUM] = {hx_lower_cumsum},
    [HX_OP_CONV] = {hx_lower_conv},
    [HX_OP_CONV_TRANSPOSE] = {hx_lower_conv_transpose},
    [HX_OP_LINEAR] = {hx_lower_linear},
    [HX_OP_MATMUL] = {hx_lower_matmul},
    [HX_OP_MAX_POOL] = {hx_lower_pool},
    [HX_OP_AVG_POOL] = {hx_lower_pool},
    [HX_OP_RESIZE] = {hx_lower_resize},
    [HX_OP_GRID_SAMPLE] = {hx_lower_grid_sample},
    [HX_OP_SOFTMAX] = {hx_lower_softmax},
    [HX_OP_LOG_SOFTMAX] = {hx_lower_softmax},
    [HX_OP_LAYER_NORM] = {hx_lower_norm},
    [HX_OP_RMS_NORM] = {hx_lower_norm},
    [HX_OP_GROUP_NORM] = {hx_lower_group_norm},
    [HX_OP_OPAQUE] = {hx_lower_package_op},
};

static void check_value(hx_lowering *l, const hx_node *node, const hx_value *value) {
    hx_dtype dtype = value->type.dtype;
    bool ignores_shape = node->op == HX_OP_RESHAPE || node->op == HX_OP_CAST;
    if (hx_count(value) == 0) hx_refuse(l, "QNN has no empty tensors");
    if (hx_bytes(value) > UINT32_MAX) hx_refuse(l, "%s is larger than QNN's 4 GB", hx_type_text(&value->type).text);
    if (hx_rank(value) > MOST_AXES && !ignores_shape)
        hx_refuse(l, "%s has more than QNN's %d axes", hx_type_text(&value->type).text, MOST_AXES);
    if (dtype == HX_BF16 || dtype == HX_F64) hx_refuse(l, "HTP takes no %s tensors", hx_dtype_name(dtype));
}

static bool follows_broadcast(const hx_lowering *l, const hx_node *node) {
    if (node->op != HX_OP_ADD && node->op != HX_OP_MUL && node->op != HX_OP_RESHAPE) return false;
    for (int i = 0; i < node->input_count; i++) {
        const hx_value *operand = node->in[i];
        bool is_by_channel = hx_rank(operand) == 0 || hx_count(operand) == hx_dim(operand, -1);
        if (l->values[operand->id].follows_broadcast) return true;
        if (!is_by_channel && hx_count(operand) < hx_count(node->out[0])) return true;
    }
    return false;
}

static void note_readers(hx_lowering *l, const hx_graph *body) {
    for (size_t i = body->node_count; i-- > 0;) {
        const hx_node *node = body->nodes[i];
        bool is_transparent = node->op == HX_OP_RESHAPE || node->op == HX_OP_PERMUTE || node->op == HX_OP_CAST;
        for (int j = 0; j < node->input_count; j++) {
            bool *is_read_by = l->values[node->in[j]->id].is_read_by;
            is_read_by[node->op] = true;
            for (int op = 0; is_transparent && op < HX_OP_COUNT; op++)
                is_read_by[op] |= l->values[node->out[0]->id].is_read_by[op];
        }
    }
}

static void lower_node(hx_lowering *l, const hx_node *node) {
    hx_lower_fn *lower = LOWERINGS[node->op].lower;
    if (!lower) {
        hx_refuse(l, "QNN has no op for %s", hx_op_name(node->op));
        return;
    }
    if (!hx_qnn_has_direct_form(node)) hx_refuse(l, "QNN has no %s with these attributes", hx_op_name(node->op));
    for (int i = 0; i < node->input_count; i++) check_value(l, node, node->in[i]);
    for (int i = 0; i < node->output_count; i++) check_value(l, node, node->out[i]);
    if (!hx_net_ok(l->net)) return;
    l->net->node = node->id;
    l->op_type = LOWERINGS[node->op].op_type;
    hx_set_lowered(l, node->out[0], lower(l, node));
    l->values[node->out[0]->id].follows_broadcast = follows_broadcast(l, node);
}

static void lower_input(hx_lowering *l, size_t port, const hx_value *input) {
    hx_type type = hx_with_shape(input->type, hx_port_shape(input));
    hx_set_lowered(l, input, hx_net_input(l->net, port, type));
}

static void lower_output(hx_lowering *l, size_t port, const hx_value *output) {
    hx_net_tensor *tensor = hx_emit_cast(l, hx_elements(l, output), output->type.dtype);
    /* A node that needed no QNN op reuses its operand's tensor. If that is an input or output already, copy it. */
    if (tensor->role != HX_NET_COMPUTED) tensor = hx_net_emit(l->net, "Reshape", &tensor, 1, tensor->type);
    hx_net_mark_output(l->net, port, tensor);
}

hx_status hx_qnn_lower(const hx_graph *body, const hx_htp_traits *htp, hx_netlist *net) {
    hx_lowering l = {net,           body,
                     htp->has_fp16, htp->version < HX_FIRST_HTP_WITH_WIDE_PRODUCTS,
                     htp->choices,  hx_net_alloc(net, body->value_count, sizeof(hx_lowered))};
    if (!l.values) return net->status;
    for (size_t i = 0; i < body->output_count; i++) l.values[body->outputs[i]->id].is_output = true;
    for (size_t i = 0; i < body->node_count; i++) l.has_norm |= hx_op_is_norm(body->nodes[i]->op);
    note_readers(&l, body);
    for (size_t i = 0; i < body->input_count; i++) lower_input(&l, i, body->inputs[i]);
    for (size_t i = 0; i < body->node_count && hx_net_ok(net); i++) lower_node(&l, body->nodes[i]);
    net->node = HX_NET_BOUNDARY;
    for (size_t i = 0; i < body->output_count && hx_net_ok(net); i++) lower_output(&l, i, body->outputs[i]);
    hx_net_drop_unused_ops(net);
    if (l.is_old) hx_adapt_old_products(&l);
    net->exact_activations &= !body->ir->fuses_activations;
    if (!htp->has_fp16 && hx_net_uses_fp16(net)) hx_refuse(&l, "this SoC's NPU has no float16");
    return net->status;
}
