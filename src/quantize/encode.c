/* Builds the quantized graph for a plan.
 *
 * In the new graph, a quantized value is stored equalized if it has factors, and a float value is always plain. Each
 * node asks for its operands in the width and scaling that it needs, and casts and MULs are inserted to supply them. */
#include "ir/cache.h"
#include "ir/constant.h"
#include "ir/custom_op.h"
#include "npu/choices/choices.h"
#include "npu/lower/direct.h"
#include "quantize/constants.h"
#include "quantize/quantizer.h"
#include "quantize/requantize.h"
#include "quantize/tables.h"
#include "quantize/wide_weights.h"
#include "quantize/without_float.h"

/* Graph outputs get a wider range even in 8 bits, since clipping two logits to the same value changes the answer. */
#define HEADROOM_OF_RESULTS 1.25f

typedef struct encoder {
    const hx_quantizer *q;
    const hx_precision *plan;
    hx_value_list extra; /* the extra outputs that have yet to be added to the new graph */
    hx_builder *b;
} encoder;

static const hx_quant *unsigned_quant(const encoder *e, hx_affine affine, int bits) {
    return hx_keep_quant(e->b,
                         (hx_quant){bits == 8 ? HX_U8 : HX_U16, bits, -1, 0, affine.zero_point, 1, &affine.scale});
}

static int bits_of(const hx_value *value) { return value->type.quant ? value->type.quant->bits : 0; }
static hx_range stretched(hx_range range, float by) { return (hx_range){range.lowest * by, range.highest * by}; }

/* Bounds that follow from the value's producer alone, such as 0 to 6 after ReLU6. */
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
    float headroom = HX_HEADROOM_AT_16_BITS * (scaling == HX_EQUALIZED ? 1 + notes->extra_room : 1);
    hx_range range = bits == 16 ? stretched(hx_full_range(e->q, value, scaling), headroom)
                                : stretched(notes->ranges[scaling], becomes_result(e, value) ? HEADROOM_OF_RESULTS : 1);
    return hx_range_clip(range, natural_bounds(value));
}

static const hx_quant *quant_for(const encoder *e, const hx_value *value, hx_scaling scaling, int bits,
                                 bool symmetric) {
    bool is_exact = hx_is_pixels(value) && !hx_notes(e->q, value)->factors;
    hx_range range = is_exact ? (hx_range){0, UINT8_MAX} : range_at(e, value, scaling, bits);
    /* If calibration saw only zeros, use -1 to 1, cut to the bounds of any clamp that this encoding must enforce. */
    if (hx_range_span(range) == 0) range = hx_range_clip((hx_range){-1, 1}, natural_bounds(value));
    return unsigned_quant(e, hx_affine_for(range, bits, symmetric), bits);
}

/* A constant's numbers, clipped to `limits` and divided by each channel's factor. `factors` may be NULL. */
static const float *stored_numbers(const encoder *e, const hx_value *constant, hx_range limits, const float *factors) {
    if (constant->data && !factors && hx_range_contains(limits, hx_notes(e->q, constant)->seen)) return constant->data;
    int64_t channels = hx_channel_count(constant);
    float *numbers = hx_builder_scratch(e->b, (size_t)hx_count(constant), sizeof *numbers);
    if (numbers) hx_read_reals(constant, 0, (size_t)hx_count(constant), numbers);
    for (int64_t i = 0; numbers && i < hx_count(constant); i++)
        numbers[i] = hx_clip(numbers[i], limits) / (factors ? factors[i % channels] : 1);
    return numbers;
}

/* Quantizes a constant. If `quant` is NULL, an encoding is chosen from the constant's own range. */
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

/* The value in the given scaling and width. If `quant` is NULL and the width is right, the encoding is kept. */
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
    return quant && hx_builder_ok(e->b) ? hx_requantize(e->b, value, quant, natural_bounds(old)) : value;
}

