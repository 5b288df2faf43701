/* Evens out the ranges of a tensor's channels, so that one wide channel does not force a coarse scale on the others.
 *
 * Tensors that are linked by ops which commute with scaling a channel (sums, ReLU, pooling, most data movement) form a
 * group. The whole group is stored divided by one factor for each channel. The layers, norms and embeddings that
 * produce the group divide their weights by the factors, and the layers that read it multiply their weights. Any other
 * reader gets the real values back from a MUL. Between convolutions this is known as cross-layer equalization, and
 * after a norm as outlier smoothing. It works on a residual stream too.
 *
 * A channel's share is its peak divided by the widest channel's peak. Its factor is that share raised to an exponent,
 * which a model of the rounding noise picks. At w8a16 the factors are then adjusted for the sake of the readers'
 * weights: see level_columns.c. */
#include <string.h>

#include "ir/constant.h"
#include "quantize/level_columns.h"
#include "quantize/sets.h"
#include "quantize/weights.h"

/* Factors are multiples of 1/255, so that the MUL which undoes them can hold them exactly in an 8-bit constant. */
#define FACTOR_STEPS 255
/* Factors are fitted to the calibration data and will do worse on other data, so they must at least halve the noise. */
#define LEAST_GAIN 2
/* A MUL that undoes the factors costs time. Each must remove at least this much relative noise power (-47 dB). */
#define RESTORE_PENALTY 2e-5
/* Levelled factors are fitted mostly to the weights, which do not change, so a smaller gain will do. */
#define LEAST_LEVELLING_GAIN 1.1

typedef struct group {
    HX_LIST(const hx_value *) members; /* the group's tensors that calibration observed */
    HX_LIST(const hx_node *) readers;  /* the layers that absorb the factors */
    HX_LIST(const hx_node *) joins;    /* the concatenations along the channel axis that produce a member */
    int restores;
    bool is_fixed;
    bool spans_methods;          /* another method uses a weight that produces or reads the group */
    const float *const *earlier; /* the factors that the other method chose, if it has chosen already */
} group;

