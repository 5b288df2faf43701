/* Finds the range to which each value can be clipped without changing what its readers compute, working backwards from
 * the outputs. This keeps a mask's -inf, and the flat side of an activation function, out of the encodings. */
#include "quantize/quantizer.h"
#include "quantize/without_float.h"

/* Softmax inputs that are this much, plus ln(row length), below the row's maximum add up to under 0.1% of its
 * weight. */
#define NEGLIGIBLE_EXPONENT 7.0f

static hx_range at_least(float lowest) { return (hx_range){lowest, INFINITY}; }

static hx_range softmax_limits(const hx_quantizer *q, const hx_node *node) {
    float peak = hx_notes(q, node->in[0])->lowest_peak;
    if (!isfinite(peak)) return HX_WHOLE_RANGE;
    return at_least(peak - NEGLIGIBLE_EXPONENT - logf((float)hx_dim(node->in[0], node->attr.axis)));
}

/* The lower limit of one operand of a sum, which matters when the operand is a mask. At this limit, adding the largest
 * number of the other operand still leaves the sum at or below the sum's own limit. */
static hx_range addend_limits(hx_range sum, hx_range other) { return at_least(sum.lowest - fmaxf(other.highest, 0)); }

static bool holds_bools(const hx_value *value) {
    while (hx_made_by(value, HX_OP_CAST) || hx_made_by(value, HX_OP_RESHAPE) || hx_made_by(value, HX_OP_EXPAND)) {
        value = value->producer->in[0];
        if (value->type.dtype == HX_BOOL) return true;
    }
    return false;
}

/* Older transformers build a mask as (1 - mask) * -10000. That constant can be raised to the product's limit, and so
 * can a mask that is multiplied by bools. */
static hx_range multiplier_limits(hx_range product, const hx_node *node, int operand, hx_range own, hx_range other) {
    bool is_fill = hx_is_constant(node->in[operand]) && own.highest <= -1e4f && other.lowest >= 0 && other.highest == 1;
    return is_fill || (hx_holds_mask(own) && holds_bools(node->in[!operand])) ? at_least(product.lowest)
                                                                              : HX_WHOLE_RANGE;
}

/* A pool that is written as slices pads with -inf. That can be raised to well below any of the pool's results. */
static hx_range maximum_limits(const hx_quantizer *q, const hx_node *node, const hx_value *operand) {
    const hx_value_notes *result = hx_notes(q, node->out[0]);
    while (hx_made_by(operand, HX_OP_SLICE)) operand = operand->producer->in[0];
    if (hx_notes(q, operand)->seen.lowest != -INFINITY || hx_holds_mask(result->seen)) return result->limits;
    float lowest = fminf(2 * result->seen.lowest, -result->seen.highest);
    return (hx_range){fmaxf(lowest, result->limits.lowest), result->limits.highest};
}

/* Beyond these coordinates, a sample reads only padding, unless that is a reflection. */
static hx_range grid_limits(const hx_node *node) {
    bool is_flat = node->attr.sample.padding != HX_PAD_REFLECT && node->attr.sample.mode != HX_CUBIC;
    return is_flat ? (hx_range){-3, 3} : HX_WHOLE_RANGE;
}

/* The limits that one node puts on an operand. Beyond them, each activation function is within 1e-4 of its
 * asymptote. */
static hx_range operand_limits(const hx_quantizer *q, const hx_node *node, int operand) {
    hx_range result = hx_notes(q, node->out[0])->limits;
    hx_range own = hx_notes(q, node->in[operand])->seen;
    hx_range other = hx_notes(q, node->in[node->input_count - 1 - operand])->seen;
    switch (node->op) {
    case HX_OP_HARDSWISH: return at_least(-3);
    case HX_OP_GELU: return at_least(-4.25f);
    case HX_OP_SILU: return at_least(-12);
    case HX_OP_SIGMOID: return (hx_range){-9.5f, 9.5f};
    case HX_OP_TANH: return (hx_range){-5, 5};
    case HX_OP_SOFTMAX: return softmax_limits(q, node);
    case HX_OP_CLAMP: return hx_range_clip((hx_range){node->attr.clamp.lowest, node->attr.clamp.highest}, result);
    case HX_OP_ADD: return addend_limits(result, other);
    case HX_OP_MUL: return multiplier_limits(result, node, operand, own, other);
    case HX_OP_CAST: return hx_is_float32(node->out[0]) ? result : HX_WHOLE_RANGE;
    case HX_OP_WHERE:
    case HX_OP_MIN: return result;
    case HX_OP_MAX: return q->options.lacks_float ? maximum_limits(q, node, node->in[operand]) : result;
    case HX_OP_LE: return q->options.lacks_float && hx_tests_mask_input(node) ? (hx_range){0, 0} : HX_WHOLE_RANGE;
    case HX_OP_GRID_SAMPLE: return operand == 1 ? grid_limits(node) : HX_WHOLE_RANGE;
    default: return hx_op_has(node->op, HX_MOVES) ? result : HX_WHOLE_RANGE;
    }
}

void hx_find_limits(hx_quantizer *q) {
    const hx_graph *graph = q->graph;
    for (size_t i = 0; i < graph->value_count; i++)
        q->values[i].limits = q->values[i].is_result ? HX_WHOLE_RANGE : (hx_range){0, 0};
    for (size_t i = graph->node_count; i-- > 0;) {
        const hx_node *node = graph->nodes[i];
        if (hx_needs_whole_range(node)) hx_notes(q, node->out[0])->limits = HX_WHOLE_RANGE;
        for (int j = 0; j < node->input_count; j++) {
            hx_value_notes *notes = hx_notes(q, node->in[j]);
            notes->limits = hx_range_union(notes->limits, operand_limits(q, node, j));
        }
    }
}
