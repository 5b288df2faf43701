/* Rounds each layer's weight, once for all the nodes and methods that share it, and corrects the layer's bias. */
#include "ir/constant.h"
#include "quantize/moments.h"

/* A layer is converted to float32 in parts of about this many weights, unless its rounding is compensated. */
#define PART_WEIGHTS (1 << 22)
/* A bias is stored in steps of input scale times weight scale, and must fit in 2^30 of them. The input scale can be as
 * small as range / 2^16, so the bias may reach 2^14 times the input's range times the weight scale. */
#define BIAS_STEPS_PER_RANGE 16384.0f
/* At 4 bits, a channel's mean is not corrected for if it has less than this share of the channel's power. Such a mean
 * is negligible, or comes from a few huge rows, and correcting for those would add their error to every other row. */
#define LEAST_MEAN_SHARE 0.02
/* Compensation moves errors to the inputs that calibration saw as quiet, and makes them larger. Other data may wake
 * those inputs, as other images wake other neurons. So at 8 bits, the damping is raised until the errors have at most
 * this many times the power that plain rounding gives them. */
#define MOST_ERROR_GROWTH 1.5f
#define MOST_ATTEMPTS 6

/* Some rows of a layer's weight, as equalized floats, and where their results go. */
typedef struct part {
    hx_weight_matrix w;
    hx_quant quant;
    int64_t first_row;
    float *scales, *bias; /* `scales` is NULL if the weight is rounded already */
    int8_t *values;
} part;

static float factor_at(const float *factors, int64_t channel) { return factors ? factors[channel] : 1; }

/* Allocates the rounded weight, and returns its scales, which are still to be chosen. NULL when out of memory. */
static float *start_weight(const hx_quantizer *q, const hx_node *node, const hx_weight_matrix *w,
                           hx_rounded_weight *weight) {
    int bits = hx_weight_bits(q->plan[node->id]);
    int64_t block = q->options.weight_block;
    if (bits == 8 || !block || !hx_is_matrix_product(node) || w->columns % block != 0) block = w->columns;
    int64_t runs = w->columns / block;

    hx_weight_store *store = q->store;
    hx_quant *quant = HX_NEW(&q->graph->ir->arena, hx_quant, 1);
    float *scales = HX_NEW(&q->graph->ir->arena, float, (size_t)(w->rows * runs));
    weight->channel_scales = HX_NEW(&store->arena, float, (size_t)w->rows);
    if (!quant || !scales || !weight->channel_scales || !HX_PUSH(&store->arena, &store->blobs, NULL)) return NULL;
    weight->values = hx_blob_create(q->arena.host, (size_t)(w->rows * w->columns));
    store->blobs.items[store->blobs.count - 1] = weight->values;
    *quant = (hx_quant){HX_I8, bits, 0, runs > 1 ? block : 0, 0, (size_t)(w->rows * runs), scales};
    weight->quant = quant;
    return weight->values ? scales : NULL;
}

/* The largest bias that a channel can hold, as a multiple of its weight scale. */
static float bias_room(const hx_quantizer *q, const hx_node *node) {
    hx_range input = hx_notes(q, node->in[0])->ranges[hx_operand_scaling(q, node, 0)];
    return hx_affine_for(input, 8, false).scale * 255 * BIAS_STEPS_PER_RANGE;
}

/* Whether a weight that was rounded for another layer has scales at which this layer's bias fits in 31 bits. Two layers
 * that both start as zeros have equal weights, and any biases. */
static bool holds_bias(const hx_quantizer *q, const hx_node *node, const hx_rounded_weight *weight, const float *bias) {
    if (q->options.weights_only) return true; /* the bias stays in float */
    float room = 2 * bias_room(q, node);
    for (int64_t row = 0; row < hx_dim(node->in[1], 0); row++)
        if (fabsf(bias[row]) / room > weight->channel_scales[row]) return false;
    return true;
}

