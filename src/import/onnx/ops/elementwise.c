/* Arithmetic, comparisons and casts. */
#include "import/onnx/ops/operands.h"

static void divide(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "A");
    hx_yield_aten(call, "div.Tensor_mode", HX_ARG("self", x), HX_ARG("other", hx_arg_tensor(call, "B")),
                  HX_ARG("rounding_mode", hx_dtype_is_float(x->dtype) ? NULL : "trunc"));
}

/* Yields the ATen op `op` of the inputs A and B. */
static void yield_binary(hx_call *call, const char *op) {
    hx_yield_aten(call, op, HX_ARG("self", hx_arg_tensor(call, "A")), HX_ARG("other", hx_arg_tensor(call, "B")));
}

static void modulo(hx_call *call) { yield_binary(call, hx_arg_bool(call, "fmod", false) ? "fmod" : "remainder"); }

static void shift(hx_call *call) {
    yield_binary(call, hx_arg_choice(call, "direction", "LEFT RIGHT") ? "bitwise_right_shift" : "bitwise_left_shift");
}

static hx_tensor *converted(hx_call *call, hx_tensor *x, hx_dtype dtype) {
    if (x->dtype == dtype) return x;
    return hx_keep_lengths(call->b, hx_aten(call, "_to_copy", HX_ARG("self", x), HX_DTYPE(dtype)), x, ~0);
}

/* Whether the ops that made x show that it is not negative, as they do for the variance in a written-out norm. */
static bool is_never_negative(const hx_value *x, int depth) {
    double number;
    if (hx_as_scalar(x, &number)) return number >= 0;
    const hx_node *node = x->producer;
    if (!node || depth == 0) return false;
    switch (node->op) {
    case HX_OP_ABS:
    case HX_OP_EXP: return true;
    case HX_OP_CLAMP: return node->attr.clamp.lowest >= 0 && node->attr.clamp.highest >= 0;
    case HX_OP_RESHAPE:
    case HX_OP_PERMUTE:
    case HX_OP_SUM:
    case HX_OP_MEAN: return is_never_negative(node->in[0], depth - 1);
    case HX_OP_CAST: return hx_has_float_dtype(x) && is_never_negative(node->in[0], depth - 1);
    case HX_OP_ADD:
    case HX_OP_MUL:
    case HX_OP_DIV:
        return hx_has_float_dtype(x) &&
               ((node->op == HX_OP_MUL && node->in[0] == node->in[1]) ||
                (is_never_negative(node->in[0], depth - 1) && is_never_negative(node->in[1], depth - 1)));
    default: return false;
    }
}

/* ATen's rule takes a square root for a power of 0.5 or -0.5. C's pow, which ONNX follows, differs from that at -inf
 * and -0. */
static bool differs_from_root(hx_value *base, hx_value *exponent) {
    enum { MOST_DEPTH = 8 };
    double number;
    bool is_root = hx_rank(exponent) == 0 && hx_as_scalar(exponent, &number) && (number == 0.5 || number == -0.5);
    return is_root && hx_has_float_dtype(base) && !is_never_negative(base, MOST_DEPTH);
}

/* The result has the dtype of X. An integer to a float's power is computed in float64. */
static void power(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "X"), *exponent = hx_arg_tensor(call, "Y");
    bool widens = !hx_dtype_is_float(x->dtype) && hx_dtype_is_float(exponent->dtype);
    if (hx_shape_count(&exponent->shape) == 1 && exponent->shape.rank <= x->shape.rank && !hx_bounded_axes(exponent))
        exponent = hx_view_reshape(b, exponent, HX_SCALAR_SHAPE);
    hx_value *base = hx_tensor_read(b, x), *order = hx_tensor_read(b, exponent);
    if (differs_from_root(base, order)) {
        hx_yield_like(call, hx_binary(b, HX_OP_POW, base, hx_cast(b, order, base->type.dtype)), x);
        return;
    }
    hx_tensor *y = hx_aten(call, "pow", HX_ARG("self", x), HX_ARG("exponent", exponent),
                           HX_RESULT_DTYPE(widens ? HX_F64 : x->dtype));
    hx_yield_tensor(call, converted(call, y, x->dtype));
}