/* The width of the node's activations, or 0 if the node stays in float. A clamp that its producer can absorb gets 0: it
 * is either dropped, or in float like that producer. A node that only moves data keeps its operand's width. */
static int node_bits(const encoder *e, const hx_node *node, hx_value *const *in) {
    int bits = e->q->nodes[node->id].float_reason ? 0 : hx_activation_bits(e->plan[node->id]);
    if (!bits || !hx_touches_floats(node) || hx_absorbed_clamp(e->q, node->in[0])) return 0;
    if (hx_rule_for(node) == HX_RULE_KEEPS && bits_of(in[0])) return bits_of(in[0]);
    return e->q->nodes[node->id].needs_16_bits ? 16 : bits;
}

static bool joins_equalized_parts(const encoder *e, const hx_node *node) {
    return node->op == HX_OP_CONCAT && hx_notes(e->q, node->out[0])->factors &&
           hx_operand_scaling(e->q, node, 0) == HX_PLAIN;
}

/* The value whose range sets a result's encoding. Usually that is the result itself. If only a concatenation reads the
 * result, it is the concatenation's output, which saves requantizing. */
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

/* The encoding of a node's result, for any rule but HX_RULE_KEEPS. `first` is the first operand after encoding. It is
 * NULL if the operands are to take the result's encoding, and so cannot be built yet. */
static const hx_quant *result_quant(const encoder *e, const hx_node *node, const hx_value *first, int bits) {
    if (hx_rule_for(node) == HX_RULE_FIXED) return unsigned_quant(e, hx_fixed_encoding(node->op, bits), bits);
    const hx_value *target = encoding_target(e, hx_clamped_result(e->q, node), bits);
    double multiplier = 1;
    if (first && first->type.quant && target == node->out[0] && only_rescales(e, node, &multiplier))
        return unsigned_quant(e, (hx_affine){hx_scale_of(first) * (float)multiplier, first->type.quant->zero_point},
                              bits);
    const hx_quant *quant = quant_for(e, target, HX_EQUALIZED, bits, false);
    if (!quant || node->op != HX_OP_SOFTMAX || bits != 8) return quant;
    return unsigned_quant(e, (hx_affine){hx_qnn_softmax_scale(quant->scales[0]), quant->zero_point}, bits);
}

/* Encodes one operand of an equalized concatenation along the channels. All the operand's channels share a factor. */
static hx_value *equalized_part(const encoder *e, const hx_node *node, int operand, int bits, const hx_quant *quant) {
    const float *factors = hx_notes(e->q, node->out[0])->factors;
    for (int i = 0; i < operand; i++) factors += hx_channel_count(node->in[i]);
    const hx_value *old = node->in[operand];
    if (hx_is_constant(old)) return encode_constant(e, old, factors, bits, false, quant);
    if (factors[0] == 1) return as_quantized(e, old, HX_PLAIN, bits, quant);
    hx_value *part = as_quantized(e, old, HX_PLAIN, bits, NULL);
    return hx_builder_ok(e->b) ? quantized_product(e, part, &(float){1 / factors[0]}, HX_SCALAR_SHAPE, quant) : part;
}

/* Encodes one operand of a quantized node. `quant` is the encoding that it must have, or NULL if any will do. */
static hx_value *encode_operand(const encoder *e, const hx_node *node, int operand, int bits, const hx_quant *quant) {
    const hx_value *old = node->in[operand];
    if (!hx_is_float32(old)) return hx_mapped(e->b, old);
    if (joins_equalized_parts(e, node)) return equalized_part(e, node, operand, bits, quant);
    hx_scaling scaling = hx_operand_scaling(e->q, node, operand);
    bool symmetric = hx_needs_symmetry(node, operand, bits);
    if (hx_is_constant(old)) {
        const float *factors = scaling == HX_EQUALIZED || (hx_op_is_norm(node->op) && operand)
                                   ? hx_notes(e->q, node->out[0])->factors
                                   : NULL;
        return encode_constant(e, old, factors, bits, symmetric, quant);
    }
    if (symmetric && node->op == HX_OP_MATMUL && !hx_shows_cache(old) &&
        hx_choose(e->q->options.choices, HX_CHOICE_PRODUCT_BITS, false)) {
        hx_range range = stretched(hx_full_range(e->q, old, scaling), HEADROOM_OF_RESULTS);
        return as_quantized(e, old, scaling, bits, unsigned_quant(e, hx_affine_for(range, 8, true), 8));
    }
    return as_quantized(e, old, scaling, bits, symmetric ? quant_for(e, old, scaling, bits, true) : quant);
}

