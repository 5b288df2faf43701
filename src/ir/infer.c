#include "ir/infer.h"

#include <math.h>
#include <string.h>

/* A shape rule fills in `result`, which starts as the first operand's unquantized type, and returns NULL. On failure it
 * returns the unmet need, such as "float32 operands". */
typedef struct rule {
    hx_op op;
    hx_value *const *in;
    int count;
    hx_attr *attr;
    hx_type *result;
    hx_inferred *all;
} rule;

#define NEED(condition, what)          \
    do {                               \
        if (!(condition)) return what; \
    } while (0)

#define ALSO(check)                   \
    do {                              \
        const char *unmet_ = (check); \
        if (unmet_) return unmet_;    \
    } while (0)

/* Bounds strides, dilations and pads of windows, so that their products with lengths cannot overflow. */
#define LARGEST_WINDOW_STEP ((int64_t)1 << 20)
/* Bounds the size of an FFT's twiddle tables. */
#define LONGEST_FFT ((int64_t)1 << 26)

#define ZERO_FROM(array, first) memset((array) + (first), 0, sizeof(array) - (size_t)(first) * sizeof((array)[0]))

static hx_dtype dtype_of(const rule *r, int index) { return hx_real_dtype(&r->in[index]->type); }
static const hx_shape *shape_of(const rule *r, int index) { return &r->in[index]->type.shape; }
static bool within(int64_t value, int64_t lowest, int64_t highest) { return value >= lowest && value <= highest; }
static bool is_integer(hx_dtype dtype) { return dtype > HX_BOOL; }
static bool is_real(hx_dtype dtype) { return dtype == HX_F32 || dtype == HX_F64; }
static bool is_number(hx_dtype dtype) { return is_real(dtype) || is_integer(dtype); }
static bool is_computable(hx_dtype dtype) { return dtype == HX_BOOL || is_number(dtype); }
static bool has_axis(const rule *r, int axis) { return within(axis, 0, hx_rank(r->in[0]) - 1); }

static const char *all_float(const rule *r) {
    for (int i = 0; i < r->count; i++) NEED(dtype_of(r, i) == HX_F32, "float32 operands");
    return NULL;
}

static const char *same_rule(const rule *r) {
    (void)r;
    return NULL;
}

static const char *float_unary_rule(const rule *r) { return is_real(dtype_of(r, 0)) ? NULL : "float32 operands"; }

static const char *number_unary_rule(const rule *r) {
    return is_number(dtype_of(r, 0)) ? NULL : "float32 or integer operands";
}

static const char *cast_rule(const rule *r) {
    NEED(within(r->attr->cast.dtype, 0, HX_DTYPE_COUNT - 1), "a known dtype");
    r->result->dtype = (hx_dtype)r->attr->cast.dtype;
    return NULL;
}

static const char *broadcast_operands(const rule *r) {
    NEED(dtype_of(r, r->count - 2) == dtype_of(r, r->count - 1), "operands of one dtype");
    for (int i = 1; i < r->count; i++)
        NEED(hx_shape_broadcast(&r->result->shape, shape_of(r, i), &r->result->shape), "shapes that broadcast");
    return NULL;
}

static const char *number_binary_rule(const rule *r) {
    ALSO(number_unary_rule(r));
    return broadcast_operands(r);
}

static const char *any_binary_rule(const rule *r) {
    NEED(is_computable(dtype_of(r, 0)), "float32, integer or bool operands");
    return broadcast_operands(r);
}

static const char *float_binary_rule(const rule *r) {
    ALSO(float_unary_rule(r));
    return broadcast_operands(r);
}

static const char *int_binary_rule(const rule *r) {
    NEED(!hx_dtype_is_float(dtype_of(r, 0)), "integer or bool operands");
    return broadcast_operands(r);
}

static const char *compare_rule(const rule *r) {
    r->result->dtype = HX_BOOL;
    return any_binary_rule(r);
}

static const char *where_rule(const rule *r) {
    NEED(dtype_of(r, 0) == HX_BOOL, "a bool condition");
    r->result->dtype = dtype_of(r, 1);
    return broadcast_operands(r);
}

