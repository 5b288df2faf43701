#include <math.h>

#include "ir/constant.h"
#include "passes/rules.h"

static bool has_weights(const hx_node *node) {
    return node->op == HX_OP_CONV || node->op == HX_OP_CONV_TRANSPOSE || node->op == HX_OP_LINEAR ||
           node->op == HX_OP_LAYER_NORM || node->op == HX_OP_RMS_NORM || node->op == HX_OP_GROUP_NORM;
}

/* Broadcasts a constant to one number for each channel (last axis) of x. NULL if it cannot be, or is not finite. */
static hx_value *per_channel(hx_builder *b, hx_value *constant, const hx_value *x, bool divides) {
    int64_t count = hx_count(constant), channels = hx_dim(x, -1);
    if (!hx_is_constant(constant) || !constant->data || hx_rank(constant) > hx_rank(x)) return NULL;
    if (count != 1 && (count != channels || hx_dim(constant, -1) != channels)) return NULL;
    for (int64_t i = 0; i < count; i++) {
        float number = ((const float *)constant->data)[i];
        if (!isfinite(number) || (divides && number == 0)) return NULL;
    }
    return hx_expand(b, hx_reshape(b, constant, HX_SHAPE(count)), HX_SHAPE(channels));
}

/* Folds `x op constant` into the weight and bias of the layer that made x. A batch norm is one MUL and one ADD. */
static hx_value *fold_affine(hx_builder *b, const hx_node *node, hx_value *const *in, int side) {
    const hx_node *layer = in[side]->producer;
    bool scales = node->op == HX_OP_MUL || node->op == HX_OP_DIV;
    if (node->in[side]->use_count != 1 || !layer || !has_weights(layer) || hx_node_is_quantized(layer)) return NULL;
    hx_value *weight = layer->in[1], *bias = layer->input_count > 2 ? layer->in[2] : NULL;
    if ((bias && !hx_is_constant(bias)) || (scales ? !hx_is_constant(weight) : layer->op == HX_OP_RMS_NORM))
        return NULL;
    if (scales && hx_is_narrow(weight) && b->ir->prefers_narrow) return NULL; /* the product would not fit 16 bits */
    hx_value *terms = per_channel(b, in[1 - side], in[side], node->op == HX_OP_DIV);
    if (!terms) return NULL;

    hx_merge_sources(b, layer);
    if (scales) {
        hx_shape column = {hx_rank(weight), {hx_count(terms), 1, 1, 1, 1}};
        weight = hx_binary(b, node->op, weight, hx_reshape(b, terms, column));
    }
    if (bias || !scales) bias = hx_binary(b, node->op, bias ? bias : hx_f32(b, 0), terms);
    return hx_emit(b, layer->op, (hx_value *[]){layer->in[0], weight, bias}, bias ? 3 : 2, &layer->attr);
}

static hx_value *fold_padding(hx_builder *b, const hx_node *node, hx_value *const *in) {
    const hx_node *pad = hx_plainly_made_by(in[0], HX_OP_PAD);
    if (!pad || pad->attr.pad.mode != HX_PAD_CONSTANT || pad->attr.pad.value != 0) return NULL;
    if (hx_dim(pad->in[0], 0) != hx_dim(in[0], 0) || hx_dim(pad->in[0], -1) != hx_dim(in[0], -1)) return NULL;
    hx_attr attr = node->attr;
    for (int i = 0; i < hx_rank(in[0]) - 2; i++) {
        attr.window.pad_before[i] += pad->attr.pad.before[i + 1];
        attr.window.pad_after[i] += pad->attr.pad.after[i + 1];
        /* Back ends require every window to overlap the input, so the padding must be smaller than the window. */
        int64_t reach = (hx_dim(in[1], i + 1) - 1) * attr.window.dilation[i];
        if (attr.window.pad_before[i] > reach || attr.window.pad_after[i] > reach) return NULL;
    }
    hx_absorb_sources(b, pad);
    return hx_emit(b, node->op, (hx_value *[]){pad->in[0], in[1], in[node->input_count - 1]}, node->input_count, &attr);
}

