#include "base/number.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    size_t size;
} DTYPES[HX_DTYPE_COUNT] = {{"float32", 4}, {"float16", 2}, {"bfloat16", 2}, {"float64", 8}, {"bool", 1}, {"int8", 1},
                            {"uint8", 1},   {"int16", 2},   {"uint16", 2},   {"int32", 4},   {"int64", 8}};

const char *hx_dtype_name(hx_dtype dtype) { return (unsigned)dtype < HX_DTYPE_COUNT ? DTYPES[dtype].name : "unknown"; }
size_t hx_dtype_size(hx_dtype dtype) { return (unsigned)dtype < HX_DTYPE_COUNT ? DTYPES[dtype].size : 0; }

enum { BLOCK = 16 }; /* -O2 vectorizes only loops of a known length */

typedef union float_bits {
    float real;
    uint32_t bits;
} float_bits;

/* Selects with masks instead of branches, so that a loop that calls it can be vectorized. */
static inline uint16_t narrow_to_f16(float value) {
    uint32_t bits = (float_bits){value}.bits;
    float_bits size = {fabsf(value)};
    /* Adding 0.5 rounds to a multiple of 2^-24, which is exactly the spacing of subnormal halves. */
    uint32_t subnormal = (float_bits){size.real + 0.5f}.bits & 0x7FF;
    uint32_t normal = ((size.bits + 0xFFF + (size.bits >> 13 & 1)) >> 13) - ((127 - 15) << 10);
    uint32_t is_small = -(uint32_t)(size.real < 0x1p-14f), fits = -(uint32_t)(size.real < 65520.0f);
    uint32_t beyond = 0x7C00 | (uint32_t)(size.bits > 0x7F800000) << 9; /* infinity, or NaN */
    return (uint16_t)((bits >> 16 & 0x8000) | (subnormal & is_small) | (normal & fits & ~is_small) | (beyond & ~fits));
}

uint16_t hx_f32_to_f16(float value) { return narrow_to_f16(value); }

static void narrow_all_to_f16(uint16_t *out, const float *in, size_t count) {
    size_t i = 0;
    for (; i + BLOCK <= count; i += BLOCK)
        for (size_t k = 0; k < BLOCK; k++) out[i + k] = narrow_to_f16(in[i + k]);
    for (; i < count; i++) out[i] = narrow_to_f16(in[i]);
}

static inline float widen_f16(uint16_t bits) {
    int32_t size = bits & 0x7FFF;
    uint32_t normal = (((uint32_t)size << 13) + ((127 - 15) << 23)) | (-(uint32_t)(size >= 0x7C00) & 0x7F800000);
    uint32_t subnormal = (float_bits){(float)size * 0x1p-24f}.bits, is_small = -(uint32_t)(size < 0x400);
    return (float_bits){.bits = (subnormal & is_small) | (normal & ~is_small) | (uint32_t)(bits & 0x8000) << 16}.real;
}

float hx_f16_to_f32(uint16_t bits) { return widen_f16(bits); }

static uint16_t narrow_to_bf16(float value) {
    uint32_t bits = (float_bits){value}.bits;
    return isnan(value) ? 0x7FC0 : (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static inline float widen_bf16(uint16_t bits) { return (float_bits){.bits = (uint32_t)bits << 16}.real; }
float hx_bf16_to_f32(uint16_t bits) { return widen_bf16(bits); }

static inline void widen_all(float *out, const uint16_t *in, size_t count, float (*widen)(uint16_t)) {
    size_t i = 0;
    for (; i + BLOCK <= count; i += BLOCK)
        for (size_t k = 0; k < BLOCK; k++) out[i + k] = widen(in[i + k]);
    for (; i < count; i++) out[i] = widen(in[i]);
}

static double load_float(hx_dtype dtype, const void *data, size_t index) {
    switch (dtype) {
    case HX_F16: return hx_f16_to_f32(((const uint16_t *)data)[index]);
    case HX_BF16: return hx_bf16_to_f32(((const uint16_t *)data)[index]);
    case HX_F64: return ((const double *)data)[index];
    default: return ((const float *)data)[index];
    }
}

static void store_float(hx_dtype dtype, void *data, size_t index, double value) {
    switch (dtype) {
    case HX_F16: ((uint16_t *)data)[index] = hx_f32_to_f16((float)value); break;
    case HX_BF16: ((uint16_t *)data)[index] = narrow_to_bf16((float)value); break;
    case HX_F64: ((double *)data)[index] = value; break;
    default: ((float *)data)[index] = (float)value;
    }
}

static int64_t truncate_to_int(double value) { return fabs(value) < 0x1p63 ? (int64_t)value : INT64_MIN; }

int64_t hx_load_int(hx_dtype dtype, const void *data, size_t index) {
    switch (dtype) {
    case HX_BOOL: return ((const uint8_t *)data)[index] != 0;
    case HX_I8: return ((const int8_t *)data)[index];
    case HX_U8: return ((const uint8_t *)data)[index];
    case HX_I16: return ((const int16_t *)data)[index];
    case HX_U16: return ((const uint16_t *)data)[index];
    case HX_I32: return ((const int32_t *)data)[index];
    case HX_I64: return ((const int64_t *)data)[index];
    default: return truncate_to_int(load_float(dtype, data, index));
    }
}

double hx_load_real(hx_dtype dtype, const void *data, size_t index) {
    return hx_dtype_is_float(dtype) ? load_float(dtype, data, index) : (double)hx_load_int(dtype, data, index);
}

void hx_store_int(hx_dtype dtype, void *data, size_t index, int64_t value) {
    switch (dtype) {
    case HX_BOOL: ((uint8_t *)data)[index] = value != 0; break;
    case HX_I8:
    case HX_U8: ((uint8_t *)data)[index] = (uint8_t)value; break;
    case HX_I16:
    case HX_U16: ((uint16_t *)data)[index] = (uint16_t)value; break;
    case HX_I32: ((uint32_t *)data)[index] = (uint32_t)value; break;
    case HX_I64: ((int64_t *)data)[index] = value; break;
    default: store_float(dtype, data, index, (double)value);
    }
}

void hx_store_real(hx_dtype dtype, void *data, size_t index, double value) {
    if (hx_dtype_is_float(dtype))
        store_float(dtype, data, index, value);
    else
        hx_store_int(dtype, data, index, dtype == HX_BOOL ? value != 0 : truncate_to_int(value));
}

void hx_convert(hx_dtype to, void *out, hx_dtype from, const void *in, size_t count) {
    if (count == 0) return;
    if (to == from) {
        memmove(out, in, count * hx_dtype_size(to));
    } else if (to == HX_F16 && from == HX_F32) {
        narrow_all_to_f16(out, in, count);
    } else if (to == HX_F32 && from == HX_F16) {
        widen_all(out, in, count, widen_f16);
    } else if (to == HX_F32 && from == HX_BF16) {
        widen_all(out, in, count, widen_bf16);
    } else if (hx_dtype_is_float(from)) {
        for (size_t i = 0; i < count; i++) hx_store_real(to, out, i, load_float(from, in, i));
    } else {
        for (size_t i = 0; i < count; i++) hx_store_int(to, out, i, hx_load_int(from, in, i));
    }
}
