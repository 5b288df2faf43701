/* The thin layer that kernels are written on. A kernel source is compiled once for each instruction set, with HX_ISA
 * naming it. An hx_floats holds HX_LANES floats and takes C's arithmetic operators. Nothing needs alignment.
 *
 * Each instruction set's header defines HX_LANES, HX_REGISTERS, hx_floats, hx_mask, and:
 *   hx_splat(x)
 *   hx_load_part(p, n), hx_store_part(p, v, n)   touch only the first n lanes, 0 to HX_LANES; the others load as 0
 *   hx_fma(a, b, c)                              a * b + c
 *   hx_at_least(v, bound), hx_at_most(v, bound)  pass on a NaN in v; a NaN in `bound` gives either operand
 *   hx_less(a, b), hx_equal(a, b), hx_is_nan(v)  give masks
 *   hx_select(mask, if_set, if_clear), hx_any(mask)
 *   hx_round(v), hx_floor(v), hx_sqrt(v)         rounding is half to even
 *   hx_sum_lanes(v), hx_max_lanes(v)             if a lane is NaN, hx_max_lanes may give any lane
 *   hx_load_f16(p), hx_store_f16(p, v)           convert from and to float16, rounding half to even
 *   hx_transpose_lanes(rows)                     HX_LANES vectors, in place */
#ifndef HX_CPU_KERNELS_VECTOR_VECTOR_H
#define HX_CPU_KERNELS_VECTOR_VECTOR_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* HX_INLINE specializes a function for its constant arguments. HX_UNROLL lets a loop's arrays stay in registers. */
#define HX_INLINE static inline __attribute__((always_inline))
#ifdef __clang__
/* Given a count, Clang 16 and 17 unroll a loop by it before inlining has made the loop's bounds constant. */
#define HX_UNROLL _Pragma("clang loop unroll(full)")
#else
#define HX_UNROLL _Pragma("GCC unroll 32")
#endif

/* Promises that a loop's iterations are independent, so that it is vectorized although pointers may alias. */
#if defined(__clang__)
#define HX_INDEPENDENT _Pragma("clang loop vectorize(assume_safety) unroll(disable)")
#else
#define HX_INDEPENDENT _Pragma("GCC ivdep")
#endif

/* HX_FOR_ISA(hx_multiply) is hx_multiply_avx2 in the AVX2 build. */
#define HX_JOIN_EXPANDED(name, isa) name##_##isa
#define HX_JOIN(name, isa) HX_JOIN_EXPANDED(name, isa)
#define HX_FOR_ISA(name) HX_JOIN(name, HX_ISA)

#if defined(__AVX512F__)
#include "cpu/kernels/vector/avx512.h"
#elif defined(__AVX2__) && defined(__FMA__)
#include "cpu/kernels/vector/avx2.h"
#elif defined(__aarch64__)
#include "cpu/kernels/vector/neon.h"
#else
#include "cpu/kernels/vector/portable.h"
#endif

/* Casting an hx_floats to either of these types reinterprets its bits. */
typedef uint32_t hx_bits __attribute__((vector_size(sizeof(hx_floats))));
typedef int32_t hx_ints __attribute__((vector_size(sizeof(hx_floats))));
typedef float hx_unaligned_floats __attribute__((vector_size(sizeof(hx_floats)), aligned(sizeof(float))));

HX_INLINE hx_floats hx_load(const float *from) { return *(const hx_unaligned_floats *)from; }
HX_INLINE void hx_store(float *to, hx_floats v) { *(hx_unaligned_floats *)to = v; }

/* Loads a whole vector, or only the first `left` elements at the end of a row. `left` is at least 1. */
HX_INLINE hx_floats hx_load_up_to(const float *from, int64_t left) {
    return left >= HX_LANES ? hx_load(from) : hx_load_part(from, (int)left);
}

HX_INLINE void hx_store_up_to(float *to, hx_floats v, int64_t left) {
    if (left >= HX_LANES)
        hx_store(to, v);
    else
        hx_store_part(to, v, (int)left);
}

HX_INLINE void hx_store_widened(int64_t *to, hx_ints v) {
    typedef int64_t longs __attribute__((vector_size(2 * sizeof(hx_ints)), aligned(sizeof(int64_t))));
    *(longs *)to = __builtin_convertvector(v, longs);
}

/* These hide a variable's origin from the compiler. It then keeps a vector in a register instead of reloading it for
 * each use, and increments an offset instead of spilling a table of addresses. */
#if defined(__x86_64__)
#define HX_HOLD_VECTOR(v) __asm__("" : "+v"(v))
#else
#define HX_HOLD_VECTOR(v) (void)(v)
#endif
#define HX_HOLD_NUMBER(n) __asm__ volatile("" : "+r"(n))

#define HX_CACHE_LINE 64

/* Prefetches into the second-level cache. The address is an integer because it may point outside any object. */
HX_INLINE void hx_prefetch(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

HX_INLINE hx_floats hx_zeros(void) { return hx_splat(0); }
HX_INLINE hx_floats hx_abs(hx_floats v) { return (hx_floats)((hx_bits)v & 0x7fffffffU); }
HX_INLINE hx_floats hx_limit(hx_floats v, hx_floats lowest, hx_floats highest) {
    return hx_at_most(hx_at_least(v, lowest), highest);
}

/* Puts `filler` in the lanes from `left` on. */
HX_INLINE hx_floats hx_fill_beyond(hx_floats v, int64_t left, float filler) {
    static const float lane_numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return left >= HX_LANES ? v : hx_select(hx_less(hx_load(lane_numbers), hx_splat((float)left)), v, hx_splat(filler));
}

#endif
