/* Walks the builder's nodes backwards, summing each value's gradient over its uses. */
#include "autodiff/rules.h"
#include "ir/adapt.h"

static hx_gradient_fn *rule_for(hx_op op) {
    if (hx_op_has(op, HX_POINTWISE)) return hx_pointwise_gradient;
    if (hx_op_has(op, HX_REDUCES) || op == HX_OP_CUMSUM) return hx_reduction_gradient;
    switch (op) {
    case HX_OP_RESHAPE:
    case HX_OP_PERMUTE:
    case HX_OP_EXPAND:
    case HX_OP_SLICE:
    case HX_OP_CONCAT:
    case HX_OP_PAD: return hx_movement_gradient;
    case HX_OP_GATHER:
    case HX_OP_SCATTER:
    case HX_OP_GATHER_ELEMENTS:
    case HX_OP_SCATTER_ELEMENTS:
    case HX_OP_TOPK: return hx_index_gradient;
    case HX_OP_LINEAR:
    case HX_OP_MATMUL: return hx_product_gradient;
    case HX_OP_CONV:
    case HX_OP_CONV_TRANSPOSE: return hx_conv_gradient;
    case HX_OP_MAX_POOL:
    case HX_OP_AVG_POOL: return hx_pool_gradient;
    case HX_OP_RESIZE: return hx_resize_gradient;
    case HX_OP_SOFTMAX:
    case HX_OP_LOG_SOFTMAX: return hx_softmax_gradient;
    case HX_OP_LAYER_NORM:
    case HX_OP_RMS_NORM:
    case HX_OP_GROUP_NORM: return hx_norm_gradient;
    case HX_OP_FFT: return hx_fft_gradient;
    default: return NULL;
    }
}

static bool takes_gradients(const hx_value *result) {
    hx_op op = result->producer->op;
    bool is_flat = op == HX_OP_DETACH || op == HX_OP_FLOOR || op == HX_OP_ROUND;
    return !is_flat && hx_dtype_is_float(hx_real_dtype(&result->type));
}

typedef struct tape {
    hx_builder *b;
    bool *varies; /* by value id: whether the value depends on one of the wanted values */
    hx_value **gradients;
} tape;

static void propagate(tape *t, const hx_node *node, hx_value *g) {
    hx_builder *b = t->b;
    hx_gradient_fn *rule = rule_for(node->op);
    hx_build_for(b, node);
    hx_compute_in(b, hx_node_has_float64(node) ? HX_F64 : HX_F32);
    for (int i = 0; i < node->input_count && hx_builder_ok(b); i++) {
        const hx_value *operand = node->in[i];
        if (!t->varies[operand->id] || hx_count(operand) == 0) continue;
        hx_value *term = rule ? rule(b, node, i, g) : NULL, **total = &t->gradients[operand->id];
        if (!term) {
            hx_builder_fail(b, HX_UNSUPPORTED,
                            "%s has no gradient here. Put it under torch.no_grad(), or train only what follows it",
                            *hx_node_source(node)->op ? hx_node_source(node)->op : hx_op_name(node->op));
            if (hx_custom_op_of(node)) hx_error_append(b->error, ". A body given with --define-op has one");
            break;
        }
        term = hx_sum_to_shape(b, term, operand->type.shape);
        if (b->real == HX_F64) term = hx_cast(b, term, operand->type.dtype == HX_F64 ? HX_F64 : HX_F32);
        *total = *total ? hx_add(b, *total, term) : term;
    }
    hx_compute_in(b, HX_F32);
    if (!hx_builder_ok(b)) hx_error_at_node(b->error, node);
}

void hx_differentiate(hx_builder *b, hx_value *result, hx_value *seed, hx_value *const *wanted, size_t count,
                      hx_value **gradients) {
    size_t node_count = b->nodes.count;
    tape t = {b, hx_builder_scratch(b, b->values.count, sizeof(bool)),
              hx_builder_scratch(b, b->values.count, sizeof(hx_value *))};
    for (size_t i = 0; i < count; i++) gradients[i] = NULL;
    if (!t.varies || !t.gradients || !hx_builder_ok(b)) return;

    for (size_t i = 0; i < count; i++) t.varies[wanted[i]->id] = true;
    for (size_t n = 0; n < node_count; n++) {
        const hx_node *node = b->nodes.items[n];
        bool varies = false;
        for (int i = 0; i < node->input_count; i++) varies |= t.varies[node->in[i]->id];
        for (int k = 0; k < node->output_count; k++)
            t.varies[node->out[k]->id] |= varies && takes_gradients(node->out[k]);
    }
    if (t.varies[result->id]) t.gradients[result->id] = hx_expand(b, seed, result->type.shape);
    for (size_t n = node_count; n-- > 0 && hx_builder_ok(b);) {
        const hx_node *node = b->nodes.items[n];
        /* Only a custom op can have a gradient on any result but its first. */
        for (int k = 0; k < node->output_count; k++)
            if (t.gradients[node->out[k]->id] && hx_builder_ok(b)) propagate(&t, node, t.gradients[node->out[k]->id]);
    }
    for (size_t i = 0; i < count; i++) gradients[i] = t.gradients[wanted[i]->id];
}
