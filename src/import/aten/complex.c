/* Complex ops in which the real and imaginary parts interact, so that the real rule cannot be reused. */
#include "import/aten/complex.h"

#include <math.h>
#include <stdlib.h>

#include "import/aten/families.h"

/* Integer powers up to this are computed by multiplying, which is exact for zero and purely real or imaginary
 * values. */
#define LARGEST_MULTIPLIED_POWER 8

hx_complex hx_conjugate(hx_builder *b, hx_complex z) { return (hx_complex){z.real, z.imag ? hx_neg(b, z.imag) : NULL}; }

static hx_complex with_real(hx_builder *b, hx_op op, hx_complex z, hx_value *x) {
    hx_value *real = hx_binary(b, op, z.real, x);
    return (hx_complex){real, z.imag ? hx_binary(b, op, z.imag, x) : NULL};
}

hx_complex hx_complex_times(hx_builder *b, hx_complex z, double number) {
    return number == 1 ? z : with_real(b, HX_OP_MUL, z, hx_real(b, number));
}

hx_complex hx_complex_product(hx_builder *b, hx_complex x, hx_complex y) {
    if (!x.imag || !y.imag) return with_real(b, HX_OP_MUL, y.imag ? y : x, y.imag ? x.real : y.real);
    hx_complex by_real = with_real(b, HX_OP_MUL, x, y.real), by_imag = with_real(b, HX_OP_MUL, x, y.imag);
    hx_value *real = hx_sub(b, by_real.real, by_imag.imag);
    return (hx_complex){real, hx_add(b, by_real.imag, by_imag.real)};
}

static hx_value *power_of(hx_builder *b, hx_complex z) {
    hx_value *power = hx_square(b, z.real);
    return z.imag ? hx_add(b, power, hx_square(b, z.imag)) : power;
}

/* Whether x comes from an FFT, within a few nodes. */
static bool is_spectrum(const hx_value *x) {
    enum { MOST_STEPS = 16 };
    for (int step = 0; step < MOST_STEPS && x->producer && x->producer->input_count > 0; step++, x = x->producer->in[0])
        if (x->producer->op == HX_OP_FFT) return true;
    return false;
}

/* Divides z by its larger part, so that its squares cannot overflow or underflow, and returns that divisor. The output
 * of an FFT is not scaled, and gives NULL: scaling would slow audio front ends, and hide the range of the power
 * spectrum from the pass that decides what stays in float32. */
static hx_value *scale_down(hx_builder *b, hx_complex *z) {
    if (is_spectrum(z->real)) return NULL;
    hx_value *larger = hx_max(b, hx_abs(b, z->real), hx_abs(b, hx_imag_part(b, *z)));
    larger = hx_between(b, larger, 0, b->real == HX_F64 ? 0x1p900 : 0x1p100); /* finite, as inf / inf would be NaN */
    hx_value *scale = hx_unary(b, HX_OP_DETACH, hx_replace(b, larger, hx_is(b, larger, 0), 1));
    *z = with_real(b, HX_OP_DIV, *z, scale);
    return scale;
}

hx_complex hx_complex_quotient(hx_builder *b, hx_complex x, hx_complex y) {
    if (!y.imag) return with_real(b, HX_OP_DIV, x, y.real);
    hx_value *scale = scale_down(b, &y);
    hx_complex inverse = with_real(b, HX_OP_DIV, hx_conjugate(b, y), power_of(b, y));
    hx_complex quotient = hx_complex_product(b, x, inverse);
    return scale ? with_real(b, HX_OP_DIV, quotient, scale) : quotient;
}

hx_value *hx_magnitude(hx_call *call, hx_complex z) {
    hx_value *scale = scale_down(call->b, &z), *magnitude = hx_root(call, power_of(call->b, z), 2);
    return scale ? hx_mul(call->b, magnitude, scale) : magnitude;
}

/* The angle of z. PyTorch's gradient at z = 0 is zero, where that of atan2 would be NaN. */
static hx_value *angle_of(hx_call *call, hx_complex z) {
    hx_builder *b = call->b;
    hx_value *imag = hx_imag_part(b, z);
    if (!hx_will_differentiate(call)) return hx_binary(b, HX_OP_ATAN2, imag, z.real);
    hx_value *is_zero = hx_is(b, power_of(b, z), 0);
    return hx_replace(b, hx_binary(b, HX_OP_ATAN2, imag, hx_replace(b, z.real, is_zero, 1)), is_zero, 0);
}

