/* Gradients of convolutions, pools and resizing. They are built from slices, pads and products, which every back end
 * runs well. A "tap" is one element of the kernel, and an "anchor" is one position of the window. */
#include <math.h>

#include "autodiff/rules.h"
#include "ir/sliding.h"
#include "reference/reference.h"

static int64_t reach(const hx_sliding *s, int axis) { return (s->kernel[axis] - 1) * s->window->dilation[axis] + 1; }

static int64_t covered_length(const hx_sliding *s, int axis) {
    return (s->anchor_shape->dims[axis + 1] - 1) * s->window->stride[axis] + reach(s, axis);
}

static int64_t tap_offset(const hx_sliding *s, int64_t tap, int axis) {
    for (int i = s->axes - 1; i > axis; i--) tap /= s->kernel[i];
    return tap % s->kernel[axis] * s->window->dilation[axis];
}

static hx_value *pad_pixels(hx_builder *b, const hx_sliding *s, hx_value *x, double value) {
    hx_attr attr = {.pad = {.value = value}};
    for (int i = 0; i < s->axes; i++) {
        attr.pad.before[i + 1] = s->window->pad_before[i];
        attr.pad.after[i + 1] =
            HX_MAX(covered_length(s, i) - s->window->pad_before[i] - s->pixel_shape->dims[i + 1], 0);
    }
    return hx_emit(b, HX_OP_PAD, &x, 1, &attr);
}

/* Slices out the pixel that one tap reads at each position of the window. */
static hx_value *take_tap(hx_builder *b, const hx_sliding *s, hx_value *padded, int64_t tap) {
    for (int i = 0; i < s->axes; i++)
        padded = hx_slice(b, padded, i + 1, tap_offset(s, tap, i), s->anchor_shape->dims[i + 1], s->window->stride[i]);
    return padded;
}

/* Adds each tap's gradient in `parts` to the pixels that the tap read, for the axes from `axis` on. Taps that are a
 * multiple of the stride apart hit the same pixels and are summed. The `stride` sums are then interleaved. */
static hx_value *spread_taps(hx_builder *b, const hx_sliding *s, hx_value *const *parts, int64_t count, int axis) {
    if (axis == s->axes) return parts[0];
    int64_t stride = s->window->stride[axis], per_tap = count / s->kernel[axis],
            anchors = s->anchor_shape->dims[axis + 1];
    int64_t start = s->window->pad_before[axis], length = s->pixel_shape->dims[axis + 1];
    int64_t steps = hx_ceil_div(HX_MAX(covered_length(s, axis), start + length), stride);
    hx_value **phases = (hx_value **)hx_builder_scratch(b, stride, sizeof *phases);
    for (int64_t k = 0; phases && k < s->kernel[axis]; k++) {
        int64_t offset = k * s->window->dilation[axis], shift = offset / stride;
        hx_value *part = spread_taps(b, s, parts + k * per_tap, per_tap, axis + 1), **phase = &phases[offset % stride];
        part = hx_pad(b, part, axis + 1, shift, steps - anchors - shift, 0);
        *phase = *phase ? hx_add(b, *phase, part) : part;
    }
    if (!phases || !hx_builder_ok(b)) return &b->poison;
    hx_shape shape = phases[0]->type.shape;
    hx_shape rows = HX_SHAPE(hx_shape_span(&shape, 0, axis + 2), hx_shape_span(&shape, axis + 2, shape.rank));
    for (int64_t i = 0; i < stride; i++)
        phases[i] = phases[i] ? hx_reshape(b, phases[i], rows) : hx_full(b, HX_F32, rows, 0);
    shape.dims[axis + 1] *= stride;
    return hx_slice(b, hx_reshape(b, hx_concat(b, phases, (int)stride, 1), shape), axis + 1, start, length, 1);
}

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
    hx_sliding s = hx_sliding_of(node);
    hx_value **parts = (hx_value **)hx_builder_scratch(b, s.taps, sizeof *parts);
    if (!parts) return &b->poison;
    bool averages = node->op == HX_OP_AVG_POOL;
    hx_value *padded = averages ? NULL : pad_pixels(b, &s, node->in[operand], -INFINITY);
    if (averages) g = hx_div(b, g, divisors(b, node, &s));
    for (int64_t tap = 0; tap < s.taps; tap++) {
        parts[tap] = g;
        if (averages || tap == s.taps - 1) continue;
        /* The first tap that equals the maximum takes the gradient. The last tap takes whatever remains, untested. */
        hx_value *is_maximum = hx_binary(b, HX_OP_EQ, take_tap(b, &s, padded, tap), node->out[0]);
        parts[tap] = hx_only_where(b, is_maximum, g);
        g = hx_where(b, is_maximum, hx_f32(b, 0), g);
    }
    return spread_taps(b, &s, parts, s.taps, 0);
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
        attr.window.pad_after[i] = covered_length(s, i) - attr.window.pad_before[i] - s->pixel_shape->dims[i + 1];
        mirrors &=
            attr.window.stride[i] == 1 && HX_MAX(attr.window.pad_before[i], attr.window.pad_after[i]) < reach(s, i);
    }
    for (int i = 0; i < s->axes; i++) {
        if (mirrors) {
            attr.window.pad_before[i] = reach(s, i) - 1 - attr.window.pad_before[i];
            attr.window.pad_after[i] = reach(s, i) - 1 - attr.window.pad_after[i];
        } else if (was_transposed && attr.window.pad_after[i] < 0) { /* crop output padding, which no window covers */
            g = hx_slice(b, g, i + 1, 0, s->pixel_shape->dims[i + 1] + attr.window.pad_after[i], 1);
            attr.window.pad_after[i] = 0;
        }
    }
    hx_value *in[] = {g, swap_channels(b, node->in[1], attr.window.groups, s->taps, mirrors)};
    return hx_emit(b, mirrors || was_transposed ? HX_OP_CONV : HX_OP_CONV_TRANSPOSE, in, 2, &attr);
}

