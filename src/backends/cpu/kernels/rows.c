/* Softmax, norms and reductions. */
#include "backends/cpu/kernels/internal.h"

/* Long sums are made in runs of this many vectors, which bounds the growth of rounding error. */
#define RUN_LENGTH 128
#define COLUMN_VECTORS 4

#define FOR_EACH_VECTOR(count) for (int64_t at = 0, left = (count); left > 0; at += HX_LANES, left -= HX_LANES)

/* Writes the scores to `out`, and returns the largest that is not NaN. */
static float write_scores(float *out, const float *in, const float *mask, float scale, int64_t count) {
    hx_floats largest = hx_splat(-INFINITY);
    FOR_EACH_VECTOR(count) {
        hx_floats x = hx_load_up_to(in + at, left) * scale;
        if (mask) x += hx_load_up_to(mask + at, left);
        hx_store_up_to(out + at, x, left);
        x = hx_fill_beyond(x, left, -INFINITY);
        largest = hx_select(hx_less(largest, x), x, largest);
    }
    return hx_max_lanes(largest);
}

static void softmax_row(const hx_softmax_rows *rows, float *out, float largest) {
    const int64_t count = rows->out.columns;
    const bool takes_log = rows->takes_log, is_masked = rows->zeroes_masked_rows && largest == -INFINITY;
    if (is_masked) largest = 0;
    hx_floats sums = hx_zeros();
    FOR_EACH_VECTOR(count) {
        hx_floats x = hx_load_up_to(out + at, left) - largest;
        hx_floats power = hx_exp2_in_range(hx_limit(x * HX_LOG2_E, hx_splat(-200), hx_zeros()));
        sums += hx_fill_beyond(power, left, 0);
        hx_store_up_to(out + at, takes_log ? x : power, left);
    }
    float sum = hx_sum_lanes(sums);
    if (is_masked && sum == 0) return;
    hx_floats factor = hx_splat(takes_log ? 1 : 1 / sum), shift = hx_splat(takes_log ? -logf(sum) : 0);
    FOR_EACH_VECTOR(count) hx_store_up_to(out + at, hx_fma(hx_load_up_to(out + at, left), factor, shift), left);
}

void HX_FOR_ISA(hx_softmax)(const hx_softmax_rows *rows) {
    for (int64_t row = 0; row < rows->out.rows; row++) {
        float *out = rows->out.data + row * rows->out.stride;
        const float *mask = rows->mask.data ? rows->mask.data + row * rows->mask.stride : NULL;
        softmax_row(rows, out,
                    write_scores(out, rows->in.data + row * rows->in.stride, mask, rows->scale, rows->out.columns));
    }
}

/* The sum of the distances from `center`, or of their squares. */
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

void HX_FOR_ISA(hx_normalize)(const hx_norm_rows *rows) {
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

/* A minimum is the maximum of the negated values, negated. */
static float sign_of(hx_op op) { return op == HX_OP_AMIN ? -1 : 1; }

static float extreme_of_row(const float *in, int64_t count, float sign) {
    hx_floats largest = hx_splat(-INFINITY);
    FOR_EACH_VECTOR(count)
    largest = hx_maximum(largest, hx_fill_beyond(hx_load_up_to(in + at, left) * sign, left, -INFINITY));
    return hx_any(hx_is_nan(largest)) ? NAN : hx_max_lanes(largest) * sign;
}

void HX_FOR_ISA(hx_reduce_rows)(const hx_reduction *reduction) {
    for (int64_t row = 0; row < reduction->rows; row++) {
        const float *in = reduction->in.data + row * reduction->in.stride;
        float result = reduction->op == HX_OP_SUM ? sum_row(in, reduction->columns, 0, false)
                                                  : extreme_of_row(in, reduction->columns, sign_of(reduction->op));
        reduction->out[row] = result * reduction->scale;
    }
}

/* Folds a run of rows into `out`, which holds the result of the runs before it. */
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

void HX_FOR_ISA(hx_reduce_columns)(const hx_reduction *reduction) {
    const hx_reduction r = *reduction;
    for (int64_t row = 0; row < r.rows; row += RUN_LENGTH) {
        int64_t column = 0;
        for (; column + COLUMN_VECTORS * HX_LANES <= r.columns; column += COLUMN_VECTORS * HX_LANES) {
            reduce_run(&r, row, column, COLUMN_VECTORS, HX_LANES);
        }
        for (; column < r.columns; column += HX_LANES) reduce_run(&r, row, column, 1, r.columns - column);
    }
}
