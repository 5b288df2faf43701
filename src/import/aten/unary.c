/* Elementary functions of one tensor. Those without an IR op use formulas that stay accurate near zero. */
#include <float.h>
#include <math.h>

#include "import/aten/families.h"
#include "import/core/levels.h"

/* For ops that map directly to one IR op, which is the variant. */
static void lower_unary(hx_call *call) { hx_yield(call, hx_unary(call->b, call->variant, hx_real_self(call))); }

static void lower_abs(hx_call *call) { hx_yield(call, hx_abs(call->b, hx_arg(call, "self"))); }
static void lower_neg(hx_call *call) { hx_yield(call, hx_neg(call->b, hx_arg(call, "self"))); }
static void lower_sign(hx_call *call) { hx_yield(call, hx_sign(call->b, hx_arg(call, "self"))); }

static void lower_power(hx_call *call) {
    hx_yield(call, hx_power(call->b, hx_arg_as(call, "self", hx_result_dtype(call, 0)), call->variant));
}

static void lower_angle(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    hx_yield(call, hx_replace(b, hx_replace(b, x, hx_at_most(b, hx_real(b, 0), x), 0), hx_is_below(b, x, 0), M_PI));
}

enum rounding { DOWN, UP, TO_ZERO };

static void lower_whole_number(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self");
    if (!hx_has_float_dtype(x))
        hx_yield(call, x);
    else if (call->variant == DOWN)
        hx_yield(call, hx_unary(b, HX_OP_FLOOR, x));
    else
        hx_yield(call, call->variant == UP ? hx_ceil(b, x) : hx_trunc(b, x));
}

static void lower_round(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self");
    double decimals = (double)hx_arg_int(call, "decimals", 0), unit = pow(10, fabs(decimals));
    hx_note_levels(b, x); /* as when a model rounds its weights in the graph, after quantization-aware training */
    if (!hx_has_float_dtype(x) && decimals == 0)
        hx_yield(call, x);
    else if (decimals < 0)
        hx_yield(call, hx_times(b, hx_unary(b, HX_OP_ROUND, hx_over(b, x, unit)), unit));
    else
        hx_yield(call, hx_over(b, hx_unary(b, HX_OP_ROUND, hx_times(b, x, unit)), unit));
}

static void lower_frac(hx_call *call) {
    hx_value *x = hx_real_self(call);
    hx_yield(call, hx_sub(call->b, x, hx_trunc(call->b, x)));
}

static double largest_finite(hx_dtype dtype) {
    if (dtype == HX_F16) return HX_F16_MAX;
    if (dtype == HX_F64) return DBL_MAX;
    return dtype == HX_BF16 ? hx_bf16_to_f32(0x7f7f) : FLT_MAX;
}

static void lower_nan_to_num(hx_call *call) {
    hx_builder *b = call->b;
    double largest = largest_finite(hx_arg_torch_dtype(call, "self"));
    double nan = hx_arg_real(call, "nan", 0);
    double above = hx_arg_real(call, "posinf", largest), below = hx_arg_real(call, "neginf", -largest);
    hx_value *x = hx_arg(call, "self"), *result = x;
    if (hx_has_float_dtype(x)) {
        if (above == largest && below == -largest)
            result = hx_between(b, x, below, above);
        else
            result = hx_replace(b, hx_replace(b, x, hx_is(b, x, INFINITY), above), hx_is(b, x, -INFINITY), below);
        result = hx_where(b, hx_equal(b, x, x), result, hx_real(b, nan));
    }
    hx_yield(call, result);
}

static void lower_deg2rad(hx_call *call) { hx_yield(call, hx_times(call->b, hx_real_self(call), M_PI / 180)); }
static void lower_rad2deg(hx_call *call) { hx_yield(call, hx_times(call->b, hx_real_self(call), 180 / M_PI)); }

static void lower_exp2(hx_call *call) {
    hx_yield(call, hx_binary(call->b, HX_OP_POW, hx_real(call->b, 2), hx_real_self(call)));
}

/* log2 and log10. Models take floor(log2(x)), so an exact power of the base is made to give an exact integer. */
static void lower_log_base(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call), *base = hx_real(b, call->variant);
    hx_value *quotient = hx_over(b, hx_ln(b, x), log(call->variant));
    hx_value *nearest = hx_unary(b, HX_OP_ROUND, quotient);
    hx_value *result = hx_where(b, hx_equal(b, hx_binary(b, HX_OP_POW, base, nearest), x), nearest, quotient);
    hx_yield(call, hx_with_slope(call, result, x, hx_div(b, hx_real(b, 1 / log(call->variant)), x)));
}

static void lower_logit(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    double epsilon = hx_arg_real(call, "eps", -1);
    if (b->real == HX_F32) epsilon = (float)epsilon;
    if (epsilon > 0.5) /* eps > 1 - eps, and PyTorch applies the lower bound first */
        x = hx_replace(b, hx_between(b, x, -INFINITY, 1 - epsilon), hx_is_below(b, x, epsilon), epsilon);
    else if (epsilon >= 0)
        x = hx_with_closed_bounds(call, hx_between(b, x, epsilon, 1 - epsilon), x);
    hx_yield(call, hx_ln(b, hx_div(b, x, hx_taken_from(b, 1, x))));
}

static void lower_tan(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    hx_yield(call, hx_div(b, hx_unary(b, HX_OP_SIN, x), hx_unary(b, HX_OP_COS, x)));
}

static void lower_sinc(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call), *is_zero = hx_is(b, x, 0);
    hx_value *angle = hx_times(b, hx_will_differentiate(call) ? hx_replace(b, x, is_zero, 1) : x, M_PI);
    hx_yield(call, hx_replace(b, hx_div(b, hx_unary(b, HX_OP_SIN, angle), angle), is_zero, 1));
}

