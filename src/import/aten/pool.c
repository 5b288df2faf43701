/* Max and average pooling, fixed and adaptive. The variant is the number of spatial axes. */
#include <string.h>

#include "import/aten/banded.h"
#include "import/aten/families.h"
#include "import/aten/spatial.h"
#include "ir/wide.h"

/* Reads a pool's window, expressing `ceil_mode` as extra padding at the end. `x` is channels-last. */
static hx_window read_window(hx_call *call, hx_spatial spatial, const hx_value *x) {
    hx_window window = {0};
    hx_arg_window(call, "kernel_size", spatial, 1, window.kernel);
    hx_arg_window(call, "stride", spatial, 1, window.stride);
    if (hx_arg_ints(call, "stride").count == 0) memcpy(window.stride, window.kernel, sizeof window.stride);
    hx_arg_padding(call, spatial, &window);
    hx_arg_window(call, "dilation", spatial, 1, window.dilation);
    bool rounds_up = hx_arg_bool(call, "ceil_mode", false);
    for (int axis = 0; hx_ok(call) && axis < hx_rank(x) - 2; axis++) {
        int64_t stride = window.stride[axis], pad = window.pad_before[axis], size = hx_dim(x, axis + 1), reach;
        int64_t after = window.pad_after[axis];
        if (!rounds_up || stride < 1 || __builtin_mul_overflow(window.dilation[axis], window.kernel[axis] - 1, &reach))
            continue;
        int64_t last_start = hx_ceil_div(size + pad + after - reach - 1, stride) * stride;
        /* The last window must start inside the input or its leading padding. */
        if (last_start < size + pad) window.pad_after[axis] = HX_MAX(after, last_start + reach + 1 - size - pad);
    }
    return window;
}

/* Reads `self`. Small integers are pooled as float32, which holds them exactly and has a kernel on every back end. */
static hx_value *pooled_self(hx_call *call) {
    hx_dtype dtype = hx_result_dtype(call, 0);
    return hx_arg_as(call, "self", hx_dtype_size(dtype) < sizeof(float) ? HX_F32 : dtype);
}

static void yield_max_pool(hx_call *call, hx_spatial spatial, hx_value *x, hx_window window) {
    hx_value *out[HX_MAX_RESULTS];
    window.with_indices = hx_result_is_needed(call, 1);
    int count = hx_emit_window(call->b, &(hx_node_spec){HX_OP_MAX_POOL, &x, 1, &(hx_attr){.window = window}}, out);
    for (int i = 0; i < count; i++) hx_yield(call, hx_from_channels_last(call->b, spatial, out[i]));
}

static void max_pool(hx_call *call) {
    hx_value *self = pooled_self(call);
    hx_spatial spatial = hx_spatial_of(call, self, call->variant);
    hx_value *x = hx_to_channels_last(call->b, spatial, self);
    yield_max_pool(call, spatial, x, read_window(call, spatial, x));
}

static hx_value *average(hx_builder *b, hx_value *x, hx_window window) {
    hx_value *out[HX_MAX_RESULTS];
    hx_emit_window(b, &(hx_node_spec){HX_OP_AVG_POOL, &x, 1, &(hx_attr){.window = window}}, out);
    return out[0];
}

