/* vector.h for any processor, in the compiler's generic vectors. */
#ifndef HX_CPU_KERNELS_VECTOR_PORTABLE_H
#define HX_CPU_KERNELS_VECTOR_PORTABLE_H

#include <math.h>

#include "base/number.h"

#define HX_LANES 4
#define HX_REGISTERS 16

typedef float hx_floats __attribute__((vector_size(16)));
typedef int32_t hx_mask __attribute__((vector_size(16)));

HX_INLINE hx_floats hx_splat(float x) { return (hx_floats){x, x, x, x}; }

static inline hx_floats hx_load_part(const float *from, int count) {
    hx_floats v = {0};
    for (int i = 0; i < count; i++) v[i] = from[i];
    return v;
}

static inline void hx_store_part(float *to, hx_floats v, int count) {
    for (int i = 0; i < count; i++) to[i] = v[i];
}

HX_INLINE hx_mask hx_less(hx_floats a, hx_floats b) { return a < b; }
HX_INLINE hx_mask hx_equal(hx_floats a, hx_floats b) { return a == b; }
HX_INLINE hx_mask hx_is_nan(hx_floats v) { return ~hx_equal(v, v); }
HX_INLINE hx_floats hx_select(hx_mask mask, hx_floats if_set, hx_floats if_clear) {
    return (hx_floats)((mask & (hx_mask)if_set) | (~mask & (hx_mask)if_clear));
}
HX_INLINE bool hx_any(hx_mask mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }

HX_INLINE hx_floats hx_fma(hx_floats a, hx_floats b, hx_floats c) { return a * b + c; }
HX_INLINE hx_floats hx_at_least(hx_floats v, hx_floats bound) { return hx_select(v < bound, bound, v); }
HX_INLINE hx_floats hx_at_most(hx_floats v, hx_floats bound) { return hx_select(v > bound, bound, v); }

#define HX_EACH_LANE(function, v) ((hx_floats){function((v)[0]), function((v)[1]), function((v)[2]), function((v)[3])})

static inline hx_floats hx_round(hx_floats v) { return HX_EACH_LANE(rintf, v); }
static inline hx_floats hx_floor(hx_floats v) { return HX_EACH_LANE(floorf, v); }
HX_INLINE hx_floats hx_sqrt(hx_floats v) { return HX_EACH_LANE(sqrtf, v); }

HX_INLINE float hx_sum_lanes(hx_floats v) { return (v[0] + v[2]) + (v[1] + v[3]); }
HX_INLINE float hx_max_lanes(hx_floats v) { return fmaxf(fmaxf(v[0], v[2]), fmaxf(v[1], v[3])); }

HX_INLINE hx_floats hx_load_f16(const uint16_t *from) { return HX_EACH_LANE(hx_f16_to_f32, from); }
HX_INLINE void hx_store_f16(uint16_t *to, hx_floats v) {
    for (int i = 0; i < HX_LANES; i++) to[i] = hx_f32_to_f16(v[i]);
}

HX_INLINE void hx_transpose_lanes(hx_floats rows[HX_LANES]) {
    hx_floats a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    HX_UNROLL for (int i = 0; i < HX_LANES; i++) rows[i] = (hx_floats){a[i], b[i], c[i], d[i]};
}

#endif
