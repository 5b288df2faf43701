/* Rounds each layer's weight, once for all the nodes and methods that share it, and corrects the layer's bias. */
#include <string.h>

#include "quantize/quantizer.h"
#include "quantize/weights.h"

/* The most memory that covariance matrices may take at once. Further layers get another pass over the data. */
#define COVARIANCE_BYTES ((size_t)1 << 30)
/* This many input rows are collected before they are added to a covariance, since one large product is faster. */
#define PENDING_ROWS 512
/* A bias is stored in steps of input scale times weight scale, and must fit in 2^30 of them. The input scale can be as
 * small as range / 2^16, so the bias may reach 2^14 times the input's range times the weight scale. */
#define BIAS_STEPS_PER_RANGE 16384.0f

/* The sum of the outer products of a layer's input rows, and the rows that have yet to be added to it. */
typedef struct moments {
    float *sums, *pending;
    int64_t pending_rows;
} moments;

typedef struct batch {
    hx_quantizer *q;
    hx_multiplier multiplier;
    hx_arena arena;
    moments *inputs; /* indexed by value id */
    bool *observed;
    float *product; /* room for the largest covariance */
} batch;

static float factor_at(const float *factors, int64_t channel) { return factors ? factors[channel] : 1; }

/* Chooses the weight's scales, and rounds each number to the nearest level. False when out of memory. */
static bool round_to_nearest(const hx_quantizer *q, const hx_node *node, const hx_weight_matrix *w,
                             hx_rounded_weight *weight) {
    int bits = hx_weight_bits(q->plan[node->id]);
    int64_t block = q->options.weight_block;
    if (bits == 8 || !block || !hx_is_matrix_product(node) || w->columns % block != 0) block = w->columns;
    int64_t runs = w->columns / block;

    hx_weight_store *store = q->store;
    hx_quant *quant = HX_NEW(&q->graph->ir->arena, hx_quant, 1);
    float *scales = HX_NEW(&q->graph->ir->arena, float, (size_t)(w->rows * runs));
    weight->channel_scales = HX_NEW(&store->arena, float, (size_t)w->rows);
    if (!quant || !scales || !weight->channel_scales || !HX_PUSH(&store->arena, &store->blobs, NULL)) return false;
    weight->values = hx_blob_create(q->arena.host, (size_t)(w->rows * w->columns));
    store->blobs.items[store->blobs.count - 1] = weight->values;
    if (!weight->values) return false;
    *quant = (hx_quant){HX_I8, bits, 0, runs > 1 ? block : 0, 0, (size_t)(w->rows * runs), scales};
    weight->quant = quant;

    /* A channel of tiny weights must not get a scale so small that its bias overflows. */
    hx_range input = hx_notes(q, node->in[0])->ranges[hx_operand_scaling(q, node, 0)];
    float bias_room = hx_affine_for(input, 8, false).scale * 255 * BIAS_STEPS_PER_RANGE;
    for (int64_t row = 0; row < w->rows; row++)
        weight->channel_scales[row] = hx_choose_row_scales(w->data + row * w->columns, w->columns, block, bits,
                                                           fabsf(weight->bias[row]) / bias_room, scales + row * runs);
    hx_round_to_nearest(w, quant, weight->values->data);
    return true;
}

/* Records how the weight was rounded, so that the program file can omit it and the debugger can compute it again. */
static bool note_rounding(const hx_quantizer *q, const hx_node *node, const hx_weight_matrix *w,
                          const hx_rounded_weight *weight) {
    hx_ir *ir = q->graph->ir;
    hx_rounding rounding = {.rounded_hash = hx_hash(weight->values->data, weight->values->size, 0),
                            .source_hash = q->nodes[node->id].stored->hash,
                            .quant = weight->quant,
                            .count = w->rows * w->columns,
                            .groups = w->rows / w->rows_per_group,
                            .inputs = w->inputs,
                            .input_factors = hx_input_factors(q, node),
                            .output_factors = hx_notes(q, node->out[0])->factors};
    return HX_PUSH(&ir->arena, &ir->roundings, rounding);
}

/* Rounding the weights shifts each output by the sum of weight error times mean input, so this subtracts that shift
 * from the bias. `means` is scratch memory, with an entry for each input channel. */