static const char *take_attr_shape(const rule *r) {
    NEED(hx_shape_is_valid(&r->attr->shape), "a valid shape of at most 8 axes");
    ZERO_FROM(r->attr->shape.dims, r->attr->shape.rank);
    r->result->shape = r->attr->shape;
    return NULL;
}

static const char *reshape_rule(const rule *r) {
    ALSO(take_attr_shape(r));
    return hx_shape_count(&r->attr->shape) == hx_count(r->in[0]) ? NULL : "a shape of as many elements";
}

static const char *expand_rule(const rule *r) {
    hx_shape both;
    ALSO(take_attr_shape(r));
    NEED(hx_shape_broadcast(shape_of(r, 0), &r->attr->shape, &both) && hx_shape_equal(&both, &r->attr->shape),
         "a shape that the operand broadcasts to");
    return NULL;
}

static const char *permute_rule(const rule *r) {
    int seen = 0, *axes = r->attr->permute.axes;
    for (int i = 0; i < hx_rank(r->in[0]); i++) {
        NEED(has_axis(r, axes[i]) && !(seen >> axes[i] & 1), "each axis once");
        seen |= 1 << axes[i];
        r->result->shape.dims[i] = hx_dim(r->in[0], axes[i]);
    }
    ZERO_FROM(r->attr->permute.axes, hx_rank(r->in[0]));
    return NULL;
}

static const char *slice_rule(const rule *r) {
    int rank = hx_rank(r->in[0]);
    for (int i = 0; i < rank; i++) {
        int64_t *start = &r->attr->slice.start[i], *step = &r->attr->slice.step[i];
        int64_t length = r->attr->slice.length[i], size = hx_dim(r->in[0], i), reach;
        NEED(*step != 0 && within(length, 0, size), "steps other than 0, and lengths that fit");
        if (length <= 1) *step = 1;
        if (length == 0)
            *start = 0;
        else
            NEED(within(*start, 0, size - 1) && !__builtin_mul_overflow(*step, length - 1, &reach) &&
                     within(reach, -*start, size - 1 - *start),
                 "a range inside the operand");
        r->result->shape.dims[i] = length;
    }
    ZERO_FROM(r->attr->slice.start, rank);
    ZERO_FROM(r->attr->slice.step, rank);
    ZERO_FROM(r->attr->slice.length, rank);
    return NULL;
}

static bool equal_off_axis(const hx_shape *a, const hx_shape *b, int axis) {
    hx_shape patched = *b;
    patched.dims[axis] = a->dims[axis];
    return hx_shape_equal(a, &patched);
}

static const char *concat_rule(const rule *r) {
    int axis = r->attr->axis;
    NEED(has_axis(r, axis), "an axis of the operands");
    for (int i = 1; i < r->count; i++) {
        NEED(dtype_of(r, i) == dtype_of(r, 0), "operands of one dtype");
        NEED(equal_off_axis(shape_of(r, 0), shape_of(r, i), axis), "shapes that differ only along the axis");
        r->result->shape.dims[axis] += hx_dim(r->in[i], axis);
    }
    return NULL;
}

static const char *pad_rule(const rule *r) {
    int mode = r->attr->pad.mode, rank = hx_rank(r->in[0]);
    NEED(within(mode, HX_PAD_CONSTANT, HX_PAD_EDGE), "a known mode");
    for (int i = 0; i < rank; i++) {
        int64_t size = hx_dim(r->in[0], i), before = r->attr->pad.before[i], after = r->attr->pad.after[i];
        int64_t most = mode == HX_PAD_REFLECT ? HX_MAX(size - 1, 0) : HX_MAX_ELEMENTS;
        if (mode == HX_PAD_EDGE && size == 0) most = 0;
        NEED(within(before, 0, most) && within(after, 0, most),
             "padding that is not negative, and that the operand is long enough to fill");
        r->result->shape.dims[i] += before + after;
    }
    if (mode != HX_PAD_CONSTANT) r->attr->pad.value = 0;
    ZERO_FROM(r->attr->pad.before, rank);
    ZERO_FROM(r->attr->pad.after, rank);
    return NULL;
}

