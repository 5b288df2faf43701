/* Runs one node: dequantizes its operands, calls the op's plain form, and quantizes the result. */
#include "reference/kernels.h"

static hx_plain_fn *plain_form(hx_op op) {
    if (hx_op_has(op, HX_POINTWISE)) return hx_plain_pointwise;
    if (hx_op_has(op, HX_REDUCES)) return hx_plain_reduce;
    switch (op) {
    case HX_OP_RESHAPE:
    case HX_OP_PERMUTE:
    case HX_OP_EXPAND:
    case HX_OP_SLICE: return hx_plain_strided_copy;
    case HX_OP_CONCAT: return hx_plain_concat;
    case HX_OP_PAD: return hx_plain_pad;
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
    default: return NULL;
    }
}

/* True if the node only moves data whose encoding it keeps. */
static bool moves_stored_form(const hx_node *node) {
    const hx_quant *quant = node->out[0]->type.quant;
    if (!quant || quant->axis >= 0 || !hx_op_has(node->op, HX_MOVES)) return false;
    for (int i = 0; i < (node->op == HX_OP_CONCAT ? node->input_count : 1); i++)
        if (!hx_quant_equal(quant, node->in[i]->type.quant)) return false;
    return true;
}

static bool converts(const hx_node *node) { return hx_node_is_quantized(node) && !moves_stored_form(node); }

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

size_t hx_reference_scratch_bytes(const hx_node *node) {
    if (hx_custom_op_of(node)) return hx_custom_op_scratch_bytes(node);
    size_t bytes = plain_scratch_bytes(node);
    if (node->opaque || !converts(node)) return bytes;
    for (int i = 0; i < node->input_count; i++) bytes += sizeof(void *) + hx_real_copy_bytes(node->in[i]);
    return bytes + hx_real_copy_bytes(node->out[0]);
}

static hx_status run_in_real_terms(hx_plain_fn *run, hx_plain_call call) {
    const hx_node *node = call.node;
    const void **real_in = (const void **)((char *)call.scratch + plain_scratch_bytes(node));
    char *spare = (char *)(real_in + node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        real_in[i] = node->in[i]->type.quant ? spare : call.in[i];
        if (node->in[i]->type.quant) hx_dequantize_data(&node->in[i]->type, call.in[i], (float *)spare);
        spare += hx_real_copy_bytes(node->in[i]);
    }
    const hx_type *result = &node->out[0]->type;
    void *stored = call.out[0];
    void *real_out[HX_MAX_RESULTS] = {result->quant ? spare : stored, node->output_count > 1 ? call.out[1] : NULL};
    call.in = real_in;
    call.out = real_out;
    call.dtype = hx_real_dtype(&node->in[0]->type);
    call.result_dtype = hx_real_dtype(result);
    HX_TRY(run(&call));
    if (result->quant) hx_quantize_data(result, real_out[0], stored);
    return HX_OK;
}

hx_status hx_reference_node(const hx_node *node, const void *const *in, void *const *out, void *scratch,
                            hx_error *error) {
    if (hx_custom_op_of(node)) return hx_run_custom_op(node, in, out, scratch, error);
    hx_plain_fn *run = plain_form(node->op);
    if (!run) return hx_fail(error, HX_INTERNAL, "the interpreter cannot compute %s by itself", hx_op_name(node->op));
    const hx_type *result = &node->out[0]->type;
    if (hx_count(node->out[0]) == 0) return HX_OK;
    hx_plain_call call = {node, &node->attr, in, out, node->in[0]->type.dtype, result->dtype, NULL, scratch, error};
    if (converts(node)) return run_in_real_terms(run, call);
    if (result->quant) call.stored = result;
    return run(&call);
}

hx_status hx_reference_fold(const hx_host *host, const hx_node *node, void *const *results, hx_error *error) {
    size_t table_bytes = (size_t)node->input_count * sizeof(void *);
    const void **in = (const void **)hx_alloc(host, 1, table_bytes + hx_reference_scratch_bytes(node));
    if (!in) return hx_fail_memory(error);
    for (int i = 0; i < node->input_count; i++) in[i] = node->in[i]->data;
    hx_status status = hx_reference_node(node, in, results, (char *)in + table_bytes, error);
    hx_free(host, (void *)in);
    return status;
}
