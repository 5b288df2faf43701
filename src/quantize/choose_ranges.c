/* Chooses the range of each tensor's 8-bit encoding. Clipping rare outliers needs histograms, and so a second pass. */
#include <string.h>

#include "quantize/quantizer.h"

/* How much more a clipping error costs than a rounding error. Rounding errors average out in the next layer, while
 * clipping errors all point one way and hit the strongest features. Before a norm the two cost the same, since clipping
 * mostly shrinks the row and the norm undoes that. Both numbers were tuned on bench/quantization. */
#define CLIPPING_COST 8
#define CLIPPING_COST_BEFORE_NORM 1

typedef struct survey {
    const hx_quantizer *q;
    hx_histogram *(*histograms)[HX_SCALING_COUNT]; /* by value id; NULL for a value that is never clipped */
    bool *observed, *feeds_norm, *keeps_peaks;
    float *row; /* scratch memory for one equalized row */
} survey;

/* Walks back through the ops that keep their operand's encoding, to the value that determines `value`'s encoding. */
static const hx_value *encoding_source(const hx_value *value) {
    while (value->producer && hx_rule_for(value->producer) == HX_RULE_KEEPS && !hx_is_constant(value->producer->in[0]))
        value = value->producer->in[0];
    return value;
}

/* Whether the node's operands must not be clipped. That holds for scores and for graph outputs, where the largest
 * numbers matter most, and for whatever only moves or masks them. */
static bool passes_peaks(const survey *s, const hx_node *node) {
    switch (node->op) {
    case HX_OP_SOFTMAX:
    case HX_OP_LOG_SOFTMAX:
    case HX_OP_ARGMAX:
    case HX_OP_TOPK: return true;
    case HX_OP_ADD:
    case HX_OP_WHERE: return isfinite(hx_notes(s->q, node->out[0])->limits.lowest) && s->keeps_peaks[node->out[0]->id];
    default: return hx_op_has(node->op, HX_MOVES) && s->keeps_peaks[node->out[0]->id];
    }
}

static void classify_values(survey *s) {
    const hx_graph *graph = s->q->graph;
    for (size_t i = 0; i < graph->value_count; i++) s->keeps_peaks[i] = s->q->values[i].is_result;
    for (size_t i = graph->node_count; i-- > 0;) {
        const hx_node *node = graph->nodes[i];
        if (node->op == HX_OP_OPAQUE) continue;
        bool normalizes = node->op == HX_OP_LAYER_NORM || node->op == HX_OP_RMS_NORM;
        bool passes_rows = (node->op == HX_OP_ADD || node->op == HX_OP_RESHAPE) && s->feeds_norm[node->out[0]->id];
        for (int j = 0; j < node->input_count; j++) {
            s->feeds_norm[node->in[j]->id] |= normalizes || passes_rows;
            s->keeps_peaks[node->in[j]->id] |= passes_peaks(s, node);
        }
    }
}

static bool start_histograms(survey *s, hx_arena *arena, const hx_value *value) {
    const hx_value_notes *notes = hx_notes(s->q, value);
    if (!notes->channels.count || s->keeps_peaks[value->id] || value->role == HX_STATE) return true;
    for (int scaling = 0; scaling < (notes->factors ? HX_SCALING_COUNT : 1); scaling++) {
        if (hx_range_span(notes->ranges[scaling]) < 1e-20f || hx_holds_mask(notes->ranges[scaling])) continue;
        hx_histogram *histogram = HX_NEW(arena, hx_histogram, 1);
        if (!histogram) return false;
        histogram->range = notes->ranges[scaling];
        histogram->clipping_cost = s->feeds_norm[value->id] ? CLIPPING_COST_BEFORE_NORM : CLIPPING_COST;
        s->histograms[value->id][scaling] = histogram;
        s->observed[value->id] = true;
    }
    return true;
}

static float energy_of(const float *row, size_t length) { return hx_energy_of(row, length) + 1e-20f; }

/* The geometric mean of the rows' sums of squares. Unlike the plain mean, a few huge rows hardly change it. */
static double typical_energy(const float *data, size_t total, size_t length) {
    double sum = 0;
    for (size_t start = 0; start < total; start += length) sum += log(energy_of(data + start, length));
    return exp(sum * (double)length / (double)total);
}