static void correct_bias(const hx_quantizer *q, const hx_node *node, const hx_weight_matrix *w,
                         hx_rounded_weight *weight, float *means) {
    const hx_channel_statistics *input = &hx_notes(q, node->in[0])->channels;
    if (!input->count || node->op == HX_OP_CONV_TRANSPOSE) return;
    const float *factors = hx_input_factors(q, node);
    for (int64_t k = 0; k < input->count; k++) means[k] = (float)(input->sum[k] / input->rows) / factor_at(factors, k);

    const int8_t *values = weight->values->data;
    int64_t block = weight->quant->block, length = block ? block : w->inputs;
    for (int64_t row = 0; row < w->rows; row++) {
        float shift = 0;
        for (int64_t column = 0; column < w->columns; column += length) {
            int64_t start = row * w->columns + column;
            const float *mean = means + hx_first_input(w, row) + column % w->inputs;
            float scale = weight->quant->scales[block ? start / block : row];
#pragma omp simd reduction(+ : shift)
            for (int64_t k = 0; k < length; k++)
                shift += ((float)values[start + k] * scale - w->data[start + k]) * mean[k];
        }
        if (isfinite(shift)) weight->bias[row] -= shift;
    }
}

/* Rounds the weight again, with error compensation. The input's mean is subtracted from the second moments first, since
 * correct_bias deals with the error that the mean causes. */
static hx_status compensate(batch *t, const hx_node *node, const hx_weight_matrix *w, hx_rounded_weight *weight,
                            hx_error *error) {
    const hx_channel_statistics *input = &hx_notes(t->q, node->in[0])->channels;
    const float *sums = t->inputs[node->in[0]->id].sums, *factors = hx_input_factors(t->q, node);
    int64_t n = input->count;
    for (int64_t i = 0; i < n; i++) {
        double mean = input->sum[i] / input->rows;
        for (int64_t j = 0; j < n; j++)
            t->product[i * n + j] =
                (float)(sums[i * n + j] - mean * input->sum[j]) / (factor_at(factors, i) * factor_at(factors, j));
    }
    return hx_round_compensated(&t->multiplier, w, weight->quant, t->product, weight->values->data, error);
}

static const hx_rounded_weight **shared_slot(const hx_quantizer *q, const hx_node *node) {
    return &q->nodes[node->id].stored->rounded[hx_weight_bits(q->plan[node->id]) == 4];
}

static bool needs_rounding(const hx_quantizer *q, const hx_node *node) {
    return q->nodes[node->id].stored && hx_activation_bits(q->plan[node->id]) && !q->nodes[node->id].float_reason;
}

static bool needs_covariance(const hx_quantizer *q, const hx_node *node) {
    return needs_rounding(q, node) && (hx_weight_bits(q->plan[node->id]) == 4 || q->store->compensates_8_bits) &&
           hx_is_matrix_product(node) && !hx_is_constant(node->in[0]) && !*shared_slot(q, node);
}

/* Equalizes and rounds one layer's weight. `scratch` has room for the weight, followed by one row of the input. */
static hx_status round_layer(batch *t, const hx_node *node, float *scratch, hx_error *error) {
    hx_quantizer *q = t->q;
    hx_weight_matrix w = hx_weight_matrix_of(node);
    hx_equalize_weight(&w, hx_input_factors(q, node), hx_notes(q, node->out[0])->factors, scratch);
    hx_rounded_weight *weight = HX_NEW(&q->store->arena, hx_rounded_weight, 1);
    float *bias = HX_NEW(&q->store->arena, float, (size_t)w.rows);
    if (!weight || !bias) return hx_fail_memory(error);
    for (int64_t row = 0; row < w.rows && node->input_count > 2; row++)
        bias[row] = ((const float *)node->in[2]->data)[row] / factor_at(hx_notes(q, node->out[0])->factors, row);

    const hx_rounded_weight **shared = shared_slot(q, node);
    if (*shared) *weight = **shared;
    weight->bias = bias;
    if (!*shared && !round_to_nearest(q, node, &w, weight)) return hx_fail_memory(error);
    if (needs_covariance(q, node))
        HX_TRY(compensate(t, node, &w, weight, error));
    else if (!*shared && weight->quant->bits == 8 && !note_rounding(q, node, &w, weight))
        return hx_fail_memory(error);
    correct_bias(q, node, &w, weight, scratch + w.rows * w.columns);
    *shared = q->nodes[node->id].weight = weight;
    return HX_OK;
}

