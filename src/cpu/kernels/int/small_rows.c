/* Exact products with AVX2's byte multiply, vpmaddubsw, which is much faster than widening to 16 bits.
 *
 * That instruction adds each two neighbouring products in 16 bits, and saturates. But no weights can saturate it while
 * the two row values add up to at most 256, and most activations are that small. So the rows are split into small
 * values and a short list of outliers, whose products are added one by one. After a ReLU, even four values usually add
 * up to at most 256. Two results of the instruction are then added before they are widened.
 *
 * Rows with too many outliers are left to `multiply`. The sums are the same in every case. */
#include "base/number.h"
#include "cpu/kernels/int/entries.h"
#include "cpu/kernels/int/tile.h"

#ifdef HX_HAS_SMALL_ROWS

enum {
    LARGEST_SUM = 256,
    /* A higher zero point is lowered to this. For bell-shaped data, that makes values below zero and sums over
     * LARGEST_SUM equally rare. */
    HIGHEST_ZERO_POINT = 75,
    HIGHEST_ZERO_POINT_IN_FOURS = 32,
    TILE_ROWS = 4,
    SHORT_TILE_ROWS = 2,
    /* Cycles on Zen 3 to find an outlier, and to multiply it by a panel. */
    FINDING_CYCLES = 50,
    OUTLIER_CYCLES = 5
};

struct hx_outlier {
    int32_t row;       /* INT32_MAX ends the list */
    int32_t quad;      /* which four values of the row */
    uint32_t selector; /* a quad that is 1 at the outlier's place, and 0 elsewhere */
    int16_t value[2];  /* the same twice */
};

typedef struct splitter {
    hx_byte_rows rows;
    int shift, group;
    struct hx_outlier *next, *limit;
} splitter;

/* Moves a value out of the rows and into the list. False if the list is full. */
static bool take_outlier(splitter *s, int64_t at, int value) {
    if (s->next >= s->limit) return false;
    uint32_t row = (uint32_t)at / (uint32_t)s->rows.columns, depth = (uint32_t)at % (uint32_t)s->rows.columns;
    *s->next++ =
        (struct hx_outlier){(int32_t)row, (int32_t)(depth / 4), 1U << depth % 4 * 8, {(int16_t)value, (int16_t)value}};
    s->rows.out[at] = 0;
    return true;
}

/* Takes the largest values of a group until the rest are small. A group of four has a pair in each half of a step. */
static bool shrink_group(splitter *s, int64_t first) {
    static const int members[] = {0, 1, 4, 5};
    for (const uint8_t *values = s->rows.out + first;;) {
        int sum = 0, largest = 0;
        for (int i = 0; i < s->group; i++) {
            sum += values[members[i]];
            largest = HX_MAX(largest, values[members[i]] << 8 | members[i]);
        }
        if (sum <= LARGEST_SUM) return true;
        if (!take_outlier(s, first + (largest & 0xff), largest >> 8)) return false;
    }
}

/* Splits `count` contiguous values, which go to position `at` of the small rows. */
static bool split_run(splitter *s, const uint8_t *x, int64_t at, int64_t count) {
    const __m256i shift = _mm256_set1_epi8((char)s->shift), largest = _mm256_set1_epi16(LARGEST_SUM);
    const bool in_fours = s->group == 4;
    uint8_t *to = s->rows.out + at;
    for (int64_t i = 0; i < count; i += HX_BYTES) {
        __m256i values = (__m256i)hx_load_bytes_up_to(x + i, count - i), small = _mm256_subs_epu8(values, shift);
        hx_store_bytes_up_to(to + i, (hx_u8s)small, count - i);
        __m256i sums = _mm256_maddubs_epi16(small, _mm256_set1_epi8(1));
        if (in_fours) sums = _mm256_add_epi16(sums, _mm256_srli_epi64(sums, 32));
        uint32_t high = (uint32_t)_mm256_movemask_epi8(_mm256_cmpgt_epi16(sums, largest));
        uint32_t low = ~(uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_max_epu8(values, shift), values));
        if (!(high | low)) continue;
        if (count - i < HX_BYTES) low &= (1U << (count - i)) - 1;
        high &= in_fours ? 0x05050505U : 0x55555555U;
        /* In order of position, so that the list is sorted by row. */
        for (uint32_t flagged = high | low; flagged; flagged &= flagged - 1) {
            int bit = __builtin_ctz(flagged);
            if (low >> bit & 1 && !take_outlier(s, at + i + bit, x[i + bit] - s->shift)) return false;
            if (high >> bit & 1 && !shrink_group(s, at + i + bit)) return false;
        }
    }
    return true;
}