static const char *indexed_axis(const rule *r) {
    NEED(has_axis(r, r->attr->index.axis), "an axis of the operand");
    NEED(dtype_of(r, 1) == HX_I32 || dtype_of(r, 1) == HX_I64, "int32 or int64 indices");
    if (r->count == 2) return r->attr->index.combine ? "no way to combine" : NULL;
    NEED(dtype_of(r, 2) == dtype_of(r, 0), "updates of the operand's dtype");
    NEED(within(r->attr->index.combine, HX_COMBINE_SET, HX_COMBINE_MAX), "a known way to combine");
    NEED(r->attr->index.combine == HX_COMBINE_SET || is_computable(dtype_of(r, 0)), "float32, integers or bool");
    return NULL;
}

static const char *gather_rule(const rule *r) {
    ALSO(indexed_axis(r));
    int axis = r->attr->index.axis;
    hx_shape *shape = &r->result->shape;
    NEED(hx_rank(r->in[0]) - 1 + hx_rank(r->in[1]) <= HX_MAX_RANK, "a result of at most 8 axes");
    shape->rank = axis;
    for (int i = 0; i < hx_rank(r->in[1]); i++) shape->dims[shape->rank++] = hx_dim(r->in[1], i);
    for (int i = axis + 1; i < hx_rank(r->in[0]); i++) shape->dims[shape->rank++] = hx_dim(r->in[0], i);
    return NULL;
}

static const char *scatter_rule(const rule *r) {
    ALSO(indexed_axis(r));
    int axis = r->attr->index.axis;
    NEED(hx_rank(r->in[1]) == 1 && equal_off_axis(shape_of(r, 0), shape_of(r, 2), axis) &&
             hx_dim(r->in[2], axis) == hx_count(r->in[1]),
         "a vector of indices, and one slice of updates for each");
    return NULL;
}

static const char *element_indices(const rule *r) {
    ALSO(indexed_axis(r));
    NEED(equal_off_axis(shape_of(r, 0), shape_of(r, 1), r->attr->index.axis), "indices shaped as the operand");
    return NULL;
}

static const char *gather_elements_rule(const rule *r) {
    r->result->shape = *shape_of(r, 1);
    return element_indices(r);
}

static const char *scatter_elements_rule(const rule *r) {
    NEED(hx_shape_equal(shape_of(r, 1), shape_of(r, 2)), "updates shaped as the indices");
    return element_indices(r);
}

static const char *reduce_rule(const rule *r) {
    bool extreme = r->op == HX_OP_AMAX || r->op == HX_OP_AMIN;
    if (r->op == HX_OP_MEAN)
        ALSO(float_unary_rule(r));
    else if (!extreme || dtype_of(r, 0) != HX_BOOL)
        ALSO(number_unary_rule(r));
    NEED(within(r->attr->reduce.axes, 0, (1 << hx_rank(r->in[0])) - 1), "axes of the operand");
    for (int i = 0; i < hx_rank(r->in[0]); i++) {
        if (!(r->attr->reduce.axes >> i & 1)) continue;
        NEED(!extreme || hx_dim(r->in[0], i) > 0, "axes that are not empty");
        r->result->shape.dims[i] = 1;
    }
    return NULL;
}

static const char *select_along_axis(const rule *r, int64_t count, hx_type *indices) {
    int axis = r->attr->select.axis;
    NEED(is_computable(dtype_of(r, 0)), "a float32, integer or bool operand");
    NEED(has_axis(r, axis) && within(count, 0, hx_dim(r->in[0], axis)), "an axis that is long enough");
    NEED(!r->attr->select.narrow || hx_dim(r->in[0], axis) <= INT32_MAX, "indices that fit int32");
    r->result->shape.dims[axis] = count;
    *indices = (hx_type){r->attr->select.narrow ? HX_I32 : HX_I64, r->result->shape};
    return NULL;
}

static const char *argmax_rule(const rule *r) {
    r->attr->select.k = 0;
    return select_along_axis(r, 1, r->result);
}

