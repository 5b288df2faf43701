/* Ops that draw from a distribution. The numbers are not PyTorch's, but their distributions are. */
#include <inttypes.h>
#include <math.h>

#include "import/aten/families.h"
#include "import/aten/search.h"
#include "import/core/draws.h"

/* A round of the gamma sampler accepts at least 95% of its candidates, so all fail less than once in 10^7. */
enum { GAMMA_ROUNDS = 6 };
/* An integer in a range is the remainder of a number with this many more bits, which makes the bias that small. */
enum { SPARE_BITS = 24 };

/* The result's shape: `size` if it is given, and otherwise the shape of `self`. */
static hx_shape read_shape(hx_call *call) {
    hx_arg_irrelevant(call, "dtype requires_grad stride"); /* the declared result reflects them */
    if (hx_has_arg(call, "self")) return hx_arg_tensor(call, "self")->shape;
    return hx_arg_shape(call, hx_has_arg(call, "shape") ? "shape" : "size");
}

/* A parameter of a distribution, as a tensor or a number. PyTorch passes no gradient to it. */
static hx_value *parameter(hx_call *call, const char *name, double fallback) {
    hx_builder *b = call->b;
    if (!hx_has_arg(call, name)) return hx_real(b, fallback);
    hx_value *x = hx_arg_as(call, name, b->real);
    return hx_will_differentiate(call) ? hx_unary(b, HX_OP_DETACH, x) : x;
}

static hx_shape broadcast_shape(hx_call *call, const hx_value *x, const hx_value *y) {
    hx_shape shape = x->type.shape;
    if (!hx_shape_broadcast(&x->type.shape, &y->type.shape, &shape)) hx_refuse(call, "its shapes do not broadcast");
    return shape;
}

/* The bits of a float's significand, or of an integer that is not negative. */
static int precision_of(hx_dtype dtype) {
    switch (dtype) {
    case HX_BOOL: return 1;
    case HX_BF16: return 8;
    case HX_F16: return 11;
    case HX_F32: return 24;
    case HX_F64: return 53;
    default: return 8 * (int)hx_dtype_size(dtype) - (dtype != HX_U8 && dtype != HX_U16);
    }
}

static void uniform(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *lowest = parameter(call, hx_has_arg(call, "low") ? "low" : "from", 0);
    hx_value *limit = parameter(call, hx_has_arg(call, "high") ? "high" : "to", 1);
    hx_value *unit = hx_draw_uniform(call, read_shape(call));
    hx_dtype dtype = hx_result_torch_dtype(call);
    if (hx_computed_dtype(dtype) != dtype) { /* rounding to 16 bits must not give 1 */
        double steps = ldexp(1, precision_of(dtype));
        unit = hx_over(b, hx_unary(b, HX_OP_FLOOR, hx_times(b, unit, steps)), steps);
    }
    hx_yield(call, hx_add(b, hx_mul(b, unit, hx_sub(b, limit, lowest)), lowest));
}

static void normal(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *mean = parameter(call, "mean", 0), *deviation = parameter(call, "std", 1);
    bool has_shape = hx_has_arg(call, "self") || hx_has_arg(call, "size") || hx_has_arg(call, "shape");
    hx_shape shape = has_shape ? read_shape(call) : broadcast_shape(call, mean, deviation);
    hx_yield(call, hx_add(b, hx_mul(b, hx_draw_normal(call, shape), deviation), mean));
}

static void log_normal(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *spread = hx_mul(b, hx_draw_normal(call, read_shape(call)), parameter(call, "std", 2));
    hx_yield(call, hx_exp(b, hx_add(b, spread, parameter(call, "mean", 1))));
}

static void exponential(hx_call *call) {
    hx_yield(call, hx_div(call->b, hx_draw_exponential(call, read_shape(call)), parameter(call, "lambd", 1)));
}

static void geometric(hx_call *call) {
    hx_builder *b = call->b;
    double rate = -log1p(-hx_arg_real(call, "p", 0.5));
    hx_value *failures = hx_unary(b, HX_OP_FLOOR, hx_over(b, hx_draw_exponential(call, read_shape(call)), rate));
    hx_yield(call, hx_plus(b, failures, 1));
}

static void cauchy(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *angle = hx_times(b, hx_plus(b, hx_draw_uniform(call, read_shape(call)), -0.5), M_PI);
    hx_value *cosine = hx_between(b, hx_unary(b, HX_OP_COS, angle), 0x1p-24, 1);
    hx_value *spread = hx_mul(b, hx_div(b, hx_unary(b, HX_OP_SIN, angle), cosine), parameter(call, "sigma", 1));
    hx_yield(call, hx_add(b, spread, parameter(call, "median", 0)));
}

