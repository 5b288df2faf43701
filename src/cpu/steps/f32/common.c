#include "cpu/steps/f32/common.h"

#include "ir/sliding.h"

/* Float32 sums lose accuracy as they grow. Kernels add a window's taps one by one, and other terms in runs of 128 or
 * more. A sum that is too long even for that goes to the interpreter, which adds in double precision. */
static bool has_too_long_a_sum(const hx_node *node) {
    const int64_t most = (int64_t)1 << 21;
    const hx_value *x = node->in[0];
    switch (node->op) {
    case HX_OP_CONV:
        if (hx_dim(node->in[1], -1) > 1) return hx_count(node->in[1]) / hx_dim(node->in[1], 0) > most;
        return hx_sliding_of(node).taps > (node->attr.window.groups > 1 ? HX_MOST_FLOAT_TERMS : most);
    case HX_OP_AVG_POOL: return hx_sliding_of(node).taps > HX_MOST_FLOAT_TERMS;
    case HX_OP_MATMUL: return hx_dim(x, node->attr.matmul.transpose_a ? -2 : -1) > most;
    case HX_OP_LINEAR: return hx_dim(x, -1) > most;
    case HX_OP_ATTENTION: return hx_dim(node->in[1], 2) > most;
    case HX_OP_SOFTMAX:
    case HX_OP_LOG_SOFTMAX: return hx_dim(x, node->attr.axis) > most;
    default: return false;
    }
}

bool hx_cpu_is_float_node(const hx_node *node) {
    if (node->op == HX_OP_OPAQUE || node->output_count != 1 || hx_cpu_has_empty_tensor(node)) return false;
    for (int i = 0; i < node->input_count; i++) {
        if (node->in[i]->type.dtype != HX_F32) return false;
    }
    return node->out[0]->type.dtype == HX_F32 && !has_too_long_a_sum(node);
}