static const char *topk_rule(const rule *r) {
    r->all->count = 2;
    return select_along_axis(r, r->attr->select.k, &r->all->types[1]);
}

static const char *cumsum_rule(const rule *r) {
    NEED(has_axis(r, r->attr->axis), "an axis of the operand");
    return number_unary_rule(r);
}

static const char *softmax_rule(const rule *r) {
    ALSO(all_float(r));
    return cumsum_rule(r);
}

static const char *fft_rule(const rule *r) {
    ALSO(float_unary_rule(r));
    int kind = r->attr->fft.kind, first = kind != HX_FFT_FROM_REAL, rank = hx_rank(r->in[0]) - first;
    int64_t length = r->attr->fft.length, bins = length / 2 + 1;
    NEED(within(kind, HX_FFT_COMPLEX, HX_FFT_TO_REAL), "a known kind");
    NEED(within(length, 1, LONGEST_FFT), "a length from 1 to 2^26");
    NEED(within(rank, 1, HX_MAX_RANK - 1), "from 1 to 7 axes, not counting a complex operand's first axis");
    NEED(!first || hx_dim(r->in[0], 0) == 2, "a complex operand, whose first axis is 2");
    NEED(hx_dim(r->in[0], -1) == (kind == HX_FFT_TO_REAL ? bins : length), "a last axis that fits its length");
    hx_shape *result = &r->result->shape;
    *result = kind == HX_FFT_TO_REAL ? HX_SCALAR_SHAPE : HX_SHAPE(2);
    for (int i = 0; i < rank - 1; i++) result->dims[result->rank++] = hx_dim(r->in[0], first + i);
    result->dims[result->rank++] = kind == HX_FFT_FROM_REAL ? bins : length;
    return NULL;
}

static const char *spatial_operand(const rule *r) {
    ALSO(all_float(r));
    return within(hx_rank(r->in[0]), 4, 5) ? NULL : "an operand of 4 or 5 axes";
}

static const char *slide_window(const rule *r, const int64_t *kernel) {
    hx_window *window = &r->attr->window;
    int spatial = hx_rank(r->in[0]) - 2;
    bool transposed = r->op == HX_OP_CONV_TRANSPOSE;
    for (int i = 0; i < spatial; i++) {
        NEED(within(kernel[i], 1, HX_MAX_ELEMENTS) && within(window->stride[i], 1, LARGEST_WINDOW_STEP) &&
                 within(window->dilation[i], 1, LARGEST_WINDOW_STEP),
             "a positive kernel, stride and dilation");
        NEED(within(window->pad_before[i], 0, LARGEST_WINDOW_STEP) &&
                 within(window->pad_after[i], transposed ? -LARGEST_WINDOW_STEP : 0, LARGEST_WINDOW_STEP),
             "padding that is not negative");
        int64_t reach = (kernel[i] - 1) * window->dilation[i] + 1, size = hx_dim(r->in[0], i + 1);
        int64_t padding = window->pad_before[i] + window->pad_after[i];
        NEED(transposed || size + padding >= reach, "a window that fits in the padded operand");
        r->result->shape.dims[i + 1] = transposed ? (size - 1) * window->stride[i] + reach - padding
                                                  : (size + padding - reach) / window->stride[i] + 1;
    }
    ZERO_FROM(window->kernel, spatial);
    ZERO_FROM(window->stride, spatial);
    ZERO_FROM(window->dilation, spatial);
    ZERO_FROM(window->pad_before, spatial);
    ZERO_FROM(window->pad_after, spatial);
    return NULL;
}

static bool is_vector(const hx_value *value, int64_t length) {
    return hx_rank(value) == 1 && hx_count(value) == length;
}

static const char *take_output_channels(const rule *r) {
    int64_t channels = hx_dim(r->in[1], 0);
    r->result->shape.dims[r->result->shape.rank - 1] = channels;
    return r->count < 3 || is_vector(r->in[2], channels) ? NULL : "one bias for each output channel";
}

