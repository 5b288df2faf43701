/* QuantizeLinear and DequantizeLinear, and the products of dynamic quantization. */
#include "import/onnx/ops/quantized.h"

#include "import/onnx/ops/float_op.h"
#include "import/onnx/ops/operands.h"

static hx_value *as_reals(hx_call *call, hx_tensor *tensor) {
    hx_builder *b = call->b;
    return tensor ? hx_widen(b, hx_cast(b, hx_tensor_read(b, tensor), HX_F32)) : hx_f32(b, 0);
}

hx_grid hx_onnx_grid(hx_call *call, const hx_value *x, hx_level_type type, hx_tensor *scale, hx_tensor *zero_point,
                     int64_t axis) {
    hx_grid g = {as_reals(call, scale), as_reals(call, zero_point), .divides = true};
    if (type.dtype < HX_I8 || type.dtype > HX_I32) hx_refuse(call, "its levels are %s", hx_dtype_name(type.dtype));
    int bits = type.bits ? type.bits : 8 * (int)HX_MIN(hx_dtype_size(type.dtype), 4);
    hx_quant_limits(&(hx_quant){type.dtype, bits}, &g.lowest, &g.highest);
    bool has_one = hx_count(g.scale) == 1 && hx_count(g.zero_point) == 1;
    const hx_value *listed = hx_count(g.scale) > 1 ? g.scale : g.zero_point;
    g.block = hx_block_across(x, has_one || hx_rank(listed) > 1 ? -1 : hx_wrap_axis(call, axis, hx_rank(x)));
    for (int i = 1; hx_rank(listed) > 1 && i <= HX_MIN(hx_rank(listed), hx_rank(x)); i++)
        if (hx_dim(listed, -i) != 1) g.block.dims[hx_rank(x) - i] = 1;
    return g;
}

hx_value *hx_onnx_dequantize(hx_call *call, hx_tensor *levels, hx_tensor *scale, hx_tensor *zero_point, int64_t axis) {
    hx_value *x = hx_tensor_read(call->b, levels);
    hx_grid g = hx_onnx_grid(call, x, (hx_level_type){levels->dtype, levels->bits}, scale, zero_point, axis);
    return hx_dequantize_on(call->b, x, &g);
}

/* The grid of QuantizeLinear or DequantizeLinear. With a block size, each index of the other axes has its own scales.
 */
static hx_grid read_grid(hx_call *call, const hx_value *x, hx_level_type type) {
    const int64_t axis = hx_arg_int(call, "axis", 1), block = hx_arg_int(call, "block_size", 0);
    hx_grid g =
        hx_onnx_grid(call, x, type, hx_arg_tensor(call, "scale"), hx_arg_optional_tensor(call, "zero_point"), axis);
    if (block == 0 || hx_count(g.scale) == 1) return g;
    const int blocked = hx_wrap_axis(call, axis, hx_rank(x));
    g.block.dims[blocked] = block;
    hx_expect(call,
              block > 0 && hx_rank(g.scale) == hx_rank(x) &&
                  hx_dim(g.scale, blocked) == (hx_dim(x, blocked) - 1) / block + 1,
              "its scales do not fit its block_size");
    return g;
}

static void quantize(hx_call *call) {
    hx_value *x = hx_arg_as(call, "x", HX_F32);
    const hx_tensor *zero_point = hx_arg_optional_tensor(call, "zero_point");
    hx_level_type type = {zero_point ? zero_point->dtype : HX_U8, zero_point ? zero_point->bits : 0};
    if (hx_arg_int(call, "output_dtype", 0)) type.dtype = hx_onnx_arg_dtype(call, "output_dtype", HX_U8, &type.bits);
    hx_arg_irrelevant(call, "saturate precision"); /* the first is for float8, and the division is in float32 */
    hx_grid g = read_grid(call, x, type);
    hx_tensor *levels = hx_tensor_create(call->b, hx_quantize_on(call->b, x, &g), type.dtype);
    if (levels) levels->bits = type.bits;
    hx_yield_tensor(call, levels);
}

static void dequantize(hx_call *call) {
    hx_tensor *levels = hx_arg_tensor(call, "x");
    hx_value *x = hx_tensor_read(call->b, levels);
    hx_grid g = read_grid(call, x, (hx_level_type){levels->dtype, levels->bits});
    hx_dtype dtype = hx_arg_tensor(call, "scale")->dtype;
    if (hx_arg_int(call, "output_dtype", 0)) dtype = hx_onnx_arg_dtype(call, "output_dtype", dtype, NULL);
    hx_yield_tensor(call, hx_tensor_create(call->b, hx_dequantize_on(call->b, x, &g), dtype));
}

/* The grid of DynamicQuantizeLinear. Its formula would divide by zero if x is all zeros, so the scale is then 1. */
static hx_grid measured_grid(hx_builder *b, hx_value *x) {
    hx_value *least = hx_binary_number(b, HX_OP_MIN, hx_reduce(b, HX_OP_AMIN, x, hx_all_axes(x)), 0);
    hx_value *most = hx_binary_number(b, HX_OP_MAX, hx_reduce(b, HX_OP_AMAX, x, hx_all_axes(x)), 0);
    hx_value *scale = hx_over(b, hx_sub(b, most, least), UINT8_MAX);
    scale = hx_replace(b, scale, hx_is(b, scale, 0), 1);
    hx_value *zero_point = hx_taken_from(b, 0, hx_unary(b, HX_OP_ROUND, hx_div(b, least, scale)));
    return (hx_grid){hx_reshape(b, scale, HX_SCALAR_SHAPE),
                     hx_reshape(b, hx_clamp(b, zero_point, 0, UINT8_MAX), HX_SCALAR_SHAPE), .highest = UINT8_MAX,
                     .block = hx_block_across(x, -1), .divides = true};
}

