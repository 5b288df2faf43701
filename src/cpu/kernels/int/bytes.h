/* What the integer kernels add to vector.h. An hx_u8s is HX_BYTES bytes; a quad is the four that share an int32 lane.
 *
 * On x86, instructions that widen and narrow work within 16 bytes. So bytes that are widened into four vectors are
 * shuffled, into "split order", and narrowing four vectors undoes that.
 *
 * Each instruction set's header defines HX_PANEL_VECTORS, HX_DOT_OFFSET, and:
 *   hx_dot(sums, x, weights)      adds each quad's products with signed weights; x is from hx_centre. Never saturates
 *   hx_zip_bytes(a, b, high), hx_zip_pairs(a, b, high)   interleave one half of each 16 bytes, by 1 or 2 bytes
 *   hx_narrow(four)               saturates to bytes
 *   hx_in_order(v)                after narrowing four vectors that were in plain order
 *   hx_for_splitting(v)           its inverse, before widening into plain order
 *   hx_sum_ints(v)
 *   hx_nearest(v)                 rounds floats that fit an int32, half to even
 *   hx_widen_u8(p), hx_widen_u16(p), hx_narrow_u16(p, v)   load or store HX_LANES values; the last saturates
 *   hx_max_bytes(a, b), hx_look_up(v, table)
 * and, with HX_HAS_BYTE_MASKS, hx_load_bytes_up_to and hx_store_bytes_up_to. */
#ifndef HX_CPU_KERNELS_INT_BYTES_H
#define HX_CPU_KERNELS_INT_BYTES_H

#include "cpu/kernels/vector/vector.h"

#define HX_BYTES (4 * HX_LANES)

typedef uint8_t hx_u8s __attribute__((vector_size(HX_BYTES)));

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

/* Holds a vector in a register at this point. It emits nothing, but without it GCC 12 copies or reloads values on
 * every turn of a loop. */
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

/* Copies from `size` to twice as many bytes, as two moves of that constant size. */
HX_INLINE void hx_copy_ends(uint8_t *to, const uint8_t *from, int64_t count, int size) {
    memcpy(to, from, (size_t)size);
    memcpy(to + count - size, from + count - size, (size_t)size);
}

#ifndef HX_HAS_BYTE_MASKS
/* Fewer than HX_BYTES. */
static inline void hx_copy_few(uint8_t *to, const uint8_t *from, int64_t count) {
    HX_UNROLL for (int power = 4; power >= 0; power--) {
        if (1 << power >= HX_BYTES || count < 1 << power) continue;
        hx_copy_ends(to, from, count, 1 << power);
        return;
    }
}

/* These touch only the first `left` bytes, which may be none. The others load as 0. */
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

/* Takes HX_DOT_OFFSET off unsigned bytes: 128 where hx_dot multiplies signed by signed, and otherwise 0. */
HX_INLINE hx_u8s hx_centre(hx_u8s v) { return v ^ HX_DOT_OFFSET; }

HX_INLINE hx_ints hx_requantize(hx_ints sums, hx_floats scale, hx_floats bias) {
    return hx_nearest(hx_fma(hx_as_floats(sums), scale, bias));
}

/* Makes a quad of each byte of a with the same byte of b, c and d, in split order. */
HX_INLINE void hx_make_quads(hx_u8s a, hx_u8s b, hx_u8s c, hx_u8s d, hx_u8s quads[4]) {
    HX_UNROLL for (int i = 0; i < 4; i++) {
        quads[i] = hx_zip_pairs(hx_zip_bytes(a, b, i / 2), hx_zip_bytes(c, d, i / 2), i % 2);
    }
}

#endif