static void average_pool(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *self = pooled_self(call);
    hx_spatial spatial = hx_spatial_of(call, self, call->variant);
    hx_value *x = hx_to_channels_last(b, spatial, self);
    hx_window window = read_window(call, spatial, x), given = {0};
    hx_arg_padding(call, spatial, &given);
    bool counts_padding = hx_arg_bool(call, "count_include_pad", true), is_padded = false, overhangs = false;
    double divisor = hx_arg_real(call, "divisor_override", 0), area = 1;
    for (int axis = 0; axis < spatial.first + spatial.count; axis++) {
        is_padded |= given.pad_before[axis] > 0 || given.pad_after[axis] > 0;
        overhangs |= window.pad_after[axis] > given.pad_after[axis];
        area *= (double)window.kernel[axis];
    }
    window.counts_padding = divisor != 0 || (counts_padding && is_padded && !overhangs);
    /* The divisor must count explicit padding but not that added by ceil mode, so pad the input explicitly. */
    for (int axis = 0; counts_padding && !window.counts_padding && axis < spatial.first + spatial.count; axis++) {
        x = hx_pad(b, x, axis + 1, given.pad_before[axis], given.pad_after[axis], 0);
        window.pad_after[axis] -= given.pad_after[axis];
        window.pad_before[axis] = 0;
    }
    if (divisor == 0)
        x = average(b, x, window);
    else if (hx_dtype_is_float(x->type.dtype))
        x = hx_mul_number(b, average(b, x, window), area / divisor);
    else /* for integers, multiply first so that only the final division truncates */
        x = hx_binary_number(b, HX_OP_DIV, average(b, hx_mul_number(b, x, area), window), divisor);
    hx_yield(call, hx_from_channels_last(b, spatial, x));
}

typedef struct adaptive {
    hx_spatial spatial;
    hx_value *x; /* channels-last */
    int64_t sizes[HX_MAX_SPATIAL];
    bool is_even; /* all windows are alike, and `window` describes them */
    hx_window window;
} adaptive;

static adaptive read_adaptive(hx_call *call) {
    hx_value *self = pooled_self(call);
    adaptive pool = {hx_spatial_of(call, self, call->variant), .is_even = true};
    pool.x = hx_to_channels_last(call->b, pool.spatial, self);
    hx_arg_window(call, "output_size", pool.spatial, 1, pool.sizes);
    for (int axis = 0; hx_ok(call) && axis < hx_rank(pool.x) - 2; axis++) {
        int64_t size = hx_dim(pool.x, axis + 1);
        if (pool.sizes[axis] < 0 || pool.sizes[axis] > INT32_MAX || size < 1 || size > INT32_MAX)
            hx_refuse(call, "its sizes are out of range");
        pool.is_even &= pool.sizes[axis] > 0 && size % pool.sizes[axis] == 0;
        pool.window.kernel[axis] = pool.window.stride[axis] = size / HX_MAX(pool.sizes[axis], 1);
        pool.window.dilation[axis] = 1;
    }
    return pool;
}

static int64_t window_start(int64_t index, int64_t in, int64_t out) { return index * in / out; }
static int64_t window_end(int64_t index, int64_t in, int64_t out) { return hx_ceil_div((index + 1) * in, out); }

static int64_t band_start(const hx_band *band, int64_t row) { return window_start(row, band->columns, band->rows); }

static double band_weight(const hx_band *band, int64_t row, int64_t column) {
    return column < window_end(row, band->columns, band->rows);
}

static int64_t widest_window(int64_t in, int64_t out) { return out > 0 ? hx_ceil_div(in, out) + (in % out != 0) : 1; }

/* Adaptive average pooling of one axis to `out` elements, where the windows may differ in width. */
static hx_value *average_along(hx_call *call, hx_value *x, int axis, int64_t out) {
    int64_t in = hx_dim(x, axis);
    if (in == out) return x;
    return hx_apply_band(call, &(hx_band){out, in, widest_window(in, out), band_start, band_weight}, x, axis);
}

static void adaptive_average_pool(hx_call *call) {
    hx_builder *b = call->b;
    adaptive pool = read_adaptive(call);
    hx_value *x = pool.x;
    int count = hx_rank(x) - 2;
    bool is_global = true, is_identity = true;
    for (int axis = 0; axis < count; axis++) {
        is_global &= pool.sizes[axis] == 1;
        is_identity &= pool.sizes[axis] == hx_dim(x, axis + 1);
    }
    if (!hx_ok(call)) return;
    if (is_global)
        x = hx_reduce(b, HX_OP_MEAN, x, ((1 << count) - 1) << 1);
    else if (pool.is_even && !is_identity)
        x = average(b, x, pool.window);
    else
        for (int axis = 0; axis < count; axis++) x = average_along(call, x, axis + 1, pool.sizes[axis]);
    hx_yield(call, hx_from_channels_last(b, pool.spatial, x));
}

