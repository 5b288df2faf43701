/* Norms of vectors and matrices, and distances between vectors. */
#include <math.h>
#include <string.h>

#include "import/aten/families.h"

static hx_value *measured_self(hx_call *call) {
    return hx_arg_as(call, "self", hx_arg_dtype(call, "dtype", call->b->real));
}

static void lower_vector_norm(hx_call *call) {
    double order = hx_arg_real(call, hx_has_arg(call, "p") ? "p" : "ord", 2);
    hx_value *x = measured_self(call);
    int axes = hx_arg_axes(call, "dim", hx_rank(x));
    hx_yield_reduced(call, hx_vector_norm(call, x, order, axes), axes);
}

static bool order_is_named(const hx_call *call) { return strstr(call->overload, "str") != NULL; }

static void lower_matrix_norm(hx_call *call) {
    hx_value *x = measured_self(call);
    int64_t given[2] = {-2, -1};
    if (hx_has_arg(call, "dim")) hx_arg_per_axis(call, "dim", 2, 0, given);
    int rows = 1 << hx_wrap_axis(call, given[0], hx_rank(x)), columns = 1 << hx_wrap_axis(call, given[1], hx_rank(x));
    double order = order_is_named(call) ? 0 : hx_arg_real(call, "ord", 0);
    hx_value *norm;
    if (order_is_named(call) && !strcmp(hx_arg_text(call, "ord", "fro"), "fro")) {
        norm = hx_vector_norm(call, x, 2, rows | columns);
    } else if (fabs(order) == 1 || isinf(order)) {
        int summed = isinf(order) ? columns : rows;
        norm = hx_vector_norm(call, hx_vector_norm(call, x, 1, summed), copysign(INFINITY, order),
                              (rows | columns) & ~summed);
    } else {
        norm = hx_refuse(call, "this norm needs singular values, which are not supported");
    }
    hx_yield_reduced(call, norm, rows | columns);
}

/* linalg.norm is a matrix norm if it has an order and two axes, and otherwise a vector norm. */
static void lower_linalg_norm(hx_call *call) {
    int axis_count = hx_has_arg(call, "dim") ? hx_arg_ints(call, "dim").count : hx_rank(hx_arg(call, "self"));
    if (order_is_named(call) || (hx_has_arg(call, "ord") && axis_count == 2))
        lower_matrix_norm(call);
    else
        lower_vector_norm(call);
}

static void lower_renorm(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call), *limit = hx_arg_as(call, "maxnorm", b->real);
    int others = hx_all_axes(x) & ~(1 << hx_arg_axis(call, "dim", hx_rank(x), 0));
    hx_value *norm = hx_vector_norm(call, x, hx_arg_real(call, "p", 2), others);
    hx_value *factor = hx_where(b, hx_less(b, limit, norm), hx_div(b, limit, hx_plus(b, norm, 1e-7)), hx_real(b, 1));
    hx_yield(call, hx_mul(b, x, factor));
}

/* The norm of `gaps` over `axes`, of the order that the argument `p` gives. */
static void yield_distance(hx_call *call, hx_value *gaps, int axes) {
    hx_yield_reduced(call, hx_vector_norm(call, gaps, hx_arg_real(call, "p", 2), axes), axes);
}

static void lower_dist(hx_call *call) {
    hx_value *gaps = hx_sub(call->b, hx_real_self(call), hx_arg_as(call, "other", call->b->real));
    yield_distance(call, gaps, hx_all_axes(gaps));
}

static void lower_pairwise_distance(hx_call *call) {
    hx_value *gaps = hx_sub(call->b, hx_arg_as(call, "x1", call->b->real), hx_arg_as(call, "x2", call->b->real));
    yield_distance(call, hx_plus(call->b, gaps, hx_arg_real(call, "eps", 1e-6)), hx_last_axis(gaps));
}

static hx_value *squared_lengths(hx_builder *b, hx_value *x) { return hx_along(b, HX_OP_SUM, hx_square(b, x), -1); }

/* With this many rows or more, PyTorch by default computes Euclidean distances through a matrix product. */
#define ROWS_FOR_A_PRODUCT 26

/* Other distances need the difference of every pair of rows. To limit memory, rows are handled in blocks of about this
 * many differences, or as many as the result has elements if that is more. */
#define MOST_GAPS (1 << 22)

