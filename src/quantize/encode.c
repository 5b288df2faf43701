/* Builds the quantized graph for a plan.
 *
 * A quantized value in the new graph is in its equalized form, if it has one; a float value never is. Each node asks
 * for its operands at its own width and in the form that it reads, and gets whatever casts and MULs that takes. */
#include "ir/custom_op.h"
#include "quantize/constants.h"
#include "quantize/quantizer.h"

/* Results need headroom at any width, since clipping two logits to the same value changes the answer. */
#define HEADROOM_OF_RESULTS 1.25f

typedef struct encoder {
    const hx_quantizer *q;
    const hx_precision *plan;
    hx_value_list extra; /* until they are added */
    hx_builder *b;
} encoder;

static const hx_quant *unsigned_quant(const encoder *e, hx_affine affine, int bits) {
    return hx_keep_quant(e->b,
                         (hx_quant){bits == 8 ? HX_U8 : HX_U16, bits, -1, 0, affine.zero_point, 1, &affine.scale});
}

static int bits_of(const hx_value *value) { return value->type.quant ? value->type.quant->bits : 0; }
static hx_range stretched(hx_range range, float by) { return (hx_range){range.lowest * by, range.highest * by}; }

/* What the op that makes a value can never exceed. */
static hx_range natural_bounds(const hx_value *value) {
    const hx_node *node = value->producer;
    while (node && hx_rule_for(node) == HX_RULE_KEEPS) node = node->in[0]->producer;
    if (node && node->op == HX_OP_CLAMP)
        return hx_range_with_zero((hx_range){node->attr.clamp.lowest, node->attr.clamp.highest});
    bool is_unit = node && (node->op == HX_OP_SOFTMAX || hx_rule_for(node) == HX_RULE_FIXED);
    return is_unit ? (hx_range){-1, 1} : HX_WHOLE_RANGE;
}

static bool becomes_result(const encoder *e, const hx_value *value) {
    const hx_value_notes *notes = hx_notes(e->q, value);
    while (notes->only_user && hx_rule_for(notes->only_user) == HX_RULE_KEEPS)
        notes = hx_notes(e->q, notes->only_user->out[0]);
    return notes->is_result;
}

static hx_range range_at(const encoder *e, const hx_value *value, hx_scaling scaling, int bits) {
    const hx_value_notes *notes = hx_notes(e->q, value);
    if (notes->encoded_as) return range_at(e, notes->encoded_as, scaling, bits);
    hx_range range = bits == 16 ? stretched(hx_full_range(e->q, value, scaling), HX_HEADROOM_AT_16_BITS)
                                : stretched(notes->ranges[scaling], becomes_result(e, value) ? HEADROOM_OF_RESULTS : 1);
    return hx_range_clip(range, natural_bounds(value));
}

static const hx_quant *quant_for(const encoder *e, const hx_value *value, hx_scaling scaling, int bits,
                                 bool symmetric) {
    bool is_exact = hx_is_pixels(value) && !hx_notes(e->q, value)->factors;
    hx_range range = is_exact ? (hx_range){0, UINT8_MAX} : range_at(e, value, scaling, bits);
    /* If calibration saw nothing but zeros, a clamp's bounds must still hold. */
    if (hx_range_span(range) == 0) range = hx_range_clip((hx_range){-1, 1}, natural_bounds(value));
    return unsigned_quant(e, hx_affine_for(range, bits, symmetric), bits);
}

/* A constant's numbers, clipped, and divided by a factor for each index of the last axis if there are factors. */
static const float *stored_numbers(const encoder *e, const hx_value *constant, hx_range limits, const float *factors) {
    if (!factors && hx_range_contains(limits, hx_notes(e->q, constant)->seen)) return constant->data;
    int64_t channels = hx_channel_count(constant);
    float *numbers = hx_builder_scratch(e->b, (size_t)hx_count(constant), sizeof *numbers);
    for (int64_t i = 0; numbers && i < hx_count(constant); i++)
        numbers[i] = hx_clip(((const float *)constant->data)[i], limits) / (factors ? factors[i % channels] : 1);
    return numbers;
}

