/* Softmax, norms and reductions. */
#include "cpu/kernels/f32/internal.h"

/* Long sums are made in runs of this many vectors, which bounds the growth of rounding error. */
#define RUN_LENGTH 128
#define COLUMN_VECTORS 4
#define ROW_VECTORS 4

#define FOR_EACH_VECTOR(count) for (int64_t at = 0, left = (count); left > 0; at += HX_LANES, left -= HX_LANES)

/* Each pass over a row depends on the previous pass. Interleaving this many rows hides that latency. */
#define INTERLEAVED_ROWS 8
#define INTERLEAVED_FLOATS 4096 /* but no more than stay in the first-level cache */

static int64_t rows_to_interleave(int64_t columns) {
    return columns * INTERLEAVED_ROWS <= INTERLEAVED_FLOATS ? INTERLEAVED_ROWS
           : columns * 2 <= INTERLEAVED_FLOATS              ? 2
                                                            : 1;
}

typedef struct score_row {
    const float *in, *mask;
    float *out;
    float scale;
} score_row;

HX_INLINE score_row row_at(const hx_softmax_rows *rows, int64_t row) {
    const float *mask = rows->mask.data ? rows->mask.data + row * rows->mask.stride : NULL;
    return (score_row){rows->in.data + row * rows->in.stride, mask, rows->out.data + row * rows->out.stride,
                       rows->scale};
}

/* Loads in * scale + mask. Lanes past the end of the row become -inf. */
HX_INLINE hx_floats scores_at(score_row row, int64_t at, int64_t left) {
    hx_floats x = hx_load_up_to(row.in + at, left) * row.scale;
    return hx_fill_beyond(row.mask ? x + hx_load_up_to(row.mask + at, left) : x, left, -INFINITY);
}

/* The maximum may miss a NaN score. That is harmless, because the exponent pass turns the whole row into NaN. */
HX_INLINE float largest_score(score_row row, int64_t count) {
    hx_floats largest = hx_splat(-INFINITY), other = largest;
    int64_t at = 0;
    for (; at + 2 * HX_LANES <= count; at += 2 * HX_LANES) {
        largest = hx_at_least(largest, scores_at(row, at, HX_LANES));
        other = hx_at_least(other, scores_at(row, at + HX_LANES, HX_LANES));
    }
    for (; at < count; at += HX_LANES) largest = hx_at_least(largest, scores_at(row, at, count - at));
    return hx_max_lanes(hx_at_least(largest, other));
}

HX_INLINE hx_floats write_power(score_row row, int64_t at, int64_t left, float largest, bool takes_log) {
    hx_floats x = scores_at(row, at, left) - largest, power = hx_exp_of_negative(x);
    hx_store_up_to(row.out + at, takes_log ? x : power, left);
    return power;
}

HX_INLINE float write_powers(score_row row, int64_t count, float largest, bool takes_log) {
    double total = 0;
    for (int64_t at = 0; at < count;) {
        const int64_t end = HX_MIN(count, at + HX_RUN_TERMS * HX_LANES);
        hx_floats sums = hx_zeros();
        for (; at + HX_LANES <= end; at += HX_LANES) sums += write_power(row, at, HX_LANES, largest, takes_log);
        if (at < end) sums += write_power(row, at, end - at, largest, takes_log);
        total += hx_sum_lanes(sums);
        at = end;
    }
    return (float)total;
}

/* out = (in - center) * factor + bias */
static void standardize_row(float *out, const float *in, int64_t count, float center, float factor, float bias) {
    int64_t at = 0;
    for (; at + HX_LANES <= count; at += HX_LANES)
        hx_store(out + at, hx_fma(hx_load(in + at) - center, hx_splat(factor), hx_splat(bias)));
    if (at == count) return;
    const int left = (int)(count - at);
    hx_store_part(out + at, hx_fma(hx_load_part(in + at, left) - center, hx_splat(factor), hx_splat(bias)), left);
}

void HX_ENTRY(softmax)(const hx_softmax_rows *given) {
    const hx_softmax_rows rows = *given;
    const int64_t count = rows.out.columns, most = rows_to_interleave(count);
    for (int64_t first = 0; first < rows.out.rows; first += most) {
        const int64_t taken = HX_MIN(most, rows.out.rows - first);
        float largest[INTERLEAVED_ROWS], sums[INTERLEAVED_ROWS];
        for (int64_t i = 0; i < taken; i++) largest[i] = largest_score(row_at(&rows, first + i), count);
        for (int64_t i = 0; i < taken; i++) {
            bool is_masked = rows.factors && largest[i] == -INFINITY;
            sums[i] = write_powers(row_at(&rows, first + i), count, is_masked ? 0 : largest[i], rows.takes_log);
        }
        for (int64_t i = 0; i < taken; i++) {
            float *out = row_at(&rows, first + i).out;
            if (rows.factors)
                rows.factors[first + i] = sums[i] == 0 ? 0 : 1 / sums[i];
            else
                standardize_row(out, out, count, rows.takes_log ? logf(sums[i]) : 0, rows.takes_log ? 1 : 1 / sums[i],
                                0);
        }
    }
}

