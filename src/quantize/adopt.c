/* Walks backwards from each CAST that quantizes, and fuses the float nodes before it into quantized nodes. The
 * functions here take a value of the old graph and return its quantized counterpart in the new graph. They return NULL
 * if the model left part of that computation in float. */
#include "quantize/adopt.h"

#include "ir/rewrite.h"
#include "quantize/constants.h"
#include "quantize/rules.h"

/* Divides a constant by an encoding's scales, and returns the range of the resulting integer levels. The range is empty
 * if some number is not an exact multiple of its scale. If there are fewer scales than rows they repeat, as they do for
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
            if (level * scale != numbers[i]) return HX_EMPTY_RANGE;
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
    for (size_t i = 0; i < b->ir->given_encodings.count; i++) {
        const hx_quant *given = b->ir->given_encodings.items[i];
        if (given->axis < 0 && fits(levels_on(constant, given), levels_of(given)))
            return hx_quantized_constant(b, constant->data, constant->type.shape, given);
    }
    return NULL;
}

/* Stores a weight in symmetric 8 bits, with a scale for each channel even if the model has one scale for all. */
static hx_value *given_weight(hx_builder *b, const hx_value *weight) {
    for (size_t i = 0; i < b->ir->given_encodings.count; i++) {
        const hx_quant *given = b->ir->given_encodings.items[i];
        if (!fits(levels_on(weight, given), (hx_range){INT8_MIN, INT8_MAX})) continue;
        size_t rows = (size_t)hx_dim(weight, 0);
        float *scales = hx_builder_scratch(b, rows, sizeof *scales);
        if (!scales) return NULL;
        for (size_t row = 0; row < rows; row++) scales[row] = given->scales[row % given->scale_count];
        const hx_quant *quant = hx_keep_quant(b, (hx_quant){HX_I8, 8, 0, 0, 0, rows, scales});
        return hx_quantized_constant(b, weight->data, weight->type.shape, quant);
    }
    return given_constant(b, weight);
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

/* The quantized value from which a float operand was dequantized, looking through reshapes and the like. */
static hx_value *given_operand(hx_builder *b, const hx_value *value) {
    if (!hx_is_float32(value)) return hx_has_float_dtype(value) ? NULL : hx_mapped(b, value);
    if (hx_is_constant(value)) return hx_count(value) ? given_constant(b, value) : NULL;
    const hx_node *node = value->producer;
    if (node && node->op == HX_OP_CAST && node->in[0]->type.quant) return hx_mapped(b, node->in[0]);
    hx_value *source = node && only_rearranges(node) ? given_operand(b, node->in[0]) : NULL;
    return source ? emit_quantized(b, node, &source, source->type.quant) : NULL;
}

static hx_value *fuse_node(hx_builder *b, const hx_node *node, const hx_quant *quant) {
    if (hx_rule_for(node) == HX_RULE_NONE || node->output_count != 1) return NULL;
    hx_value **in = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count, sizeof *in);
    bool has_bias = (hx_is_layer(node) || hx_op_is_norm(node->op)) && node->input_count == 3;
    for (int i = 0; in && i < node->input_count - has_bias; i++) {
        in[i] = i == 1 && hx_is_weighted(node) ? given_weight(b, node->in[i]) : given_operand(b, node->in[i]);
        if (!in[i]) return NULL;
    }
    if (!in || !hx_builder_ok(b)) return NULL;
    if (has_bias) {
        const hx_quant *weight = in[1]->type.quant;
        in[2] =
            hx_quantized_bias(b, node->in[2]->data, hx_count(node->in[2]), in[0], weight->scales, weight->scale_count);
    }
    if (hx_rule_for(node) != HX_RULE_KEEPS) return emit_quantized(b, node, in, quant);
    return hx_encode(b, emit_quantized(b, node, in, in[0]->type.quant), quant);
}

static bool saturates_like(const hx_quant *quant, const hx_node *clamp) {
    return nearbyintf(clamp->attr.clamp.lowest / quant->scales[0]) <= levels_of(quant).lowest &&
           nearbyintf(clamp->attr.clamp.highest / quant->scales[0]) >= levels_of(quant).highest;
}

/* Computes `value` directly in the encoding `quant`, with no float result in between. */
static hx_value *computed_as(hx_builder *b, const hx_value *value, const hx_quant *quant) {
    const hx_node *node = value->producer;
    hx_value *result = given_operand(b, value);
    if (result || !node) return result ? hx_encode(b, result, quant) : NULL;
    if (node->op == HX_OP_CLAMP && saturates_like(quant, node)) {
        result = computed_as(b, node->in[0], quant);
    } else if (only_rearranges(node)) {
        /* The node only rearranges elements, so it can run after the quantizing cast, on integers. */
        hx_value *source = computed_as(b, node->in[0], quant);
        if (!source) source = hx_encode(b, hx_mapped(b, node->in[0]), quant);
        result = emit_quantized(b, node, &source, quant);
    } else if (value->use_count == 1) {
        result = fuse_node(b, node, quant);
    }
    return result;
}

static bool adopt_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)in;
    (void)user;
    if (node->op != HX_OP_CAST || !node->out[0]->type.quant || !hx_is_float32(node->in[0])) return false;
    out[0] = computed_as(b, node->in[0], node->out[0]->type.quant);
    if (out[0]) hx_inherit_origins(b, out[0], node->in[0]->origins, NULL);
    return out[0] != NULL;
}

hx_status hx_adopt_encodings(hx_graph **graph, hx_error *error) {
    HX_TRY(hx_widen_constants(graph, error));
    return hx_rewrite_in_place(graph, &(hx_rewriter){.node = adopt_node}, error);
}
