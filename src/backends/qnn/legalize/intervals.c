/* Interval arithmetic over a graph's integers. */
#include <math.h>

#include "backends/qnn/legalize/ranges.h"

/* An input or variable is allowed twice the magnitude that was seen, and at least this. */
#define LEAST_ALLOWANCE 4096.0
/* A float that is cast to an integer is a float16 on the NPU, and is reported if it outgrows one. */
#define FROM_FLOAT ((hx_interval){-HX_F16_MAX, HX_F16_MAX})
#define UNBOUNDED ((hx_interval){-INFINITY, INFINITY})

static hx_interval limits_of(hx_dtype dtype) {
    double values = ldexp(1, 8 * (int)hx_dtype_size(dtype));
    if (dtype == HX_BOOL) return (hx_interval){0, 1};
    if (dtype == HX_U8 || dtype == HX_U16) return (hx_interval){0, values - 1};
    return (hx_interval){-values / 2, values / 2 - 1};
}

static hx_interval join(hx_interval a, hx_interval b) {
    return (hx_interval){fmin(a.lowest, b.lowest), fmax(a.highest, b.highest)};
}

static hx_interval meet(hx_interval a, hx_interval b) {
    return (hx_interval){fmax(a.lowest, b.lowest), fmin(a.highest, b.highest)};
}

static hx_interval exactly(double number) { return (hx_interval){number, number}; }
static hx_interval negated(hx_interval a) { return (hx_interval){-a.highest, -a.lowest}; }
static hx_interval sum(hx_interval a, hx_interval b) {
    return (hx_interval){a.lowest + b.lowest, a.highest + b.highest};
}

static hx_interval product(hx_interval a, hx_interval b) {
    return join(join(exactly(a.lowest * b.lowest), exactly(a.lowest * b.highest)),
                join(exactly(a.highest * b.lowest), exactly(a.highest * b.highest)));
}

/* Of up to `terms` elements. */
static hx_interval total(hx_interval a, int64_t terms) { return product(a, (hx_interval){0, (double)terms}); }

static hx_interval scan(const hx_value *value, const void *data) {
    hx_interval interval = exactly(hx_count(value) ? hx_load_real(value->type.dtype, data, 0) : 0);
    for (int64_t i = 1; i < hx_count(value); i++)
        interval = join(interval, exactly(hx_load_real(value->type.dtype, data, (size_t)i)));
    return interval;
}

static hx_interval allowance(const hx_value *value, const void *data) {
    hx_interval seen = scan(value, data);
    double magnitude = fmax(2 * fmax(-seen.lowest, seen.highest), LEAST_ALLOWANCE);
    return meet((hx_interval){-magnitude, magnitude}, limits_of(value->type.dtype));
}

static bool is_integer(const hx_value *value) { return !hx_dtype_is_float(hx_real_dtype(&value->type)); }

static hx_interval of_data_operands(const hx_node *node, const hx_interval *intervals) {
    hx_interval all = {INFINITY, -INFINITY};
    for (int i = 0; i < node->input_count; i++)
        if (hx_is_data_operand(node, i)) all = join(all, intervals[node->in[i]->id]);
    return all;
}