static const char *conv_rule(const rule *r) {
    hx_window *window = &r->attr->window;
    ALSO(spatial_operand(r));
    NEED(hx_rank(r->in[1]) == hx_rank(r->in[0]), "a weight of the operand's rank");
    NEED(window->groups > 0 && hx_dim(r->in[1], 0) % window->groups == 0 &&
             hx_dim(r->in[0], -1) % window->groups == 0 &&
             hx_dim(r->in[0], -1) / window->groups == hx_dim(r->in[1], -1),
         "channels that match the weight and the groups");
    ZERO_FROM(window->kernel, 0);
    window->counts_padding = window->with_indices = 0;
    ALSO(slide_window(r, shape_of(r, 1)->dims + 1));
    return take_output_channels(r);
}

static const char *pool_rule(const rule *r) {
    hx_window *window = &r->attr->window;
    ALSO(spatial_operand(r));
    ALSO(slide_window(r, window->kernel));
    NEED(hx_shape_is_valid(&HX_SHAPE(window->kernel[0], window->kernel[1], window->kernel[2])),
         "a kernel of at most 2^40 elements");
    window->groups = 0;
    if (r->op == HX_OP_MAX_POOL)
        window->counts_padding = 0;
    else
        window->with_indices = 0;
    if (window->with_indices) r->all->types[r->all->count++] = (hx_type){HX_I64, r->result->shape};
    return NULL;
}

static const char *window_gradient_rule(const rule *r) {
    int64_t groups = r->attr->window.groups;
    const hx_shape *x = shape_of(r, 0), *g = shape_of(r, 1);
    hx_shape *result = &r->result->shape;
    int last = x->rank - 1;
    r->attr->window.with_indices = 0;
    ALSO(pool_rule(r));
    NEED(g->rank == x->rank && g->dims[0] == x->dims[0], "a gradient of the operand's rank and batch");
    for (int i = 1; i < last; i++) {
        NEED(g->dims[i] <= result->dims[i], "a window for each pixel of the gradient");
        result->dims[i] = r->attr->window.kernel[i - 1];
    }
    if (r->op == HX_OP_MAX_POOL_GRADIENT) {
        *result = *x;
        return g->dims[last] == x->dims[last] && hx_shape_equal(g, shape_of(r, 2)) ? NULL : "shapes that match";
    }
    NEED(groups > 0 && x->dims[last] % groups == 0 && g->dims[last] % groups == 0, "whole groups");
    r->attr->window.groups = groups;
    result->dims[0] = g->dims[last];
    result->dims[last] /= groups;
    return NULL;
}

static const char *linear_rule(const rule *r) {
    ALSO(all_float(r));
    NEED(hx_rank(r->in[0]) >= 1 && hx_rank(r->in[1]) == 2 && hx_dim(r->in[0], -1) == hx_dim(r->in[1], 1),
         "a weight [out, in] that matches the operand's last axis");
    return take_output_channels(r);
}

static const char *matmul_rule(const rule *r) {
    ALSO(number_unary_rule(r));
    NEED(dtype_of(r, 0) == dtype_of(r, 1), "operands of one dtype");
    hx_shape left = *shape_of(r, 0), right = *shape_of(r, 1), *shape = &r->result->shape;
    NEED(left.rank >= 2 && right.rank >= 2, "operands of at least 2 axes");
    int flip_left = r->attr->matmul.transpose_a != 0, flip_right = r->attr->matmul.transpose_b != 0;
    NEED(hx_dim(r->in[0], -1 - flip_left) == hx_dim(r->in[1], -2 + flip_right), "inner axes of one length");
    left.rank -= 2;
    right.rank -= 2;
    NEED(hx_shape_broadcast(&left, &right, shape), "leading axes that broadcast");
    shape->dims[shape->rank++] = hx_dim(r->in[0], -2 + flip_left);
    shape->dims[shape->rank++] = hx_dim(r->in[1], -1 - flip_right);
    return NULL;
}

