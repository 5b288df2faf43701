/* Finds the nodes that quantizing would get badly wrong. They stay in float, whatever precision was asked for. */
#include "ir/cache.h"
#include "ir/custom_op.h"
#include "quantize/quantizer.h"
#include "quantize/without_float.h"

/* Concatenated parts share an encoding only if the whole range is at most this many times a part's: a loss of 2
 * bits. */
#define UNLIKE_PARTS 4
/* 16 bits can afford to lose more, where the alternative is the CPU. */
#define UNLIKE_PARTS_WITHOUT_FLOAT 32
/* The SQNR that 16 bits must give a norm's typical input row. A deep model has dozens of norms, whose noise adds up. */
#define LEAST_NORM_DB 45
/* 16 bits hold angles up to this size, with their headroom, to within 0.003. */
#define LARGEST_ENCODED_ANGLE 128
/* How many nodes may lie between a position and the angle that is computed from it. */
#define MOST_ANGLE_STEPS 8
/* An exponential that reaches this leaves 8 bits only 32 steps for its numbers below 1, and its tail is too long for
 * calibration to see. */
#define LARGEST_ENCODED_EXPONENTIAL 8

/* Whether the node is a GRID_SAMPLE that the NPU takes in 16 bits, and not in fp16. HTP gets it wrong if the image is
 * one pixel wide. */
static bool samples_in_16_bits(const hx_quantizer *q, const hx_node *node) {
    if (node->op != HX_OP_GRID_SAMPLE || node->attr.sample.mode == HX_CUBIC) return false;
    for (int axis = 1; axis + 1 < hx_rank(node->in[0]); axis++)
        if (hx_dim(node->in[0], axis) == 1) return false;
    return q->options.lacks_float || hx_rank(node->in[0]) == 5;
}

static bool is_arithmetic(const hx_node *node) {
    return node && (hx_op_has(node->op, HX_POINTWISE | HX_MOVES) || node->op == HX_OP_MATMUL);
}

/* Whether the value grows with state or with an integer input. Calibration seldom sees the last positions. */
static bool grows_with_position(const hx_value *value, int steps_left) {
    const hx_node *node = value->producer;
    hx_dtype dtype = value->type.dtype;
    if (value->role == HX_STATE || (value->role == HX_INPUT && (dtype == HX_I32 || dtype == HX_I64))) return true;
    if (!steps_left || dtype == HX_BOOL || !is_arithmetic(node)) return false;
    for (int i = 0; i < (node->op == HX_OP_GATHER ? 1 : node->input_count); i++)
        if (grows_with_position(node->in[i], steps_left - 1)) return true;
    return false;
}

/* Whether the node is a sine or cosine that is better off in 16 bits on the NPU than in float on the CPU. */
static bool turns_in_16_bits(const hx_quantizer *q, const hx_node *node) {
    return (node->op == HX_OP_SIN || node->op == HX_OP_COS) && q->options.lacks_float &&
           hx_range_peak(hx_notes(q, node->in[0])->seen) <= LARGEST_ENCODED_ANGLE &&
           !grows_with_position(node->in[0], MOST_ANGLE_STEPS);
}

static const char *why_not_encoded(const hx_quantizer *q, const hx_value *value) {
    if (!hx_has_float_dtype(value)) return NULL;
    if (!hx_is_float32(value)) return "it works on a float type other than float32";
    if (hx_count(value) == 0) return "it works on an empty tensor";
    return hx_holds_mask(hx_full_range(q, value, HX_PLAIN)) ? "it must keep an infinity or a mask value" : NULL;
}

static const char *why_not_quantized(const hx_quantizer *q, const hx_node *node) {
    if (node->constraint.kind) return node->constraint.reason;
    if (q->options.lacks_float && hx_tests_mask_input(node)) return NULL;
    const hx_value *cached = node->op == HX_OP_ATTENTION ? node->in[1] : node->out[0];
    if (q->options.targets_cpu && hx_is_float32(cached) && hx_shows_cache(cached))
        return "the CPU reads and writes a KV cache in place";
    if (hx_rule_for(node) == HX_RULE_NONE && !hx_is_package_op(node) && !samples_in_16_bits(q, node))
        return hx_custom_op_of(node) ? "a plug-in's kernel takes floats" : "the op cannot be quantized";
    const char *reason = why_not_encoded(q, hx_clamped_result(q, node));
    for (int i = 1; i < node->output_count && !reason; i++) reason = why_not_encoded(q, node->out[i]);
    for (int i = 0; i < node->input_count && !reason; i++) reason = why_not_encoded(q, node->in[i]);
    return reason;
}

