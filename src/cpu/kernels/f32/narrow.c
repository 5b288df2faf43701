/* Widens weights that are kept in 16 bits or as integers, and multiplies one row by panels of 16 or 32 bits. */
#include "cpu/kernels/f32/internal.h"

enum { STREAMS = 4, STREAM_DISTANCE = 1024, PANEL_COLUMNS = HX_PANEL_VECTORS * HX_LANES };

/* A bfloat16 is the top half of a float32. */
HX_INLINE hx_floats load_bfloat16(const uint16_t *from) {
#if defined(__AVX512F__)
    hx_bits bits = (hx_bits)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from));
#elif defined(__AVX2__)
    hx_bits bits = (hx_bits)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
#elif defined(__aarch64__)
    hx_bits bits = (hx_bits)vmovl_u16(vld1_u16(from));
#else
    hx_bits bits = {from[0], from[1], from[2], from[3]};
#endif
    return (hx_floats)(bits << 16);
}

HX_INLINE hx_floats load_widened(const uint16_t *from, hx_dtype dtype) {
    if (dtype == HX_F32) return hx_load((const void *)from);
    return dtype == HX_F16 ? hx_load_f16(from) : load_bfloat16(from);
}

void HX_ENTRY(widen)(float *to, const uint16_t *from, int64_t count, hx_dtype dtype) {
    if (dtype == HX_F16)
        for (int64_t i = 0; i < count; i += HX_LANES) hx_store(to + i, hx_load_f16(from + i));
    else
        for (int64_t i = 0; i < count; i += HX_LANES) hx_store(to + i, load_bfloat16(from + i));
}

/* The time goes to reading the weights, so STREAMS distant panels advance together. A stream that has run out repeats
 * the first one's panel, and stores nothing. Each sum is made in the same order as by `multiply`. */
HX_INLINE void multiply_row(const hx_product *product, const uint16_t *panels, hx_dtype dtype) {
    const hx_product p = *product;
    const int halves = dtype == HX_F32 ? 2 : 1; /* of 16 bits, in one weight */
    const int64_t spacing = hx_ceil_div(p.out.columns, STREAMS * PANEL_COLUMNS) * PANEL_COLUMNS;
    for (int64_t first = 0; first < spacing; first += PANEL_COLUMNS) {
        hx_floats sums[STREAMS][HX_PANEL_VECTORS];
        const uint16_t *weights[STREAMS];
        HX_UNROLL for (int i = 0; i < STREAMS; i++) {
            int64_t column = first + i * spacing < p.out.columns ? first + i * spacing : first;
            weights[i] = panels + column * p.depth * halves;
            HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) {
                sums[i][v] = p.bias ? hx_load(p.bias + column + v * HX_LANES) : hx_zeros();
                if (p.addend.data) sums[i][v] += hx_load(p.addend.data + column + v * HX_LANES);
            }
        }
        for (int64_t k = 0; k < p.depth; k++) {
            hx_floats x = hx_splat(p.left.data[k]);
            HX_UNROLL for (int i = 0; i < STREAMS; i++) {
                const uint16_t *step = weights[i] + k * PANEL_COLUMNS * halves;
                __builtin_prefetch((const void *)((uintptr_t)step + STREAM_DISTANCE));
                HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) sums[i][v] =
                    hx_fma(x, load_widened(step + v * HX_LANES * halves, dtype), sums[i][v]);
            }
        }
        HX_UNROLL for (int i = 0; i < STREAMS; i++) {
            if (first + i * spacing >= p.out.columns) break;
            HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++)
                hx_store(p.out.data + first + i * spacing + v * HX_LANES,
                         p.bounds.apply ? hx_within(sums[i][v], p.bounds) : sums[i][v]);
        }
    }
}

void HX_ENTRY(multiply_lone_row)(const hx_product *product, const uint16_t *panels, hx_dtype dtype) {
    if (dtype == HX_F32)
        multiply_row(product, panels, HX_F32);
    else if (dtype == HX_F16)
        multiply_row(product, panels, HX_F16);
    else
        multiply_row(product, panels, HX_BF16);
}

void HX_ENTRY(scale_levels)(float *restrict out, const int8_t *restrict levels, int64_t count, const float *scales,
                            int64_t first_run, int64_t run) {
    enum { BLOCK = 32 }; /* -O2 vectorizes only loops of a known length */
    for (int64_t done = 0, end = first_run; done < count; end += run) {
        const float scale = *scales++;
        const int64_t stop = HX_MIN(end, count);
        for (; done + BLOCK <= stop; done += BLOCK)
            for (int i = 0; i < BLOCK; i++) out[done + i] = (float)levels[done + i] * scale;
        for (; done < stop; done++) out[done] = (float)levels[done] * scale;
    }
}
