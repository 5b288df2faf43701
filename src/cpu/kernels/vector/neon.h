/* vector.h for AArch64. */
#ifndef HX_CPU_KERNELS_VECTOR_NEON_H
#define HX_CPU_KERNELS_VECTOR_NEON_H

#include <arm_neon.h>

#define HX_LANES 4
#define HX_REGISTERS 32

typedef float32x4_t hx_floats;
typedef uint32x4_t hx_mask;

HX_INLINE hx_floats hx_splat(float x) { return vdupq_n_f32(x); }

static inline hx_floats hx_load_part(const float *from, int count) {
    if (count == HX_LANES) return vld1q_f32(from);
    hx_floats v = hx_splat(0);
    if (count > 0) v[0] = from[0];
    if (count > 1) v[1] = from[1];
    if (count > 2) v[2] = from[2];
    return v;
}

static inline void hx_store_part(float *to, hx_floats v, int count) {
    if (count > 0) to[0] = v[0];
    if (count > 1) to[1] = v[1];
    if (count > 2) to[2] = v[2];
    if (count > 3) to[3] = v[3];
}

HX_INLINE hx_floats hx_fma(hx_floats a, hx_floats b, hx_floats c) { return vfmaq_f32(c, a, b); }
HX_INLINE hx_floats hx_at_least(hx_floats v, hx_floats bound) { return vmaxq_f32(v, bound); }
HX_INLINE hx_floats hx_at_most(hx_floats v, hx_floats bound) { return vminq_f32(v, bound); }

HX_INLINE hx_mask hx_less(hx_floats a, hx_floats b) { return vcltq_f32(a, b); }
HX_INLINE hx_mask hx_equal(hx_floats a, hx_floats b) { return vceqq_f32(a, b); }
HX_INLINE hx_mask hx_is_nan(hx_floats v) { return vmvnq_u32(vceqq_f32(v, v)); }
HX_INLINE hx_floats hx_select(hx_mask mask, hx_floats if_set, hx_floats if_clear) {
    return vbslq_f32(mask, if_set, if_clear);
}
HX_INLINE bool hx_any(hx_mask mask) { return vmaxvq_u32(mask) != 0; }

HX_INLINE hx_floats hx_round(hx_floats v) { return vrndnq_f32(v); }
HX_INLINE hx_floats hx_floor(hx_floats v) { return vrndmq_f32(v); }
HX_INLINE hx_floats hx_sqrt(hx_floats v) { return vsqrtq_f32(v); }

HX_INLINE float hx_sum_lanes(hx_floats v) { return vaddvq_f32(v); }
HX_INLINE float hx_max_lanes(hx_floats v) { return vmaxvq_f32(v); }

HX_INLINE hx_floats hx_load_f16(const uint16_t *from) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))); }
HX_INLINE void hx_store_f16(uint16_t *to, hx_floats v) { vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(v))); }

HX_INLINE void hx_transpose_lanes(hx_floats rows[HX_LANES]) {
    float32x4x2_t even = vzipq_f32(rows[0], rows[2]), odd = vzipq_f32(rows[1], rows[3]);
    HX_UNROLL for (int i = 0; i < 2; i++) {
        rows[2 * i] = vzip1q_f32(even.val[i], odd.val[i]);
        rows[2 * i + 1] = vzip2q_f32(even.val[i], odd.val[i]);
    }
}

#endif