/* Before any wrapping. */
static hx_interval of_result(const hx_node *node, int result, const hx_interval *intervals) {
    if (node->opaque) return UNBOUNDED;
    const hx_value *x = node->in[0];
    hx_interval a = intervals[x->id];
    hx_interval b = node->input_count > 1 ? intervals[node->in[1]->id] : a;
    if (node->op == HX_OP_ARGMAX || result == 1) return (hx_interval){0, (double)hx_count(x)};
    switch (node->op) {
    case HX_OP_CAST: return is_integer(x) ? a : meet(FROM_FLOAT, limits_of(node->out[0]->type.dtype));
    case HX_OP_ABS: return (hx_interval){0, fmax(-a.lowest, a.highest)};
    case HX_OP_ADD: return sum(a, b);
    case HX_OP_SUB: return sum(a, negated(b));
    case HX_OP_MUL: return product(a, b);
    case HX_OP_DIV: return product(a, (hx_interval){b.lowest < 0 ? -1 : 0, 1});
    case HX_OP_REM: return join(a, exactly(0));
    case HX_OP_MIN: return (hx_interval){fmin(a.lowest, b.lowest), fmin(a.highest, b.highest)};
    case HX_OP_MAX: return (hx_interval){fmax(a.lowest, b.lowest), fmax(a.highest, b.highest)};
    case HX_OP_SUM: return total(a, hx_count(x) / HX_MAX(hx_count(node->out[0]), 1));
    case HX_OP_CUMSUM: return total(a, hx_dim(x, node->attr.axis));
    case HX_OP_PAD: return join(a, exactly(node->attr.pad.value));
    case HX_OP_SCATTER:
    case HX_OP_SCATTER_ELEMENTS:
        if (node->attr.index.combine == HX_COMBINE_ADD)
            return sum(a, total(intervals[node->in[2]->id], hx_dim(node->in[2], node->attr.index.axis)));
        return node->attr.index.combine == HX_COMBINE_MUL ? UNBOUNDED : of_data_operands(node, intervals);
    case HX_OP_DETACH:
    case HX_OP_WHERE:
    case HX_OP_AMAX:
    case HX_OP_AMIN:
    case HX_OP_TOPK: return of_data_operands(node, intervals);
    default: return hx_op_has(node->op, HX_MOVES) ? of_data_operands(node, intervals) : UNBOUNDED;
    }
}

static void bound_result(const hx_node *node, int result, hx_interval *intervals) {
    const hx_value *value = node->out[result];
    hx_interval limits = limits_of(value->type.dtype);
    hx_interval interval = value->type.dtype == HX_BOOL ? limits : of_result(node, result, intervals);
    limits.may_wrap = interval.lowest < limits.lowest || interval.highest > limits.highest;
    interval.may_wrap = false;
    intervals[value->id] = limits.may_wrap ? limits : interval;
}

static hx_status bound_inputs(const hx_graph *graph, const hx_sample_set *samples, hx_arena *arena,
                              hx_interval *intervals, hx_error *error) {
    void **buffers = hx_buffers_for(arena, graph->inputs, graph->input_count);
    if (!buffers) return hx_fail_memory(error);
    for (size_t i = 0; i < graph->input_count; i++) intervals[graph->inputs[i]->id] = exactly(0);
    for (size_t call = 0; call < HX_MIN(samples->count, HX_MEASURED_CALLS); call++) {
        HX_TRY(hx_read_sample(samples, call, buffers, NULL, error));
        for (size_t i = 0; i < graph->input_count; i++) {
            const hx_value *input = graph->inputs[i];
            if (is_integer(input)) intervals[input->id] = join(intervals[input->id], allowance(input, buffers[i]));
        }
    }
    return HX_OK;
}

hx_status hx_bound_integers(const hx_graph *graph, const hx_sample_set *samples, hx_interval *intervals,
                            hx_error *error) {
    bool has_integer_input = false;
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        if (value->producer || !is_integer(value)) continue;
        has_integer_input |= value->role == HX_INPUT;
        if (value->role == HX_INPUT)
            intervals[i] = limits_of(value->type.dtype);
        else
            intervals[i] = hx_is_constant(value) ? scan(value, value->data) : allowance(value, value->data);
    }
    if (has_integer_input && samples && samples->count) {
        hx_arena arena = {.host = hx_graph_host(graph)};
        hx_status status = bound_inputs(graph, samples, &arena, intervals, error);
        hx_arena_free(&arena);
        HX_TRY(status);
    }
    for (size_t n = 0; n < graph->node_count; n++)
        for (int i = 0; i < graph->nodes[n]->output_count; i++)
            if (is_integer(graph->nodes[n]->out[i])) bound_result(graph->nodes[n], i, intervals);
    return HX_OK;
}
