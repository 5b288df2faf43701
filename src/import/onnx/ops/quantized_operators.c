/* The QLinear ops of ONNX and of ONNX Runtime. Each dequantizes its operands, calls the float op and quantizes the
 * result, which the quantizer fuses again, as it does for a QDQ file. */
#include <string.h>

#include "import/onnx/ops/families.h"
#include "import/onnx/ops/float_op.h"
#include "import/onnx/ops/quantized.h"

/* The opset whose meanings and attributes ONNX Runtime's ops follow. */
#define USUAL_OPSET 13

static hx_value *operand(hx_call *call, const char *name, int axis) {
    char scale[16], zero_point[16];
    stpcpy(stpcpy(scale, name), "_scale");
    stpcpy(stpcpy(zero_point, name), "_zero_point");
    return hx_onnx_dequantize(call, hx_arg_tensor(call, name), hx_arg_tensor(call, scale),
                              hx_arg_optional_tensor(call, zero_point), axis);
}

/* The result's encoding. It is read before the float op, which takes every argument that is unread. */
typedef struct target {
    hx_tensor *scale, *zero_point;
    hx_dtype dtype;
} target;

static target read_target(hx_call *call, hx_dtype fallback) {
    hx_tensor *zero_point = hx_arg_optional_tensor(call, "y_zero_point");
    return (target){hx_arg_tensor(call, "y_scale"), zero_point, zero_point ? zero_point->dtype : fallback};
}

static void yield_as(hx_call *call, hx_value *y, target t) {
    hx_grid g = hx_onnx_grid(call, y, (hx_level_type){t.dtype}, t.scale, t.zero_point, -2);
    hx_yield_tensor(call, hx_tensor_create(call->b, hx_quantize_on(call->b, y, &g), t.dtype));
}

static void yield_op(hx_call *call, const char *op, hx_value **in, int count) {
    hx_builder *b = call->b;
    target t = read_target(call, hx_arg_tensor(call, "a")->dtype);
    bool is_channels_last = hx_arg_int(call, "channels_last", 0);
    if (is_channels_last) in[0] = hx_move_axis(b, in[0], -1, 1);
    /* QLinearSoftmax's default axis is the last, whatever its opset. */
    bool is_old = hx_arg_int(call, "opset", USUAL_OPSET) < USUAL_OPSET && hx_has_arg(call, "axis");
    hx_value *y = hx_onnx_call(call, op, USUAL_OPSET - is_old, in, count);
    yield_as(call, is_channels_last ? hx_move_axis(b, y, 1, -1) : y, t);
}

/* The variant is the number of operands. The float op has the row's name, from after "QLinear". */
static void plain(hx_call *call) {
    hx_value *in[] = {operand(call, "a", -2), call->variant > 1 ? operand(call, "b", -1) : NULL};
    yield_op(call, strstr(hx_onnx_op_of(call)->name, "QLinear") + strlen("QLinear"), in, call->variant);
}

/* An int32 bias is at the scale of the products that it is added to. */
static hx_value *read_bias(hx_call *call, double factor) {
    hx_builder *b = call->b;
    if (!hx_has_arg(call, "bias")) return NULL;
    hx_value *scales = hx_mul(b, hx_arg_as(call, "a_scale", HX_F32), hx_arg_as(call, "b_scale", HX_F32));
    return hx_mul(b, hx_arg_as(call, "bias", HX_F32), hx_mul_number(b, scales, factor));
}

static void convolve(hx_call *call) {
    hx_value *in[] = {operand(call, "a", 1), operand(call, "b", 0), read_bias(call, 1)};
    yield_op(call, "Conv", in, 3);
}

/* Without a scale for its result, QGemm gives floats. */
static void gemm(hx_call *call) {
    hx_builder *b = call->b;
    const bool is_transposed = hx_arg_int(call, "transB", 0);
    const double alpha = hx_arg_real(call, "alpha", 1);
    hx_value *x = operand(call, "a", 0), *weight = operand(call, "b", !is_transposed), *bias = read_bias(call, alpha);
    if (hx_arg_int(call, "transA", 0)) x = hx_transpose(b, x, 0, 1);
    if (!is_transposed) weight = hx_transpose(b, weight, 0, 1);
    if (alpha != 1) weight = hx_mul_number(b, weight, alpha);
    hx_value *y = hx_aten_value(call, "linear", HX_ARG("input", x), HX_ARG("weight", weight), HX_ARG("bias", bias));
    if (hx_has_arg(call, "y_scale"))
        yield_as(call, y, read_target(call, hx_arg_tensor(call, "a")->dtype));
    else
        hx_yield(call, y);
}

static void where(hx_call *call) {
    hx_value *in[] = {hx_arg(call, "condition"), operand(call, "a", 0), operand(call, "b", 0)};
    yield_op(call, "Where", in, 3);
}

static void concatenate(hx_call *call) {
    hx_tensors all = hx_arg_tensors(call, "inputs");
    HX_REFUSE_IF(call, !all.count || all.count % 3, "its inputs do not each have a scale and a zero point");
    hx_values parts = {hx_call_alloc(call, (size_t)all.count / 3, sizeof(hx_value *))};
    for (hx_tensor **next = all.items; hx_ok(call) && next < all.items + all.count; next += 3)
        parts.items[parts.count++] = hx_onnx_dequantize(call, next[0], next[1], next[2], 0);
    hx_value *y = hx_aten_value(call, "cat", HX_ARG("tensors", parts), HX_ARG("dim", hx_arg_int(call, "axis", 0)));
    yield_as(call, y, read_target(call, HX_U8));
}

#define A "a a_scale a_zero_point "
#define B "b b_scale b_zero_point "
#define Y "y_scale y_zero_point"

const hx_onnx_op hx_onnx_quantized_operators_ops[] = {
    {"QLinearConv com.microsoft.QLinearConv", A B Y " bias", convolve},
    {"QLinearMatMul", A B Y, plain, 2},
    {"com.microsoft.QGemm", A B "bias " Y, gemm},
    {"com.microsoft.QLinearAdd", A B Y, plain, 2},
    {"com.microsoft.QLinearMul", A B Y, plain, 2},
    {"com.microsoft.QLinearSigmoid", A Y, plain, 1},
    {"com.microsoft.QLinearLeakyRelu", A Y, plain, 1},
    {"com.microsoft.QLinearSoftmax", A Y, plain, 1},
    {"com.microsoft.QLinearAveragePool", A Y, plain, 1},
    {"com.microsoft.QLinearGlobalAveragePool", A Y, plain, 1},
    {"com.microsoft.QLinearReduceMean", A Y, plain, 1},
    {"com.microsoft.QLinearWhere", "condition " A B Y, where},
    {"com.microsoft.QLinearConcat", Y " inputs...", concatenate},
    {0},
};
