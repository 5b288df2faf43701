/* Finds the arithmetic that float16 cannot do at any scale, and keeps it in float32 on the CPU.
 *
 * Float16 has 11 significant bits, so the index 6911 becomes 6912, and a phase of 500 moves in steps of a quarter
 * radian. That does not harm a layer, but it breaks a remainder, a cast to an integer or a sine. HTP also has no NaN or
 * infinity that a model could test for. This pass tracks each such hazard forward from its source. An op that is
 * sensitive to the hazard is kept in float32, along with the nodes that feed it, back to the nearest layer. */
#include "npu/legalize/intervals.h"
#include "npu/legalize/ranges.h"
#include "passes/float32.h"

/* A cumulative sum with more terms than this, such as an oscillator's phase, grows too large for float16's
 * precision. */
#define MOST_SHORT_SUM_TERMS 256

enum hazard {
    LARGE_WHOLE = 1, /* the value comes from an index or a count that may exceed 2048 */
    RUNNING_SUM = 2, /* the value comes from a long cumulative sum, or from state */
    NOT_FINITE = 4,  /* the value may hold NaN or infinity */
    NAN_TEST = 8     /* the value is a bool that comes from a test for NaN or infinity */
};

typedef struct survey {
    const hx_graph *graph;
    const hx_interval *intervals;
    const bool *follows_layer;
    unsigned char *hazards; /* by value id: the flags of enum hazard */
    const char **reasons;   /* by node id: why the node must stay in float32, or NULL */
} survey;

static bool is_large_whole(const survey *s, const hx_value *value) {
    hx_interval interval = s->intervals[value->id];
    return hx_has_float_dtype(value) && interval.is_whole && hx_interval_peak(interval) > HX_LARGEST_WHOLE_HALF;
}

/* Whether the node is unquantized and elementwise, or only moves or reduces data. Layers and norms are not. */
static bool is_arithmetic(const hx_node *node) {
    return !hx_node_is_quantized(node) &&
           (hx_op_has(node->op, HX_POINTWISE | HX_MOVES | HX_REDUCES) || node->op == HX_OP_CUMSUM ||
            node->op == HX_OP_SCATTER || node->op == HX_OP_SCATTER_ELEMENTS);
}

static bool is_bounded(hx_op op) {
    return op == HX_OP_SIN || op == HX_OP_COS || op == HX_OP_TANH || op == HX_OP_SIGMOID;
}

static bool may_make_nan(const hx_node *node) {
    if (node->op == HX_OP_DIV || node->op == HX_OP_REM) return !hx_is_constant(node->in[1]);
    return node->op == HX_OP_LOG || node->op == HX_OP_LOG1P || node->op == HX_OP_SQRT || node->op == HX_OP_RSQRT;
}

static unsigned hazards_of_result(const survey *s, const hx_node *node) {
    const hx_value *result = node->out[0];
    unsigned hazards = 0, ended = hx_op_has(node->op, HX_POINTWISE | HX_MOVES) ? 0 : NOT_FINITE;
    for (int i = 0; i < node->input_count; i++) {
        const hx_value *operand = node->in[i];
        hazards |= s->hazards[operand->id];
        /* Once an index or a mask is combined with a layer's output, the result is inexact anyway: the hazard ends. */
        if (hx_has_float_dtype(operand) && s->follows_layer[operand->id] && !s->intervals[operand->id].is_whole)
            ended |= ~s->hazards[operand->id] & (LARGE_WHOLE | NOT_FINITE);
    }
    if (!hx_has_float_dtype(result)) return result->type.dtype == HX_BOOL ? hazards & NAN_TEST : 0;
    if (is_bounded(node->op)) ended |= LARGE_WHOLE | RUNNING_SUM;
    hazards &= ~(ended | NAN_TEST);
    if (is_large_whole(s, result)) hazards |= LARGE_WHOLE;
    if (may_make_nan(node)) hazards |= NOT_FINITE;
    bool is_long_sum = node->op == HX_OP_CUMSUM && hx_dim(result, node->attr.axis) > MOST_SHORT_SUM_TERMS;
    return is_long_sum && !s->intervals[result->id].is_whole ? hazards | RUNNING_SUM : hazards;
}

/* Whether the result depends on the lowest bits of a large first operand, as that of a sine, remainder or floor
 * does. */
static bool needs_every_bit(const hx_node *node) {
    if (!hx_has_float_dtype(node->in[0]) || node->op == HX_OP_DIV) return false;
    return hx_half_limit(node, 0) < HX_F16_MAX || node->op == HX_OP_FLOOR || node->op == HX_OP_ROUND;
}

static bool tests_for_nan_or_infinity(const survey *s, const hx_node *node) {
    if (!hx_op_compares(node->op)) return false;
    for (int i = 0; i < 2; i++) {
        double number = 0;
        bool is_test = node->in[0] == node->in[1] || (hx_as_scalar(node->in[1 - i], &number) && isinf(number));
        if (is_test && s->hazards[node->in[i]->id] & NOT_FINITE) return true;
    }
    return false;
}

