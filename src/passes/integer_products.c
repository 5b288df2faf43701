#include "passes/integer_products.h"

#include <math.h>

/* How many nodes a match looks back through. */
#define MOST_STEPS 10
/* float32 holds every integer up to this. */
#define LARGEST_EXACT 0x1p24

/* A tensor of integers as float32, with their range. `reals` is NULL if the tensor is not known to be one. */
typedef struct integers {
    hx_value *reals;
    double lowest, highest;
} integers;

hx_value *hx_before_reshapes(hx_value *value) {
    while (hx_plainly_made_by(value, HX_OP_RESHAPE)) value = value->producer->in[0];
    return value;
}

bool hx_is_by_row(const hx_value *factors, const hx_value *x) {
    if (hx_rank(factors) > hx_rank(x)) return false;
    for (int axis = -hx_rank(x); axis < 0 && hx_count(factors) != 1; axis++)
        if (hx_dim(factors, axis) != (axis == -1 ? 1 : hx_dim(x, axis))) return false;
    return true;
}

static integers range_of_constant(const hx_value *constant) {
    integers found = {(hx_value *)constant, INFINITY, -INFINITY};
    for (size_t i = 0, count = (size_t)hx_count(constant); i < count; i++) {
        double number = hx_load_real(constant->type.dtype, constant->data, i);
        if (number != floor(number)) return (integers){0};
        found.lowest = HX_MIN(found.lowest, number), found.highest = HX_MAX(found.highest, number);
    }
    return found;
}

static bool is_whole(const hx_value *value, int steps_left) {
    if (hx_is_constant(value)) return value->data && !value->type.quant && range_of_constant(value).reals;
    const hx_node *node = value->producer;
    if (!node || !steps_left || hx_node_is_quantized(node)) return false;
    switch (node->op) {
    case HX_OP_ROUND: return true;
    case HX_OP_CAST: return !hx_has_float_dtype(node->in[0]);
    case HX_OP_RESHAPE: return is_whole(node->in[0], steps_left - 1);
    case HX_OP_ADD:
    case HX_OP_SUB: return is_whole(node->in[0], steps_left - 1) && is_whole(node->in[1], steps_left - 1);
    case HX_OP_CLAMP:
        return node->attr.clamp.lowest == floorf(node->attr.clamp.lowest) &&
               node->attr.clamp.highest == floorf(node->attr.clamp.highest) && is_whole(node->in[0], steps_left - 1);
    default: return false;
    }
}

const hx_node *hx_levels_clamp(const hx_value *value) {
    const hx_node *clamp = hx_plainly_made_by(value, HX_OP_CLAMP);
    return clamp && value->type.dtype == HX_F32 && is_whole(value, MOST_STEPS) ? clamp : NULL;
}

static bool holds(hx_dtype dtype, integers x) {
    int64_t lowest = -(int64_t)LARGEST_EXACT, highest = (int64_t)LARGEST_EXACT;
    if (dtype == HX_BOOL || dtype == HX_F16 || dtype == HX_BF16) return false;
    if (hx_dtype_size(dtype) <= 2)
        hx_quant_limits(&(hx_quant){dtype, 8 * (int)hx_dtype_size(dtype)}, &lowest, &highest);
    return x.reals && x.lowest >= (double)lowest && x.highest <= (double)highest;
}

static bool is_byte(const hx_value *value) {
    return !value->type.quant && (value->type.dtype == HX_I8 || value->type.dtype == HX_U8);
}

/* Casts a constant whatever its size, which the builder does not. */
static hx_value *converted(hx_builder *b, hx_value *constant, hx_dtype dtype) {
    if (constant->type.dtype == dtype) return constant;
    void *data;
    hx_value *result = hx_new_constant(b, (hx_type){dtype, constant->type.shape}, &data);
    if (data) hx_convert(dtype, data, constant->type.dtype, constant->data, (size_t)hx_count(constant));
    return result;
}

static integers as_reals(hx_builder *b, hx_value *value, int steps_left);

static integers node_as_reals(hx_builder *b, const hx_node *node, int steps_left) {
    if (hx_levels_clamp(node->out[0]))
        return (integers){node->out[0], node->attr.clamp.lowest, node->attr.clamp.highest};
    const bool is_sum = node->op == HX_OP_ADD || node->op == HX_OP_SUB;
    if (!is_sum && node->op != HX_OP_CAST && node->op != HX_OP_RESHAPE) return (integers){0};
    integers x = as_reals(b, node->in[0], steps_left);
    if (!x.reals || node->op == HX_OP_CAST) return x;
    if (!is_sum) return (integers){hx_reshape(b, x.reals, node->attr.shape), x.lowest, x.highest};
    integers y = as_reals(b, node->in[1], steps_left);
    if (!y.reals) return y;
    hx_value *sum = hx_binary(b, node->op, x.reals, y.reals);
    return node->op == HX_OP_ADD ? (integers){sum, x.lowest + y.lowest, x.highest + y.highest}
                                 : (integers){sum, x.lowest - y.highest, x.highest - y.lowest};
}

