/* Products of float rows with quantized weights, as in a language model. Each block of a row is rounded to integers
 * with a scale of its own. A block's products are summed exactly, and the blocks are then added in float32, in order.
 * So a row's result does not depend on the rows or columns that are computed with it. */
#include "base/number.h"
#include "cpu/kernels/int/block_tile.h"
#include "cpu/kernels/int/entries.h"
#include "cpu/kernels/vector/math.h"

enum {
    BLOCK_VECTORS = HX_BLOCK / HX_LANES,
    QUADS = HX_BLOCK / 4,
    MOST_PARTS = QUADS << HX_WIDENS_BYTES,
    GROUP_ROWS = HX_PANEL_COLUMNS > 16 ? 64 : 128, /* their totals stay in the first-level cache */
    /* Reading 4 places at once gives a third more bandwidth than 1. This and the distances were tuned on Zen 3. */
    STREAMS = 4,
    STREAM_DISTANCE = 1024,
    TILE_DISTANCE = 2048
};

#define SMALLEST_PEAK 1e-30F /* keeps the inverse of a block's scale finite */

typedef hx_floats row_totals[HX_PANEL_VECTORS];

HX_INLINE bool is_widened(bool nibbles) { return HX_WIDENS_BYTES && !nibbles; }
HX_INLINE int parts_of(bool nibbles) { return QUADS << is_widened(nibbles); }
HX_INLINE int64_t rounded_bytes(bool nibbles) { return (int64_t)sizeof(hx_rounded_block) + 4 * parts_of(nibbles); }
HX_INLINE int64_t block_bytes(bool nibbles) { return hx_panel_block_bytes(HX_PANEL_COLUMNS, nibbles); }

HX_INLINE const hx_rounded_block *rounded_at(bool nibbles, const void *first, int64_t index) {
    return (const hx_rounded_block *)((const uint8_t *)first + index * rounded_bytes(nibbles));
}

size_t HX_ENTRY(rounded_block_bytes)(bool nibbles) { return (size_t)rounded_bytes(nibbles); }

int HX_ENTRY(rounded_terms)(bool nibbles, hx_input_rounding rounding) {
#ifdef HX_PAIRS_OVERFLOW
    if (rounding == HX_ROUNDS_EXACTLY && !nibbles) return 2;
#endif
    return rounding == HX_ROUNDS_TO_16_BITS && !is_widened(nibbles) ? 2 : 1;
}

HX_INLINE void store_values(bool nibbles, const hx_ints *values, hx_rounded_block *to) {
#if HX_WIDENS_BYTES
    if (is_widened(nibbles)) {
        /* Each quad goes in the order 0, 2, 1, 3, to match hx_signed_half. */
        HX_UNROLL for (int v = 0; v < BLOCK_VECTORS; v += 2) {
            __m256i both =
                _mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)values[v], (__m256i)values[v + 1]), 0xd8);
            hx_store_bytes(to->values + v * HX_BYTES / 2,
                           (hx_u8s)_mm256_shufflehi_epi16(_mm256_shufflelo_epi16(both, 0xd8), 0xd8));
        }
        return;
    }
#endif
    (void)nibbles;
    hx_ints sum = {0};
    HX_UNROLL for (int first = 0; first < BLOCK_VECTORS; first += 4) {
        hx_ints four[4] = {0};
        HX_UNROLL for (int v = 0; v < HX_MIN(4, BLOCK_VECTORS); v++) {
            four[v] = values[first + v] + 128;
            sum += values[first + v];
        }
        hx_store_bytes_up_to(to->values + first * HX_LANES, hx_in_order(hx_narrow(four)) ^ 128, HX_BLOCK);
    }
    int32_t total = hx_sum_ints(sum);
    to->nibble_offset = hx_nibble_offset(total);
    to->byte_offset = -HX_BYTE_BIAS * total;
}

/* A block that holds NaN or infinity gets NaN as its scale, which reaches all of the row's results. What rounding
 * leaves out goes to `rest`. */
HX_INLINE void round_block(bool nibbles, bool holds_bytes, const float *from, float *rest, hx_rounded_block *to) {
    const float top = is_widened(nibbles) ? INT16_MAX : INT8_MAX;
    hx_floats largest = hx_splat(SMALLEST_PEAK), zeros = hx_zeros();
    HX_UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
        hx_floats x = hx_load(from + v * HX_LANES);
        largest = hx_at_least(hx_abs(x), largest);
        zeros = hx_fma(x, hx_zeros(), zeros);
    }
    float peak = holds_bytes ? top : hx_max_lanes(largest), inverse = top / peak;
    hx_ints values[BLOCK_VECTORS] = {0};
    to->scale = NAN;
    if (!hx_any(hx_is_nan(zeros))) {
        const float scale = to->scale = holds_bytes ? 1 : peak * (1 / top);
        HX_UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
            hx_floats x = hx_load(from + v * HX_LANES);
            values[v] = hx_nearest(x * inverse);
            hx_store(rest + v * HX_LANES, hx_fma(hx_as_floats(values[v]), hx_splat(-scale), x));
        }
    }
    store_values(nibbles, values, to);
}

