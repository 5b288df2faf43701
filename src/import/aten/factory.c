/* Ops that create a tensor, or overwrite all of its elements. */
#include <math.h>

#include "import/aten/families.h"

static hx_dtype read_dtype(hx_call *call) { return hx_arg_dtype(call, "dtype", hx_result_dtype(call, 0)); }

/* The result's shape: `size` if it is given, and otherwise the shape of `self`, as for zeros_like. */
static hx_shape read_shape(hx_call *call) {
    hx_shape like = hx_has_arg(call, "self") ? hx_arg_tensor(call, "self")->shape : HX_SCALAR_SHAPE;
    return hx_has_arg(call, "size") ? hx_arg_shape(call, "size") : like;
}

/* Rounds a constant to the result's dtype, if that has 16 bits. In bfloat16, arange(1000) ends with 1000. */
static hx_value *rounded(hx_call *call, hx_value *x) {
    hx_dtype dtype = hx_result_torch_dtype(call);
    bool rounds = hx_is_constant(x) && x->type.dtype == HX_F32 && hx_computed_dtype(dtype) != dtype;
    return rounds ? hx_cast(call->b, hx_cast(call->b, x, dtype), HX_F32) : x;
}

static void constant(hx_call *call) {
    hx_arg_irrelevant(call, "stride physical_layout"); /* `empty_*` ops have these; the declared strides suffice */
    hx_yield(call, hx_full(call->b, read_dtype(call), read_shape(call), call->variant));
}

static void full(hx_call *call) {
    const char *name = hx_has_arg(call, "s") ? "s" : hx_has_arg(call, "value") ? "value" : "fill_value";
    hx_yield(call, hx_expand(call->b, rounded(call, hx_arg_as(call, name, read_dtype(call))), read_shape(call)));
}

/* A copy from another dtype is a cast, so it rounds to a 16-bit float as `to` does. */
static void copy(hx_call *call) {
    hx_dtype dtype = hx_result_torch_dtype(call);
    bool converts = hx_arg_torch_dtype(call, "src") != dtype && hx_computed_dtype(dtype) != dtype;
    hx_value *source = converts ? hx_arg_rounded(call, "src", dtype) : hx_arg(call, "src");
    hx_shape shape = read_shape(call);
    while (hx_rank(source) > shape.rank) source = hx_squeeze(call->b, source, 0);
    hx_yield(call, hx_expand(call->b, hx_cast(call->b, source, hx_result_dtype(call, 0)), shape));
}

static void fill_diagonal(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self"), *value = hx_arg_as(call, "fill_value", x->type.dtype);
    int64_t step = 0, count = hx_count(x);
    for (int axis = 0; axis < hx_rank(x); axis++) step += hx_shape_span(&x->type.shape, axis + 1, hx_rank(x));
    int64_t length = step ? hx_ceil_div(count, step) : 0;
    if (!hx_arg_bool(call, "wrap", false) && hx_rank(x) == 2) length = HX_MIN(hx_dim(x, 0), hx_dim(x, 1));
    hx_value *positions = hx_iota(b, HX_I64, count);
    hx_value *in_step = hx_not(b, hx_binary(b, HX_OP_REM, positions, hx_int_scalar(b, HX_I64, HX_MAX(step, 1))));
    hx_value *in_range = hx_less(b, positions, hx_int_scalar(b, HX_I64, length * step));
    hx_yield(call, hx_where(b, hx_reshape(b, hx_min(b, in_step, in_range), x->type.shape), value, x));
}

static void arange(hx_call *call) {
    hx_builder *b = call->b;
    hx_dtype dtype = read_dtype(call);
    hx_number start = hx_arg_number(call, "start", hx_int_number(0)),
              end = hx_arg_number(call, "end", hx_int_number(0));
    hx_number step = hx_arg_number(call, "step", hx_int_number(1));
    int64_t length = 0;
    if (!hx_result_size(call, 0, 0, &length)) {
        double steps = ceil((end.real - start.real) / step.real);
        if (start.value || end.value || step.value || !(fabs(steps) <= (double)HX_MAX_ELEMENTS))
            hx_refuse(call, HX_DATA_DEPENDENT_SHAPE);
        else
            length = (int64_t)steps;
    }
    if (!hx_dtype_is_float(dtype) || start.value || step.value) {
        hx_value *offsets = hx_mul(b, hx_iota(b, dtype, length), hx_number_value(b, step, dtype));
        hx_yield(call, hx_add(b, offsets, hx_number_value(b, start, dtype)));
        return;
    }
    void *data = NULL;
    hx_value *result = hx_new_constant(b, (hx_type){dtype, HX_SHAPE(length)}, &data);
    for (int64_t i = 0; data && i < length; i++)
        hx_store_real(dtype, data, (size_t)i, start.real + (double)i * step.real);
    hx_yield(call, rounded(call, result));
}

enum { EVENLY, AS_POWERS };

