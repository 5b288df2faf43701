#include "npu/legalize/narrowing.h"

#include <string.h>

#include "base/span.h"
#include "npu/legalize/ranges.h"
#include "passes/float32.h"

/* An input or variable is allowed twice the magnitude that was seen, and at least one of these: the largest that leaves
 * the fewest nodes in need of int64. */
static const double LEAST_ALLOWANCES[] = {4096, 256, 16, 1};
/* Widening stops here, where the difference of any two numbers still fits int32. */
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

/* From -magnitude to magnitude, as far as the value's dtype goes. */
static hx_interval around_zero(const hx_value *value, double magnitude) {
    hx_interval limits = hx_dtype_interval(value->type.dtype);
    return (hx_interval){fmax(limits.lowest, -magnitude), fmin(limits.highest, magnitude), .is_whole = true};
}

static double peak_of(const hx_value *value, const void *data) {
    return hx_is_integer(value) ? hx_span_peak(hx_span_of(value->type.dtype, data, (size_t)hx_count(value))) : 0;
}

/* The largest magnitude of each integer input and variable. An input that no sample shows may be anything. */
static hx_status find_peaks(const hx_graph *graph, const hx_sample_set *samples, hx_arena *arena, double *peaks,
                            hx_error *error) {
    size_t calls = samples ? HX_MIN(samples->count, HX_MEASURED_CALLS) : 0;
    bool has_integer_input = false;
    for (size_t i = 0; i < hx_guarded_count(graph); i++) {
        const hx_value *leaf = hx_guarded_value(graph, i);
        peaks[i] = leaf->role != HX_INPUT ? peak_of(leaf, leaf->data) : calls ? 0 : INFINITY;
        has_integer_input |= leaf->role == HX_INPUT && hx_is_integer(leaf);
    }
    if (!has_integer_input || !calls) return HX_OK;
    void **buffers = hx_buffers_for(arena, graph->inputs, graph->input_count);
    if (!buffers) return hx_fail_memory(error);
    for (size_t call = 0; call < calls; call++) {
        HX_TRY(hx_read_sample(samples, call, buffers, NULL, error));
        for (size_t i = 0; i < graph->input_count; i++)
            peaks[i] = fmax(peaks[i], peak_of(graph->inputs[i], buffers[i]));
    }
    return HX_OK;
}

/* Returns how many nodes then need int64. */
static size_t assume(const hx_graph *graph, const double *peaks, double least_allowance, hx_interval *intervals) {
    for (size_t i = 0; i < hx_guarded_count(graph); i++) {
        const hx_value *leaf = hx_guarded_value(graph, i);
        if (hx_is_integer(leaf)) intervals[leaf->id] = around_zero(leaf, fmax(2 * peaks[i], least_allowance));
    }
    hx_bound_nodes(graph, intervals);
    size_t count = 0;
    for (size_t n = 0; n < graph->node_count; n++) count += hx_needs_int64(graph->nodes[n], intervals);
    return count;
}

hx_status hx_assume_integers(const hx_graph *graph, const hx_sample_set *samples, hx_interval *intervals,
                             hx_error *error) {
    hx_arena arena = {.host = hx_graph_host(graph)};
    double *peaks = HX_NEW(&arena, double, hx_guarded_count(graph));
    hx_status status = peaks ? find_peaks(graph, samples, &arena, peaks, error) : hx_fail_memory(error);
    if (status == HX_OK) {
        hx_bound_leaves(graph, intervals);
        size_t best = 0, fewest = SIZE_MAX;
        for (size_t i = 0; i < HX_COUNT(LEAST_ALLOWANCES) && fewest > 0; i++) {
            size_t count = assume(graph, peaks, LEAST_ALLOWANCES[i], intervals);
            if (count < fewest) best = i, fewest = count;
        }
        assume(graph, peaks, LEAST_ALLOWANCES[best], intervals);
    }
    hx_arena_free(&arena);
    return status;
}

/* Whether all that was decided from `assumed` is still right with the leaves of `wider`, whose other values it bounds.
 */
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

/* Takes the leaf to the given magnitude if that is wider and the decisions hold. */
static bool try_widening(const hx_graph *graph, const hx_interval *assumed, hx_interval *wider, const hx_value *leaf,
                         double magnitude) {
    hx_interval before = wider[leaf->id], after = around_zero(leaf, magnitude);
    if (!hx_is_integer(leaf) || hx_interval_peak(after) <= hx_interval_peak(before)) return false;
    wider[leaf->id] = after;
    if (decisions_hold(graph, assumed, wider)) return true;
    wider[leaf->id] = before;
    return false;
}

hx_status hx_guard_integers(const hx_graph *graph, const hx_interval *assumed, hx_guard *guards, hx_error *error) {
    hx_interval *wider = hx_alloc(hx_graph_host(graph), graph->value_count, sizeof *wider);
    if (!wider) return hx_fail_memory(error);
    memcpy(wider, assumed, graph->value_count * sizeof *wider);
    /* In turns, so that the two factors of a product share the room. */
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
    hx_free(hx_graph_host(graph), wider);
    return HX_OK;
}
