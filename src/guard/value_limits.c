#include "guard/value_limits.h"

#include "ir/rewrite.h"
#include "npu/legalize/legalize.h"
#include "npu/lower/lower.h"

#define UNLIMITED ((hx_span){-INFINITY, INFINITY, false})
/* HTP divides by multiplying with a float16 reciprocal, which overflows for a divisor below this. */
#define LEAST_DIVISOR 0x1p-16
/* At this magnitude float16 has four significant bits left, so a square root is still within 3%. */
#define LEAST_ROOTED 0x1p-21

typedef struct flattening {
    hx_arena *arena;
    HX_LIST(const hx_node *) npu_nodes;
    HX_LIST(const hx_value *) npu_results;
} flattening;

/* Inlines an NPU partition, and lists its nodes and results. One from another compiler has no body, and is copied. */
static bool inline_partition(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    flattening *f = user;
    if (!node->opaque || node->opaque->custom) return false;
    size_t first = b->nodes.count;
    if (hx_partition_body(node))
        hx_inline(b, hx_partition_body(node), in, out);
    else
        hx_emit_like(b, node, in, out);
    for (size_t i = first; i < b->nodes.count; i++)
        if (!HX_PUSH(f->arena, &f->npu_nodes, b->nodes.items[i])) hx_builder_fail_memory(b);
    for (int i = 0; i < node->output_count; i++)
        if (!HX_PUSH(f->arena, &f->npu_results, out[i])) hx_builder_fail_memory(b);
    return true;
}

/* Removes each `1 / x < 0` from the list of NPU nodes. Only the quotient's sign is used, so it may overflow. */
static void forget_sign_tests(flattening *f, bool *is_sign_test) {
    size_t kept = 0;
    for (size_t n = 0; n < f->npu_nodes.count; n++) {
        const hx_node *node = f->npu_nodes.items[n], *quotient = hx_quotient_for_sign(node);
        if (quotient) is_sign_test[quotient->id] = is_sign_test[node->id] = true;
    }
    for (size_t n = 0; n < f->npu_nodes.count; n++)
        if (!is_sign_test[f->npu_nodes.items[n]->id]) f->npu_nodes.items[kept++] = f->npu_nodes.items[n];
    f->npu_nodes.count = kept;
}

static bool is_runtime_float(const hx_value *value) { return hx_has_float_dtype(value) && !hx_is_constant(value); }

static void limit_magnitude(hx_value_limits *limits, double largest) {
    limits->half = (hx_span){fmax(limits->half.lowest, -largest), fmin(limits->half.highest, largest), false};
}

/* Whether the node only copies elements. Its operands are checked or constant, so its result needs no check. */
static bool only_copies(const hx_node *node) { return hx_op_has(node->op, HX_MOVES) || node->op == HX_OP_WHERE; }

/* A sum of exponentials differs widely between inputs of one range, and the search tries few. So it keeps a margin. */
static double operand_limit(const hx_node *node, int operand) {
    const hx_node *sum = hx_made_by(hx_before_layout(node->in[operand]), HX_OP_SUM);
    bool varies = node->op == HX_OP_DIV && operand == 1 && sum && hx_made_by(hx_before_layout(sum->in[0]), HX_OP_EXP);
    return hx_half_limit(node, operand) / (varies ? 2 : 1);
}

/* Limits a node's float operands and results to float16's range, and marks the results in `is_from_npu`, by value
 * id. */
static void limit_npu_node(const hx_node *node, hx_value_limits *limits, bool *is_from_npu) {
    for (int i = 0; i < node->input_count; i++) {
        const hx_value *operand = node->in[i];
        if (!is_runtime_float(operand)) continue;
        double largest = operand_limit(node, i);
        limits[operand->id].is_narrow = true;
        limits[operand->id].shows_nan |= !hx_has_float_dtype(node->out[0]);
        if (!is_from_npu[operand->id] || largest < HX_F16_MAX) limit_magnitude(&limits[operand->id], largest);
    }
    for (int i = 0; i < node->output_count; i++) {
        is_from_npu[node->out[i]->id] = true;
        if (!is_runtime_float(node->out[i])) continue;
        limits[node->out[i]->id].is_narrow = true;
        if (!only_copies(node)) limit_magnitude(&limits[node->out[i]->id], HX_F16_MAX);
    }
}

