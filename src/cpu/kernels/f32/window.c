/* Depthwise convolutions and pools, one output row at a time, vectorized over channels. Taps in the padding are
 * skipped. */
#include "cpu/kernels/f32/window.h"

#include "cpu/kernels/f32/internal.h"

/* This many output pixels are computed together, so each input is loaded once for all the taps that use it. */
#define TILE_PIXELS 7
#define WIDEST_KERNEL 7

HX_INLINE hx_floats first_value(const hx_window_row *row, hx_window_op op, int64_t channel, int64_t left) {
    if (op == HX_WINDOW_MAX) return hx_splat(-INFINITY);
    return op == HX_WINDOW_CONVOLVE && row->bias ? hx_load_up_to(row->bias + channel, left) : hx_zeros();
}

HX_INLINE hx_floats combine(hx_window_op op, hx_floats total, hx_floats x, hx_floats weight) {
    if (op == HX_WINDOW_CONVOLVE) return hx_fma(x, weight, total);
    return op == HX_WINDOW_MAX ? hx_maximum(total, x) : total + x;
}

HX_INLINE bool is_inside(const hx_window_row *row, int64_t position) {
    return (uint64_t)position < (uint64_t)row->width;
}

static __attribute__((noinline)) void store_pixels(const hx_window_row *row, const hx_floats *totals, int64_t pixel,
                                                   int64_t channel) {
    const hx_block out = row->out;
    for (int64_t i = 0; i < HX_MIN(TILE_PIXELS, out.rows - pixel); i++) {
        hx_store_up_to(out.data + (pixel + i) * out.stride + channel,
                       row->bounds.apply ? hx_within(totals[i], row->bounds) : totals[i], out.columns);
    }
}

/* Any window, one tap at a time. The vector is partial only if the row's `left` channels do not fill one. */
HX_INLINE void slide_any_tile(const hx_window_row *row, hx_window_op op, int64_t pixel, int64_t channel, int64_t left) {
    hx_floats totals[TILE_PIXELS], first = first_value(row, op, channel, left), weight = hx_zeros();
    HX_UNROLL for (int i = 0; i < TILE_PIXELS; i++) totals[i] = first;
    const int64_t step = row->stride * row->pixel_stride, reach = (TILE_PIXELS - 1) * row->stride;
    for (const hx_window_line *line = row->lines; line < row->lines + row->line_count; line++) {
        int64_t at = pixel * row->stride - row->pad_before;
        for (int64_t tap = 0; tap < row->kernel && at < row->width; tap++, at += row->dilation) {
            if (op == HX_WINDOW_CONVOLVE)
                weight = hx_load_up_to(line->weights + tap * row->out.columns + channel, left);
            const int64_t offset = row->offset + at * row->pixel_stride + channel;
            if (at >= 0 && at + reach < row->width && left >= HX_LANES) {
                const float *from = line->pixels + offset;
                HX_UNROLL for (int i = 0; i < TILE_PIXELS; i++) totals[i] =
                    combine(op, totals[i], hx_load(from + i * step), weight);
                continue;
            }
            HX_UNROLL for (int i = 0; i < TILE_PIXELS; i++) {
                if (!is_inside(row, at + i * row->stride)) continue;
                totals[i] = combine(op, totals[i], hx_load_up_to(line->pixels + (offset + i * step), left), weight);
            }
        }
    }
    hx_floats results[TILE_PIXELS];
    HX_UNROLL for (int i = 0; i < TILE_PIXELS; i++) results[i] = totals[i];
    store_pixels(row, results, pixel, channel);
}

HX_INLINE void slide_any(const hx_window_row *row, hx_window_op op) {
    const int64_t channels = row->out.columns, last = HX_MAX(channels - HX_LANES, 0);
    for (int64_t pixel = 0; pixel < row->out.rows; pixel += TILE_PIXELS) {
        for (int64_t channel = 0; channel < channels; channel += HX_LANES)
            slide_any_tile(row, op, pixel, HX_MIN(channel, last), channels);
    }
}

/* The first maximum wins, or the last NaN. */
static void slide_with_positions(const hx_window_row *given) {
    const hx_window_row row = *given;
    const int64_t channels = row.out.columns;
    for (int64_t pixel = 0; pixel < row.out.rows; pixel++) {
        for (int64_t channel = 0; channel < channels; channel += HX_LANES) {
            hx_floats best = hx_splat(-INFINITY), position = hx_zeros(); /* the bits of `position` are integers */
            bool is_first = true;
            for (const hx_window_line *line = row.lines; line < row.lines + row.line_count; line++) {
                int64_t at = pixel * row.stride - row.pad_before;
                for (int64_t tap = 0; tap < row.kernel; tap++, at += row.dilation) {
                    if (!is_inside(&row, at)) continue;
                    hx_floats x = hx_load_up_to(line->pixels + at * channels + channel, channels - channel);
                    hx_floats here = (hx_floats)((hx_ints){0} + (int32_t)(line->position + at));
                    if (is_first) position = here, is_first = false;
                    position = hx_select(hx_is_nan(x), here, hx_select(hx_less(best, x), here, position));
                    best = hx_select(hx_is_nan(x), x, hx_select(hx_less(best, x), x, best));
                }
            }
            hx_store_up_to(row.out.data + pixel * row.out.stride + channel, best, channels - channel);
            for (int64_t i = 0; i < HX_MIN(HX_LANES, channels - channel); i++)
                row.positions[pixel * channels + channel + i] = ((hx_ints)position)[i];
        }
    }
}

