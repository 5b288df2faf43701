#include "quantize/moments.h"

#include <string.h>

#include "ir/sliding.h"

/* The most memory that moments may take at once. Further layers get another pass over the data. */
#define MOST_BYTES 2.5e9
/* Spans are halved from the first width to the second, until all the layers fit in one pass. */
#define WIDEST_SPAN 8192
#define NARROWEST_SPAN 2048
/* This many input rows are collected before they are added to the products, since one large product is faster. */
#define PENDING_ROWS 256
/* The products are computed in strips of this many columns, which leaves out most of the lower triangle. */
#define STRIP 384
/* An image has far more patches than a covariance needs. About this many are kept for each column. */
#define PATCHES_PER_COLUMN 32
/* Neighbouring patches are much alike, so this many count as one independent sample. */
#define PATCHES_PER_SAMPLE 3

static int64_t width_at(const hx_moments *m, int64_t first) { return HX_MIN(m->span, m->columns - first); }

bool hx_has_moments(const hx_node *layer) {
    return layer->op == HX_OP_LINEAR || (layer->op == HX_OP_CONV && layer->attr.window.groups == 1);
}

static bool reads_alike(const hx_node *a, const hx_node *b) {
    if (a->op == HX_OP_LINEAR || b->op == HX_OP_LINEAR) return a->op == b->op;
    for (int axis = 1; axis < hx_rank(a->in[1]); axis++)
        if (hx_dim(a->in[1], axis) != hx_dim(b->in[1], axis)) return false;
    return hx_attr_equal(HX_OP_CONV, &a->attr, &b->attr);
}

const hx_moments *hx_moments_of(const hx_moments_pass *pass, const hx_node *layer) {
    const hx_moments *m = pass->inputs[layer->in[0]->id];
    while (m && !reads_alike(m->layer, layer)) m = m->next;
    return m;
}

static int64_t rows_per_call(const hx_node *layer) { return hx_count(layer->out[0]) / hx_dim(layer->out[0], -1); }

/* Cuts the columns into nearly equal spans, each of whole blocks. */
static hx_moments moments_for(const hx_quantizer *q, const hx_node *layer, int64_t widest) {
    int64_t columns = hx_weight_matrix_of(layer).columns, spans = hx_ceil_div(columns, widest);
    size_t span = hx_round_up((size_t)hx_ceil_div(columns, spans), (size_t)HX_MAX(q->options.weight_block, 1));
    double rows = (double)rows_per_call(layer) * (double)q->samples.count;
    double share = layer->op == HX_OP_CONV ? fmin(PATCHES_PER_COLUMN * (double)columns / rows, 1) : 1;
    return (hx_moments){layer, NULL, columns, HX_MIN((int64_t)span, columns), share};
}

/* Lists the moments that fit in memory. *out_end is the index of the first node that was not covered. False when out of
 * memory. */
static bool choose_inputs(hx_moments_pass *pass, const bool *wanted, size_t first, int64_t widest, size_t *out_end) {
    const hx_graph *graph = pass->q->graph;
    memset((void *)pass->inputs, 0, graph->value_count * sizeof *pass->inputs);
    double bytes = 0;
    for (*out_end = first; *out_end < graph->node_count; ++*out_end) {
        const hx_node *layer = graph->nodes[*out_end];
        if (!wanted[layer->id] || hx_moments_of(pass, layer)) continue;
        if (bytes >= MOST_BYTES) break;
        hx_moments *m = HX_NEW(&pass->arena, hx_moments, 1);
        if (!m) return false;
        *m = moments_for(pass->q, layer, widest);
        m->next = pass->inputs[layer->in[0]->id];
        pass->inputs[layer->in[0]->id] = m;
        bytes += (double)m->columns * (double)(m->span + PENDING_ROWS) * sizeof(float);
    }
    return true;
}

static void copy_strip(const hx_moments *m, int64_t first, int64_t width, float *strip) {
    for (int64_t row = 0; row < m->pending_rows; row++)
        memcpy(strip + row * width, m->pending + row * m->columns + first, (size_t)width * sizeof *strip);
}

/* The matrix is symmetric, so only its upper triangle is kept. */
static hx_status add_to_span(const hx_moments_pass *pass, const hx_moments *m, int64_t first, hx_error *error) {
    int64_t n = width_at(m, first);
    for (int64_t top = 0; top < n; top += STRIP) {
        int64_t height = HX_MIN(n - top, STRIP), width = n - top;
        float *left = pass->strips, *right = left + PENDING_ROWS * height;
        copy_strip(m, first + top, height, left);
        copy_strip(m, first + top, width, right);
        HX_TRY(
            hx_multiply_columns(pass->multiplier, left, right, m->pending_rows, height, width, pass->scratch, error));
        for (int64_t i = 0; i < height; i++) {
            float *products = m->products + first * m->span + (top + i) * n + top;
            const float *added = pass->scratch + i * width;
#pragma omp simd
            for (int64_t j = i; j < width; j++) products[j] += added[j];
        }
    }
    return HX_OK;
}

static hx_status flush_rows(const hx_moments_pass *pass, hx_moments *m, hx_error *error) {
    for (int64_t first = 0; first < m->columns && m->pending_rows; first += m->span)
        HX_TRY(add_to_span(pass, m, first, error));
    m->pending_rows = 0;
    return HX_OK;
}