static hx_status flush_rows(batch *t, moments *m, int64_t channels, hx_error *error) {
    HX_TRY(hx_multiply_columns(&t->multiplier, m->pending, m->pending, m->pending_rows, channels, channels, t->product,
                               error));
#pragma omp simd
    for (int64_t i = 0; i < channels * channels; i++) m->sums[i] += t->product[i];
    m->pending_rows = 0;
    return HX_OK;
}

static hx_status observe_moments(void *user, const hx_value *value, const void *data, hx_error *error) {
    batch *t = user;
    moments *m = &t->inputs[value->id];
    int64_t channels = hx_channel_count(value);
    for (int64_t start = 0; start < hx_count(value); start += channels) {
        memcpy(m->pending + m->pending_rows * channels, (const float *)data + start, (size_t)channels * sizeof(float));
        if (++m->pending_rows == PENDING_ROWS) HX_TRY(flush_rows(t, m, channels, error));
    }
    return HX_OK;
}

/* Measures input covariances for as many layers as fit in memory, starting at node `first`. *out_end is the index of
 * the first node that was not covered. */
static hx_status measure_covariances(batch *t, size_t first, size_t *out_end, hx_error *error) {
    const hx_graph *graph = t->q->graph;
    t->inputs = HX_NEW(&t->arena, moments, graph->value_count);
    t->observed = HX_NEW(&t->arena, bool, graph->value_count);
    if (!t->inputs || !t->observed) return hx_fail_memory(error);
    size_t bytes = 0, widest = 0, end = first;
    for (; end < graph->node_count && bytes < COVARIANCE_BYTES; end++) {
        const hx_node *node = graph->nodes[end];
        if (!needs_covariance(t->q, node) || t->observed[node->in[0]->id]) continue;
        size_t channels = (size_t)hx_channel_count(node->in[0]);
        moments *m = &t->inputs[node->in[0]->id];
        m->sums = HX_NEW(&t->arena, float, channels *channels);
        m->pending = HX_NEW(&t->arena, float, channels *PENDING_ROWS);
        if (!m->sums || !m->pending) return hx_fail_memory(error);
        t->observed[node->in[0]->id] = true;
        bytes += channels * (channels + PENDING_ROWS) * sizeof(float);
        widest = HX_MAX(widest, channels);
    }
    *out_end = end;
    if (!widest) return HX_OK;
    t->product = HX_NEW(&t->arena, float, widest *widest);
    if (!t->product) return hx_fail_memory(error);
    HX_TRY(hx_replay(t->q, "measuring the inputs of layers", t->observed, observe_moments, t, error));
    for (size_t i = 0; i < graph->value_count; i++)
        if (t->observed[i]) HX_TRY(flush_rows(t, &t->inputs[i], hx_channel_count(graph->values[i]), error));
    return HX_OK;
}

static hx_status round_batch(batch *t, size_t *next, hx_error *error) {
    const hx_graph *graph = t->q->graph;
    size_t end = 0;
    HX_TRY(measure_covariances(t, *next, &end, error));
    for (; *next < end; ++*next) {
        const hx_node *node = graph->nodes[*next];
        if (!needs_rounding(t->q, node)) continue;
        HX_TRY(hx_progress(t->arena.host, "rounding weights", *next, graph->node_count, error));
        float *scratch =
            hx_alloc(t->arena.host, (size_t)(hx_count(node->in[1]) + hx_dim(node->in[0], -1)), sizeof(float));
        hx_status status = scratch ? round_layer(t, node, scratch, error) : hx_fail_memory(error);
        hx_free(t->arena.host, scratch);
        HX_TRY(status);
    }
    return HX_OK;
}

void hx_forget_8_bit_weights(hx_quantizer *q) {
    for (size_t i = 0; i < q->graph->node_count; i++)
        if (q->nodes[i].stored) q->nodes[i].stored->rounded[0] = NULL;
}

hx_status hx_round_weights(hx_quantizer *q, hx_error *error) {
    hx_multiplier multiplier = {.host = q->arena.host};
    HX_TRY(hx_cpu_pool_create(multiplier.host, q->options.threads, &multiplier.pool, error));
    hx_status status = HX_OK;
    for (size_t next = 0; next < q->graph->node_count && status == HX_OK;) {
        batch t = {.q = q, .multiplier = multiplier, .arena.host = multiplier.host};
        status = round_batch(&t, &next, error);
        hx_arena_free(&t.arena);
    }
    hx_cpu_pool_destroy(multiplier.pool);
    return status;
}