/* `inside` has a bit for each input pixel under the tile, set unless that pixel is padding. */
HX_INLINE void slide_tile(const hx_window_row *row, hx_window_op op, int kernel, int stride, int64_t pixel,
                          int64_t channel, unsigned inside) {
    hx_floats totals[TILE_PIXELS], weights[WIDEST_KERNEL] = {0};
    hx_floats first = first_value(row, op, channel, HX_LANES);
    HX_UNROLL for (int i = 0; i < TILE_PIXELS; i++) totals[i] = first;
    const int64_t start = row->offset + (pixel * stride - row->pad_before) * row->pixel_stride + channel;
    const int64_t pixel_bytes = row->pixel_stride * (int64_t)sizeof(float);
    for (int64_t line = 0; line < row->line_count; line++) {
        int64_t tap_offset = channel;
        HX_UNROLL for (int tap = 0; tap < kernel; tap++) {
            if (op != HX_WINDOW_CONVOLVE) break;
            weights[tap] = hx_load(row->lines[line].weights + tap_offset);
            tap_offset += row->out.columns;
            HX_HOLD_NUMBER(tap_offset);
        }
        const char *from = (const char *)row->lines[line].pixels;
        int64_t offset = start * (int64_t)sizeof(float);
        HX_HOLD_NUMBER(inside);
        HX_UNROLL for (int at = 0; at < (TILE_PIXELS - 1) * stride + kernel; at++, offset += pixel_bytes) {
            HX_HOLD_NUMBER(offset);
            if (__builtin_expect(!(inside >> at & 1), false)) continue;
            hx_floats x = hx_load((const float *)(from + offset));
            HX_HOLD_VECTOR(x);
            HX_UNROLL for (int i = 0; i < TILE_PIXELS; i++) {
                int tap = at - i * stride;
                if (tap >= 0 && tap < kernel) totals[i] = combine(op, totals[i], x, weights[tap]);
            }
        }
    }
    if (row->bounds.apply) {
        HX_UNROLL for (int i = 0; i < TILE_PIXELS; i++) totals[i] = hx_within(totals[i], row->bounds);
    }
    int64_t offset = pixel * row->out.stride + channel, pixels = row->out.rows - pixel;
    HX_HOLD_NUMBER(pixels);
    HX_UNROLL for (int i = 0; i < TILE_PIXELS; i++, offset += row->out.stride) {
        HX_HOLD_NUMBER(offset);
        if (__builtin_expect(i < pixels, true)) hx_store(row->out.data + offset, totals[i]);
    }
}

HX_INLINE unsigned first_bits(int64_t count) { return count <= 0 ? 0 : count >= 32 ? ~0U : (1U << count) - 1; }

/* Needs at least HX_LANES channels, because a final partial vector is moved back to overlap the previous one. */
HX_INLINE void slide_tiles(const hx_window_row *given, hx_window_op op, int kernel, int stride) {
    const hx_window_row row = *given;
    for (int64_t pixel = 0; pixel < row.out.rows; pixel += TILE_PIXELS) {
        int64_t start = pixel * stride - row.pad_before;
        unsigned inside = first_bits(row.width - start) & ~first_bits(-start);
        for (int64_t channel = 0; channel < row.out.columns; channel += HX_LANES) {
            slide_tile(&row, op, kernel, stride, pixel, HX_MIN(channel, row.out.columns - HX_LANES), inside);
        }
    }
}

/* X(op, kernel, stride) */
#define TILED_WINDOWS(X) \
    X(CONVOLVE, 3, 1) X(CONVOLVE, 3, 2) X(CONVOLVE, 5, 1) X(CONVOLVE, 5, 2) X(CONVOLVE, 7, 1) X(MAX, 3, 2) X(SUM, 3, 1)

#define DEFINE_WINDOW(name, length, step)                                                                 \
    static __attribute__((noinline)) void slide_##name##_##length##_by_##step(const hx_window_row *row) { \
        slide_tiles(row, HX_WINDOW_##name, length, step);                                                 \
    }
#define TRY_WINDOW(name, length, step)                                                 \
    if (row->op == HX_WINDOW_##name && row->kernel == length && row->stride == step) { \
        slide_##name##_##length##_by_##step(row);                                      \
        return;                                                                        \
    }

TILED_WINDOWS(DEFINE_WINDOW)

static void slide(const hx_window_row *row) {
    if (row->dilation == 1 && row->out.columns >= HX_LANES) {
        TILED_WINDOWS(TRY_WINDOW)
    }
    switch (row->op) {
    case HX_WINDOW_CONVOLVE: slide_any(row, HX_WINDOW_CONVOLVE); break;
    case HX_WINDOW_MAX: slide_any(row, HX_WINDOW_MAX); break;
    case HX_WINDOW_SUM: slide_any(row, HX_WINDOW_SUM); break;
    }
}

/* At stride 1, a window with dilation d splits into d undilated windows, each over every d-th pixel. */
void HX_ENTRY(window_row)(const hx_window_row *row) {
    const int64_t gap = row->dilation;
    if (row->positions) {
        slide_with_positions(row);
        return;
    }
    if (gap == 1 || row->stride > 1) {
        slide(row);
        return;
    }
    for (int64_t pixel = 0; pixel < HX_MIN(gap, row->out.rows); pixel++) {
        hx_window_row phase = *row;
        phase.dilation = 1;
        /* The padding is negative for a part of a row that starts inside the input. */
        phase.pad_before = hx_ceil_div(HX_MAX(row->pad_before - pixel, 0), gap);
        int64_t first = pixel - row->pad_before + phase.pad_before * gap;
        phase.offset += first * row->pixel_stride;
        phase.width = hx_ceil_div(row->width - first, gap);
        phase.pixel_stride *= gap;
        phase.out = (hx_block){row->out.data + pixel * row->out.stride, row->out.stride * gap,
                               hx_ceil_div(row->out.rows - pixel, gap), row->out.columns};
        slide(&phase);
    }
}