static const char *blocks_rule(const rule *r) {
    NEED(hx_rank(r->in[0]) == 4 && hx_count(r->in[0]) > 0, "an image of four axes");
    int64_t *dims = r->result->shape.dims;
    for (int i = 0; i < 2; i++) {
        int64_t size = r->attr->blocks.size[i];
        int from = r->op == HX_OP_SPACE_TO_DEPTH ? i + 1 : 3, to = r->op == HX_OP_SPACE_TO_DEPTH ? 3 : i + 1;
        NEED(size > 0 && dims[from] % size == 0, "whole blocks");
        dims[from] /= size;
        dims[to] *= size;
    }
    return NULL;
}

static const char *resize_rule(const rule *r) {
    ALSO(spatial_operand(r));
    int spatial = hx_rank(r->in[0]) - 2;
    NEED(within(r->attr->resize.mode, HX_NEAREST, HX_CUBIC) &&
             within(r->attr->resize.coordinates, HX_HALF_PIXEL, HX_ALIGN_CORNERS),
         "a known mode");
    for (int i = 0; i < spatial; i++) {
        float scale = r->attr->resize.scale[i];
        NEED(hx_dim(r->in[0], i + 1) > 0 && scale >= 0 && isfinite(scale), "pixels to read, and finite scales");
        r->result->shape.dims[i + 1] = r->attr->resize.size[i];
    }
    ZERO_FROM(r->attr->resize.size, spatial);
    ZERO_FROM(r->attr->resize.scale, spatial);
    return NULL;
}

static const char *grid_sample_rule(const rule *r) {
    ALSO(spatial_operand(r));
    int rank = hx_rank(r->in[0]);
    NEED(hx_rank(r->in[1]) == rank && hx_dim(r->in[1], 0) == hx_dim(r->in[0], 0) && hx_dim(r->in[1], -1) == rank - 2,
         "a grid [N, out..., coordinates]");
    NEED(hx_shape_span(shape_of(r, 0), 1, rank - 1) > 0, "pixels to read");
    NEED(within(r->attr->sample.mode, HX_NEAREST, HX_CUBIC) &&
             within(r->attr->sample.padding, HX_PAD_CONSTANT, HX_PAD_EDGE),
         "a known mode");
    for (int i = 1; i < rank - 1; i++) r->result->shape.dims[i] = hx_dim(r->in[1], i);
    return NULL;
}

static const char *norm_rule(const rule *r) {
    ALSO(all_float(r));
    bool grouped = r->op == HX_OP_GROUP_NORM;
    NEED(hx_rank(r->in[0]) > grouped, "an axis of channels");
    int64_t channels = hx_dim(r->in[0], -1), *groups = &r->attr->norm.groups;
    for (int i = 1; i < r->count; i++) NEED(is_vector(r->in[i], channels), "one scale and bias for each channel");
    if (!grouped) *groups = 0;
    NEED(!grouped || (*groups > 0 && channels % *groups == 0), "groups that divide the channels");
    return NULL;
}

static const char *attention_rule(const rule *r) {
    ALSO(all_float(r));
    for (int i = 0; i < 3; i++) NEED(hx_rank(r->in[i]) == 4, "a query, key and value of 4 axes");
    const int64_t *query = shape_of(r, 0)->dims, *key = shape_of(r, 1)->dims;
    NEED(query[0] == key[0] && key[1] > 0 && query[1] % key[1] == 0 && query[3] == key[3] &&
             equal_off_axis(shape_of(r, 1), shape_of(r, 2), 3),
         "a query, key and value that match");
    hx_shape scores = HX_SHAPE(query[0], query[1], query[2], key[2]), both;
    NEED(r->count == 3 || (hx_shape_broadcast(&scores, shape_of(r, 3), &both) && hx_shape_equal(&both, &scores)),
         "a mask that broadcasts to the scores");
    r->result->shape.dims[3] = hx_dim(r->in[2], 3);
    return NULL;
}

static bool is_scalar_of(const rule *r, int index, hx_dtype dtype) {
    return dtype_of(r, index) == dtype && hx_rank(r->in[index]) == 0;
}

