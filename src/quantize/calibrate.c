/* Runs the calibration samples, and gathers statistics. Their memory does not grow with the number of samples. */
#include <string.h>

#include "base/span.h"
#include "ir/constant.h"
#include "quantize/quantizer.h"

/* If the maximum of a softmax row is below this, every element of the row is masked. */
#define MASKED_ROW (-5000.0f)
/* Sums are taken in float32 over this many rows, for speed, and then added to totals in double. */
#define ROWS_PER_SUM 256
#define CHANNELS_PER_SUM 512

hx_status hx_run_sample(hx_evaluator *evaluator, const hx_sample_set *samples, size_t index, hx_observe_fn *observe,
                        void *user, hx_error *error) {
    HX_TRY(hx_load_sample(samples, index, evaluator, error));
    hx_status status = hx_evaluator_run(evaluator, observe, user, error);
    if (status != HX_OK) hx_error_prefix(error, "calibration sample %zu", index);
    return status;
}

hx_status hx_replay(const hx_quantizer *q, const char *step, const bool *observed, hx_observe_fn *observe, void *user,
                    hx_error *error) {
    hx_evaluator evaluator;
    hx_cpu_options options = {.observed = observed};
    hx_status status = hx_evaluator_init(&evaluator, q->graph, &options, q->options.threads, error);
    for (size_t i = 0; status == HX_OK && i <= q->samples.count; i++) {
        status = hx_progress(q->arena.host, step, i, q->samples.count, error);
        if (status == HX_OK && i < q->samples.count)
            status = hx_run_sample(&evaluator, &q->samples, i, observe, user, error);
    }
    hx_evaluator_free(&evaluator);
    return status;
}

static void add_tile(hx_channel_statistics *channels, const float *data, int64_t rows, int64_t first, int64_t count) {
    float sum[CHANNELS_PER_SUM], square_sum[CHANNELS_PER_SUM];
    memset(sum, 0, (size_t)count * sizeof *sum);
    memset(square_sum, 0, (size_t)count * sizeof *square_sum);
    float *lowest = channels->lowest + first, *highest = channels->highest + first;
    for (int64_t row = 0; row < rows; row++) {
        const float *x = data + row * channels->count + first;
#pragma omp simd
        for (int64_t c = 0; c < count; c++) {
            float number = x[c], low = lowest[c], high = highest[c];
            lowest[c] = number < low ? number : low;
            highest[c] = number > high ? number : high;
            sum[c] += number;
            square_sum[c] += number * number;
        }
    }
    for (int64_t c = 0; c < count; c++) {
        channels->sum[first + c] += sum[c];
        channels->square_sum[first + c] += square_sum[c];
    }
}

static void add_rows(hx_channel_statistics *channels, const float *data, int64_t rows) {
    for (int64_t row = 0; row < rows; row += ROWS_PER_SUM)
        for (int64_t first = 0; first < channels->count; first += CHANNELS_PER_SUM)
            add_tile(channels, data + row * channels->count, HX_MIN(rows - row, ROWS_PER_SUM), first,
                     HX_MIN(channels->count - first, CHANNELS_PER_SUM));
    channels->rows += (double)rows;
}

static float lowest_peak(const hx_value *value, int axis, const float *data) {
    const hx_shape *shape = &value->type.shape;
    int64_t length = shape->dims[axis], inner = hx_shape_span(shape, axis + 1, shape->rank);
    float lowest = INFINITY;
    for (int64_t row = 0; row < hx_count(value) / length; row++) {
        const float *x = data + row / inner * length * inner + row % inner;
        float peak = -INFINITY;
        for (int64_t i = 0; i < length; i++) peak = HX_MAX(x[i * inner], peak);
        if (peak > MASKED_ROW) lowest = HX_MIN(lowest, peak);
    }
    return lowest;
}

float hx_energy_of(const float *numbers, size_t count) {
    float energy = 0;
#pragma omp simd reduction(+ : energy)
    for (size_t i = 0; i < count; i++) energy += numbers[i] * numbers[i];
    return energy;
}

static void add_row_sizes(hx_row_statistics *rows, const float *data, int64_t total, int64_t length) {
    for (const float *row = data; row < data + total; row += length) {
        float energy = hx_energy_of(row, (size_t)length);
        if (energy == 0) continue;
        rows->db_sum += 10 * log10f(energy / (float)length);
        rows->count++;
        if (!(energy > rows->most_energy)) continue;
        rows->most_energy = energy;
        memcpy(rows->largest, row, (size_t)length * sizeof *row);
    }
}