typedef struct divisor_notes {
    bool feeds_divisor, feeds_where;
} divisor_notes;

/* Sets how small an operand may be, if it is a divisor, a logarithm's operand, or a variance whose root divides. */
static void limit_small_operand(const hx_node *node, int operand, hx_value_limits *limits, divisor_notes *notes) {
    size_t id = node->in[operand]->id, result = node->out[0]->id;
    bool is_divisor = node->op == HX_OP_DIV && operand == 1;
    bool has_pole = is_divisor || node->op == HX_OP_RSQRT || node->op == HX_OP_LOG;
    double least = is_divisor ? LEAST_DIVISOR : LEAST_ROOTED;
    if (has_pole || (node->op == HX_OP_SQRT && notes[result].feeds_divisor))
        limits[id].least_peak = fmax(limits[id].least_peak, least);
    if (has_pole && !notes[result].feeds_where) limits[id].least_each = fmax(limits[id].least_each, least);
    if (node->op == HX_OP_RESHAPE || node->op == HX_OP_PERMUTE || node->op == HX_OP_EXPAND || node->op == HX_OP_ABS)
        limits[id].least_each = fmax(limits[id].least_each, limits[result].least_each);

    bool passes_on = node->op == HX_OP_ADD || node->op == HX_OP_CLAMP || node->op == HX_OP_MAX || only_copies(node);
    notes[id].feeds_divisor |= is_divisor || (notes[result].feeds_divisor && passes_on);
    notes[id].feeds_where |=
        node->op == HX_OP_WHERE || (notes[result].feeds_where && hx_op_has(node->op, HX_POINTWISE | HX_MOVES));
}

static void limit_small_operands(const flattening *f, hx_value_limits *limits, divisor_notes *notes) {
    for (size_t n = f->npu_nodes.count; n-- > 0;) {
        const hx_node *node = f->npu_nodes.items[n];
        for (int i = 0; i < node->input_count && node->output_count; i++)
            if (is_runtime_float(node->in[i])) limit_small_operand(node, i, limits, notes);
    }
}

static bool quantizes(const hx_node *node) {
    return node->op == HX_OP_CAST && node->out[0]->type.quant && !node->in[0]->type.quant &&
           !hx_is_constant(node->in[0]);
}

static hx_span range_of(const hx_quant *quant) {
    int64_t lowest, highest;
    hx_quant_limits(quant, &lowest, &highest);
    double scale = hx_span_of(HX_F32, quant->scales, quant->scale_count).highest;
    return (hx_span){(double)(lowest - quant->zero_point) * scale, (double)(highest - quant->zero_point) * scale,
                     false};
}

/* Whether all very negative numbers in the operand give the same result. HTP saturates a float16 that overflows, and
 * the ops listed here were seen to treat the saturated number as minus infinity. Comparisons do not. */
static bool ignores_low(const hx_node *node, int operand, bool result_ignores_low) {
    double number = 0;
    if (!hx_is_data_operand(node, operand)) return false;
    switch (node->op) {
    case HX_OP_SOFTMAX:
    case HX_OP_SIGMOID:
    case HX_OP_TANH:
    case HX_OP_EXP: return true;
    case HX_OP_ARGMAX: return !node->attr.select.smallest;
    case HX_OP_TOPK: return !node->attr.select.smallest && result_ignores_low;
    case HX_OP_CLAMP: return node->attr.clamp.lowest >= -HX_F16_MAX || result_ignores_low;
    case HX_OP_MUL:
    case HX_OP_DIV:
        if (operand != 0 || !hx_as_scalar(node->in[1], &number)) return false;
        return result_ignores_low && number >= 1.0 / 64 && number <= 64;
    case HX_OP_SUB: return operand == 0 && result_ignores_low;
    case HX_OP_CAST: return hx_dtype_is_float(hx_real_dtype(&node->out[0]->type)) && result_ignores_low;
    case HX_OP_ADD:
    case HX_OP_MAX:
    case HX_OP_AMAX:
    case HX_OP_LOG_SOFTMAX: return result_ignores_low;
    default: return only_copies(node) && result_ignores_low;
    }
}

static bool has_only_constants_beside(const hx_node *node, int operand) {
    for (int i = 0; i < node->input_count; i++)
        if (i != operand && !hx_is_constant(node->in[i])) return false;
    return true;
}