static hx_status observe_histograms(void *user, const hx_value *value, const void *data, hx_error *error) {
    (void)error;
    const survey *s = user;
    const hx_value_notes *notes = hx_notes(s->q, value);
    hx_histogram *plain = s->histograms[value->id][HX_PLAIN], *equalized = s->histograms[value->id][HX_EQUALIZED];
    bool weighs_rows = s->feeds_norm[value->id] && s->q->options.range_method == HX_RANGE_MSE;
    size_t total = (size_t)hx_count(value), length = weighs_rows || equalized ? (size_t)notes->channels.count : total;
    double typical = weighs_rows ? typical_energy(data, total, length) : 0;
    for (const float *row = data; row < (const float *)data + total; row += length) {
        /* A norm divides each row, and so its errors, by the row's size. Errors in huge rows therefore get a low
         * weight. Small rows get only the weight of a typical row, since a residual may be added before the norm. */
        double weight = weighs_rows ? 1 / fmax(energy_of(row, length), typical) : 1;
        if (plain) hx_histogram_add(plain, row, length, weight);
        if (!equalized) continue;
#pragma omp simd
        for (size_t c = 0; c < length; c++) s->row[c] = row[c] / notes->factors[c];
        hx_histogram_add(equalized, s->row, length, weight);
    }
    return HX_OK;
}

static hx_status clip_outliers(hx_quantizer *q, hx_arena *arena, hx_error *error) {
    const hx_graph *graph = q->graph;
    size_t count = graph->value_count;
    int64_t widest = 0;
    for (size_t i = 0; i < count; i++) widest = HX_MAX(widest, q->values[i].channels.count);
    survey s = {
        .q = q,
        .histograms = hx_arena_alloc(arena, count, sizeof *s.histograms),
        .observed = HX_NEW(arena, bool, count),
        .feeds_norm = HX_NEW(arena, bool, count),
        .keeps_peaks = HX_NEW(arena, bool, count),
        .row = HX_NEW(arena, float, (size_t)widest),
    };
    if (!s.histograms || !s.observed || !s.feeds_norm || !s.keeps_peaks || !s.row) return hx_fail_memory(error);
    classify_values(&s);
    for (size_t i = 0; i < count; i++)
        if (!start_histograms(&s, arena, graph->values[i])) return hx_fail_memory(error);
    HX_TRY(hx_replay(q, "choosing ranges", s.observed, observe_histograms, &s, error));
    for (size_t i = 0; i < count; i++)
        for (int scaling = 0; scaling < HX_SCALING_COUNT; scaling++)
            if (s.histograms[i][scaling])
                q->values[i].ranges[scaling] = hx_histogram_choose(s.histograms[i][scaling], q->options.range_method);
    return HX_OK;
}

static bool has_8_bit_activations(const hx_quantizer *q) {
    for (size_t i = 0; i < q->graph->node_count; i++)
        if (hx_activation_bits(q->plan[i]) == 8) return true;
    return false;
}

hx_status hx_choose_ranges(hx_quantizer *q, hx_error *error) {
    const hx_graph *graph = q->graph;
    for (size_t i = 0; i < graph->value_count; i++)
        for (int scaling = 0; scaling < HX_SCALING_COUNT; scaling++)
            q->values[i].ranges[scaling] = hx_full_range(q, graph->values[i], scaling);
    /* State is read in the encoding in which it is written, so elements that a run does not change never drift. */
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_variable *state = &graph->variables[i];
        const hx_value *source = state->update ? encoding_source(state->update) : NULL;
        if (source && source->producer && hx_notes(q, source)->channels.count)
            hx_notes(q, state->value)->encoded_as = source;
    }
    if (q->options.range_method == HX_RANGE_MINMAX || !has_8_bit_activations(q)) return HX_OK;
    hx_arena arena = {.host = q->arena.host};
    hx_status status = clip_outliers(q, &arena, error);
    hx_arena_free(&arena);
    return status;
}

/* The range that one method's calibration saw in the state tensor of this name, both as read and as written. */
static hx_range state_seen(const hx_quantizer *q, const char *name) {
    hx_range seen = HX_EMPTY_RANGE;
    for (size_t i = 0; i < q->graph->variable_count; i++) {
        const hx_variable *state = &q->graph->variables[i];
        if (strcmp(state->value->name, name) != 0) continue;
        seen = hx_notes(q, state->value)->seen;
        if (state->update) seen = hx_range_union(seen, hx_notes(q, state->update)->seen);
    }
    return seen;
}

static void widen(hx_quantizer *q, const hx_value *value, hx_range range) {
    hx_value_notes *notes = hx_notes(q, value);
    notes->seen = hx_range_union(notes->seen, range);
    notes->ranges[HX_PLAIN] = notes->ranges[HX_EQUALIZED] = hx_full_range(q, value, HX_PLAIN);
}

void hx_share_state_ranges(hx_quantizer *methods, size_t count) {
    for (hx_quantizer *q = methods; q < methods + count; q++) {
        for (size_t i = 0; i < q->graph->variable_count; i++) {
            const hx_value *state = q->graph->variables[i].value, *twin = hx_notes(q, state)->encoded_as;
            hx_range seen = HX_EMPTY_RANGE;
            for (size_t other = 0; other < count; other++)
                seen = hx_range_union(seen, state_seen(&methods[other], state->name));
            widen(q, state, seen);
            if (twin) widen(q, twin, seen);
        }
    }
}
