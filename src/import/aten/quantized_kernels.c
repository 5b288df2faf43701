/* The ops of quantized_decomposed that ExecuTorch has kernels for, apart from those in quantized.c: dynamic
 * quantization, and layers that take quantized weights. All are lowered to float arithmetic, so most arguments that
 * give a stored dtype or range are ignored. ATen's products with packed weights are here too. */
#include <float.h>

#include "import/aten/families.h"
#include "import/aten/quantized_grid.h"

static hx_value *float_or_zero(hx_call *call, const char *name) {
    return hx_has_arg(call, name) ? hx_arg_as(call, name, HX_F32) : hx_f32(call->b, 0);
}

static hx_value *clamp_between(hx_call *call, hx_value *x, const char *lowest, const char *highest) {
    return hx_clamp(call->b, x, (float)hx_arg_real(call, lowest, 0), (float)hx_arg_real(call, highest, 0));
}

enum { WHOLE_TENSOR, EACH_TOKEN };

static void choose_encoding(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg_as(call, "input", HX_F32);
    hx_grid g = {.lowest = hx_arg_int(call, "quant_min", INT8_MIN), .highest = hx_arg_int(call, "quant_max", INT8_MAX)};
    hx_arg_irrelevant(call, "dtype");
    if (call->variant == WHOLE_TENSOR) x = hx_flatten(b, x);
    g.block = hx_block_across(x, -1);
    for (int axis = 0; axis < hx_rank(x) - 1; axis++) g.block.dims[axis] = 1;
    hx_fit_grid(b, x, HX_FIT_RANGE, hx_arg_real(call, "eps", FLT_EPSILON), &g);
    hx_yield(call, g.scale);
    hx_yield(call, g.zero_point);
}

/* Reads an argument that has one number for each row of x, and reshapes it to broadcast against x. */
static hx_value *for_each_token(hx_call *call, const char *name, const hx_value *x) {
    hx_shape shape = x->type.shape;
    if (hx_needs_rank(call, x, 1, HX_MAX_RANK)) shape.dims[shape.rank - 1] = 1;
    return hx_reshape(call->b, hx_arg_as(call, name, HX_F32), shape);
}

static void quantize_tokens(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg_as(call, "input", HX_F32);
    hx_value *steps = hx_mul(b, x, hx_div(b, hx_f32(b, 1), for_each_token(call, "scales", x)));
    hx_value *levels = hx_unary(b, HX_OP_ROUND, hx_add(b, steps, for_each_token(call, "zero_points", x)));
    hx_arg_irrelevant(call, "dtype");
    hx_yield(call, clamp_between(call, levels, "quant_min", "quant_max"));
}

static void dequantize_tokens(hx_call *call) {
    hx_value *levels = hx_arg_as(call, "input", HX_F32);
    hx_value *steps = hx_sub(call->b, levels, for_each_token(call, "zero_points", levels));
    hx_arg_irrelevant(call, "quant_min quant_max dtype output_dtype");
    hx_yield(call, hx_mul(call->b, steps, for_each_token(call, "scales", levels)));
}

/* Each row of `levels` is cut into as many equal groups as it has scales. `zero_points` may be a scalar. */
static hx_value *dequantize_rows(hx_call *call, hx_value *levels, hx_value *scales, hx_value *zero_points) {
    hx_builder *b = call->b;
    if (!hx_needs_rank(call, levels, 2, 2) || hx_count(levels) == 0) return levels;
    int64_t rows = hx_dim(levels, 0), groups = HX_MAX(hx_count(scales) / rows, 1);
    if (hx_dim(levels, 1) % groups != 0) return hx_refuse(call, "its groups of weights differ in size");
    hx_grid g = {hx_widen(b, scales), hx_widen(b, zero_points), INT32_MIN, INT32_MAX,
                 HX_SHAPE(1, hx_dim(levels, 1) / groups)};
    return hx_dequantize_on(b, levels, &g);
}

static void dequantize_groups(hx_call *call) {
    hx_arg_irrelevant(call, "quant_min quant_max dtype group_size output_dtype");
    hx_yield(call, dequantize_rows(call, hx_arg(call, "input"), hx_arg_as(call, "scales", HX_F32),
                                   float_or_zero(call, "zero_points")));
}

/* Unpacks 4-bit or 2-bit weights from bytes. The high nibble comes first, but the lowest 2-bit field comes first. Each
 * field is stored with half its range added. */
static hx_value *unpack(hx_builder *b, hx_value *bytes, int bits) {
    static const float nibbles[] = {16, 1}, pairs[] = {1, 4, 16, 64};
    int64_t count = 8 / bits;
    hx_value *units = hx_add_constant(b, NULL, (hx_type){HX_F32, HX_SHAPE(count)}, bits == 4 ? nibbles : pairs, NULL);
    hx_value *shifted = hx_unary(b, HX_OP_FLOOR, hx_div(b, hx_unsqueeze(b, bytes, -1), units));
    hx_value *fields = hx_add_number(b, hx_binary_number(b, HX_OP_REM, shifted, 1 << bits), -(1 << (bits - 1)));
    return hx_reshape(b, fields, HX_SHAPE(hx_dim(bytes, 0), hx_dim(bytes, 1) * count));
}