/* Gives each of `width` figures the maximum or the sum of those that lie a multiple of `period` from it. */
static void pool_figures(float *figures, int64_t width, int64_t period, bool is_sum) {
    for (int64_t i = width - 1; i >= period; i--) {
        float *earlier = &figures[i - period];
        *earlier = is_sum ? *earlier + figures[i] : HX_MAX(*earlier, figures[i]);
    }
    for (int64_t i = period; i < width; i++) figures[i] = figures[i - period];
}

/* Each pass goes along the rows, since a walk down a column would miss the cache when rows are far apart. Narrow rows
 * that lie end to end are taken `fold` at a time, as one wide row. */
void HX_ENTRY(softmax_columns)(const hx_block *result, const hx_source_block *operand, bool takes_log) {
    const hx_block out = *result;
    const hx_source_block in = *operand;
    const bool folds =
        out.stride == out.columns && in.stride == out.columns && out.columns < 2 * HX_LANES && out.rows >= RUN_LENGTH;
    const int64_t fold = folds ? HX_LANES : 1, width = fold * out.columns;
    float peaks[HX_SOFTMAX_COLUMNS], sums[HX_SOFTMAX_COLUMNS], totals[HX_SOFTMAX_COLUMNS];
    FOR_EACH_VECTOR(width) {
        hx_store(peaks + at, hx_splat(-INFINITY));
        hx_store(sums + at, hx_zeros());
        hx_store(totals + at, hx_zeros());
    }
    for (int64_t row = 0; row < out.rows; row += fold) {
        const score_row scores = {in.data + row * in.stride, NULL, NULL, 1};
        FOR_EACH_VECTOR(HX_MIN(fold, out.rows - row) * out.columns)
        hx_store(peaks + at, hx_at_least(hx_load(peaks + at), scores_at(scores, at, left)));
    }
    pool_figures(peaks, width, out.columns, false);
    for (int64_t row = 0, runs = 1; row < out.rows; row += fold, runs++) {
        const score_row scores = {in.data + row * in.stride, NULL, out.data + row * out.stride, 1};
        FOR_EACH_VECTOR(HX_MIN(fold, out.rows - row) * out.columns) {
            const hx_floats x = scores_at(scores, at, left) - hx_load(peaks + at), power = hx_exp_of_negative(x);
            hx_store_up_to(scores.out + at, takes_log ? x : power, left);
            hx_store(sums + at, hx_load(sums + at) + power);
        }
        if (runs % RUN_LENGTH != 0 && row + fold < out.rows) continue;
        FOR_EACH_VECTOR(width) {
            hx_store(totals + at, hx_load(totals + at) + hx_load(sums + at));
            hx_store(sums + at, hx_zeros());
        }
    }
    pool_figures(totals, width, out.columns, true);
    const hx_block figures = {totals, 0, 1, width};
    if (takes_log)
        HX_ENTRY(map_unary)(HX_OP_LOG, &(hx_attr){0}, &figures, &(hx_source_block){totals});
    else
        HX_ENTRY(map_binary)(HX_OP_DIV, &figures, &(hx_source_block){&(float){1}, 0, true}, &(hx_source_block){totals});
    const int64_t whole = out.rows / fold;
    const hx_block parts[] = {{out.data, fold * out.stride, whole, width},
                              {out.data + whole * width, 0, 1, out.rows % fold * out.columns}};
    for (int i = 0; i < 2 && parts[i].columns > 0; i++) {
        HX_ENTRY(map_binary)(takes_log ? HX_OP_SUB : HX_OP_MUL, &parts[i],
                             &(hx_source_block){parts[i].data, parts[i].stride}, &(hx_source_block){totals});
    }
}

