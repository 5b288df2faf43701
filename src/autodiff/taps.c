/* The gradients of windows as slices, pads and products, which the NPU runs well. */
#include "autodiff/taps.h"

#include <math.h>

static int64_t tap_offset(const hx_sliding *s, int64_t tap, int axis) {
    for (int i = s->axes - 1; i > axis; i--) tap /= s->kernel[i];
    return tap % s->kernel[axis] * s->window->dilation[axis];
}

static hx_value *pad_pixels(hx_builder *b, const hx_sliding *s, hx_value *x, double value) {
    hx_attr attr = {.pad = {.value = value}};
    for (int i = 0; i < s->axes; i++) {
        attr.pad.before[i + 1] = s->window->pad_before[i];
        attr.pad.after[i + 1] =
            HX_MAX(hx_covered_length(s, i) - s->window->pad_before[i] - s->pixel_shape->dims[i + 1], 0);
    }
    return hx_emit(b, HX_OP_PAD, &x, 1, &attr);
}

/* Slices out the pixel that one tap reads at each position of the window. */
static hx_value *take_tap(hx_builder *b, const hx_sliding *s, hx_value *padded, int64_t tap) {
    for (int i = 0; i < s->axes; i++)
        padded = hx_slice(b, padded, i + 1, tap_offset(s, tap, i), s->anchor_shape->dims[i + 1], s->window->stride[i]);
    return padded;
}

/* Taps that are a multiple of the stride apart hit the same pixels and are summed. The `stride` sums are then
 * interleaved. */
hx_value *hx_spread_taps(hx_builder *b, const hx_sliding *s, hx_value *const *parts, int64_t count, int axis) {
    if (axis == s->axes) return parts[0];
    int64_t stride = s->window->stride[axis], per_tap = count / s->kernel[axis],
            anchors = s->anchor_shape->dims[axis + 1];
    int64_t start = s->window->pad_before[axis], length = s->pixel_shape->dims[axis + 1];
    int64_t steps = hx_ceil_div(HX_MAX(hx_covered_length(s, axis), start + length), stride);
    hx_value **phases = (hx_value **)hx_builder_scratch(b, stride, sizeof *phases);
    for (int64_t k = 0; phases && k < s->kernel[axis]; k++) {
        int64_t offset = k * s->window->dilation[axis], shift = offset / stride;
        hx_value *part = hx_spread_taps(b, s, parts + k * per_tap, per_tap, axis + 1),
                 **phase = &phases[offset % stride];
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

static hx_value *route_to_maxima(hx_builder *b, const hx_sliding *s, hx_value *x, hx_value *g, hx_value *maxima) {
    hx_value **parts = (hx_value **)hx_builder_scratch(b, s->taps, sizeof *parts);
    if (!parts) return &b->poison;
    hx_value *padded = pad_pixels(b, s, x, -INFINITY);
    /* The first tap that equals the maximum takes the gradient. The last tap takes whatever remains, untested. */
    for (int64_t tap = 0; tap < s->taps - 1; tap++) {
        hx_value *is_maximum = hx_binary(b, HX_OP_EQ, take_tap(b, s, padded, tap), maxima);
        parts[tap] = hx_only_where(b, is_maximum, g);
        g = hx_where(b, is_maximum, hx_f32(b, 0), g);
    }
    parts[s->taps - 1] = g;
    return hx_spread_taps(b, s, parts, s->taps, 0);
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

bool hx_expand_gradient(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)user;
    if (node->op != HX_OP_CONV_WEIGHT_GRADIENT && node->op != HX_OP_MAX_POOL_GRADIENT) return false;
    hx_node pool = hx_as_pool(node);
    hx_sliding s = hx_sliding_of(&pool);
    out[0] = node->op == HX_OP_MAX_POOL_GRADIENT ? route_to_maxima(b, &s, in[0], in[1], in[2])
                                                 : correlate(b, &s, in[1], in[0]);
    return true;
}
