/* A sample says little about how large a long sum can get: its mask may be sparse, and its terms may cancel. So if a
 * sum is masked, or follows no matrix product or convolution, its peak is raised to the term count times their peak. */
#include "npu/legalize/intervals.h"
#include "npu/legalize/ranges.h"

/* An integer that is proven to stay under this is probably a count or an index, and may well reach its bound. */
#define LARGEST_COUNT 0x1p24

typedef struct sum_notes {
    float unmasked; /* if the value is a 0/1 mask or a product with one: its peak with nothing masked; else 0 */
    bool is_raised;
} sum_notes;

static float unmasked_peak(const hx_value *value, const hx_magnitudes *ranges, const sum_notes *notes) {
    return fmaxf(ranges[value->id].largest, notes[value->id].unmasked);
}

static float find_unmasked(const hx_value *value, const hx_magnitudes *ranges, const sum_notes *notes) {
    const hx_node *node = value->producer;
    const hx_magnitudes *range = &ranges[value->id];
    if (hx_is_constant(value) || !range->measured || range->is_masked) return 0;
    if (node && node->op == HX_OP_WHERE)
        return fmaxf(unmasked_peak(node->in[1], ranges, notes), unmasked_peak(node->in[2], ranges, notes));
    if (node && node->op == HX_OP_MUL && (notes[node->in[0]->id].unmasked > 0 || notes[node->in[1]->id].unmasked > 0))
        return unmasked_peak(node->in[0], ranges, notes) * unmasked_peak(node->in[1], ranges, notes);
    if (node && hx_op_has(node->op, HX_MOVES)) return notes[node->in[0]->id].unmasked;
    return range->has_other_than_0_and_1 ? 0 : 1;
}

/* The peak of the node's result, given that an operand's peak was raised to `peak`. 0 if there is no simple rule. */
static double follow_raised(const hx_node *node, int operand, double peak) {
    double number = 0;
    switch (node->op) {
    case HX_OP_SQRT: return sqrt(peak);
    case HX_OP_MUL: return hx_as_scalar(node->in[1 - operand], &number) ? peak * fabs(number) : 0;
    case HX_OP_DIV: return hx_as_scalar(node->in[1], &number) && number != 0 ? peak / fabs(number) : 0;
    case HX_OP_CLAMP: return fmin(peak, fmaxf(node->attr.clamp.highest, 0));
    case HX_OP_ABS:
    case HX_OP_ADD:
    case HX_OP_SUB:
    case HX_OP_MAX:
    case HX_OP_WHERE: return peak;
    default: return hx_op_has(node->op, HX_MOVES | HX_REDUCES) ? peak : 0;
    }
}

static double possible_peak(const hx_node *node, const hx_magnitudes *ranges, const sum_notes *notes,
                            const bool *follows_layer, const hx_interval *intervals) {
    const hx_value *x = node->in[0], *result = node->out[0];
    double peak = 0, bound = hx_interval_peak(intervals[result->id]);
    if (node->op == HX_OP_CAST && intervals[x->id].is_whole && x->producer && bound <= LARGEST_COUNT) return bound;
    if (node->op == HX_OP_SUM && (notes[x->id].unmasked > 0 || notes[x->id].is_raised || !follows_layer[x->id]))
        return (double)unmasked_peak(x, ranges, notes) * (double)hx_count(x) / (double)HX_MAX(hx_count(result), 1);
    for (int i = 0; i < node->input_count; i++)
        if (notes[node->in[i]->id].is_raised)
            peak = fmax(peak, follow_raised(node, i, ranges[node->in[i]->id].largest));
    return peak;
}

hx_status hx_allow_for_full_sums(const hx_graph *graph, hx_arena *scratch, hx_magnitudes *ranges, hx_error *error) {
    sum_notes *notes = HX_NEW(scratch, sum_notes, graph->value_count);
    const bool *follows_layer = hx_find_layer_results(scratch, graph);
    const hx_interval *intervals = hx_prove_intervals(scratch, graph);
    if (!notes || !follows_layer || !intervals) return hx_fail_memory(error);
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_node *node = graph->values[i]->producer;
        notes[i].unmasked = find_unmasked(graph->values[i], ranges, notes);
        if (!node || node->opaque || !ranges[i].measured || ranges[i].is_masked) continue;
        float peak = (float)possible_peak(node, ranges, notes, follows_layer, intervals);
        notes[i].is_raised = isfinite(peak) && peak > ranges[i].largest && peak > HX_LARGEST_WHOLE_HALF;
        if (notes[i].is_raised) ranges[i].largest = peak;
    }
    return HX_OK;
}
