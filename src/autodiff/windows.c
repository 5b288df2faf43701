/* Gradients of convolutions, pools and resizing. */
#include <math.h>

#include "autodiff/taps.h"
#include "reference/reference.h"

/* How many pixels each window averages. */
static hx_value *divisors(hx_builder *b, const hx_node *node, const hx_sliding *s) {
    if (s->window->counts_padding) return hx_f32(b, (double)s->taps);
    hx_shape image = *s->pixel_shape;
    image.dims[0] = image.dims[image.rank - 1] = 1;
    hx_attr attr = node->attr;
    attr.window.counts_padding = true;
    hx_value *share = hx_emit(b, HX_OP_AVG_POOL, (hx_value *[]){hx_full(b, HX_F32, image, 1)}, 1, &attr);
    return hx_clamp(b, hx_mul_number(b, share, (double)s->taps), 1, INFINITY);
}

hx_value *hx_pool_gradient(hx_builder *b, const hx_node *node, int operand, hx_value *g) {
    if (node->op == HX_OP_MAX_POOL)
        return hx_emit(b, HX_OP_MAX_POOL_GRADIENT, (hx_value *[]){node->in[operand], g, node->out[0]}, 3, &node->attr);
    hx_sliding s = hx_sliding_of(node);
    hx_value **parts = (hx_value **)hx_builder_scratch(b, s.taps, sizeof *parts);
    if (!parts) return &b->poison;
    g = hx_div(b, g, divisors(b, node, &s));
    for (int64_t tap = 0; tap < s.taps; tap++) parts[tap] = g;
    return hx_spread_taps(b, &s, parts, s.taps, 0);
}

/* [out, taps..., in / groups] becomes [in, taps..., out / groups]. */
static hx_value *swap_channels(hx_builder *b, hx_value *weight, int64_t groups, int64_t taps, bool mirrors) {
    if (!hx_builder_ok(b)) return weight;
    hx_shape swapped = weight->type.shape;
    int64_t out = hx_dim(weight, 0) / groups, in = hx_dim(weight, -1);
    swapped.dims[0] = in * groups;
    swapped.dims[swapped.rank - 1] = out;
    weight = hx_reshape(b, weight, HX_SHAPE(groups, out, taps, in));
    if (mirrors) weight = hx_slice(b, weight, 2, taps - 1, taps, -1);
    return hx_reshape(b, hx_transpose(b, weight, 1, 3), swapped);
}

/* The gradient of a convolution's input. CONV and CONV_TRANSPOSE are each other's gradient. At stride 1, the gradient
 * of a CONV is also a CONV with a flipped kernel, and that is used instead. */
static hx_value *operand_gradient(hx_builder *b, const hx_node *node, const hx_sliding *s, hx_value *g) {
    hx_attr attr = node->attr;
    bool was_transposed = node->op == HX_OP_CONV_TRANSPOSE, mirrors = !was_transposed;
    for (int i = 0; i < s->axes; i++) {
        attr.window.pad_after[i] = hx_covered_length(s, i) - attr.window.pad_before[i] - s->pixel_shape->dims[i + 1];
        mirrors &= attr.window.stride[i] == 1 &&
                   HX_MAX(attr.window.pad_before[i], attr.window.pad_after[i]) < hx_window_reach(s, i);
    }
    for (int i = 0; i < s->axes; i++) {
        if (mirrors) {
            attr.window.pad_before[i] = hx_window_reach(s, i) - 1 - attr.window.pad_before[i];
            attr.window.pad_after[i] = hx_window_reach(s, i) - 1 - attr.window.pad_after[i];
        } else if (was_transposed && attr.window.pad_after[i] < 0) { /* crop output padding, which no window covers */
            g = hx_slice(b, g, i + 1, 0, s->pixel_shape->dims[i + 1] + attr.window.pad_after[i], 1);
            attr.window.pad_after[i] = 0;
        }
    }
    hx_value *in[] = {g, swap_channels(b, node->in[1], attr.window.groups, s->taps, mirrors)};
    return hx_emit(b, mirrors || was_transposed ? HX_OP_CONV : HX_OP_CONV_TRANSPOSE, in, 2, &attr);
}

