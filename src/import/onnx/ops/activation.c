/* Activations, gated units and softmax. */
#include "import/onnx/ops/activation.h"

#include <math.h>
#include <strings.h>

#include "import/onnx/ops/operands.h"

enum kind {
    RELU,
    TANH,
    SIGMOID,
    SOFTPLUS,
    MISH,
    HARD_SWISH,
    SOFTSIGN,
    LEAKY_RELU,
    ELU,
    CELU,
    SELU,
    THRESHOLDED_RELU,
    HARD_SIGMOID,
    SWISH,
    SHRINK,
    AFFINE,
    SCALED_TANH,
    CLIP,
    KIND_COUNT
};

static const struct {
    const char *name, *aten; /* `aten` is set if that op needs no other argument */
    const char *settings[2];
    double defaults[2];
} KINDS[KIND_COUNT] = {
    [RELU] = {"Relu", "relu"},
    [TANH] = {"Tanh", "tanh"},
    [SIGMOID] = {"Sigmoid", "sigmoid"},
    [SOFTPLUS] = {"Softplus", "softplus"},
    [MISH] = {"Mish", "mish"},
    [HARD_SWISH] = {"HardSwish", "hardswish"},
    [SOFTSIGN] = {"Softsign"},
    [LEAKY_RELU] = {"LeakyRelu", NULL, {"alpha"}, {0.01}},
    [ELU] = {"Elu", NULL, {"alpha"}, {1}},
    [CELU] = {"Celu", NULL, {"alpha"}, {1}},
    [SELU] = {"Selu", NULL, {"alpha", "gamma"}, {1.6732632423543772, 1.0507009873554805}},
    [THRESHOLDED_RELU] = {"ThresholdedRelu", NULL, {"alpha"}, {1}},
    [HARD_SIGMOID] = {"HardSigmoid", NULL, {"alpha", "beta"}, {0.2, 0.5}},
    [SWISH] = {"Swish", NULL, {"alpha"}, {1}},
    [SHRINK] = {"Shrink", NULL, {"lambd", "bias"}, {0.5, 0}},
    [AFFINE] = {"Affine", NULL, {"alpha", "beta"}, {1, 0}},
    [SCALED_TANH] = {"ScaledTanh", NULL, {"alpha", "beta"}, {1, 1}},
    [CLIP] = {"Clip", NULL, {"min", "max"}, {-INFINITY, INFINITY}},
};

static hx_onnx_activation with_defaults(int kind) {
    int count = (KINDS[kind].settings[0] != NULL) + (KINDS[kind].settings[1] != NULL);
    return (hx_onnx_activation){kind, count, {KINDS[kind].defaults[0], KINDS[kind].defaults[1]}};
}

hx_onnx_activation hx_activation_named(hx_call *call, const char *name) {
    for (int kind = 0; kind < KIND_COUNT; kind++)
        if (strcasecmp(name, KINDS[kind].name) == 0) return with_defaults(kind);
    hx_refuse(call, "the activation '%s' is not supported", name);
    return with_defaults(RELU);
}

static hx_value *swish(hx_builder *b, hx_value *x, double alpha) {
    return alpha == 1 ? hx_unary(b, HX_OP_SILU, x) : hx_mul(b, x, hx_unary(b, HX_OP_SIGMOID, hx_times(b, x, alpha)));
}

static hx_value *shrink(hx_builder *b, hx_value *x, double width, double bias) {
    hx_value *real = hx_cast(b, x, b->real);
    hx_value *above = hx_where(b, hx_is_above(b, real, width), hx_plus(b, real, -bias), hx_real(b, 0));
    return hx_cast(b, hx_where(b, hx_is_below(b, real, -width), hx_plus(b, real, bias), above), x->type.dtype);
}