/* A quantized embedding. The variant is the bits per weight. Only the rows that are looked up are dequantized. */
static void embed(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *indices = hx_arg(call, "indices"), *flat = hx_flatten(b, indices), *weight = hx_arg(call, "weight");
    hx_value *zero_points = float_or_zero(call, "weight_zero_points");
    hx_arg_irrelevant(call, "weight_quant_min weight_quant_max dtype");
    if (!hx_needs_rank(call, weight, 2, 2) || !hx_needs_rank(call, indices, 0, HX_MAX_RANK - 1)) return;
    hx_value *levels = hx_cast(b, hx_gather(b, weight, flat, 0), HX_F32);
    if (call->variant < 8) levels = unpack(b, levels, call->variant);
    hx_value *scales = hx_gather(b, hx_arg_as(call, "weight_scales", HX_F32), flat, 0);
    if (hx_rank(zero_points) > 0) zero_points = hx_gather(b, zero_points, flat, 0);
    hx_shape shape = indices->type.shape;
    shape.dims[shape.rank++] = hx_dim(weight, 1) * 8 / call->variant;
    hx_yield(call, hx_reshape(b, dequantize_rows(call, levels, scales, zero_points), shape));
}

/* A product with a quantized weight. The variant is true if the weight is [out, in], as in a linear layer. */
static void multiply_by_stored(hx_call *call) {
    hx_value *weight = dequantize_rows(call, hx_arg(call, "weight"), hx_arg_as(call, "weight_scales", HX_F32),
                                       float_or_zero(call, "weight_zero_points"));
    hx_arg_irrelevant(call, "dtype");
    hx_yield(call, hx_matmul(call->b, hx_arg_as(call, "input", HX_F32), weight, false, call->variant));
}

static void multiply_by_int8(hx_call *call) {
    hx_value *weight =
        dequantize_rows(call, hx_arg(call, "mat2"), hx_arg_as(call, "scales", HX_F32), hx_f32(call->b, 0));
    hx_yield(call, hx_linear(call->b, hx_arg_as(call, "self", HX_F32), weight, NULL));
}

static void refuse_opaque(hx_call *call) {
    hx_refuse(call, "its weights are packed for the processor that exported it, which the file does not name. Quantize "
                    "with torchao's IntxWeightOnlyConfig or Int8DynamicActivationIntxWeightConfig instead");
}

static hx_value *read_real(hx_call *call, const char *name, const char *scale, const char *zero_point) {
    hx_value *steps = hx_sub(call->b, hx_arg_as(call, name, HX_F32), hx_arg_as(call, zero_point, HX_F32));
    return hx_mul(call->b, steps, hx_arg_as(call, scale, HX_F32));
}

static void add_stored(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *sum =
        hx_add(b, read_real(call, "a", "a_scale", "a_zero_point"), read_real(call, "b", "b_scale", "b_zero_point"));
    hx_value *steps = hx_mul(b, sum, hx_div(b, hx_f32(b, 1), hx_arg_as(call, "out_scale", HX_F32)));
    hx_value *levels = hx_add(b, hx_unary(b, HX_OP_ROUND, steps), hx_arg_as(call, "out_zero_point", HX_F32));
    hx_arg_irrelevant(call, "a_quant_min a_quant_max b_quant_min b_quant_max");
    hx_yield(call, clamp_between(call, levels, "out_quant_min", "out_quant_max"));
}

const hx_rule hx_quantized_kernels_rules[] = {
    {"quantized_decomposed::choose_qparams", choose_encoding, WHOLE_TENSOR},
    {"quantized_decomposed::choose_qparams_per_token_asymmetric "
     "quantized_decomposed::_choose_qparams_per_token_asymmetric_impl",
     choose_encoding, EACH_TOKEN},
    {"quantized_decomposed::quantize_per_token", quantize_tokens},
    {"quantized_decomposed::dequantize_per_token", dequantize_tokens},
    {"quantized_decomposed::dequantize_per_channel_group", dequantize_groups},
    {"quantized_decomposed::embedding_byte", embed, 8},
    {"quantized_decomposed::embedding_4bit", embed, 4},
    {"quantized_decomposed::embedding_2bit", embed, 2},
    {"quantized_decomposed::mixed_linear", multiply_by_stored, true},
    {"quantized_decomposed::mixed_mm", multiply_by_stored, false},
    {"quantized_decomposed::add.out", add_stored},
    {"_weight_int8pack_mm", multiply_by_int8},
    {"_weight_int4pack_mm_for_cpu _weight_int4pack_mm _dyn_quant_matmul_4bit", refuse_opaque},
    {0},
};