static void note_use(const hx_node *node, int operand, hx_value_limits *limits) {
    const hx_value *result = node->out[0];
    const hx_value_limits *after = &limits[result->id];
    hx_value_limits *own = &limits[node->in[operand]->id];
    bool is_data = hx_is_data_operand(node, operand), gives_bool = result->type.dtype == HX_BOOL;
    own->ignores_low &= ignores_low(node, operand, after->ignores_low);
    own->reaches_narrow |= own->is_narrow || (after->reaches_narrow && !gives_bool);
    own->reaches_index |= !gives_bool && (!is_data || (after->reaches_index && !is_runtime_float(result)));
    own->reaches_real |= is_data && !gives_bool && (after->reaches_real || hx_real_dtype(&result->type) == HX_F32);
    if (!is_data || gives_bool || node->in[operand]->type.quant) return;

    bool moves = hx_op_has(node->op, HX_MOVES) || node->op == HX_OP_CAST;
    bool is_affine = node->op == HX_OP_ADD || node->op == HX_OP_SUB || node->op == HX_OP_MUL || node->op == HX_OP_DIV;
    bool passes_on = moves || ((is_affine || node->op == HX_OP_CLAMP) && has_only_constants_beside(node, operand));
    own->is_quantized_soon |= quantizes(node) || (passes_on && after->is_quantized_soon);
    if (moves)
        own->encoding = hx_span_join(own->encoding, quantizes(node) ? range_of(result->type.quant) : after->encoding);
}

static void find_uses(const hx_graph *graph, hx_value_limits *limits) {
    for (size_t i = 0; i < graph->output_count; i++) limits[graph->outputs[i]->id].ignores_low = false;
    for (size_t i = 0; i < graph->variable_count; i++)
        if (graph->variables[i].update) limits[graph->variables[i].update->id].ignores_low = false;
    for (size_t n = graph->node_count; n-- > 0;)
        for (int i = 0; graph->nodes[n]->output_count && i < graph->nodes[n]->input_count; i++)
            note_use(graph->nodes[n], i, limits);
    for (size_t i = 0; i < graph->value_count; i++)
        if (limits[i].ignores_low) limits[i].half.lowest = limits[i].encoded.lowest = -INFINITY;
}

static void limit_casts(const hx_graph *graph, hx_value_limits *limits) {
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        if (!quantizes(node)) continue;
        hx_value_limits *operand = &limits[node->in[0]->id];
        hx_span range = range_of(node->out[0]->type.quant);
        operand->is_narrow = operand->shows_nan = true;
        operand->encoded = isinf(operand->encoded.highest) ? range : hx_span_join(operand->encoded, range);
    }
}

hx_status hx_find_value_limits(const hx_graph *placed, hx_arena *arena, hx_limited_graph *out, hx_error *error) {
    flattening f = {arena};
    hx_rewriter rewriter = {.node = inline_partition, .user = &f, .verbatim = true, .own_origins = true};
    HX_TRY(hx_rewrite(placed, &rewriter, &out->graph, error));
    size_t count = out->graph->value_count;
    hx_value_limits *limits = out->values = HX_NEW(arena, hx_value_limits, count);
    bool *is_from_npu = HX_NEW(arena, bool, count);
    divisor_notes *notes = HX_NEW(arena, divisor_notes, count);
    bool *is_sign_test = HX_NEW(arena, bool, out->graph->node_count);
    if (!limits || !is_from_npu || !notes || !is_sign_test) return hx_fail_memory(error);
    forget_sign_tests(&f, is_sign_test);
    for (size_t i = 0; i < count; i++)
        limits[i] = (hx_value_limits){UNLIMITED, UNLIMITED, .ignores_low = true, .encoding = HX_EMPTY_SPAN};
    for (size_t i = 0; i < f.npu_nodes.count; i++) limit_npu_node(f.npu_nodes.items[i], limits, is_from_npu);
    for (size_t i = 0; i < f.npu_results.count; i++)
        limits[f.npu_results.items[i]->id].shows_nan |= is_runtime_float(f.npu_results.items[i]);
    limit_small_operands(&f, limits, notes);
    limit_casts(out->graph, limits);
    find_uses(out->graph, limits);
    return HX_OK;
}