hx_value *hx_activate(hx_call *call, const hx_onnx_activation *activation, hx_value *x) {
    hx_builder *b = call->b;
    hx_given self = HX_ARG("self", x);
    double alpha = activation->settings[0], beta = activation->settings[1];
    switch (activation->kind) {
    case SOFTSIGN: return hx_div(b, x, hx_plus(b, hx_abs(b, x), 1));
    case LEAKY_RELU: return hx_aten_value(call, "leaky_relu", self, HX_ARG("negative_slope", alpha));
    case ELU: return hx_aten_value(call, "elu", self, HX_ARG("alpha", alpha));
    case CELU: return hx_aten_value(call, "celu", self, HX_ARG("alpha", alpha));
    case SELU: return hx_aten_value(call, "elu", self, HX_ARG("alpha", alpha), HX_ARG("scale", beta));
    case THRESHOLDED_RELU: return hx_where(b, hx_is_above(b, x, alpha), x, hx_number_like(b, x, 0));
    case HARD_SIGMOID: return hx_clamp(b, hx_plus(b, hx_times(b, x, alpha), beta), 0, 1);
    case SWISH: return swish(b, x, alpha);
    case SHRINK: return shrink(b, x, alpha, beta);
    case AFFINE: return hx_plus(b, hx_times(b, x, alpha), beta);
    case SCALED_TANH: return hx_times(b, hx_unary(b, HX_OP_TANH, hx_times(b, x, beta)), alpha);
    case CLIP: return hx_aten_value(call, "clamp", self, HX_ARG("min", alpha), HX_ARG("max", beta));
    default: return hx_aten_value(call, KINDS[activation->kind].aten, self);
    }
}

static void yield_activated(hx_call *call, hx_value *y) { hx_yield_like(call, y, hx_arg_tensor(call, "X")); }

/* The variant is the kind. */
static void activate(hx_call *call) {
    hx_onnx_activation activation = with_defaults(call->variant);
    for (int i = 0; i < activation.setting_count; i++)
        activation.settings[i] = hx_arg_real(call, KINDS[activation.kind].settings[i], activation.settings[i]);
    yield_activated(call, hx_activate(call, &activation, hx_arg(call, "X")));
}

/* The bounds are attributes before opset 11, and inputs from then on. */
static void clip(hx_call *call) {
    hx_value *lowest = hx_arg_scalar(call, "min"), *highest = hx_arg_scalar(call, "max"), *x = hx_arg(call, "X");
    if (lowest || highest)
        x = hx_aten_value(call, "clamp", HX_ARG("self", x), HX_ARG("min", lowest), HX_ARG("max", highest),
                          HX_RESULT_DTYPE(x->type.dtype));
    yield_activated(call, x);
}

static void prelu(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "X"), *slope = hx_arg(call, "slope");
    HX_REFUSE_IF(call, hx_bounded_axes(hx_arg_tensor(call, "slope")), "its slope's length depends on the data");
    yield_activated(call, hx_has_float_dtype(x)
                              ? hx_aten_value(call, "_prelu_kernel", HX_ARG("self", x), HX_ARG("weight", slope))
                              : hx_where(b, hx_is_below(b, x, 0), hx_mul(b, x, slope), x));
}

static hx_value *gelu_of(hx_call *call, hx_value *x, const char *approximate) {
    return hx_aten_value(call, "gelu", HX_ARG("self", x), HX_ARG("approximate", approximate));
}

static hx_value *biased_input(hx_call *call) {
    hx_value *x = hx_arg(call, "X"), *bias = hx_arg_optional(call, "bias");
    return bias ? hx_add(call->b, x, bias) : x;
}

/* The variant is true for the tanh formula. GeGLU multiplies the result by B. */
static void gelu(hx_call *call) {
    hx_value *y = gelu_of(call, biased_input(call), hx_arg_text(call, "approximate", call->variant ? "tanh" : "none"));
    yield_activated(call, hx_has_arg(call, "B") ? hx_mul(call->b, y, hx_arg(call, "B")) : y);
}

static void quick_gelu(hx_call *call) {
    yield_activated(call, swish(call->b, hx_arg(call, "X"), hx_arg_real(call, "alpha", 1.702)));
}

static void swiglu(hx_call *call) {
    hx_value *gate = swish(call->b, hx_arg(call, "X"), hx_arg_real(call, "alpha", 1));
    hx_yield(call, hx_mul(call->b, gate, hx_arg(call, "B")));
}

