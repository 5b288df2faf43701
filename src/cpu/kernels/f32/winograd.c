/* Winograd's F(4x4, 3x3), with the interpolation points 0, infinity, 1, -1, 2 and -2, in that order. Each transform
 * maps six values, and is applied to the columns and then to the rows. The constant divisors, which usually go into the
 * filter transform, go into the input transform here, because filters are transformed far more often. */
#include "cpu/kernels/f32/internal.h"

#define PATCH HX_WINOGRAD_PATCH
#define TILE HX_WINOGRAD_TILE
#define GROUP HX_WINOGRAD_GROUP
#define POINT_FLOATS (GROUP * HX_LANES)
#define GROUP_FLOATS (HX_WINOGRAD_POINTS * POINT_FLOATS)
#define FILTER_FLOATS (HX_WINOGRAD_TAPS * HX_LANES)

/* The filters of this many channels stay in the first-level cache while all six rows of points use them. */
#define SLICE_CHANNELS 32
/* How many points of a row have their sums in registers at once. */
#define PASS_POINTS (HX_REGISTERS >= 32 ? 6 : 2)

HX_INLINE hx_floats add_times(hx_floats sum, float factor, hx_floats x) { return hx_fma(hx_splat(factor), x, sum); }

HX_INLINE void spread_input(const hx_floats d[PATCH], hx_floats out[PATCH]) {
    hx_floats even_1 = add_times(d[4], -4, d[2]) * (-1.0F / 6), odd_1 = add_times(d[3], -4, d[1]);
    hx_floats even_2 = (d[4] - d[2]) * (1.0F / 24), odd_2 = d[3] - d[1];
    out[0] = add_times(add_times(d[0], -1.25F, d[2]), 0.25F, d[4]);
    out[1] = add_times(add_times(d[5], -5, d[3]), 4, d[1]);
    out[2] = add_times(even_1, -1.0F / 6, odd_1);
    out[3] = add_times(even_1, 1.0F / 6, odd_1);
    out[4] = add_times(even_2, 1.0F / 12, odd_2);
    out[5] = add_times(even_2, -1.0F / 12, odd_2);
}

void HX_ENTRY(winograd_input)(const hx_winograd_input *input) {
    const int64_t channels = input->channels;
    for (int64_t channel = 0; channel < channels; channel += HX_LANES) {
        hx_floats columns[PATCH][PATCH], line[PATCH], points[PATCH];
        for (int x = 0; x < PATCH; x++) {
            HX_UNROLL for (int y = 0; y < PATCH; y++) {
                line[y] = hx_load_up_to(input->pixels[y * PATCH + x] + channel, channels - channel);
            }
            spread_input(line, columns[x]);
        }
        float *to = input->points + channel / HX_LANES * GROUP_FLOATS;
        for (int y = 0; y < PATCH; y++) {
            HX_UNROLL for (int x = 0; x < PATCH; x++) line[x] = columns[x][y];
            spread_input(line, points);
            HX_UNROLL for (int x = 0; x < PATCH; x++) hx_store(to + (y * PATCH + x) * POINT_FLOATS, points[x]);
        }
    }
}

/* A filter's transform is the polynomial with its taps as coefficients, evaluated at each point. */
HX_INLINE hx_floats filter_point(const hx_floats g[3], int point) {
    if (point < 2) return g[2 * point];
    hx_floats even = point < 4 ? g[0] + g[2] : add_times(g[0], 4, g[2]), odd = point < 4 ? g[1] : g[1] + g[1];
    return point % 2 ? even - odd : even + odd;
}

/* One row of the 6x6 points, for up to SLICE_CHANNELS input channels. */
typedef struct row_pass {
    const float *points, *filters; /* at 0 and infinity only one row of taps matters, and `filters` points to it */
    float *sums;
    int64_t channels;
    float at; /* the interpolation point of this row */
    bool is_first;
    uintptr_t upcoming;
    size_t upcoming_step;
} row_pass;