/* Redoes integer arithmetic in floats, where no step of it can wrap around or be rounded. */
static integers as_reals(hx_builder *b, hx_value *value, int steps_left) {
    integers found = {0};
    if (hx_is_constant(value) && value->data && !value->type.quant) {
        found = range_of_constant(value);
        if (found.reals) found.reals = converted(b, value, HX_F32);
    } else if (value->producer && steps_left && !hx_node_is_quantized(value->producer)) {
        found = node_as_reals(b, value->producer, steps_left - 1);
    }
    if (holds(value->type.dtype, found)) return found;
    if (!is_byte(value)) return (integers){0};
    double lowest = value->type.dtype == HX_I8 ? INT8_MIN : 0;
    return (integers){hx_cast(b, value, HX_F32), lowest, lowest + UINT8_MAX};
}

/* An integer product with a constant matrix, as a LINEAR. NULL if the sums could overflow int32. */
static hx_value *product_as_reals(hx_builder *b, const hx_value *value) {
    const hx_node *product = hx_plainly_made_by(value, HX_OP_MATMUL);
    if (!product || hx_dtype_size(value->type.dtype) < sizeof(int32_t) || product->attr.matmul.transpose_a ||
        !hx_is_constant(product->in[1]) || hx_rank(product->in[1]) != 2)
        return NULL;
    integers x = as_reals(b, product->in[0], MOST_STEPS);
    integers weight = x.reals ? as_reals(b, product->in[1], 0) : x;
    double largest = fmax(-x.lowest, x.highest) * fmax(-weight.lowest, weight.highest);
    if (!weight.reals || largest * (double)hx_dim(x.reals, -1) > INT32_MAX) return NULL;
    return hx_linear(b, x.reals, product->attr.matmul.transpose_b ? weight.reals : hx_transpose(b, weight.reals, 0, 1),
                     NULL);
}

static const hx_node *unbiased_layer(const hx_value *value) {
    const hx_node *layer = hx_plainly_made_by(value, HX_OP_LINEAR);
    return layer && layer->input_count == 2 && hx_is_constant(layer->in[1]) && layer->in[1]->data ? layer : NULL;
}

/* Whether `sums` is a constant with `factor` times the sum of each row of the layer's weight. */
static bool holds_row_sums(hx_builder *b, const hx_value *sums, const hx_node *layer, double factor) {
    const int64_t rows = hx_dim(layer->in[1], 0);
    if (!hx_is_constant(sums) || !sums->data || hx_count(sums) != rows || hx_dim(sums, -1) != rows ||
        hx_rank(sums) > hx_rank(layer->out[0]))
        return false;
    const hx_value *own = hx_along(b, HX_OP_SUM, layer->in[1], 1);
    for (size_t i = 0; own->data && hx_builder_ok(b) && i < (size_t)rows; i++)
        if (hx_load_real(sums->type.dtype, sums->data, i) != factor * ((const float *)own->data)[i]) return false;
    return own->data && hx_builder_ok(b);
}

/* (x + n) @ w - n * sums(w), which makes x unsigned for an x86 instruction, is x @ w. */
static hx_value *shifted_product_as_reals(hx_builder *b, const hx_value *value) {
    const hx_node *difference = hx_plainly_made_by(value, HX_OP_SUB);
    const hx_value *product = difference ? product_as_reals(b, difference->in[0]) : NULL;
    const hx_node *layer = product ? unbiased_layer(product) : NULL;
    const hx_node *sum = layer ? hx_plainly_made_by(layer->in[0], HX_OP_ADD) : NULL;
    double shift;
    if (!sum || !hx_as_scalar(sum->in[1], &shift) || !holds_row_sums(b, difference->in[1], layer, shift)) return NULL;
    return hx_linear(b, hx_reshape(b, sum->in[0], layer->in[0]->type.shape), layer->in[1], NULL);
}

static hx_value *restate_cast(hx_builder *b, hx_value *x, hx_dtype dtype) {
    if (hx_is_constant(x)) return is_byte(x) && x->data && hx_rank(x) >= 2 ? converted(b, x, dtype) : NULL;
    if (dtype != HX_F32 || hx_has_float_dtype(x)) return NULL;
    hx_value *inner = hx_before_reshapes(x), *reals = product_as_reals(b, inner);
    if (!reals) reals = shifted_product_as_reals(b, inner);
    return reals ? hx_reshape(b, reals, x->type.shape) : as_reals(b, x, MOST_STEPS).reals;
}