HX_INLINE void round_rows(bool nibbles, const hx_rounding_rows *r) {
    for (int64_t row = r->first_row; row < r->end_row; row++) {
        for (int64_t at = 0; at < r->depth; at += HX_BLOCK) {
            float padded[HX_BLOCK];
            const float *from = padded;
            if (row < r->row_count && at + HX_BLOCK <= r->depth) {
                from = r->x + row * r->depth + at;
            } else {
                memset(padded, 0, sizeof padded);
                if (row < r->row_count)
                    memcpy(padded, r->x + row * r->depth + at, (size_t)(r->depth - at) * sizeof *padded);
            }
            for (int term = 0; term < r->terms; term++) {
                int64_t index = (at / HX_BLOCK * r->terms + term) * hx_padded_rows(r->row_count) + row;
                hx_rounded_block *to = (hx_rounded_block *)rounded_at(nibbles, r->out, index);
                round_block(nibbles, r->holds_bytes, from, padded, to);
                if (!isnan(to->scale)) from = padded;
            }
        }
    }
}

void HX_ENTRY(round_rows)(const hx_rounding_rows *rows) {
    const hx_rounding_rows r = *rows; /* a local copy, so that byte stores do not force reloads */
    if (is_widened(r.nibbles))
        round_rows(false, &r);
    else
        round_rows(true, &r);
}

/* One part of a packed block, as hx_add_part takes it. */
HX_INLINE hx_u8s unpack(bool nibbles, const uint8_t *block, int part, int vector) {
    int stored = nibbles || is_widened(nibbles) ? part / 2 : part;
    hx_u8s bytes = hx_load_bytes(block + (stored * HX_PANEL_VECTORS + vector) * HX_BYTES);
    if (nibbles) return part % 2 ? bytes >> 4 : bytes & 15;
#if HX_WIDENS_BYTES
    return (hx_u8s)hx_signed_half(bytes, part % 2);
#else
    return bytes ^ HX_BYTE_BIAS;
#endif
}

HX_INLINE hx_ints multipliers_of(bool nibbles, const uint8_t *block, int vector) {
    return nibbles ? hx_block_multipliers(block + HX_PANEL_COLUMNS * HX_BLOCK / 2 + vector * HX_LANES) : (hx_ints){0};
}

HX_INLINE void add_block(hx_floats *total, hx_floats sums, const hx_rounded_block *row) {
    *total = hx_fma(sums, hx_splat(row->scale), *total);
}

HX_INLINE hx_floats scales_of(bool nibbles, const uint8_t *block, int vector) {
    return (hx_floats)hx_load_bytes(block + block_bytes(nibbles) + vector * HX_BYTES);
}

HX_INLINE void prefetch_block(bool nibbles, const uint8_t *block, int distance) {
    HX_UNROLL for (int at = 0; at < block_bytes(nibbles); at += HX_CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)block + (uintptr_t)(distance + at)));
}

/* Applies the columns' units and biases to the totals of `count` rows of one panel, and stores them. */
static void store_totals(const hx_block_product *p, int64_t panel, int64_t row, int64_t count, row_totals *totals) {
    const float *units = (const float *)(p->panels + panel * p->panel_bytes);
    const int64_t stride = p->out_stride;
    for (int v = 0; v < HX_PANEL_VECTORS; v++) {
        int64_t column = panel * HX_PANEL_COLUMNS + v * HX_LANES, left = p->columns - column;
        if (left <= 0) break;
        hx_floats unit = hx_load(units + v * HX_LANES),
                  bias = p->bias ? hx_load_up_to(p->bias + column, left) : hx_zeros();
        float *out = p->out + row * stride + column;
        for (int64_t r = 0; r < count; r++) hx_store_up_to(out + r * stride, hx_fma(totals[r][v], unit, bias), left);
    }
}

HX_INLINE const uint8_t *first_block(const hx_block_product *p, int64_t panel) {
    return p->panels + panel * p->panel_bytes + sizeof(float[HX_PANEL_COLUMNS]);
}

