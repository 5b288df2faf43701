/* Walks a partition's body: its inputs, each node by its family's function, then its outputs. */
#include "npu/lower/direct.h"
#include "npu/lower/lower.h"

#define MOST_AXES 5

static hx_lower_fn *lowering_of(hx_op op) {
    switch (op) {
    case HX_OP_ABS:
    case HX_OP_FLOOR:
    case HX_OP_ROUND:
    case HX_OP_SQRT:
    case HX_OP_RSQRT:
    case HX_OP_EXP:
    case HX_OP_LOG:
    case HX_OP_SIN:
    case HX_OP_COS:
    case HX_OP_ATAN:
    case HX_OP_TANH:
    case HX_OP_SIGMOID:
    case HX_OP_GELU:
    case HX_OP_HARDSWISH: return hx_lower_unary;
    case HX_OP_CLAMP: return hx_lower_clamp;
    case HX_OP_CAST: return hx_lower_cast;
    case HX_OP_ADD:
    case HX_OP_SUB:
    case HX_OP_MUL:
    case HX_OP_DIV:
    case HX_OP_POW:
    case HX_OP_MIN:
    case HX_OP_MAX:
    case HX_OP_EQ:
    case HX_OP_LT:
    case HX_OP_LE: return hx_lower_binary;
    case HX_OP_PRELU: return hx_lower_prelu;
    case HX_OP_WHERE: return hx_lower_where;
    case HX_OP_DETACH:
    case HX_OP_RESHAPE: return hx_lower_reshape;
    case HX_OP_PERMUTE: return hx_lower_permute;
    case HX_OP_EXPAND: return hx_lower_expand;
    case HX_OP_SLICE: return hx_lower_slice;
    case HX_OP_CONCAT: return hx_lower_concat;
    case HX_OP_PAD: return hx_lower_pad;
    case HX_OP_GATHER: return hx_lower_gather;
    case HX_OP_GATHER_ELEMENTS: return hx_lower_gather_elements;
    case HX_OP_SCATTER: return hx_lower_scatter;
    case HX_OP_SCATTER_ELEMENTS: return hx_lower_scatter_elements;
    case HX_OP_SUM:
    case HX_OP_MEAN:
    case HX_OP_AMAX:
    case HX_OP_AMIN: return hx_lower_reduce;
    case HX_OP_ARGMAX: return hx_lower_argmax;
    case HX_OP_TOPK: return hx_lower_topk;
    case HX_OP_CUMSUM: return hx_lower_cumsum;
    case HX_OP_CONV: return hx_lower_conv;
    case HX_OP_CONV_TRANSPOSE: return hx_lower_conv_transpose;
    case HX_OP_LINEAR: return hx_lower_linear;
    case HX_OP_MATMUL: return hx_lower_matmul;
    case HX_OP_MAX_POOL:
    case HX_OP_AVG_POOL: return hx_lower_pool;
    case HX_OP_RESIZE: return hx_lower_resize;
    case HX_OP_GRID_SAMPLE: return hx_lower_grid_sample;
    case HX_OP_SOFTMAX:
    case HX_OP_LOG_SOFTMAX: return hx_lower_softmax;
    case HX_OP_LAYER_NORM:
    case HX_OP_RMS_NORM: return hx_lower_norm;
    case HX_OP_GROUP_NORM: return hx_lower_group_norm;
    case HX_OP_OPAQUE: return hx_lower_package_op;
    /* The legalizer writes these in other ops. */
    case HX_OP_EXPM1:
    case HX_OP_LOG1P:
    case HX_OP_ERF:
    case HX_OP_SILU:
    case HX_OP_REM:
    case HX_OP_ATAN2:
    case HX_OP_PROD:
    case HX_OP_ATTENTION:
    /* These have no form at all. */
    case HX_OP_BIT_AND:
    case HX_OP_BIT_OR:
    case HX_OP_BIT_XOR:
    case HX_OP_FFT:
    case HX_OP_NONZERO:
    case HX_OP_NMS:
    case HX_OP_ROI_ALIGN:
    case HX_OP_CHECK:
    case HX_OP_COUNT: break;
    }
    return NULL;
}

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
    hx_lower_fn *lower = lowering_of(node->op);
    if (!lower) {
        hx_refuse(l, "QNN has no op for %s", hx_op_name(node->op));
        return;
    }
    if (!hx_qnn_has_direct_form(node)) hx_refuse(l, "QNN has no %s with these attributes", hx_op_name(node->op));
    for (int i = 0; i < node->input_count; i++) check_value(l, node, node->in[i]);
    for (int i = 0; i < node->output_count; i++) check_value(l, node, node->out[i]);
    if (!hx_net_ok(l->net)) return;
    l->net->node = node->id;
    hx_set_lowered(l, node->out[0], lower(l, node));
    l->values[node->out[0]->id].follows_broadcast = follows_broadcast(l, node);
}

static void lower_input(hx_lowering *l, size_t port, const hx_value *input) {
    hx_type type = hx_with_shape(input->type, hx_port_shape(input));
    hx_set_lowered(l, input, hx_net_input(l->net, port, type));
}

static void lower_output(hx_lowering *l, size_t port, const hx_value *output) {
    hx_net_tensor *tensor = hx_emit_cast(l, hx_elements(l, output), output->type.dtype);
    /* A node that needed no op hands on its operand's tensor, which may be a port already. */
    if (tensor->role != HX_NET_COMPUTED) tensor = hx_net_emit(l->net, "Reshape", &tensor, 1, tensor->type);
    hx_net_mark_output(l->net, port, tensor);
}

static void refuse_halves(hx_lowering *l) {
    for (size_t i = 0; i < l->net->tensors.count; i++)
        if (l->net->tensors.items[i]->type.dtype == HX_F16) hx_refuse(l, "this SoC's NPU has no float16");
}

hx_status hx_qnn_lower(const hx_graph *body, const hx_htp_traits *htp, hx_netlist *net) {
    hx_lowering l = {net, hx_net_alloc(net, body->value_count, sizeof(hx_lowered))};
    if (!l.values) return net->status;
    for (size_t i = 0; i < body->output_count; i++) l.values[body->outputs[i]->id].is_output = true;
    note_readers(&l, body);
    for (size_t i = 0; i < body->input_count; i++) lower_input(&l, i, body->inputs[i]);
    for (size_t i = 0; i < body->node_count && hx_net_ok(net); i++) lower_node(&l, body->nodes[i]);
    net->node = HX_NET_BOUNDARY;
    for (size_t i = 0; i < body->output_count && hx_net_ok(net); i++) lower_output(&l, i, body->outputs[i]);
    if (!htp->has_fp16) refuse_halves(&l);
    return net->status;
}
