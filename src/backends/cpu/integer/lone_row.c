/* One row of 16-bit values times 4-bit weights, as in decoding, for AVX2 without VNNI. Its byte multiply saturates at
 * 16 bits, so other products widen their operands first. Nibbles are small enough to sum 32 deep without that. */
#include "backends/cpu/integer/entries.h"

#ifdef HX_HAS_LONE_ROW

enum {
    RUN_STEPS = HX_LONE_RUN / HX_INTEGER_STEP,
    NIBBLE_OFFSET = 8, /* the unsigned operand is the weight plus this */
    BYTE_OFFSET = 128, /* and the signed one is a byte of the row less this */
    STREAM_DISTANCE = 2048
};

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

/* The sums of one run's products, in which the row counts as less 257 * BYTE_OFFSET. */
HX_INLINE void multiply_run(const hx_lone_run *run, const uint8_t *weights, hx_ints out[HX_PANEL_VECTORS]) {
    __m256i sums[HX_PANEL_VECTORS][2] = {0}; /* of the low bytes and the high */
    HX_UNROLL for (int step = 0; step < RUN_STEPS; step++, weights += HX_PANEL_VECTORS * HX_BYTES) {
        __builtin_prefetch((const void *)((uintptr_t)weights + STREAM_DISTANCE));
        HX_UNROLL for (int half = 0; half < 2; half++) {
            HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) {
                hx_bits both = (hx_bits)(hx_load_bytes(weights + v * HX_BYTES) ^ 0x88);
                __m256i nibbles = (__m256i)((half ? both >> 4 : both) & 0x0f0f0f0fU);
                HX_UNROLL for (int byte = 0; byte < 2; byte++) {
                    __m256i x = (__m256i)hx_splat_quad((const uint8_t *)run->steps[step] + 8 * byte + 4 * half);
                    sums[v][byte] = _mm256_add_epi16(sums[v][byte], _mm256_maddubs_epi16(nibbles, x));
                    HX_PIN(sums[v][byte]);
                }
            }
        }
    }
    HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) {
        out[v] = (hx_ints)_mm256_madd_epi16(sums[v][0], _mm256_set1_epi16(1)) +
                 (hx_ints)_mm256_madd_epi16(sums[v][1], _mm256_set1_epi16(256)) + run->offset;
    }
}

void HX_ENTRY(multiply_lone_row)(const hx_integer_product *product) {
    const hx_lone_run *run = (const hx_lone_run *)product->rows;
    const float *floats = (const float *)product->panel;
    const int64_t blocks = product->blocks, runs = product->steps / RUN_STEPS;
    hx_floats totals[HX_PANEL_VECTORS] = {0};
    for (int64_t block = 0; block < blocks; block++) {
        const float *scales = floats + HX_PANEL_COLUMNS;
        __builtin_prefetch((const void *)((uintptr_t)scales + STREAM_DISTANCE));
        const uint8_t *weights = (const uint8_t *)(scales + HX_PANEL_COLUMNS);
        for (int64_t i = 0; i < runs; i++, run++, weights += RUN_STEPS * HX_PANEL_VECTORS * HX_BYTES) {
            hx_ints sums[HX_PANEL_VECTORS];
            multiply_run(run, weights, sums);
            HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) {
                totals[v] = hx_fma(hx_as_floats(sums[v]), hx_load(scales + v * HX_LANES), totals[v]);
            }
        }
        floats = (const float *)weights - HX_PANEL_COLUMNS;
    }
    HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) {
        hx_floats weight_sums = hx_load((const float *)product->panel + v * HX_LANES);
        totals[v] =
            hx_fma(weight_sums, hx_splat((float)(257 * BYTE_OFFSET - product->zero_point)), totals[v] * HX_NIBBLE_GAIN);
    }
    HX_ENTRY(store_wide_row)(product, 0, totals);
}

#endif