static hx_value *rounded_weight(const encoder *e, const hx_node *layer) {
    const hx_rounded_weight *weight = e->q->nodes[layer->id].weight;
    hx_type type = {HX_I8, layer->in[1]->type.shape, weight->quant};
    return hx_add_constant(e->b, layer->in[1]->name, type, weight->values->data, weight->values);
}

/* A linear layer with a rounded weight, whose input, bias and result stay in float. */
static hx_value *weight_only_layer(const encoder *e, const hx_node *layer, hx_value *x) {
    hx_type bias_type = {HX_F32, HX_SHAPE(hx_dim(layer->in[1], 0))};
    hx_value *in[] = {x, rounded_weight(e, layer),
                      hx_add_constant(e->b, NULL, bias_type, e->q->nodes[layer->id].weight->bias, NULL)};
    return hx_emit(e->b, HX_OP_LINEAR, in, 3, &(hx_attr){.linear.rounds_input = true});
}

/* Fills `in`, and returns the number of operands. A layer with no bias gains one, to hold the bias correction. */
static int encode_operands(const encoder *e, const hx_node *node, int bits, const hx_quant *shared, hx_value **in) {
    const hx_rounded_weight *weight = e->q->nodes[node->id].weight;
    bool has_bias = (hx_is_layer(node) || hx_op_is_norm(node->op)) && node->input_count == 3;
    int plain_count = weight ? 1 : node->input_count - has_bias;
    for (int i = 0; i < plain_count; i++) in[i] = encode_operand(e, node, i, bits, shared);
    if (weight) {
        const hx_value *old = node->in[1];
        in[1] = rounded_weight(e, node);
        in[2] = hx_quantized_bias(e->b, weight->bias, hx_dim(old, 0), in[0], weight->channel_scales,
                                  (size_t)hx_dim(old, 0));
        return 3;
    }
    if (has_bias) {
        const float *bias = stored_numbers(e, node->in[2], HX_WHOLE_RANGE, hx_notes(e->q, node->out[0])->factors);
        size_t channels = (size_t)hx_count(node->in[2]), count;
        const float *scales =
            hx_builder_ok(e->b) ? hx_scales_for_bias(e->b, node->op, in, bias, channels, &count) : NULL;
        in[2] = scales ? hx_quantized_bias(e->b, bias, (int64_t)channels, in[0], scales, count) : &e->b->poison;
    }
    return node->input_count;
}

/* Links the new value to the PyTorch tensors that the old one stood for. A value that is clipped to its `limits`, such
 * as a mask, no longer equals PyTorch's tensor, and gets no link. */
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
    if (rule != HX_RULE_JOINS && hx_is_float32(node->out[0]))
        spec.quant = rule == HX_RULE_KEEPS ? in[0]->type.quant : result_quant(e, node, in[0], bits);
    const hx_node *clamp = hx_absorbed_clamp(e->q, node->out[0]);
    if (clamp) hx_absorb_sources(e->b, clamp);
    if (e->plan[node->id] == HX_PRECISION_W16A16 && e->q->nodes[node->id].weight)
        out[0] = hx_emit_wide_layer(e->b, e->q, node, &spec);
    else
        hx_emit_node(e->b, &spec, out);
}