static hx_value *known_points(hx_builder *b, double start, double end, int64_t count, const double *base,
                              hx_dtype dtype) {
    if (!hx_dtype_is_float(dtype)) {
        start = trunc(start);
        end = trunc(end);
    }
    void *data = NULL;
    hx_value *points = hx_new_constant(b, (hx_type){dtype, HX_SHAPE(count)}, &data);
    double step = count > 1 ? (end - start) / (double)(count - 1) : 0;
    for (int64_t i = 0; data && i < count; i++) {
        /* Counting from the nearer end makes both ends exact. */
        double point = i < count / 2 || count == 1 ? start + step * (double)i : end - step * (double)(count - 1 - i);
        hx_store_real(dtype, data, (size_t)i, base ? pow(*base, point) : point);
    }
    return points;
}

static void linspace(hx_call *call) {
    hx_builder *b = call->b;
    hx_dtype dtype = read_dtype(call);
    hx_number start = hx_arg_number(call, "start", hx_int_number(0)),
              end = hx_arg_number(call, "end", hx_int_number(0));
    const double *base = call->variant == AS_POWERS ? &(double){hx_arg_real(call, "base", 10)} : NULL;
    int64_t count = hx_arg_int(call, "steps", 0);
    if (!start.value && !end.value) {
        hx_yield(call, rounded(call, known_points(b, start.real, end.real, count, base, dtype)));
        return;
    }
    if (!hx_dtype_is_float(dtype)) hx_refuse(call, "an integer result needs ends that are known when compiling");
    hx_value *from_start = hx_mul(b, hx_number_value(b, start, b->real), known_points(b, 1, 0, count, NULL, b->real));
    hx_value *points =
        hx_add(b, from_start, hx_mul(b, hx_number_value(b, end, b->real), known_points(b, 0, 1, count, NULL, b->real)));
    hx_yield(call, base ? hx_binary(b, HX_OP_POW, hx_real(b, *base), points) : points);
}

static void eye(hx_call *call) {
    hx_builder *b = call->b;
    int64_t rows = hx_arg_int(call, "n", 0), columns = hx_arg_int(call, "m", rows);
    hx_value *diagonal = hx_equal(b, hx_unsqueeze(b, hx_iota(b, HX_I64, rows), 1), hx_iota(b, HX_I64, columns));
    hx_yield(call, hx_cast(b, diagonal, read_dtype(call)));
}

enum { HANN, HAMMING, BLACKMAN, BARTLETT, KAISER };

/* The modified Bessel function of the first kind, by its series. */
static double bessel_i0(double x) {
    double sum = 1, term = 1;
    for (int k = 1; term > 1e-17 * sum; k++) sum += term *= x * x / (4.0 * k * k);
    return sum;
}

/* The window's value at `place`, which runs from -1 at its start to 1 at its end. */
static double window_height(int kind, double place, double alpha, double beta) {
    if (kind == BARTLETT) return 1 - fabs(place);
    if (kind == KAISER) return bessel_i0(beta * sqrt(fmax(1 - place * place, 0))) / bessel_i0(beta);
    return alpha + beta * cos(M_PI * place) + (kind == BLACKMAN ? 0.08 * cos(2 * M_PI * place) : 0);
}

static void window(hx_call *call) {
    static const double defaults[][2] = {
        [HANN] = {0.5, 0.5}, [HAMMING] = {0.54, 0.46}, [BLACKMAN] = {0.42, 0.5}, [KAISER] = {0, 12}};
    double alpha = hx_arg_real(call, "alpha", defaults[call->variant][0]);
    double beta = hx_arg_real(call, "beta", defaults[call->variant][1]);
    int64_t length = hx_arg_int(call, "window_length", 0);
    double period = (double)length - !hx_arg_bool(call, "periodic", true);
    hx_dtype dtype = read_dtype(call);
    void *data = NULL;
    hx_value *result = hx_new_constant(call->b, (hx_type){dtype, HX_SHAPE(length)}, &data);
    for (int64_t i = 0; data && i < length; i++)
        hx_store_real(dtype, data, (size_t)i,
                      length == 1 ? 1 : window_height(call->variant, 2 * (double)i / period - 1, alpha, beta));
    hx_yield(call, rounded(call, result));
}

const hx_rule hx_factory_rules[] = {
    {"zeros zeros_like new_zeros zero empty empty_like empty_strided empty_permuted new_empty new_empty_strided",
     constant, 0},
    {"ones ones_like new_ones", constant, 1},
    {"full full_like new_full fill scalar_tensor", full},
    {"copy", copy},
    {"fill_diagonal", fill_diagonal},
    {"arange", arange},
    {"linspace", linspace, EVENLY},
    {"logspace", linspace, AS_POWERS},
    {"eye", eye},
    {"hann_window", window, HANN},
    {"hamming_window", window, HAMMING},
    {"blackman_window", window, BLACKMAN},
    {"bartlett_window", window, BARTLETT},
    {"kaiser_window", window, KAISER},
    {0},
};
