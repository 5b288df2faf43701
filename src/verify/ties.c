#include "verify/ties.h"

#include <string.h>

#include "reference/reference.h"
#include "verify/match.h"

/* If the other computation cannot show an operand, its error is taken to be this many rounding steps. */
#define UNSEEN_ROUNDINGS 8

typedef struct hx_tie_notes {
    bool is_shown;     /* the other computation has this value */
    bool carries_ties; /* it is a decision, or is computed pointwise from one that is not shown */
    bool *is_tied;     /* if it carries ties: which elements are near ties in this call */
    bool was_followed; /* for a decision: the other's result was taken for some element */
    hx_sqnr operands;  /* for a decision: how far the two computations' operands differ */
    hx_tie_summary summary;
} notes;

/* A float operand of a decision, in both computations. */
typedef struct operand {
    const hx_value *value;
    const float *ours, *theirs;
    double slack; /* error to allow beyond the difference that is seen */
} operand;

const hx_value *hx_decided_result(const hx_node *node) {
    if (node->input_count == 0 || !hx_is_float_or_quantized(node->in[0]) || hx_count(node->out[0]) == 0) return NULL;
    switch (node->op) {
    case HX_OP_EQ:
    case HX_OP_LT:
    case HX_OP_LE:
    case HX_OP_FLOOR:
    case HX_OP_ROUND:
    case HX_OP_REM:
    case HX_OP_ATAN2:
    case HX_OP_ARGMAX:
    case HX_OP_NMS: return node->out[0];
    case HX_OP_CAST: return hx_is_float_or_quantized(node->out[0]) ? NULL : node->out[0];
    case HX_OP_TOPK:
    case HX_OP_MAX_POOL: return node->output_count > 1 ? node->out[1] : NULL;
    default: return NULL;
    }
}

/* Whether a reshape or permute made the value. Such a value is looked up by the PyTorch name of its operand. */
static bool only_rearranges(const hx_value *value) {
    return hx_made_by(value, HX_OP_RESHAPE) || hx_made_by(value, HX_OP_PERMUTE);
}

static bool want(hx_ties *ties, const hx_value *value) {
    return ties->notes[value->id].is_shown |= !hx_is_constant(value) && ties->other.want(ties->other.user, value);
}

static void want_operand(hx_ties *ties, const hx_value *value) {
    while (!want(ties, value) && only_rearranges(value)) value = value->producer->in[0];
}

static bool passes_ties_on(const hx_ties *ties, const hx_node *node, int index) {
    const notes *in = &ties->notes[node->in[index]->id];
    return in->carries_ties && !in->is_shown && hx_count(node->in[index]) == hx_count(node->out[0]) &&
           (hx_op_has(node->op, HX_POINTWISE) || node->op == HX_OP_RESHAPE);
}

hx_status hx_ties_init(hx_ties *ties, const hx_graph *graph, hx_other_run other, hx_error *error) {
    *ties = (hx_ties){graph, other, .arena.host = hx_graph_host(graph)};
    ties->notes = HX_NEW(&ties->arena, notes, graph->value_count);
    if (!ties->notes) return hx_fail_memory(error);
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        const hx_value *result = hx_decided_result(node);
        ties->has_decisions |= result != NULL;
        for (int i = 0; result && i < node->input_count; i++)
            if (hx_is_float_or_quantized(node->in[i])) want_operand(ties, node->in[i]);
        for (int i = 0; !result && i < node->input_count; i++)
            if (passes_ties_on(ties, node, i)) result = node->out[0];
        if (!result || node->op == HX_OP_NMS) continue;
        notes *own = &ties->notes[result->id];
        own->carries_ties = true;
        own->is_tied = HX_NEW(&ties->arena, bool, hx_count(result));
        if (!own->is_tied) return hx_fail_memory(error);
        want(ties, result);
    }
    return HX_OK;
}

void hx_ties_free(hx_ties *ties) { hx_arena_free(&ties->arena); }

