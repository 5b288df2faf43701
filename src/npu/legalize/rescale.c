/* Keeps tensors inside float16's range by scaling them by powers of two, which adds no rounding error.
 *
 * Each value has a shift: the new graph holds the real value times 2^-shift. Sums, products, roots, data movement and
 * norms can work on shifted operands. Any other op gets its operands scaled back to shift 0. For example, the input of
 * a hand-written norm is scaled down so that its squares fit, and the scale cancels in the division. If all tensors
 * fit, every shift is 0 and the graph is unchanged. A node that fits at no shift stays in float32. */
#include <math.h>

#include "npu/legalize/ranges.h"

#define TINY 0x1p-12f        /* a tensor that stays below this is mostly subnormal in float16 */
#define VANISHED 0x1p-21f    /* a tensor that stays below this has at most three significant bits */
#define LARGE_TARGET_LOG2 12 /* a large tensor is brought just below 2^12 */
#define TINY_TARGET_LOG2 (-5)
#define LARGEST_STEP 14 /* 2^14 and 2^-14 are both normal in float16 */

typedef struct rescaling {
    hx_magnitudes *ranges;
    int *shifts;
    const hx_legalize_options *options;
    bool *spreads_nan;    /* by value id: the samples give the value a NaN that reaches a graph output */
    const char **reasons; /* by node id: why the node has to stay in float32, or NULL */
    bool found_more;      /* this rewrite added to `reasons`, so it must be repeated */
} rescaling;

/* The shifts at which a node takes its first, second and further data operands, and the shift of its result. */
typedef struct shift_plan {
    int first, second, rest, result;
} shift_plan;

static bool stays_on_cpu(const rescaling *r, const hx_node *node) {
    return node && (r->reasons[node->id] || hx_stays_on_cpu(r->options, node));
}

/* How much must be added to `shift` to bring the value well inside float16's range. 0 if it is inside already. */
static int excess(const rescaling *r, const hx_value *value, int shift) {
    const hx_magnitudes *range = &r->ranges[value->id];
    float largest = ldexpf(range->largest, -shift);
    if (range->is_masked || largest == 0 || (largest >= TINY && largest <= HX_LARGE)) return 0;
    return ilogbf(range->largest) - shift + 1 - (largest > HX_LARGE ? LARGE_TARGET_LOG2 : TINY_TARGET_LOG2);
}

/* The shift at which to read a value. A tiny computed value is not scaled up, since its precision is already lost. */
static int preferred_shift(const rescaling *r, const hx_value *value) {
    int wanted = excess(r, value, 0);
    int current = r->shifts[value->id];
    if (hx_is_constant(value) || wanted == 0) return wanted;
    return excess(r, value, current) == 0 ? current : HX_MAX(wanted, 0);
}

static shift_plan plan_common(const rescaling *r, const hx_node *node, bool scales_result) {
    bool masked = r->ranges[node->out[0]->id].is_masked;
    int shift = INT16_MIN;
    for (int i = 0; i < node->input_count; i++) {
        const hx_value *operand = node->in[i];
        const hx_magnitudes *range = &r->ranges[operand->id];
        masked |= range->is_masked;
        bool is_zero = hx_is_constant(operand) && range->largest == 0;
        if (hx_is_data_operand(node, i) && !is_zero) shift = HX_MAX(shift, preferred_shift(r, operand));
    }
    if (masked || shift == INT16_MIN) return (shift_plan){0};
    if (scales_result) shift += HX_MAX(excess(r, node->out[0], shift), 0);
    return (shift_plan){shift, shift, shift, scales_result ? shift : 0};
}

/* Whether a product with this operand may be tiny only on the samples, so that scaling it up could overflow on other
 * data. That is so for a sigmoid or an exp, which can always reach 1, and for an operand too tiny to have any
 * digits. */
static bool is_tiny_by_chance(const rescaling *r, const hx_value *operand) {
    const hx_node *node = operand->producer;
    if (!node) return false;
    bool has_vanished = ldexpf(r->ranges[operand->id].largest, -r->shifts[operand->id]) < VANISHED;
    return node->op == HX_OP_SIGMOID || node->op == HX_OP_EXP || has_vanished;
}

