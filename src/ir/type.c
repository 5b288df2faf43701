#include "ir/type.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

bool hx_shape_is_valid(const hx_shape *shape) {
    if (shape->rank < 0 || shape->rank > HX_MAX_RANK) return false;
    int64_t product = 1;
    for (int i = 0; i < shape->rank; i++) {
        int64_t length = shape->dims[i];
        if (length < 0 || length > HX_MAX_ELEMENTS / product) return false;
        if (length) product *= length;
    }
    return true;
}

bool hx_shape_equal(const hx_shape *a, const hx_shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof a->dims[0]) == 0;
}

int64_t hx_shape_span(const hx_shape *shape, int first, int end) {
    int64_t product = 1;
    for (int i = first; i < end; i++) product *= shape->dims[i];
    return product;
}

void hx_shape_strides(const hx_shape *shape, int64_t strides[HX_MAX_RANK]) {
    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        strides[i] = stride;
        stride *= shape->dims[i];
    }
}

bool hx_shape_broadcast(const hx_shape *a, const hx_shape *b, hx_shape *out) {
    const hx_shape *shorter = a->rank < b->rank ? a : b;
    hx_shape result = a->rank < b->rank ? *b : *a;
    for (int i = 0; i < shorter->rank; i++) {
        int64_t *length = &result.dims[result.rank - shorter->rank + i];
        if (*length == 1)
            *length = shorter->dims[i];
        else if (shorter->dims[i] != 1 && shorter->dims[i] != *length)
            return false;
    }
    *out = result;
    return true;
}

void hx_broadcast_strides(const hx_shape *shape, const hx_shape *target, int64_t strides[HX_MAX_RANK]) {
    int64_t stride = 1;
    for (int i = target->rank - 1, own = shape->rank - 1; i >= 0; i--, own--) {
        int64_t length = own >= 0 ? shape->dims[own] : 1;
        strides[i] = length == 1 ? 0 : stride;
        stride *= length;
    }
}

bool hx_type_equal(const hx_type *a, const hx_type *b) {
    return a->dtype == b->dtype && hx_shape_equal(&a->shape, &b->shape) && hx_quant_equal(a->quant, b->quant);
}

/* How many scales the encoding needs for this shape, or -1 if it does not fit. */
static int64_t scales_needed(const hx_quant *quant, const hx_shape *shape) {
    if (quant->axis == -1) return quant->block == 0 ? 1 : -1;
    if (quant->axis < 0 || quant->axis >= shape->rank) return -1;
    if (quant->block == 0) return shape->dims[quant->axis];
    if (quant->axis != 0 || quant->block < 0 || hx_shape_span(shape, 1, shape->rank) % quant->block) return -1;
    return hx_shape_count(shape) / quant->block;
}

bool hx_can_pack(const hx_type *type) {
    const hx_shape *shape = &type->shape;
    return type->quant && type->quant->bits == 4 && type->quant->axis == 0 && shape->rank >= 2 &&
           shape->dims[shape->rank - 1] % 2 == 0;
}

static const char *encoding_fault(const hx_type *type) {
    const hx_quant *quant = type->quant;
    if (quant->storage != type->dtype || quant->storage < HX_I8 || quant->storage > HX_I32) return "storage type";
    if (quant->bits != 8 * (int)hx_dtype_size(quant->storage) && (quant->bits != 4 || quant->storage != HX_I8))
        return "bit width";
    if (scales_needed(quant, &type->shape) != (int64_t)quant->scale_count) return "number of scales";
    int64_t lowest, highest;
    hx_quant_limits(quant, &lowest, &highest);
    if (quant->zero_point < lowest || quant->zero_point > highest) return "zero point";
    if (quant->is_packed && !hx_can_pack(type)) return "packing";
    if (quant->channel_blocks && (!quant->block || quant->scale_count % quant->channel_blocks ||
                                  hx_stored_scale_count(quant) != (size_t)type->shape.dims[0]))
        return "number of blocks";
    for (size_t i = 0, count = quant->scales ? hx_stored_scale_count(quant) : 0; i < count; i++)
        if (!((quant->block ? fabsf(quant->scales[i]) : quant->scales[i]) > 0) || isinf(quant->scales[i]))
            return "scale";
    return NULL;
}