/* Without `quant`, the constant gets an encoding of its own. */
static hx_value *encode_constant(const encoder *e, const hx_value *constant, const float *factors, int bits,
                                 bool symmetric, const hx_quant *quant) {
    hx_range limits = stretched(hx_notes(e->q, constant)->limits, bits == 16 ? HX_HEADROOM_AT_16_BITS : 1);
    const float *numbers = stored_numbers(e, constant, limits, factors);
    if (numbers && !quant)
        quant =
            unsigned_quant(e, hx_affine_for(hx_range_of(numbers, (size_t)hx_count(constant)), bits, symmetric), bits);
    return hx_quantized_constant(e->b, numbers, constant->type.shape, quant);
}

static hx_value *quantized_product(const encoder *e, hx_value *x, const float *multipliers, hx_shape shape,
                                   const hx_quant *quant) {
    hx_affine affine = hx_affine_for(hx_range_of(multipliers, (size_t)hx_shape_count(&shape)), bits_of(x), false);
    hx_value *in[] = {x, hx_quantized_constant(e->b, multipliers, shape, unsigned_quant(e, affine, bits_of(x)))};
    hx_value *out[HX_MAX_RESULTS];
    hx_emit_node(e->b, &(hx_node_spec){HX_OP_MUL, in, 2, NULL, quant}, out);
    return out[0];
}

static hx_value *float_factors(const encoder *e, const hx_value *old) {
    hx_type type = {HX_F32, HX_SHAPE(hx_channel_count(old)), NULL};
    return hx_add_constant(e->b, NULL, type, hx_notes(e->q, old)->factors, NULL);
}

static hx_value *as_float(const encoder *e, const hx_value *old, hx_value *value) {
    if (!value->type.quant || old->type.quant) return value;
    value = hx_cast(e->b, value, HX_F32);
    return hx_notes(e->q, old)->factors ? hx_mul(e->b, value, float_factors(e, old)) : value;
}

/* Without `quant`, a value that is of the right width already keeps its encoding. */
static hx_value *as_quantized(const encoder *e, const hx_value *old, hx_scaling scaling, int bits,
                              const hx_quant *quant) {
    hx_value *value = hx_mapped(e->b, old);
    const float *factors = hx_notes(e->q, old)->factors;
    if (factors && !value->type.quant && scaling == HX_EQUALIZED) value = hx_div(e->b, value, float_factors(e, old));
    if (factors && value->type.quant && scaling == HX_PLAIN) {
        int wider = HX_MAX(bits, bits_of(value));
        if (bits_of(value) < wider) value = hx_encode(e->b, value, quant_for(e, old, HX_EQUALIZED, wider, false));
        value = quantized_product(e, value, factors, HX_SHAPE(hx_channel_count(old)),
                                  quant_for(e, old, scaling, wider, false));
    }
    if (!quant && bits_of(value) != bits) quant = quant_for(e, old, scaling, bits, false);
    return quant && hx_builder_ok(e->b) ? hx_encode(e->b, value, quant) : value;
}

/* 0 if the node stays in float, as a clamp does with a producer that would have absorbed it. A node that only moves
 * a quantized tensor takes it as it comes. */
static int node_bits(const encoder *e, const hx_node *node, hx_value *const *in) {
    int bits = e->q->nodes[node->id].float_reason ? 0 : hx_activation_bits(e->plan[node->id]);
    if (!bits || !hx_touches_floats(node) || hx_absorbed_clamp(e->q, node->in[0])) return 0;
    return hx_rule_for(node) == HX_RULE_KEEPS && bits_of(in[0]) ? bits_of(in[0]) : bits;
}

static bool joins_equalized_parts(const encoder *e, const hx_node *node) {
    return node->op == HX_OP_CONCAT && hx_notes(e->q, node->out[0])->factors &&
           hx_operand_scaling(e->q, node, 0) == HX_PLAIN;
}

/* The value whose encoding a result is made in: that of a concatenation which alone reads it, to save a rounding. */
static const hx_value *encoding_target(const encoder *e, const hx_value *result, int bits) {
    const hx_value *target = result;
    for (const hx_node *user = hx_notes(e->q, result)->only_user; user;
         user = hx_notes(e->q, user->out[0])->only_user) {
        if (e->q->nodes[user->id].float_reason || hx_activation_bits(e->plan[user->id]) != bits) break;
        if (hx_notes(e->q, user->out[0])->factors != hx_notes(e->q, result)->factors) break;
        if (user->op == HX_OP_RESHAPE || user->op == HX_OP_PERMUTE) continue;
        if (hx_rule_for(user) != HX_RULE_JOINS) break;
        if (!hx_range_contains(natural_bounds(result), range_at(e, user->out[0], HX_EQUALIZED, bits))) break;
        target = user->out[0];
    }
    return target;
}

