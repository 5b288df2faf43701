/* Python numbers in the graph: sizes, `.item()`, and arithmetic on them. Once shapes are fixed, nearly all of them are
 * known, and are computed here. A number that depends on the data becomes a scalar in the IR. Either way, a float is
 * computed in float64, as in Python: int(90 * 0.7) is 62 there, and 63 in float32. */
#include <math.h>

#include "import/aten/families.h"
#include "import/core/importer.h"

enum { SIZE, STRIDE, ELEMENT_COUNT, OFFSET };

static void measure(hx_call *call) {
    const hx_tensor *self = hx_arg_tensor(call, "self");
    int64_t answer = call->variant == OFFSET ? self->layout.offset : hx_shape_count(&self->shape);
    if (call->variant == SIZE || call->variant == STRIDE)
        answer = (call->variant == SIZE ? self->shape.dims
                                        : self->layout.strides)[hx_arg_axis(call, "dim", self->shape.rank, 0)];
    if (answer < 0) hx_refuse(call, "its result depends on the data");
    hx_yield_number(call, hx_int_number(answer));
}

static void item(hx_call *call) { hx_yield_number(call, hx_number_of(call->b, hx_arg(call, "self"))); }

/* Reads the first argument, whose name differs between Python's functions. */
static hx_number read_number(hx_call *call) {
    return hx_arg_number(call, hx_has_arg(call, "a") ? "a" : hx_has_arg(call, "x") ? "x" : "number", hx_int_number(0));
}

static void yield_known(hx_call *call, hx_dtype dtype, double result) {
    if (dtype != HX_F64 && !(fabs(result) <= 0x1p53))
        hx_refuse(call, "its result is not an integer of up to 53 bits");
    else
        hx_yield_number(call, (hx_number){dtype, dtype == HX_F64 ? 0 : (int64_t)result, result});
}

static hx_value *compute(hx_builder *b, hx_sym_operator which, hx_value *x, hx_value *y) {
    static const hx_op ops[HX_SYM_OPERATOR_COUNT] = {
        [HX_SYM_EQUAL] = HX_OP_EQ,   [HX_SYM_AT_MOST] = HX_OP_LE,   [HX_SYM_LESS] = HX_OP_LT,
        [HX_SYM_ADD] = HX_OP_ADD,    [HX_SYM_SUBTRACT] = HX_OP_SUB, [HX_SYM_MULTIPLY] = HX_OP_MUL,
        [HX_SYM_DIVIDE] = HX_OP_DIV, [HX_SYM_MINIMUM] = HX_OP_MIN,  [HX_SYM_MAXIMUM] = HX_OP_MAX,
        [HX_SYM_AND] = HX_OP_MIN,    [HX_SYM_OR] = HX_OP_MAX};
    double exponent;
    switch (which) {
    case HX_SYM_UNEQUAL: return hx_not(b, hx_equal(b, x, y));
    case HX_SYM_AT_LEAST: return hx_at_most(b, y, x);
    case HX_SYM_GREATER: return hx_less(b, y, x);
    case HX_SYM_MODULO: return hx_floor_remainder(b, x, y);
    case HX_SYM_FLOOR_DIVIDE: return hx_floor_divide(b, x, y);
    case HX_SYM_POWER: return hx_as_scalar(y, &exponent) ? hx_power(b, x, exponent) : hx_binary(b, HX_OP_POW, x, y);
    default: return hx_binary(b, ops[which], x, y);
    }
}

/* Whether a number comes from float32 data, or is a constant within float32's range. */
static bool fits_float32(hx_number x) {
    if (x.value) return x.in_float32 || x.value->type.dtype == HX_F32;
    return fpclassify((float)x.real) == fpclassify(x.real);
}

/* Yields a number that depends on the data. `dtype` is the one to compute it in. */
static void yield_computed(hx_call *call, hx_sym_operator which, hx_number x, hx_number y, hx_dtype dtype) {
    hx_builder *b = call->b;
    hx_number result = hx_number_of(b, compute(b, which, hx_number_value(b, x, dtype), hx_number_value(b, y, dtype)));
    bool may_narrow = call->state->importer->settings.reduced_precision && result.dtype == HX_F64;
    if (may_narrow && fits_float32(x) && fits_float32(y))
        result.in_float32 = compute(b, which, hx_number_value(b, x, HX_F32), hx_number_value(b, y, HX_F32));
    hx_yield_number(call, result);
}

/* The variant is the hx_sym_operator. */
static void binary(hx_call *call) {
    hx_builder *b = call->b;
    hx_sym_operator which = (hx_sym_operator)call->variant;
    hx_number x = read_number(call), y = hx_arg_number(call, "b", hx_int_number(0));
    bool is_real = x.dtype == HX_F64 || y.dtype == HX_F64 || which == HX_SYM_DIVIDE;
    bool is_logical = which == HX_SYM_AND || which == HX_SYM_OR;
    if (is_logical && (x.dtype != HX_BOOL || y.dtype != HX_BOOL)) {
        hx_op op = which == HX_SYM_AND ? HX_OP_BIT_AND : HX_OP_BIT_OR;
        hx_yield(call, hx_binary(b, op, hx_number_value(b, x, HX_I64), hx_number_value(b, y, HX_I64)));
    } else if (x.value || y.value) {
        yield_computed(call, which, x, y, is_logical ? HX_BOOL : is_real ? HX_F64 : HX_I64);
    } else {
        yield_known(call,
                    which <= HX_SYM_GREATER ? HX_BOOL
                    : is_real               ? HX_F64
                                            : HX_I64,
                    hx_sym_apply(which, x.real, y.real));
    }
}

