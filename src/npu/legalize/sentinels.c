/* Models mask positions with a sentinel: -inf, -1e9 or the lowest float32. In float16 a sentinel overflows, and goes
 * wrong when it is multiplied by zero or meets another. If it only ever reaches a softmax, a comparison or the like, a
 * smaller number has the same effect, so this file finds such sentinels and shrinks them. */
#include <math.h>

#include "ir/constant.h"
#include "npu/legalize/ranges.h"
#include "passes/float32.h"

static bool is_ordinary(const hx_magnitudes *range) {
    return range->measured && range->largest <= HX_LARGE && !range->has_infinity;
}

static bool is_surely_sentinel(const hx_magnitudes *range) {
    return range->least_large == 0 ? range->has_infinity : range->least_large >= HX_SURE_SENTINEL;
}

static bool is_selection(hx_op op) {
    return op == HX_OP_MIN || op == HX_OP_MAX || op == HX_OP_CLAMP || op == HX_OP_AMAX || op == HX_OP_AMIN ||
           op == HX_OP_TOPK || op == HX_OP_MAX_POOL;
}

/* Whether a mask's fill value in the operand is still one in the result, with the other elements unharmed. */
static bool passes_on(const hx_node *node, int operand, const hx_magnitudes *ranges) {
    double number = 0;
    if (!hx_is_data_operand(node, operand)) return false;
    switch (node->op) {
    case HX_OP_ADD:
    case HX_OP_SUB:
    case HX_OP_WHERE:
    case HX_OP_LOG_SOFTMAX: return true;
    case HX_OP_SCATTER:
    case HX_OP_SCATTER_ELEMENTS: return node->attr.index.combine != HX_COMBINE_MUL;
    case HX_OP_CAST: return hx_has_float_dtype(node->out[0]);
    case HX_OP_DIV: return operand == 0 && hx_as_scalar(node->in[1], &number) && fabs(number) <= 64;
    case HX_OP_MUL: {
        const hx_value *other = node->in[1 - operand];
        if (hx_as_scalar(other, &number)) return fabs(number) >= 1.0 / 64;
        if (ranges[other->id].measured) return !ranges[other->id].has_other_than_0_and_1;
        return is_surely_sentinel(&ranges[node->in[operand]->id]);
    }
    default: return is_selection(node->op) || hx_op_has(node->op, HX_MOVES);
    }
}

/* Whether a comparison gives the same answers once the operand's sentinel has shrunk. It does if the bound is infinite,
 * small, or that very sentinel, which shrinks alike. The samples may not show the sentinel. */
static bool survives_comparison(const hx_node *node, int operand, const hx_magnitudes *ranges) {
    const hx_value *other = node->in[1 - operand];
    float bound = ranges[other->id].largest, sentinel = ranges[node->in[operand]->id].least_large;
    if (!hx_is_constant(other) || bound < HX_MASK_SENTINEL) return true;
    return bound >= HX_SURE_SENTINEL && (sentinel == 0 || sentinel == bound);
}

static bool absorbs(const hx_node *node, int operand, const hx_magnitudes *ranges) {
    const hx_magnitudes *result = &ranges[node->out[0]->id];
    /* A node that stays in float32 is given the original constant, so shrinking a mask cannot affect it. */
    if (node->constraint.kind && hx_is_constant(node->in[operand])) return true;
    switch (node->op) {
    case HX_OP_SOFTMAX:
    case HX_OP_SIGMOID:
    case HX_OP_TANH:
    case HX_OP_EXP:
    case HX_OP_ARGMAX: return true;
    case HX_OP_EQ:
    case HX_OP_LT:
    case HX_OP_LE: return survives_comparison(node, operand, ranges);
    case HX_OP_OPAQUE: return false;
    default:
        if (node->out[0]->type.dtype == HX_BOOL) return true;
        if (is_selection(node->op) && is_ordinary(result)) return true;
        return passes_on(node, operand, ranges) && result->is_absorbed;
    }
}

static void find_absorbed(const hx_graph *graph, hx_magnitudes *ranges) {
    for (size_t i = 0; i < graph->value_count; i++) ranges[i].is_absorbed = !hx_leaves_graph(graph, graph->values[i]);
    for (size_t n = graph->node_count; n-- > 0;) {
        const hx_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count; i++)
            if (!absorbs(node, i, ranges)) ranges[node->in[i]->id].is_absorbed = false;
    }
}

/* Whether a leaf holds a mask's huge fill value. Large numbers below 1e9 count only if all are equal. */
static bool holds_sentinel(const hx_magnitudes *range) {
    if (range->is_open_mask && range->is_absorbed) return true;
    bool one_large_number = range->least_large != 0 && range->least_large == range->largest;
    return is_surely_sentinel(range) || (range->is_absorbed && one_large_number && range->largest > HX_F16_MAX / 2);
}

