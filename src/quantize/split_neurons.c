/* Gives the few outlying neurons of a feed-forward block an encoding of their own.
 *
 * A GELU or a SiLU does not commute with scaling a channel, so equalization cannot even out the neurons. Instead the
 * block becomes the sum of two: one has the neurons with the highest peaks, and the other has the rest. */
#include <stdlib.h>

#include "ir/constant.h"
#include "quantize/forms.h"

/* HTP works on tiles of this many channels. */
#define TILE 32
/* The outliers are at most one in this many neurons. */
#define LARGEST_SHARE 4
/* A split costs three more ops, so it must divide the block's noise by this much. */
#define LEAST_GAIN 1.25

typedef struct neuron {
    int64_t index;
    float peak;
    float gain; /* the sum of the squares of the weights that read it */
} neuron;

typedef struct split {
    int64_t outliers; /* how many of the first neurons are split off; 0 to leave the block whole */
    neuron *neurons;  /* by falling peak */
} split;

/* The first layer of the block that ends in this node, or NULL if it ends none. */
static const hx_node *first_layer(const hx_quantizer *q, const hx_node *last) {
    if (last->op != HX_OP_LINEAR || !q->nodes[last->id].stored || last->constraint.kind) return NULL;
    const hx_node *activation = last->in[0]->producer;
    if (!activation || (activation->op != HX_OP_GELU && activation->op != HX_OP_SILU)) return NULL;
    const hx_node *first = hx_made_by(activation->in[0], HX_OP_LINEAR);
    if (!first || !q->nodes[first->id].stored || first->constraint.kind || activation->constraint.kind) return NULL;
    return first->out[0]->use_count == 1 && activation->out[0]->use_count == 1 ? first : NULL;
}

static int compare_neurons(const void *left, const void *right) {
    const neuron *a = left, *b = right;
    if (a->peak != b->peak) return a->peak > b->peak ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

/* `row` is scratch memory for one row of the weight. */
static void rank_neurons(const hx_quantizer *q, const hx_node *last, neuron *neurons, float *row) {
    const hx_channel_statistics *channels = &hx_notes(q, last->in[0])->channels;
    int64_t count = channels->count;
    for (int64_t i = 0; i < count; i++) neurons[i] = (neuron){i, fmaxf(channels->highest[i], 0)};
    for (int64_t output = 0; output < hx_dim(last->in[1], 0); output++) {
        hx_read_reals(last->in[1], (size_t)(output * count), (size_t)count, row);
        for (int64_t i = 0; i < count; i++) neurons[i].gain += row[i] * row[i];
    }
    qsort(neurons, (size_t)count, sizeof *neurons, compare_neurons);
}

/* Finds the split that leaves the least noise in the block's result. That result is rounded once if the block is whole.
 * If it is split, each half is rounded and then their sum, but only two of those three have the outliers' range. */
static int64_t count_outliers(const hx_quantizer *q, const hx_node *last, const neuron *neurons) {
    int64_t count = hx_channel_count(last->in[0]), best = 0;
    const hx_value *result = last->out[0];
    float span = hx_range_span(hx_notes(q, hx_clamped_result(q, last))->seen);
    double result_noise = hx_rounding_noise(span, 8) * (double)hx_channel_count(result), gain = 0;
    for (int64_t i = 0; i < count; i++) gain += neurons[i].gain;
    double coarse = hx_rounding_noise(neurons[0].peak, 8), least = (coarse * gain + result_noise) / LEAST_GAIN;
    double outlier_gain = 0;
    for (int64_t outliers = 1; outliers <= count / LARGEST_SHARE; outliers++) {
        outlier_gain += neurons[outliers - 1].gain;
        double fine = hx_rounding_noise(neurons[outliers].peak, 8);
        double noise = coarse * outlier_gain + fine * (gain - outlier_gain) + 2 * result_noise;
        if (outliers % TILE != 0 || !(noise < least)) continue;
        least = noise;
        best = outliers;
    }
    return best;
}

/* NULL when out of memory. */
static const split *choose_split(const hx_quantizer *q, hx_table *choices, const hx_node *last) {
    int64_t count = hx_channel_count(last->in[0]);
    uint64_t key = hx_hash(&count, sizeof count, q->nodes[last->id].stored->hash);
    split *s = hx_table_get(choices, key);
    if (s) return s;
    s = HX_NEW(choices->arena, split, 1);
    neuron *neurons = HX_NEW(choices->arena, neuron, (size_t)count);
    float *row = HX_NEW(choices->arena, float, (size_t)count);
    if (!s || !neurons || !row || !hx_table_put(choices, key, s)) return NULL;
    if (!hx_notes(q, last->in[0])->channels.count) return s;
    rank_neurons(q, last, neurons, row);
    *s = (split){count_outliers(q, last, neurons), neurons};
    return s;
}

/* The given neurons' part of a weight or a bias, whose neurons lie along `axis`. */
static hx_value *part_of(hx_builder *b, const hx_value *whole, int axis, const neuron *neurons, int64_t count) {
    hx_type type = whole->type;
    type.shape.dims[axis] = count;
    int64_t outer = hx_shape_span(&type.shape, 0, axis), inner = hx_shape_span(&type.shape, axis + 1, type.shape.rank);
    float *numbers = NULL;
    hx_value *part = hx_new_constant(b, type, (void **)&numbers);
    for (int64_t row = 0; numbers && row < outer; row++)
        for (int64_t i = 0; i < count; i++)
            hx_read_reals(whole, (size_t)((row * hx_dim(whole, axis) + neurons[i].index) * inner), (size_t)inner,
                          numbers + (row * count + i) * inner);
    return part;
}

static hx_value *half_block(hx_builder *b, const hx_node *last, const neuron *neurons, int64_t count, hx_value *bias) {
    const hx_node *activation = last->in[0]->producer, *first = activation->in[0]->producer;
    hx_build_for(b, first);
    hx_value *x = hx_linear(b, hx_mapped(b, first->in[0]), part_of(b, first->in[1], 0, neurons, count),
                            first->input_count > 2 ? part_of(b, first->in[2], 0, neurons, count) : NULL);
    hx_build_for(b, activation);
    x = hx_emit(b, activation->op, &x, 1, &activation->attr);
    hx_build_for(b, last);
    return hx_linear(b, x, part_of(b, last->in[1], 1, neurons, count), bias);
}

static bool split_block(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const split *s = ((const split **)user)[node->id];
    if (!s || !s->outliers) return false;
    hx_value *bias = node->input_count > 2 ? in[2] : NULL;
    hx_value *rest = half_block(b, node, s->neurons + s->outliers, hx_channel_count(in[0]) - s->outliers, bias);
    out[0] = hx_add(b, rest, half_block(b, node, s->neurons, s->outliers, NULL));
    return true;
}

hx_status hx_split_neurons(const hx_quantizer *q, hx_table *choices, hx_graph **out_graph, hx_error *error) {
    *out_graph = NULL;
    const split **splits = HX_NEW(choices->arena, const split *, q->graph->node_count);
    if (!splits) return hx_fail_memory(error);
    bool splits_any = false;
    for (size_t i = 0; i < q->graph->node_count; i++) {
        if (!first_layer(q, q->graph->nodes[i])) continue;
        splits[i] = choose_split(q, choices, q->graph->nodes[i]);
        if (!splits[i]) return hx_fail_memory(error);
        splits_any |= splits[i]->outliers > 0;
    }
    if (!splits_any) return HX_OK;
    return hx_rewrite(q->graph, &(hx_rewriter){.node = split_block, .user = (void *)splits}, out_graph, error);
}