enum { GIVEN_AS_P, GIVEN_AS_SELF };

static void bernoulli(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *chance = parameter(call, call->variant == GIVEN_AS_SELF ? "self" : "p", 0.5);
    hx_value *hits = hx_less(b, hx_draw_uniform(call, read_shape(call)), chance);
    /* The NPU may round a draw up to 1, and a chance of 1 must hit even then. */
    hx_yield(call, hx_is_constant(chance) ? hits : hx_max(b, hits, hx_at_most(b, hx_real(b, 1), chance)));
}

static hx_value *integers_between(hx_call *call, hx_shape shape, int64_t lowest, int64_t highest) {
    hx_builder *b = call->b;
    uint64_t count = (uint64_t)highest - (uint64_t)lowest + 1;
    if (highest < lowest) return hx_refuse(call, "its range, from %" PRId64 ", is empty", lowest);
    int bits = count == 1 ? 0 : 64 - __builtin_clzll(count - 1);
    if (bits == 64) return hx_refuse(call, "its range holds more than 2^63 numbers");
    hx_value *offsets;
    if (count & (count - 1)) {
        hx_value *large = hx_draw_bits(call, shape, HX_MIN(bits + SPARE_BITS, 63));
        offsets = hx_binary(b, HX_OP_REM, large, hx_int_scalar(b, HX_I64, (int64_t)count));
    } else {
        offsets = hx_draw_bits(call, shape, bits);
    }
    return hx_add(b, offsets, hx_int_scalar(b, HX_I64, lowest));
}

/* randint, and random_, whose range ends by default with the last integer that the dtype holds exactly. */
static void integers(hx_call *call) {
    const char *limit = hx_has_arg(call, "high") ? "high" : "to";
    hx_dtype dtype = hx_result_torch_dtype(call);
    int64_t highest = (int64_t)((1ull << precision_of(dtype)) - !hx_dtype_is_float(dtype));
    if (hx_has_arg(call, limit)) highest = HX_MAX(hx_arg_int(call, limit, 0), INT64_MIN + 1) - 1;
    int64_t lowest = hx_arg_int(call, hx_has_arg(call, "low") ? "low" : "from", 0);
    hx_yield(call, integers_between(call, read_shape(call), lowest, highest));
}

static hx_value *largest_indices(hx_builder *b, hx_value *keys, int64_t count) {
    hx_value *out[HX_MAX_RESULTS];
    hx_emit_node(b, &(hx_node_spec){HX_OP_TOPK, &keys, 1, &(hx_attr){.select = {hx_rank(keys) - 1, .k = count}}}, out);
    return out[1];
}

/* Sorts keys that are long enough to have no ties. */
static void permutation(hx_call *call) {
    int64_t count = hx_arg_int(call, "n", 0);
    hx_arg_irrelevant(call, "dtype");
    hx_yield(call, count ? largest_indices(call->b, hx_draw_bits(call, HX_SHAPE(count), 63), count)
                         : hx_iota(call->b, HX_I64, 0));
}

/* Fails the run, as PyTorch raises, unless each row has no negative weight and has a positive one. */
static void check_weights(hx_builder *b, hx_value *weights) {
    hx_value *least = hx_reduce(b, HX_OP_AMIN, weights, hx_all_axes(weights));
    hx_value *least_peak = hx_reduce(b, HX_OP_AMIN, hx_along(b, HX_OP_AMAX, weights, -1), hx_all_axes(weights));
    hx_constraint outer = b->constraint;
    b->constraint = (hx_constraint){HX_HOST_OP};
    hx_assert(b, hx_min(b, hx_at_most(b, hx_real(b, 0), least), hx_is_above(b, least_peak, 0)),
              "multinomial got a weight that is negative or NaN, or a row of zeros");
    b->constraint = outer;
}

/* Samples without replacement: each category arrives after an exponential time with its weight as the rate, and the
 * first to arrive win. The square roots keep the keys within float16's range. */
static hx_value *first_arrivals(hx_call *call, hx_value *weights, int64_t count) {
    hx_builder *b = call->b;
    hx_value *luck = hx_unary(b, HX_OP_RSQRT, hx_draw_exponential(call, weights->type.shape));
    hx_value *keys = hx_mul(b, hx_sqrt(b, weights), luck);
    return count == 1 ? hx_arg_extreme(b, keys, hx_rank(keys) - 1, false) : largest_indices(b, keys, count);
}