/* A product's shift is the sum of its factors' shifts. A bias is added at that same shift. */
static shift_plan plan_product(const rescaling *r, const hx_node *node) {
    int first = preferred_shift(r, node->in[0]);
    int second = preferred_shift(r, node->in[1]);
    int missing = excess(r, node->out[0], first + second);
    if (missing < 0 && (is_tiny_by_chance(r, node->in[0]) || is_tiny_by_chance(r, node->in[1]))) missing = 0;
    if (node->in[0] == node->in[1]) {
        first = second += (missing + 1) / 2;
    } else {
        bool first_is_larger =
            ldexpf(r->ranges[node->in[0]->id].largest, -first) > ldexpf(r->ranges[node->in[1]->id].largest, -second);
        *(first_is_larger == (missing > 0) ? &first : &second) += missing;
    }
    return (shift_plan){first, second, first + second, first + second};
}

static bool casts_large_integers(const rescaling *r, const hx_node *node) {
    if (node->op != HX_OP_CAST || node->out[0]->type.dtype != HX_F32 || hx_node_is_quantized(node)) return false;
    return !hx_has_float_dtype(node->in[0]) && r->ranges[node->out[0]->id].largest > HX_F16_MAX;
}

/* Computes integers * 2^-shift as floats. Splitting off a quotient and a remainder keeps both casts inside float16. */
static hx_value *shifted_cast(hx_builder *b, hx_value *integers, int shift) {
    hx_value *high = hx_binary_number(b, HX_OP_DIV, integers, ldexp(1, shift));
    hx_value *low = hx_sub(b, integers, hx_mul_number(b, high, ldexp(1, shift)));
    return hx_add(b, hx_cast(b, high, HX_F32), hx_mul_number(b, hx_cast(b, low, HX_F32), ldexp(1, -shift)));
}

static shift_plan plan_shifts(const rescaling *r, const hx_node *node) {
    if (node->opaque) return (shift_plan){0};
    if (casts_large_integers(r, node)) return (shift_plan){.result = HX_MIN(excess(r, node->out[0], 0), LARGEST_STEP)};
    if (node->in[node->op == HX_OP_WHERE]->type.dtype != HX_F32 || hx_node_is_quantized(node)) return (shift_plan){0};
    int first = preferred_shift(r, node->in[0]);
    if (hx_op_is_norm(node->op)) return (shift_plan){first};
    switch (node->op) {
    case HX_OP_MUL:
    case HX_OP_MATMUL:
    case HX_OP_LINEAR:
    case HX_OP_CONV:
    case HX_OP_CONV_TRANSPOSE: return plan_product(r, node);
    case HX_OP_DIV: {
        int second = preferred_shift(r, node->in[1]);
        first += excess(r, node->out[0], first - second);
        return (shift_plan){first, second, 0, first - second};
    }
    case HX_OP_SQRT:
    case HX_OP_RSQRT:
        first += first & 1;
        return (shift_plan){first, .result = node->op == HX_OP_SQRT ? first / 2 : -first / 2};
    case HX_OP_PRELU: return (shift_plan){first, .result = first};
    case HX_OP_LOG: return (shift_plan){first};
    case HX_OP_EQ:
    case HX_OP_LT:
    case HX_OP_LE:
    case HX_OP_ARGMAX: return plan_common(r, node, false);
    case HX_OP_SCATTER:
    case HX_OP_SCATTER_ELEMENTS:
        return node->attr.index.combine == HX_COMBINE_MUL ? (shift_plan){0} : plan_common(r, node, true);
    case HX_OP_ABS:
    case HX_OP_CLAMP:
    case HX_OP_ADD:
    case HX_OP_SUB:
    case HX_OP_MIN:
    case HX_OP_MAX:
    case HX_OP_WHERE:
    case HX_OP_SUM:
    case HX_OP_MEAN:
    case HX_OP_AMAX:
    case HX_OP_AMIN:
    case HX_OP_TOPK:
    case HX_OP_CUMSUM:
    case HX_OP_MAX_POOL:
    case HX_OP_AVG_POOL:
    case HX_OP_RESIZE:
    case HX_OP_GRID_SAMPLE: return plan_common(r, node, true);
    default: return hx_op_has(node->op, HX_MOVES) ? plan_common(r, node, true) : (shift_plan){0};
    }
}

