/* Evens out the ranges of a tensor's channels, so that one wide channel does not take the others' precision.
 *
 * Tensors linked by ops that commute with scaling a channel (sums, ReLU, pooling, most movement) form a group, which
 * is stored divided by one factor for each channel. The layers, norms and embeddings that produce it divide their
 * weights, and the layers that read it multiply theirs; other readers get it restored by a MUL. Between convolutions
 * this is cross-layer equalization, and after a norm it is outlier smoothing. It also scales a residual stream.
 *
 * Each factor is a power of its channel's share of the range. A model of the rounding noise picks the exponent. */
#include <string.h>

#include "quantize/quantizer.h"
#include "quantize/weights.h"

/* Factors are whole multiples of 1/255, which the restoring MUL's 8-bit constant holds exactly. */
#define FACTOR_STEPS 255
/* Factors fit the calibration data better than any other, so on it they must halve the noise. */
#define LEAST_GAIN 2
/* A restoring MUL costs time, so it must remove noise of this relative power (47 dB) to be worth having. */
#define RESTORE_PENALTY 2e-5

typedef struct group {
    HX_LIST(const hx_value *) members; /* the observed ones */
    HX_LIST(const hx_node *) readers;  /* the layers that absorb the factors */
    HX_LIST(const hx_node *) joins;    /* concatenations of channels that produce it */
    int restores;
    bool is_fixed;
    bool spans_methods;          /* another method has one of its weights */
    const float *const *earlier; /* the factors that such a method chose */
} group;

/* A group while its factors are chosen. All arrays are by channel. */
typedef struct choice {
    const hx_quantizer *q;
    const group *group;
    int64_t channels;
    float *shares;      /* of the widest channel's range */
    double *importance; /* how much an error in the channel disturbs the readers */
} choice;

static bool is_last_axis(const hx_node *node, int axis) { return axis == hx_rank(node->in[0]) - 1; }

static bool op_commutes(const hx_node *node) {
    int last = hx_rank(node->in[0]) - 1;
    switch (node->op) {
    case HX_OP_ADD:
    case HX_OP_SUB:
    case HX_OP_MIN:
    case HX_OP_MAX:
    case HX_OP_RESHAPE:
    case HX_OP_EXPAND:
    case HX_OP_MAX_POOL:
    case HX_OP_AVG_POOL:
    case HX_OP_RESIZE: return true;
    /* ReLU6 too: a channel that reaches 6 has the full share, and so a factor of 1. */
    case HX_OP_CLAMP: return node->attr.clamp.lowest == 0;
    case HX_OP_PERMUTE: return node->attr.permute.axes[last] == last;
    case HX_OP_SLICE: return node->attr.slice.step[last] == 1;
    case HX_OP_PAD: return hx_rule_for(node) == HX_RULE_KEEPS;
    case HX_OP_CONCAT: return !is_last_axis(node, node->attr.axis);
    case HX_OP_GATHER: return !is_last_axis(node, node->attr.index.axis);
    case HX_OP_SUM:
    case HX_OP_MEAN: return !(node->attr.reduce.axes >> last & 1);
    default: return false;
    }
}

/* Whether dividing a channel of all the float operands divides that channel of the result. */
static bool commutes(const hx_node *node) {
    if (!hx_is_float(node->out[0]) || hx_channel_count(node->out[0]) < 2) return false;
    for (int i = 0; i < node->input_count; i++)
        if (hx_is_float(node->in[i]) && hx_channel_count(node->in[i]) != hx_channel_count(node->out[0])) return false;
    return op_commutes(node);
}

static bool has_own_weight(const hx_quantizer *q, const hx_node *node) {
    return hx_is_weighted(node) && !hx_weight_is_shared(q, node);
}

hx_scaling hx_operand_scaling(const hx_quantizer *q, const hx_node *node, int operand) {
    if (commutes(node)) return hx_notes(q, node->out[0])->factors ? HX_EQUALIZED : HX_PLAIN;
    if (operand == 0 && hx_notes(q, node->in[0])->factors && has_own_weight(q, node)) return HX_EQUALIZED;
    return HX_PLAIN;
}

