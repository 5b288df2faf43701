#include "base/span.h"

#include <string.h>

/* The minimum and maximum are tracked in this many separate lanes, which lets the compiler vectorize the loop. */
#define LANES 32

/* Maps a float's bits to an integer that sorts like the float, by flipping the bits of negative numbers. NaN sorts
 * beyond the infinities. Applying the map twice restores the bits. */
#define SORTABLE_16(bits) ((int16_t)((bits) ^ ((bits) < 0 ? INT16_MAX : 0)))
#define SORTABLE_32(bits) ((bits) ^ ((bits) < 0 ? INT32_MAX : 0))
#define SORTABLE_64(bits) ((bits) ^ ((bits) < 0 ? INT64_MAX : 0))
#define AS_IT_IS(number) (number)

/* Defines a function that stores the least and the greatest of `count` elements, which is not 0, in `out_ends`. */
#define DEFINE_FIND_ENDS(name, type, SORTABLE)                                    \
    static void name(const char *data, size_t count, void *out_ends) {            \
        type block[LANES], lowest[LANES], highest[LANES];                         \
        memcpy(block, data, sizeof(type));                                        \
        type first = block[0];                                                    \
        for (int k = 0; k < LANES; k++) lowest[k] = highest[k] = SORTABLE(first); \
        for (size_t start = 0; start < count; start += LANES) {                   \
            const char *next = data + start * sizeof(type);                       \
            if (count - start < LANES) {                                          \
                for (int k = 0; k < LANES; k++) block[k] = first;                 \
                next = memcpy(block, next, (count - start) * sizeof(type));       \
            }                                                                     \
            for (int k = 0; k < LANES; k++) {                                     \
                type key;                                                         \
                memcpy(&key, next + k * sizeof key, sizeof key);                  \
                key = SORTABLE(key);                                              \
                lowest[k] = HX_MIN(lowest[k], key);                               \
                highest[k] = HX_MAX(highest[k], key);                             \
            }                                                                     \
        }                                                                         \
        for (int k = 1; k < LANES; k++) {                                         \
            lowest[0] = HX_MIN(lowest[0], lowest[k]);                             \
            highest[0] = HX_MAX(highest[0], highest[k]);                          \
        }                                                                         \
        const type ends[] = {SORTABLE(lowest[0]), SORTABLE(highest[0])};          \
        memcpy(out_ends, ends, sizeof ends);                                      \
    }

DEFINE_FIND_ENDS(ends_of_half, int16_t, SORTABLE_16)
DEFINE_FIND_ENDS(ends_of_float, int32_t, SORTABLE_32)
DEFINE_FIND_ENDS(ends_of_double, int64_t, SORTABLE_64)
DEFINE_FIND_ENDS(ends_of_uint8, uint8_t, AS_IT_IS)
DEFINE_FIND_ENDS(ends_of_int8, int8_t, AS_IT_IS)
DEFINE_FIND_ENDS(ends_of_uint16, uint16_t, AS_IT_IS)
DEFINE_FIND_ENDS(ends_of_int16, int16_t, AS_IT_IS)
DEFINE_FIND_ENDS(ends_of_int32, int32_t, AS_IT_IS)
DEFINE_FIND_ENDS(ends_of_int64, int64_t, AS_IT_IS)

hx_span hx_span_of(hx_dtype dtype, const void *data, size_t count) {
    static void (*const FIND_ENDS[HX_DTYPE_COUNT])(const char *, size_t, void *) = {
        [HX_F16] = ends_of_half,   [HX_BF16] = ends_of_half, [HX_F32] = ends_of_float, [HX_F64] = ends_of_double,
        [HX_BOOL] = ends_of_uint8, [HX_U8] = ends_of_uint8,  [HX_I8] = ends_of_int8,   [HX_U16] = ends_of_uint16,
        [HX_I16] = ends_of_int16,  [HX_I32] = ends_of_int32, [HX_I64] = ends_of_int64};
    if (count == 0) return HX_EMPTY_SPAN;
    int64_t ends[2];
    FIND_ENDS[dtype](data, count, ends);
    hx_span span = {hx_load_real(dtype, ends, 0), hx_load_real(dtype, ends, 1), false};
    if (!isnan(span.lowest) && !isnan(span.highest)) return span;
    span = HX_EMPTY_SPAN;
    for (size_t i = 0; i < count; i++) {
        double number = hx_load_real(dtype, data, i);
        span = hx_span_join(span, (hx_span){number, number, true});
    }
    return span;
}

double hx_least_magnitude(hx_dtype dtype, const void *data, size_t count) {
    hx_span span = hx_span_of(dtype, data, count);
    if (span.lowest >= 0 || span.highest <= 0) return fmin(fabs(span.lowest), fabs(span.highest));
    double least = INFINITY;
    for (size_t i = 0; i < count; i++) {
        double magnitude = fabs(dtype == HX_F32 ? ((const float *)data)[i] : hx_load_real(dtype, data, i));
        if (magnitude < least) least = magnitude;
    }
    return least;
}