/* Checks that operand `index` holds rows of `columns` box coordinates, and that the last operand counts the boxes. */
static const char *counted_boxes(const rule *r, int index, int64_t columns) {
    NEED(dtype_of(r, 0) == HX_F32 && dtype_of(r, 1) == HX_F32, "float32 operands");
    NEED(hx_rank(r->in[index]) == 2 && hx_dim(r->in[index], 1) == columns, "one row of coordinates for each box");
    return is_scalar_of(r, 2, HX_I64) ? NULL : "an int64 count of boxes";
}

static const char *give_positions(const rule *r) {
    NEED(within(r->attr->selection.capacity, 1, hx_dim(r->in[0], 0)), "a capacity from 1 to the number of items");
    *r->result = (hx_type){HX_I64, HX_SHAPE(r->attr->selection.capacity)};
    r->all->types[r->all->count++] = (hx_type){HX_I64};
    return NULL;
}

static const char *nonzero_rule(const rule *r) {
    NEED(dtype_of(r, 0) == HX_BOOL && hx_rank(r->in[0]) == 1, "a bool vector");
    r->attr->selection.threshold = 0;
    return give_positions(r);
}

static const char *nms_rule(const rule *r) {
    ALSO(counted_boxes(r, 0, 4));
    NEED(is_vector(r->in[1], hx_dim(r->in[0], 0)) && hx_count(r->in[1]) <= INT32_MAX, "one score for each box");
    return give_positions(r);
}

static const char *roi_align_rule(const rule *r) {
    ALSO(counted_boxes(r, 1, 5));
    NEED(hx_rank(r->in[0]) == 4 && hx_shape_span(shape_of(r, 0), 1, 3) > 0, "images with pixels to read");
    NEED(within(r->attr->roi.samples, 0, LARGEST_WINDOW_STEP), "a number of samples from 0 to 2^20");
    r->result->shape = HX_SHAPE(hx_dim(r->in[1], 0), r->attr->roi.size[0], r->attr->roi.size[1], hx_dim(r->in[0], 3));
    return NULL;
}

static const char *check_rule(const rule *r) {
    NEED(within(r->attr->check.what, HX_CHECK_INDEX, HX_CHECK_ASSERTION), "a known kind of check");
    NEED(is_scalar_of(r, 1, HX_BOOL), "a bool scalar");
    if (r->attr->check.what != HX_CHECK_ASSERTION) return dtype_of(r, 0) == HX_I64 ? NULL : "an int64 operand";
    return dtype_of(r, 0) == HX_U8 && hx_count(r->in[0]) > 0 ? NULL : "a message";
}

static const char *random_rule(const rule *r) {
    NEED(dtype_of(r, 0) == HX_I64 && hx_count(r->in[0]) == 2 && is_scalar_of(r, 1, HX_I64), "int64 operands");
    r->result->dtype = HX_F32;
    return take_attr_shape(r);
}

static const char *opaque_rule(const rule *r) {
    (void)r;
    return "a body";
}

static const char *check_body(const hx_node_spec *spec, hx_inferred *out) {
    const hx_graph *body = spec->opaque->body;
    NEED(body->variable_count == 0 && within((int64_t)body->output_count, 1, HX_MANY), "results, and no variables");
    bool has_position = spec->opaque->short_graph_count > 0;
    NEED(body->input_count + has_position == (size_t)spec->input_count, "one operand for each of its body's inputs");
    NEED(!has_position || hx_type_equal(&spec->in[body->input_count]->type, &(hx_type){HX_I64, HX_SHAPE(1)}),
         "an int64 position to pick a graph by");
    for (size_t i = 0; i < body->input_count; i++)
        NEED(hx_type_equal(&spec->in[i]->type, &body->inputs[i]->type), "operands of its body's types");
    out->count = (int)body->output_count;
    return NULL;
}

/* Ignoring encodings, a custom op must have the same types as its body, and float32 must be its only float type. */
static const char *check_custom_op(const hx_opaque *opaque) {
    const hx_graph *body = opaque->body;
    int operands = opaque->operand_count;
    NEED(!body || (body->variable_count == 0 && body->input_count == (size_t)operands &&
                   body->output_count == (size_t)opaque->result_count),
         "a body with its operands and results, and no variables");
    for (int i = 0; i < operands + opaque->result_count; i++) {
        hx_type real = hx_real_type(&opaque->types[i]);
        NEED(real.dtype == HX_F32 || !hx_dtype_is_float(real.dtype), "float32 for its floats");
        NEED(!body || hx_type_equal(&real, &(i < operands ? body->inputs[i] : body->outputs[i - operands])->type),
             "a body of its own types");
    }
    return NULL;
}

