/* Gradients of products, softmax and the norms. */
#include "autodiff/rules.h"

static hx_value *as_rows(hx_builder *b, hx_value *x) {
    if (!hx_builder_ok(b)) return x;
    return hx_reshape(b, x, HX_SHAPE(hx_shape_span(&x->type.shape, 0, hx_rank(x) - 1), hx_dim(x, -1)));
}

hx_value *hx_product_gradient(hx_builder *b, const hx_node *node, int operand, hx_value *g) {
    hx_value *x = node->in[0], *y = node->in[1];
    if (node->op == HX_OP_LINEAR) {
        if (operand == 2) return as_rows(b, g);
        if (operand == 1) return hx_matmul(b, as_rows(b, g), as_rows(b, x), true, false);
        return hx_reshape(b, hx_matmul(b, as_rows(b, g), y, false, false), x->type.shape);
    }
    bool flip_x = node->attr.matmul.transpose_a, flip_y = node->attr.matmul.transpose_b;
    if (operand == 0) return flip_x ? hx_matmul(b, y, g, flip_y, true) : hx_matmul(b, g, y, false, !flip_y);
    if (hx_rank(y) == 2 && !flip_x) { /* fold the batch into the rows, which saves a sum over the batch */
        x = as_rows(b, x);
        g = as_rows(b, g);
    }
    return flip_y ? hx_matmul(b, g, x, true, flip_x) : hx_matmul(b, x, g, !flip_x, false);
}

/* Only large tensors of zeros are recognized: the builder folds a small expand into a constant. */
static bool is_zeros(const hx_value *x) {
    const hx_node *expand = hx_made_by(x, HX_OP_EXPAND);
    double number;
    return expand && hx_as_scalar(expand->in[0], &number) && number == 0;
}

hx_value *hx_softmax_gradient(hx_builder *b, const hx_node *node, int operand, hx_value *g) {
    (void)operand;
    hx_value *y = node->out[0];
    int axis = node->attr.axis;
    if (node->op == HX_OP_SOFTMAX) return hx_mul(b, y, hx_sub(b, g, hx_along(b, HX_OP_SUM, hx_mul(b, g, y), axis)));
    hx_value *probabilities = hx_unary(b, HX_OP_EXP, y);
    /* In a cross-entropy, g is zero except at the labels, and need not exist whole. */
    const hx_node *sparse = hx_made_by(g, HX_OP_SCATTER_ELEMENTS);
    if (sparse && sparse->attr.index.axis == axis && sparse->attr.index.combine == HX_COMBINE_ADD &&
        is_zeros(sparse->in[0])) {
        hx_value *dense = hx_mul(b, probabilities, hx_neg(b, hx_along(b, HX_OP_SUM, sparse->in[2], axis)));
        return hx_emit(b, sparse->op, (hx_value *[]){dense, sparse->in[1], sparse->in[2]}, 3, &sparse->attr);
    }
    return hx_sub(b, g, hx_mul(b, probabilities, hx_along(b, HX_OP_SUM, g, axis)));
}

hx_value *hx_norm_gradient(hx_builder *b, const hx_node *node, int operand, hx_value *g) {
    if (operand == 2) return g;
    hx_value *x = node->in[0];
    hx_shape whole = x->type.shape, grouped = whole;
    int axes = 1 << (whole.rank - 1);
    if (node->op == HX_OP_GROUP_NORM) {
        int64_t groups = node->attr.norm.groups;
        grouped = HX_SHAPE(whole.dims[0], hx_shape_span(&whole, 1, whole.rank - 1), groups, hx_dim(x, -1) / groups);
        axes = 1 << 1 | 1 << 3;
    }
    bool centres = node->op != HX_OP_RMS_NORM;
    x = hx_reshape(b, x, grouped);
    if (centres) x = hx_sub(b, x, hx_reduce(b, HX_OP_MEAN, x, axes));
    hx_value *inverse = hx_unary(
        b, HX_OP_RSQRT, hx_add_number(b, hx_reduce(b, HX_OP_MEAN, hx_mul(b, x, x), axes), node->attr.norm.epsilon));
    hx_value *normal = hx_mul(b, x, inverse);
    if (operand == 1) return hx_mul(b, g, hx_reshape(b, normal, whole));

    g = hx_reshape(b, hx_mul(b, g, node->in[1]), grouped);
    hx_value *along_normal = hx_mul(b, normal, hx_reduce(b, HX_OP_MEAN, hx_mul(b, g, normal), axes));
    if (centres) g = hx_sub(b, g, hx_reduce(b, HX_OP_MEAN, g, axes));
    return hx_reshape(b, hx_mul(b, hx_sub(b, g, along_normal), inverse), whole);
}