/* Multiplying by a positive number can keep the stored integers, and change only their scale. */
static bool only_rescales(const encoder *e, const hx_node *node, double *out_multiplier) {
    if (node->op != HX_OP_MUL || !hx_as_scalar(node->in[1], out_multiplier)) return false;
    if (*out_multiplier < 1e-6 || *out_multiplier > 1e6) return false;
    const hx_value_notes *result = hx_notes(e->q, node->out[0]);
    return result->channels.count && hx_range_contains(result->limits, result->seen);
}

/* For any rule but HX_RULE_KEEPS. `first` is the first operand, or NULL if that waits for the answer. */
static const hx_quant *result_quant(const encoder *e, const hx_node *node, const hx_value *first, int bits) {
    if (hx_rule_for(node) == HX_RULE_FIXED) return unsigned_quant(e, hx_fixed_encoding(node->op, bits), bits);
    const hx_value *target = encoding_target(e, hx_clamped_result(e->q, node), bits);
    double multiplier = 1;
    if (first && first->type.quant && target == node->out[0] && only_rescales(e, node, &multiplier))
        return unsigned_quant(e, (hx_affine){hx_scale_of(first) * (float)multiplier, first->type.quant->zero_point},
                              bits);
    return quant_for(e, target, HX_EQUALIZED, bits, false);
}

/* One part of a concatenation of channels, all of which have the same factor. */
static hx_value *equalized_part(const encoder *e, const hx_node *node, int operand, int bits, const hx_quant *quant) {
    const float *factors = hx_notes(e->q, node->out[0])->factors;
    for (int i = 0; i < operand; i++) factors += hx_channel_count(node->in[i]);
    const hx_value *old = node->in[operand];
    if (hx_is_constant(old)) return encode_constant(e, old, factors, bits, false, quant);
    if (factors[0] == 1) return as_quantized(e, old, HX_PLAIN, bits, quant);
    hx_value *part = as_quantized(e, old, HX_PLAIN, bits, NULL);
    return hx_builder_ok(e->b) ? quantized_product(e, part, &(float){1 / factors[0]}, HX_SCALAR_SHAPE, quant) : part;
}

/* `quant` is the encoding that the operand must have, or NULL. */
static hx_value *encode_operand(const encoder *e, const hx_node *node, int operand, int bits, const hx_quant *quant) {
    const hx_value *old = node->in[operand];
    if (!hx_is_float(old)) return hx_mapped(e->b, old);
    if (joins_equalized_parts(e, node)) return equalized_part(e, node, operand, bits, quant);
    hx_scaling scaling = hx_operand_scaling(e->q, node, operand);
    bool symmetric = hx_needs_symmetry(node, operand, bits);
    if (hx_is_constant(old)) {
        const float *factors =
            scaling == HX_EQUALIZED || (hx_is_norm(node) && operand) ? hx_notes(e->q, node->out[0])->factors : NULL;
        return encode_constant(e, old, factors, bits, symmetric, quant);
    }
    return as_quantized(e, old, scaling, bits, symmetric ? quant_for(e, old, scaling, bits, true) : quant);
}

/* Returns how many operands there are: a layer gains a bias, for the correction, if it had none. */
static int encode_operands(const encoder *e, const hx_node *node, int bits, const hx_quant *shared, hx_value **in) {
    const hx_rounded_weight *weight = e->q->nodes[node->id].weight;
    bool has_bias = (hx_is_layer(node) || hx_is_norm(node)) && node->input_count == 3;
    int plain_count = weight ? 1 : node->input_count - has_bias;
    for (int i = 0; i < plain_count; i++) in[i] = encode_operand(e, node, i, bits, shared);
    if (weight) {
        const hx_value *old = node->in[1];
        hx_type type = {HX_I8, old->type.shape, weight->quant};
        in[1] = hx_add_constant(e->b, old->name, type, weight->values->data, weight->values);
        in[2] = hx_quantized_bias(e->b, weight->bias, hx_dim(old, 0), in[0], weight->channel_scales,
                                  (size_t)hx_dim(old, 0));
        return 3;
    }
    if (has_bias) {
        const float *bias = stored_numbers(e, node->in[2], HX_WHOLE_RANGE, hx_notes(e->q, node->out[0])->factors);
        float scale = hx_scale_of(in[1]);
        /* A norm's bias may have any scale, and at the product of two 16-bit ones it could overflow 32 bits. */
        if (bias && hx_is_norm(node)) {
            float peak = hx_range_peak(hx_range_of(bias, (size_t)hx_count(node->in[2])));
            scale = fmaxf(scale, 0x1p-30f * peak / hx_scale_of(in[0]));
        }
        in[2] = hx_quantized_bias(e->b, bias, hx_count(node->in[2]), in[0], &scale, 1);
    }
    return node->input_count;
}