/* If x is a permute that moves its operand's last axis to second last, toggles the matmul's transpose flag instead. The
 * permute that remains keeps the last axis in place, so it is cheap or disappears. */
static hx_value *untransposed(hx_builder *b, hx_value *x, int *transposed) {
    const hx_node *permute = hx_plainly_made_by(x, HX_OP_PERMUTE);
    if (!permute || permute->attr.permute.axes[hx_rank(x) - 2] != hx_rank(x) - 1) return x;
    *transposed = !*transposed;
    return hx_transpose(b, x, -1, -2);
}

static hx_value *simpler_product(hx_builder *b, const hx_node *node, hx_value *const *in) {
    int flip_left = node->attr.matmul.transpose_a, flip_right = node->attr.matmul.transpose_b;
    bool has_weight = hx_is_constant(in[1]) && hx_count(in[1]) == hx_dim(in[1], -1) * hx_dim(in[1], -2);
    if (has_weight && !flip_left && (flip_right || !b->ir->keeps_weights) && in[1]->type.dtype == HX_F32) {
        hx_value *weight = hx_reshape(b, in[1], HX_SHAPE(hx_dim(in[1], -2), hx_dim(in[1], -1)));
        hx_value *product = hx_linear(b, in[0], flip_right ? weight : hx_transpose(b, weight, 0, 1), NULL);
        return hx_reshape(b, product, node->out[0]->type.shape);
    }
    hx_value *left = untransposed(b, in[0], &flip_left), *right = untransposed(b, in[1], &flip_right);
    return hx_matmul(b, left, right, flip_left, flip_right);
}

/* If the keys or values [B, H, S, D] repeat each head, returns them without the repeats. Otherwise returns x. */
static hx_value *distinct_heads(hx_builder *b, hx_value *x) {
    const hx_node *reshape = hx_plainly_made_by(x, HX_OP_RESHAPE);
    const hx_node *expand = hx_plainly_made_by(reshape ? reshape->in[0] : x, HX_OP_EXPAND);
    if (!expand) return x;
    const hx_shape *spread = &expand->attr.shape;
    hx_shape compact = hx_raise_rank(b, expand->in[0], spread->rank)->type.shape, shape = x->type.shape;
    int axis = 0;
    while (axis < spread->rank - 1 && compact.dims[axis] == spread->dims[axis]) axis++;
    int64_t repeats = spread->dims[axis];
    bool repeats_heads = hx_shape_span(spread, axis + 1, spread->rank) == hx_shape_span(&shape, 2, 4) &&
                         hx_count(expand->in[0]) * repeats == hx_count(x) && shape.dims[1] % repeats == 0;
    if (!repeats_heads) return x;
    shape.dims[1] /= repeats;
    return hx_reshape(b, expand->in[0], shape);
}

/* ATTENTION supports grouped queries directly, so an explicit repeat of the key and value heads is removed. */
static hx_value *grouped_attention(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *operands[] = {in[0], distinct_heads(b, in[1]), distinct_heads(b, in[2]), in[node->input_count - 1]};
    if (operands[1] == in[1] || hx_dim(operands[1], 1) != hx_dim(operands[2], 1)) return NULL;
    return hx_emit(b, node->op, operands, node->input_count, &node->attr);
}

hx_value *hx_fusion_rules(hx_builder *b, const hx_node *node, hx_value *const *in) {
    if (hx_count(node->out[0]) == 0) return NULL;
    switch (node->op) {
    case HX_OP_ADD:
    case HX_OP_MUL: return fold_affine(b, node, in, hx_is_constant(in[0]));
    case HX_OP_SUB:
    case HX_OP_DIV: return fold_affine(b, node, in, 0);
    case HX_OP_CONV: return fold_padding(b, node, in);
    case HX_OP_MATMUL: return simpler_product(b, node, in);
    case HX_OP_ATTENTION: return grouped_attention(b, node, in);
    case HX_OP_RESHAPE: return hx_reshape(b, in[0], node->attr.shape);
    default: return NULL;
    }
}