static size_t find_root(size_t *parents, size_t id) {
    while (parents[id] != id) id = parents[id] = parents[parents[id]];
    return id;
}

static void link_values(const hx_quantizer *q, size_t *parents) {
    for (size_t i = 0; i < q->graph->value_count; i++) parents[i] = i;
    for (size_t i = 0; i < q->graph->node_count; i++) {
        const hx_node *node = q->graph->nodes[i];
        if (!commutes(node)) continue;
        for (int j = 0; j < node->input_count; j++)
            if (hx_is_float(node->in[j]) && !hx_is_constant(node->in[j]))
                parents[find_root(parents, node->in[j]->id)] = find_root(parents, node->out[0]->id);
    }
}

static bool joins_channels(const hx_node *node) {
    return node->op == HX_OP_CONCAT && is_last_axis(node, node->attr.axis);
}

static bool can_be_divided(const hx_quantizer *q, const hx_value *value) {
    const hx_node *node = value->producer;
    if (!node || hx_notes(q, value)->is_result || q->nodes[node->id].float_reason) return false;
    if (hx_is_norm(node)) return hx_is_constant(node->in[1]);
    return commutes(node) || joins_channels(node) || has_own_weight(q, node);
}

static bool collect_groups(hx_quantizer *q, size_t *parents, group *groups) {
    const hx_graph *graph = q->graph;
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        const hx_value_notes *notes = &q->values[i];
        group *g = &groups[find_root(parents, i)];
        g->is_fixed |= !can_be_divided(q, value) || hx_channel_count(value) < 2;
        if (!notes->channels.count) continue;
        g->is_fixed |= hx_holds_mask(notes->seen);
        if (!HX_PUSH(&q->arena, &g->members, value)) return false;
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        if (commutes(node)) continue;
        if (joins_channels(node) && !HX_PUSH(&q->arena, &groups[find_root(parents, node->out[0]->id)].joins, node))
            return false;
        for (int j = 0; j < node->input_count; j++) {
            group *g = &groups[find_root(parents, node->in[j]->id)];
            if (j > 0 || !has_own_weight(q, node)) {
                g->restores++;
                /* Only a norm gains by it: any other reader would see the same coarse steps as before. */
                g->is_fixed |= !hx_is_norm(node);
            } else if (!HX_PUSH(&q->arena, &g->readers, node)) {
                return false;
            }
        }
    }
    return true;
}

static void follow_other_methods(const hx_quantizer *q, size_t *parents, group *groups) {
    for (size_t i = 0; i < q->graph->node_count; i++) {
        const hx_node *node = q->graph->nodes[i];
        if (!hx_weight_spans_methods(q, node) || !has_own_weight(q, node)) continue;
        group *in = &groups[find_root(parents, node->in[0]->id)], *out = &groups[find_root(parents, node->out[0]->id)];
        in->spans_methods = out->spans_methods = true;
        const hx_weight_factors *earlier = hx_earlier_factors(q, node);
        if (!earlier) continue;
        in->earlier = &earlier->in;
        out->earlier = &earlier->out;
    }
}

/* Whether any factors would compute the same, and not only those that suit this method's ranges and concatenations. */
static bool takes_any_factors(const group *g) {
    for (size_t i = 0; i < g->members.count; i++) {
        const hx_node *clamp = hx_made_by(g->members.items[i], HX_OP_CLAMP);
        if (clamp && isfinite(clamp->attr.clamp.highest)) return false;
    }
    return g->joins.count == 0;
}

