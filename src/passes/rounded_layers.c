#include "passes/rounded_layers.h"

#include "ir/rounding.h"
#include "passes/integer_products.h"

/* How many nodes may lie between a scale and the maximum that it is measured by. */
#define MOST_SCALE_STEPS 10

/* (levels - zero_point) * scale, where each row has one scale and one zero point. */
typedef struct dequantized {
    const hx_node *clamp;         /* makes the levels */
    hx_value *scale, *zero_point; /* the latter may be NULL */
} dequantized;

static bool match_dequantized(hx_value *x, dequantized *out) {
    const hx_node *scaled = hx_plainly_made_by(hx_before_reshapes(x), HX_OP_MUL);
    if (!scaled || !hx_count(x) || !hx_is_by_row(scaled->in[1], scaled->in[0])) return false;
    const hx_node *shifted = hx_plainly_made_by(hx_before_reshapes(scaled->in[0]), HX_OP_SUB);
    *out = (dequantized){hx_levels_clamp(hx_before_reshapes((shifted ? shifted : scaled)->in[0])), scaled->in[1],
                         shifted ? shifted->in[1] : NULL};
    if (shifted && !hx_is_by_row(out->zero_point, shifted->in[0])) return false;
    const int64_t rows = hx_count(x) / hx_dim(x, -1);
    return out->clamp && (hx_count(out->scale) == 1 || hx_count(out->scale) == rows) &&
           (!shifted || hx_count(out->zero_point) == 1 || hx_count(out->zero_point) == rows);
}

static hx_value *as_column(hx_builder *b, hx_value *x, const hx_value *rows) {
    hx_shape shape = rows->type.shape;
    shape.dims[shape.rank - 1] = 1;
    return hx_reshape(b, x, hx_count(x) == 1 ? HX_SCALAR_SHAPE : shape);
}

/* linear(levels) * scale + bias - zero point * scale * sums(weight). All but the layer is made first, so that the rest
 * can be its epilogue. */
static hx_value *multiply_levels(hx_builder *b, const hx_node *node, hx_value *const *in) {
    dequantized x;
    if (node->op != HX_OP_LINEAR || !hx_is_constant(in[1]) || !match_dequantized(in[0], &x)) return NULL;
    const float lowest = x.clamp->attr.clamp.lowest, highest = x.clamp->attr.clamp.highest;
    if (!(highest - lowest <= UINT8_MAX)) return NULL;
    const float shift = lowest >= INT8_MIN && highest <= INT8_MAX ? 0 : lowest - INT8_MIN;
    hx_value *levels = hx_reshape(b, hx_add_number(b, x.clamp->out[0], -shift), in[0]->type.shape);
    hx_value *scale = as_column(b, x.scale, levels), *addend = node->input_count > 2 ? in[2] : NULL;
    if (x.zero_point || shift != 0) {
        hx_value *zero_point = x.zero_point ? as_column(b, x.zero_point, levels) : hx_f32(b, 0);
        hx_value *sums = hx_squeeze(b, hx_along(b, HX_OP_SUM, in[1], 1), 1);
        hx_value *correction = hx_mul(b, hx_mul(b, hx_sub(b, hx_f32(b, shift), zero_point), scale), sums);
        addend = addend ? hx_add(b, correction, addend) : correction;
    }
    hx_attr attr = {.linear.rounds_input = HX_ROUNDS_EXACTLY};
    hx_value *result = hx_mul(b, hx_emit(b, HX_OP_LINEAR, (hx_value *[]){levels, in[1]}, 2, &attr), scale);
    return addend ? hx_add(b, result, addend) : result;
}

static bool is_measured_on(const hx_value *scale, const hx_value *x, int steps_left) {
    const hx_node *node = scale->producer;
    if (node && node->op == HX_OP_AMAX) return hx_before_reshapes(node->in[0]) == x;
    for (int i = 0; node && steps_left && i < HX_MIN(node->input_count, 2); i++)
        if (is_measured_on(node->in[i], x, steps_left - 1)) return true;
    return false;
}

/* Steps back over an ADD of the zero point, if `*zero_point` has not been met yet. */
static hx_value *before_shift(hx_value *value, hx_value **zero_point) {
    const hx_node *sum = hx_plainly_made_by(value, HX_OP_ADD);
    if (!sum || !*zero_point || hx_before_reshapes(sum->in[1]) != hx_before_reshapes(*zero_point)) return value;
    *zero_point = NULL;
    return sum->in[0];
}

/* The tensor that was quantized, if its own range chose the scale. */
static hx_value *unrounded(const dequantized *x) {
    hx_value *zero_point = x->zero_point;
    const hx_node *round = hx_plainly_made_by(before_shift(x->clamp->in[0], &zero_point), HX_OP_ROUND);
    const hx_node *steps = round ? before_shift(round->in[0], &zero_point)->producer : NULL;
    if (!steps || zero_point || (steps->op != HX_OP_DIV && steps->op != HX_OP_MUL)) return NULL;
    hx_value *divisor = steps->in[1];
    if (steps->op == HX_OP_MUL) {
        const hx_node *inverse = hx_plainly_made_by(divisor, HX_OP_DIV);
        double one;
        if (!inverse || !hx_as_scalar(inverse->in[0], &one) || one != 1) return NULL;
        divisor = inverse->in[1];
    }
    bool cancels = hx_before_reshapes(divisor) == hx_before_reshapes(x->scale) && hx_is_by_row(divisor, steps->in[0]);
    return cancels && is_measured_on(divisor, hx_before_reshapes(steps->in[0]), MOST_SCALE_STEPS) ? steps->in[0] : NULL;
}

static hx_value *skip_rounding(hx_builder *b, const hx_node *node, hx_value *const *in) {
    dequantized x;
    hx_value *product = node->op == HX_OP_MUL ? hx_mul(b, in[0], in[1]) : NULL;
    hx_value *source = product && match_dequantized(product, &x) ? unrounded(&x) : NULL;
    return source ? hx_reshape(b, source, product->type.shape) : NULL;
}

static hx_value *restate_products(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *result = hx_count(node->out[0]) ? hx_integer_product_rules(b, node, in) : NULL;
    /* Only a linear layer takes its scales and its bias here, since a convolution is still between permutes. */
    bool folds = node->op == HX_OP_MATMUL || hx_made_by(in[0], HX_OP_LINEAR) ||
                 hx_made_by(in[node->input_count - 1], HX_OP_LINEAR);
    return result || !folds ? result : hx_fusion_rules(b, node, in);
}

hx_status hx_restate_rounded_layers(hx_graph **graph, bool skips_rounding, hx_error *error) {
    if (!(*graph)->ir->given_encodings.count) return HX_OK;
    HX_TRY(hx_apply_rules(graph, hx_identity_rules, error));
    HX_TRY(hx_apply_rules(graph, restate_products, error));
    HX_TRY(hx_apply_rules(graph, hx_identity_rules, error));
    return hx_apply_rules(graph, skips_rounding ? skip_rounding : multiply_levels, error);
}