void HX_ENTRY(softmax_down)(const hx_running_softmax *given) {
    const hx_block scores = given->scores, mixed = given->mixed;
    for (int64_t column = 0; column < scores.columns; column += HX_LANES) {
        float *first = scores.data + column;
        const hx_floats before = hx_load(given->peaks + column);
        hx_floats peak = before, other = hx_load(first + (scores.rows - 1) * scores.stride);
        for (int64_t row = 0; row + 1 < scores.rows; row += 2) {
            peak = hx_at_least(peak, hx_load(first + row * scores.stride));
            other = hx_at_least(other, hx_load(first + (row + 1) * scores.stride));
        }
        peak = hx_at_least(peak, other);
        hx_store(given->peaks + column, peak);
        /* While all of a column's scores are -inf, its powers are 0. */
        const hx_floats shift = hx_select(hx_equal(peak, hx_splat(-INFINITY)), hx_zeros(), peak);
        hx_floats sum = hx_zeros();
        for (int64_t row = 0; row < scores.rows; row++) {
            hx_floats power = hx_exp_of_negative(hx_load(first + row * scores.stride) - shift);
            hx_store(first + row * scores.stride, power);
            sum += power;
        }
        const hx_floats factor = hx_exp_of_negative(before - shift);
        hx_store(given->sums + column, hx_fma(hx_load(given->sums + column), factor, sum));
        for (float *at = mixed.data + column; at < mixed.data + mixed.rows * mixed.stride; at += mixed.stride)
            hx_store(at, hx_load(at) * factor);
    }
}

HX_INLINE hx_floats add_term(hx_floats sums, hx_floats x, bool squares) {
    return squares ? hx_fma(x, x, sums) : sums + x;
}

/* Sums x over a row, or (x - center)^2 with `squares`. */
HX_INLINE float sum_row(const float *in, int64_t count, float center, bool squares) {
    const float shift = squares ? center : 0;
    double total = 0;
    for (int64_t at = 0; at < count;) {
        const int64_t end = HX_MIN(count, at + RUN_LENGTH * ROW_VECTORS * HX_LANES);
        hx_floats sums[ROW_VECTORS] = {0};
        for (; at + ROW_VECTORS * HX_LANES <= end; at += ROW_VECTORS * HX_LANES) {
            HX_UNROLL for (int v = 0; v < ROW_VECTORS; v++) sums[v] =
                add_term(sums[v], hx_load(in + at + v * HX_LANES) - shift, squares);
        }
        for (; at + HX_LANES <= end; at += HX_LANES) sums[0] = add_term(sums[0], hx_load(in + at) - shift, squares);
        if (at < end)
            sums[1] =
                add_term(sums[1], hx_fill_beyond(hx_load_part(in + at, (int)(end - at)) - shift, end - at, 0), squares);
        const float sum = hx_sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
        if (end == count && total == 0) return sum;
        total += sum;
        at = end;
    }
    return (float)total;
}

static float sum_of_row(const float *in, int64_t count) { return sum_row(in, count, 0, false); }
static float squares_of_row(const float *in, int64_t count, float center) { return sum_row(in, count, center, true); }

HX_INLINE void normalize_vector(const hx_norm_rows *rows, const float *in, float *out, int64_t at, int64_t left,
                                float mean, float factor) {
    const hx_floats shift = rows->bias ? hx_load_up_to(rows->bias + at, left) : hx_zeros();
    const hx_floats x = (hx_load_up_to(in + at, left) - mean) * factor;
    hx_store_up_to(out + at, hx_fma(x, hx_load_up_to(rows->scale + at, left), shift), left);
}

void HX_ENTRY(normalize)(const hx_norm_rows *given) {
    const hx_norm_rows rows = *given;
    const int64_t count = rows.out.columns, most = rows_to_interleave(count);
    for (int64_t first = 0; first < rows.out.rows; first += most) {
        const int64_t taken = HX_MIN(most, rows.out.rows - first);
        const float *start = rows.in.data + first * rows.in.stride;
        float means[INTERLEAVED_ROWS], factors[INTERLEAVED_ROWS];
        for (int64_t i = 0; i < taken; i++)
            means[i] = rows.bias ? sum_of_row(start + i * rows.in.stride, count) / (float)count : 0;
        for (int64_t i = 0; i < taken; i++)
            factors[i] =
                1 / sqrtf(squares_of_row(start + i * rows.in.stride, count, means[i]) / (float)count + rows.epsilon);
        for (int64_t i = 0; i < taken; i++) {
            const float *in = start + i * rows.in.stride, mean = means[i], factor = factors[i];
            float *out = rows.out.data + (first + i) * rows.out.stride;
            int64_t at = 0;
            for (; at + HX_LANES <= count; at += HX_LANES) normalize_vector(&rows, in, out, at, HX_LANES, mean, factor);
            if (at < count) normalize_vector(&rows, in, out, at, count - at, mean, factor);
        }
    }
}