static bool is_too_large(const rescaling *r, const hx_value *value, int shift) {
    const hx_magnitudes *range = &r->ranges[value->id];
    return ldexpf(range->largest, -shift) > HX_F16_MAX && !(range->is_masked && range->is_absorbed);
}

/* Keeps the node in float32 if float16 cannot hold the value, which is one of its operands or its result. */
static void check_fits(hx_builder *b, rescaling *r, const hx_node *node, const hx_value *value, int shift) {
    const hx_magnitudes *range = &r->ranges[value->id];
    if (r->reasons[node->id]) return;
    if (r->spreads_nan[value->id] || (range->has_infinity && !range->is_masked)) {
        r->reasons[node->id] =
            "the sample gives it NaN or infinity, which HTP does not carry; if that sample is noise, "
            "give real data with --input";
    } else if (is_too_large(r, value, shift)) {
        r->reasons[node->id] =
            hx_arena_printf(&b->ir->arena, "its numbers reach %.3g, beyond float16's 65504", (double)range->largest);
        if (!r->reasons[node->id]) hx_builder_fail_memory(b);
    }
    r->found_more |= r->reasons[node->id] != NULL;
}

/* Marks the values whose NaNs reach an output. Others, as in the branch that a `where` does not take, are harmless. */
static void find_spreading_nans(const hx_graph *graph, const rescaling *r) {
    for (size_t i = 0; i < graph->value_count; i++)
        r->spreads_nan[i] = r->ranges[i].has_nan && hx_leaves_graph(graph, graph->values[i]);
    for (size_t n = graph->node_count; n-- > 0;) {
        const hx_node *node = graph->nodes[n];
        for (int i = 0; i < node->input_count && node->output_count; i++)
            r->spreads_nan[node->in[i]->id] |= r->spreads_nan[node->out[0]->id] && r->ranges[node->in[i]->id].has_nan;
    }
}

static void work_for(hx_builder *b, const rescaling *r, const hx_node *node) {
    hx_build_for(b, node);
    if (r->reasons[node->id]) hx_constrain(b, node, HX_NEEDS_FLOAT32, r->reasons[node->id]);
}

static hx_value *at_shift(hx_builder *b, rescaling *r, const hx_value *old, int shift) {
    hx_value *value = hx_mapped(b, old);
    /* A value that is computed on the CPU is scaled down there, before it has to fit in float16. */
    const hx_node outer = {.sources = b->sources, .constraint = b->constraint};
    if (r->shifts[old->id] < shift && stays_on_cpu(r, old->producer)) work_for(b, r, old->producer);
    for (int rest = r->shifts[old->id] - shift; rest != 0;) {
        int step = HX_MAX(HX_MIN(rest, LARGEST_STEP), -LARGEST_STEP);
        value = hx_binary_number(b, HX_OP_MUL, value, ldexp(1, step));
        rest -= step;
    }
    hx_build_for(b, &outer);
    return value;
}

static hx_attr shifted_attr(const hx_node *node, int shift) {
    hx_attr attr = node->attr;
    if (node->op == HX_OP_CLAMP) {
        attr.clamp.lowest = ldexpf(attr.clamp.lowest, -shift);
        attr.clamp.highest = ldexpf(attr.clamp.highest, -shift);
    } else if (node->op == HX_OP_PAD) {
        attr.pad.value = ldexp(attr.pad.value, -shift);
    } else if (hx_op_is_norm(node->op)) {
        attr.norm.epsilon = ldexpf(attr.norm.epsilon, -2 * shift);
    }
    return attr;
}