/* Working state for choosing one group's factors. The arrays have an entry for each channel. */
typedef struct choice {
    const hx_quantizer *q;
    const group *group;
    int64_t channels;
    float *shares;      /* the channel's peak, divided by the widest channel's */
    double *importance; /* how much an error in the channel disturbs the readers */
    float *weights;     /* scratch memory for one weight of each channel */
    float extra_room;   /* as in hx_value_notes */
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
    /* This covers ReLU6 as well as ReLU: a channel that reaches 6 is the widest, so its factor is 1. */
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

/* Whether dividing one channel of every float operand by a factor divides that channel of the result by it too. */
static bool commutes(const hx_node *node) {
    if (!hx_is_float32(node->out[0]) || hx_channel_count(node->out[0]) < 2) return false;
    for (int i = 0; i < node->input_count; i++)
        if (hx_is_float32(node->in[i]) && hx_channel_count(node->in[i]) != hx_channel_count(node->out[0])) return false;
    return op_commutes(node);
}

hx_scaling hx_operand_scaling(const hx_quantizer *q, const hx_node *node, int operand) {
    if (commutes(node)) return hx_notes(q, node->out[0])->factors ? HX_EQUALIZED : HX_PLAIN;
    if (operand == 0 && hx_notes(q, node->in[0])->factors && hx_has_own_weight(q, node)) return HX_EQUALIZED;
    return HX_PLAIN;
}

const float *hx_input_factors(const hx_quantizer *q, const hx_node *layer) {
    return hx_operand_scaling(q, layer, 0) == HX_EQUALIZED ? hx_notes(q, layer->in[0])->factors : NULL;
}

static void link_values(const hx_quantizer *q, size_t *parents) {
    for (size_t i = 0; i < q->graph->value_count; i++) parents[i] = i;
    for (size_t i = 0; i < q->graph->node_count; i++) {
        const hx_node *node = q->graph->nodes[i];
        if (!commutes(node)) continue;
        for (int j = 0; j < node->input_count; j++)
            if (hx_is_float32(node->in[j]) && !hx_is_constant(node->in[j]))
                hx_join_sets(parents, node->in[j]->id, node->out[0]->id);
    }
}

static bool joins_channels(const hx_node *node) {
    return node->op == HX_OP_CONCAT && is_last_axis(node, node->attr.axis);
}

static bool has_upper_clamp(const hx_value *value) {
    const hx_node *clamp = hx_made_by(value, HX_OP_CLAMP);
    return clamp && isfinite(clamp->attr.clamp.highest);
}

static bool can_be_divided(const hx_quantizer *q, const hx_value *value) {
    const hx_node *node = value->producer;
    if (!node || hx_notes(q, value)->is_result || q->nodes[node->id].float_reason) return false;
    if (q->nodes[node->id].needs_16_bits) return false; /* its range is wider than its channels' statistics */
    if (hx_op_is_norm(node->op)) return hx_is_constant(node->in[1]);
    return commutes(node) || joins_channels(node) || hx_has_own_weight(q, node);
}

static bool collect_groups(hx_quantizer *q, size_t *parents, group *groups) {
    const hx_graph *graph = q->graph;
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        const hx_value_notes *notes = &q->values[i];
        group *g = &groups[hx_find_root(parents, i)];
        g->is_fixed |= !can_be_divided(q, value) || hx_channel_count(value) < 2;
        if (!notes->channels.count) continue;
        g->is_fixed |= hx_holds_mask(notes->seen);
        if (!HX_PUSH(&q->arena, &g->members, value)) return false;
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        if (commutes(node)) continue;
        if (joins_channels(node) && !HX_PUSH(&q->arena, &groups[hx_find_root(parents, node->out[0]->id)].joins, node))
            return false;
        for (int j = 0; j < node->input_count; j++) {
            group *g = &groups[hx_find_root(parents, node->in[j]->id)];
            if (j > 0 || !hx_has_own_weight(q, node)) {
                g->restores++;
                /* Undoing the factors is worthwhile only for a norm. Any other reader would get the same coarse steps
                 * as without equalizing. */
                g->is_fixed |= !hx_op_is_norm(node->op);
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
        const hx_stored_weight *stored = q->nodes[i].stored;
        if (!hx_has_own_weight(q, node) || stored->methods == 1) continue;
        group *in = &groups[hx_find_root(parents, node->in[0]->id)],
              *out = &groups[hx_find_root(parents, node->out[0]->id)];
        in->spans_methods = out->spans_methods = true;
        if (!stored->has_factors) continue;
        in->earlier = &stored->input_factors;
        out->earlier = &stored->output_factors;
    }
}

/* Whether the group stays correct with factors that were not chosen from its ranges. A clamp with an upper bound, or a
 * concatenation of channels, is correct only with factors that were chosen for it. */
static bool takes_any_factors(const group *g) {
    for (size_t i = 0; i < g->members.count; i++)
        if (has_upper_clamp(g->members.items[i])) return false;
    return g->joins.count == 0;
}

/* Sets each channel's share. By default each tensor is measured against its own peak, so all count equally. With
 * `by_size` all are measured against the largest tensor's, which suits a residual stream whose outliers grow. */
static void measure_shares(choice *c, bool by_size) {
    float largest = 0;
    for (size_t i = 0; i < c->group->members.count && by_size; i++)
        largest = fmaxf(largest, hx_range_peak(hx_notes(c->q, c->group->members.items[i])->seen));
    for (int64_t k = 0; k < c->channels; k++) c->shares[k] = 0;
    for (size_t i = 0; i < c->group->members.count; i++) {
        const hx_value *member = c->group->members.items[i];
        const hx_value_notes *notes = hx_notes(c->q, member);
        float peak = fmaxf(hx_range_peak(notes->seen), has_upper_clamp(member) ? 0 : largest);
        for (int64_t k = 0; k < c->channels && peak > 0; k++) {
            hx_range channel = {notes->channels.lowest[k], notes->channels.highest[k]};
            c->shares[k] = fmaxf(c->shares[k], hx_range_peak(channel) / peak);
        }
    }
    /* Each operand of a concatenation is divided by a single factor, so its channels all take their widest share. */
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

/* The weights of one row of a layer at one kernel position, in scratch memory. */
static const float *read_run(const choice *c, const hx_node *layer, int64_t run) {
    size_t length = (size_t)hx_dim(layer->in[1], -1);
    hx_read_reals(layer->in[1], (size_t)run * length, length, c->weights);
    return c->weights;
}

static void measure_importance(choice *c) {
    for (int64_t k = 0; k < c->channels; k++) c->importance[k] = (double)c->group->restores / (double)c->channels;
    for (size_t i = 0; i < c->group->readers.count; i++) {
        const hx_node *reader = c->group->readers.items[i];
        hx_weight_matrix w = hx_weight_matrix_of(reader);
        double total = 0;
        for (int64_t run = 0; run < w.rows * w.taps; run++)
            total += hx_energy_of(read_run(c, reader, run), (size_t)w.inputs);
        double unit = total > 0 ? 1 / total : 0;
        for (int64_t run = 0; run < w.rows * w.taps; run++) {
            const float *weights = read_run(c, reader, run);
            double *importance = c->importance + hx_first_input(&w, run / w.taps);
            for (int64_t k = 0; k < w.inputs; k++) importance[k] += weights[k] * weights[k] * unit;
        }
    }
}

static double mean_square(const hx_channel_statistics *channels, int64_t k) {
    return channels->square_sum[k] / channels->rows;
}

static hx_range stored_range(const hx_channel_statistics *channels, const float *factors) {
    hx_range range = {0, 0};
    for (int64_t k = 0; k < channels->count; k++)
        range = hx_range_union(range, (hx_range){channels->lowest[k] / factors[k], channels->highest[k] / factors[k]});
    return range;
}

/* The noise-to-signal ratio of rounding one tensor. The signal comes from the channels' mean amplitude, not their total
 * power, so that a few huge channels cannot hide the loss of all the others. */
static double activation_noise(const choice *c, const hx_value *member, const float *factors) {
    const hx_channel_statistics *channels = &hx_notes(c->q, member)->channels;
    double span = hx_range_span(stored_range(channels, factors)) * (1 + c->extra_room), gain = 0, amplitude = 0;
    for (int64_t k = 0; k < c->channels; k++) {
        gain += c->importance[k] * factors[k] * factors[k];
        amplitude += sqrt(c->importance[k] * mean_square(channels, k));
    }
    if (amplitude == 0) return 0;
    double noise = hx_rounding_noise(span, c->q->options.precision == HX_PRECISION_W8A8 ? 8 : 16);
    return noise * gain * (double)c->channels / (amplitude * amplitude);
}

static double weight_noise(const choice *c, const hx_node *reader, const float *factors, float *scratch) {
    const hx_channel_statistics *channels = &hx_notes(c->q, reader->in[0])->channels;
    float *power = scratch, *stored_power = scratch + c->channels;
    /* Compensated rounding already moves the error away from strong channels, and scaling them down only stretches the
     * weights. So for such a layer all channels count as equally strong. */
    bool is_compensated = hx_weight_bits(c->q->plan[reader->id]) == 4 && hx_is_matrix_product(reader);
    for (int64_t k = 0; k < c->channels; k++) {
        power[k] = is_compensated ? 1 : (float)mean_square(channels, k);
        stored_power[k] = power[k] / (factors[k] * factors[k]);
    }
    hx_weight_matrix w = hx_weight_matrix_of(reader);
    double noise = 0, signal = 0;
    for (int64_t row = 0; row < w.rows; row++) {
        int64_t first = hx_first_input(&w, row);
        float peak = 0, row_signal = 0, gain = 0;
        for (int64_t tap = 0; tap < w.taps; tap++) {
            const float *weights = read_run(c, reader, row * w.taps + tap);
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

/* Sets each factor to share^exponent. A channel that calibration only saw as zero has no known size, and gets 1. */
static void set_factors(const choice *c, float exponent, float *factors) {
    for (int64_t k = 0; k < c->channels; k++)
        factors[k] = c->shares[k] > 0 ? ceilf(powf(c->shares[k], exponent) * FACTOR_STEPS) / FACTOR_STEPS : 1;
}

/* Whether the group has 16 bits, and is read only by ungrouped layers with 8-bit weights. */
static bool suits_levelling(const hx_quantizer *q, const group *g) {
    bool suits = q->options.precision == HX_PRECISION_W8A16 && !q->options.weights_only && g->readers.count &&
                 !g->restores && !g->spans_methods && takes_any_factors(g);
    for (size_t i = 0; i < g->members.count && suits; i++)
        suits = q->plan[g->members.items[i]->producer->id] != HX_PRECISION_W8A8;
    for (size_t i = 0; i < g->readers.count && suits; i++) {
        const hx_node *reader = g->readers.items[i];
        suits = hx_weight_matrix_of(reader).inputs == hx_channel_count(reader->in[0]) &&
                q->plan[reader->id] != HX_PRECISION_W8A8 && hx_weight_bits(q->plan[reader->id]) == 8;
    }
    return suits;
}

/* The share by which the ranges must widen, so that no channel saturates sooner with the factors `after` than with
 * those `before`. */
static float room_lost(const choice *c, const float *before, const float *after) {
    float magnified = 0, narrowed = 0;
    for (int64_t k = 0; k < c->channels; k++) magnified = fmaxf(magnified, before[k] / after[k]);
    for (size_t i = 0; i < c->group->members.count; i++) {
        const hx_channel_statistics *channels = &hx_notes(c->q, c->group->members.items[i])->channels;
        float span = hx_range_span(stored_range(channels, after));
        if (span > 0) narrowed = fmaxf(narrowed, hx_range_span(stored_range(channels, before)) / span);
    }
    return fmaxf(magnified * narrowed - 1, 0);
}

/* Sets out->factors only if equalizing lowers the noise enough. The factors are allocated in the IR's arena, since
 * origins and rounding records point to them. False when out of memory. */
static bool choose_factors(hx_quantizer *q, const group *g, hx_value_notes *out) {
    size_t channels = (size_t)hx_channel_count(g->members.items[0]);
    choice c = {q, g, (int64_t)channels, HX_NEW(&q->arena, float, channels), HX_NEW(&q->arena, double, channels)};
    float *best = HX_NEW(&q->graph->ir->arena, float, channels), *factors = HX_NEW(&q->arena, float, 3 * channels);
    c.weights = HX_NEW(&q->arena, float, channels);
    if (!c.shares || !c.importance || !c.weights || !best || !factors) return false;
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
            out->factors = memcpy(best, factors, channels * sizeof *best);
        }
    }
    if (!suits_levelling(q, g)) return true;
    for (size_t k = 0; k < channels && !out->factors; k++) best[k] = 1;
    memcpy(factors, best, channels * sizeof *best);
    least = group_noise(&c, best, factors + channels);
    if (!hx_level_columns(q, g->readers.items, g->readers.count, factors)) return false;
    for (size_t k = 0; k < channels; k++) factors[k] = ceilf(factors[k] * FACTOR_STEPS) / FACTOR_STEPS;
    c.extra_room = room_lost(&c, best, factors);
    if (!(LEAST_LEVELLING_GAIN * group_noise(&c, factors, factors + channels) < least)) return true;
    out->factors = memcpy(best, factors, channels * sizeof *best);
    out->extra_room = c.extra_room;
    return true;
}

/* Records each layer's factors in the weight store, for the methods that are equalized later to follow. */
static hx_status record_factors(hx_quantizer *q, hx_error *error) {
    for (size_t i = 0; i < q->graph->node_count; i++) {
        const hx_node *node = q->graph->nodes[i];
        if (!hx_has_own_weight(q, node)) continue;
        hx_stored_weight *stored = q->nodes[i].stored;
        const float *in = hx_input_factors(q, node), *out = hx_notes(q, node->out[0])->factors;
        /* If this method could not use an earlier method's factors, it needs its own copy of the weight. */
        if (stored->has_factors && (stored->input_factors != in || stored->output_factors != out))
            stored = q->nodes[i].stored = hx_arena_copy(&q->store->arena, stored, 1, sizeof *stored);
        if (!stored) return hx_fail_memory(error);
        stored->has_factors = true;
        stored->input_factors = in;
        stored->output_factors = out;
    }
    return HX_OK;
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
        /* A group with two concatenations is skipped, since they may split the channels at different places. */
        if (g->is_fixed || !g->members.count || g->joins.count > 1) continue;
        if (g->spans_methods && !takes_any_factors(g)) continue;
        if (g->earlier)
            q->values[i].factors = *g->earlier;
        else if (!choose_factors(q, g, &q->values[i]))
            return hx_fail_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        const hx_value_notes *root = &q->values[hx_find_root(parents, i)];
        q->values[i].factors = root->factors;
        q->values[i].extra_room = root->extra_room;
    }
    return record_factors(q, error);
}
