/* Multiplies one row of 16-bit values by 4-bit weights, as in decoding, on AVX2 without VNNI. The other products avoid
 * AVX2's byte multiply because it saturates at 16 bits. With 4-bit weights, 32 terms can be summed without
 * saturating. */
#include "base/number.h"
#include "cpu/kernels/int/entries.h"

#ifdef HX_HAS_LONE_ROW

enum {
    RUN_STEPS = HX_LONE_RUN / HX_INTEGER_STEP,
    NIBBLE_OFFSET = 8, /* vpmaddubsw's unsigned operand is the weight plus this */
    BYTE_OFFSET = 128, /* its signed operand is a byte of the row minus this */
    STEP_BYTES = HX_PANEL_VECTORS * HX_BYTES,
    SCALE_BYTES = sizeof(float[HX_PANEL_COLUMNS]),
    PAIR = 2, /* panels that are multiplied together, sharing the loads of the row */
    /* Reading 4 places at once gives a third more bandwidth than 1. This and STREAM_DISTANCE were tuned on Zen 3. */
    STREAMS = 4,
    STREAM_DISTANCE = 960
};

HX_INLINE void prefetch_ahead(const uint8_t *at) {
    __builtin_prefetch((const void *)((uintptr_t)at + STREAM_DISTANCE));
}

void HX_ENTRY(stage_lone_row)(const uint8_t *row, int64_t depth, hx_lone_run *runs) {
    const __m256i by_byte =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15));
    for (const uint8_t *end = row + 2 * depth; row < end; row += 2 * HX_LONE_RUN, runs++) {
        hx_ints sum = {0};
        HX_UNROLL for (int half = 0; half < 2; half++) {
            __m256i values = (__m256i)hx_load_bytes(row + half * HX_BYTES);
            hx_store_bytes(runs->steps[2 * half], (hx_u8s)_mm256_shuffle_epi8(values, by_byte) ^ BYTE_OFFSET);
            sum += (hx_ints)_mm256_madd_epi16(values ^ _mm256_set1_epi16(INT16_MIN), _mm256_set1_epi16(1));
        }
        runs->offset = -NIBBLE_OFFSET * (hx_sum_ints(sum) - HX_LONE_RUN * BYTE_OFFSET);
    }
}

typedef hx_floats panel_totals[HX_PANEL_VECTORS];

/* Adds one run's products for `count` panels that lie `apart` bytes apart. Each staged value is too low by 257 *
 * BYTE_OFFSET, which the caller corrects. */
HX_INLINE void multiply_run(const hx_lone_run *run, const uint8_t *weights, const uint8_t *scales, int64_t apart,
                            int count, panel_totals *totals) {
    __m256i sums[PAIR * HX_PANEL_VECTORS][2] = {0}; /* [0] sums the low bytes, [1] the high bytes */
    HX_UNROLL for (int step = 0; step < RUN_STEPS; step++, weights += STEP_BYTES) {
        HX_UNROLL for (int i = 0; i < count; i++) prefetch_ahead(weights + i * apart);
        HX_UNROLL for (int half = 0; half < 2; half++) {
            const uint8_t *quads = (const uint8_t *)run->steps[step] + 4 * half;
            const __m256i x[2] = {(__m256i)hx_splat_quad(quads), (__m256i)hx_splat_quad(quads + HX_INTEGER_STEP)};
            HX_UNROLL for (int k = 0; k < count * HX_PANEL_VECTORS; k++) {
                hx_bits both =
                    (hx_bits)hx_load_bytes(weights + k / HX_PANEL_VECTORS * apart + k % HX_PANEL_VECTORS * HX_BYTES);
                __m256i nibbles = (__m256i)((half ? both >> 4 : both) & 0x0f0f0f0fU);
                HX_UNROLL for (int byte = 0; byte < 2; byte++) sums[k][byte] =
                    _mm256_add_epi16(sums[k][byte], _mm256_maddubs_epi16(nibbles, x[byte]));
                /* Stops the compiler from computing all the products first, which would spill registers. */
                __asm__ volatile("" : "+x"(sums[k][0]), "+x"(sums[k][1]) : : "memory");
            }
        }
    }
    HX_UNROLL for (int i = 0; i < count; i++) {
        prefetch_ahead(scales + i * apart);
        HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) {
            const __m256i *bytes = sums[i * HX_PANEL_VECTORS + v];
            hx_ints sum = (hx_ints)_mm256_madd_epi16(bytes[0], _mm256_set1_epi16(1)) +
                          (hx_ints)_mm256_madd_epi16(bytes[1], _mm256_set1_epi16(256)) + run->offset;
            totals[i][v] =
                hx_fma(hx_as_floats(sum), (hx_floats)hx_load_bytes(scales + i * apart + v * HX_BYTES), totals[i][v]);
        }
    }
}

/* Multiplies by the `count` panels first, first + spacing, and so on. They advance together, one run at a time. */
static void multiply_panels(const hx_integer_product *p, int64_t first, int64_t spacing, int count) {
    const int64_t runs = p->steps / RUN_STEPS,
                  panel_bytes = SCALE_BYTES + p->blocks * (SCALE_BYTES + p->steps * STEP_BYTES);
    const int64_t apart = spacing * panel_bytes;
    const uint8_t *panel = p->panel + first * panel_bytes, *next = panel + SCALE_BYTES;
    panel_totals totals[STREAMS];
    for (int i = 0; i < count; i++) {
        for (int at = first ? STREAM_DISTANCE : 0; at <= STREAM_DISTANCE; at += HX_CACHE_LINE)
            __builtin_prefetch((const void *)((uintptr_t)(panel + i * apart) + at));
        __builtin_prefetch(p->biases + (first + i * spacing) * HX_PANEL_COLUMNS);
        __builtin_prefetch(p->biases + (first + i * spacing + 1) * HX_PANEL_COLUMNS - 1);
        HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) totals[i][v] = hx_zeros();
    }
    const hx_lone_run *run = (const hx_lone_run *)p->rows;
    for (int64_t block = p->blocks; block > 0; block--) {
        const uint8_t *scales = next;
        next += SCALE_BYTES;
        for (const hx_lone_run *end = run + runs; run < end; run++, next += RUN_STEPS * STEP_BYTES) {
            int i = 0;
            for (; i + PAIR <= count; i += PAIR)
                multiply_run(run, next + i * apart, scales + i * apart, apart, PAIR, totals + i);
            if (i < count) multiply_run(run, next + i * apart, scales + i * apart, apart, 1, totals + i);
        }
    }
    const hx_floats uncentred = hx_splat((float)(257 * BYTE_OFFSET - p->zero_point));
    for (int i = 0; i < count; i++) {
        HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) {
            hx_floats weight_sums = (hx_floats)hx_load_bytes(panel + i * apart + v * HX_BYTES);
            totals[i][v] = hx_fma(weight_sums, uncentred, totals[i][v] * HX_NIBBLE_GAIN);
        }
        HX_ENTRY(store_wide_row)(p, 0, (first + i * spacing) * HX_PANEL_COLUMNS, totals[i]);
    }
}

void HX_ENTRY(multiply_lone_row)(const hx_integer_product *product) {
    int64_t panels = hx_ceil_div(product->columns, HX_PANEL_COLUMNS), spacing = hx_ceil_div(panels, STREAMS);
    for (int64_t first = 0; first < spacing; first++)
        multiply_panels(product, first, spacing, (int)hx_ceil_div(panels - first, spacing));
}

#endif
