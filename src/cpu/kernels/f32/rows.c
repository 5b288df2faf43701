/* Softmax, norms and reductions. */
#include "cpu/kernels/f32/internal.h"

/* Long sums are made in runs of this many vectors, which bounds the growth of rounding error. */
#define RUN_LENGTH 128
#define COLUMN_VECTORS 4

#define FOR_EACH_VECTOR(count) for (int64_t at = 0, left = (count); left > 0; at += HX_LANES, left -= HX_LANES)

/* Each pass over a row depends on the previous pass. Interleaving this many rows hides that latency. */
#define SOFTMAX_ROWS 8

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
    hx_floats x = scores_at(row, at, left) - largest;
    hx_floats power = hx_exp2_in_range(hx_at_least(x * HX_LOG2_E, hx_splat(-200)));
    hx_store_up_to(row.out + at, takes_log ? x : power, left);
    return power;
}

HX_INLINE float write_powers(score_row row, int64_t count, float largest, bool takes_log) {
    hx_floats total = hx_zeros();
    for (int64_t at = 0; at < count;) {
        const int64_t end = HX_MIN(count, at + HX_RUN_TERMS * HX_LANES);
        hx_floats sums = hx_zeros();
        for (; at + HX_LANES <= end; at += HX_LANES) sums += write_power(row, at, HX_LANES, largest, takes_log);
        if (at < end) sums += write_power(row, at, end - at, largest, takes_log);
        total += sums;
        at = end;
    }
    return hx_sum_lanes(total);
}