/* Samples with replacement, by a search in the running totals. */
static hx_value *search_totals(hx_call *call, hx_value *weights, int64_t count) {
    hx_builder *b = call->b;
    int64_t categories = hx_dim(weights, -1);
    hx_value *totals = hx_along(b, HX_OP_CUMSUM, hx_raise_rank(b, weights, 2), 1);
    hx_value *units = hx_draw_uniform(call, HX_SHAPE(hx_dim(totals, 0), count));
    hx_value *points = hx_mul(b, units, hx_slice(b, totals, 1, categories - 1, 1, 1));
    hx_value *found = hx_reshape(b, hx_search_rows(b, totals, points, categories, true), units->type.shape);
    /* Rounding may put a point at the total, which belongs to the last category that has any weight. */
    hx_value *last = hx_cast(b, hx_arg_extreme(b, totals, 1, false), found->type.dtype);
    found = hx_min(b, found, last);
    return hx_rank(weights) == 1 ? hx_flatten(b, found) : found;
}

static void multinomial(hx_call *call) {
    hx_value *weights = parameter(call, "self", 1);
    int64_t count = hx_arg_int(call, "num_samples", 1);
    bool replaces = hx_arg_bool(call, "replacement", false) && count > 1;
    if (!hx_needs_rank(call, weights, 1, 2)) return;
    check_weights(call->b, weights);
    hx_yield(call, (replaces ? search_totals : first_arrivals)(call, weights, count));
}

/* The logarithm of a gamma variate, by Marsaglia and Tsang's method for the shape `alpha` + 1 and a scaling down. */
static hx_value *draw_log_gamma(hx_call *call, hx_value *alpha) {
    hx_builder *b = call->b;
    hx_shape shape = alpha->type.shape;
    hx_value *d = hx_plus(b, alpha, 2.0 / 3), *c = hx_unary(b, HX_OP_RSQRT, hx_times(b, d, 9));
    hx_value *chosen = hx_real(b, 0);
    for (int round = 0; round < GAMMA_ROUNDS; round++) {
        hx_value *z = hx_draw_normal(call, shape);
        hx_value *step = hx_between(b, hx_mul(b, c, z), -1 + 0x1p-10, INFINITY); /* so low a candidate never passes */
        hx_value *log_v = hx_times(b, hx_log1p(b, step), 3);
        hx_value *gap = hx_sub(b, hx_unary(b, HX_OP_EXPM1, log_v), log_v);
        hx_value *cost = hx_sub(b, hx_mul(b, d, gap), hx_times(b, hx_square(b, z), 0.5));
        chosen = hx_where(b, hx_less(b, cost, hx_draw_exponential(call, shape)), log_v, chosen);
    }
    return hx_sub(b, hx_add(b, hx_ln(b, d), chosen), hx_div(b, hx_draw_exponential(call, shape), alpha));
}

enum { GAMMA, DIRICHLET };

static void gamma_or_dirichlet(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *alpha = hx_real_self(call);
    HX_REFUSE_IF(call, hx_will_differentiate(call) && !hx_is_constant(alpha),
                 "it cannot be trained through. Draw with a fixed concentration, or pass the draw in as an input");
    hx_value *logs = draw_log_gamma(call, alpha);
    /* As in PyTorch, a result is never exactly 0, nor a share exactly 1. */
    hx_yield(call, call->variant == GAMMA ? hx_between(b, hx_exp(b, logs), 0x1p-126, INFINITY)
                                          : hx_between(b, hx_along(b, HX_OP_SOFTMAX, logs, -1), 0x1p-126, 1 - 0x1p-24));
}

const hx_rule hx_random_rules[] = {
    {"rand rand_like uniform prims::uniform", uniform},
    {"randn randn_like normal normal_functional prims::normal", normal},
    {"log_normal", log_normal},
    {"exponential", exponential},
    {"geometric", geometric},
    {"cauchy", cauchy},
    {"bernoulli", bernoulli, GIVEN_AS_P},
    {"bernoulli.default bernoulli.out", bernoulli, GIVEN_AS_SELF},
    {"randint randint_like random", integers},
    {"randperm", permutation},
    {"multinomial", multinomial},
    {"_standard_gamma", gamma_or_dirichlet, GAMMA},
    {"_sample_dirichlet", gamma_or_dirichlet, DIRICHLET},
    {0},
};
