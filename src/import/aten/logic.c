/* Comparisons, tests such as isnan, logical and bitwise ops, and selection by a mask. */
#include <math.h>

#include "import/aten/families.h"
#include "import/aten/search.h"

enum comparison { EQUAL, UNEQUAL, LESS, AT_MOST, GREATER, AT_LEAST };

/* PyTorch rounds both operands to the promoted dtype, so a float16 tensor holding 0.1 equals the number 0.1. */
static void lower_compare(hx_call *call) {
    hx_builder *b = call->b;
    hx_dtype dtype = HX_PROMOTED(call, "self", "other");
    hx_value *x = hx_arg_rounded(call, "self", dtype), *y = hx_arg_rounded(call, "other", dtype);
    switch ((enum comparison)call->variant) {
    case EQUAL: hx_yield(call, hx_equal(b, x, y)); break;
    case UNEQUAL: hx_yield(call, hx_not(b, hx_equal(b, x, y))); break;
    case LESS: hx_yield(call, hx_less(b, x, y)); break;
    case AT_MOST: hx_yield(call, hx_at_most(b, x, y)); break;
    case GREATER: hx_yield(call, hx_less(b, y, x)); break;
    case AT_LEAST: hx_yield(call, hx_at_most(b, y, x)); break;
    }
}

static void lower_isclose(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call), *y = hx_arg_as(call, "other", b->real);
    double relative = hx_arg_real(call, "rtol", 1e-5), absolute = hx_arg_real(call, "atol", 1e-8);
    hx_value *allowed = hx_plus(b, hx_times(b, hx_abs(b, y), relative), absolute), *gap = hx_abs(b, hx_sub(b, x, y));
    hx_value *close = hx_equal(b, hx_arg(call, "self"), hx_arg(call, "other")); /* exact for large integers too */
    if (relative != 0 || absolute != 0)
        close = hx_max(b, close, hx_min(b, hx_is_finite(b, gap), hx_at_most(b, gap, allowed)));
    if (hx_arg_bool(call, "equal_nan", false)) close = hx_max(b, close, hx_min(b, hx_is_nan(b, x), hx_is_nan(b, y)));
    hx_yield(call, close);
}

static void lower_isin(hx_call *call) {
    hx_builder *b = call->b;
    const char *sought = hx_has_arg(call, "element") ? "element" : "elements";
    const char *set = hx_has_arg(call, "test_element") ? "test_element" : "test_elements";
    hx_dtype dtype = HX_PROMOTED(call, sought, set);
    hx_value *x = hx_arg_rounded(call, sought, dtype);
    hx_value *found = hx_is_among(b, hx_flatten(b, x), hx_flatten(b, hx_arg_rounded(call, set, dtype)));
    found = hx_reshape(b, found, x->type.shape);
    hx_arg_irrelevant(call, "assume_unique");
    hx_yield(call, hx_arg_bool(call, "invert", false) ? hx_not(b, found) : found);
}

static void lower_isnan(hx_call *call) { hx_yield(call, hx_is_nan(call->b, hx_arg(call, "self"))); }
static void lower_isfinite(hx_call *call) { hx_yield(call, hx_is_finite(call->b, hx_arg(call, "self"))); }
static void lower_signbit(hx_call *call) { hx_yield(call, hx_sign_bit(call->b, hx_arg(call, "self"))); }

static void lower_isreal(hx_call *call) {
    hx_yield(call, hx_full(call->b, HX_BOOL, hx_arg(call, "self")->type.shape, 1));
}

/* The variant is the infinity's sign, or 0 for either. */
static void lower_isinf(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    hx_yield(call, hx_is(b, call->variant ? x : hx_abs(b, x), call->variant < 0 ? -INFINITY : INFINITY));
}

static hx_value *bitwise(hx_call *call, hx_dtype dtype) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg_as(call, "self", dtype), *y = hx_arg_as(call, "other", dtype);
    if (dtype != HX_BOOL) return hx_binary(b, call->variant, x, y);
    if (call->variant == HX_OP_BIT_XOR) return hx_not(b, hx_equal(b, x, y));
    return call->variant == HX_OP_BIT_AND ? hx_min(b, x, y) : hx_max(b, x, y);
}

