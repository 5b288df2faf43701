/* Walks backwards from each CAST that quantizes, and fuses the float nodes before it into quantized nodes. The
 * functions here take a value of the old graph and return its quantized counterpart in the new graph. They return NULL
 * if the model left part of that computation in float. */
#include "quantize/adopt.h"

#include "ir/rewrite.h"
#include "quantize/adopt_grid.h"
#include "quantize/adopt_weights.h"
#include "quantize/constants.h"
#include "quantize/requantize.h"
#include "quantize/rules.h"

typedef struct adopter {
    hx_builder *b;
    bool is_for_npu;
} adopter;

/* Divides a constant by an encoding's scales, and returns the range of the resulting integer levels. The range is empty
 * if some number is not a multiple of its scale. If there are fewer scales than rows they repeat, as they do for
 * the groups of a transposed convolution. */
static hx_range levels_on(const hx_value *constant, const hx_quant *given) {
    const float *numbers = constant->data;
    int64_t rows = hx_rank(constant) ? hx_dim(constant, 0) : 1, length = hx_count(constant) / rows;
    if (rows % (int64_t)given->scale_count != 0) return HX_EMPTY_RANGE;
    hx_range levels = {0, 0};
    for (int64_t row = 0; row < rows; row++) {
        float scale = given->scales[(size_t)row % given->scale_count];
        for (int64_t i = row * length; i < (row + 1) * length; i++) {
            float level = nearbyintf(numbers[i] / scale);
            if (!hx_is_on_level(numbers[i], level, scale)) return HX_EMPTY_RANGE;
            levels = hx_range_union(levels, (hx_range){level, level});
        }
    }
    return levels;
}

static bool fits(hx_range levels, hx_range limits) {
    return levels.lowest <= levels.highest && hx_range_contains(limits, levels);
}

/* The multiples of its scale that an unsigned encoding can hold. */
static hx_range levels_of(const hx_quant *quant) {
    return (hx_range){(float)-quant->zero_point, (float)((1 << quant->bits) - 1 - quant->zero_point)};
}

static hx_value *given_constant(hx_builder *b, const hx_value *constant) {
    for (size_t i = b->ir->given_encodings.count; i-- > 0;) {
        const hx_quant *given = b->ir->given_encodings.items[i];
        if (given->axis < 0 && fits(levels_on(constant, given), levels_of(given)))
            return hx_quantized_constant(b, constant->data, constant->type.shape, given);
    }
    return NULL;
}

/* Stores a weight in symmetric 8 or 4 bits, with a scale for each channel even if the model has one scale for all. */
static hx_value *given_weight(const adopter *a, const hx_node *layer) {
    hx_builder *b = a->b;
    const hx_value *weight = layer->in[1];
    const unsigned forms = hx_grids_for(layer, a->is_for_npu);
    for (size_t i = b->ir->given_encodings.count; i-- > 0;) {
        const hx_quant *given = b->ir->given_encodings.items[i];
        hx_range levels = levels_on(weight, given);
        if (!fits(levels, (hx_range){INT8_MIN, INT8_MAX})) continue;
        int bits = fits(levels, (hx_range){-8, 7}) && hx_has_4_bit_form(layer) ? 4 : 8;
        /* A file may give each block's scale as a multiple of its channel's, which alone is then a given encoding. */
        hx_value *blocks =
            bits == 8 ? hx_store_on_grid(b, weight, (forms & ~HX_SHARED_ZERO_POINT) | HX_NO_8_BIT_GRIDS, NULL) : NULL;
        if (blocks) return blocks;
        size_t rows = (size_t)hx_dim(weight, 0);
        float *scales = hx_builder_scratch(b, rows, sizeof *scales);
        if (!scales) return NULL;
        for (size_t row = 0; row < rows; row++) scales[row] = given->scales[row % given->scale_count];
        const hx_quant *quant = hx_keep_quant(b, (hx_quant){HX_I8, bits, 0, 0, 0, rows, scales});
        return hx_quantized_constant(b, weight->data, weight->type.shape, quant);
    }
    hx_value *stored = given_constant(b, weight);
    return stored ? stored : hx_store_on_grid(b, weight, forms, NULL);
}

/* An int32 bias, or NULL if it does not fit. */
static hx_value *given_bias(hx_builder *b, const hx_node *node, hx_value *const *in) {
    const float *bias = node->in[2]->data;
    size_t channels = (size_t)hx_count(node->in[2]), count;
    const float *scales = hx_scales_for_bias(b, node->op, in, bias, channels, &count);
    if (!scales) return NULL;
    for (size_t i = 0; i < channels; i++) {
        float scale = hx_scale_of(in[0]) * scales[i % count];
        if (!isnormal(scale) || !(fabsf(bias[i]) / scale <= 0x1p31f)) return NULL;
    }
    return hx_quantized_bias(b, bias, (int64_t)channels, in[0], scales, count);
}

