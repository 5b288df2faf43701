/* Rewrites that prepare a graph for differentiation. Attention and grid sampling are expanded into simpler ops, because
 * their gradients need the intermediate values. */
#include "autodiff/rules.h"

/* The pixels that a sample reads along one axis: their positions, as floats clamped to the axis, and their weights. */
typedef struct taps {
    int count;
    hx_value *position[4], *weight[4];
} taps;

static hx_value *bring_inside(hx_builder *b, const hx_attr *attr, hx_value *at, int64_t length) {
    double low = attr->sample.align_corners ? 0 : -0.5, span = (double)(length - (attr->sample.align_corners != 0));
    if (attr->sample.padding == HX_PAD_CONSTANT) return at;
    if (attr->sample.padding == HX_PAD_REFLECT && span > 0) {
        hx_value *phase = hx_binary_number(b, HX_OP_REM, hx_unary(b, HX_OP_ABS, hx_add_number(b, at, -low)), 2 * span);
        at = hx_sub(b, hx_f32(b, low + span), hx_unary(b, HX_OP_ABS, hx_add_number(b, phase, -span)));
    }
    return hx_clamp(b, at, 0, (float)(length - 1));
}

/* Keys' cubic with a = -0.75, for a distance below 1, or from 1 to 2. */
static hx_value *cubic_weight(hx_builder *b, hx_value *distance, bool is_near) {
    static const double coefficients[2][4] = {{-0.75, 3.75, -6, 3}, {1.25, -2.25, 0, 1}};
    hx_value *sum = hx_f32(b, coefficients[is_near][0]);
    for (int i = 1; i < 4; i++) sum = hx_add_number(b, hx_mul(b, sum, distance), coefficients[is_near][i]);
    return sum;
}

static taps taps_along(hx_builder *b, const hx_attr *attr, hx_value *unit, int64_t length) {
    int mode = attr->sample.mode;
    double half_span = (double)(length - (attr->sample.align_corners != 0)) / 2;
    hx_value *at = hx_add_number(b, hx_mul_number(b, unit, half_span), (double)(length - 1) / 2);
    if (mode != HX_CUBIC) at = bring_inside(b, attr, at, length);
    hx_value *base = hx_unary(b, mode == HX_NEAREST ? HX_OP_ROUND : HX_OP_FLOOR, at), *past = hx_sub(b, at, base);

    taps found = {mode == HX_NEAREST ? 1 : mode == HX_LINEAR ? 2 : 4};
    for (int i = 0; i < found.count; i++) {
        int offset = i - (mode == HX_CUBIC);
        hx_value *position = hx_add_number(b, base, offset), *weight = hx_f32(b, 1);
        hx_value *distance = offset <= 0 ? hx_add_number(b, past, -offset) : hx_sub(b, hx_f32(b, offset), past);
        if (mode == HX_LINEAR) weight = hx_sub(b, weight, distance);
        if (mode == HX_CUBIC) {
            weight = cubic_weight(b, distance, offset == 0 || offset == 1);
            position = bring_inside(b, attr, position, length);
        }
        found.position[i] = hx_clamp(b, position, 0, (float)(length - 1));
        found.weight[i] = hx_only_where(b, hx_binary(b, HX_OP_EQ, position, found.position[i]), weight);
    }
    return found;
}

/* Sums the weighted taps over the spatial axes from `axis` on. `row` is the flat index over the earlier axes. */
static hx_value *blend(hx_builder *b, hx_value *pixels, const hx_value *image, const taps *along, int axis,
                       hx_value *row) {
    if (axis == hx_rank(image) - 2) return hx_gather(b, pixels, hx_squeeze(b, row, -1), 0);
    hx_value *sum = NULL, *first = hx_mul_number(b, row, (double)hx_dim(image, axis + 1));
    for (int i = 0; i < along[axis].count; i++) {
        hx_value *next = hx_add(b, first, hx_cast(b, along[axis].position[i], HX_I32));
        hx_value *term = hx_mul(b, blend(b, pixels, image, along, axis + 1, next), along[axis].weight[i]);
        sum = sum ? hx_add(b, sum, term) : term;
    }
    return sum;
}

static hx_value *expand_grid_sample(hx_builder *b, const hx_attr *attr, hx_value *image, hx_value *grid) {
    int axes = hx_rank(image) - 2;
    taps along[HX_MAX_SPATIAL] = {{0}};
    for (int i = 0; i < axes; i++)
        along[i] = taps_along(b, attr, hx_slice(b, grid, -1, axes - 1 - i, 1, 1), hx_dim(image, i + 1));
    hx_value *pixels =
        hx_reshape(b, image, HX_SHAPE(hx_shape_span(&image->type.shape, 0, axes + 1), hx_dim(image, -1)));
    hx_value *batch =
        hx_reshape(b, hx_iota(b, HX_I32, hx_dim(image, 0)), (hx_shape){axes + 2, {hx_dim(image, 0), 1, 1, 1, 1}});
    return blend(b, pixels, image, along, 0, batch);
}

/* Moves a clamp, such as a ReLU, from before a max pool to after it: the same results and gradients, on less data. */
static hx_value *clamp_after_pooling(hx_builder *b, const hx_node *node, hx_value *x) {
    const hx_node *clamp = hx_made_by(x, HX_OP_CLAMP);
    if (!clamp || node->in[0]->use_count > 1 || node->output_count > 1) return NULL;
    return hx_emit(b, HX_OP_CLAMP, (hx_value *[]){hx_emit(b, HX_OP_MAX_POOL, clamp->in, 1, &node->attr)}, 1,
                   &clamp->attr);
}

hx_value *hx_prepare_for_gradient(hx_builder *b, const hx_node *node, hx_value *const *in) {
    switch (node->op) {
    case HX_OP_GRID_SAMPLE: return expand_grid_sample(b, &node->attr, in[0], in[1]);
    case HX_OP_ATTENTION: return hx_expand_op(b, node->op, in, node->input_count, &node->attr);
    case HX_OP_MAX_POOL: return clamp_after_pooling(b, node, in[0]);
    default: return NULL;
    }
}