static void lower_bitwise(hx_call *call) { hx_yield(call, bitwise(call, hx_result_dtype(call, 0))); }
static void lower_logical(hx_call *call) { hx_yield(call, bitwise(call, HX_BOOL)); }
static void lower_logical_not(hx_call *call) { hx_yield(call, hx_not(call->b, hx_arg(call, "self"))); }

static void lower_bitwise_not(hx_call *call) {
    hx_value *x = hx_arg(call, "self");
    hx_yield(call, x->type.dtype == HX_BOOL ? hx_not(call->b, x) : hx_taken_from(call->b, -1, x));
}

enum direction { LEFT, RIGHT };

/* A count that is negative or too large shifts every bit out. */
static void lower_shift(hx_call *call) {
    hx_builder *b = call->b;
    hx_dtype dtype = hx_pointwise_dtype(call);
    hx_value *x = hx_arg_as(call, "self", dtype), *count = hx_arg_as(call, "other", dtype);
    bool keeps_sign = call->variant == RIGHT && dtype != HX_U8 && dtype != HX_U16;
    int bits = 8 * (int)hx_dtype_size(dtype) - keeps_sign;
    hx_value *too_far = hx_max(b, hx_is_below(b, count, 0), hx_is_above(b, count, bits - 1));
    hx_value *factor = hx_binary(b, HX_OP_POW, hx_scalar(b, dtype, 2), hx_replace(b, count, too_far, 0));
    if (call->variant == LEFT) {
        hx_yield(call, hx_mul(b, x, hx_replace(b, factor, too_far, 0)));
        return;
    }
    hx_value *sign_only = hx_neg(b, hx_cast(b, hx_is_below(b, x, 0), dtype));
    hx_yield(call, hx_where(b, too_far, sign_only, hx_floor_divide(b, x, factor)));
}

static void lower_where(hx_call *call) {
    hx_dtype dtype = hx_result_dtype(call, 0);
    hx_value *condition = hx_arg_as(call, "condition", HX_BOOL);
    hx_yield(call, hx_where(call->b, condition, hx_arg_as(call, "self", dtype), hx_arg_as(call, "other", dtype)));
}

static void lower_masked_fill(hx_call *call) {
    hx_value *x = hx_arg(call, "self"), *mask = hx_arg_as(call, "mask", HX_BOOL);
    hx_yield(call, hx_where(call->b, mask, hx_arg_as(call, "value", x->type.dtype), x));
}

const hx_rule hx_logic_rules[] = {
    {"eq", lower_compare, EQUAL},
    {"ne not_equal", lower_compare, UNEQUAL},
    {"lt less", lower_compare, LESS},
    {"le less_equal", lower_compare, AT_MOST},
    {"gt greater", lower_compare, GREATER},
    {"ge greater_equal", lower_compare, AT_LEAST},
    {"isclose", lower_isclose},
    {"isin", lower_isin},
    {"isnan", lower_isnan},
    {"isfinite", lower_isfinite},
    {"isinf", lower_isinf},
    {"isposinf", lower_isinf, 1},
    {"isneginf", lower_isinf, -1},
    {"isreal", lower_isreal},
    {"signbit", lower_signbit},
    {"logical_and", lower_logical, HX_OP_BIT_AND},
    {"logical_or", lower_logical, HX_OP_BIT_OR},
    {"logical_xor", lower_logical, HX_OP_BIT_XOR},
    {"logical_not", lower_logical_not},
    {"bitwise_and __and__", lower_bitwise, HX_OP_BIT_AND},
    {"bitwise_or __or__", lower_bitwise, HX_OP_BIT_OR},
    {"bitwise_xor __xor__", lower_bitwise, HX_OP_BIT_XOR},
    {"bitwise_not", lower_bitwise_not},
    {"bitwise_left_shift __lshift__", lower_shift, LEFT},
    {"bitwise_right_shift __rshift__", lower_shift, RIGHT},
    {"where.self where.Scalar where.ScalarSelf where.ScalarOther", lower_where},
    {"masked_fill", lower_masked_fill},
    {0},
};
