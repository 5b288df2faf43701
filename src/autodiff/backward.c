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
    case HX_OP_SPACE_TO_DEPTH:
    case HX_OP_DEPTH_TO_SPACE:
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
    hx_own_gradient_fn *own_rule; /* or NULL */
} tape;

/* If the node is mean(c * c), where c is x minus its mean over the same axes, returns x. */
static hx_value *variance_operand(const hx_node *node) {
    const hx_node *square = node->op == HX_OP_MEAN ? hx_made_by(node->in[0], HX_OP_MUL) : NULL;
    const hx_node *centred = square && square->in[0] == square->in[1] ? hx_made_by(square->in[0], HX_OP_SUB) : NULL;
    const hx_node *mean = centred ? hx_made_by(centred->in[1], HX_OP_MEAN) : NULL;
    if (!mean || mean->in[0] != centred->in[0] || mean->attr.reduce.axes != node->attr.reduce.axes) return NULL;
    bool is_plain = !hx_node_is_quantized(square) && !hx_node_is_quantized(centred) && !hx_node_is_quantized(mean);
    return is_plain && mean->in[0]->type.dtype == HX_F32 && hx_count(mean->in[0]) > 0 ? mean->in[0] : NULL;
}

/* A variance, as in a batch norm, has the gradient 2 * (x - mean) / count: the part through the mean sums to zero.
 * The difference is written as a sum, since the builder would reuse the forward pass's, and keep it in memory. */
static void propagate_variance(tape *t, const hx_node *node, hx_value *x, hx_value *g) {
    hx_builder *b = t->b;
    hx_value *centred = hx_add(b, x, hx_neg(b, hx_reduce(b, HX_OP_MEAN, x, node->attr.reduce.axes)));
    hx_value *term = hx_mul(b, centred, hx_mul_number(b, g, 2 * (double)hx_count(g) / (double)hx_count(x)));
    t->gradients[x->id] = t->gradients[x->id] ? hx_add(b, t->gradients[x->id], term) : term;
}

static void propagate(tape *t, const hx_node *node, hx_value *g) {
    hx_builder *b = t->b;
    hx_gradient_fn *rule = rule_for(node->op);
    hx_build_for(b, node);
    hx_value *spread = variance_operand(node);
    if (spread) {
        propagate_variance(t, node, spread, g);
        return;
    }
    hx_value **own =
        node->opaque && t->own_rule ? (hx_value **)hx_builder_scratch(b, (size_t)node->input_count, sizeof *own) : NULL;
    if (own && !t->own_rule(b, node, g, own)) own = NULL;
    hx_compute_in(b, hx_node_has_float64(node) ? HX_F64 : HX_F32);
    for (int i = 0; i < node->input_count && hx_builder_ok(b); i++) {
        const hx_value *operand = node->in[i];
        if (!t->varies[operand->id] || hx_count(operand) == 0) continue;
        hx_value *term = own ? own[i] : rule ? rule(b, node, i, g) : NULL, **total = &t->gradients[operand->id];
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
    hx_differentiate_with(b, NULL, result, seed, wanted, count, gradients);
}

void hx_differentiate_with(hx_builder *b, hx_own_gradient_fn *own_rule, hx_value *result, hx_value *seed,
                           hx_value *const *wanted, size_t count, hx_value **gradients) {
    size_t node_count = b->nodes.count;
    tape t = {b, hx_builder_scratch(b, b->values.count, sizeof(bool)),
              hx_builder_scratch(b, b->values.count, sizeof(hx_value *)), own_rule};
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