static hx_status fetch(const hx_ties *ties, const hx_value *value, hx_arena *arena, hx_counterpart *out,
                       hx_error *error) {
    *out = (hx_counterpart){0};
    if (ties->notes[value->id].is_shown) return ties->other.fetch(ties->other.user, value, arena, out, error);
    if (!only_rearranges(value)) return HX_OK;
    const hx_node *node = value->producer;
    HX_TRY(fetch(ties, node->in[0], arena, out, error));
    if (!out->reals || node->op == HX_OP_RESHAPE) return HX_OK;
    out->reals = hx_permute_reals(arena, out->reals, &node->in[0]->type.shape, node->attr.permute.axes);
    return out->reals ? HX_OK : hx_fail_memory(error);
}

/* Adds an operand's error. Huge negative mask values are skipped, since fp16 and integers replace them on purpose. */
static void tally_operand(const operand *x, hx_sqnr *tally) {
    for (size_t i = 0; i < (size_t)hx_count(x->value); i++)
        if (fabsf(x->ours[i]) < HX_F16_MAX) hx_sqnr_add(tally, HX_F32, x->ours + i, x->theirs + i, 1);
}

static hx_status read_operand(const hx_ties *ties, const hx_value *value, const void *data, hx_arena *arena,
                              hx_sqnr *tally, operand *out, hx_error *error) {
    hx_counterpart theirs;
    HX_TRY(fetch(ties, value, arena, &theirs, error));
    double step = fmax(theirs.step, value->type.quant ? value->type.quant->scales[0] : 0);
    *out = (operand){value, hx_reals_of(arena, &value->type, data), theirs.reals, 2 * step};
    if (!out->ours) return hx_fail_memory(error);
    if (!out->theirs) out->theirs = out->ours;
    if (hx_is_constant(value)) return HX_OK;
    hx_sqnr own = {0};
    tally_operand(out, theirs.reals ? tally : &own);
    out->slack += UNSEEN_ROUNDINGS * ties->other.resolution * sqrt(own.signal / (double)hx_count(value));
    return HX_OK;
}

/* How far the other computation's element may be from ours. */
static double uncertainty(const hx_ties *ties, const operand *x, int64_t index) {
    double ours = x->ours[index];
    if (!(fabs(ours) < HX_F16_MAX)) return 0;
    bool is_rounded = x->theirs[index] != ours || hx_f16_to_f32(hx_f32_to_f16((float)ours)) != ours;
    return fabs(x->theirs[index] - ours) + x->slack + (is_rounded ? ties->other.resolution * fabs(ours) : 0);
}

static int64_t broadcast_index(const hx_shape *shape, const int64_t *strides, int64_t position) {
    int64_t index = 0;
    for (int axis = shape->rank; axis-- > 0; position /= shape->dims[axis])
        index += position % shape->dims[axis] * strides[axis];
    return index;
}

static bool is_near_boundary(const hx_node *node, double a, double a_error, double b, double b_error) {
    switch (node->op) {
    case HX_OP_FLOOR: return fabs(a - round(a)) < a_error;
    case HX_OP_ROUND: return fabs(a - floor(a) - 0.5) < a_error;
    case HX_OP_CAST: return fabs(node->out[0]->type.dtype == HX_BOOL ? a : a - round(a)) < a_error;
    case HX_OP_REM: return fabs(remainder(a, b)) < a_error + fabs(a / b) * b_error;
    case HX_OP_ATAN2: return fabs(a) < a_error && b <= b_error;
    default: return fabs(a - b) < a_error + b_error;
    }
}