/* Ops that turn a small error in a large number, such as a position or an index, into a large error. */
static bool needs_exact_operands(const hx_quantizer *q, const hx_node *node) {
    double number = 1;
    switch (node->op) {
    case HX_OP_SIN:
    case HX_OP_COS: return !turns_in_16_bits(q, node);
    case HX_OP_FLOOR:
    case HX_OP_ROUND:
    case HX_OP_REM: return true;
    case HX_OP_CAST: return !hx_has_float_dtype(node->out[0]) && node->out[0]->type.dtype != HX_BOOL;
    case HX_OP_EQ: return !((hx_as_scalar(node->in[0], &number) || hx_as_scalar(node->in[1], &number)) && number == 0);
    default: return false;
    }
}

/* Whether the node's result is discontinuous: a rounding, or the atan of a quotient, from which atan2 is built. */
static bool jumps(const hx_node *node) {
    return node->op == HX_OP_ROUND || node->op == HX_OP_FLOOR ||
           (node->op == HX_OP_ATAN && hx_made_by(node->in[0], HX_OP_DIV));
}

/* Marks the discontinuous nodes, and the nodes that finish their work. A remainder, a rounded division or an atan2 is
 * imported as a discontinuous node followed by arithmetic and a WHERE. If those were quantized, the result would jump
 * in the wrong place. */
static void find_jumps(const hx_graph *graph, bool *is_part_of_jump) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        is_part_of_jump[i] = jumps(node);
        for (int j = 0; j < node->input_count && hx_op_has(node->op, HX_POINTWISE); j++) {
            const hx_node *before = node->in[j]->producer;
            if (before && is_part_of_jump[before->id])
                is_part_of_jump[i] |= node->op == HX_OP_WHERE || (node->sources && node->sources == before->sources);
        }
    }
}

/* Keeps in float the ops that need exact operands, and every node that feeds only such ops, back to the nearest
 * layer. */
static void keep_exact_arithmetic(hx_quantizer *q, size_t *exact_uses, bool *is_part_of_jump) {
    find_jumps(q->graph, is_part_of_jump);
    for (size_t i = q->graph->node_count; i-- > 0;) {
        const hx_node *node = q->graph->nodes[i];
        bool is_layer = hx_is_layer(node) && hx_dim(node->in[0], -1) > 1;
        bool feeds_exact = !is_layer && node->output_count == 1 &&
                           (hx_is_float32(node->out[0]) || node->out[0]->type.dtype == HX_BOOL) &&
                           exact_uses[node->out[0]->id] == node->out[0]->use_count;
        if (!feeds_exact && !needs_exact_operands(q, node) && !is_part_of_jump[i]) continue;
        q->nodes[i].float_reason = "it computes positions or angles, which must be exact";
        for (int j = 0; j < node->input_count; j++) exact_uses[node->in[j]->id]++;
    }
}

/* Marks the quantized nodes that read angles or coordinates, and the arithmetic that computes those. */
static void widen_coordinates(hx_quantizer *q) {
    for (size_t i = q->graph->node_count; i-- > 0;) {
        const hx_node *node = q->graph->nodes[i];
        q->nodes[i].needs_16_bits |= samples_in_16_bits(q, node) || turns_in_16_bits(q, node);
        for (int j = node->op == HX_OP_GRID_SAMPLE; j < node->input_count && q->nodes[i].needs_16_bits; j++) {
            const hx_node *producer = node->in[j]->producer;
            if (is_arithmetic(producer)) q->nodes[producer->id].needs_16_bits = true;
        }
    }
}

/* The range of the result, whatever values the operands take in their own ranges. Empty if that is not simple. */
static hx_range possible_range(const hx_quantizer *q, const hx_node *node) {
    if (node->op == HX_OP_SIN || node->op == HX_OP_COS) return (hx_range){-1, 1};
    hx_range x = hx_notes(q, node->in[0])->seen, y = hx_notes(q, node->in[node->input_count - 1])->seen;
    if (node->op == HX_OP_ADD) return (hx_range){x.lowest + y.lowest, x.highest + y.highest};
    if (node->op == HX_OP_SUB) return (hx_range){x.lowest - y.highest, x.highest - y.lowest};
    hx_range moved = HX_EMPTY_RANGE;
    for (int i = 0; i < node->input_count && hx_op_has(node->op, HX_MOVES); i++)
        if (hx_is_float32(node->in[i])) moved = hx_range_union(moved, hx_notes(q, node->in[i])->seen);
    return moved;
}

/* A rotary angle is the sum of two lookups, and calibration at early positions reads only zeros from one of them. So
 * angles and coordinates get room for more than was seen. */