/* im2col: concatenates all the taps of each window along the channel axis. */
static hx_value *gather_patches(hx_builder *b, const hx_sliding *s, hx_value *padded) {
    for (int axis = s->axes - 1; axis >= 0; axis--) {
        hx_value **parts = (hx_value **)hx_builder_scratch(b, s->kernel[axis], sizeof *parts);
        if (!parts) break;
        for (int64_t k = 0; k < s->kernel[axis]; k++)
            parts[k] = hx_slice(b, padded, axis + 1, k * s->window->dilation[axis], s->anchor_shape->dims[axis + 1],
                                s->window->stride[axis]);
        padded = hx_concat(b, parts, (int)s->kernel[axis], -1);
    }
    return padded;
}

/* The weight gradient: for each tap, sums over all window positions the product of `at_anchors` and the pixel under the
 * tap. The result is [anchor channels, taps..., pixel channels / groups]. */
static hx_value *correlate(hx_builder *b, const hx_sliding *s, hx_value *at_anchors, hx_value *at_pixels) {
    int64_t groups = s->window->groups, positions = hx_shape_span(s->anchor_shape, 0, s->axes + 1);
    int64_t outer = s->anchor_shape->dims[s->axes + 1] / groups, inner = s->pixel_shape->dims[s->axes + 1] / groups;
    hx_shape filters = {s->axes + 2, {outer * groups}};
    for (int i = 0; i < s->axes; i++) filters.dims[i + 1] = s->kernel[i];
    filters.dims[s->axes + 1] = inner;
    hx_value *padded = pad_pixels(b, s, at_pixels, 0);
    hx_value *rows = hx_reshape(b, at_anchors, HX_SHAPE(positions, groups, outer));
    if (inner > 1 || groups == 1) {
        hx_value *patches = hx_reshape(b, gather_patches(b, s, padded), HX_SHAPE(positions, s->taps, groups, inner));
        patches = hx_reshape(b, hx_move_axis(b, patches, 2, 0), HX_SHAPE(groups, positions, s->taps * inner));
        return hx_reshape(b, hx_matmul(b, hx_transpose(b, rows, 0, 1), patches, true, false), filters);
    }
    /* For a depthwise convolution each matrix would have one column, so multiply and sum for each tap instead. */
    hx_value **sums = (hx_value **)hx_builder_scratch(b, s->taps, sizeof *sums);
    if (!sums) return &b->poison;
    for (int64_t tap = 0; tap < s->taps; tap++) {
        hx_value *under_tap = hx_reshape(b, take_tap(b, s, padded, tap), HX_SHAPE(positions, groups, 1));
        sums[tap] = hx_along(b, HX_OP_SUM, hx_mul(b, rows, under_tap), 0);
    }
    return hx_reshape(b, hx_move_axis(b, hx_concat(b, sums, (int)s->taps, 0), 0, -1), filters);
}

hx_value *hx_conv_gradient(hx_builder *b, const hx_node *node, int operand, hx_value *g) {
    hx_sliding s = hx_sliding_of(node);
    if (operand == 2) return g;
    if (operand == 0) return operand_gradient(b, node, &s, g);
    if (node->op == HX_OP_CONV) return correlate(b, &s, g, node->in[0]);
    return swap_channels(b, correlate(b, &s, node->in[0], g), s.window->groups, s.taps, false);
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
        g = hx_move_axis(b, hx_matmul(b, hx_move_axis(b, g, axis, -1), matrix, false, false), -1, axis);
    }
    return g;
}