/* Exporters write atan2(y, x) as Where(x < 0, Where(y > 0, a + pi, a - pi), a), with a = Atan(y / x). Returns the
 * division if a Where's operands have that form, and otherwise NULL. */
static const hx_node *atan2_slope(const hx_value *condition, const hx_value *chosen, const hx_value *other) {
    const hx_node *angle = hx_made_by(other, HX_OP_ATAN), *is_left = hx_made_by(condition, HX_OP_LT);
    const hx_node *slope = angle ? hx_made_by(angle->in[0], HX_OP_DIV) : NULL;
    const hx_node *turned = hx_made_by(chosen, HX_OP_WHERE);
    const hx_node *is_upper = turned ? hx_made_by(turned->in[0], HX_OP_LT) : NULL;
    bool matches = slope && is_left && is_upper && is_left->in[0] == slope->in[1] && is_upper->in[1] == slope->in[0];
    return matches ? slope : NULL;
}

/* A written-out atan2 gives 0 at the origin, as PyTorch's does. Otherwise the phase of an empty bin of a spectrum would
 * be NaN, and so would all that a vocoder makes from it. */
static void where(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *condition = hx_arg_tensor(call, "condition"), *x = hx_arg_tensor(call, "X"),
              *y = hx_arg_tensor(call, "Y");
    const hx_node *slope = atan2_slope(hx_tensor_read(b, condition), hx_tensor_read(b, x), hx_tensor_read(b, y));
    if (slope) {
        hx_value *is_origin = hx_min(b, hx_is(b, slope->in[0], 0), hx_is(b, slope->in[1], 0));
        y = hx_tensor_like(b, y, hx_replace(b, hx_tensor_read(b, y), is_origin, 0), y->dtype);
    }
    hx_yield_aten(call, "where.self", HX_ARG("condition", condition), HX_ARG("self", x), HX_ARG("other", y));
}

enum { SUM, MEAN, LARGEST, SMALLEST };

static void combine_all(hx_call *call) {
    static const char *const ops[] = {"add.Tensor", "add.Tensor", "maximum", "minimum"};
    hx_tensors all = hx_arg_tensors(call, "inputs");
    if (!hx_expect(call, all.count > 0, "it has no input")) return;
    hx_tensor *result = all.items[0];
    for (int i = 1; i < all.count && hx_ok(call); i++)
        result = hx_aten(call, ops[call->variant], HX_ARG("self", result), HX_ARG("other", all.items[i]));
    if (call->variant == MEAN) result = hx_aten(call, "div.Tensor", HX_ARG("self", result), HX_ARG("other", all.count));
    hx_yield_tensor(call, result);
}

static void is_infinite(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "X");
    bool negative = hx_arg_bool(call, "detect_negative", true), positive = hx_arg_bool(call, "detect_positive", true);
    if (negative || positive)
        hx_yield_aten(call, !negative ? "isposinf" : !positive ? "isneginf" : "isinf", HX_ARG("self", x));
    else
        hx_yield_tensor(call, hx_tensor_like(call->b, x, hx_full(call->b, HX_BOOL, x->shape, false), HX_BOOL));
}

static void cast(hx_call *call) {
    hx_arg_irrelevant(call, "saturate round_mode"); /* they apply only to float8 */
    hx_dtype dtype =
        hx_has_arg(call, "like") ? hx_arg_tensor(call, "like")->dtype : hx_onnx_arg_dtype(call, "to", HX_F32, NULL);
    hx_yield_tensor(call, converted(call, hx_arg_tensor(call, "input"), dtype));
}