static hx_status observe_channels(void *user, const hx_value *value, const void *data, hx_error *error) {
    (void)error;
    hx_value_notes *notes = hx_notes(user, value);
    add_rows(&notes->channels, data, hx_count(value) / notes->channels.count);
    if (notes->rows.largest) add_row_sizes(&notes->rows, data, hx_count(value), notes->channels.count);
    if (notes->only_user && notes->only_user->op == HX_OP_SOFTMAX)
        notes->lowest_peak = fminf(notes->lowest_peak, lowest_peak(value, notes->only_user->attr.axis, data));
    return HX_OK;
}

static bool start_statistics(hx_arena *arena, hx_channel_statistics *channels, int64_t count) {
    channels->lowest = HX_NEW(arena, float, (size_t)count);
    channels->highest = HX_NEW(arena, float, (size_t)count);
    channels->sum = HX_NEW(arena, double, (size_t)count);
    channels->square_sum = HX_NEW(arena, double, (size_t)count);
    if (!channels->lowest || !channels->highest || !channels->sum || !channels->square_sum) return false;
    channels->count = count;
    for (int64_t c = 0; c < count; c++) {
        channels->lowest[c] = INFINITY;
        channels->highest[c] = -INFINITY;
    }
    return true;
}

static hx_range range_seen(const hx_value *value, const hx_channel_statistics *channels) {
    if (hx_is_narrow(value)) {
        hx_span span = hx_span_of(value->narrow_dtype, value->narrow_data, (size_t)hx_count(value));
        return (hx_range){(float)span.lowest, (float)span.highest};
    }
    if (hx_is_constant(value) && hx_is_float32(value)) return hx_range_of(value->data, (size_t)hx_count(value));
    return (hx_range){hx_range_of(channels->lowest, (size_t)channels->count).lowest,
                      hx_range_of(channels->highest, (size_t)channels->count).highest};
}

static hx_status add_table(const hx_quantizer *q, hx_channel_statistics *channels, const hx_value *table,
                           hx_error *error) {
    int64_t rows = hx_count(table) / channels->count;
    float *reals = hx_alloc(q->arena.host, (size_t)(HX_MIN(rows, ROWS_PER_SUM) * channels->count), sizeof *reals);
    if (!reals) return hx_fail_memory(error);
    for (int64_t row = 0; row < rows; row += ROWS_PER_SUM) {
        int64_t count = HX_MIN(rows - row, ROWS_PER_SUM);
        hx_read_reals(table, (size_t)(row * channels->count), (size_t)(count * channels->count), reals);
        add_rows(channels, reals, count);
    }
    hx_free(q->arena.host, reals);
    return HX_OK;
}

hx_status hx_observe_channels(hx_quantizer *q, hx_error *error) {
    const hx_graph *graph = q->graph;
    bool *observed = HX_NEW(&q->arena, bool, graph->value_count);
    if (!observed) return hx_fail_memory(error);
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        q->values[i].lowest_peak = INFINITY;
        observed[i] =
            hx_is_float32(value) && !hx_is_constant(value) && hx_count(value) > 0 && !hx_absorbed_clamp(q, value);
        if (observed[i] && !start_statistics(&q->arena, &q->values[i].channels, hx_channel_count(value)))
            return hx_fail_memory(error);
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        if (!hx_op_is_norm(graph->nodes[i]->op)) continue;
        const hx_value *operand = graph->nodes[i]->in[0];
        hx_row_statistics *rows = &hx_notes(q, operand)->rows;
        rows->largest = HX_NEW(&q->arena, float, (size_t)hx_channel_count(operand));
        if (!rows->largest) return hx_fail_memory(error);
    }
    HX_TRY(hx_replay(q, "calibrating", observed, observe_channels, q, error));

    for (size_t i = 0; i < graph->node_count; i++) {
        /* A lookup in an embedding table shares the table's encoding. Calibration sees only a few of the table's rows,
         * so all the rows are added to the statistics here. */
        const hx_node *node = graph->nodes[i];
        if (node->op != HX_OP_GATHER || !hx_is_constant(node->in[0]) || !observed[node->out[0]->id]) continue;
        hx_channel_statistics *channels = &hx_notes(q, node->out[0])->channels;
        if (node->attr.index.axis < hx_rank(node->in[0]) - 1) HX_TRY(add_table(q, channels, node->in[0], error));
    }
    for (size_t i = 0; i < graph->value_count; i++)
        q->values[i].seen = range_seen(graph->values[i], &q->values[i].channels);
    return HX_OK;
}
