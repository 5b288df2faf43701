/* bytes.h for AArch64, with or without the dot product instructions. */
#ifndef HX_CPU_KERNELS_INT_NEON_H
#define HX_CPU_KERNELS_INT_NEON_H

#define HX_DOT_OFFSET 128

#ifdef __ARM_FEATURE_DOTPROD
#define HX_PANEL_VECTORS 4

HX_INLINE hx_ints hx_dot(hx_ints sums, hx_u8s x, hx_u8s weights) {
    return (hx_ints)vdotq_s32((int32x4_t)sums, (int8x16_t)x, (int8x16_t)weights);
}
#else
#define HX_PANEL_VECTORS 2

HX_INLINE hx_ints hx_dot(hx_ints sums, hx_u8s x, hx_u8s weights) {
    int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)x), vget_low_s8((int8x16_t)weights));
    int16x8_t high = vmull_high_s8((int8x16_t)x, (int8x16_t)weights);
    return (hx_ints)vpadalq_s16(vpadalq_s16((int32x4_t)sums, vuzp1q_s16(low, high)), vuzp2q_s16(low, high));
}
#endif

HX_INLINE hx_u8s hx_zip_bytes(hx_u8s a, hx_u8s b, bool high) {
    return (hx_u8s)(high ? vzip2q_u8((uint8x16_t)a, (uint8x16_t)b) : vzip1q_u8((uint8x16_t)a, (uint8x16_t)b));
}

HX_INLINE hx_u8s hx_zip_pairs(hx_u8s a, hx_u8s b, bool high) {
    return (hx_u8s)(high ? vzip2q_u16((uint16x8_t)a, (uint16x8_t)b) : vzip1q_u16((uint16x8_t)a, (uint16x8_t)b));
}

HX_INLINE hx_u8s hx_narrow(const hx_ints four[4]) {
    int16x8_t low = vqmovn_high_s32(vqmovn_s32((int32x4_t)four[0]), (int32x4_t)four[1]);
    int16x8_t high = vqmovn_high_s32(vqmovn_s32((int32x4_t)four[2]), (int32x4_t)four[3]);
    return (hx_u8s)vqmovun_high_s16(vqmovun_s16(low), high);
}

HX_INLINE hx_u8s hx_in_order(hx_u8s v) { return v; }
HX_INLINE hx_u8s hx_for_splitting(hx_u8s v) { return v; }
HX_INLINE int32_t hx_sum_ints(hx_ints v) { return vaddvq_s32((int32x4_t)v); }
HX_INLINE hx_ints hx_nearest(hx_floats v) { return (hx_ints)vcvtnq_s32_f32(v); }

HX_INLINE hx_ints hx_widen_u8(const void *from) {
    uint32_t quad;
    memcpy(&quad, from, sizeof quad);
    return (hx_ints)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(quad))));
}

HX_INLINE hx_ints hx_widen_u16(const void *from) { return (hx_ints)vmovl_u16(vreinterpret_u16_u8(vld1_u8(from))); }
HX_INLINE void hx_narrow_u16(void *to, hx_ints v) { vst1_u8(to, vreinterpret_u8_u16(vqmovun_s32((int32x4_t)v))); }
HX_INLINE hx_u8s hx_max_bytes(hx_u8s a, hx_u8s b) { return (hx_u8s)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b); }

/* Searches 64 table entries at a time. An index outside those entries gives zero, so the results can be ORed. */
HX_INLINE hx_u8s hx_look_up(hx_u8s v, const uint8_t *table) {
    hx_u8s found = {0};
    HX_UNROLL for (int first = 0; first < 256; first += 64) {
        found |= (hx_u8s)vqtbl4q_u8(vld1q_u8_x4(table + first), (uint8x16_t)(v - (uint8_t)first));
    }
    return found;
}

#endif
