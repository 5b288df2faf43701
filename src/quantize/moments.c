#include "quantize/moments.h"

#include <string.h>

/* The most memory that moments may take at once. Further layers get another pass over the data. */
#define MOST_BYTES 2.5e9
/* Spans are halved from the first width to the second, until all the layers fit in one pass. */
#define WIDEST_SPAN 8192
#define NARROWEST_SPAN 2048
/* This many input rows are collected before they are added to the products, since one large product is faster. */
#define PENDING_ROWS 256

static int64_t width_at(const hx_moments *m, int64_t first) { return HX_MIN(m->span, m->channels - first); }

/* Cuts the channels into nearly equal spans, each of whole blocks. */
static hx_moments moments_for(const hx_quantizer *q, const hx_value *input, int64_t widest) {
    int64_t channels = hx_channel_count(input), spans = hx_ceil_div(channels, widest);
    size_t span = hx_round_up((size_t)hx_ceil_div(channels, spans), (size_t)HX_MAX(q->options.weight_block, 1));
    return (hx_moments){channels, HX_MIN((int64_t)span, channels)};
}

/* Flags the inputs that fit in memory in `observed`, and returns the index of the first node that was not covered. */
static size_t choose_inputs(const hx_quantizer *q, const bool *wanted, size_t first, int64_t widest, bool *observed) {
    memset(observed, 0, q->graph->value_count * sizeof *observed);
    double bytes = 0;
    for (size_t i = first; i < q->graph->node_count; i++) {
        if (!wanted[i] || observed[q->graph->nodes[i]->in[0]->id]) continue;
        if (bytes >= MOST_BYTES) return i;
        hx_moments m = moments_for(q, q->graph->nodes[i]->in[0], widest);
        observed[q->graph->nodes[i]->in[0]->id] = true;
        bytes += (double)m.channels * (double)(m.span + PENDING_ROWS) * sizeof(float);
    }
    return q->graph->node_count;
}

static hx_status flush_rows(hx_moments_pass *pass, hx_moments *m, hx_error *error) {
    for (int64_t first = 0; first < m->channels && m->pending_rows; first += m->span) {
        int64_t width = width_at(m, first);
        const float *rows = m->pending + first * PENDING_ROWS, *added = pass->scratch;
        float *products = m->products + first * m->span;
        HX_TRY(hx_multiply_columns(pass->multiplier, rows, rows, m->pending_rows, width, width, pass->scratch, error));
        /* The matrix is symmetric, so only its upper triangle is kept. */
        for (int64_t i = 0; i < width; i++) {
#pragma omp simd
            for (int64_t j = i; j < width; j++) products[i * width + j] += added[i * width + j];
        }
    }
    m->pending_rows = 0;
    return HX_OK;
}

static hx_status observe_rows(void *user, const hx_value *value, const void *data, hx_error *error) {
    hx_moments_pass *pass = user;
    hx_moments *m = &pass->inputs[value->id];
    for (const float *row = data; row < (const float *)data + hx_count(value); row += m->channels) {
#pragma omp simd
        for (int64_t c = 0; c < m->channels; c++) m->sums[c] += row[c];
        for (int64_t first = 0; first < m->channels; first += m->span)
            memcpy(m->pending + first * PENDING_ROWS + m->pending_rows * width_at(m, first), row + first,
                   (size_t)width_at(m, first) * sizeof *row);
        m->rows++;
        if (++m->pending_rows == PENDING_ROWS) HX_TRY(flush_rows(pass, m, error));
    }
    return HX_OK;
}

hx_status hx_measure_moments(hx_moments_pass *pass, const bool *wanted, size_t first, size_t *out_end,
                             hx_error *error) {
    const hx_quantizer *q = pass->q;
    size_t count = q->graph->value_count;
    bool *observed = HX_NEW(&pass->arena, bool, count);
    pass->inputs = HX_NEW(&pass->arena, hx_moments, count);
    if (!observed || !pass->inputs) return hx_fail_memory(error);
    int64_t widest = WIDEST_SPAN;
    while (widest > NARROWEST_SPAN && choose_inputs(q, wanted, 0, widest, observed) < q->graph->node_count) widest /= 2;
    *out_end = choose_inputs(q, wanted, first, widest, observed);

    size_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        if (!observed[i]) continue;
        hx_moments *m = &pass->inputs[i];
        *m = moments_for(q, q->graph->values[i], widest);
        m->sums = HX_NEW(&pass->arena, double, (size_t)m->channels);
        m->products = HX_NEW(&pass->arena, float, (size_t)(m->channels * m->span));
        m->pending = HX_NEW(&pass->arena, float, (size_t)(m->channels * PENDING_ROWS));
        if (!m->sums || !m->products || !m->pending) return hx_fail_memory(error);
        largest = HX_MAX(largest, (size_t)(m->span * m->span));
    }
    if (!largest) return HX_OK;
    pass->scratch = HX_NEW(&pass->arena, float, largest);
    if (!pass->scratch) return hx_fail_memory(error);
    HX_TRY(hx_replay(q, "measuring the inputs of layers", observed, observe_rows, pass, error));
    for (size_t i = 0; i < count; i++) HX_TRY(flush_rows(pass, &pass->inputs[i], error));
    return HX_OK;
}

hx_covariance hx_span_covariance(const hx_moments_pass *pass, const hx_moments *m, int64_t first,
                                 const float *factors) {
    int64_t n = width_at(m, first);
    const float *products = m->products + first * m->span;
    const double *sums = m->sums + first;
    for (int64_t i = 0; i < n; i++) {
        double mean = sums[i] / (double)m->rows;
        for (int64_t j = i; j < n; j++) {
            float divisor = factors ? factors[first + i] * factors[first + j] : 1;
            pass->scratch[i * n + j] = (float)(products[i * n + j] - mean * sums[j]) / divisor;
        }
    }
    return (hx_covariance){pass->scratch, first, n, m->rows};
}