/* Chooses the part's scales, and rounds each number to the nearest level. */
static void round_to_nearest(const hx_quantizer *q, const hx_node *node, const part *p, float *channel_scales) {
    const hx_weight_matrix *w = &p->w;
    int64_t block = p->quant.block ? p->quant.block : w->columns;
    /* A channel of tiny weights must not get a scale so small that its bias overflows. */
    float room = bias_room(q, node);
    for (int64_t row = 0; row < w->rows; row++)
        channel_scales[p->first_row + row] =
            hx_choose_row_scales(w->data + row * w->columns, w->columns, block, p->quant.bits,
                                 fabsf(p->bias[row]) / room, p->scales + row * (w->columns / block));
    hx_round_to_nearest(w, &p->quant, p->values);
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
 * from the bias. `means` is scratch memory, with an entry for each input channel and for each column. A convolution's
 * moments, if `m` is set, give each column's own mean, which padding lowers. */
static void correct_bias(const hx_quantizer *q, const hx_node *node, const part *p, const hx_moments *m, float *means) {
    const hx_weight_matrix *w = &p->w;
    const hx_channel_statistics *input = &hx_notes(q, node->in[0])->channels;
    if (!input->count || node->op == HX_OP_CONV_TRANSPOSE) return;
    const float *factors = hx_input_factors(q, node);
    int64_t period = m ? w->columns : w->inputs;
    for (int64_t column = 0; column < (m ? w->columns : input->count); column++) {
        int64_t k = column % input->count;
        double mean = m ? m->sums[column] / (double)m->rows : input->sum[k] / input->rows;
        bool is_ignored = p->quant.bits == 4 && mean * mean < LEAST_MEAN_SHARE * input->square_sum[k] / input->rows;
        means[column] = is_ignored ? 0 : (float)mean / factor_at(factors, k);
    }

    const int8_t *values = p->values;
    int64_t block = p->quant.block, length = block ? block : w->inputs;
    for (int64_t row = 0; row < w->rows; row++) {
        float shift = 0;
        for (int64_t column = 0; column < w->columns; column += length) {
            int64_t start = row * w->columns + column;
            const float *mean = means + hx_first_input(w, row) + column % period;
            float scale = p->quant.scales[block ? start / block : row];
#pragma omp simd reduction(+ : shift)
            for (int64_t k = 0; k < length; k++)
                shift += ((float)values[start + k] * scale - w->data[start + k]) * mean[k];
        }
        if (isfinite(shift)) p->bias[row] -= shift;
    }
}

/* The mean squared error of `count` columns of an 8-bit weight, relative to plain rounding's 1/12 of a squared step. */
static float error_growth(const part *p, int64_t first, int64_t count) {
    double total = 0;
    for (int64_t row = 0; row < p->w.rows; row++) {
        float squares = 0, inverse = 1 / p->scales[row];
        int64_t start = row * p->w.columns + first;
#pragma omp simd reduction(+ : squares)
        for (int64_t i = start; i < start + count; i++) {
            float error = p->w.data[i] * inverse - (float)p->values[i];
            squares += error * error;
        }
        total += squares;
    }
    return (float)(12 * total / (double)(p->w.rows * count));
}

/* Rounds the weight again, with error compensation. A covariance leaves out the input's mean, since correct_bias deals
 * with the error that the mean causes. */
static hx_status compensate(const hx_moments_pass *pass, const hx_node *node, const part *p, hx_error *error) {
    const hx_moments *m = hx_moments_of(pass, node);
    for (int64_t first = 0; first < m->columns; first += m->span) {
        float distrust = 0;
        for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
            hx_covariance covariance = hx_span_covariance(pass, m, first, hx_input_factors(pass->q, node));
            covariance.distrust = distrust;
            HX_TRY(hx_round_compensated(pass->multiplier, &p->w, &p->quant, covariance, p->scales, p->values, error));
            float growth = p->quant.bits == 8 ? error_growth(p, first, covariance.size) : 1;
            if (!(growth > MOST_ERROR_GROWTH)) break;
            distrust = (1 + distrust) * 4 * growth;
        }
    }
    return HX_OK;
}

static const hx_rounded_weight **shared_slot(const hx_quantizer *q, const hx_node *node) {
    return &q->nodes[node->id].stored->rounded[hx_weight_bits(q->plan[node->id]) == 4];
}

static bool needs_rounding(const hx_quantizer *q, const hx_node *node) {
    return q->nodes[node->id].stored && hx_activation_bits(q->plan[node->id]) && !q->nodes[node->id].float_reason;
}

static bool needs_covariance(const hx_quantizer *q, const hx_node *node) {
    return needs_rounding(q, node) && (hx_weight_bits(q->plan[node->id]) == 4 || q->store->compensates_8_bits) &&
           hx_has_moments(node) && !hx_is_constant(node->in[0]) && !*shared_slot(q, node);
}