/* A table [out, widest] of the positions in each window along one axis. A narrower window repeats its last position. */
static hx_value *window_positions(hx_builder *b, int64_t in, int64_t out) {
    int64_t widest = widest_window(in, out);
    void *data = NULL;
    hx_value *positions = hx_new_constant(b, (hx_type){HX_I64, HX_SHAPE(out, widest)}, &data);
    for (int64_t i = 0; data && i < out * widest; i++)
        ((int64_t *)data)[i] =
            HX_MIN(window_start(i / widest, in, out) + i % widest, window_end(i / widest, in, out) - 1);
    return positions;
}

static void adaptive_max_pool(hx_call *call) {
    hx_builder *b = call->b;
    adaptive pool = read_adaptive(call);
    if (!hx_ok(call) || pool.is_even) {
        yield_max_pool(call, pool.spatial, pool.x, pool.window);
        return;
    }
    /* Build a table [windows, elements of a window] of flat spatial positions. */
    hx_value *table = hx_full(b, HX_I64, HX_SHAPE(1, 1), 0);
    hx_shape shape = pool.x->type.shape;
    for (int axis = 1; axis < shape.rank - 1; axis++) {
        hx_value *outer = hx_mul(b, table, hx_int_scalar(b, HX_I64, shape.dims[axis]));
        hx_value *inner = window_positions(b, shape.dims[axis], pool.sizes[axis - 1]);
        table = hx_add(b, hx_unsqueeze(b, hx_unsqueeze(b, outer, 1), 3), hx_unsqueeze(b, inner, 1));
        if (!hx_ok(call)) return;
        table =
            hx_reshape(b, table, HX_SHAPE(hx_dim(table, 0) * hx_dim(table, 1), hx_dim(table, 2) * hx_dim(table, 3)));
        shape.dims[axis] = pool.sizes[axis - 1];
    }
    int64_t area = hx_shape_span(&pool.x->type.shape, 1, shape.rank - 1);
    hx_value *windows =
        hx_gather(b, hx_reshape(b, pool.x, HX_SHAPE(shape.dims[0], area, hx_dim(pool.x, -1))), table, 1);
    hx_value *places = hx_expand(b, hx_unsqueeze(b, table, 2), windows->type.shape);
    hx_value *indices = hx_gather_elements(b, places, hx_along(b, HX_OP_ARGMAX, windows, 2), 2);
    hx_yield(call, hx_from_channels_last(b, pool.spatial,
                                         hx_reshape(b, hx_first_extreme(call, HX_OP_AMAX, windows, 2), shape)));
    hx_yield(call, hx_from_channels_last(b, pool.spatial, hx_reshape(b, indices, shape)));
}

const hx_rule hx_pool_rules[] = {
    {"max_pool1d max_pool1d_with_indices", max_pool, 1},
    {"max_pool2d max_pool2d_with_indices", max_pool, 2},
    {"max_pool3d max_pool3d_with_indices", max_pool, 3},
    {"avg_pool1d", average_pool, 1},
    {"avg_pool2d", average_pool, 2},
    {"avg_pool3d", average_pool, 3},
    {"adaptive_avg_pool1d", adaptive_average_pool, 1},
    {"adaptive_avg_pool2d _adaptive_avg_pool2d", adaptive_average_pool, 2},
    {"adaptive_avg_pool3d _adaptive_avg_pool3d", adaptive_average_pool, 3},
    {"adaptive_max_pool1d", adaptive_max_pool, 1},
    {"adaptive_max_pool2d", adaptive_max_pool, 2},
    {"adaptive_max_pool3d", adaptive_max_pool, 3},
    {0},
};