static void widen_coordinate_ranges(hx_quantizer *q) {
    for (size_t i = 0; i < q->graph->node_count; i++) {
        const hx_node *node = q->graph->nodes[i];
        if (!q->nodes[i].needs_16_bits || q->nodes[i].float_reason || !hx_is_float32(node->out[0])) continue;
        hx_value_notes *result = hx_notes(q, node->out[0]);
        result->seen = hx_range_union(result->seen, possible_range(q, node));
    }
}

/* Keeps in float the elementwise path from a state tensor to its update. Quantized, a running sum or average would lose
 * each small step to rounding, and outgrow the range that calibration saw. */
static void keep_accumulator(hx_quantizer *q, const hx_variable *state, bool *follows_state, bool *feeds_update) {
    const hx_graph *graph = q->graph;
    for (size_t i = 0; i < graph->value_count; i++) follows_state[i] = graph->values[i] == state->value;
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        if (!hx_op_has(node->op, HX_POINTWISE) && node->op != HX_OP_RESHAPE) continue;
        for (int j = 0; j < node->input_count; j++) follows_state[node->out[0]->id] |= follows_state[node->in[j]->id];
    }
    for (size_t i = 0; i < graph->value_count; i++) feeds_update[i] = graph->values[i] == state->update;
    for (size_t i = graph->node_count; i-- > 0;) {
        const hx_node *node = graph->nodes[i];
        if (node->output_count != 1 || !feeds_update[node->out[0]->id] || !follows_state[node->out[0]->id]) continue;
        q->nodes[i].float_reason = "it accumulates state";
        for (int j = 0; j < node->input_count; j++) feeds_update[node->in[j]->id] = true;
    }
}

/* Whether the node's error follows the relative error of this operand, so that its small numbers matter most. */
static bool compresses(const hx_node *node, int operand) {
    return node->op == HX_OP_LOG || node->op == HX_OP_LOG1P || (node->op == HX_OP_DIV && operand == 1);
}

static bool carries_exponentials(const hx_node *node) {
    return hx_op_has(node->op, HX_MOVES) || node->op == HX_OP_ADD || node->op == HX_OP_MUL || node->op == HX_OP_SUM ||
           node->op == HX_OP_MEAN;
}

/* Keeps in float the path from a large exponential to a logarithm or a divisor, as in a softplus, sigmoid or softmax
 * that is written out. An encoding that holds the large numbers would round the small ones away. */
static void keep_exponentials(hx_quantizer *q, bool *is_exponential, bool *is_compressed) {
    const hx_graph *graph = q->graph;
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        bool *result = &is_exponential[node->out[0]->id];
        *result = node->op == HX_OP_EXP && hx_notes(q, node->out[0])->seen.highest > LARGEST_ENCODED_EXPONENTIAL;
        for (int j = 0; j < node->input_count && carries_exponentials(node); j++)
            *result |= is_exponential[node->in[j]->id];
    }
    for (size_t i = graph->node_count; i-- > 0;) {
        const hx_node *node = graph->nodes[i];
        bool is_on_path = is_compressed[node->out[0]->id];
        for (int j = 0; j < node->input_count; j++) {
            bool leads_on = compresses(node, j) || (is_compressed[node->out[0]->id] && carries_exponentials(node));
            if (leads_on && is_exponential[node->in[j]->id]) is_on_path = is_compressed[node->in[j]->id] = true;
        }
        if (is_on_path && !q->nodes[i].float_reason)
            q->nodes[i].float_reason = "it needs both the small and the large values of an exponential";
    }
}

static bool joins_unlike_parts(const hx_quantizer *q, const hx_node *node) {
    if (node->op != HX_OP_CONCAT || !hx_is_float32(node->out[0])) return false;
    bool is_lenient = q->options.lacks_float && hx_activation_bits(q->plan[node->id]) == 16;
    float most = is_lenient ? UNLIKE_PARTS_WITHOUT_FLOAT : UNLIKE_PARTS;
    float whole = hx_range_span(hx_full_range(q, node->out[0], HX_PLAIN));
    for (int i = 0; i < node->input_count; i++) {
        float part = hx_range_span(hx_full_range(q, node->in[i], HX_PLAIN));
        if (part > 0 && part * most < whole) return true;
    }
    return false;
}

/* Parts with very different ranges, such as boxes and scores, cannot share an encoding. Their concatenation stays in
 * float if it is only returned or sliced apart again. */