static hx_value *emit_quantized(hx_builder *b, const hx_node *node, hx_value *const *in, const hx_quant *quant) {
    hx_node_spec spec = hx_spec_of(node, in);
    spec.quant = quant;
    hx_value *out[HX_MAX_RESULTS];
    hx_build_for(b, node);
    hx_emit_node(b, &spec, out);
    return out[0];
}

static bool only_rearranges(const hx_node *node) {
    return node->input_count == 1 && node->output_count == 1 && hx_rule_for(node) == HX_RULE_KEEPS;
}

/* A number that the model left in float, such as a leaky ReLU's slope, has an encoding that holds it exactly. */
static hx_value *exact_scalar(hx_builder *b, const hx_value *constant, const hx_quant *beside) {
    double number;
    if (!hx_as_scalar(constant, &number) || !(fabs(number) >= 0x1p-24 && fabs(number) <= HX_F16_MAX)) return NULL;
    const int32_t half = 1 << (beside->bits - 1);
    hx_quant quant = {
        beside->storage, beside->bits, -1, 0, number < 0 ? half : 0, 1, &(float){(float)fabs(number) / (float)half}};
    return hx_quantized_constant(b, constant->data, constant->type.shape, hx_keep_quant(b, quant));
}

/* The quantized value from which a float operand was dequantized, looking through reshapes and the like. */
static hx_value *given_operand(hx_builder *b, const hx_value *value) {
    if (!hx_is_float32(value)) return hx_has_float_dtype(value) ? NULL : hx_mapped(b, value);
    if (hx_is_constant(value)) return hx_count(value) ? given_constant(b, value) : NULL;
    const hx_node *node = value->producer;
    if (node && node->op == HX_OP_CAST && node->in[0]->type.quant) return hx_mapped(b, node->in[0]);
    hx_value *source = node && only_rearranges(node) ? given_operand(b, node->in[0]) : NULL;
    return source ? emit_quantized(b, node, &source, source->type.quant) : NULL;
}

/* Gives x another encoding. One that starts at zero may stand for a ReLU or its like, so its ends stay in force. */
static hx_value *converted(const adopter *a, hx_value *x, const hx_quant *quant) {
    if (!a->is_for_npu || !x->type.quant || hx_encoded_range(x->type.quant).lowest < 0)
        return hx_encode(a->b, x, quant);
    return hx_requantize(a->b, x, quant, hx_encoded_range(x->type.quant));
}

/* HTP wants a 16-bit second operand's zero point in the middle of its range. This doubles the scale at most. */
static hx_value *centred(const adopter *a, hx_value *x) {
    hx_builder *b = a->b;
    const hx_quant *quant = x->type.quant;
    if (quant->zero_point == 1 << (quant->bits - 1)) return x;
    hx_affine affine = hx_affine_for(hx_encoded_range(quant), quant->bits, true);
    quant = hx_keep_quant(b, (hx_quant){quant->storage, quant->bits, -1, 0, affine.zero_point, 1, &affine.scale});
    if (!quant || !hx_is_constant(x)) return quant ? converted(a, x, quant) : x;
    float *reals = hx_builder_scratch(b, (size_t)hx_count(x), sizeof *reals);
    if (reals) hx_dequantize_data(&x->type, x->data, reals);
    return hx_quantized_constant(b, reals, x->type.shape, quant);
}

/* Builds the node in the encoding that HTP dictates for its result, if there is one, and then converts to `quant`. */
static hx_value *emit_as(const adopter *a, const hx_node *node, hx_value **in, const hx_quant *quant) {
    hx_builder *b = a->b;
    const hx_quant *own = hx_rule_for(node) == HX_RULE_KEEPS ? in[0]->type.quant : quant;
    if (a->is_for_npu && hx_rule_for(node) == HX_RULE_FIXED) {
        hx_affine fixed = hx_fixed_encoding(node->op, quant->bits);
        own = hx_keep_quant(b, (hx_quant){quant->storage, quant->bits, -1, 0, fixed.zero_point, 1, &fixed.scale});
    }
    for (int i = 0; i < node->input_count; i++) {
        if (!in[i]->type.quant || in[i]->type.quant->axis >= 0) continue;
        if (hx_rule_for(node) == HX_RULE_JOINS && !hx_is_constant(in[i])) in[i] = converted(a, in[i], quant);
        if (hx_rule_for(node) == HX_RULE_JOINS && hx_is_constant(node->in[i]))
            in[i] = hx_quantized_constant(b, node->in[i]->data, node->in[i]->type.shape, quant);
        if (a->is_for_npu && hx_builder_ok(b) && hx_needs_symmetry(node, i, in[i]->type.quant->bits))
            in[i] = centred(a, in[i]);
    }
    if (!hx_builder_ok(b)) return NULL;
    if (node->input_count == 3 && (hx_is_layer(node) || hx_op_is_norm(node->op))) in[2] = given_bias(b, node, in);
    return in[node->input_count - 1] ? hx_encode(b, emit_quantized(b, node, in, own), quant) : NULL;
}

