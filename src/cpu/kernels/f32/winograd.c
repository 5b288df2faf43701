/* Winograd's transforms. The interpolation points are 0, then pairs of a number and its negative, then infinity. The
 * constant divisors, which usually go into the filter transform, go into the input transform here. */
#include "cpu/kernels/f32/winograd.h"

#include "cpu/kernels/f32/internal.h"

#define SIDE HX_SQUARE_SIDE
#define SQUARE_OUTPUTS (SIDE - HX_SQUARE_TAPS + 1)
#define VECTORS HX_WINOGRAD_VECTORS(HX_LANES, HX_PANEL_VECTORS)
#define WIDTH (VECTORS * HX_LANES)

/* These two pairs lose fewer bits than the usual 1 and 2. */
static const float square_pairs[] = {0.625F, 1.5F}, line_pairs[] = {0.5F, 1, 2};

HX_INLINE hx_floats add_times(hx_floats sum, double factor, hx_floats x) {
    return hx_fma(hx_splat((float)factor), x, sum);
}

HX_INLINE double squared(const float *pairs, int pair) { return (double)pairs[pair] * pairs[pair]; }

/* The dot product of every second value from d[0] on with the coefficients of (x - a)(x - b), the lowest first. */
HX_INLINE hx_floats with_two_roots(const hx_floats *d, double a, double b) {
    return add_times(add_times(d[4], -(a + b), d[2]), a * b, d[0]);
}

HX_INLINE hx_floats with_three_roots(const hx_floats *d, double a, double b, double c) {
    return add_times(add_times(add_times(d[6], -(a + b + c), d[4]), a * b + b * c + a * c, d[2]), -a * b * c, d[0]);
}

HX_INLINE void spread_pair(hx_floats even, hx_floats odd, double at, double divisor, hx_floats out[2]) {
    even *= (float)(1 / divisor);
    out[0] = add_times(even, at / divisor, odd);
    out[1] = add_times(even, -at / divisor, odd);
}

/* Each point is the dot product of the input with the coefficients of that point's Lagrange polynomial. */
HX_INLINE void spread_side(const hx_floats d[SIDE], hx_floats out[SIDE]) {
    HX_UNROLL for (int pair = 0; pair < 2; pair++) {
        const double a = squared(square_pairs, pair), b = squared(square_pairs, 1 - pair);
        spread_pair(add_times(d[4], -b, d[2]), add_times(d[3], -b, d[1]), square_pairs[pair], 2 * a * (a - b),
                    out + 1 + 2 * pair);
    }
    const double a = squared(square_pairs, 0), b = squared(square_pairs, 1);
    out[0] = add_times(add_times(d[0], -(a + b) / (a * b), d[2]), 1 / (a * b), d[4]);
    out[5] = with_two_roots(d + 1, a, b);
}

HX_INLINE void spread_line(const hx_floats d[HX_LINE_POINTS], hx_floats out[HX_LINE_POINTS]) {
    HX_UNROLL for (int pair = 0; pair < 3; pair++) {
        const double a = squared(line_pairs, pair), b = squared(line_pairs, (pair + 1) % 3),
                     c = squared(line_pairs, (pair + 2) % 3);
        spread_pair(with_two_roots(d + 2, b, c), with_two_roots(d + 1, b, c), line_pairs[pair],
                    2 * a * (a - b) * (a - c), out + 1 + 2 * pair);
    }
    const double a = squared(line_pairs, 0), b = squared(line_pairs, 1), c = squared(line_pairs, 2);
    out[0] = with_three_roots(d, a, b, c) * (float)(-1 / (a * b * c));
    out[7] = with_three_roots(d + 1, a, b, c);
}

/* A final partial vector is moved back to overlap the previous one. */
void HX_ENTRY(winograd_input)(const hx_winograd_input *input) {
    const int64_t channels = input->channels, stride = input->point_stride, first = input->first_channel;
    for (int64_t next = 0; next < channels; next += HX_LANES) {
        const int64_t channel = HX_MIN(next, channels - HX_LANES), at = first + channel;
        float *to = input->points + channel;
        hx_floats columns[SIDE][SIDE], line[HX_LINE_POINTS], points[HX_LINE_POINTS];
        if (!input->is_square) {
            HX_UNROLL for (int x = 0; x < HX_LINE_POINTS; x++) line[x] = hx_load(input->pixels[x] + at);
            spread_line(line, points);
            HX_UNROLL for (int x = 0; x < HX_LINE_POINTS; x++, to += stride) hx_store(to, points[x]);
            continue;
        }
        for (int x = 0; x < SIDE; x++) {
            HX_UNROLL for (int y = 0; y < SIDE; y++) line[y] = hx_load(input->pixels[y * SIDE + x] + at);
            spread_side(line, columns[x]);
        }
        for (int y = 0; y < SIDE; y++) {
            HX_UNROLL for (int x = 0; x < SIDE; x++) line[x] = columns[x][y];
            spread_side(line, points);
            HX_UNROLL for (int x = 0; x < SIDE; x++, to += stride) hx_store(to, points[x]);
        }
    }
}