/* asin if the variant is HX_OP_SIN, and otherwise acos. */
static void lower_arc(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    hx_value *other_leg = hx_sqrt(b, hx_mul(b, hx_taken_from(b, 1, x), hx_plus(b, x, 1)));
    bool is_sine = call->variant == HX_OP_SIN;
    hx_yield(call, hx_binary(b, HX_OP_ATAN2, is_sine ? x : other_leg, is_sine ? other_leg : x));
}

static void lower_atanh(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    hx_yield(call, hx_times(b, hx_sub(b, hx_log1p(b, x), hx_log1p(b, hx_neg(b, x))), 0.5));
}

enum hyperbolic { SINE, COSINE };

/* sinh and cosh, computed from expm1(x / 2), because e^x overflows before they do. */
static void lower_hyperbolic(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *half = hx_times(b, hx_real_self(call), 0.5);
    hx_value *rising = hx_unary(b, HX_OP_EXPM1, half), *falling = hx_unary(b, HX_OP_EXPM1, hx_neg(b, half));
    hx_value *twice_sine = hx_sub(b, rising, falling), *sine = hx_times(b, twice_sine, 0.5);
    if (call->variant == SINE)
        hx_yield(call, hx_mul(b, sine, hx_plus(b, hx_add(b, rising, falling), 2)));
    else
        hx_yield(call, hx_plus(b, hx_mul(b, sine, twice_sine), 1));
}

/* Above this value asinh and acosh equal log(2x) to the last digit. Their usual formulas would overflow there. */
static float logarithmic_from(const hx_builder *b) { return b->real == HX_F64 ? 0x1p28f : 0x1p12f; }

static hx_value *logarithmic_growth(hx_builder *b, hx_value *x) {
    return hx_ln(b, hx_clamp(b, hx_over(b, x, logarithmic_from(b)), 1, INFINITY));
}

/* log1p(a + a / (1/a + sqrt(1/a^2 + 1))) for a = |x|, which squares nothing large. */
static void lower_asinh(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call), *size = hx_clamp(b, hx_abs(b, x), 0, logarithmic_from(b));
    hx_value *inverse = hx_reciprocal(b, size);
    hx_value *divisor = hx_add(b, inverse, hx_sqrt(b, hx_plus(b, hx_square(b, inverse), 1)));
    hx_value *result = hx_log1p(b, hx_add(b, size, hx_div(b, size, divisor)));
    result = hx_add(b, result, logarithmic_growth(b, hx_abs(b, x)));
    result = hx_where(b, hx_is_below(b, x, 0), hx_neg(b, result), result);
    hx_yield(call, hx_with_slope(call, result, x, hx_unary(b, HX_OP_RSQRT, hx_plus(b, hx_square(b, x), 1))));
}

static void lower_acosh(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call), *near = hx_clamp(b, x, -INFINITY, logarithmic_from(b)),
             *excess = hx_plus(b, near, -1);
    hx_value *result = hx_log1p(b, hx_add(b, excess, hx_mul(b, hx_sqrt(b, excess), hx_sqrt(b, hx_plus(b, near, 1)))));
    result = hx_add(b, result, logarithmic_growth(b, x));
    hx_yield(call, hx_with_slope(call, result, x, hx_unary(b, HX_OP_RSQRT, hx_plus(b, hx_square(b, x), -1))));
}

const hx_rule hx_unary_rules[] = {
    {"abs absolute", lower_abs},
    {"neg negative", lower_neg},
    {"sign sgn", lower_sign},
    {"angle", lower_angle},
    {"square", lower_power, 2},
    {"reciprocal", lower_power, -1},
    {"sqrt", lower_unary, HX_OP_SQRT},
    {"rsqrt", lower_unary, HX_OP_RSQRT},
    {"floor", lower_whole_number, DOWN},
    {"ceil", lower_whole_number, UP},
    {"trunc fix", lower_whole_number, TO_ZERO},
    {"round special_round", lower_round},
    {"frac", lower_frac},
    {"nan_to_num", lower_nan_to_num},
    {"exp", lower_unary, HX_OP_EXP},
    {"exp2 special_exp2", lower_exp2},
    {"expm1 special_expm1", lower_unary, HX_OP_EXPM1},
    {"log", lower_unary, HX_OP_LOG},
    {"log2", lower_log_base, 2},
    {"log10", lower_log_base, 10},
    {"log1p special_log1p", lower_unary, HX_OP_LOG1P},
    {"sigmoid special_expit", lower_unary, HX_OP_SIGMOID},
    {"logit special_logit", lower_logit},
    {"erf special_erf", lower_unary, HX_OP_ERF},
    {"deg2rad", lower_deg2rad},
    {"rad2deg", lower_rad2deg},
    {"sin", lower_unary, HX_OP_SIN},
    {"cos", lower_unary, HX_OP_COS},
    {"tan", lower_tan},
    {"sinc special_sinc", lower_sinc},
    {"asin arcsin", lower_arc, HX_OP_SIN},
    {"acos arccos", lower_arc, HX_OP_COS},
    {"atan arctan", lower_unary, HX_OP_ATAN},
    {"sinh", lower_hyperbolic, SINE},
    {"cosh", lower_hyperbolic, COSINE},
    {"tanh", lower_unary, HX_OP_TANH},
    {"asinh arcsinh", lower_asinh},
    {"acosh arccosh", lower_acosh},
    {"atanh arctanh", lower_atanh},
    {"silu", lower_unary, HX_OP_SILU},
    {"hardswish", lower_unary, HX_OP_HARDSWISH},
    {0},
};