/* One row, as in decoding. The time goes to reading the weights, so several distant panels advance together. */
HX_INLINE void multiply_one_row(bool nibbles, bool is_scaled, const hx_block_product *p) {
    const int64_t panels = hx_ceil_div(p->columns, HX_PANEL_COLUMNS), spacing = hx_ceil_div(panels, STREAMS);
    const int64_t apart = spacing * p->panel_bytes;
    for (int at = 0; at < STREAM_DISTANCE + HX_CACHE_LINE; at += HX_CACHE_LINE) {
        for (int64_t panel = 0; panel < panels; panel += spacing)
            __builtin_prefetch((const void *)((uintptr_t)(p->panels + panel * p->panel_bytes) + (uintptr_t)at));
    }
    for (int64_t first = 0; first < spacing; first++) {
        const int64_t count = hx_ceil_div(panels - first, spacing);
        row_totals totals[STREAMS] = {0};
        for (int64_t i = 0; i < count; i++) {
            const int64_t panel = first + i * spacing;
            __builtin_prefetch((const void *)((uintptr_t)first_block(p, panel) + STREAM_DISTANCE - HX_CACHE_LINE));
            __builtin_prefetch((const void *)((uintptr_t)p->bias + (size_t)panel * sizeof(row_totals)));
        }
        for (int64_t term = 0; term < p->blocks * p->terms; term++) {
            const int64_t block = term >> (p->terms - 1);
            const uint8_t *weights = first_block(p, first) + block * (block_bytes(nibbles) + p->scale_bytes);
            for (int64_t i = 0; i < count; i++) {
                const hx_rounded_block *row = rounded_at(nibbles, p->rows, term);
                HX_HOLD_NUMBER(row); /* or the compiler keeps the row's parts in registers, and spills */
                prefetch_block(nibbles, weights + i * apart, STREAM_DISTANCE);
                hx_block_sums sums[HX_PANEL_VECTORS];
                HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) sums[v] = hx_start_sums(nibbles, row);
                HX_UNROLL for (int part = 0; part < parts_of(nibbles); part++) {
                    hx_u8s unpacked[HX_PANEL_VECTORS];
                    HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) unpacked[v] =
                        unpack(nibbles, weights + i * apart, part, v);
                    hx_add_part(nibbles, sums, unpacked, row, part);
                }
                HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) {
                    hx_ints multipliers = multipliers_of(nibbles, weights + i * apart, v);
                    hx_floats sum = hx_as_floats(hx_end_sums(nibbles, sums[v], multipliers));
                    if (is_scaled) sum *= scales_of(nibbles, weights + i * apart, v);
                    add_block(&totals[i][v], sum, row);
                }
            }
        }
        for (int64_t i = 0; i < count; i++) store_totals(p, first + i * spacing, 0, 1, totals + i);
    }
}

/* A block of weights, unpacked once for all the rows. */
typedef struct unpacked_block {
    hx_u8s parts[MOST_PARTS][HX_PANEL_VECTORS];
    hx_ints multipliers[HX_PANEL_VECTORS];
    const float *scales; /* or NULL */
} unpacked_block;

/* Turns biased nibbles into the bytes weight * multiplier, which fit since no multiplier is over 16. No byte carries
 * into the next. */
HX_INLINE hx_u8s multiplied(hx_u8s nibbles, hx_ints multipliers) {
    hx_bits m = (hx_bits)multipliers;
    return hx_centre((hx_u8s)((hx_bits)nibbles * m + (128 - HX_NIBBLE_BIAS * m) * 0x01010101U));
}

HX_INLINE void unpack_block(bool nibbles, const uint8_t *block, unpacked_block *to) {
    prefetch_block(nibbles, block, TILE_DISTANCE);
    HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) {
        hx_ints multipliers = to->multipliers[v] = multipliers_of(nibbles, block, v);
        HX_UNROLL for (int part = 0; part < parts_of(nibbles); part += 2) {
            hx_u8s pair[2];
            HX_UNROLL for (int i = 0; i < 2; i++) {
                pair[i] = unpack(nibbles, block, part + i, v);
                if (nibbles && !HX_KEEPS_NIBBLES) pair[i] = multiplied(pair[i], multipliers);
            }
            hx_order_step(pair);
            HX_UNROLL for (int i = 0; i < 2; i++) to->parts[part + i][v] = pair[i];
        }
    }
}

HX_INLINE void multiply_tile(bool nibbles, bool is_scaled, const unpacked_block *weights, const void *rows,
                             row_totals *totals) {
    hx_block_sums sums[HX_INTEGER_TILE_ROWS][HX_PANEL_VECTORS];
    HX_UNROLL for (int r = 0; r < HX_BLOCK_TILE_ROWS; r++) {
        HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) sums[r][v] =
            hx_start_sums(nibbles, rounded_at(nibbles, rows, r));
    }
