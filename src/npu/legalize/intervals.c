#include "npu/legalize/intervals.h"

#include "base/span.h"
#include "npu/legalize/steps.h"

/* The bounds of a float that the NPU casts to an integer. It is a float16, which input checks keep finite. */
#define FROM_HALF ((hx_interval){-HX_F16_MAX, HX_F16_MAX})
#define UNBOUNDED ((hx_interval){-INFINITY, INFINITY})
/* A float constant with more elements than this is taken for a weight, and left unbounded to save time. */
#define MOST_SCANNED_FLOATS 65536
/* A whole float above this is more likely a mask value, such as -1e9, than a position. */
#define LARGEST_WHOLE_CONSTANT 0x1p24

hx_interval hx_dtype_interval(hx_dtype dtype) {
    if (hx_dtype_is_float(dtype)) return UNBOUNDED;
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

static hx_interval times(double a, double b) { return exactly(a == 0 || b == 0 ? 0 : a * b); }

static hx_interval product(hx_interval a, hx_interval b) {
    return join(join(times(a.lowest, b.lowest), times(a.lowest, b.highest)),
                join(times(a.highest, b.lowest), times(a.highest, b.highest)));
}

static hx_interval truncated(hx_interval a) { return (hx_interval){trunc(a.lowest), trunc(a.highest)}; }

static hx_interval quotient(hx_interval a, hx_interval b, bool of_integers) {
    if (b.lowest <= 0) return of_integers ? product(a, (hx_interval){b.lowest < 0 ? -1 : 0, 1}) : UNBOUNDED;
    hx_interval real = {a.lowest / (a.lowest < 0 ? b.lowest : b.highest),
                        a.highest / (a.highest > 0 ? b.lowest : b.highest)};
    return of_integers ? truncated(real) : real;
}

/* The interval of a sum of up to `terms` numbers, each of which lies in `a`. */
static hx_interval total(hx_interval a, int64_t terms) { return product(a, (hx_interval){0, (double)terms}); }

static hx_interval of_constant(const hx_value *value) {
    size_t count = (size_t)hx_count(value);
    if (value->type.quant || !value->data || (hx_is_float_or_quantized(value) && count > MOST_SCANNED_FLOATS))
        return UNBOUNDED;
    hx_span span = hx_span_of(value->type.dtype, value->data, count);
    hx_interval interval = count ? (hx_interval){span.lowest, span.highest} : exactly(0);
    interval.is_whole = !hx_is_float_or_quantized(value) || hx_span_peak(span) <= LARGEST_WHOLE_CONSTANT;
    for (size_t i = 0; i < count && interval.is_whole && hx_is_float_or_quantized(value); i++) {
        double number = hx_load_real(value->type.dtype, value->data, i);
        interval.is_whole = number == floor(number);
    }
    return interval;
}

static hx_interval of_cast(const hx_node *node, hx_interval operand) {
    if (!hx_is_float_or_quantized(node->in[0]) || hx_is_float_or_quantized(node->out[0])) return operand;
    if (!node->constraint.kind) operand = meet(operand, FROM_HALF);
    return meet(truncated(operand), hx_dtype_interval(node->out[0]->type.dtype));
}

static hx_interval of_data_operands(const hx_node *node, const hx_interval *intervals) {
    hx_interval all = {INFINITY, -INFINITY};
    for (int i = 0; i < node->input_count; i++)
        if (hx_is_data_operand(node, i)) all = join(all, intervals[node->in[i]->id]);
    return all;
}

/* The interval of a node's result, as if integers could not overflow. */
static hx_interval of_result(const hx_node *node, int result, const hx_interval *intervals) {
    if (node->opaque) return UNBOUNDED;
    const hx_value *x = node->in[0];
    hx_interval a = intervals[x->id];
    hx_interval b = node->input_count > 1 ? intervals[node->in[1]->id] : a;
    if (node->op == HX_OP_ARGMAX || (node->op == HX_OP_TOPK && result == 1))
        return (hx_interval){0, (double)hx_dim(x, node->attr.select.axis) - 1};
    if (result == 1 || hx_op_has(node->op, HX_SELECTS)) return (hx_interval){0, (double)hx_count(x)};
    if (node->out[0]->type.quant) return UNBOUNDED;
    switch (node->op) {
    case HX_OP_CAST: return of_cast(node, a);
    case HX_OP_FLOOR:
    case HX_OP_ROUND: return (hx_interval){floor(a.lowest), ceil(a.highest)};
    case HX_OP_CLAMP: {
        double lowest = node->attr.clamp.lowest, highest = node->attr.clamp.highest;
        return (hx_interval){fmin(fmax(a.lowest, lowest), highest), fmin(fmax(a.highest, lowest), highest)};
    }
    case HX_OP_ABS: return (hx_interval){0, fmax(-a.lowest, a.highest)};
    case HX_OP_ADD: return sum(a, b);
    case HX_OP_SUB: return sum(a, negated(b));
    case HX_OP_MUL: return product(a, b);
    case HX_OP_DIV: return quotient(a, b, !hx_is_float_or_quantized(x));
    case HX_OP_REM: return meet(join(a, exactly(0)), (hx_interval){-hx_interval_peak(b), hx_interval_peak(b)});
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
    case HX_OP_CHECK: return a;
    case HX_OP_DETACH:
    case HX_OP_WHERE:
    case HX_OP_AMAX:
    case HX_OP_AMIN:
    case HX_OP_TOPK: return of_data_operands(node, intervals);
    default: return hx_op_has(node->op, HX_MOVES) ? of_data_operands(node, intervals) : UNBOUNDED;
    }
}

/* Whether a node's float result holds only whole numbers, because its operands do and the op keeps them whole. */
static bool is_whole(const hx_node *node, const hx_interval *intervals) {
    switch (node->op) {
    case HX_OP_CAST:
    case HX_OP_ABS:
    case HX_OP_FLOOR:
    case HX_OP_ROUND:
    case HX_OP_CLAMP:
    case HX_OP_ADD:
    case HX_OP_SUB:
    case HX_OP_MUL:
    case HX_OP_REM:
    case HX_OP_MIN:
    case HX_OP_MAX:
    case HX_OP_WHERE:
    case HX_OP_SUM:
    case HX_OP_CUMSUM:
    case HX_OP_AMAX:
    case HX_OP_AMIN:
    case HX_OP_SCATTER:
    case HX_OP_SCATTER_ELEMENTS: break;
    default:
        if (!hx_op_has(node->op, HX_MOVES)) return false;
    }
    for (int i = 0; i < node->input_count; i++)
        if (!intervals[node->in[i]->id].is_whole) return false;
    return !node->out[0]->type.quant;
}

static hx_interval bound_result(const hx_node *node, int result, const hx_interval *intervals) {
    const hx_value *value = node->out[result];
    hx_interval limits = hx_dtype_interval(hx_real_dtype(&value->type));
    hx_interval interval = value->type.dtype == HX_BOOL ? limits : of_result(node, result, intervals);
    bool may_wrap = !(interval.lowest >= limits.lowest && interval.highest <= limits.highest);
    if (may_wrap) interval = limits;
    interval.may_wrap = may_wrap;
    interval.is_whole = !hx_is_float_or_quantized(value) || is_whole(node, intervals);
    return interval;
}

void hx_bound_leaves(const hx_graph *graph, hx_interval *intervals) {
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        if (value->producer) continue;
        intervals[i] = hx_is_constant(value) ? of_constant(value) : hx_dtype_interval(hx_real_dtype(&value->type));
        intervals[i].is_whole |= !hx_is_float_or_quantized(value);
    }
}

void hx_bound_nodes(const hx_graph *graph, hx_interval *intervals) {
    for (size_t n = 0; n < graph->node_count; n++)
        for (int i = 0; i < graph->nodes[n]->output_count; i++)
            intervals[graph->nodes[n]->out[i]->id] = bound_result(graph->nodes[n], i, intervals);
}

hx_interval *hx_prove_intervals(hx_arena *arena, const hx_graph *graph) {
    hx_interval *intervals = HX_NEW(arena, hx_interval, graph->value_count);
    if (!intervals) return NULL;
    hx_bound_leaves(graph, intervals);
    hx_bound_nodes(graph, intervals);
    return intervals;
}