/* A filter's transform is the polynomial with its taps as coefficients, evaluated at each point. A row of points is
 * stored as [point][channel][WIDTH]. */
#define SQUARE_POINT_FLOATS (HX_FILTER_POINT_FLOATS / SIDE)
#define LINE_POINT_FLOATS (HX_FILTER_POINT_FLOATS / HX_LINE_POINTS)

/* A narrower panel repeats its last vector. */
HX_INLINE hx_floats load_tap(const float *tap, int64_t at, int64_t pitch, int vector) {
    return hx_load(tap + at + (vector ? HX_MIN(vector * HX_LANES, pitch - HX_LANES) : 0));
}

HX_INLINE void store_pair(float *to, int apart, hx_floats even, float at, hx_floats odd) {
    hx_store(to, add_times(even, at, odd));
    hx_store(to + apart, add_times(even, -at, odd));
}

/* At 0 and at infinity, only one row of taps matters. Taps may lie in the same set of the cache, so all of one tap's
 * vectors are loaded together. */
HX_INLINE void transform_filter_row(const hx_winograd_product *p, int row, bool is_outer) {
    const float *taps[HX_MOST_TILE_TAPS];
    for (int i = 0; i < (is_outer ? 3 : HX_MOST_TILE_TAPS); i++) {
        const float *tap = p->taps[is_outer && row ? i + 6 : i];
        taps[i] = tap ? tap : p->zeros;
    }
    const float y = is_outer ? 0 : row % 2 ? square_pairs[row / 2] : -square_pairs[row / 2 - 1];
    const int64_t pitch = p->pitch, end = p->channels * pitch;
    float *to = p->filter_points;
    for (int64_t at = 0; at < end; at += pitch, to += WIDTH) {
        hx_floats g[VECTORS][3];
        HX_UNROLL for (int i = (is_outer ? 3 : HX_MOST_TILE_TAPS) - 1; i >= 0; i--) {
            HX_UNROLL for (int v = 0; v < VECTORS; v++) {
                const hx_floats tap = load_tap(taps[i], at, pitch, v);
                g[v][i % 3] = is_outer || i >= 6 ? tap : add_times(tap, y, g[v][i % 3]);
            }
        }
        HX_UNROLL for (int v = 0; v < VECTORS; v++) hx_store(to + v * HX_LANES, g[v][0]);
        HX_UNROLL for (int pair = 0; pair < 2; pair++) {
            HX_UNROLL for (int v = 0; v < VECTORS; v++) {
                store_pair(to + (1 + 2 * pair) * SQUARE_POINT_FLOATS + v * HX_LANES, SQUARE_POINT_FLOATS,
                           add_times(g[v][0], squared(square_pairs, pair), g[v][2]), square_pairs[pair], g[v][1]);
            }
        }
        HX_UNROLL for (int v = 0; v < VECTORS; v++)
            hx_store(to + (SIDE - 1) * SQUARE_POINT_FLOATS + v * HX_LANES, g[v][2]);
    }
}

static void transform_filter_line(const hx_winograd_product *p) {
    const float *taps[HX_MOST_LINE_TAPS];
    for (int i = 0; i < HX_MOST_LINE_TAPS; i++) taps[i] = p->taps[i] ? p->taps[i] : p->zeros;
    const float *last = taps[p->tap_count - 1];
    const int64_t pitch = p->pitch, count = p->channels * VECTORS;
    float *to = p->filter_points;
    for (int64_t i = 0; i < count; i++, to += HX_LANES) {
        const int64_t at = i / VECTORS * pitch + HX_MIN(i % VECTORS * HX_LANES, pitch - HX_LANES);
        hx_floats g[HX_MOST_LINE_TAPS];
        HX_UNROLL for (int x = 0; x < HX_MOST_LINE_TAPS; x++) g[x] = hx_load(taps[x] + at);
        hx_store(to, g[0]);
        HX_UNROLL for (int pair = 0; pair < 3; pair++) {
            const double a = squared(line_pairs, pair);
            store_pair(to + (1 + 2 * pair) * LINE_POINT_FLOATS, LINE_POINT_FLOATS,
                       add_times(g[0], a, add_times(g[2], a, g[4])), line_pairs[pair],
                       add_times(g[1], a, add_times(g[3], a, g[5])));
        }
        hx_store(to + (HX_LINE_POINTS - 1) * LINE_POINT_FLOATS, hx_load(last + at));
    }
}

/* The product of one point, as it moves through the tiles. */
typedef struct point_pass {
    const float *points, *filters;
    float *sums;
    uintptr_t upcoming;
    size_t upcoming_step;
} point_pass;