static void quantize_dynamically(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg_as(call, "x", HX_F32);
    hx_grid g = measured_grid(b, x);
    hx_yield_tensor(call, hx_tensor_create(b, hx_quantize_on(b, x, &g), HX_U8));
    hx_yield(call, g.scale);
    hx_yield_tensor(call, hx_tensor_create(b, g.zero_point, HX_U8));
}

/* The levels less their zero point. Several zero points in a vector lie along `axis`. */
static hx_value *steps_of(hx_call *call, const char *name, const char *zero_name, int axis, hx_dtype dtype) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg_as(call, name, dtype);
    if (!hx_has_arg(call, zero_name)) return x;
    hx_value *zero_point = hx_arg_as(call, zero_name, dtype);
    if (hx_count(zero_point) == 1) return hx_sub(b, x, hx_reshape(b, zero_point, HX_SCALAR_SHAPE));
    if (hx_rank(zero_point) == 1)
        zero_point = hx_laid_along(b, zero_point, hx_wrap_axis(call, axis, hx_rank(x)), hx_rank(x));
    return hx_sub(b, x, zero_point);
}

static void multiply_integers(hx_call *call) {
    hx_value *x = steps_of(call, "A", "a_zero_point", -2, HX_I32), *y = steps_of(call, "B", "b_zero_point", -1, HX_I32);
    hx_yield_aten(call, "matmul", HX_ARG("self", x), HX_ARG("other", y));
}

/* The variant is the dtype of the sums. */
static void convolve_integers(hx_call *call) {
    hx_builder *b = call->b;
    hx_dtype dtype = (hx_dtype)call->variant;
    hx_value *in[] = {steps_of(call, "x", "x_zero_point", 1, dtype), steps_of(call, "w", "w_zero_point", 0, dtype)};
    hx_value *sums = hx_onnx_call(call, "Conv", hx_onnx_opset(call), in, 2);
    hx_yield_tensor(call, hx_tensor_create(b, dtype == HX_F32 ? hx_unary(b, HX_OP_ROUND, sums) : sums, HX_I32));
}

const hx_onnx_op hx_onnx_conv_integer_in_floats = {"ConvInteger", .lower = convolve_integers, .variant = HX_F32};

static hx_value *dequantize_argument(hx_call *call, const char *name, const char *scale, const char *zero_point,
                                     int axis) {
    return hx_onnx_dequantize(call, hx_arg_tensor(call, name), hx_arg_tensor(call, scale),
                              hx_arg_optional_tensor(call, zero_point), axis);
}

/* The variant is true if A is a float, which the op quantizes itself. */
static void multiply_to_floats(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x =
        call->variant ? hx_arg_as(call, "A", HX_F32) : dequantize_argument(call, "A", "a_scale", "a_zero_point", -1);
    if (call->variant) {
        hx_grid g = measured_grid(b, x);
        x = hx_dequantize_on(b, hx_quantize_on(b, x, &g), &g);
    }
    hx_value *weight = dequantize_argument(call, "B", "b_scale", "b_zero_point", -1);
    hx_value *product = hx_aten_value(call, "matmul", HX_ARG("self", x), HX_ARG("other", weight));
    hx_yield(call, hx_has_arg(call, "bias") ? hx_add(b, product, hx_arg_as(call, "bias", HX_F32)) : product);
}

static void attend(hx_call *call) {
    HX_REFUSE_IF(call, hx_has_arg(call, "past"), "its input 'past' is not supported");
    hx_value *in[] = {dequantize_argument(call, "input", "input_scale", "input_zero_point", -1),
                      dequantize_argument(call, "weight", "weight_scale", "weight_zero_point", -1),
                      hx_arg_as(call, "bias", HX_F32), hx_arg_optional(call, "mask_index")};
    hx_yield(call, hx_onnx_call(call, "com.microsoft.Attention", 1, in, 4));
}

const hx_onnx_op hx_onnx_quantized_ops[] = {
    {"QuantizeLinear com.microsoft.QuantizeLinear", "x scale zero_point", quantize},
    {"DequantizeLinear com.microsoft.DequantizeLinear", "x scale zero_point", dequantize},
    {"DynamicQuantizeLinear", "x", quantize_dynamically},
    {"MatMulInteger com.microsoft.MatMulInteger16", "A B a_zero_point b_zero_point", multiply_integers},
    {"ConvInteger", "x w x_zero_point w_zero_point", convolve_integers, HX_I32},
    {"com.microsoft.MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point b_zero_point bias", multiply_to_floats},
    {"com.microsoft.DynamicQuantizeMatMul", "A B b_scale b_zero_point bias", multiply_to_floats, true},
    {"com.microsoft.QAttention",
     "input weight bias input_scale weight_scale mask_index input_zero_point weight_zero_point past", attend},
    {0},
};