static void bias_split_gelu(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = biased_input(call);
    if (!hx_needs_rank(call, x, 1, HX_MAX_RANK) || !hx_expect(call, hx_dim(x, -1) % 2 == 0, "its width is odd")) return;
    int64_t half = hx_dim(x, -1) / 2;
    hx_yield(call, hx_mul(b, hx_slice(b, x, -1, 0, half, 1), gelu_of(call, hx_slice(b, x, -1, half, half, 1), "none")));
}

static void bias_add(hx_call *call) { hx_yield(call, hx_add(call->b, biased_input(call), hx_arg(call, "skip"))); }

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

static hx_tensor *hardmax(hx_call *call, hx_tensor *x, int axis) {
    hx_builder *b = call->b;
    hx_value *scores = hx_tensor_read(b, x);
    if (hx_count(scores) == 0) return x;
    hx_value *best = hx_aten_value(call, "argmax", HX_ARG("self", x), HX_ARG("dim", axis), HX_ARG("keepdim", true));
    return hx_tensor_like(b, x, hx_equal(b, best, hx_positions(b, scores, axis, HX_I64)), x->dtype);
}

/* Before opset 13, these ops work over all the axes from `axis` on. */
static void softmax(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *given = hx_arg_tensor(call, "X"), *x = given;
    bool merges = hx_onnx_opset(call) < 13;
    int rank = x->shape.rank, axis = hx_arg_axis(call, "axis", rank, merges ? 1 : -1);
    if (merges && axis < rank - 1) {
        HX_REFUSE_IF(call, hx_bounded_axes(x) >> axis, "it cannot merge an axis whose length depends on the data");
        hx_shape merged = x->shape;
        merged.dims[axis] = hx_shape_span(&merged, axis, rank);
        merged.rank = axis + 1;
        x = hx_keep_lengths(b, hx_view_reshape(b, x, merged), x, ~0);
    }
    if (!hx_has_rank(call, x, 1, HX_MAX_RANK)) return;
    const char *op = call->variant == SOFTMAX ? "softmax.int" : "log_softmax.int";
    x = call->variant == HARDMAX ? hardmax(call, x, axis) : hx_aten(call, op, HX_ARG("self", x), HX_ARG("dim", axis));
    yield_activated(call, hx_reshape(b, hx_tensor_read(b, x), given->shape));
}

#define ACTIVATION(type, kind) {type, "X", activate, kind, .takes_bounded = true}

const hx_onnx_op hx_onnx_activation_ops[] = {
    ACTIVATION("Relu", RELU),
    ACTIVATION("Tanh", TANH),
    ACTIVATION("Sigmoid", SIGMOID),
    ACTIVATION("Softplus", SOFTPLUS),
    ACTIVATION("Mish", MISH),
    ACTIVATION("HardSwish", HARD_SWISH),
    ACTIVATION("Softsign", SOFTSIGN),
    ACTIVATION("LeakyRelu", LEAKY_RELU),
    ACTIVATION("Elu", ELU),
    ACTIVATION("Celu", CELU),
    ACTIVATION("Selu", SELU),
    ACTIVATION("ThresholdedRelu", THRESHOLDED_RELU),
    ACTIVATION("HardSigmoid", HARD_SIGMOID),
    ACTIVATION("Swish", SWISH),
    ACTIVATION("Shrink", SHRINK),
    {"Clip", "X min max", clip, .takes_bounded = true},
    {"PRelu", "X slope", prelu, .takes_bounded = true},
    {"Gelu com.microsoft.Gelu", "X", gelu, .takes_bounded = true},
    {"GeGLU", "X B", gelu},
    {"SwiGLU", "X B", swiglu},
    {"Softmax", "X", softmax, SOFTMAX, .takes_bounded = true},
    {"LogSoftmax", "X", softmax, LOG_SOFTMAX, .takes_bounded = true},
    {"Hardmax", "X", softmax, HARDMAX, .takes_bounded = true},
    {"com.microsoft.BiasGelu", "X bias", gelu},
    {"com.microsoft.FastGelu", "X bias", gelu, true},
    {"com.microsoft.QuickGelu", "X", quick_gelu, .takes_bounded = true},
    {"com.microsoft.BiasSplitGelu", "X bias", bias_split_gelu},
    {"com.microsoft.BiasAdd", "X bias skip", bias_add},
    {0},
};
