/* Tensor types: an element type, a static shape and, for quantized tensors, an encoding. All data is row-major. */
#ifndef HX_IR_TYPE_H
#define HX_IR_TYPE_H

#include "base/error.h"
#include "base/limits.h"
#include "base/number.h"

typedef struct hx_shape {
    int rank;
    int64_t dims[HX_MAX_RANK];
} hx_shape;

#define HX_SHAPE(...) ((hx_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define HX_SCALAR_SHAPE ((hx_shape){0, {0}})

#define HX_BLOCK_STEPS 16

/* real = (stored - zero_point) * scale. Immutable, and allocated in the hx_ir's arena.
 *
 * Per tensor: axis is -1, with one scale. Per channel: one scale for each index of `axis`. Per block: axis is 0, and
 * each channel's elements, flattened, are cut into runs of `block`; scales are then [channel][run], and may be
 * negative.
 * In a loaded program, `scales` is NULL for a weight that only an NPU context holds. */
typedef struct hx_quant {
    hx_dtype storage; /* U8, I8, U16, I16 or I32 */
    int bits;         /* the storage's width, or 4 with I8: one value from -8 to 7 in each byte */
    int axis;
    int64_t block; /* 0 unless per block */
    int32_t zero_point;
    size_t scale_count;
    const float *scales;
    /* Only a program file's constants have these compact forms. hx_read_levels and hx_read_scales read any form. */
    bool is_packed;             /* 4-bit values lie two to a byte, the first in the low half */
    const uint8_t *multipliers; /* by block. `scales` then has one unit for each channel, which these multiply */
    size_t channel_blocks;      /* with `multipliers`: the number of blocks in a channel */
} hx_quant;

/* For a quantized tensor, `dtype` is the storage type. Ops treat the tensor as the float32 values that it encodes. */
typedef struct hx_type {
    hx_dtype dtype;
    hx_shape shape;
    const hx_quant *quant;
} hx_type;

bool hx_shape_is_valid(const hx_shape *shape);
bool hx_shape_equal(const hx_shape *a, const hx_shape *b);
/* The product of dims[first] up to dims[end - 1]. */
int64_t hx_shape_span(const hx_shape *shape, int first, int end);
static inline int64_t hx_shape_count(const hx_shape *shape) { return hx_shape_span(shape, 0, shape->rank); }
/* The strides of dense row-major data, in elements. */
void hx_shape_strides(const hx_shape *shape, int64_t strides[HX_MAX_RANK]);
/* NumPy's rule. False if the two do not broadcast. */
bool hx_shape_broadcast(const hx_shape *a, const hx_shape *b, hx_shape *out);
/* Strides that read `shape` as if it were broadcast to `target`, one for each of the target's axes. */
void hx_broadcast_strides(const hx_shape *shape, const hx_shape *target, int64_t strides[HX_MAX_RANK]);

static inline size_t hx_type_bytes(const hx_type *type) {
    size_t count = (size_t)hx_shape_count(&type->shape);
    return type->quant && type->quant->is_packed ? count / 2 : count * hx_dtype_size(type->dtype);
}
/* The dtype that ops compute with: float32 for a quantized tensor. */
static inline hx_dtype hx_real_dtype(const hx_type *type) { return type->quant ? HX_F32 : type->dtype; }
static inline hx_type hx_real_type(const hx_type *type) { return (hx_type){hx_real_dtype(type), type->shape, NULL}; }
bool hx_type_equal(const hx_type *a, const hx_type *b);
hx_status hx_type_check(const hx_type *type, hx_error *error);
/* Whether the type has 4-bit values, and rows of them fill whole bytes. */
bool hx_can_pack(const hx_type *type);

bool hx_quant_equal(const hx_quant *a, const hx_quant *b); /* either may be NULL */
void hx_quant_limits(const hx_quant *quant, int64_t *out_lowest, int64_t *out_highest);
/* Convert between floats and a quantized type's integers. Quantizing rounds half to even, saturates, and maps NaN to
 * 0. */
void hx_quantize_data(const hx_type *type, const float *reals, void *stored);
void hx_dequantize_data(const hx_type *type, const void *stored, float *reals);
/* These read `count` items from `first` on: elements as floats, the integers of an int8 or int4 tensor, and scales. */
void hx_dequantize_range(const hx_type *type, const void *stored, size_t first, size_t count, float *reals);
void hx_read_levels(const hx_type *type, const void *stored, size_t first, size_t count, int8_t *levels);
void hx_read_scales(const hx_quant *quant, size_t first, size_t count, float *scales);
/* Writes float block scales as `multipliers` and a unit for each channel: 1/HX_BLOCK_STEPS of its largest scale. False
 * if some scale is further than `slack` units from such a multiple. Both arrays may be NULL. */
bool hx_split_block_scales(const hx_quant *quant, size_t channels, float slack, float *units, uint8_t *multipliers);
/* Whether the encoding has its scales, and has none of the compact forms. */
static inline bool hx_quant_is_plain(const hx_quant *quant) {
    return quant->scales && !quant->is_packed && !quant->channel_blocks;
}
/* The length of the array `scales`. */
static inline size_t hx_stored_scale_count(const hx_quant *quant) {
    return quant->channel_blocks ? quant->scale_count / quant->channel_blocks : quant->scale_count;
}

/* For messages: `hx_type_text(&type).text` is "float32[1,3,224,224]", valid until the statement ends. */
typedef struct hx_short_text {
    char text[160];
} hx_short_text;

hx_short_text hx_shape_text(const hx_shape *shape);
hx_short_text hx_type_text(const hx_type *type);

/* The dtype of the numbers that a port stands for: float32 if it is quantized. */
static inline hx_dtype hx_real_port_dtype(const hx_tensor_info *port) {
    return port->scale != 0 ? HX_F32 : port->dtype;
}
/* The public description of a tensor of this type. */
hx_tensor_info hx_type_info(const hx_type *type, const char *name);

#endif