/* Gives up when the outliers would cost more than is saved: `saved_cycles` for each step of a row and each panel. A
 * quarter of that allowance is there from the start, and the rest grows with the rows, to notice bad rows early. */
static bool split_rows(splitter *s, int64_t panels, int64_t saved_cycles, struct hx_outlier *outliers) {
    const hx_byte_rows *r = &s->rows;
    const int64_t allowed =
        r->rows * r->columns / HX_INTEGER_STEP * saved_cycles * panels / (FINDING_CYCLES + OUTLIER_CYCLES * panels);
    const int64_t together = r->x_stride == r->columns ? (int64_t)hx_round_up((size_t)hx_ceil_div(r->rows, 4), 4) : 1;
    const int64_t share = allowed * 3 / 4 * 256 / r->rows;
    s->next = outliers;
    for (int64_t row = 0; row < r->rows; row += together) {
        int64_t end = HX_MIN(row + together, r->rows);
        s->limit = outliers + allowed / 4 + share * end / 256;
        if (!split_run(s, r->x + row * r->x_stride, row * r->columns, (end - row) * r->columns)) return false;
    }
    s->next->row = INT32_MAX;
    return true;
}

bool HX_ENTRY(stage_small_rows)(const hx_byte_rows *rows, int64_t panels, hx_integer_product *product) {
    /* At most 2 outliers are allowed in 5 steps, so the list takes less memory than the rows. */
    struct hx_outlier *outliers =
        (struct hx_outlier *)(rows->out + hx_round_up(hx_round_up((size_t)rows->rows, 2) * (size_t)rows->columns, 64));
    splitter s = {*rows, HX_MAX(product->zero_point - HIGHEST_ZERO_POINT, 0), 4};
    if (product->zero_point > HIGHEST_ZERO_POINT_IN_FOURS || !split_rows(&s, panels, 1, outliers)) {
        s.group = 2;
        if (!split_rows(&s, panels, 2, outliers)) return false;
    }
    product->rows = rows->out;
    product->row_stride = rows->columns;
    product->row_count = rows->rows;
    product->zero_point -= s.shift;
    product->outliers = outliers;
    product->in_fours = s.group == 4;
    return true;
}

HX_INLINE __m256i pair_sums(hx_u8s x, hx_u8s weights) { return _mm256_maddubs_epi16((__m256i)x, (__m256i)weights); }