static bool rescale_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    rescaling *r = user;
    hx_value **operands = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count, sizeof *operands);
    if (!operands) return false;
    bool for_half = r->options->for_half, is_float32 = for_half ? stays_on_cpu(r, node) : node->constraint.kind;
    bool is_half = for_half && !is_float32;
    shift_plan plan = is_half ? plan_shifts(r, node) : (shift_plan){0};
    bool changed = plan.result != 0 || r->reasons[node->id];
    work_for(b, r, node);
    for (int i = 0; i < node->input_count; i++) {
        int shift = i == 0 ? plan.first : plan.rest;
        if (i == 1) shift = plan.second;
        changed |= shift != 0;
        if (!hx_is_data_operand(node, i)) shift = 0;
        /* An input or a variable enters the NPU unscaled, so it has to fit at shift 0. */
        bool is_shifted = node->in[i]->producer || hx_is_constant(node->in[i]);
        if (is_half) check_fits(b, r, node, node->in[i], is_shifted ? shift : 0);
        operands[i] = at_shift(b, r, node->in[i], shift);
        hx_value *bound = is_float32 ? NULL : hx_own_bound(b, node, i, r->ranges, for_half);
        if (bound) operands[i] = bound;
        if (is_float32 && hx_is_constant(node->in[i]) && r->ranges[node->in[i]->id].is_masked)
            operands[i] = hx_copy_constant(b, node->in[i]); /* a node in float32 gets the original mask */
        changed |= operands[i] != in[i];
    }
    r->shifts[node->out[0]->id] = plan.result;
    if (is_half) check_fits(b, r, node, node->out[0], plan.result);
    if (!changed) return false;

    hx_attr attr = shifted_attr(node, plan.first);
    hx_node_spec spec = hx_spec_of(node, operands);
    spec.attr = &attr;
    if (node->op == HX_OP_CAST && plan.result != 0)
        out[0] = shifted_cast(b, operands[0], plan.result);
    else
        hx_emit_node(b, &spec, out);
    if (node->op == HX_OP_LOG && plan.first != 0) out[0] = hx_binary_number(b, HX_OP_ADD, out[0], plan.first * M_LN2);
    /* A shifted result no longer equals PyTorch's tensor, so only unshifted ones keep the debugger's link to it. */
    for (int i = plan.result != 0; i < node->output_count; i++)
        hx_inherit_origins(b, out[i], node->out[i]->origins, NULL);
    return true;
}

static hx_value *enter(hx_builder *b, const hx_value *old, hx_value *copy, void *user) {
    const rescaling *r = user;
    return hx_shrink_sentinels(b, copy, &r->ranges[old->id]);
}

static hx_value *leave(hx_builder *b, const hx_value *old, hx_value *mapped, void *user) {
    rescaling *r = user;
    if (!old->producer) return mapped;
    /* The NPU returns a large result scaled down, and the runtime scales it back. */
    if (r->shifts[old->id] > 0 && is_too_large(r, old, 0)) hx_constrain(b, old->producer, HX_HOST_OP, NULL);
    return at_shift(b, r, old, 0);
}

hx_status hx_fit_half(hx_graph **graph, const hx_legalize_options *options, hx_arena *scratch, hx_error *error) {
    rescaling *r = &(rescaling){.shifts = HX_NEW(scratch, int, (*graph)->value_count),
                                .options = options,
                                .spreads_nan = HX_NEW(scratch, bool, (*graph)->value_count),
                                .reasons = HX_NEW(scratch, const char *, (*graph)->node_count)};
    if (!r->shifts || !r->spreads_nan || !r->reasons) return hx_fail_memory(error);
    HX_TRY(hx_measure_ranges(*graph, options, scratch, &r->ranges, error));
    for (size_t n = 0; n < (*graph)->node_count; n++) {
        const hx_node *quotient = hx_quotient_for_sign((*graph)->nodes[n]);
        if (quotient) r->ranges[quotient->out[0]->id] = (hx_magnitudes){.measured = true, .largest = 1};
    }
    if (r->options->for_half) HX_TRY(hx_find_open_masks(*graph, scratch, r->ranges, error));
    hx_find_sentinels(*graph, r->ranges);
    if (r->options->for_half) HX_TRY(hx_allow_for_full_sums(*graph, scratch, r->ranges, error));
    find_spreading_nans(*graph, r);
    hx_rewriter rewriter = {.node = rescale_node, .enter = enter, .leave = leave, .user = r, .own_origins = true};
    hx_graph *rescaled = NULL;
    do {
        hx_graph_replace(&rescaled, NULL);
        r->found_more = false;
        HX_TRY(hx_rewrite(*graph, &rewriter, &rescaled, error));
    } while (r->found_more);
    hx_graph_replace(graph, rescaled);
    return HX_OK;
}