HX_INLINE void multiply_tiles(const hx_winograd_product *p, point_pass *pass, int tiles) {
    hx_floats sums[HX_MOST_TILES * VECTORS];
    if (p->is_first) {
        HX_UNROLL for (int i = 0; i < tiles * VECTORS; i++) sums[i] = hx_zeros();
    } else {
        HX_UNROLL for (int i = 0; i < tiles * VECTORS; i++) sums[i] = hx_load(pass->sums + i * HX_LANES);
    }
    const int64_t stride = p->tile_stride;
    const float *x = pass->points, *filter = pass->filters, *end = filter + p->channels * WIDTH;
    uintptr_t upcoming = pass->upcoming, next_points = (uintptr_t)(x + tiles * stride);
    for (const size_t step = pass->upcoming_step; filter < end; filter += WIDTH, x++) {
        hx_prefetch(upcoming += step);
        __builtin_prefetch((const void *)(next_points += HX_MOST_TILES * sizeof(float)));
        hx_floats weights[VECTORS];
        HX_UNROLL for (int v = 0; v < VECTORS; v++) weights[v] = hx_load(filter + v * HX_LANES);
        HX_UNROLL for (int t = 0; t < tiles; t++) {
            hx_floats point = hx_splat(x[t * stride]);
            HX_UNROLL for (int v = 0; v < VECTORS; v++) sums[t * VECTORS + v] =
                hx_fma(point, weights[v], sums[t * VECTORS + v]);
        }
    }
    HX_UNROLL for (int i = 0; i < tiles * VECTORS; i++) hx_store(pass->sums + i * HX_LANES, sums[i]);
    pass->upcoming = upcoming;
    pass->points += tiles * stride;
    pass->sums += tiles * WIDTH;
}

static void multiply_point(const hx_winograd_product *p, point_pass *pass) {
    for (int64_t left = p->tiles; left > 0;) {
        if (left == 6 || (left >= 10 && left != 13))
            multiply_tiles(p, pass, 6), left -= 6;
        else if (left % 4)
            multiply_tiles(p, pass, 5), left -= 5;
        else
            multiply_tiles(p, pass, 4), left -= 4;
    }
}

/* Along an axis whose last tap is zero, the filter is zero at infinity, and those points are skipped. */
void HX_ENTRY(winograd_multiply)(const hx_winograd_product *p) {
    const int side = p->is_square ? SIDE : HX_LINE_POINTS, across = p->is_square ? HX_SQUARE_TAPS : p->tap_count;
    const int used = p->taps[across - 1] ? side : side - 1;
    const int rows = !p->is_square ? 1 : p->taps[HX_MOST_TILE_TAPS - HX_SQUARE_TAPS] ? SIDE : SIDE - 1;
    const bool skips = used < side || (p->is_square && rows < SIDE);
    for (int point = 0; p->is_first && skips && point < (p->is_square ? HX_MOST_POINTS : side); point++) {
        if (point / side >= rows || point % side >= used)
            memset(p->sums + point * p->sum_stride, 0, p->tiles * WIDTH * sizeof(float));
    }
    const int points_per_tap = rows * used / p->tap_count, point_floats = HX_FILTER_POINT_FLOATS / side;
    const size_t step =
        (size_t)hx_ceil_div(p->pitch * (int64_t)sizeof(float), points_per_tap * hx_ceil_div(p->tiles, HX_MOST_TILES));
    point_pass pass = {.upcoming_step = step};
    for (int row = 0, tap = 0, until_next_tap = 0; row < rows; row++) {
        if (!p->is_square)
            transform_filter_line(p);
        else if (row == 0 || row == SIDE - 1)
            transform_filter_row(p, row, true);
        else
            transform_filter_row(p, row, false);
        for (int x = 0; x < used; x++) {
            if (until_next_tap-- == 0) {
                const float *next = tap < p->tap_count ? p->upcoming[tap++] : NULL;
                pass.upcoming = (uintptr_t)(next ? next : p->filter_points);
                until_next_tap = points_per_tap - 1;
            }
            pass.points = p->points + (row * side + x) * p->point_stride;
            pass.filters = p->filter_points + x * point_floats;
            pass.sums = p->sums + (row * side + x) * p->sum_stride;
            multiply_point(p, &pass);
        }
    }
}

/* Output j is the sum over the finite points of point^j times that point's product. The last output of a tile also
 * needs the product at infinity, which the caller adds. */
