/* The three transforms of Winograd's F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity. Each is a transform of
 * six values, applied down the columns and then along the rows. The divisors that usually go with the filters are
 * applied to the input instead, since filters are transformed far more often. */
#include "backends/cpu/kernels/internal.h"

#define PATCH HX_WINOGRAD_PATCH
#define TILE HX_WINOGRAD_TILE

HX_INLINE hx_floats add_times(hx_floats sum, float factor, hx_floats x) { return hx_fma(hx_splat(factor), x, sum); }

HX_INLINE void spread_input(const hx_floats d[PATCH], hx_floats out[PATCH]) {
    hx_floats even_1 = add_times(d[4], -4, d[2]) * (-1.0F / 6), odd_1 = add_times(d[3], -4, d[1]);
    hx_floats even_2 = (d[4] - d[2]) * (1.0F / 24), odd_2 = d[3] - d[1];
    out[0] = add_times(add_times(d[0], -1.25F, d[2]), 0.25F, d[4]);
    out[1] = add_times(even_1, -1.0F / 6, odd_1);
    out[2] = add_times(even_1, 1.0F / 6, odd_1);
    out[3] = add_times(even_2, 1.0F / 12, odd_2);
    out[4] = add_times(even_2, -1.0F / 12, odd_2);
    out[5] = add_times(add_times(d[5], -5, d[3]), 4, d[1]);
}

void HX_FOR_ISA(hx_transform_input)(const hx_winograd_input *input) {
    const int64_t channels = input->channels, stride = input->point_stride;
    for (int64_t channel = 0; channel < channels; channel += HX_LANES) {
        hx_floats columns[PATCH][PATCH], line[PATCH], points[PATCH];
        for (int x = 0; x < PATCH; x++) {
            HX_UNROLL for (int y = 0; y < PATCH; y++) {
                line[y] = hx_load_up_to(input->pixels[y * PATCH + x] + channel, channels - channel);
            }
            spread_input(line, columns[x]);
        }
        float *to = input->points + channel;
        for (int y = 0; y < PATCH; y++) {
            HX_UNROLL for (int x = 0; x < PATCH; x++) line[x] = columns[x][y];
            spread_input(line, points);
            HX_UNROLL for (int x = 0; x < PATCH; x++) hx_store(to + (y * PATCH + x) * stride, points[x]);
        }
    }
}

/* A filter's transform is the polynomial with its taps as coefficients, evaluated at each point. */
void HX_FOR_ISA(hx_transform_filters)(const hx_winograd_filters *given) {
    static const float row_points[PATCH] = {0, 1, -1, 2, -2, 0};
    const hx_winograd_filters filters = *given;
    const float point = row_points[filters.row];
    const int64_t line_stride = 3 * filters.tap_stride;
    const float *taps = filters.taps + (filters.row == PATCH - 1 ? 2 * line_stride : 0);
    for (int64_t at = 0; at < filters.count; at += HX_LANES) {
        hx_floats g[3];
        HX_UNROLL for (int x = 0; x < 3; x++) {
            const float *column = taps + x * filters.tap_stride + at;
            g[x] = hx_load(column);
            if (point == 0) continue;
            g[x] = add_times(g[x], point,
                             add_times(hx_load(column + line_stride), point, hx_load(column + 2 * line_stride)));
        }
        hx_floats even_1 = g[0] + g[2], even_2 = add_times(g[0], 4, g[2]);
        hx_floats points[PATCH] = {
            g[0], even_1 + g[1], even_1 - g[1], add_times(even_2, 2, g[1]), add_times(even_2, -2, g[1]), g[2]};
        HX_UNROLL for (int x = 0; x < PATCH; x++) hx_store(filters.points + x * filters.point_stride + at, points[x]);
    }
}

HX_INLINE void gather_output(const hx_floats m[PATCH], hx_floats out[TILE]) {
    hx_floats sum_1 = m[1] + m[2], difference_1 = m[1] - m[2], sum_2 = m[3] + m[4], difference_2 = m[3] - m[4];
    out[0] = m[0] + sum_1 + sum_2;
    out[1] = add_times(difference_1, 2, difference_2);
    out[2] = add_times(sum_1, 4, sum_2);
    out[3] = add_times(difference_1, 8, difference_2) + m[5];
}

bool HX_FOR_ISA(hx_transform_output)(const hx_winograd_output *given) {
    const hx_winograd_output output = *given;
    hx_floats tiles[HX_PANEL_VECTORS][TILE][TILE], poison = hx_zeros();
    const int64_t vectors = hx_ceil_div(output.channels, HX_LANES);
    for (int64_t v = 0; v < vectors; v++) {
        hx_floats columns[PATCH][TILE], line[PATCH];
        HX_UNROLL for (int x = 0; x < PATCH; x++) {
            HX_UNROLL for (int y = 0; y < PATCH; y++) {
                line[y] = hx_load(output.points + (y * PATCH + x) * output.point_stride + v * HX_LANES);
            }
            gather_output(line, columns[x]);
        }
        HX_UNROLL for (int y = 0; y < TILE; y++) {
            HX_UNROLL for (int x = 0; x < PATCH; x++) line[x] = columns[x][y];
            gather_output(line, tiles[v][y]);
            /* Between them, a row's two ends take in all of its points. */
            poison = add_times(poison, 0, tiles[v][y][0] + tiles[v][y][TILE - 1]);
        }
    }
    if (hx_any(hx_is_nan(poison))) return false;

    for (int64_t v = 0; v < vectors; v++) {
        int64_t channel = v * HX_LANES, left = output.channels - channel;
        hx_floats bias = output.bias ? hx_load_up_to(output.bias + channel, left) : hx_zeros();
        for (int64_t y = 0; y < output.height; y++) {
            for (int64_t x = 0, pixel = y * output.image_width; x < output.width; x++, pixel++) {
                hx_floats result = tiles[v][y][x] + bias;
                if (output.addend)
                    result += hx_load_up_to(output.addend + pixel * output.addend_stride + channel, left);
                if (output.bounds.apply) result = hx_within(result, output.bounds);
                hx_store_up_to(output.out + pixel * output.out_stride + channel, result, left);
            }
        }
    }
    return true;
}
