/* Writes a GRID_SAMPLE as gathers and a weighted sum, for the kinds that HTP lacks: bicubic, and 3-D in float16. */
#include <math.h>

#include "npu/legalize/forms.h"

#define MOST_TAPS 4
#define CUBIC_A (-0.75)
/* Float16 holds a position on a longer axis to worse than a quarter of a pixel. */
#define LONGEST_AXIS 512

/* The pixels that each sample reads along one axis: int32 positions inside the axis, and weights. Both are columns. */
typedef struct taps {
    int count;
    hx_value *positions[MOST_TAPS], *weights[MOST_TAPS];
} taps;

/* Applies the padding mode to a coordinate. Zero padding only keeps it near enough to the image to fit an integer. */
static hx_value *bring_inside(hx_builder *b, const hx_attr *attr, hx_value *at, int64_t length) {
    if (attr->sample.padding == HX_PAD_CONSTANT) return hx_clamp(b, at, -MOST_TAPS, (float)(length + MOST_TAPS));
    double low = attr->sample.align_corners ? 0 : -0.5, period = 2 * (double)(length - !!attr->sample.align_corners);
    if (attr->sample.padding == HX_PAD_REFLECT && period > 0) {
        /* A reflected coordinate is the distance to the nearest multiple of the period. */
        at = hx_add_number(b, at, -low);
        hx_value *nearest = hx_mul_number(b, hx_unary(b, HX_OP_ROUND, hx_mul_number(b, at, 1 / period)), period);
        at = hx_add_number(b, hx_unary(b, HX_OP_ABS, hx_sub(b, at, nearest)), low);
    }
    return hx_clamp(b, at, 0, (float)(length - 1));
}

/* The weight of a tap at this distance, which is from 1 to 2 for an outer tap. */
static hx_value *cubic_weight(hx_builder *b, hx_value *distance, bool is_outer) {
    if (is_outer) {
        hx_value *rest = hx_add_number(b, distance, -2);
        return hx_mul(b, hx_mul_number(b, hx_add_number(b, distance, -1), CUBIC_A), hx_mul(b, rest, rest));
    }
    hx_value *factor = hx_add_number(b, hx_mul_number(b, distance, CUBIC_A + 2), -(CUBIC_A + 3));
    return hx_add_number(b, hx_mul(b, factor, hx_mul(b, distance, distance)), 1);
}

static taps find_taps(hx_builder *b, const hx_attr *attr, hx_value *unit, int64_t length) {
    int mode = attr->sample.mode;
    double middle = (double)(length - 1) / 2;
    hx_value *at = hx_mul_number(b, unit, attr->sample.align_corners ? middle : (double)length / 2);
    at = hx_add_number(b, at, middle);
    if (mode != HX_CUBIC) at = bring_inside(b, attr, at, length); /* cubic mode pads each tap instead */
    hx_value *base = hx_unary(b, mode == HX_NEAREST ? HX_OP_ROUND : HX_OP_FLOOR, at), *past = hx_sub(b, at, base);
    taps found = {mode == HX_NEAREST ? 1 : mode == HX_LINEAR ? 2 : 4};
    for (int i = 0; i < found.count; i++) {
        int offset = mode == HX_CUBIC ? i - 1 : i;
        hx_value *position = hx_add_number(b, base, offset), *weight = hx_f32(b, 1);
        hx_value *distance = offset > 0 ? hx_sub(b, hx_f32(b, offset), past) : hx_add_number(b, past, -offset);
        if (mode == HX_LINEAR) weight = hx_sub(b, weight, distance);
        if (mode == HX_CUBIC) weight = cubic_weight(b, distance, i == 0 || i == 3);
        if (mode == HX_CUBIC) position = bring_inside(b, attr, position, length);
        hx_value *inside = hx_clamp(b, position, 0, (float)(length - 1));
        if (attr->sample.padding == HX_PAD_CONSTANT)
            weight = hx_where(b, hx_binary(b, HX_OP_EQ, inside, position), weight, hx_f32(b, 0));
        found.positions[i] = hx_cast(b, inside, HX_I32);
        found.weights[i] = weight;
    }
    return found;
}

/* Sums over the taps of the remaining `axes`. `index` is the pixel's index over the axes before them. */
static hx_value *blend(hx_builder *b, hx_value *pixels, const int64_t *lengths, const taps *along, int axes,
                       hx_value *index) {
    if (axes == 0) return hx_gather(b, pixels, hx_reshape(b, index, HX_SHAPE(hx_count(index))), 0);
    hx_value *first = hx_mul_number(b, index, (double)lengths[0]), *sum = NULL;
    for (int i = 0; i < along->count; i++) {
        hx_value *rest = blend(b, pixels, lengths + 1, along + 1, axes - 1, hx_add(b, first, along->positions[i]));
        hx_value *term = hx_mul(b, rest, along->weights[i]);
        sum = sum ? hx_add(b, sum, term) : term;
    }
    return sum;
}

hx_value *hx_form_sample_by_gathers(hx_builder *b, const hx_node *node, hx_value *const *in) {
    int axes = hx_rank(in[0]) - 2;
    const int64_t *lengths = node->in[0]->type.shape.dims + 1;
    int64_t batch = hx_dim(in[0], 0), channels = hx_dim(in[0], -1), samples = hx_count(in[1]) / axes;
    if (samples == 0 || hx_count(in[0]) > INT32_MAX) return NULL;
    hx_value *grid = hx_reshape(b, in[1], HX_SHAPE(samples, axes));
    taps along[HX_MAX_SPATIAL];
    for (int axis = 0; axis < axes; axis++) {
        if (lengths[axis] > LONGEST_AXIS) return NULL;
        along[axis] = find_taps(b, &node->attr, hx_slice(b, grid, 1, axes - 1 - axis, 1, 1), lengths[axis]);
    }
    hx_value *images = hx_expand(b, hx_unsqueeze(b, hx_iota(b, HX_I32, batch), 1), HX_SHAPE(batch, samples / batch));
    hx_value *pixels = hx_reshape(b, in[0], HX_SHAPE(hx_count(in[0]) / channels, channels));
    hx_value *sum = blend(b, pixels, lengths, along, axes, hx_reshape(b, images, HX_SHAPE(samples, 1)));
    return hx_reshape(b, sum, node->out[0]->type.shape);
}