static hx_complex from_polar(hx_builder *b, hx_value *magnitude, hx_value *angle) {
    hx_value *cosine = hx_unary(b, HX_OP_COS, angle);
    return with_real(b, HX_OP_MUL, (hx_complex){cosine, hx_unary(b, HX_OP_SIN, angle)}, magnitude);
}

static hx_complex logarithm(hx_call *call, hx_complex z) {
    hx_builder *b = call->b;
    hx_value *angle = angle_of(call, z), *scale = scale_down(b, &z), *real = hx_times(b, hx_ln(b, power_of(b, z)), 0.5);
    return (hx_complex){scale ? hx_add(b, real, hx_ln(b, scale)) : real, angle};
}

static hx_complex real_power(hx_call *call, hx_complex z, double exponent) {
    hx_builder *b = call->b;
    if (exponent == 0) return (hx_complex){hx_full(b, b->real, z.real->type.shape, 1)};
    if (exponent != trunc(exponent) || fabs(exponent) > LARGEST_MULTIPLIED_POWER) {
        hx_value *magnitude = hx_power(b, hx_magnitude(call, z), exponent);
        return from_polar(b, magnitude, hx_times(b, angle_of(call, z), exponent));
    }
    hx_complex result = z;
    for (int i = 1; i < abs((int)exponent); i++) result = hx_complex_product(b, result, z);
    return exponent > 0 ? result : hx_complex_quotient(b, (hx_complex){hx_real(b, 1)}, result);
}

static hx_complex self(hx_call *call) { return hx_arg_complex(call, "self"); }

static void lower_div(hx_call *call) {
    hx_complex x = self(call);
    hx_yield_complex(call, hx_complex_quotient(call->b, x, hx_arg_complex(call, "other")));
}

static void lower_pow(hx_call *call) {
    hx_builder *b = call->b;
    hx_complex z = self(call), exponent = hx_arg_complex(call, "exponent");
    double number;
    if (!exponent.imag && hx_rank(exponent.real) == 0 && hx_as_scalar(exponent.real, &number)) {
        hx_yield_complex(call, real_power(call, z, number));
        return;
    }
    /* Computes exp(exponent * log z). Where the result is 0 its angle can be NaN, so the angle is set to 0. */
    hx_complex scaled = hx_complex_product(b, logarithm(call, z), exponent);
    hx_value *magnitude = hx_exp(b, scaled.real);
    hx_yield_complex(call, from_polar(b, magnitude, hx_replace(b, scaled.imag, hx_is(b, magnitude, 0), 0)));
}

/* The variant is twice the exponent. */
static void lower_fixed_power(hx_call *call) {
    hx_yield_complex(call, real_power(call, self(call), call->variant / 2.0));
}

static void lower_exp(hx_call *call) {
    hx_complex z = self(call);
    hx_value *magnitude = hx_exp(call->b, z.real);
    hx_yield_complex(call, from_polar(call->b, magnitude, hx_imag_part(call->b, z)));
}

/* The variant is the base, or 0 for e. */
static void lower_log(hx_call *call) {
    double unit = call->variant ? log(call->variant) : 1;
    hx_yield_complex(call, hx_complex_times(call->b, logarithm(call, self(call)), 1 / unit));
}

static void lower_abs(hx_call *call) { hx_yield(call, hx_magnitude(call, self(call))); }
static void lower_angle(hx_call *call) { hx_yield(call, angle_of(call, self(call))); }

static void lower_sgn(hx_call *call) {
    hx_builder *b = call->b;
    hx_complex z = self(call);
    hx_value *magnitude = hx_magnitude(call, z);
    hx_yield_complex(call, with_real(b, HX_OP_DIV, z, hx_replace(b, magnitude, hx_is(b, magnitude, 0), 1)));
}

static void lower_equal(hx_call *call) {
    hx_builder *b = call->b;
    hx_complex x = self(call), y = hx_arg_complex(call, "other");
    hx_value *equal = hx_equal(b, x.real, y.real), *x_imag = hx_imag_part(b, x);
    equal = hx_min(b, equal, hx_equal(b, x_imag, hx_imag_part(b, y)));
    hx_yield(call, call->variant ? equal : hx_not(b, equal));
}