/* Takes a constant with one number, or one for each of `channels`, out of the product *factors. Otherwise gives 1. */
static hx_value *split_weight_scales(hx_builder *b, hx_value **factors, int64_t channels) {
    const hx_node *both = hx_plainly_made_by(*factors, HX_OP_MUL);
    hx_value *own = both ? both->in[!hx_is_constant(both->in[0])] : NULL;
    if (!own || !hx_is_constant(own) || hx_rank(own) > 1 || (hx_count(own) != 1 && hx_count(own) != channels))
        return hx_f32(b, 1);
    *factors = both->in[own == both->in[0]];
    return own;
}

/* linear(levels) * (scale * weight scales) is linear(levels * scale) with those scales in its weight. */
static hx_value *scale_input(hx_builder *b, const hx_node *layer, hx_value *factors) {
    if (!as_reals(b, layer->in[0], MOST_STEPS).reals) return NULL;
    hx_value *own = split_weight_scales(b, &factors, hx_dim(layer->in[1], 0));
    if (!hx_is_by_row(factors, layer->out[0])) return NULL;
    double number;
    hx_value *weight = layer->in[1];
    if (!hx_as_scalar(own, &number) || number != 1)
        weight = hx_mul(b, weight, hx_reshape(b, own, HX_SHAPE(hx_count(own), 1)));
    return hx_linear(b, hx_mul(b, layer->in[0], factors), weight, NULL);
}

/* Rebuilds a convolution of integers, and the moves around it, with a scale on its input and one in its weight. */
static hx_value *scale_convolution(hx_builder *b, hx_value *value, hx_value *scale, hx_value *weight_scale) {
    const hx_node *node = value->producer;
    if (!node || hx_node_is_quantized(node)) return NULL;
    hx_value *in[] = {node->in[0], node->in[node->input_count - 1]};
    if (node->op == HX_OP_CONV && weight_scale && node->input_count == 2 && hx_is_constant(in[1]) &&
        is_whole(in[1], 0)) {
        in[1] = hx_mul(b, in[1], weight_scale);
        weight_scale = NULL;
    } else if (node->op != HX_OP_PERMUTE && node->op != HX_OP_RESHAPE) {
        return !weight_scale && is_whole(value, MOST_STEPS) ? hx_mul(b, value, scale) : NULL;
    }
    in[0] = scale_convolution(b, in[0], scale, weight_scale);
    return in[0] ? hx_emit(b, node->op, in, node->input_count, &node->attr) : NULL;
}

/* ONNX's ConvInteger is a float convolution that is rounded to int32. Its result is cast back, and then scaled. */
static hx_value *scale_integer_convolution(hx_builder *b, const hx_value *sums, hx_value *factors) {
    const hx_node *back = hx_plainly_made_by(sums, HX_OP_CAST);
    const hx_node *cast =
        back && back->in[0]->type.dtype == HX_I32 ? hx_plainly_made_by(back->in[0], HX_OP_CAST) : NULL;
    const hx_node *round = cast ? hx_plainly_made_by(cast->in[0], HX_OP_ROUND) : NULL;
    if (!round || hx_count(factors) != 1 || hx_rank(factors) > 1) return NULL;
    hx_value *own = split_weight_scales(b, &factors, 1);
    return scale_convolution(b, round->in[0], factors, own);
}

/* linear(levels * scale) - zero point * scale * sums(weight) is linear((levels - zero point) * scale). */
static hx_value *shift_input(hx_builder *b, const hx_value *product, const hx_value *correction) {
    const hx_node *layer = unbiased_layer(product), *outer = hx_plainly_made_by(correction, HX_OP_MUL);
    const hx_node *scaled = layer ? hx_plainly_made_by(layer->in[0], HX_OP_MUL) : NULL;
    const hx_node *shift = outer ? hx_plainly_made_by(outer->in[0], HX_OP_MUL) : NULL;
    if (!scaled || !shift || shift->in[1] != scaled->in[1] || !hx_is_by_row(shift->out[0], product) ||
        !holds_row_sums(b, outer->in[1], layer, 1))
        return NULL;
    return hx_linear(b, hx_mul(b, hx_sub(b, scaled->in[0], shift->in[0]), scaled->in[1]), layer->in[1], NULL);
}

hx_value *hx_integer_product_rules(hx_builder *b, const hx_node *node, hx_value *const *in) {
    if (node->op == HX_OP_CAST) return restate_cast(b, in[0], node->out[0]->type.dtype);
    if (node->out[0]->type.dtype != HX_F32 || node->input_count != 2 || node->in[0]->use_count != 1) return NULL;
    const hx_node *layer = unbiased_layer(in[0]);
    if (node->op == HX_OP_MUL) return layer ? scale_input(b, layer, in[1]) : scale_integer_convolution(b, in[0], in[1]);
    return node->op == HX_OP_SUB ? shift_input(b, in[0], in[1]) : NULL;
}