/* Reads `rows` rows of the layer's weight into `reals`, from `first_row` on. `scales` is as in `part`, for all rows. */
static part read_part(const hx_quantizer *q, const hx_node *node, int64_t first_row, int64_t rows, float *scales,
                      float *reals) {
    const hx_rounded_weight *weight = q->nodes[node->id].weight;
    part p = {hx_weight_matrix_of(node), *weight->quant, first_row, .bias = weight->bias + first_row};
    int64_t runs = (int64_t)p.quant.scale_count / p.w.rows;
    p.w.data = reals;
    p.w.rows = rows;
    p.quant.scale_count = (size_t)(rows * runs);
    p.quant.scales += first_row * runs;
    p.scales = scales ? scales + first_row * runs : NULL;
    p.values = (int8_t *)weight->values->data + first_row * p.w.columns;
    hx_read_reals(node->in[1], (size_t)(first_row * p.w.columns), (size_t)(rows * p.w.columns), reals);
    const float *output_factors = hx_notes(q, node->out[0])->factors;
    hx_equalize_weight(&p.w, hx_input_factors(q, node), output_factors ? output_factors + first_row : NULL, reals);
    return p;
}

/* Rounds the weight unless `scales` is NULL, and corrects the bias. */
static hx_status round_parts(const hx_moments_pass *pass, const hx_node *node, float *scales, bool compensates,
                             hx_error *error) {
    const hx_quantizer *q = pass->q;
    hx_weight_matrix w = hx_weight_matrix_of(node);
    bool stays_whole = compensates || w.rows_per_group < w.rows;
    int64_t step = stays_whole ? w.rows : HX_MIN(PART_WEIGHTS / w.columns + 1, w.rows);
    float *reals = hx_alloc(q->arena.host, (size_t)((step + 1) * w.columns + hx_dim(node->in[0], -1)), sizeof *reals);
    hx_status status = reals ? HX_OK : hx_fail_memory(error);
    for (int64_t row = 0; row < w.rows && status == HX_OK; row += step) {
        part p = read_part(q, node, row, HX_MIN(step, w.rows - row), scales, reals);
        if (scales) round_to_nearest(q, node, &p, q->nodes[node->id].weight->channel_scales);
        if (compensates) status = compensate(pass, node, &p, error);
        correct_bias(q, node, &p, compensates && node->op == HX_OP_CONV ? hx_moments_of(pass, node) : NULL,
                     reals + step * w.columns);
    }
    hx_free(q->arena.host, reals);
    return status;
}

static hx_status round_layer(const hx_moments_pass *pass, const hx_node *node, hx_error *error) {
    const hx_quantizer *q = pass->q;
    hx_weight_matrix w = hx_weight_matrix_of(node);
    hx_rounded_weight *weight = q->nodes[node->id].weight = HX_NEW(&q->store->arena, hx_rounded_weight, 1);
    float *bias = HX_NEW(&q->store->arena, float, (size_t)w.rows);
    if (!weight || !bias) return hx_fail_memory(error);
    for (int64_t row = 0; row < w.rows && node->input_count > 2; row++)
        bias[row] = ((const float *)node->in[2]->data)[row] / factor_at(hx_notes(q, node->out[0])->factors, row);

    const hx_rounded_weight **shared = shared_slot(q, node);
    if (*shared && !holds_bias(q, node, *shared, bias)) *shared = NULL;
    if (*shared) *weight = **shared;
    weight->bias = bias;
    float *scales = *shared ? NULL : start_weight(q, node, &w, weight);
    if (!*shared && !scales) return hx_fail_memory(error);
    bool compensates = needs_covariance(q, node) && hx_moments_of(pass, node);
    HX_TRY(round_parts(pass, node, scales, compensates, error));
    if (scales && !compensates && weight->quant->bits == 8 && !note_rounding(q, node, &w, weight))
        return hx_fail_memory(error);
    *shared = weight;
    return HX_OK;
}

/* Rounds the layers from node *next on, as far as one pass over the data reaches. */
static hx_status round_batch(hx_moments_pass *pass, size_t *next, hx_error *error) {
    const hx_graph *graph = pass->q->graph;
    bool *wanted = HX_NEW(&pass->arena, bool, graph->node_count);
    if (!wanted) return hx_fail_memory(error);
    for (size_t i = 0; i < graph->node_count; i++) wanted[i] = needs_covariance(pass->q, graph->nodes[i]);
    size_t end = 0;
    HX_TRY(hx_measure_moments(pass, wanted, *next, &end, error));
    for (; *next < end; ++*next) {
        if (!needs_rounding(pass->q, graph->nodes[*next])) continue;
        HX_TRY(hx_progress(pass->arena.host, "rounding weights", *next, graph->node_count, error));
        HX_TRY(round_layer(pass, graph->nodes[*next], error));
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
        hx_moments_pass pass = {q, &multiplier, {.host = multiplier.host}};
        status = round_batch(&pass, &next, error);
        hx_arena_free(&pass.arena);
    }
    hx_cpu_pool_destroy(multiplier.pool);
    return status;
}