static hx_value *fuse_node(const adopter *a, const hx_node *node, const hx_quant *quant) {
    hx_builder *b = a->b;
    if (hx_rule_for(node) == HX_RULE_NONE || node->output_count != 1 || node->op == HX_OP_CAST) return NULL;
    hx_value **in = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count, sizeof *in);
    bool has_bias = (hx_is_layer(node) || hx_op_is_norm(node->op)) && node->input_count == 3;
    for (int i = 0; in && i < node->input_count; i++) {
        if (i == 2 && has_bias)
            in[i] = hx_mapped(b, node->in[i]);
        else
            in[i] = i == 1 && hx_is_weighted(node) ? given_weight(a, node) : given_operand(b, node->in[i]);
        if (!in[i] && i > 0 && in[0]->type.quant) in[i] = exact_scalar(b, node->in[i], in[0]->type.quant);
        if (!in[i]) return NULL;
    }
    return in && hx_builder_ok(b) ? emit_as(a, node, in, quant) : NULL;
}

/* Whether the clamp can be left out, since its operand's producer would saturate at the same bounds. */
static bool saturates_like(const hx_quant *quant, const hx_node *clamp) {
    if (clamp->in[0]->producer && hx_cannot_absorb_clamp(clamp->in[0]->producer)) return false;
    return nearbyintf(clamp->attr.clamp.lowest / quant->scales[0]) <= levels_of(quant).lowest &&
           nearbyintf(clamp->attr.clamp.highest / quant->scales[0]) >= levels_of(quant).highest;
}

/* Computes `value` directly in the encoding `quant`, with no float result in between. */
static hx_value *computed_as(const adopter *a, const hx_value *value, const hx_quant *quant) {
    hx_builder *b = a->b;
    const hx_node *node = value->producer;
    hx_value *result = given_operand(b, value);
    if (result || !node) return result ? converted(a, result, quant) : NULL;
    if (node->op == HX_OP_CLAMP && saturates_like(quant, node)) return computed_as(a, node->in[0], quant);
    if (!only_rearranges(node) && value->use_count == 1) result = fuse_node(a, node, quant);
    if (result || (!only_rearranges(node) && node->op != HX_OP_CLAMP)) return result;
    /* Rearranging and clamping commute with rounding, so they can run after the quantizing cast, on integers. */
    hx_value *source = computed_as(a, node->in[0], quant);
    if (!source) source = hx_encode(b, hx_mapped(b, node->in[0]), quant);
    return emit_quantized(b, node, &source, quant);
}

static bool adopt_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)in;
    adopter *a = user;
    a->b = b;
    if (node->op != HX_OP_CAST || !node->out[0]->type.quant || !hx_is_float32(node->in[0])) return false;
    out[0] = computed_as(a, node->in[0], node->out[0]->type.quant);
    if (out[0]) hx_inherit_origins(b, out[0], node->in[0]->origins, NULL);
    return out[0] != NULL;
}

static bool computes_floats(const hx_node *node) {
    return hx_is_float32(node->out[0]) && node->op != HX_OP_CAST && node->op != HX_OP_CLAMP &&
           hx_rule_for(node) != HX_RULE_KEEPS;
}

bool hx_encodes_every_result(const hx_graph *graph) {
    size_t computed = 0, encoded = 0;
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        computed += node->output_count && computes_floats(node);
        if (node->op != HX_OP_CAST || !node->out[0]->type.quant) continue;
        const hx_value *source = node->in[0];
        while (source->producer && (source->producer->op == HX_OP_CLAMP || only_rearranges(source->producer)))
            source = source->producer->in[0];
        encoded += source->producer && source->use_count == 1 && computes_floats(source->producer);
    }
    return computed > 0 && encoded == computed;
}

hx_status hx_adopt_encodings(hx_graph **graph, const hx_quantize_options *options, hx_error *error) {
    adopter a = {.is_for_npu = !options->targets_cpu};
    if (hx_graph_is_quantized(*graph)) {
        HX_TRY(hx_widen_constants(graph, error));
        HX_TRY(hx_rewrite_in_place(graph, &(hx_rewriter){.node = adopt_node, .user = &a}, error));
    }
    if (!(*graph)->ir->given_encodings.count) return HX_OK;
    return hx_adopt_weights(graph, a.is_for_npu, !options->lacks_cpu, error);
}