/* The IR cannot read a float's bits, so only integers and constants can be reinterpreted. */
static void bit_cast(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "input");
    hx_dtype dtype = hx_onnx_arg_dtype(call, "to", x->dtype, NULL);
    if (!hx_expect(call, hx_dtype_size(dtype) == hx_dtype_size(x->dtype), "its two dtypes differ in width")) return;
    if (dtype == x->dtype || dtype == HX_BOOL || !(hx_dtype_is_float(dtype) || hx_dtype_is_float(x->dtype))) {
        hx_yield_tensor(call, converted(call, x, dtype));
        return;
    }
    hx_value *bits = hx_cast(b, hx_widen(b, hx_tensor_read(b, x)), x->dtype);
    HX_REFUSE_IF(call, !hx_is_constant(bits), "reading or writing a float's bits is supported only for a constant");
    hx_yield_tensor(
        call, hx_tensor_like(b, x, hx_add_constant(b, NULL, (hx_type){dtype, x->shape}, bits->data, NULL), dtype));
}

#define SAME_AS(type, inputs, op) {type, inputs, .aten = (op), .takes_bounded = true}
#define UNARY(type, op) SAME_AS(type, "self", op)
#define BINARY(type, op) SAME_AS(type, "self other", op)

const hx_onnx_op hx_onnx_elementwise_ops[] = {
    UNARY("Abs", "abs"),
    UNARY("Acos", "acos"),
    UNARY("Acosh", "acosh"),
    UNARY("Asin", "asin"),
    UNARY("Asinh", "asinh"),
    UNARY("Atan", "atan"),
    UNARY("Atanh", "atanh"),
    UNARY("Ceil", "ceil"),
    UNARY("Cos", "cos"),
    UNARY("Cosh", "cosh"),
    UNARY("Erf", "erf"),
    UNARY("Exp", "exp"),
    UNARY("Expm1", "expm1"),
    UNARY("Floor", "floor"),
    UNARY("Log", "log"),
    UNARY("Log1p", "log1p"),
    UNARY("Neg", "neg"),
    UNARY("Reciprocal", "reciprocal"),
    UNARY("Round", "round"),
    UNARY("Sign", "sign"),
    UNARY("Sin", "sin"),
    UNARY("Sinh", "sinh"),
    UNARY("Sqrt", "sqrt"),
    UNARY("Tan", "tan"),
    UNARY("IsNaN", "isnan"),
    UNARY("Not", "logical_not"),
    UNARY("BitwiseNot", "bitwise_not"),
    BINARY("Add", "add.Tensor"),
    BINARY("Sub", "sub.Tensor"),
    BINARY("Mul", "mul.Tensor"),
    BINARY("Equal", "eq.Tensor"),
    BINARY("Less", "lt.Tensor"),
    BINARY("LessOrEqual", "le.Tensor"),
    BINARY("Greater", "gt.Tensor"),
    BINARY("GreaterOrEqual", "ge.Tensor"),
    BINARY("And", "logical_and"),
    BINARY("Or", "logical_or"),
    BINARY("Xor", "logical_xor"),
    BINARY("BitwiseAnd", "bitwise_and.Tensor"),
    BINARY("BitwiseOr", "bitwise_or.Tensor"),
    BINARY("BitwiseXor", "bitwise_xor.Tensor"),
    {"Where", "condition X Y", where, .takes_bounded = true},
    {"Div", "A B", divide, .takes_bounded = true},
    {"Mod", "A B", modulo, .takes_bounded = true},
    {"BitShift", "A B", shift, .takes_bounded = true},
    {"Pow", "X Y", power, .takes_bounded = true},
    {"Sum", "inputs...", combine_all, SUM, .takes_bounded = true},
    {"Mean", "inputs...", combine_all, MEAN, .takes_bounded = true},
    {"Max", "inputs...", combine_all, LARGEST, .takes_bounded = true},
    {"Min", "inputs...", combine_all, SMALLEST, .takes_bounded = true},
    {"IsInf", "X", is_infinite, .takes_bounded = true},
    {"Cast", "input", cast, .takes_bounded = true},
    {"CastLike", "input like", cast, .takes_bounded = true},
    {"BitCast", "input", bit_cast, .takes_bounded = true},
    {0},
};