static void mark_pointwise_ties(const hx_ties *ties, const hx_node *node, const operand *x, const float *theirs,
                                bool *is_tied) {
    const hx_shape *shape = &node->out[0]->type.shape;
    const operand *y = x + node->input_count - 1;
    int64_t x_strides[HX_MAX_RANK], y_strides[HX_MAX_RANK];
    hx_broadcast_strides(&x->value->type.shape, shape, x_strides);
    hx_broadcast_strides(&y->value->type.shape, shape, y_strides);
    for (int64_t i = 0, count = hx_shape_count(shape); i < count; i++) {
        int64_t a = broadcast_index(shape, x_strides, i), b = broadcast_index(shape, y_strides, i);
        double error = uncertainty(ties, x, a);
        is_tied[i] = is_near_boundary(node, x->ours[a], error, y->ours[b], uncertainty(ties, y, b));
        /* Accept the other computation's floor, round or cast only if it is within about 1 of our operand. */
        if (theirs && node->input_count == 1 && node->out[0]->type.dtype != HX_BOOL)
            is_tied[i] &= fabsf(theirs[i] - x->ours[a]) <= 1 + error;
    }
}

/* The sizes of a top-k or argmax: its operand is [outer, length, inner], and its indices are [outer, chosen, inner]. */
typedef struct ranking {
    int64_t length, chosen, inner;
} ranking;

static ranking ranking_of(const hx_node *node, const hx_value *indices) {
    const hx_shape *from = &node->in[0]->type.shape, *to = &indices->type.shape;
    bool pools = node->op == HX_OP_MAX_POOL;
    int first = pools ? 1 : node->attr.select.axis, end = pools ? from->rank - 1 : first + 1;
    return (ranking){hx_shape_span(from, first, end), hx_shape_span(to, first, end),
                     hx_shape_span(from, end, from->rank)};
}

/* Accepts each of the other run's indices that is no repeat, and whose score is close to that of our own choice. */
static hx_status mark_ranking_ties(const hx_ties *ties, const hx_node *node, const operand *x, const void *ours,
                                   const float *theirs, hx_arena *arena, bool *is_tied, hx_error *error) {
    const hx_value *indices = hx_decided_result(node);
    ranking r = ranking_of(node, indices);
    int64_t *used_by = HX_NEW(arena, int64_t, r.length);
    if (!used_by) return hx_fail_memory(error);
    for (int64_t line = 0; line < hx_count(indices) / r.chosen; line++) {
        int64_t from = line / r.inner * r.length * r.inner + line % r.inner;
        int64_t to = line / r.inner * r.chosen * r.inner + line % r.inner;
        /* The k-th largest score can be off by the largest error of any element, since ranks may have changed. */
        double most_error = 0;
        for (int64_t i = 0; i < r.length; i++) most_error = fmax(most_error, uncertainty(ties, x, from + i * r.inner));
        for (int64_t k = 0; k < r.chosen; k++) {
            float index = theirs[to + k * r.inner];
            bool is_valid = index >= 0 && index < (float)r.length;
            int64_t their = is_valid ? (int64_t)index : 0;
            int64_t our = (int64_t)hx_load_real(indices->type.dtype, ours, (size_t)(to + k * r.inner));
            float a = x->ours[from + our * r.inner], b = x->ours[from + their * r.inner];
            is_valid &= node->op != HX_OP_TOPK || used_by[their] != line + 1;
            used_by[their] = line + 1;
            is_tied[to + k * r.inner] = is_valid && (a == b || fabsf(a - b) <= 2 * most_error);
        }
    }
    return HX_OK;
}

/* NMS has near ties in both its order and its overlaps. So it is simply run again on the other's boxes and scores. */
static hx_status redo_suppression(const hx_node *node, const operand *x, const void *const *in, void *const *out,
                                  hx_arena *arena, hx_error *error) {
    void *scratch = hx_arena_alloc(arena, hx_reference_scratch_bytes(node), 1);
    if (!scratch) return hx_fail_memory(error);
    if (x[0].value->type.dtype != HX_F32 || x[1].value->type.dtype != HX_F32) return HX_OK;
    return hx_reference_node(node, (const void *[]){x[0].theirs, x[1].theirs, in[2]}, out, scratch, error);
}

