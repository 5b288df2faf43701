/* Rewrites the float graph before calibration, replacing nodes with equivalent ones that quantize better. */
#include "ir/cache.h"
#include "quantize/quantizer.h"
#include "quantize/whole_numbers.h"

/* If a MUL's constants differ by more than this factor, one shared 8-bit scale is too coarse for the small ones. */
#define UNLIKE_MULTIPLIERS 8

/* Turns a MATMUL by a constant into a LINEAR, since only a layer's weight can have a scale for each channel. */
static hx_value *matmul_as_linear(hx_builder *b, const hx_node *node, hx_value *const *in) {
    if (!hx_is_float32(in[1]) || !hx_is_constant(in[1]) || hx_rank(in[1]) != 2) return NULL;
    hx_value *x = node->attr.matmul.transpose_a ? hx_transpose(b, in[0], -1, -2) : in[0];
    return hx_linear(b, x, node->attr.matmul.transpose_b ? in[1] : hx_transpose(b, in[1], 0, 1), NULL);
}

/* For a binary node with a constant operand that varies along exactly one axis: that axis of the result. Else -1. */
static int channel_axis(const hx_node *node, int *out_constant) {
    *out_constant = hx_is_constant(node->in[1]);
    const hx_value *constant = node->in[*out_constant], *x = node->in[!*out_constant];
    if (!hx_is_constant(constant) || !hx_is_float32(constant) || hx_count(constant) < 2 || hx_count(x) == 0) return -1;
    if (!hx_shape_equal(&x->type.shape, &node->out[0]->type.shape)) return -1;
    for (int axis = 0; axis < hx_rank(constant); axis++)
        if (hx_dim(constant, axis) == hx_count(constant)) return axis + hx_rank(x) - hx_rank(constant);
    return -1;
}

static bool are_unlike(const hx_value *multipliers) {
    hx_range sizes = HX_EMPTY_RANGE;
    for (int64_t i = 0; i < hx_count(multipliers); i++) {
        float size = fabsf(((const float *)multipliers->data)[i]);
        if (size != 0) sizes = hx_range_union(sizes, (hx_range){size, size});
    }
    return !hx_holds_mask(sizes) && sizes.highest > UNLIKE_MULTIPLIERS * sizes.lowest;
}

/* Turns a per-channel MUL, and the ADD after it, into a depthwise convolution. A batch norm that could not be folded
 * looks like this. The convolution has a scale for each channel and a 32-bit bias, and rounds once. `add` may be
 * NULL. */
static hx_value *affine_as_convolution(hx_builder *b, const hx_node *multiply, const hx_node *add) {
    int constant = 0, axis = channel_axis(multiply, &constant);
    if (axis < 0 || !(are_unlike(multiply->in[constant]) || hx_is_pixels(multiply->in[!constant]))) return NULL;
    int offset = 0;
    if (add && channel_axis(add, &offset) != axis) return NULL;

    hx_value *x = hx_move_axis(b, hx_mapped(b, multiply->in[!constant]), axis, -1);
    int64_t channels = hx_count(multiply->in[constant]);
    hx_value *in[] = {
        hx_rank(x) == 4 ? x : hx_reshape(b, x, HX_SHAPE(1, 1, hx_count(x) / channels, channels)),
        hx_reshape(b, hx_mapped(b, multiply->in[constant]), HX_SHAPE(channels, 1, 1, 1)),
        add ? hx_reshape(b, hx_mapped(b, add->in[offset]), HX_SHAPE(channels)) : NULL,
    };
    hx_attr attr = {.window = {.stride = {1, 1}, .dilation = {1, 1}, .groups = channels}};
    hx_value *y = hx_emit(b, HX_OP_CONV, in, add ? 3 : 2, &attr);
    return hx_move_axis(b, hx_reshape(b, y, x->type.shape), -1, axis);
}

static hx_value *prepare_add(hx_builder *b, const hx_node *add) {
    const hx_value *product = add->in[hx_is_constant(add->in[0])];
    if (!hx_made_by(product, HX_OP_MUL) || product->use_count != 1) return NULL;
    return affine_as_convolution(b, product->producer, add);
}

/* A half-precision model casts to float16 or bfloat16 after every op, and those casts would keep the ops from being
 * quantized. This returns the value in float32 without them. Quantizing rounds at least as coarsely anyway. */
static hx_value *unrounded(hx_builder *b, hx_value *value) {
    const hx_node *node = value->producer;
    if (hx_is_float32(value) || !hx_has_float_dtype(value)) return value;
    if (node && node->op == HX_OP_CAST) return hx_cast(b, unrounded(b, node->in[0]), HX_F32);
    if (!node || !hx_op_has(node->op, HX_MOVES)) return hx_cast(b, value, HX_F32);
    hx_value **in = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count, sizeof *in);
    for (int i = 0; in && i < node->input_count; i++) in[i] = unrounded(b, node->in[i]);
    return in ? hx_emit(b, node->op, in, node->input_count, &node->attr) : &b->poison;
}

static bool prepare_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const hx_quantize_options *options = user;
    if (node->op == HX_OP_OPAQUE || hx_count(node->out[0]) == 0) return false;
    if (node->constraint.kind) return false;
    out[0] = hx_test_as_integers(b, node, options->targets_cpu ? HX_I64 : HX_I32);
    if (out[0]) return true;
    switch (node->op) {
    case HX_OP_ATTENTION:
        if (options->weights_only || (options->targets_cpu && hx_shows_cache(in[1]))) return false;
        out[0] = hx_expand_op(b, node->op, in, node->input_count, &node->attr);
        break;
    case HX_OP_CAST: out[0] = hx_is_float32(node->out[0]) ? hx_cast(b, unrounded(b, in[0]), HX_F32) : NULL; break;
    case HX_OP_MATMUL: out[0] = matmul_as_linear(b, node, in); break;
    case HX_OP_MUL: out[0] = options->weights_only ? NULL : affine_as_convolution(b, node, NULL); break;
    case HX_OP_ADD: out[0] = options->weights_only ? NULL : prepare_add(b, node); break;
    default: return false;
    }
    return out[0] != NULL;
}

hx_status hx_prepare_for_quantizing(const hx_graph *graph, const hx_quantize_options *options, hx_graph **out_graph,
                                    hx_error *error) {
    return hx_rewrite(graph, &(hx_rewriter){.node = prepare_node, .user = (void *)options}, out_graph, error);
}