/* Compares an input with a mask's fill value, in an encoding that has the fill value in the middle of its range. */
static hx_value *encode_mask_test(const encoder *e, const hx_node *node, hx_value *input) {
    float fill = hx_notes(e->q, node->in[1])->seen.lowest;
    const hx_quant *quant = unsigned_quant(e, hx_affine_for((hx_range){2 * fill, 0}, 8, false), 8);
    if (!quant) return input;
    hx_value *bound = hx_quantized_constant(e->b, &(float){0.99f * fill}, node->in[1]->type.shape, quant);
    return hx_binary(e->b, HX_OP_LE, hx_encode(e->b, input, quant), bound);
}

/* Quantizes a custom op from a QNN op package. Each of its float results gets its own encoding. */
static void encode_package_op(const encoder *e, const hx_node *node, int bits, hx_value **in, hx_value **out) {
    const hx_quant **quants = (const hx_quant **)hx_builder_scratch(e->b, (size_t)node->output_count, sizeof *quants);
    if (!quants) return;
    for (int i = 0; i < node->input_count; i++) in[i] = encode_operand(e, node, i, bits, NULL);
    for (int i = 0; i < node->output_count; i++)
        if (hx_is_float32(node->out[i])) quants[i] = quant_for(e, node->out[i], HX_PLAIN, bits, false);
    hx_emit_custom_op(e->b, node, in, quants, out);
}

/* A lookup in a rounded table gives floats. If the node is quantized, they are then equalized and encoded. */
static hx_value *encode_lookup(const encoder *e, const hx_node *node, hx_value *indices, int bits) {
    const hx_value *old = node->out[0];
    hx_value *rows = hx_look_up_rounded(e->b, e->q, node, indices);
    if (bits && hx_notes(e->q, old)->factors) rows = hx_div(e->b, rows, float_factors(e, old));
    hx_build_for(e->b, node);
    return bits ? hx_encode(e->b, rows, quant_for(e, old, HX_EQUALIZED, bits, false)) : rows;
}

/* Without fp16, a node in float runs on the CPU, and its reason to be in float is the one that the user needs. The NPU
 * may still take a cast or a reshape. */
static void explain_cpu_node(const encoder *e, const hx_node *node) {
    const char *why = e->q->nodes[node->id].float_reason;
    if (!why || node->constraint.kind || node->opaque || !hx_touches_floats(node)) return;
    if (node->op == HX_OP_CAST || node->op == HX_OP_RESHAPE) return;
    const char *reason = hx_arena_printf(&e->b->ir->arena, "this SoC's NPU has no float16, and %s", why);
    if (!reason) hx_builder_fail_memory(e->b);
    hx_constrain(e->b, node, HX_NEEDS_FLOAT32, reason);
}

static bool rewrite_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    encoder *e = user;
    e->b = b;
    hx_value **operands = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count + 1, sizeof *operands);
    if (!operands || node->input_count == 0) return false;
    int bits = e->q->options.weights_only ? 0 : node_bits(e, node, in);
    if (e->q->options.weights_only && e->q->nodes[node->id].weight && hx_activation_bits(e->plan[node->id])) {
        out[0] = weight_only_layer(e, node, in[0]);
    } else if (hx_wants_rounded_table(e->q, node)) {
        out[0] = encode_lookup(e, node, in[1], bits);
    } else if (in[0]->type.quant && hx_absorbed_clamp(e->q, node->in[0])) {
        out[0] = in[0];
    } else if (bits && e->q->options.lacks_float && hx_tests_mask_input(node)) {
        out[0] = encode_mask_test(e, node, in[0]);
    } else if (bits && node->opaque) {
        encode_package_op(e, node, bits, operands, out);
    } else if (bits) {
        encode_node(e, node, bits, operands, out);
        if (hx_absorbed_clamp(e->q, node->out[0])) return true;
    } else {
        for (int i = 0; i < node->input_count; i++) operands[i] = as_float(e, node->in[i], in[i]);
        if (e->q->options.lacks_float) explain_cpu_node(e, node);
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
