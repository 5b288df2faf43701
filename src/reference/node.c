/* Runs one node: dequantizes its operands, calls the op's kernel, and quantizes the result. */
#include "ir/cache.h"
#include "reference/kernels.h"

static hx_plain_fn *kernel_for(hx_op op) {
    if (hx_op_has(op, HX_POINTWISE)) return hx_plain_pointwise;
    if (hx_op_has(op, HX_REDUCES)) return hx_plain_reduce;
    switch (op) {
    case HX_OP_RESHAPE:
    case HX_OP_PERMUTE:
    case HX_OP_EXPAND:
    case HX_OP_SLICE: return hx_plain_strided_copy;
    case HX_OP_CONCAT: return hx_plain_concat;
    case HX_OP_PAD: return hx_plain_pad;
    case HX_OP_SPACE_TO_DEPTH:
    case HX_OP_DEPTH_TO_SPACE: return hx_plain_blocks;
    case HX_OP_GATHER:
    case HX_OP_SCATTER:
    case HX_OP_GATHER_ELEMENTS:
    case HX_OP_SCATTER_ELEMENTS: return hx_plain_index;
    case HX_OP_ARGMAX: return hx_plain_argmax;
    case HX_OP_TOPK: return hx_plain_topk;
    case HX_OP_CUMSUM: return hx_plain_cumsum;
    case HX_OP_CONV:
    case HX_OP_CONV_TRANSPOSE: return hx_plain_conv;
    case HX_OP_LINEAR: return hx_plain_linear;
    case HX_OP_MATMUL: return hx_plain_matmul;
    case HX_OP_ATTENTION: return hx_plain_attention;
    case HX_OP_MAX_POOL:
    case HX_OP_AVG_POOL: return hx_plain_pool;
    case HX_OP_CONV_WEIGHT_GRADIENT: return hx_plain_weight_gradient;
    case HX_OP_MAX_POOL_GRADIENT: return hx_plain_pool_gradient;
    case HX_OP_RESIZE: return hx_plain_resize;
    case HX_OP_GRID_SAMPLE: return hx_plain_grid_sample;
    case HX_OP_SOFTMAX:
    case HX_OP_LOG_SOFTMAX: return hx_plain_softmax;
    case HX_OP_LAYER_NORM:
    case HX_OP_RMS_NORM:
    case HX_OP_GROUP_NORM: return hx_plain_norm;
    case HX_OP_FFT: return hx_plain_fft;
    case HX_OP_NONZERO: return hx_plain_nonzero;
    case HX_OP_NMS: return hx_plain_nms;
    case HX_OP_ROI_ALIGN: return hx_plain_roi_align;
    case HX_OP_CHECK: return hx_plain_check;
    case HX_OP_RANDOM: return hx_plain_random;
    default: return NULL;
    }
}

static bool is_coded(const hx_value *value) { return value->type.quant || hx_is_narrow(value); }

static bool converts(const hx_node *node) {
    if (hx_op_has(node->op, HX_MOVES) && hx_only_moves(node)) return false;
    if (hx_is_coded_lookup(node) || hx_writes_stored_rows(node)) return false;
    for (int i = 0; i < node->input_count; i++)
        if (hx_is_narrow(node->in[i])) return true;
    return hx_node_is_quantized(node);
}

static size_t plain_scratch_bytes(const hx_node *node) {
    if (node->op == HX_OP_FFT) return hx_plain_fft_bytes(node);
    int64_t words = 0;
    if (node->op == HX_OP_TOPK) words = hx_dim(node->in[0], node->attr.select.axis);
    if (node->op == HX_OP_MATMUL) words = hx_dim(node->in[0], node->attr.matmul.transpose_a ? -2 : -1);
    if (node->op == HX_OP_NMS) words = hx_count(node->in[0]); /* for each box, a key and five floats */
    if (node->op == HX_OP_ROI_ALIGN) words = hx_dim(node->in[0], 1) + hx_dim(node->in[0], 2);
    if (node->op == HX_OP_AVG_POOL) words = hx_dim(node->in[0], -1);
    if (node->op == HX_OP_ATTENTION) words = hx_dim(node->in[1], 2);
    return (size_t)words * sizeof(int64_t);
}

static size_t float_copy_bytes(const hx_value *value) {
    return is_coded(value) ? hx_round_up((size_t)hx_count(value) * sizeof(float), sizeof(int64_t)) : 0;
}

size_t hx_reference_scratch_bytes(const hx_node *node) {
    size_t bytes = plain_scratch_bytes(node);
    if (node->opaque ? !hx_custom_op_of(node) : !converts(node)) return bytes;
    for (int i = 0; i < node->input_count; i++) bytes += sizeof(void *) + float_copy_bytes(node->in[i]);
    for (int i = 0; i < node->output_count; i++) bytes += sizeof(void *) + float_copy_bytes(node->out[i]);
    return bytes;
}

hx_real_buffers hx_dequantize_operands(const hx_node *node, const void *const *in, void *const *out, void *scratch) {
    void **table = (void **)((char *)scratch + plain_scratch_bytes(node));
    hx_real_buffers real = {(const void **)table, table + node->input_count};
    char *spare = (char *)(real.out + node->output_count);
    for (int i = 0; i < node->input_count; i++) {
        real.in[i] = is_coded(node->in[i]) ? spare : in[i];
        if (is_coded(node->in[i]))
            hx_decode_reals(node->in[i], in[i], 0, (size_t)hx_count(node->in[i]), (float *)spare);
        spare += float_copy_bytes(node->in[i]);
    }
    for (int i = 0; i < node->output_count; i++) {
        real.out[i] = node->out[i]->type.quant ? spare : out[i];
        spare += float_copy_bytes(node->out[i]);
    }
    return real;
}

void hx_quantize_results(const hx_node *node, hx_real_buffers real, void *const *out) {
    for (int i = 0; i < node->output_count; i++)
        if (node->out[i]->type.quant) hx_quantize_data(&node->out[i]->type, real.out[i], out[i]);
}

hx_status hx_plain_node(const hx_node *node, const void *const *in, void *const *out, void *scratch, hx_error *error) {
    hx_plain_fn *run = hx_is_coded_lookup(node) ? hx_plain_lookup : kernel_for(node->op);
    if (!run) return hx_fail(error, HX_INTERNAL, "the interpreter cannot compute %s by itself", hx_op_name(node->op));
    const hx_type *operand = &node->in[0]->type, *result = &node->out[0]->type;
    if (hx_count(node->out[0]) == 0) return HX_OK;
    if (!converts(node))
        return run(&(hx_plain_call){node, &node->attr, in, out, operand->dtype, result->dtype,
                                    result->quant ? result : NULL, scratch, error});
    hx_real_buffers real = hx_dequantize_operands(node, in, out, scratch);
    hx_plain_call call = {node, &node->attr, real.in, real.out, hx_real_dtype(operand), hx_real_dtype(result),
                          NULL, scratch,     error};
    HX_TRY(run(&call));
    hx_quantize_results(node, real, out);
    return HX_OK;
}