/* Whether the node compares or subtracts two large whole numbers. Comparing with a mask's sentinel does not count. */
static bool tells_neighbours_apart(const survey *s, const hx_node *node) {
    if (!hx_op_compares(node->op) && node->op != HX_OP_SUB) return false;
    for (int i = 0; i < 2; i++) {
        const hx_value *operand = node->in[i];
        if (!is_large_whole(s, operand)) return false;
        if (hx_is_constant(operand) && hx_interval_peak(s->intervals[operand->id]) >= HX_SURE_SENTINEL) return false;
    }
    return true;
}

static const char *why_sensitive(const survey *s, const hx_node *node) {
    static const char *const WHOLE = "it works on indices or counts that may pass 2048, which float16 would round";
    static const char *const TEST = "it finds or replaces NaN or infinity, which HTP does not carry";
    unsigned first = s->hazards[node->in[0]->id];
    if (tests_for_nan_or_infinity(s, node)) return TEST;
    if (first & NAN_TEST && (node->op == HX_OP_WHERE || node->out[0]->type.dtype == HX_BOOL)) return TEST;
    if (needs_every_bit(node) && first & LARGE_WHOLE) return WHOLE;
    if (needs_every_bit(node) && first & RUNNING_SUM)
        return "it depends on the lowest bits of a running sum, such as a phase, which float16 would lose";
    if (tells_neighbours_apart(s, node)) return WHOLE;
    return is_large_whole(s, node->out[0]) && hx_leaves_graph(s->graph, node->out[0]) ? WHOLE : NULL;
}

static void find_sensitive_nodes(const survey *s) {
    const hx_graph *graph = s->graph;
    for (size_t i = 0; i < graph->input_count; i++)
        if (hx_has_float_dtype(graph->inputs[i])) s->hazards[graph->inputs[i]->id] = NOT_FINITE;
    for (size_t i = 0; i < graph->variable_count; i++)
        if (hx_has_float_dtype(graph->variables[i].value) && graph->variables[i].update)
            s->hazards[graph->variables[i].value->id] = RUNNING_SUM;
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        if (!is_arithmetic(node)) continue;
        s->hazards[node->out[0]->id] = hazards_of_result(s, node) | (tests_for_nan_or_infinity(s, node) ? NAN_TEST : 0);
        s->reasons[n] = why_sensitive(s, node);
    }
}

static bool may_take_large_input(const survey *s, const hx_node *node) {
    return !s->reasons[node->id] && is_arithmetic(node) && needs_every_bit(node) && !s->follows_layer[node->in[0]->id];
}

/* A float input may hold indices or angles too, and only the samples can show that. So this keeps a sensitive op in
 * float32 if its operand is large on the samples. If it is not, the guard rejects inputs that would make it large. */
static hx_status find_large_operands(const survey *s, const hx_legalize_options *options, hx_arena *scratch,
                                     hx_error *error) {
    hx_legalize_options measuring = *options;
    measuring.for_half = true;
    hx_magnitudes *ranges = NULL;
    for (size_t n = 0; n < s->graph->node_count; n++) {
        const hx_node *node = s->graph->nodes[n];
        if (!may_take_large_input(s, node) || hx_stays_on_cpu(options, node)) continue;
        if (!ranges) HX_TRY(hx_measure_ranges(s->graph, &measuring, scratch, &ranges, error));
        if (2 * ranges[node->in[0]->id].largest > fminf(hx_half_limit(node, 0), HX_LARGEST_WHOLE_HALF))
            s->reasons[n] = "its operand is so large that float16 would lose digits that the result depends on";
    }
    return HX_OK;
}

static void keep_what_feeds_them(const survey *s) {
    for (size_t n = s->graph->node_count; n-- > 0;) {
        const hx_node *node = s->graph->nodes[n];
        for (int i = 0; s->reasons[n] && i < node->input_count; i++) {
            const hx_value *operand = node->in[i];
            const hx_node *producer = operand->producer;
            if (!producer || !hx_has_float_dtype(operand) || !is_arithmetic(producer) || s->reasons[producer->id])
                continue;
            if (s->hazards[operand->id] || !s->follows_layer[operand->id]) s->reasons[producer->id] = s->reasons[n];
        }
    }
}

hx_status hx_keep_exact_arithmetic(hx_graph **graph, const hx_legalize_options *options, hx_arena *scratch,
                                   hx_error *error) {
    if (!options->stays_on_cpu) return HX_OK;
    survey s = {.graph = *graph,
                .intervals = hx_prove_intervals(scratch, *graph),
                .follows_layer = hx_find_layer_results(scratch, *graph),
                .hazards = HX_NEW(scratch, unsigned char, (*graph)->value_count),
                .reasons = HX_NEW(scratch, const char *, (*graph)->node_count)};
    if (!s.intervals || !s.follows_layer || !s.hazards || !s.reasons) return hx_fail_memory(error);
    find_sensitive_nodes(&s);
    HX_TRY(find_large_operands(&s, options, scratch, error));
    keep_what_feeds_them(&s);
    for (size_t n = 0; n < s.graph->node_count; n++)
        if (s.graph->nodes[n]->constraint.kind) s.reasons[n] = NULL;
    return hx_keep_in_float32(graph, s.reasons, error);
}
