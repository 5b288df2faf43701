#include "npu/legalize/narrowing.h"

#include "npu/legalize/ranges.h"

/* An input or variable is assumed to reach twice the magnitude that was seen, or one of these minimums if that is more.
 * The largest minimum that leaves the fewest nodes needing int64 is used. */
static const double LEAST_ALLOWANCES[] = {4096, 256, 16, 1};
/* Ranges are widened at most to this magnitude, at which the difference of any two numbers still fits int32. */
#define WIDEST_ALLOWANCE (0x1p30 - 1)
#define LARGEST_WHOLE_FLOAT32 0x1p24

bool hx_keeps_dtypes(const hx_node *node) {
    return node->opaque || hx_node_is_quantized(node) || node->constraint.kind || hx_op_has(node->op, HX_SELECTS) ||
           node->op == HX_OP_ROI_ALIGN || node->op == HX_OP_CHECK;
}

bool hx_can_narrow(const hx_node *node, const hx_interval *intervals) {
    for (int i = 0; i < node->input_count; i++)
        if (hx_is_data_operand(node, i) && hx_is_integer(node->in[i]) && !hx_fits_int32(intervals[node->in[i]->id]))
            return false;
    hx_interval result = intervals[node->out[0]->id];
    return !hx_is_integer(node->out[0]) || (hx_fits_int32(result) && !result.may_wrap);
}

bool hx_needs_int64(const hx_node *node, const hx_interval *intervals) {
    bool is_arithmetic = node->op == HX_OP_ADD || node->op == HX_OP_SUB || node->op == HX_OP_MUL;
    if (is_arithmetic) return node->out[0]->type.dtype == HX_I32 && intervals[node->out[0]->id].may_wrap;
    bool sums = node->op == HX_OP_SUM || node->op == HX_OP_CUMSUM;
    if ((!sums && node->op != HX_OP_ARGMAX && node->op != HX_OP_TOPK) || !hx_is_integer(node->in[0])) return false;
    return hx_interval_peak(intervals[sums ? node->out[0]->id : node->in[0]->id]) > LARGEST_WHOLE_FLOAT32;
}

/* The interval from -magnitude to magnitude, cut to the limits of the value's dtype. */
static hx_interval around_zero(const hx_value *value, double magnitude) {
    hx_interval limits = hx_dtype_interval(value->type.dtype);
    return (hx_interval){fmax(limits.lowest, -magnitude), fmin(limits.highest, magnitude), .is_whole = true};
}

/* Bounds all values, letting integer inputs reach at least `least_allowance`. Returns how many nodes need int64. */
static size_t assume(const hx_graph *graph, const hx_span *seen, double least_allowance, hx_interval *intervals) {
    for (size_t i = 0; i < hx_guarded_count(graph); i++) {
        const hx_value *leaf = hx_guarded_value(graph, i);
        if (hx_is_integer(leaf))
            intervals[leaf->id] = around_zero(leaf, fmax(2 * hx_span_peak(seen[i]), least_allowance));
    }
    hx_bound_nodes(graph, intervals);
    size_t count = 0;
    for (size_t n = 0; n < graph->node_count; n++) count += hx_needs_int64(graph->nodes[n], intervals);
    return count;
}

hx_status hx_assume_integers(const hx_graph *graph, const hx_sample_set *samples, hx_arena *scratch,
                             hx_interval *intervals, hx_error *error) {
    hx_span *seen = HX_NEW(scratch, hx_span, hx_guarded_count(graph));
    if (!seen) return hx_fail_memory(error);
    size_t calls = 0; /* the samples are read only if some input is an integer */
    for (size_t i = 0; samples && i < graph->input_count; i++)
        if (hx_is_integer(graph->inputs[i])) calls = HX_MIN(samples->count, HX_MEASURED_CALLS);
    HX_TRY(hx_scan_samples(graph, samples, calls, scratch, seen, error));
    for (size_t i = 0; !calls && i < graph->input_count; i++) seen[i].highest = INFINITY;
    hx_bound_leaves(graph, intervals);
    size_t best = 0, fewest = SIZE_MAX;
    for (size_t i = 0; i < HX_COUNT(LEAST_ALLOWANCES) && fewest > 0; i++) {
        size_t count = assume(graph, seen, LEAST_ALLOWANCES[i], intervals);
        if (count < fewest) best = i, fewest = count;
    }
    assume(graph, seen, LEAST_ALLOWANCES[best], intervals);
    return HX_OK;
}

/* Whether every choice of int32 that was made under `assumed` is still right if the inputs and variables have the
 * intervals in `wider`. This also recomputes the other intervals of `wider`. */
static bool decisions_hold(const hx_graph *graph, const hx_interval *assumed, hx_interval *wider) {
    hx_bound_nodes(graph, wider);
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        if (hx_keeps_dtypes(node)) continue;
        if (hx_can_narrow(node, assumed) && !hx_can_narrow(node, wider)) return false;
        if (!hx_needs_int64(node, assumed) && hx_needs_int64(node, wider)) return false;
        for (int i = 0; i < node->input_count; i++) {
            size_t id = node->in[i]->id;
            if (hx_is_integer(node->in[i]) && hx_fits_int32(assumed[id]) && !hx_fits_int32(wider[id])) return false;
        }
    }
    return true;
}

/* Widens one input or variable to `magnitude`, if all choices of int32 stay right. Returns whether it was widened. */
static bool try_widening(const hx_graph *graph, const hx_interval *assumed, hx_interval *wider, const hx_value *leaf,
                         double magnitude) {
    hx_interval before = wider[leaf->id], after = around_zero(leaf, magnitude);
    if (!hx_is_integer(leaf) || hx_interval_peak(after) <= hx_interval_peak(before)) return false;
    wider[leaf->id] = after;
    if (decisions_hold(graph, assumed, wider)) return true;
    wider[leaf->id] = before;
    return false;
}

hx_status hx_guard_integers(const hx_graph *graph, const hx_interval *assumed, hx_arena *scratch, hx_guard *guards,
                            hx_error *error) {
    hx_interval *wider = hx_arena_copy(scratch, assumed, graph->value_count, sizeof *wider);
    if (!wider) return hx_fail_memory(error);
    /* Double each range in turn, so that one factor of a product cannot take all the room from the other. */
    for (bool grew = true; grew;) {
        grew = false;
        for (size_t i = 0; i < hx_guarded_count(graph); i++) {
            const hx_value *leaf = hx_guarded_value(graph, i);
            grew |= try_widening(graph, assumed, wider, leaf,
                                 fmin(2 * hx_interval_peak(wider[leaf->id]), WIDEST_ALLOWANCE));
        }
    }
    for (size_t i = 0; i < hx_guarded_count(graph); i++) {
        const hx_value *leaf = hx_guarded_value(graph, i);
        if (!hx_is_integer(leaf)) continue;
        try_widening(graph, assumed, wider, leaf, INFINITY);
        hx_interval range = wider[leaf->id];
        if (hx_interval_peak(range) < hx_interval_peak(hx_dtype_interval(leaf->type.dtype)))
            guards[i] = (hx_guard){.is_checked = true, .lowest = range.lowest, .highest = range.highest};
    }
    return HX_OK;
}