static void read_row(const hx_moments *m, const float *input, int64_t index, float *row) {
    if (m->layer->op == HX_OP_LINEAR) {
        memcpy(row, input + index * m->columns, (size_t)m->columns * sizeof *row);
        return;
    }
    hx_sliding s = hx_sliding_of(m->layer);
    int64_t channels = m->columns / s.taps;
    for (int64_t tap = 0; tap < s.taps; tap++, row += channels) {
        int64_t pixel = hx_sliding_pixel(&s, index % s.anchors, tap);
        if (pixel < 0)
            memset(row, 0, (size_t)channels * sizeof *row);
        else
            memcpy(row, input + (index / s.anchors * s.pixels + pixel) * channels, (size_t)channels * sizeof *row);
    }
}

static void add_row(double *sums, const float *row, int64_t count) {
#pragma omp simd
    for (int64_t c = 0; c < count; c++) sums[c] += row[c];
}

static hx_status observe_rows(void *user, const hx_value *value, const void *data, hx_error *error) {
    const hx_moments_pass *pass = user;
    for (hx_moments *m = pass->inputs[value->id]; m; m = m->next) {
        for (int64_t index = 0, count = rows_per_call(m->layer); index < count; index++, m->rows++) {
            float *row = m->pending + m->pending_rows * m->columns;
            read_row(m, data, index, row);
            add_row(m->sums, row, m->columns);
            /* Rows are kept at random, since a fixed step could fall on the same edge of every image. */
            if ((double)hx_hash(&m->rows, sizeof m->rows, 0) > m->share * 0x1p64) continue;
            add_row(m->kept_sums, row, m->columns);
            m->kept_rows++;
            if (++m->pending_rows == PENDING_ROWS) HX_TRY(flush_rows(pass, m, error));
        }
    }
    return HX_OK;
}

static bool start_moments(hx_arena *arena, hx_moments *m) {
    m->sums = HX_NEW(arena, double, (size_t)m->columns);
    m->kept_sums = HX_NEW(arena, double, (size_t)m->columns);
    m->products = HX_NEW(arena, float, (size_t)(m->columns * m->span));
    m->pending = HX_NEW(arena, float, (size_t)(m->columns * PENDING_ROWS));
    return m->sums && m->kept_sums && m->products && m->pending;
}

hx_status hx_measure_moments(hx_moments_pass *pass, const bool *wanted, size_t first, size_t *out_end,
                             hx_error *error) {
    const hx_quantizer *q = pass->q;
    size_t count = q->graph->value_count;
    bool *observed = HX_NEW(&pass->arena, bool, count);
    pass->inputs = HX_NEW(&pass->arena, hx_moments *, count);
    if (!observed || !pass->inputs) return hx_fail_memory(error);
    int64_t widest = WIDEST_SPAN;
    for (; widest > NARROWEST_SPAN; widest /= 2) {
        if (!choose_inputs(pass, wanted, 0, widest, out_end)) return hx_fail_memory(error);
        if (*out_end == q->graph->node_count) break;
    }
    if (!choose_inputs(pass, wanted, first, widest, out_end)) return hx_fail_memory(error);

    size_t span = 0;
    for (size_t i = 0; i < count; i++) {
        for (hx_moments *m = pass->inputs[i]; m; m = m->next) {
            if (!start_moments(&pass->arena, m)) return hx_fail_memory(error);
            span = HX_MAX(span, (size_t)m->span);
            observed[i] = true;
        }
    }
    if (!span) return HX_OK;
    pass->scratch = HX_NEW(&pass->arena, float, span *span);
    pass->strips = HX_NEW(&pass->arena, float, 2 * span * PENDING_ROWS);
    if (!pass->scratch || !pass->strips) return hx_fail_memory(error);
    HX_TRY(hx_replay(q, "measuring the inputs of layers", observed, observe_rows, pass, error));
    for (size_t i = 0; i < count; i++)
        for (hx_moments *m = pass->inputs[i]; m; m = m->next) HX_TRY(flush_rows(pass, m, error));
    return HX_OK;
}

hx_covariance hx_span_covariance(const hx_moments_pass *pass, const hx_moments *m, int64_t first,
                                 const float *factors) {
    int64_t n = width_at(m, first), channels = hx_channel_count(m->layer->in[0]);
    const float *products = m->products + first * m->span;
    const double *sums = m->kept_sums + first;
    float *divisors = pass->strips;
    for (int64_t i = 0; i < n; i++) divisors[i] = factors ? factors[(first + i) % channels] : 1;
    for (int64_t i = 0; i < n; i++) {
        double mean = sums[i] / (double)m->kept_rows;
#pragma omp simd
        for (int64_t j = i; j < n; j++)
            pass->scratch[i * n + j] = (float)(products[i * n + j] - mean * sums[j]) / (divisors[i] * divisors[j]);
    }
    int64_t samples = m->layer->op == HX_OP_CONV ? hx_ceil_div(m->kept_rows, PATCHES_PER_SAMPLE) : m->kept_rows;
    return (hx_covariance){pass->scratch, first, n, samples};
}