HX_INLINE void add_widened(hx_ints *sums, __m256i pairs) {
    *sums += (hx_ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
    /* Stops the compiler from computing all the products first, which would spill registers. */
    __asm__ volatile("" : "+x"(*sums));
}

HX_INLINE void multiply_step(hx_tile_shape shape, bool in_fours, hx_tile_sums sums, const uint8_t *rows, int64_t stride,
                             const uint8_t *step) {
    hx_u8s weights[2][HX_PANEL_VECTORS];
    HX_UNROLL for (int half = 0; half < 2; half++) {
        HX_UNROLL for (int v = 0; v < shape.vectors; v++) weights[half][v] = hx_step_weights(shape, step, half, v);
        HX_UNROLL for (int r = 0; r < shape.rows; r++) {
            if (in_fours) break;
            hx_u8s x = hx_splat_quad(rows + r * stride + 4 * half);
            HX_UNROLL for (int v = 0; v < shape.vectors; v++) add_widened(&sums[r][v], pair_sums(x, weights[half][v]));
        }
    }
    if (!in_fours) return;
    HX_UNROLL for (int r = 0; r < shape.rows; r++) {
        hx_u8s first = hx_splat_quad(rows + r * stride), second = hx_splat_quad(rows + r * stride + 4);
        HX_UNROLL for (int v = 0; v < shape.vectors; v++) {
            add_widened(&sums[r][v],
                        _mm256_add_epi16(pair_sums(first, weights[0][v]), pair_sums(second, weights[1][v])));
        }
    }
}

/* Adds the products of a tile's outliers to its sums, and returns the next tile's first outlier. */
HX_INLINE const struct hx_outlier *add_outliers(hx_tile_shape shape, hx_tile_sums sums,
                                                const struct hx_outlier *outlier, int64_t first,
                                                const uint8_t *weights) {
    hx_ints extra[TILE_ROWS][HX_PANEL_VECTORS]; /* in memory, since the row varies */
    HX_UNROLL for (int r = 0; r < shape.rows; r++) {
        HX_UNROLL for (int v = 0; v < shape.vectors; v++) extra[r][v] = (hx_ints){0};
    }
    do {
        hx_u8s selector = hx_splat_quad((const uint8_t *)&outlier->selector);
        __m256i value = (__m256i)hx_splat_quad((const uint8_t *)outlier->value);
        HX_UNROLL for (int v = 0; v < shape.vectors; v++) {
            hx_u8s quads = hx_step_weights(shape, weights, outlier->quad, v);
            extra[outlier->row - first][v] += (hx_ints)_mm256_madd_epi16(pair_sums(selector, quads), value);
        }
    } while ((++outlier)->row < first + shape.rows);
    HX_UNROLL for (int r = 0; r < shape.rows; r++) {
        HX_UNROLL for (int v = 0; v < shape.vectors; v++) sums[r][v] += extra[r][v];
    }
    return outlier;
}

/* If the matrix ends one row short of the tile, the tile's last row is whatever the scratch memory holds. */
HX_INLINE void multiply_tile(hx_tile_shape shape, bool in_fours, hx_integer_product *p, int64_t first,
                             const hx_ints *start) {
    const uint8_t *rows = p->rows + first * p->row_stride, *end = rows + p->row_stride;
    const uint8_t *const panel = p->panel + sizeof(int32_t[HX_PANEL_COLUMNS]), *weights = panel;
    /* Each of the first 8 tiles prefetches an eighth of the next panel. */
    const int64_t share = first / TILE_ROWS;
    const uint8_t *ahead = share < 8 ? p->next_panel + share * p->row_stride * shape.vectors : panel;
    hx_tile_sums sums;
    hx_start_tile(shape, p, first, start, sums);
    do {
        hx_prefetch((uintptr_t)(shape.rows == SHORT_TILE_ROWS ? weights + 2048 : ahead));
        multiply_step(shape, in_fours, sums, rows, p->row_stride, weights);
        weights += 2 * shape.vectors * HX_BYTES;
        ahead += HX_INTEGER_STEP * shape.vectors;
    } while ((rows += HX_INTEGER_STEP) < end);
    HX_UNROLL for (int r = 0; r < shape.rows; r++) {
        HX_UNROLL for (int v = 0; v < shape.vectors; v++) HX_PIN(sums[r][v]);
    }
    if (p->outliers->row < first + shape.rows) p->outliers = add_outliers(shape, sums, p->outliers, first, panel);
    hx_finish_tile(shape, p, first, sums);
}

HX_INLINE void multiply_panel(int vectors, bool in_fours, const hx_integer_product *product) {
    hx_integer_product p = *product;
    hx_ints start[HX_PANEL_VECTORS];
    HX_UNROLL for (int v = 0; v < vectors; v++) start[v] = hx_load_ints(p.panel + v * HX_BYTES) * -p.zero_point;
    int64_t row = 0;
    for (; row + TILE_ROWS - 1 <= p.row_count; row += TILE_ROWS)
        multiply_tile((hx_tile_shape){TILE_ROWS, vectors}, in_fours, &p, row, start);
    if (row < p.row_count) multiply_tile((hx_tile_shape){SHORT_TILE_ROWS, vectors}, in_fours, &p, row, start);
}

void HX_ENTRY(multiply_small_rows)(const hx_integer_product *product) {
    if (product->columns <= HX_LANES)
        multiply_panel(1, false, product);
    else if (product->in_fours)
        multiply_panel(HX_PANEL_VECTORS, true, product);
    else
        multiply_panel(HX_PANEL_VECTORS, false, product);
}

#endif