static void keep_unlike_parts(hx_quantizer *q, bool *computed_on, bool *mixed) {
    const hx_graph *graph = q->graph;
    for (size_t i = graph->node_count; i-- > 0;) {
        const hx_node *node = graph->nodes[i];
        bool passes_whole = hx_op_has(node->op, HX_MOVES) && node->op != HX_OP_SLICE;
        bool computes = passes_whole ? computed_on[node->out[0]->id] : node->op != HX_OP_SLICE;
        for (int j = 0; j < node->input_count; j++) computed_on[node->in[j]->id] |= computes;
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        if (!hx_op_has(node->op, HX_MOVES) || (node->op != HX_OP_SLICE && computed_on[node->out[0]->id])) continue;
        bool is_mixed = joins_unlike_parts(q, node);
        for (int j = 0; j < node->input_count; j++) is_mixed |= mixed[node->in[j]->id];
        mixed[node->out[0]->id] = is_mixed;
        if (is_mixed) q->nodes[i].float_reason = "it holds parts of unlike ranges";
    }
}

/* Keeps in float the nodes that decode a detector's last layers into boxes and scores. In 8 bits a box would move by
 * whole pixels, and scores that share the boxes' scale would be lost. */
static void keep_decoding(hx_quantizer *q, bool *is_selected, bool *feeds_selected, bool *feeds_layer) {
    const hx_graph *graph = q->graph;
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        is_selected[i] = hx_op_has(node->op, HX_SELECTS);
        for (int j = 0; j < node->input_count && hx_node_macs(node) == 0; j++)
            is_selected[i] |= node->in[j]->producer && is_selected[node->in[j]->producer->id];
    }
    for (size_t i = graph->node_count; i-- > 0;) {
        const hx_node *node = graph->nodes[i];
        bool reaches_layer = !is_selected[i] && (feeds_layer[i] || hx_node_macs(node) > 0);
        bool decodes = feeds_selected[i] && !reaches_layer;
        if (decodes && !q->nodes[i].float_reason)
            q->nodes[i].float_reason = "it computes what a mask or NMS selects from";
        for (int j = 0; j < node->input_count; j++) {
            const hx_node *producer = node->in[j]->producer;
            if (producer) feeds_selected[producer->id] |= is_selected[i] || decodes;
            if (producer) feeds_layer[producer->id] |= reaches_layer;
        }
    }
}

hx_status hx_find_float_nodes(hx_quantizer *q, hx_error *error) {
    const hx_graph *graph = q->graph;
    size_t *exact_uses = HX_NEW(&q->arena, size_t, graph->value_count);
    bool *marks = HX_NEW(&q->arena, bool, 4 * graph->value_count);
    bool *by_node = HX_NEW(&q->arena, bool, 4 * graph->node_count);
    if (!exact_uses || !marks || !by_node) return hx_fail_memory(error);
    for (size_t i = 0; i < graph->node_count; i++) q->nodes[i].float_reason = why_not_quantized(q, graph->nodes[i]);
    keep_exact_arithmetic(q, exact_uses, by_node + 3 * graph->node_count);
    widen_coordinates(q);
    widen_coordinate_ranges(q);
    keep_unlike_parts(q, marks, marks + graph->value_count);
    keep_exponentials(q, marks + 2 * graph->value_count, marks + 3 * graph->value_count);
    keep_decoding(q, by_node, by_node + graph->node_count, by_node + 2 * graph->node_count);
    for (size_t i = 0; i < graph->variable_count; i++)
        if (graph->variables[i].update) keep_accumulator(q, &graph->variables[i], marks, marks + graph->value_count);
    return HX_OK;
}

static bool drowns_typical_rows(const hx_value_notes *notes) {
    float peak = hx_range_peak(notes->seen) * HX_HEADROOM_AT_16_BITS;
    double noise = hx_rounding_noise(hx_range_span(notes->seen) * HX_HEADROOM_AT_16_BITS, 16);
    return notes->rows.count && peak <= HX_F16_MAX &&
           notes->rows.db_sum / notes->rows.count - 10 * log10(noise) < LEAST_NORM_DB;
}

/* In a language model, a few channels of the first token are thousands of times larger than everything else. Equalizing
 * hides that along the residual stream. But a norm needs the real values, and even 16 bits would then leave too little
 * precision for the other tokens. So such a norm stays in float. */
void hx_find_float_norms(hx_quantizer *q) {
    static const char reason[] = "a few huge numbers would leave too little 16-bit precision for the others";
    for (size_t i = 0; i < q->graph->node_count && !q->options.lacks_float; i++) {
        const hx_node *node = q->graph->nodes[i];
        if (!hx_op_is_norm(node->op) || hx_activation_bits(q->plan[i]) != 16 || q->nodes[i].is_pinned) continue;
        const hx_value_notes *operand = hx_notes(q, node->in[0]);
        if (!drowns_typical_rows(operand)) continue;
        const hx_node *sum = operand->factors ? NULL : hx_made_by(node->in[0], HX_OP_ADD);
        if (!operand->factors && (!sum || q->nodes[sum->id].is_pinned)) continue;
        if (sum) q->nodes[sum->id].float_reason = reason;
        q->nodes[i].float_reason = reason;
    }
}