HX_INLINE void gather_outputs(const hx_floats *m, const float *pairs, int pair_count, hx_floats *out, int count) {
    HX_UNROLL for (int pair = 0; pair < pair_count; pair++) {
        const hx_floats plus = m[1 + 2 * pair], minus = m[2 + 2 * pair], both[2] = {plus + minus, plus - minus};
        double power = 1;
        HX_UNROLL for (int j = 0; j < count; j++, power *= pairs[pair]) {
            if (j == 0)
                out[0] = (pair ? out[0] : m[0]) + both[0];
            else
                out[j] = pair ? add_times(out[j], power, both[j % 2]) : both[j % 2] * (float)power;
        }
    }
}

HX_INLINE void gather_side(const hx_floats m[SIDE], hx_floats out[SQUARE_OUTPUTS]) {
    gather_outputs(m, square_pairs, 2, out, SQUARE_OUTPUTS);
    out[SQUARE_OUTPUTS - 1] += m[SIDE - 1];
}

/* Writes a tile's pixels to tile[pixel][vector]. Returns a sum that every point contributes to. */
HX_INLINE hx_floats gather_tile(const hx_winograd_output *o, const float *sums, hx_floats (*tile)[VECTORS], int v) {
    hx_floats columns[SIDE][SQUARE_OUTPUTS], line[HX_LINE_POINTS], out[HX_LINE_POINTS - 1];
    const int64_t stride = o->sum_stride;
    if (!o->is_square) {
        HX_UNROLL for (int x = 0; x < HX_LINE_POINTS; x++) line[x] = hx_load(sums + x * stride);
        gather_outputs(line, line_pairs, 3, out, HX_LINE_POINTS - 1);
        HX_UNROLL for (int x = 0; x < HX_LINE_POINTS - 1; x++) tile[x][v] = out[x];
        return out[0] + (tile[o->line_outputs - 1][v] += line[HX_LINE_POINTS - 1]);
    }
    for (int x = 0; x < SIDE; x++) {
        HX_UNROLL for (int y = 0; y < SIDE; y++) line[y] = hx_load(sums + (y * SIDE + x) * stride);
        gather_side(line, columns[x]);
    }
    hx_floats ends = hx_zeros();
    for (int y = 0; y < SQUARE_OUTPUTS; y++) {
        HX_UNROLL for (int x = 0; x < SIDE; x++) line[x] = columns[x][y];
        gather_side(line, out);
        HX_UNROLL for (int x = 0; x < SQUARE_OUTPUTS; x++) tile[y * SQUARE_OUTPUTS + x][v] = out[x];
        ends += out[0] + out[SQUARE_OUTPUTS - 1];
    }
    return ends;
}

/* Writes `count` vectors of each pixel, from vector `first` on. Each has `left` channels. */
HX_INLINE void write_tile(const hx_winograd_output *o, hx_floats (*tile)[VECTORS], int first, int count, int64_t left) {
    const int64_t channel = first * HX_LANES;
    hx_floats bias[VECTORS], result[VECTORS];
    HX_UNROLL for (int v = 0; v < count; v++) bias[v] =
        o->bias ? hx_load_up_to(o->bias + channel + v * HX_LANES, left) : hx_zeros();
    for (int64_t y = 0; y < o->rows; y++) {
        for (int64_t x = 0, pixel = y * o->row_step; x < o->columns; x++, pixel += o->column_step) {
            HX_UNROLL for (int v = 0; v < count; v++) result[v] = tile[y * SQUARE_OUTPUTS + x][first + v] + bias[v];
            if (o->addend.data) {
                const float *addend = o->addend.data + pixel * o->addend.stride + channel;
                hx_prefetch((uintptr_t)addend + (uintptr_t)(o->upcoming * o->addend.stride) * sizeof(float));
                HX_UNROLL for (int v = 0; v < count; v++) result[v] += hx_load_up_to(addend + v * HX_LANES, left);
            }
            if (o->bounds.apply) {
                HX_UNROLL for (int v = 0; v < count; v++) result[v] = hx_within(result[v], o->bounds);
            }
            float *out = o->out + pixel * o->out_stride + channel;
            hx_prefetch((uintptr_t)out + (uintptr_t)(o->upcoming * o->out_stride) * sizeof(float));
            HX_UNROLL for (int v = 0; v < count; v++) hx_store_up_to(out + v * HX_LANES, result[v], left);
        }
    }
}

bool HX_ENTRY(winograd_output)(const hx_winograd_output *restrict o) {
    hx_floats tile[SQUARE_OUTPUTS * SQUARE_OUTPUTS][VECTORS], ends = hx_zeros();
    for (int v = 0; v * HX_LANES < o->channels; v++) ends += gather_tile(o, o->sums + v * HX_LANES, tile, v);
    if (hx_any(hx_is_nan(ends * 0))) return false;

    if (o->channels == WIDTH) {
        write_tile(o, tile, 0, VECTORS, HX_LANES);
        return true;
    }
    for (int v = 0; v * HX_LANES < o->channels; v++) write_tile(o, tile, v, 1, o->channels - v * HX_LANES);
    return true;
}