static hx_status mark_ties(hx_ties *ties, const hx_node *node, const void *const *in, void *const *out,
                           const float *theirs, hx_arena *arena, hx_error *error) {
    const hx_value *result = hx_decided_result(node);
    notes *own = &ties->notes[result->id];
    operand x[2] = {0};
    for (int i = 0; i < HX_MIN(node->input_count, 2); i++)
        HX_TRY(read_operand(ties, node->in[i], in[i], arena, &own->operands, &x[i], error));
    if (node->op == HX_OP_NMS) {
        own->was_followed = true;
        own->summary.is_partial = x[0].theirs == x[0].ours || x[1].theirs == x[1].ours;
        return redo_suppression(node, x, in, out, arena, error);
    }
    if (hx_op_has(node->op, HX_POINTWISE)) {
        mark_pointwise_ties(ties, node, x, theirs, own->is_tied);
        return HX_OK;
    }
    own->summary.is_partial = !theirs;
    return theirs ? mark_ranking_ties(ties, node, x, out[result->result], theirs, arena, own->is_tied, error) : HX_OK;
}

static void take_tied_elements(const hx_value *value, notes *own, const float *theirs, float *ours, void *data) {
    for (size_t i = 0; i < (size_t)hx_count(value); i++) {
        if (!own->is_tied[i] || ours[i] == theirs[i]) continue;
        own->was_followed = true;
        ours[i] = theirs[i];
        if (!value->type.quant)
            hx_convert(value->type.dtype, (char *)data + i * hx_dtype_size(value->type.dtype), HX_F32, theirs + i, 1);
    }
    if (value->type.quant) hx_quantize_data(&value->type, ours, data);
}

static hx_status follow(hx_ties *ties, const hx_node *node, const hx_value *result, const void *const *in,
                        void *const *out, hx_arena *arena, hx_error *error) {
    notes *own = &ties->notes[result->id];
    hx_counterpart theirs = {0};
    if (own->is_shown) HX_TRY(fetch(ties, result, arena, &theirs, error));
    if (own->is_tied) memset(own->is_tied, 0, (size_t)hx_count(result));
    if (hx_decided_result(node)) HX_TRY(mark_ties(ties, node, in, out, theirs.reals, arena, error));
    for (int i = 0; own->is_tied && i < node->input_count; i++) {
        if (!passes_ties_on(ties, node, i)) continue;
        notes *from = &ties->notes[node->in[i]->id];
        for (int64_t k = 0; k < hx_count(result); k++) {
            own->is_tied[k] |= from->is_tied[k];
            from->was_followed |= from->is_tied[k];
        }
    }
    if (!own->is_tied || !theirs.reals) return HX_OK;
    float *ours = hx_reals_of(arena, &result->type, out[result->result]);
    if (!ours) return hx_fail_memory(error);
    take_tied_elements(result, own, theirs.reals, ours, out[result->result]);
    return HX_OK;
}

hx_status hx_follow_ties(void *user, const hx_node *node, const void *const *in, void *const *out, hx_error *error) {
    hx_ties *ties = user;
    const hx_value *result = hx_decided_result(node);
    if (!result && node->output_count > 0 && ties->notes[node->out[0]->id].carries_ties) result = node->out[0];
    if (!result) return HX_OK;
    hx_arena arena = {.host = ties->arena.host};
    hx_status status = follow(ties, node, result, in, out, &arena, error);
    hx_arena_free(&arena);
    return status;
}

void hx_ties_summarize(hx_ties *ties, hx_tie_summary *out_summaries) {
    const hx_graph *graph = ties->graph;
    for (size_t id = 0; id < graph->value_count; id++) {
        const hx_node *node = graph->values[id]->producer;
        notes *own = &ties->notes[id];
        own->summary.operand_db = own->was_followed ? hx_sqnr_db(&own->operands) : HX_EXACT_DB;
        for (int i = 0; node && i < node->input_count; i++) {
            const notes *in = &ties->notes[node->in[i]->id];
            own->summary.operand_db = fmin(own->summary.operand_db, in->summary.operand_db);
            bool loses_ties = in->carries_ties && !in->is_shown && !passes_ties_on(ties, node, i);
            own->summary.is_partial |= in->summary.is_partial || loses_ties;
        }
    }
    for (size_t i = 0; i < graph->output_count; i++) out_summaries[i] = ties->notes[graph->outputs[i]->id].summary;
}