static hx_value *weight_gradient(hx_builder *b, const hx_sliding *s, hx_value *at_anchors, hx_value *at_pixels) {
    hx_attr attr = {.window = *s->window};
    for (int i = 0; i < s->axes; i++) {
        attr.window.kernel[i] = s->kernel[i];
        attr.window.pad_after[i] = HX_MAX(attr.window.pad_after[i], 0);
    }
    return hx_emit(b, HX_OP_CONV_WEIGHT_GRADIENT, (hx_value *[]){at_pixels, at_anchors}, 2, &attr);
}

hx_value *hx_conv_gradient(hx_builder *b, const hx_node *node, int operand, hx_value *g) {
    hx_sliding s = hx_sliding_of(node);
    if (operand == 2) return g;
    if (operand == 0) return operand_gradient(b, node, &s, g);
    if (node->op == HX_OP_CONV) return weight_gradient(b, &s, g, node->in[0]);
    return swap_channels(b, weight_gradient(b, &s, node->in[0], g), s.window->groups, s.taps, false);
}

/* For a longer axis, the dense matrix in hx_resize_gradient would cost more than a scatter. */
#define LONGEST_RESIZED_BY_MATRIX 1024

/* Scatters the gradient of each resized element to the input positions that it read, along one axis. */
static hx_value *scatter_taps(hx_builder *b, const hx_node *node, int axis, hx_value *g) {
    int64_t size = hx_dim(g, axis), count = hx_resize_taps(node, axis - 1, 0).count;
    void *positions, *weights;
    hx_value *table = hx_new_constant(b, (hx_type){HX_I64, HX_SHAPE(size * count)}, &positions);
    hx_value *factors = hx_new_constant(b, (hx_type){HX_F32, HX_SHAPE(size, count, 1)}, &weights);
    if (!positions || !weights) return &b->poison;
    for (int64_t i = 0; i < size; i++) {
        hx_taps taps = hx_resize_taps(node, axis - 1, i);
        for (int64_t k = 0; k < count; k++) {
            ((int64_t *)positions)[i * count + k] = taps.position[k];
            ((float *)weights)[i * count + k] = taps.weight[k];
        }
    }
    hx_shape shape = g->type.shape;
    int64_t outer = hx_shape_span(&shape, 0, axis), inner = hx_shape_span(&shape, axis + 1, shape.rank);
    hx_value *terms = hx_mul(b, hx_reshape(b, g, HX_SHAPE(outer, size, 1, inner)), factors);
    shape.dims[axis] = hx_dim(node->in[0], axis);
    hx_value *in[] = {hx_full(b, HX_F32, HX_SHAPE(outer, shape.dims[axis], inner), 0), table,
                      hx_reshape(b, terms, HX_SHAPE(outer, size * count, inner))};
    return hx_reshape(b, hx_emit(b, HX_OP_SCATTER, in, 3, &(hx_attr){.index = {.axis = 1, .combine = HX_COMBINE_ADD}}),
                      shape);
}

/* Resizing multiplies each axis by a matrix, found here by resizing an identity. The gradient uses its transpose. */
hx_value *hx_resize_gradient(hx_builder *b, const hx_node *node, int operand, hx_value *g) {
    const hx_value *x = node->in[operand];
    for (int axis = 1; axis < hx_rank(x) - 1; axis++) {
        int64_t length = hx_dim(x, axis), size = node->attr.resize.size[axis - 1];
        if (length > LONGEST_RESIZED_BY_MATRIX) {
            g = scatter_taps(b, node, axis, g);
            continue;
        }
        hx_attr attr = {.resize = {node->attr.resize.mode,
                                   node->attr.resize.coordinates,
                                   {size, 1},
                                   {node->attr.resize.scale[axis - 1], 1}}};
        hx_value *positions = hx_iota(b, HX_I32, length);
        hx_value *identity =
            hx_cast(b, hx_binary(b, HX_OP_EQ, hx_reshape(b, positions, HX_SHAPE(1, length, 1, 1)), positions), HX_F32);
        hx_value *matrix = hx_reshape(b, hx_emit(b, HX_OP_RESIZE, &identity, 1, &attr), HX_SHAPE(size, length));
        hx_shape shape = g->type.shape;
        g = hx_reshape(b, g,
                       HX_SHAPE(hx_shape_span(&shape, 0, axis), size, hx_shape_span(&shape, axis + 1, shape.rank)));
        shape.dims[axis] = length;
        /* On the right, the matrix would be taken for a frozen layer's weight, and be quantized. */
        g = hx_reshape(b, hx_matmul(b, matrix, g, true, false), shape);
    }
    return g;
}