static const char *check_opaque(const hx_node_spec *spec, hx_inferred *out) {
    const hx_opaque *opaque = spec->opaque;
    NEED(spec->op == HX_OP_OPAQUE && !spec->quant, "no body");
    if (!opaque->types) return check_body(spec, out);
    NEED(opaque->operand_count == spec->input_count && within(opaque->result_count, 1, HX_MANY),
         "the number of operands that it was made for, and at least one result");
    for (int i = 0; i < spec->input_count; i++) {
        hx_type type = opaque->custom ? hx_real_type(&spec->in[i]->type) : spec->in[i]->type;
        NEED(hx_type_equal(&type, &opaque->types[i]), "operands of the types that it was made for");
    }
    out->count = opaque->result_count;
    for (int i = 0; i < out->count; i++)
        NEED(hx_type_check(hx_inferred_type(spec, out, i), NULL) == HX_OK, "valid types for its results");
    return opaque->custom ? check_custom_op(opaque) : NULL;
}

/* For an HX_MOVES op whose data operands share one per-tensor encoding, that encoding. Otherwise NULL. */
static const hx_quant *kept_encoding(const hx_node_spec *spec) {
    const hx_quant *quant = hx_op_has(spec->op, HX_MOVES) ? spec->in[0]->type.quant : NULL;
    if (!quant || quant->axis >= 0) return NULL;
    for (int i = 1; spec->op == HX_OP_CONCAT && i < spec->input_count; i++)
        if (!hx_quant_equal(quant, spec->in[i]->type.quant)) return NULL;
    return quant;
}

static const char *apply_rule(const hx_node_spec *spec, hx_inferred *out) {
#define AS_RULE(name, id, text, fewest, most, layout, shape_rule, traits) [id] = shape_rule##_rule,
    static const char *(*const rules[HX_OP_COUNT])(const rule *) = {HX_OPS(AS_RULE)};
    const hx_op_info *info = hx_op_describe(spec->op);
    NEED(within(spec->input_count, info->min_inputs, info->max_inputs), "a different number of operands");
    if (spec->opaque) return check_opaque(spec, out);

    for (const hx_field *field = info->fields; spec->attr && field->name; field++)
        for (int i = 0; i < field->count; i++) hx_field_set(field, &out->attr, i, hx_field_get(field, spec->attr, i));
    hx_type *result = &out->types[0];
    if (spec->input_count) *result = (hx_type){hx_real_dtype(&spec->in[0]->type), spec->in[0]->type.shape};
    ALSO(rules[spec->op](&(rule){spec->op, spec->in, spec->input_count, &out->attr, result, out}));

    result->quant = spec->quant ? spec->quant : kept_encoding(spec);
    if (result->quant) {
        NEED(result->dtype == HX_F32, "a float32 result to encode");
        result->dtype = result->quant->storage;
    }
    for (int i = 0; i < out->count; i++) ZERO_FROM(out->types[i].shape.dims, out->types[i].shape.rank);
    return NULL;
}

hx_status hx_infer(const hx_node_spec *spec, hx_inferred *out, hx_error *error) {
    enum { MOST_SHOWN = 4 };
    memset(out, 0, sizeof *out);
    out->count = 1;
    const char *unmet = apply_rule(spec, out);
    if (!unmet) return spec->opaque ? HX_OK : hx_type_check(&out->types[0], error);
    hx_error_set(error, HX_BAD_MODEL, "%s needs %s", hx_op_name(spec->op), unmet);
    for (int i = 0; i < spec->input_count && i < MOST_SHOWN; i++)
        hx_error_append(error, "%s%s", i ? ", " : ", but got ", hx_type_text(&spec->in[i]->type).text);
    return HX_BAD_MODEL;
}
