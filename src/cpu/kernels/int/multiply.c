/* Products of rows with one packed panel, a tile of registers at a time. */
#include "base/number.h"
#include "cpu/kernels/int/entries.h"
#include "cpu/kernels/int/tile.h"

enum {
    SHORT_TILE_ROWS = 2,
    PREFETCH_TILES = 8, /* each of the first 8 tiles prefetches an eighth of the next panel */
    /* Bytes to prefetch ahead for one row times 4-bit weights, as unpacking holds the loads back. Tuned on Zen 5. */
    STREAM_DISTANCE = 4096
};

HX_INLINE int64_t step_bytes(hx_tile_shape shape) { return (shape.nibbles ? 1 : 2) * shape.vectors * HX_BYTES; }

/* If the matrix ends one row short of the tile, the tile's last row repeats the previous row. */
HX_INLINE void point_at_rows(hx_tile_shape shape, const hx_integer_product *p, int64_t first, const uint8_t **rows) {
    HX_UNROLL for (int r = 0; r < shape.rows; r++) {
        rows[r] =
            r == shape.rows - 1 && first + r == p->row_count ? rows[r - 1] : p->rows + (first + r) * p->row_stride;
    }
}

HX_INLINE const uint8_t *share_to_fetch(hx_tile_shape shape, const hx_integer_product *p, int64_t first) {
    int64_t tile = first / HX_INTEGER_TILE_ROWS, share = p->blocks * p->steps * step_bytes(shape) / PREFETCH_TILES;
    return tile < PREFETCH_TILES ? p->next_panel + tile * share : p->panel;
}

HX_INLINE void accumulate(hx_tile_shape shape, hx_tile_sums sums, const uint8_t *const *rows, int64_t first_step,
                          int64_t steps, const uint8_t *weights, const uint8_t *ahead) {
    hx_swap_tile_layout(shape, sums);
    int64_t step = first_step;
    do {
        if (shape.nibbles && shape.rows == SHORT_TILE_ROWS) {
            HX_UNROLL for (int line = 0; line < step_bytes(shape); line += HX_CACHE_LINE)
                hx_prefetch((uintptr_t)weights + STREAM_DISTANCE + line);
        } else {
            hx_prefetch((uintptr_t)(ahead + step * (step_bytes(shape) / PREFETCH_TILES)));
        }
        hx_multiply_step(shape, sums, rows, step * HX_ROW_STEP, weights);
        weights += step_bytes(shape);
    } while (++step < first_step + steps);
    HX_UNROLL for (int r = 0; r < shape.rows; r++) {
        HX_UNROLL for (int v = 0; v < shape.vectors; v++) HX_PIN(sums[r][v]);
    }
    hx_swap_tile_layout(shape, sums);
}

HX_INLINE void narrow_tile(hx_tile_shape shape, const hx_integer_product *p, int64_t first, const hx_ints *start) {
    const uint8_t *rows[HX_INTEGER_TILE_ROWS];
    point_at_rows(shape, p, first, rows);
    hx_tile_sums sums;
    hx_start_tile(shape, p, first, start, sums);
    accumulate(shape, sums, rows, 0, p->steps, p->panel + sizeof(int32_t[HX_PANEL_COLUMNS]),
               share_to_fetch(shape, p, first));
    hx_finish_tile(shape, p, first, sums);
}

HX_INLINE void narrow_panel(int vectors, const hx_integer_product *product) {
    const hx_integer_product p = *product; /* a local copy, so that byte stores do not force reloads */
    hx_ints start[HX_PANEL_VECTORS];
    HX_UNROLL for (int v = 0; v < vectors; v++) {
        start[v] = hx_load_ints(p.panel + v * HX_BYTES) * (HX_DOT_OFFSET - p.zero_point);
    }
    int64_t row = 0;
    for (; row + HX_INTEGER_TILE_ROWS - 1 <= p.row_count; row += HX_INTEGER_TILE_ROWS) {
        narrow_tile((hx_tile_shape){HX_INTEGER_TILE_ROWS, vectors, false}, &p, row, start);
    }
    for (; row < p.row_count; row += SHORT_TILE_ROWS) {
        narrow_tile((hx_tile_shape){SHORT_TILE_ROWS, vectors, false}, &p, row, start);
    }
}