/* A value that saturates where its readers cannot tell no longer equals PyTorch's tensor, and gives up its origins. */
static void hand_on_origins(const encoder *e, const hx_value *old, hx_value *value) {
    const hx_value_notes *notes = hx_notes(e->q, old);
    if (value->type.quant && !hx_range_contains(notes->limits, notes->seen)) return;
    hx_origin_step step = {HX_STEP_SCALE, old->type.shape, {hx_rank(old) - 1}, notes->factors};
    hx_inherit_origins(e->b, value, old->origins, value->type.quant && notes->factors ? &step : NULL);
}

static void encode_node(const encoder *e, const hx_node *node, int bits, hx_value **in, hx_value **out) {
    hx_encoding_rule rule = hx_rule_for(node);
    hx_node_spec spec = hx_spec_of(node, in);
    if (rule == HX_RULE_JOINS) spec.quant = result_quant(e, node, NULL, bits);
    spec.input_count = encode_operands(e, node, bits, spec.quant, in);
    if (rule != HX_RULE_JOINS && hx_is_float(node->out[0]))
        spec.quant = rule == HX_RULE_KEEPS ? in[0]->type.quant : result_quant(e, node, in[0], bits);
    const hx_node *clamp = hx_absorbed_clamp(e->q, node->out[0]);
    if (clamp) hx_absorb_sources(e->b, clamp);
    hx_emit_node(e->b, &spec, out);
}

/* Each float result of a QNN package's op has an encoding of its own. */
static void encode_package_op(const encoder *e, const hx_node *node, int bits, hx_value **in, hx_value **out) {
    const hx_quant **quants = (const hx_quant **)hx_builder_scratch(e->b, (size_t)node->output_count, sizeof *quants);
    if (!quants) return;
    for (int i = 0; i < node->input_count; i++) in[i] = encode_operand(e, node, i, bits, NULL);
    for (int i = 0; i < node->output_count; i++)
        if (hx_is_float(node->out[i])) quants[i] = quant_for(e, node->out[i], HX_PLAIN, bits, false);
    hx_emit_custom_op(e->b, node, in, quants, out);
}

static bool rewrite_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    encoder *e = user;
    e->b = b;
    hx_value **operands = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count + 1, sizeof *operands);
    if (!operands || node->input_count == 0) return false;
    int bits = node_bits(e, node, in);
    if (in[0]->type.quant && hx_absorbed_clamp(e->q, node->in[0])) {
        out[0] = in[0];
    } else if (bits && node->opaque) {
        encode_package_op(e, node, bits, operands, out);
    } else if (bits) {
        encode_node(e, node, bits, operands, out);
        if (hx_absorbed_clamp(e->q, node->out[0])) return true;
    } else {
        for (int i = 0; i < node->input_count; i++) operands[i] = as_float(e, node->in[i], in[i]);
        hx_emit_like(b, node, operands, out);
    }
    for (int i = 0; i < node->output_count && hx_builder_ok(b); i++) hand_on_origins(e, node->out[i], out[i]);
    return true;
}

static hx_value *leave(hx_builder *b, const hx_value *old, hx_value *mapped, void *user) {
    encoder *e = user;
    e->b = b;
    for (; e->extra.count; e->extra.count--, e->extra.items++)
        hx_add_output(b, as_float(e, *e->extra.items, hx_mapped(b, *e->extra.items)));
    return as_float(e, old, mapped);
}

hx_status hx_encode_graph(const hx_quantizer *q, const hx_precision *plan, hx_value_list extra, hx_graph **out_graph,
                          hx_error *error) {
    encoder e = {.q = q, .plan = plan, .extra = extra};
    hx_rewriter rewriter = {.node = rewrite_node, .leave = leave, .user = &e, .own_origins = true};
    return hx_rewrite(q->graph, &rewriter, out_graph, error);
}