enum part_test { IS_NAN, IS_INFINITE, IS_FINITE };

static hx_value *test_part(hx_builder *b, hx_value *x, enum part_test test) {
    if (test == IS_INFINITE) return hx_is(b, hx_abs(b, x), INFINITY);
    return test == IS_NAN ? hx_is_nan(b, x) : hx_is_finite(b, x);
}

/* A complex number is NaN or infinite if either part is, and finite if both are. */
static void lower_test(hx_call *call) {
    hx_builder *b = call->b;
    hx_complex z = self(call);
    hx_value *real = test_part(b, z.real, call->variant), *imag = test_part(b, hx_imag_part(b, z), call->variant);
    hx_yield(call, call->variant == IS_FINITE ? hx_min(b, real, imag) : hx_max(b, real, imag));
}

static void lower_isreal(hx_call *call) { hx_yield(call, hx_is(call->b, hx_imag_part(call->b, self(call)), 0)); }
static void lower_conj_physical(hx_call *call) { hx_yield_complex(call, hx_conjugate(call->b, self(call))); }
static void lower_conj(hx_call *call) {
    hx_yield_tensor(call, hx_view_conjugate(call->b, hx_arg_tensor(call, "self")));
}

/* Returns a copy if the tensor is a conjugate view, and otherwise the tensor itself. */
static void resolve_conj(hx_call *call) {
    hx_tensor *tensor = hx_arg_tensor(call, "self");
    bool is_conjugate = false;
    for (const hx_tensor *view = tensor; view->base; view = view->base) is_conjugate ^= view->step == HX_OP_MUL;
    if (is_conjugate)
        hx_yield(call, hx_tensor_read(call->b, tensor));
    else
        hx_yield_tensor(call, tensor);
}

static void view_part(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *pairs = hx_arg_tensor(call, "self");
    hx_complex z = self(call);
    HX_REFUSE_IF(call, !z.imag, "a real tensor has no imaginary part");
    int last = pairs->shape.rank - 1;
    hx_tensor *part = hx_view_squeeze(b, hx_view_slice(b, pairs, last, call->variant, 1, 1), last);
    if (hx_ok(call)) part->value = call->variant ? z.imag : z.real; /* same value, but not read via the pairs */
    hx_yield_tensor(call, part);
}

const hx_rule hx_complex_arithmetic[] = {
    {"div divide true_divide", lower_div},
    {"pow", lower_pow},
    {"square", lower_fixed_power, 4},
    {"sqrt", lower_fixed_power, 1},
    {"rsqrt", lower_fixed_power, -1},
    {"reciprocal", lower_fixed_power, -2},
    {"exp", lower_exp},
    {"log", lower_log},
    {"log2", lower_log, 2},
    {"log10", lower_log, 10},
    {"abs absolute", lower_abs},
    {"angle", lower_angle},
    {"sgn", lower_sgn},
    {"eq", lower_equal, true},
    {"ne not_equal", lower_equal},
    {"isnan", lower_test, IS_NAN},
    {"isinf", lower_test, IS_INFINITE},
    {"isfinite", lower_test, IS_FINITE},
    {"isreal", lower_isreal},
    {"conj _conj", lower_conj},
    {"conj_physical", lower_conj_physical},
    {"resolve_conj", resolve_conj},
    {"real", view_part, 0},
    {0},
};

static void same_pairs(hx_call *call) { hx_yield_tensor(call, hx_arg_tensor(call, "self")); }

static void lower_complex(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *real = hx_arg(call, "real"), *imag = hx_arg(call, "imag");
    hx_shape shape = real->type.shape;
    if (!hx_shape_broadcast(&real->type.shape, &imag->type.shape, &shape))
        hx_refuse(call, "its shapes do not broadcast");
    real = hx_expand(b, real, shape);
    hx_yield_complex(call, (hx_complex){real, hx_expand(b, imag, shape)});
}

static void lower_polar(hx_call *call) {
    hx_value *magnitude = hx_arg(call, "abs");
    hx_yield_complex(call, from_polar(call->b, magnitude, hx_arg(call, "angle")));
}

const hx_rule hx_complex_rules[] = {
    {"view_as_real view_as_complex", same_pairs},
    {"imag", view_part, 1},
    {"complex", lower_complex},
    {"polar", lower_polar},
    {"_conj_physical", lower_conj_physical},
    {0},
};