static void shift(hx_call *call) {
    int64_t bits = hx_arg_int(call, "b", 0);
    yield_known(call, HX_I64, floor(hx_arg_real(call, "a", 0) * exp2((double)bits * call->variant)));
}

/* Unary plus and minus. The variant is 1 or -1. */
static void sign(hx_call *call) {
    hx_number x = read_number(call);
    hx_dtype dtype = x.dtype == HX_F64 ? HX_F64 : HX_I64;
    if (x.value)
        yield_computed(call, HX_SYM_MULTIPLY, x, hx_int_number(call->variant), dtype);
    else
        yield_known(call, dtype, x.real * call->variant);
}

/* float(x) and int(x). The variant is the dtype to convert to. */
static void convert(hx_call *call) {
    hx_number x = read_number(call);
    hx_dtype dtype = (hx_dtype)call->variant;
    if (x.dtype == dtype)
        hx_yield_number(call, x);
    else if (x.value)
        hx_yield(call, hx_cast(call->b, x.value, dtype));
    else
        yield_known(call, dtype, dtype == HX_F64 ? x.real : trunc(x.real));
}

static void negate_truth(hx_call *call) {
    hx_number x = read_number(call);
    if (x.value)
        hx_yield(call, hx_not(call->b, x.value));
    else
        yield_known(call, HX_BOOL, x.real == 0);
}

static void square_root(hx_call *call) {
    hx_number x = read_number(call);
    if (x.value)
        yield_computed(call, HX_SYM_POWER, x, hx_real_number(0.5), HX_F64);
    else
        yield_known(call, HX_F64, sqrt(x.real));
}

/* The variant is 1 to round down, and -1 to round up. */
static void round_toward(hx_call *call) {
    hx_builder *b = call->b;
    hx_number x = read_number(call);
    if (!x.value) {
        yield_known(call, HX_I64, floor(x.real * call->variant) * call->variant);
        return;
    }
    hx_value *floored = hx_unary(b, HX_OP_FLOOR, hx_mul_number(b, hx_number_value(b, x, HX_F64), call->variant));
    hx_yield(call, hx_cast(b, hx_mul_number(b, floored, call->variant), HX_I64));
}

static void choose(hx_call *call) {
    hx_builder *b = call->b;
    hx_number none = hx_int_number(0), truth = hx_arg_number(call, "b", none);
    hx_number if_true = hx_arg_number(call, "t", none), if_false = hx_arg_number(call, "f", none);
    hx_dtype dtype = if_true.dtype;
    if (truth.value)
        hx_yield(call,
                 hx_where(b, truth.value, hx_number_value(b, if_true, dtype), hx_number_value(b, if_false, dtype)));
    else
        hx_yield_number(call, truth.integer ? if_true : if_false);
}

const hx_rule hx_symbolic_rules[] = {
    {"sym_size.int", measure, SIZE},
    {"sym_stride.int", measure, STRIDE},
    {"sym_numel", measure, ELEMENT_COUNT},
    {"sym_storage_offset", measure, OFFSET},
    {"item _local_scalar_dense", item},
    {"_operator::or_", binary, HX_SYM_OR},
    {"_operator::and_", binary, HX_SYM_AND},
    {"_operator::eq", binary, HX_SYM_EQUAL},
    {"_operator::ne", binary, HX_SYM_UNEQUAL},
    {"_operator::le", binary, HX_SYM_AT_MOST},
    {"_operator::ge", binary, HX_SYM_AT_LEAST},
    {"_operator::lt", binary, HX_SYM_LESS},
    {"_operator::gt", binary, HX_SYM_GREATER},
    {"_operator::add", binary, HX_SYM_ADD},
    {"_operator::sub", binary, HX_SYM_SUBTRACT},
    {"_operator::pow", binary, HX_SYM_POWER},
    {"_operator::mul", binary, HX_SYM_MULTIPLY},
    {"_operator::floordiv", binary, HX_SYM_FLOOR_DIVIDE},
    {"_operator::truediv", binary, HX_SYM_DIVIDE},
    {"_operator::mod", binary, HX_SYM_MODULO},
    {"torch::sym_min", binary, HX_SYM_MINIMUM},
    {"torch::sym_max", binary, HX_SYM_MAXIMUM},
    {"_operator::lshift", shift, 1},
    {"_operator::rshift", shift, -1},
    {"_operator::pos", sign, 1},
    {"_operator::neg", sign, -1},
    {"torch::sym_float", convert, HX_F64},
    {"torch::sym_int math::trunc", convert, HX_I64},
    {"math::floor", round_toward, 1},
    {"math::ceil", round_toward, -1},
    {"torch::sym_not", negate_truth},
    {"torch::sym_sqrt torch::_sym_sqrt", square_root},
    {"torch::sym_ite", choose},
    {0},
};
