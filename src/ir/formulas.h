/* A builder function for each op. They skip what would change nothing, such as a reshape to the same shape, and
 * merge a reshape or permute with one before it. Axes here may be negative, counting from the end. */
#ifndef HX_IR_FORMULAS_H
#define HX_IR_FORMULAS_H

#include "ir/builder.h"

hx_value *hx_scalar(hx_builder *b, hx_dtype dtype, double number);
hx_value *hx_int_scalar(hx_builder *b, hx_dtype dtype, int64_t number);
static inline hx_value *hx_f32(hx_builder *b, double number) { return hx_scalar(b, HX_F32, number); }
/* A scalar of the type that the builder computes in, b->real. */
static inline hx_value *hx_real(hx_builder *b, double number) { return hx_scalar(b, b->real, number); }
hx_value *hx_full(hx_builder *b, hx_dtype dtype, hx_shape shape, double number);
/* 0, 1, ..., count - 1. */
hx_value *hx_iota(hx_builder *b, hx_dtype dtype, int64_t count);

hx_value *hx_unary(hx_builder *b, hx_op op, hx_value *x);
hx_value *hx_binary(hx_builder *b, hx_op op, hx_value *x, hx_value *y);
/* x `op` number, where the number is converted to x's dtype. */
hx_value *hx_binary_number(hx_builder *b, hx_op op, hx_value *x, double number);
static inline hx_value *hx_add(hx_builder *b, hx_value *x, hx_value *y) { return hx_binary(b, HX_OP_ADD, x, y); }
static inline hx_value *hx_sub(hx_builder *b, hx_value *x, hx_value *y) { return hx_binary(b, HX_OP_SUB, x, y); }
static inline hx_value *hx_mul(hx_builder *b, hx_value *x, hx_value *y) { return hx_binary(b, HX_OP_MUL, x, y); }
static inline hx_value *hx_div(hx_builder *b, hx_value *x, hx_value *y) { return hx_binary(b, HX_OP_DIV, x, y); }
static inline hx_value *hx_add_number(hx_builder *b, hx_value *x, double number) {
    return hx_binary_number(b, HX_OP_ADD, x, number);
}
static inline hx_value *hx_mul_number(hx_builder *b, hx_value *x, double number) {
    return hx_binary_number(b, HX_OP_MUL, x, number);
}
static inline hx_value *hx_neg(hx_builder *b, hx_value *x) { return hx_binary_number(b, HX_OP_MUL, x, -1); }
static inline hx_value *hx_not(hx_builder *b, hx_value *x) { return hx_binary_number(b, HX_OP_EQ, x, 0); }
/* x^exponent by multiplies and square roots, for the exponents where PyTorch does the same. NULL for other
 * exponents. */
hx_value *hx_cheap_power(hx_builder *b, hx_value *x, double exponent);
hx_value *hx_where(hx_builder *b, hx_value *condition, hx_value *if_true, hx_value *if_false);
hx_value *hx_clamp(hx_builder *b, hx_value *x, float lowest, float highest);
/* Converts to `dtype`. A quantized x is dequantized. */
hx_value *hx_cast(hx_builder *b, hx_value *x, hx_dtype dtype);
/* The float32 numbers of a quantized x. Unlike hx_cast, it converts a constant at once. Any other x is returned. */
hx_value *hx_dequantize(hx_builder *b, hx_value *x);
/* Quantizes or requantizes. */
hx_value *hx_encode(hx_builder *b, hx_value *x, const hx_quant *quant);

hx_value *hx_reshape(hx_builder *b, hx_value *x, hx_shape shape);
hx_value *hx_squeeze(hx_builder *b, hx_value *x, int axis);
hx_value *hx_unsqueeze(hx_builder *b, hx_value *x, int axis); /* `axis` is the new axis's position in the result */
/* Adds leading axes of length 1. */
hx_value *hx_raise_rank(hx_builder *b, hx_value *x, int rank);
hx_value *hx_permute(hx_builder *b, hx_value *x, const int *axes);
hx_value *hx_transpose(hx_builder *b, hx_value *x, int axis_a, int axis_b);
hx_value *hx_move_axis(hx_builder *b, hx_value *x, int from, int to);
hx_value *hx_expand(hx_builder *b, hx_value *x, hx_shape shape);
hx_value *hx_slice(hx_builder *b, hx_value *x, int axis, int64_t start, int64_t length, int64_t step);
hx_value *hx_concat(hx_builder *b, hx_value *const *parts, int count, int axis);
/* Constant padding of one axis. */
hx_value *hx_pad(hx_builder *b, hx_value *x, int axis, int64_t before, int64_t after, double value);
/* Negative indices do not wrap around: they fail the run. */
hx_value *hx_gather(hx_builder *b, hx_value *x, hx_value *indices, int axis);

/* `axes` has a bit for each axis. */
hx_value *hx_reduce(hx_builder *b, hx_op op, hx_value *x, int axes);
/* Applies an op that works along one axis, such as SOFTMAX or ARGMAX, or a reduction over that one axis. */
hx_value *hx_along(hx_builder *b, hx_op op, hx_value *x, int axis);
/* `bias` may be NULL. */
hx_value *hx_linear(hx_builder *b, hx_value *x, hx_value *weight, hx_value *bias);
hx_value *hx_matmul(hx_builder *b, hx_value *x, hx_value *y, bool transpose_x, bool transpose_y);
hx_value *hx_fft(hx_builder *b, hx_value *x, enum hx_fft_kind kind, int64_t length);

/* Writes an unquantized HX_COMPOSITE op in simpler ones, which may be composite themselves. */
hx_value *hx_expand_op(hx_builder *b, hx_op op, hx_value *const *in, int input_count, const hx_attr *attr);
/* If the mask is where(visible, 0, hidden), returns `visible`, so that no infinity need be compared. Otherwise NULL. */
hx_value *hx_visible_keys(hx_builder *b, const hx_value *mask, double *out_hidden);
/* Attention's expansion in two halves, so that dropout can go between them. `mask` may be NULL. `blind` flags the
 * queries whose keys are all masked, and is NULL if that cannot happen. */
hx_value *hx_attention_weights(hx_builder *b, hx_value *query, hx_value *key, hx_value *mask, const hx_attr *attr,
                               hx_value **out_blind);
hx_value *hx_attention_mix(hx_builder *b, hx_value *weights, const hx_value *query, hx_value *value, hx_value *blind);

#endif