static void lower_cdist(hx_call *call) {
    enum { PRODUCT_IF_LARGE, ALWAYS_PRODUCT };
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "x1"), *y = hx_arg(call, "x2");
    int64_t mode = hx_arg_int(call, "compute_mode", PRODUCT_IF_LARGE);
    if (!hx_needs_rank(call, x, 2, HX_MAX_RANK) || !hx_needs_rank(call, y, 2, HX_MAX_RANK)) return;
    bool is_large = HX_MAX(hx_dim(x, -2), hx_dim(y, -2)) >= ROWS_FOR_A_PRODUCT;
    if (hx_arg_real(call, "p", 2) == 2 && (mode == ALWAYS_PRODUCT || (mode == PRODUCT_IF_LARGE && is_large))) {
        hx_value *squares = hx_add(b, hx_times(b, hx_matmul(b, x, y, false, true), -2), squared_lengths(b, x));
        squares = hx_add(b, squares, hx_transpose(b, squared_lengths(b, y), -1, -2));
        hx_yield(call, hx_root(call, hx_clamp(b, squares, 0, INFINITY), 2));
        return;
    }
    double gaps_per_row = (double)hx_count(y) * (double)hx_shape_span(&x->type.shape, 0, hx_rank(x) - 2);
    int64_t rows = hx_dim(x, -2), most_blocks = HX_MAX(HX_MIN(rows, hx_dim(x, -1)), 1);
    int64_t block = HX_MAX((int64_t)(MOST_GAPS / (gaps_per_row + 1)), HX_MAX(hx_ceil_div(rows, most_blocks), 1));
    int count = (int)HX_MIN(HX_MAX(hx_ceil_div(rows, block), 1), HX_MANY);
    hx_value **parts = (hx_value **)hx_call_alloc(call, (size_t)count, sizeof *parts);
    for (int i = 0; parts && i < count && hx_ok(call); i++) {
        hx_value *some = hx_slice(b, x, -2, i * block, HX_MIN(block, rows - i * block), 1);
        hx_value *gaps = hx_sub(b, hx_unsqueeze(b, some, -2), hx_unsqueeze(b, y, -3));
        parts[i] = hx_squeeze(b, hx_vector_norm(call, gaps, hx_arg_real(call, "p", 2), hx_last_axis(gaps)), -1);
    }
    hx_yield(call, hx_concat(b, parts, count, -2));
}

/* The distance between each pair of rows. */
static void lower_pdist(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_real_self(call);
    if (!hx_needs_rank(call, x, 2, 2)) return;
    hx_value *pairs = hx_triangle_indices(b, hx_dim(x, 0), hx_dim(x, 0), 1, false);
    hx_value *ends = hx_gather(b, x, pairs, 0);
    hx_value *gaps = hx_sub(b, hx_slice(b, ends, 0, 0, 1, 1), hx_slice(b, ends, 0, 1, 1, 1));
    yield_distance(call, gaps, 1 << 0 | 1 << 2);
}

static hx_value *unit_vectors(hx_call *call, hx_value *x, const hx_shape *shape, int axis, double shortest) {
    hx_builder *b = call->b;
    /* If x is broadcast along the axis, its norm must count every copy. */
    x = hx_raise_rank(b, x, shape->rank);
    if (!hx_builder_ok(b)) return x;
    double copies = shape->rank && hx_dim(x, axis) == 1 ? (double)shape->dims[axis] : 1;
    hx_value *length = hx_times(b, hx_vector_norm(call, x, 2, 1 << axis & hx_all_axes(x)), sqrt(copies));
    return hx_div(b, x, hx_between(b, length, shortest, INFINITY));
}

static void lower_cosine_similarity(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg_as(call, "x1", b->real), *y = hx_arg_as(call, "x2", b->real);
    const hx_shape *shape = &hx_mul(b, x, y)->type.shape;
    int axis = hx_arg_axis(call, "dim", shape->rank, 1);
    double shortest = hx_arg_real(call, "eps", 1e-8);
    hx_value *terms =
        hx_mul(b, unit_vectors(call, x, shape, axis, shortest), unit_vectors(call, y, shape, axis, shortest));
    int axes = 1 << axis & hx_all_axes(terms);
    hx_yield_reduced(call, hx_reduce(b, HX_OP_SUM, terms, axes), axes);
}

const hx_rule hx_distance_rules[] = {
    {"norm frobenius_norm linalg_vector_norm", lower_vector_norm},
    {"linalg_matrix_norm", lower_matrix_norm},
    {"linalg_norm", lower_linalg_norm},
    {"renorm", lower_renorm},
    {"dist", lower_dist},
    {"pairwise_distance", lower_pairwise_distance},
    {"cdist _cdist_forward", lower_cdist},
    {"pdist _pdist_forward", lower_pdist},
    {"cosine_similarity", lower_cosine_similarity},
    {0},
};