/* Each tensor has an equal say, or with `by_size` the largest has most, which suits a stream that grows outliers. */
static void measure_shares(choice *c, bool by_size) {
    float largest = 0;
    for (size_t i = 0; i < c->group->members.count && by_size; i++)
        largest = fmaxf(largest, hx_range_peak(hx_notes(c->q, c->group->members.items[i])->seen));
    for (int64_t k = 0; k < c->channels; k++) c->shares[k] = 0;
    for (size_t i = 0; i < c->group->members.count; i++) {
        const hx_value *member = c->group->members.items[i];
        const hx_value_notes *notes = hx_notes(c->q, member);
        const hx_node *clamp = hx_made_by(member, HX_OP_CLAMP);
        float peak = fmaxf(hx_range_peak(notes->seen), clamp && isfinite(clamp->attr.clamp.highest) ? 0 : largest);
        for (int64_t k = 0; k < c->channels && peak > 0; k++) {
            hx_range channel = {notes->channels.lowest[k], notes->channels.highest[k]};
            c->shares[k] = fmaxf(c->shares[k], hx_range_peak(channel) / peak);
        }
    }
    /* A part of a concatenation is divided as a whole. */
    for (size_t i = 0; i < c->group->joins.count; i++) {
        const hx_node *join = c->group->joins.items[i];
        float *part = c->shares;
        for (int j = 0; j < join->input_count; j++) {
            size_t count = (size_t)hx_channel_count(join->in[j]);
            float widest = hx_range_of(part, count).highest;
            for (size_t k = 0; k < count; k++) *part++ = widest;
        }
    }
}

static void measure_importance(choice *c) {
    for (int64_t k = 0; k < c->channels; k++) c->importance[k] = (double)c->group->restores / (double)c->channels;
    for (size_t i = 0; i < c->group->readers.count; i++) {
        hx_weight_matrix w = hx_weight_matrix_of(c->group->readers.items[i]);
        double total = 0;
        for (int64_t k = 0; k < w.rows * w.columns; k++) total += w.data[k] * w.data[k];
        double unit = total > 0 ? 1 / total : 0;
        for (int64_t run = 0; run < w.rows * w.taps; run++) {
            const float *weights = w.data + run * w.inputs;
            double *importance = c->importance + hx_first_input(&w, run / w.taps);
            for (int64_t k = 0; k < w.inputs; k++) importance[k] += weights[k] * weights[k] * unit;
        }
    }
}

static double mean_square(const hx_channel_statistics *channels, int64_t k) {
    return channels->square_sum[k] / channels->rows;
}

/* The signal is taken from the mean amplitude, so that a few huge channels cannot hide the loss of all the others. */
static double activation_noise(const choice *c, const hx_value *member, const float *factors) {
    const hx_channel_statistics *channels = &hx_notes(c->q, member)->channels;
    hx_range range = {0, 0};
    double gain = 0, amplitude = 0;
    for (int64_t k = 0; k < c->channels; k++) {
        range = hx_range_union(range, (hx_range){channels->lowest[k] / factors[k], channels->highest[k] / factors[k]});
        gain += c->importance[k] * factors[k] * factors[k];
        amplitude += sqrt(c->importance[k] * mean_square(channels, k));
    }
    if (amplitude == 0) return 0;
    double noise = hx_rounding_noise(hx_range_span(range), c->q->options.precision == HX_PRECISION_W8A8 ? 8 : 16);
    return noise * gain * (double)c->channels / (amplitude * amplitude);
}

static double weight_noise(const choice *c, const hx_node *reader, const float *factors, float *scratch) {
    const hx_channel_statistics *channels = &hx_notes(c->q, reader->in[0])->channels;
    float *power = scratch, *stored_power = scratch + c->channels;
    for (int64_t k = 0; k < c->channels; k++) {
        power[k] = (float)mean_square(channels, k);
        stored_power[k] = power[k] / (factors[k] * factors[k]);
    }
    hx_weight_matrix w = hx_weight_matrix_of(reader);
    double noise = 0, signal = 0;
    for (int64_t row = 0; row < w.rows; row++) {
        int64_t first = hx_first_input(&w, row);
        float peak = 0, row_signal = 0, gain = 0;
        for (int64_t tap = 0; tap < w.taps; tap++) {
            const float *weights = w.data + (row * w.taps + tap) * w.inputs;
#pragma omp simd reduction(max : peak) reduction(+ : row_signal, gain)
            for (int64_t k = 0; k < w.inputs; k++) {
                float size = fabsf(weights[k]) * factors[first + k];
                peak = size > peak ? size : peak;
                row_signal += weights[k] * weights[k] * power[first + k];
                gain += stored_power[first + k];
            }
        }
        if (w.columns > 1) noise += hx_rounding_noise(2 * peak, hx_weight_bits(c->q->plan[reader->id])) * gain;
        signal += row_signal;
    }
    return signal > 0 ? noise / signal : 0;
}