void HX_ENTRY(softmax)(const hx_softmax_rows *given) {
    const hx_softmax_rows rows = *given;
    const int64_t count = rows.out.columns;
    for (int64_t first = 0; first < rows.out.rows; first += SOFTMAX_ROWS) {
        const int64_t taken = HX_MIN(SOFTMAX_ROWS, rows.out.rows - first);
        float largest[SOFTMAX_ROWS], sums[SOFTMAX_ROWS];
        for (int64_t i = 0; i < taken; i++) largest[i] = largest_score(row_at(&rows, first + i), count);
        for (int64_t i = 0; i < taken; i++) {
            bool is_masked = rows.factors && largest[i] == -INFINITY;
            sums[i] = write_powers(row_at(&rows, first + i), count, is_masked ? 0 : largest[i], rows.takes_log);
        }
        for (int64_t i = 0; i < taken; i++) {
            if (rows.factors) {
                rows.factors[first + i] = sums[i] == 0 ? 0 : 1 / sums[i];
                continue;
            }
            float *out = row_at(&rows, first + i).out;
            hx_floats factor = hx_splat(rows.takes_log ? 1 : 1 / sums[i]),
                      shift = hx_splat(rows.takes_log ? -logf(sums[i]) : 0);
            FOR_EACH_VECTOR(count) hx_store_up_to(out + at, hx_fma(hx_load_up_to(out + at, left), factor, shift), left);
        }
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

/* Sums x - center over a row, or (x - center)^2 with `squares`. */
HX_INLINE float sum_row(const float *in, int64_t count, float center, bool squares) {
    hx_floats total = hx_zeros();
    for (int64_t done = 0; done < count; done += RUN_LENGTH * HX_LANES) {
        hx_floats sums = hx_zeros(), other_sums = hx_zeros();
        FOR_EACH_VECTOR(HX_MIN(count - done, RUN_LENGTH * HX_LANES)) {
            hx_floats x = hx_fill_beyond(hx_load_up_to(in + done + at, left) - center, left, 0);
            hx_floats next = squares ? hx_fma(x, x, other_sums) : other_sums + x;
            other_sums = sums;
            sums = next;
        }
        total += sums + other_sums;
    }
    return hx_sum_lanes(total);
}

void HX_ENTRY(normalize)(const hx_norm_rows *rows) {
    const int64_t count = rows->out.columns;
    const float *scale = rows->scale, *bias = rows->bias;
    for (int64_t row = 0; row < rows->out.rows; row++) {
        const float *in = rows->in.data + row * rows->in.stride;
        float *out = rows->out.data + row * rows->out.stride;
        float mean = bias ? sum_row(in, count, 0, false) / (float)count : 0;
        float factor = 1 / sqrtf(sum_row(in, count, mean, true) / (float)count + rows->epsilon);
        FOR_EACH_VECTOR(count) {
            hx_floats x = (hx_load_up_to(in + at, left) - mean) * factor;
            hx_floats shift = bias ? hx_load_up_to(bias + at, left) : hx_zeros();
            hx_store_up_to(out + at, hx_fma(x, hx_load_up_to(scale + at, left), shift), left);
        }
    }
}

/* AMIN is computed as -max(-x), so one loop serves both AMIN and AMAX. */
static float sign_of(hx_op op) { return op == HX_OP_AMIN ? -1 : 1; }

static float extreme_of_row(const float *in, int64_t count, float sign) {
    hx_floats largest = hx_splat(-INFINITY);
    FOR_EACH_VECTOR(count)
    largest = hx_maximum(largest, hx_fill_beyond(hx_load_up_to(in + at, left) * sign, left, -INFINITY));
    return hx_any(hx_is_nan(largest)) ? NAN : hx_max_lanes(largest) * sign;
}

void HX_ENTRY(reduce_rows)(const hx_reduction *reduction) {
    for (int64_t row = 0; row < reduction->rows; row++) {
        const float *in = reduction->in.data + row * reduction->in.stride;
        float result = reduction->op == HX_OP_SUM ? sum_row(in, reduction->columns, 0, false)
                                                  : extreme_of_row(in, reduction->columns, sign_of(reduction->op));
        reduction->out[row] = result * reduction->scale;
    }
}

/* Reduces up to RUN_LENGTH rows and combines the result with `out`, which holds the result for the earlier rows. */
HX_INLINE void reduce_run(const hx_reduction *r, int64_t first_row, int64_t column, int vectors, int64_t left) {
    const bool is_sum = r->op == HX_OP_SUM;
    const float sign = sign_of(r->op);
    const int64_t end_row = HX_MIN(first_row + RUN_LENGTH, r->rows);
    hx_floats totals[COLUMN_VECTORS], centers[COLUMN_VECTORS];
    HX_UNROLL for (int v = 0; v < vectors; v++) {
        totals[v] = hx_splat(is_sum ? 0 : -INFINITY);
        centers[v] = r->centers ? hx_load_up_to(r->centers + column + v * HX_LANES, left) : hx_zeros();
    }
    for (int64_t row = first_row; row < end_row; row++) {
        HX_UNROLL for (int v = 0; v < vectors; v++) {
            hx_floats x = hx_load_up_to(r->in.data + row * r->in.stride + column + v * HX_LANES, left);
            if (r->centers)
                totals[v] = hx_fma(x - centers[v], x - centers[v], totals[v]);
            else
                totals[v] = is_sum ? totals[v] + x : hx_maximum(totals[v], x * sign);
        }
    }
    HX_UNROLL for (int v = 0; v < vectors; v++) {
        float *out = r->out + column + v * HX_LANES;
        if (first_row > 0) {
            hx_floats before = hx_load_up_to(out, left);
            totals[v] = is_sum ? totals[v] + before : hx_maximum(totals[v], before);
        }
        hx_store_up_to(out, end_row == r->rows ? totals[v] * (sign * r->scale) : totals[v], left);
    }
}

void HX_ENTRY(reduce_columns)(const hx_reduction *reduction) {
    const hx_reduction r = *reduction;
    for (int64_t row = 0; row < r.rows; row += RUN_LENGTH) {
        int64_t column = 0;
        for (; column + COLUMN_VECTORS * HX_LANES <= r.columns; column += COLUMN_VECTORS * HX_LANES) {
            reduce_run(&r, row, column, COLUMN_VECTORS, HX_LANES);
        }
        for (; column < r.columns; column += HX_LANES) reduce_run(&r, row, column, 1, r.columns - column);
    }
}