void HX_ENTRY(multiply)(const hx_integer_product *product) {
    switch (hx_ceil_div(product->columns, HX_LANES)) {
    case 1: narrow_panel(1, product); break;
#if HX_PANEL_VECTORS == 4
    case 2: narrow_panel(2, product); break;
    case 3: narrow_panel(3, product); break;
#endif
    default: narrow_panel(HX_PANEL_VECTORS, product); break;
    }
}

/* scales[0] serves every column, because the weights' own scales were applied from the panel. */
void HX_ENTRY(store_wide_row)(const hx_integer_product *p, int64_t row, int64_t column,
                              const hx_floats totals[HX_PANEL_VECTORS]) {
    uint8_t *to = p->out + row * p->out_stride + column * sizeof(uint16_t);
    uint16_t part[HX_PANEL_COLUMNS];
    bool whole = p->columns - column >= HX_PANEL_COLUMNS;
    HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) {
        hx_floats value = hx_fma(totals[v], hx_splat(p->scales[0]), hx_load(p->biases + column + v * HX_LANES));
        hx_narrow_u16((whole ? to : (uint8_t *)part) + v * sizeof(uint16_t[HX_LANES]),
                      hx_nearest(hx_limit(value, hx_zeros(), hx_splat(UINT16_MAX))));
    }
    if (!whole) memcpy(to, part, (size_t)(p->columns - column) * sizeof *part);
}

/* The sums of the blocks are added in float32, and the zero point is subtracted in float32 too. That loses at most 2^-9
 * of a quantization step for each weight, less than quantizing the rows lost. */
HX_INLINE void wide_tile(hx_tile_shape shape, const hx_integer_product *p, int64_t first) {
    const uint8_t *rows[HX_INTEGER_TILE_ROWS], *ahead = share_to_fetch(shape, p, first);
    point_at_rows(shape, p, first, rows);
    const float *floats = (const float *)p->panel;
    hx_floats totals[HX_INTEGER_TILE_ROWS / 2][HX_PANEL_VECTORS];
    HX_UNROLL for (int r = 0; r < shape.rows / 2; r++) {
        HX_UNROLL for (int v = 0; v < shape.vectors; v++) {
            totals[r][v] = hx_load(floats + v * HX_LANES) * (float)(HX_DOT_OFFSET * 257 - p->zero_point);
        }
    }
    floats += HX_PANEL_COLUMNS;

    for (int64_t block = 0; block < p->blocks; block++) {
        const uint8_t *weights = (const uint8_t *)(floats + HX_PANEL_COLUMNS);
        hx_tile_sums sums;
        HX_UNROLL for (int r = 0; r < shape.rows; r++) {
            HX_UNROLL for (int v = 0; v < shape.vectors; v++) sums[r][v] = (hx_ints){0};
        }
        accumulate(shape, sums, rows, block * p->steps, p->steps, weights, ahead);
        HX_UNROLL for (int r = 0; r < shape.rows / 2; r++) {
            HX_UNROLL for (int v = 0; v < shape.vectors; v++) {
                hx_floats sum = hx_fma(hx_as_floats(sums[2 * r + 1][v]), hx_splat(256), hx_as_floats(sums[2 * r][v]));
                totals[r][v] = hx_fma(sum, hx_load(floats + v * HX_LANES), totals[r][v]);
            }
        }
        floats = (const float *)(weights + p->steps * step_bytes(shape));
    }
    for (int r = 0; r < shape.rows / 2; r++) HX_ENTRY(store_wide_row)(p, first / 2 + r, 0, totals[r]);
}

HX_INLINE void wide_panel(bool nibbles, const hx_integer_product *p) {
    int64_t row = 0;
    for (; row + HX_INTEGER_TILE_ROWS <= p->row_count; row += HX_INTEGER_TILE_ROWS) {
        wide_tile((hx_tile_shape){HX_INTEGER_TILE_ROWS, HX_PANEL_VECTORS, nibbles}, p, row);
    }
    for (; row < p->row_count; row += SHORT_TILE_ROWS) {
        wide_tile((hx_tile_shape){SHORT_TILE_ROWS, HX_PANEL_VECTORS, nibbles}, p, row);
    }
}

void HX_ENTRY(multiply_wide)(const hx_integer_product *product) {
    if (product->nibbles)
        wide_panel(true, product);
    else
        wide_panel(false, product);
}