static bool is_product_of_rows(const hx_value *value) {
    for (const hx_node *node = value->producer; node && node->input_count; node = node->in[0]->producer) {
        if (node->op == HX_OP_MATMUL) return true;
        if (node->op != HX_OP_RESHAPE && node->op != HX_OP_MUL && node->op != HX_OP_DIV) break;
    }
    return false;
}

hx_status hx_find_open_masks(const hx_graph *graph, hx_arena *scratch, hx_magnitudes *ranges, hx_error *error) {
    enum { FEEDS_SOFTMAX = 1, IS_ADDEND = 2, IS_ADDED_TO_SCORES = 4 };
    unsigned char *uses = HX_NEW(scratch, unsigned char, graph->value_count);
    if (!uses) return hx_fail_memory(error);
    for (size_t n = graph->node_count; n-- > 0;) {
        const hx_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count; i++) {
            unsigned use = node->op == HX_OP_SOFTMAX ? FEEDS_SOFTMAX : 0;
            if (!node->opaque && passes_on(node, i, ranges)) use = uses[node->out[0]->id];
            if (use && node->op == HX_OP_ADD)
                use |= is_product_of_rows(node->in[1 - i]) ? IS_ADDED_TO_SCORES : IS_ADDEND;
            uses[node->in[i]->id] |= use;
        }
    }
    for (size_t i = 0; i < graph->input_count; i++) {
        size_t id = graph->inputs[i]->id;
        bool is_mask = uses[id] & IS_ADDED_TO_SCORES || (uses[id] & IS_ADDEND && ranges[id].largest == 0);
        ranges[id].is_open_mask = is_mask && is_ordinary(&ranges[id]);
    }
    return HX_OK;
}

void hx_find_sentinels(const hx_graph *graph, hx_magnitudes *ranges) {
    find_absorbed(graph, ranges);
    for (size_t i = 0; i < graph->value_count; i++)
        ranges[i].is_masked = !graph->values[i]->producer && holds_sentinel(&ranges[i]);
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        hx_magnitudes *result = &ranges[node->out[0]->id];
        if (is_selection(node->op) && is_ordinary(result)) continue;
        if (node->op == HX_OP_PAD) result->is_masked = fabs(node->attr.pad.value) >= HX_SURE_SENTINEL;
        for (int i = 0; i < node->input_count; i++)
            result->is_masked |= ranges[node->in[i]->id].is_masked && passes_on(node, i, ranges);
    }
}

hx_value *hx_shrink_sentinels(hx_builder *b, hx_value *value, const hx_magnitudes *range) {
    if (!range->is_masked || !range->is_absorbed) return value;
    if (!hx_is_constant(value)) {
        float limit = range->has_infinity ? 2 * HX_MASK_SENTINEL : HX_MASK_SENTINEL;
        return hx_clamp(b, value, -limit, limit);
    }
    value = hx_widen(b, value);
    void *data = NULL;
    hx_value *shrunk = hx_new_constant(b, value->type, &data);
    for (int64_t i = 0; data && i < hx_count(value); i++) {
        float number = ((const float *)value->data)[i];
        if (fabsf(number) > HX_LARGE)
            number = copysignf(isinf(number) ? 2 * HX_MASK_SENTINEL : HX_MASK_SENTINEL, number);
        ((float *)data)[i] = number;
    }
    return shrunk;
}

/* A copy of a constant in which no magnitude exceeds float16's largest. */
static hx_value *saturated(hx_builder *b, const hx_value *constant) {
    void *data = NULL;
    hx_value *copy = hx_new_constant(b, constant->type, &data);
    float *numbers = data;
    if (numbers) hx_read_reals(constant, 0, (size_t)hx_count(constant), numbers);
    for (int64_t i = 0; numbers && i < hx_count(constant); i++)
        if (fabsf(numbers[i]) > HX_F16_MAX) numbers[i] = copysignf(HX_F16_MAX, numbers[i]);
    return copy;
}

hx_value *hx_own_bound(hx_builder *b, const hx_node *node, int operand, const hx_magnitudes *ranges, bool for_half) {
    const hx_value *bound = node->in[operand];
    const hx_magnitudes *range = &ranges[bound->id];
    if (!hx_op_compares(node->op) && node->op != HX_OP_MIN && node->op != HX_OP_MAX) return NULL;
    if (!hx_is_constant(bound) || !range->measured) return NULL;
    /* The quantizer takes a comparison with twice the sentinel for a test for infinity. So a real one stays as it is,
     * and a model's own bound of that size moves by one float32 step. */
    double number = 0;
    if (!for_half && range->has_infinity) return NULL;
    if (!for_half && node->op == HX_OP_LE && hx_as_scalar(bound, &number) && number == -2 * HX_MASK_SENTINEL)
        return hx_full(b, HX_F32, bound->type.shape, nextafterf((float)number, 0));
    bool meets_mask = ranges[node->in[1 - operand]->id].is_masked || ranges[node->out[0]->id].is_masked;
    return range->is_masked && range->is_absorbed && !meets_mask ? saturated(b, bound) : NULL;
}