#ifdef __ARM_FEATURE_MATMUL_INT8
    HX_UNROLL for (int part = 0; part < QUADS; part++) {
        HX_UNROLL for (int r = 0; r < HX_BLOCK_TILE_ROWS; r += 2) {
            int8x16_t pair = (int8x16_t)vcombine_u8(vld1_u8(rounded_at(nibbles, rows, r)->values + part / 2 * 8),
                                                    vld1_u8(rounded_at(nibbles, rows, r + 1)->values + part / 2 * 8));
            HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++)
                hx_multiply_pair(&sums[r][v], &sums[r + 1][v], pair, (int8x16_t)weights->parts[part][v], part % 2);
        }
    }
    hx_swap_tile_layout((hx_tile_shape){HX_BLOCK_TILE_ROWS, HX_PANEL_VECTORS}, sums);
#else
    HX_UNROLL for (int part = 0; part < parts_of(nibbles); part++) {
        HX_UNROLL for (int r = 0; r < HX_BLOCK_TILE_ROWS; r++) {
            hx_add_part(nibbles, sums[r], weights->parts[part], rounded_at(nibbles, rows, r), part);
        }
    }
#endif
    HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) {
        hx_floats column[HX_BLOCK_TILE_ROWS];
        HX_UNROLL for (int r = 0; r < HX_BLOCK_TILE_ROWS; r++) column[r] =
            hx_as_floats(hx_end_sums(nibbles, sums[r][v], weights->multipliers[v]));
        if (is_scaled) {
            const hx_floats scales = (hx_floats)hx_load_bytes(weights->scales + v * HX_LANES);
            HX_UNROLL for (int r = 0; r < HX_BLOCK_TILE_ROWS; r++) column[r] *= scales;
        }
        HX_UNROLL for (int r = 0; r < HX_BLOCK_TILE_ROWS; r++)
            add_block(&totals[r][v], column[r], rounded_at(nibbles, rows, r));
    }
}

HX_INLINE void multiply_tiles(bool nibbles, bool is_scaled, const unpacked_block *weights, const void *rows,
                              int64_t count, row_totals *totals) {
    for (int64_t row = 0; row < count; row += HX_BLOCK_TILE_ROWS) {
        HX_HOLD_NUMBER(weights); /* or the compiler loads them all before the loop, and spills */
        multiply_tile(nibbles, is_scaled, weights, rounded_at(nibbles, rows, row), totals + row);
    }
}

/* Not inlined, so that profiles and bench/arm tell it from the kernel for one row. */
__attribute__((noinline)) static void multiply_many_rows(const hx_block_product *p, int64_t panel, int64_t first,
                                                         int64_t count) {
    row_totals totals[GROUP_ROWS];
    memset(totals, 0, (size_t)hx_round_up((size_t)count, HX_BLOCK_TILE_ROWS) * sizeof *totals);
    const uint8_t *block = first_block(p, panel);
    for (int64_t i = 0; i < p->blocks; i++, block += block_bytes(p->nibbles) + p->scale_bytes) {
        unpacked_block weights;
        weights.scales = p->scale_bytes ? (const float *)(block + block_bytes(p->nibbles)) : NULL;
        if (p->nibbles)
            unpack_block(true, block, &weights);
        else
            unpack_block(false, block, &weights);
        for (int64_t term = i * p->terms; term < (i + 1) * p->terms; term++) {
            const void *rows = rounded_at(p->nibbles, p->rows, term * hx_padded_rows(p->row_count) + first);
            if (p->nibbles && HX_KEEPS_NIBBLES && weights.scales)
                multiply_tiles(true, true, &weights, rows, count, totals);
            else if (p->nibbles && HX_KEEPS_NIBBLES)
                multiply_tiles(true, false, &weights, rows, count, totals);
            else if (weights.scales)
                multiply_tiles(false, true, &weights, rows, count, totals);
            else
                multiply_tiles(false, false, &weights, rows, count, totals);
        }
    }
    store_totals(p, panel, first, count, totals);
}

void HX_ENTRY(multiply_blocks)(const hx_block_product *product) {
    const hx_block_product p = *product;
    if (p.row_count > 1) {
        for (int64_t panel = 0; panel * HX_PANEL_COLUMNS < p.columns; panel++) {
            for (int64_t row = 0; row < p.row_count; row += GROUP_ROWS)
                multiply_many_rows(&p, panel, row, HX_MIN(GROUP_ROWS, p.row_count - row));
        }
    } else if (p.nibbles && p.scale_bytes) {
        multiply_one_row(true, true, &p);
    } else if (p.nibbles) {
        multiply_one_row(true, false, &p);
    } else if (p.scale_bytes) {
        multiply_one_row(false, true, &p);
    } else {
        multiply_one_row(false, false, &p);
    }
}