hx_status hx_type_check(const hx_type *type, hx_error *error) {
    if ((unsigned)type->dtype >= HX_DTYPE_COUNT) return hx_fail(error, HX_BAD_MODEL, "unknown dtype %d", type->dtype);
    if (type->shape.rank < 0 || type->shape.rank > HX_MAX_RANK)
        return hx_fail(error, HX_UNSUPPORTED, "a tensor has %d axes, and the limit is %d", type->shape.rank,
                       HX_MAX_RANK);
    if (!hx_shape_is_valid(&type->shape))
        return hx_fail(error, HX_BAD_MODEL, "the shape %s is negative or has over 2^40 elements",
                       hx_shape_text(&type->shape).text);
    const char *fault = type->quant ? encoding_fault(type) : NULL;
    if (fault) return hx_fail(error, HX_BAD_MODEL, "the encoding of %s has a wrong %s", hx_type_text(type).text, fault);
    return HX_OK;
}

bool hx_quant_equal(const hx_quant *a, const hx_quant *b) {
    if (a == b || !a || !b) return a == b;
    if (a->storage != b->storage || a->bits != b->bits || a->axis != b->axis || a->block != b->block ||
        a->zero_point != b->zero_point || a->scale_count != b->scale_count || a->is_packed != b->is_packed ||
        a->channel_blocks != b->channel_blocks || !a->scales || !b->scales)
        return false;
    for (size_t i = 0; i < hx_stored_scale_count(a); i++)
        if (a->scales[i] != b->scales[i]) return false;
    return !a->multipliers || memcmp(a->multipliers, b->multipliers, a->scale_count) == 0;
}

void hx_quant_limits(const hx_quant *quant, int64_t *out_lowest, int64_t *out_highest) {
    int64_t levels = (int64_t)1 << quant->bits;
    *out_lowest = quant->storage == HX_U8 || quant->storage == HX_U16 ? 0 : -levels / 2;
    *out_highest = *out_lowest + levels - 1;
}

/* The number of consecutive elements that share a scale. After the last scale, the first applies again. */
static size_t run_length(const hx_type *type) {
    const hx_quant *quant = type->quant;
    return (size_t)(quant->block ? quant->block : hx_shape_span(&type->shape, quant->axis + 1, type->shape.rank));
}

void hx_quantize_data(const hx_type *type, const float *reals, void *stored) {
    const hx_quant *quant = type->quant;
    int64_t lowest, highest;
    hx_quant_limits(quant, &lowest, &highest);
    double least = (double)(lowest - quant->zero_point), most = (double)(highest - quant->zero_point);
    size_t count = (size_t)hx_shape_count(&type->shape), run = run_length(type);
    for (size_t first = 0; first < count; first += run) {
        float scale = quant->scales[first / run % quant->scale_count];
        for (size_t i = first; i < first + run; i++) {
            double steps = reals[i] / scale;
            steps = isnan(steps) ? 0 : HX_MIN(HX_MAX(steps, least), most);
            hx_store_int(type->dtype, stored, i, llrint(steps) + quant->zero_point);
        }
    }
}

void hx_read_scales(const hx_quant *quant, size_t first, size_t count, float *scales) {
    if (!quant->multipliers) {
        memcpy(scales, quant->scales + first, count * sizeof *scales);
        return;
    }
    for (size_t i = first, end = first + count; i < end;) {
        size_t channel = i / quant->channel_blocks, stop = HX_MIN((channel + 1) * quant->channel_blocks, end);
        for (; i < stop; i++) *scales++ = quant->scales[channel] * (float)quant->multipliers[i];
    }
}

bool hx_split_block_scales(const hx_quant *quant, size_t channels, float slack, float *units, uint8_t *multipliers) {
    size_t blocks = quant->scale_count / channels;
    for (size_t channel = 0; channel < channels; channel++) {
        const float *scales = quant->scales + channel * blocks;
        float largest = 0;
        for (size_t i = 0; i < blocks; i++) largest = HX_MAX(largest, scales[i]);
        const float unit = largest / HX_BLOCK_STEPS;
        if (!isnormal(unit)) return false;
        if (units) units[channel] = unit;
        for (size_t i = 0; i < blocks; i++) {
            const float ratio = scales[i] / unit;
            if (!(ratio >= 0.5f)) return false;
            const uint8_t multiplier = (uint8_t)(ratio + 0.5f);
            if (unit * (float)multiplier != scales[i] && fabsf(ratio - (float)multiplier) >= slack) return false;
            if (multipliers) *multipliers++ = multiplier;
        }
    }
    return true;
}