void HX_ENTRY(standardize)(const hx_standard_scores *given) {
    const hx_standard_scores s = *given;
    for (int64_t row = 0; row < s.out.rows; row++) {
        const float *in = s.in.data + row * s.in.stride;
        float *out = s.out.data + row * s.out.stride;
        if (s.is_uniform) {
            standardize_row(out, in, s.out.columns, *s.centers, *s.factors, *s.biases);
            continue;
        }
        FOR_EACH_VECTOR(s.out.columns) {
            const hx_floats x = hx_load_up_to(in + at, left) - hx_load_up_to(s.centers + at, left);
            hx_store_up_to(out + at, hx_fma(x, hx_load_up_to(s.factors + at, left), hx_load_up_to(s.biases + at, left)),
                           left);
        }
    }
}

/* AMIN is computed as -max(-x), so one loop serves both AMIN and AMAX. */
static float sign_of(hx_op op) { return op == HX_OP_AMIN ? -1 : 1; }

static float extreme_of_row(const float *in, int64_t count, float sign) {
    hx_floats largest = hx_splat(-INFINITY), other = largest;
    hx_ints is_nan = {0}; /* all ones, which is a NaN too */
    int64_t at = 0;
    for (; at + 2 * HX_LANES <= count; at += 2 * HX_LANES) {
        const hx_floats x = hx_load(in + at) * sign, y = hx_load(in + at + HX_LANES) * sign;
        largest = hx_at_least(largest, x);
        other = hx_at_least(other, y);
        is_nan |= (x != x) | (y != y); /* NOLINT(misc-redundant-expression) */
    }
    largest = (hx_floats)((hx_ints)hx_at_least(largest, other) | is_nan);
    for (; at < count; at += HX_LANES)
        largest = hx_maximum(largest, hx_fill_beyond(hx_load_up_to(in + at, count - at) * sign, count - at, -INFINITY));
    return hx_any(hx_is_nan(largest)) ? NAN : hx_max_lanes(largest) * sign;
}

void HX_ENTRY(reduce_rows)(const hx_reduction *reduction) {
    const hx_reduction r = *reduction;
    if (r.op == HX_OP_SUM && !r.centers && r.columns <= RUN_LENGTH) { /* short rows need only one run of sums */
        const int64_t whole = r.columns & -HX_LANES;
        for (int64_t row = 0; row < r.rows; row++) {
            const float *in = r.in.data + row * r.in.stride;
            hx_floats sums = hx_load_part(in + whole, (int)(r.columns - whole));
            for (int64_t at = 0; at < whole; at += HX_LANES) sums += hx_load(in + at);
            r.out[row] = hx_sum_lanes(sums) * r.scale;
        }
        return;
    }
    for (int64_t row = 0; row < r.rows; row++) {
        const float *in = r.in.data + row * r.in.stride;
        const float result = r.op != HX_OP_SUM ? extreme_of_row(in, r.columns, sign_of(r.op))
                             : r.centers       ? squares_of_row(in, r.columns, r.centers[row])
                                               : sum_of_row(in, r.columns);
        r.out[row] = result * r.scale;
    }
}

HX_INLINE void sum_down(const hx_reduction *r, int64_t column, int vectors, int64_t left) {
    hx_floats totals[COLUMN_VECTORS], centers[COLUMN_VECTORS];
    HX_UNROLL for (int v = 0; v < vectors; v++) {
        totals[v] = hx_zeros();
        centers[v] = r->centers ? hx_load_up_to(r->centers + column + v * HX_LANES, left) : hx_zeros();
    }
    for (int64_t row = 0; row < r->rows; row++) {
        HX_UNROLL for (int v = 0; v < vectors; v++) {
            hx_floats x = hx_load_up_to(r->in.data + row * r->in.stride + column + v * HX_LANES, left);
            totals[v] = r->centers ? add_term(totals[v], x - centers[v], true) : totals[v] + x;
        }
    }
    HX_UNROLL for (int v = 0; v < vectors; v++)
        hx_store_up_to(r->out + column + v * HX_LANES, totals[v] * r->scale, left);
}

void HX_ENTRY(sum_columns)(const hx_reduction *reduction) {
    const hx_reduction r = *reduction;
    int64_t column = 0;
    for (; column + COLUMN_VECTORS * HX_LANES <= r.columns; column += COLUMN_VECTORS * HX_LANES)
        sum_down(&r, column, COLUMN_VECTORS, HX_LANES);
    for (; column < r.columns; column += HX_LANES) sum_down(&r, column, 1, r.columns - column);
}