HX_INLINE void multiply_some_points(const row_pass *pass, int first_point, bool takes_one_row) {
    hx_floats sums[PASS_POINTS * GROUP];
    float *stored = pass->sums + first_point * POINT_FLOATS;
    HX_UNROLL for (int i = 0; i < PASS_POINTS * GROUP; i++) sums[i] =
        pass->is_first ? hx_zeros() : hx_load(stored + i * HX_LANES);
    const float *filter = pass->filters, *points = pass->points + first_point * POINT_FLOATS;
    uintptr_t upcoming = pass->upcoming;
    for (int64_t left = pass->channels; left > 0; left -= HX_LANES, points += GROUP_FLOATS) {
        for (const float *x = points, *end = x + HX_MIN(left, HX_LANES); x < end; x++, filter += FILTER_FLOATS) {
            hx_floats g[3];
            HX_UNROLL for (int i = 0; i < 3; i++) {
                g[i] = hx_load(filter + i * HX_LANES);
                if (takes_one_row) continue;
                hx_floats rest =
                    add_times(hx_load(filter + (3 + i) * HX_LANES), pass->at, hx_load(filter + (6 + i) * HX_LANES));
                g[i] = add_times(g[i], pass->at, rest);
            }
            if (first_point == 0) {
                hx_prefetch(upcoming);
                hx_prefetch(upcoming + HX_CACHE_LINE);
                upcoming += pass->upcoming_step;
            }
            HX_UNROLL for (int i = 0; i < PASS_POINTS * GROUP; i++) {
                sums[i] = hx_fma(filter_point(g, first_point + i / GROUP), hx_splat(x[i * HX_LANES]), sums[i]);
            }
        }
    }
    HX_UNROLL for (int i = 0; i < PASS_POINTS * GROUP; i++) hx_store(stored + i * HX_LANES, sums[i]);
}

static __attribute__((noinline)) void multiply_outer_row(const row_pass *pass) {
    HX_UNROLL for (int point = 0; point < PATCH; point += PASS_POINTS) multiply_some_points(pass, point, true);
}

static __attribute__((noinline)) void multiply_inner_row(const row_pass *pass) {
    HX_UNROLL for (int point = 0; point < PATCH; point += PASS_POINTS) multiply_some_points(pass, point, false);
}

void HX_ENTRY(winograd_multiply)(const hx_winograd_product *product) {
    static const float row_points[PATCH] = {0, INFINITY, 1, -1, 2, -2};
    row_pass pass = {
        .upcoming = (uintptr_t)product->upcoming,
        .upcoming_step = (size_t)hx_ceil_div((int64_t)product->upcoming_bytes, PATCH * product->channels),
    };
    for (int64_t channel = 0; channel < product->channels; channel += SLICE_CHANNELS) {
        pass.channels = HX_MIN(SLICE_CHANNELS, product->channels - channel);
        pass.is_first = channel == 0;
        for (int row = 0; row < PATCH; row++) {
            pass.points = product->points + channel / HX_LANES * GROUP_FLOATS + row * PATCH * POINT_FLOATS;
            pass.filters = product->filters + channel * FILTER_FLOATS + (row == 1 ? 6 * HX_LANES : 0);
            pass.sums = product->sums + row * PATCH * POINT_FLOATS;
            pass.at = row_points[row];
            (row < 2 ? multiply_outer_row : multiply_inner_row)(&pass);
            pass.upcoming += pass.channels * pass.upcoming_step;
        }
    }
}

HX_INLINE void gather_output(const hx_floats m[PATCH], hx_floats out[TILE]) {
    hx_floats sum_1 = m[2] + m[3], difference_1 = m[2] - m[3], sum_2 = m[4] + m[5], difference_2 = m[4] - m[5];
    out[0] = m[0] + sum_1 + sum_2;
    out[1] = add_times(difference_1, 2, difference_2);
    out[2] = add_times(sum_1, 4, sum_2);
    out[3] = add_times(difference_1, 8, difference_2) + m[1];
}

bool HX_ENTRY(winograd_output)(const hx_winograd_output *given) {
    const hx_winograd_output output = *given;
    hx_floats columns[PATCH][TILE], line[PATCH], tile[TILE][TILE];
    HX_UNROLL for (int x = 0; x < PATCH; x++) {
        HX_UNROLL for (int y = 0; y < PATCH; y++) line[y] = hx_load(output.sums + (y * PATCH + x) * POINT_FLOATS);
        gather_output(line, columns[x]);
    }
    HX_UNROLL for (int y = 0; y < TILE; y++) {
        HX_UNROLL for (int x = 0; x < PATCH; x++) line[x] = columns[x][y];
        gather_output(line, tile[y]);
    }
    /* Every point contributes to at least one corner, so checking the four corners finds any infinity or NaN. */
    hx_floats corners = (tile[0][0] + tile[0][TILE - 1]) + (tile[TILE - 1][0] + tile[TILE - 1][TILE - 1]);
    if (hx_any(hx_is_nan(corners * 0))) return false;

    hx_floats bias = output.bias ? hx_load_up_to(output.bias, output.channels) : hx_zeros();
    for (int64_t y = 0; y < output.height; y++) {
        for (int64_t x = 0, pixel = y * output.image_width; x < output.width; x++, pixel++) {
            hx_floats result = tile[y][x] + bias;
            if (output.addend) result += hx_load_up_to(output.addend + pixel * output.addend_stride, output.channels);
            if (output.bounds.apply) result = hx_within(result, output.bounds);
            hx_store_up_to(output.out + pixel * output.out_stride, result, output.channels);
        }
    }
    return true;
}