static inline int8_t nibble_level(unsigned nibble) { return (int8_t)((nibble ^ 8) - 8); }

static inline void unpack_pairs(const uint8_t *restrict bytes, size_t count, int8_t *restrict levels) {
    for (size_t i = 0; i < count; i++) {
        levels[2 * i] = nibble_level(bytes[i] & 15u);
        levels[2 * i + 1] = nibble_level(bytes[i] >> 4u);
    }
}

void hx_read_levels(const hx_type *type, const void *stored, size_t first, size_t count, int8_t *levels) {
    enum { BLOCK = 16 }; /* -O2 vectorizes only loops of a known length */
    if (!type->quant->is_packed) {
        memcpy(levels, (const int8_t *)stored + first, count);
        return;
    }
    const uint8_t *bytes = (const uint8_t *)stored + first / 2;
    if (count && first % 2) *levels++ = nibble_level(*bytes++ >> 4u), count--;
    size_t pairs = count / 2, done = 0;
    for (; done + BLOCK <= pairs; done += BLOCK) unpack_pairs(bytes + done, BLOCK, levels + 2 * done);
    unpack_pairs(bytes + done, pairs - done, levels + 2 * done);
    if (count % 2) levels[count - 1] = nibble_level(bytes[pairs] & 15u);
}

static int64_t level_at(const hx_type *type, const void *stored, size_t index) {
    if (!type->quant->is_packed) return hx_load_int(type->dtype, stored, index);
    return nibble_level(((const uint8_t *)stored)[index / 2] >> (index % 2 * 4) & 15u);
}

void hx_dequantize_range(const hx_type *type, const void *stored, size_t first, size_t count, float *reals) {
    const hx_quant *quant = type->quant;
    size_t run = run_length(type);
    for (size_t i = first, end = first + count; i < end;) {
        float scale;
        hx_read_scales(quant, i / run % quant->scale_count, 1, &scale);
        for (size_t stop = HX_MIN((i / run + 1) * run, end); i < stop; i++)
            *reals++ = (float)(level_at(type, stored, i) - quant->zero_point) * scale;
    }
}

void hx_dequantize_data(const hx_type *type, const void *stored, float *reals) {
    hx_dequantize_range(type, stored, 0, (size_t)hx_shape_count(&type->shape), reals);
}

static void append(hx_short_text *out, const char *format, ...) HX_PRINTF(2);
static void append(hx_short_text *out, const char *format, ...) {
    size_t used = strlen(out->text);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(out->text + used, sizeof out->text - used, format, arguments);
    va_end(arguments);
}

hx_short_text hx_shape_text(const hx_shape *shape) {
    hx_short_text out = {"["};
    for (int i = 0; i < shape->rank && i < HX_MAX_RANK; i++) append(&out, "%s%" PRId64, i ? "," : "", shape->dims[i]);
    append(&out, "]");
    return out;
}

hx_short_text hx_type_text(const hx_type *type) {
    const hx_quant *quant = type->quant;
    hx_short_text out = {""};
    append(&out, "%s%s", quant && quant->bits == 4 ? "int4" : hx_dtype_name(type->dtype),
           hx_shape_text(&type->shape).text);
    if (!quant) return out;
    if (quant->block)
        append(&out, "{block=%" PRId64 "}", quant->block);
    else if (quant->axis >= 0)
        append(&out, "{axis=%d}", quant->axis);
    else
        append(&out, "{scale=%g zero=%d}", quant->scale_count ? quant->scales[0] : 0, quant->zero_point);
    return out;
}

hx_tensor_info hx_type_info(const hx_type *type, const char *name) {
    hx_tensor_info info = {.name = name, .dtype = type->dtype, .rank = type->shape.rank, .bytes = hx_type_bytes(type)};
    for (int i = 0; i < info.rank; i++) info.dims[i] = type->shape.dims[i];
    if (type->quant && type->quant->axis < 0) {
        info.scale = type->quant->scales[0];
        info.zero_point = type->quant->zero_point;
    }
    return info;
}
