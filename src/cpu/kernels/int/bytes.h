/* What the integer kernels add to vector.h. An hx_u8s holds HX_BYTES bytes. A quad is the 4 bytes of one int32 lane.
 *
 * On x86, instructions that widen and narrow work within each 16 bytes. So widening one vector into four shuffles its
 * elements, into what we call "split order". Narrowing those four vectors restores the original order.
 *
 * Each instruction set's header defines HX_PANEL_VECTORS, HX_DOT_OFFSET, and:
 *   hx_dot(sums, x, weights)      adds each quad's dot product with signed weights, unsaturated; x is from hx_centre
 *   hx_zip_bytes(a, b, high), hx_zip_pairs(a, b, high)   interleave one half of each 16 bytes, by 1 or 2 bytes
 *   hx_narrow(four)               saturates to bytes
 *   hx_in_order(v)                reorders the result of narrowing four vectors that were not in split order
 *   hx_for_splitting(v)           the inverse of hx_in_order: widening its result keeps the original order
 *   hx_sum_ints(v)
 *   hx_nearest(v)                 rounds floats that fit an int32, half to even
 *   hx_widen_u8(p), hx_widen_u16(p), hx_narrow_u16(p, v)   load or store HX_LANES values; the store saturates
 *   hx_max_bytes(a, b), hx_look_up(v, table)
 * and, with HX_HAS_BYTE_MASKS, hx_load_bytes_up_to and hx_store_bytes_up_to. With HX_PREPARES_TABLES, hx_look_up needs
 * its table in the form that hx_prepare_table gives. With HX_HAS_WINOGRAD, hx_dot_words is hx_dot for pairs of signed
 * 16-bit numbers, and its sums wrap around. */
#ifndef HX_CPU_KERNELS_INT_BYTES_H
#define HX_CPU_KERNELS_INT_BYTES_H

#include "cpu/kernels/vector/vector.h"

#define HX_BYTES (4 * HX_LANES)

typedef uint8_t hx_u8s __attribute__((vector_size(HX_BYTES)));

/* A VNNI instruction. It is inline assembly, because with the intrinsics GCC 12 copies and spills every accumulator in
 * each iteration. The tests' software model has its own definition. */
#if !defined(HX_VNNI) && defined(__AVX512VNNI__)
#define HX_VNNI(name, sums, a, b) __asm__(#name " %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))
#elif !defined(HX_VNNI) && defined(__AVXVNNI__)
#define HX_VNNI(name, sums, a, b) __asm__("%{vex%} " #name " %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b))
#endif

#if defined(__AVX512VNNI__)
#include "cpu/kernels/int/avx512.h"
#elif defined(__AVX2__) && defined(__FMA__)
#include "cpu/kernels/int/avx2.h"
#elif defined(__aarch64__)
#include "cpu/kernels/int/neon.h"
#else
#include "cpu/kernels/int/portable.h"
#endif

#define HX_PANEL_COLUMNS (HX_PANEL_VECTORS * HX_LANES)

/* Forces a vector into a register here. It emits no code, but stops GCC 12 from copying or reloading the vector in each
 * iteration of a loop. */
#if defined(__x86_64__)
#define HX_PIN(vector) __asm__("" : "+v"(vector))
#elif defined(__aarch64__)
#define HX_PIN(vector) __asm__("" : "+w"(vector))
#else
#define HX_PIN(vector) (void)(vector)
#endif

HX_INLINE hx_u8s hx_load_bytes(const void *from) {
    hx_u8s v;
    memcpy(&v, from, sizeof v);
    return v;
}

HX_INLINE void hx_store_bytes(void *to, hx_u8s v) { memcpy(to, &v, sizeof v); }

/* Copies `count` bytes, from `size` to 2 * `size`, as two fixed-size moves that may overlap. */
HX_INLINE void hx_copy_ends(uint8_t *to, const uint8_t *from, int64_t count, int size) {
    memcpy(to, from, (size_t)size);
    memcpy(to + count - size, from + count - size, (size_t)size);
}

#ifndef HX_HAS_BYTE_MASKS
/* Copies `count` bytes, which must be fewer than HX_BYTES. */
static inline void hx_copy_few(uint8_t *to, const uint8_t *from, int64_t count) {
    HX_UNROLL for (int power = 4; power >= 0; power--) {
        if (1 << power >= HX_BYTES || count < 1 << power) continue;
        hx_copy_ends(to, from, count, 1 << power);
        return;
    }
}

/* This load and the store below touch only the first `left` bytes, possibly none. Other lanes load as 0. */
HX_INLINE hx_u8s hx_load_bytes_up_to(const void *from, int64_t left) {
    if (left >= HX_BYTES) return hx_load_bytes(from);
    uint8_t part[HX_BYTES] = {0};
    hx_copy_few(part, from, left);
    return hx_load_bytes(part);
}

HX_INLINE void hx_store_bytes_up_to(void *to, hx_u8s v, int64_t left) {
    if (left >= HX_BYTES) {
        hx_store_bytes(to, v);
    } else {
        uint8_t part[HX_BYTES];
        hx_store_bytes(part, v);
        hx_copy_few(to, part, left);
    }
}
#endif

HX_INLINE hx_ints hx_splat_int(int32_t x) { return (hx_ints){0} + x; }
HX_INLINE hx_u8s hx_splat_byte(uint8_t x) { return (hx_u8s){0} + x; }
HX_INLINE hx_ints hx_load_ints(const void *from) { return (hx_ints)hx_load_bytes(from); }
HX_INLINE hx_floats hx_as_floats(hx_ints v) { return __builtin_convertvector(v, hx_floats); }

HX_INLINE hx_u8s hx_splat_quad(const uint8_t *from) {
    int32_t quad;
    memcpy(&quad, from, sizeof quad);
    return (hx_u8s)hx_splat_int(quad);
}

/* Subtracts HX_DOT_OFFSET from unsigned bytes. It is 128 where hx_dot needs signed operands (Arm), and 0 on x86. */
HX_INLINE hx_u8s hx_centre(hx_u8s v) { return v ^ HX_DOT_OFFSET; }

HX_INLINE hx_ints hx_requantize(hx_ints sums, hx_floats scale, hx_floats bias) {
    return hx_nearest(hx_fma(hx_as_floats(sums), scale, bias));
}

/* Interleaves four vectors into quads (a[i], b[i], c[i], d[i]). The quads come out in split order: see above. */
HX_INLINE void hx_make_quads(hx_u8s a, hx_u8s b, hx_u8s c, hx_u8s d, hx_u8s quads[4]) {
    HX_UNROLL for (int i = 0; i < 4; i++) {
        quads[i] = hx_zip_pairs(hx_zip_bytes(a, b, i / 2), hx_zip_bytes(c, d, i / 2), i % 2);
    }
}

#endif