static double group_noise(const choice *c, const float *factors, float *scratch) {
    double noise = 0;
    for (size_t i = 0; i < c->group->members.count; i++) {
        const hx_value *member = c->group->members.items[i];
        bool is_rounded = hx_rule_for(member->producer) != HX_RULE_KEEPS || hx_is_constant(member->producer->in[0]);
        if (is_rounded) noise += activation_noise(c, member, factors);
    }
    for (size_t i = 0; i < c->group->readers.count; i++)
        noise += weight_noise(c, c->group->readers.items[i], factors, scratch);
    return noise;
}

/* A channel that calibration only saw as zero gives no hint of its size, and keeps its scale. */
static void set_factors(const choice *c, float exponent, float *factors) {
    for (int64_t k = 0; k < c->channels; k++)
        factors[k] = c->shares[k] > 0 ? ceilf(powf(c->shares[k], exponent) * FACTOR_STEPS) / FACTOR_STEPS : 1;
}

/* Sets *out_factors, which origins keep, only if equalizing pays. False when out of memory. */
static bool choose_factors(hx_quantizer *q, const group *g, const float **out_factors) {
    size_t channels = (size_t)hx_channel_count(g->members.items[0]);
    choice c = {q, g, (int64_t)channels, HX_NEW(&q->arena, float, channels), HX_NEW(&q->arena, double, channels)};
    float *best = HX_NEW(&q->graph->ir->arena, float, channels), *factors = HX_NEW(&q->arena, float, 3 * channels);
    if (!c.shares || !c.importance || !best || !factors) return false;
    measure_importance(&c);
    set_factors(&c, 0, factors);
    double least = group_noise(&c, factors, factors + channels);
    /* An exponent below 1 leaves a narrow channel room for numbers that calibration did not see. */
    int most_quarters = g->joins.count ? 4 : 3;
    for (int by_size = 0; by_size <= (g->members.count > 1); by_size++) {
        measure_shares(&c, by_size);
        for (int quarters = 1; quarters <= most_quarters; quarters++) {
            set_factors(&c, (float)quarters / 4, factors);
            double noise = group_noise(&c, factors, factors + channels);
            noise = LEAST_GAIN * noise + RESTORE_PENALTY * g->restores;
            if (!(noise < least)) continue;
            least = noise;
            *out_factors = memcpy(best, factors, channels * sizeof *best);
        }
    }
    return true;
}

hx_status hx_equalize(hx_quantizer *q, hx_error *error) {
    size_t count = q->graph->value_count;
    size_t *parents = HX_NEW(&q->arena, size_t, count);
    group *groups = HX_NEW(&q->arena, group, count);
    if (!parents || !groups) return hx_fail_memory(error);
    link_values(q, parents);
    if (!collect_groups(q, parents, groups)) return hx_fail_memory(error);
    follow_other_methods(q, parents, groups);
    for (size_t i = 0; i < count; i++) {
        const group *g = &groups[i];
        /* Two concatenations may cut the channels at different places. */
        if (g->is_fixed || !g->members.count || g->joins.count > 1) continue;
        if (g->spans_methods && !takes_any_factors(g)) continue;
        if (g->earlier)
            q->values[i].factors = *g->earlier;
        else if (!choose_factors(q, g, &q->values[i].factors))
            return hx_fail_memory(error);
    }
    for (size_t i = 0; i < count; i++) q->values[i].factors = q->values[find_root(parents, i)].factors;
    return HX_OK;
}
