/* bytes.h for any little-endian processor, lane by lane. */
#ifndef HX_CPU_KERNELS_INT_PORTABLE_H
#define HX_CPU_KERNELS_INT_PORTABLE_H

#include "base/number.h"

#define HX_PANEL_VECTORS 2
#define HX_DOT_OFFSET 0

typedef int16_t hx_i16s __attribute__((vector_size(HX_BYTES)));
typedef uint16_t hx_u16s __attribute__((vector_size(HX_BYTES)));

/* A product of two bytes fits 16 bits, so even and odd bytes are multiplied separately and then summed in pairs. */
static inline hx_ints hx_dot(hx_ints sums, hx_u8s x, hx_u8s weights) {
    hx_ints even = (hx_ints)((hx_i16s)((hx_u16s)x & 0xff) * ((hx_i16s)((hx_u16s)weights << 8) >> 8));
    hx_ints odd = (hx_ints)((hx_i16s)((hx_u16s)x >> 8) * ((hx_i16s)weights >> 8));
    return sums + (even >> 16) + (odd >> 16) + ((hx_ints)((hx_bits)even << 16) >> 16) +
           ((hx_ints)((hx_bits)odd << 16) >> 16);
}

HX_INLINE hx_u8s hx_zip_bytes(hx_u8s a, hx_u8s b, bool high) {
    return high ? __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
                : __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

HX_INLINE hx_u8s hx_zip_pairs(hx_u8s a, hx_u8s b, bool high) {
    return (hx_u8s)(high ? __builtin_shufflevector((hx_u16s)a, (hx_u16s)b, 4, 12, 5, 13, 6, 14, 7, 15)
                         : __builtin_shufflevector((hx_u16s)a, (hx_u16s)b, 0, 8, 1, 9, 2, 10, 3, 11));
}

static inline hx_u8s hx_narrow(const hx_ints four[4]) {
    hx_u8s v = {0};
    for (int i = 0; i < HX_BYTES; i++) v[i] = (uint8_t)HX_MIN(HX_MAX(four[i / 4][i % 4], 0), UINT8_MAX);
    return v;
}

HX_INLINE hx_u8s hx_in_order(hx_u8s v) { return v; }
HX_INLINE hx_u8s hx_for_splitting(hx_u8s v) { return v; }
HX_INLINE int32_t hx_sum_ints(hx_ints v) { return v[0] + v[1] + v[2] + v[3]; }
HX_INLINE hx_ints hx_nearest(hx_floats v) { return __builtin_convertvector(hx_round(v), hx_ints); }

HX_INLINE hx_ints hx_widen_u8(const void *from) {
    const uint8_t *values = from;
    return (hx_ints){values[0], values[1], values[2], values[3]};
}

HX_INLINE hx_ints hx_widen_u16(const void *from) {
    uint16_t values[HX_LANES];
    memcpy(values, from, sizeof values);
    return (hx_ints){values[0], values[1], values[2], values[3]};
}

static inline void hx_narrow_u16(void *to, hx_ints v) {
    uint16_t values[HX_LANES];
    for (int i = 0; i < HX_LANES; i++) values[i] = (uint16_t)HX_MIN(HX_MAX(v[i], 0), UINT16_MAX);
    memcpy(to, values, sizeof values);
}

HX_INLINE hx_u8s hx_max_bytes(hx_u8s a, hx_u8s b) { return b ^ ((a ^ b) & (hx_u8s)(a > b)); }

static inline hx_u8s hx_look_up(hx_u8s v, const uint8_t *table) {
    for (int i = 0; i < HX_BYTES; i++) v[i] = table[v[i]];
    return v;
}

#endif
