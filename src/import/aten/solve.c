/* Inverses, determinants and linear systems of small matrices, such as a camera's, by Gauss-Jordan elimination with
 * partial pivoting, unrolled over the columns. A singular matrix gives infinities or NaN where PyTorch raises. */
#include <math.h>

#include "import/aten/families.h"

#define LARGEST_ORDER 64 /* the most rows that a matrix may have, since each column costs about twenty nodes */

static hx_value *identity_matrix(hx_builder *b, hx_dtype dtype, int64_t order) {
    hx_value *places = hx_iota(b, HX_I32, order);
    return hx_cast(b, hx_equal(b, hx_unsqueeze(b, places, 1), places), dtype);
}

typedef struct elimination {
    hx_value *solution;
    hx_value *pivots; /* [..., 1, order], negated where rows were swapped: their product is the determinant */
} elimination;

static bool is_small_square(hx_call *call, const hx_value *matrix) {
    if (!hx_needs_rank(call, matrix, 2, HX_MAX_RANK)) return false;
    if (hx_dim(matrix, -1) != hx_dim(matrix, -2)) hx_builder_fail(call->b, HX_BAD_MODEL, "its matrix is not square");
    if (hx_dim(matrix, -1) > LARGEST_ORDER)
        hx_refuse(call, "a matrix of more than %d rows is not supported", LARGEST_ORDER);
    return hx_ok(call);
}

/* One step of elimination. Picks the pivot row among the rows from `done` on, swaps it into row `done`, and uses it to
 * clear the first column of the other rows. Returns the rows without that column. */
static hx_value *eliminate_column(hx_builder *b, hx_value *rows, int64_t done, hx_value **out_pivot) {
    int axis = hx_rank(rows) - 2;
    int64_t order = hx_dim(rows, axis), width = hx_dim(rows, -1);
    hx_value *places = hx_positions(b, rows, axis, HX_I64), *displaced = hx_slice(b, rows, axis, done, 1, 1);
    hx_value *candidates = hx_slice(b, hx_slice(b, rows, -1, 0, 1, 1), axis, done, order - done, 1);
    hx_value *best = hx_plus(b, hx_arg_extreme(b, hx_abs(b, candidates), axis, false), (double)done);
    hx_value *best_row = hx_gather_elements(b, rows, hx_expand(b, best, displaced->type.shape), axis);
    hx_value *pivot = hx_slice(b, best_row, -1, 0, 1, 1), *scaled = hx_div(b, best_row, pivot);
    *out_pivot = hx_where(b, hx_is(b, best, (double)done), pivot, hx_neg(b, pivot));

    rows = hx_where(b, hx_equal(b, places, best), displaced, rows);
    hx_value *factors = hx_slice(b, rows, -1, 0, 1, 1);
    /* With a zero pivot, skip rows whose factor is zero, so that NaN does not spread to later pivots. With a nonzero
     * pivot they are not skipped, because a zero factor still has a gradient. */
    rows = hx_where(b, hx_min(b, hx_is(b, factors, 0), hx_is(b, pivot, 0)), rows,
                    hx_sub(b, rows, hx_mul(b, factors, scaled)));
    return hx_slice(b, hx_where(b, hx_is(b, places, (double)done), scaled, rows), -1, 1, width - 1, 1);
}

/* Solves matrix * X = right_sides. `matrix` must have passed is_small_square. Their leading axes broadcast. */
static elimination eliminate(hx_builder *b, hx_value *matrix, hx_value *right_sides) {
    int64_t order = hx_dim(matrix, -1);
    hx_value *pivots[LARGEST_ORDER];
    pivots[0] = hx_along(b, HX_OP_SUM, hx_slice(b, matrix, -1, 0, 0, 1), -2); /* an empty default, for a 0x0 matrix */
    hx_shape shape = hx_matmul(b, matrix, right_sides, false, false)->type.shape;
    right_sides = hx_expand(b, right_sides, shape);
    if (!hx_builder_ok(b)) return (elimination){right_sides, right_sides};
    shape.dims[shape.rank - 1] = order;
    hx_value *rows = hx_concat(b, (hx_value *[]){hx_expand(b, matrix, shape), right_sides}, 2, -1);
    for (int64_t i = 0; i < order; i++) {
        rows = eliminate_column(b, rows, i, &pivots[i]);
        if (!hx_builder_ok(b)) return (elimination){rows, rows};
    }
    return (elimination){rows, hx_concat(b, pivots, (int)HX_MAX(1, order), -1)};
}

static hx_value *pivots_of(hx_builder *b, hx_value *matrix) {
    return eliminate(b, matrix, hx_slice(b, matrix, -1, 0, 0, 1)).pivots;
}

static hx_value *matrix_arg(hx_call *call) { return hx_arg(call, hx_has_arg(call, "A") ? "A" : "self"); }

/* Yields `info`, the last result of an `_ex` op: the 1-based position of the first zero pivot, or 0 if there is
 * none. */
static void yield_info(hx_call *call, hx_value *matrix) {
    hx_builder *b = call->b;
    int last = hx_result_count(call) - 1;
    if (hx_arg_bool(call, "check_errors", false)) hx_refuse(call, "check_errors=True is not supported");
    if (last < 1 || !hx_result_is_needed(call, last) || !hx_ok(call)) return;
    hx_value *is_zero = hx_pad(b, hx_is(b, pivots_of(b, matrix), 0), -1, 1, 0, false);
    for (int i = 1; i < last; i++) hx_yield(call, NULL);
    hx_yield(call, hx_squeeze(b, hx_squeeze(b, hx_along(b, HX_OP_ARGMAX, is_zero, -1), -1), -1));
}

static void lower_inverse(hx_call *call) {
    hx_value *matrix = matrix_arg(call);
    if (!is_small_square(call, matrix)) return;
    hx_yield(call, eliminate(call->b, matrix, identity_matrix(call->b, call->b->real, hx_dim(matrix, -1))).solution);
    yield_info(call, matrix);
}

/* Solves A X = B, or X A = B if `left` is false. */
static hx_value *solve(hx_call *call, hx_value *matrix, hx_value *right_sides) {
    hx_builder *b = call->b;
    if (hx_arg_bool(call, "left", true)) return eliminate(b, matrix, right_sides).solution;
    matrix = hx_transpose(b, matrix, -1, -2);
    if (!hx_ok(call)) return matrix;
    return hx_transpose(b, eliminate(b, matrix, hx_transpose(b, right_sides, -1, -2)).solution, -1, -2);
}

static void lower_solve(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *matrix = matrix_arg(call), *right_sides = hx_arg(call, "B");
    if (!is_small_square(call, matrix)) return;
    hx_shape vectors = matrix->type.shape;
    vectors.rank--;
    if (hx_rank(right_sides) == 1 || hx_shape_equal(&right_sides->type.shape, &vectors))
        hx_yield(call, hx_squeeze(b, solve(call, matrix, hx_unsqueeze(b, right_sides, -1)), -1));
    else
        hx_yield(call, solve(call, matrix, right_sides));
    yield_info(call, matrix);
}

/* Inverts a triangular matrix. It inverts the diagonal, and then diagonal blocks of size 2, 4, 8 and so on, each from
 * the inverses of its halves. That takes two products for each doubling, instead of one step for each row. */
static hx_value *triangular_inverse(hx_builder *b, hx_value *matrix, bool upper, bool unit_diagonal) {
    int64_t order = hx_dim(matrix, -1);
    hx_value *zero = hx_real(b, 0), *inverse = identity_matrix(b, b->real, order);
    hx_value *on_diagonal = hx_cast(b, inverse, HX_BOOL);
    if (!unit_diagonal) inverse = hx_div(b, inverse, hx_where(b, on_diagonal, matrix, hx_real(b, 1)));
    for (int64_t half = 1; half < order; half *= 2) {
        hx_value *columns = hx_over(b, hx_iota(b, HX_I64, order), (double)half), *rows = hx_unsqueeze(b, columns, 1);
        hx_value *in_one_block = hx_equal(b, hx_over(b, rows, 2), hx_over(b, columns, 2));
        hx_value *joins_halves = hx_min(b, in_one_block, upper ? hx_less(b, rows, columns) : hx_less(b, columns, rows));
        hx_value *joined = hx_matmul(b, inverse, hx_where(b, joins_halves, matrix, zero), false, false);
        inverse = hx_sub(b, inverse, hx_matmul(b, joined, inverse, false, false));
    }
    return inverse;
}

/* Solves A X = B for a triangular A. A large A is split in halves, since inverting it would take O(n^3) time. */
static hx_value *substitute(hx_builder *b, hx_value *matrix, hx_value *right_sides, bool upper, bool unit_diagonal) {
    int64_t order = hx_dim(matrix, -1), half = order / 2;
    if (order <= LARGEST_ORDER || !hx_builder_ok(b)) {
        hx_value *inverse = hx_expand(b, triangular_inverse(b, matrix, upper, unit_diagonal), matrix->type.shape);
        return hx_matmul(b, inverse, right_sides, false, false);
    }
    int64_t starts[] = {0, half}, lengths[] = {half, order - half};
    hx_value *solved[2] = {NULL, NULL};
    for (int step = 0; step < 2; step++) {
        int own = step != upper, other = !own;
        hx_value *rows = hx_slice(b, matrix, -2, starts[own], lengths[own], 1);
        hx_value *rest = hx_slice(b, right_sides, -2, starts[own], lengths[own], 1);
        if (solved[other])
            rest = hx_sub(
                b, rest,
                hx_matmul(b, hx_slice(b, rows, -1, starts[other], lengths[other], 1), solved[other], false, false));
        solved[own] = substitute(b, hx_slice(b, rows, -1, starts[own], lengths[own], 1), rest, upper, unit_diagonal);
    }
    return hx_concat(b, solved, 2, -2);
}

static void lower_solve_triangular(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *matrix = hx_real_self(call), *right_sides = hx_arg(call, "B");
    bool upper = hx_arg_bool(call, "upper", false), unit_diagonal = hx_arg_bool(call, "unitriangular", false);
    if (!hx_needs_rank(call, matrix, 2, HX_MAX_RANK)) return;
    if (hx_arg_bool(call, "left", true)) {
        hx_yield(call, substitute(b, matrix, right_sides, upper, unit_diagonal));
        return;
    }
    matrix = hx_transpose(b, matrix, -1, -2);
    hx_yield(call, hx_transpose(b, substitute(b, matrix, hx_transpose(b, right_sides, -1, -2), !upper, unit_diagonal),
                                -1, -2));
}

enum determinant { PLAIN, SIGN_AND_LOG, LOG };

static void lower_determinant(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *matrix = matrix_arg(call);
    if (!is_small_square(call, matrix)) return;
    hx_value *pivots = pivots_of(b, matrix);
    if (!hx_ok(call)) return;
    int axes = 3 << (hx_rank(pivots) - 2);
    hx_value *sign = hx_drop_axes(b, hx_reduce(b, HX_OP_PROD, hx_sign(b, pivots), axes), axes);
    hx_value *log_size = hx_drop_axes(b, hx_reduce(b, HX_OP_SUM, hx_ln(b, hx_abs(b, pivots)), axes), axes);
    if (call->variant == PLAIN) {
        hx_yield(call, hx_drop_axes(b, hx_reduce(b, HX_OP_PROD, pivots, axes), axes));
    } else if (call->variant == LOG) {
        hx_yield(call, hx_replace(b, log_size, hx_is_below(b, sign, 0), NAN));
    } else {
        hx_yield(call, sign);
        hx_yield(call, log_size);
    }
}

/* Raises a matrix to an integer power by repeated squaring. */
static void lower_matrix_power(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *square = hx_arg(call, "self"), *result = NULL;
    int64_t exponent = hx_arg_int(call, "n", 1);
    if (!hx_needs_rank(call, square, 2, HX_MAX_RANK)) return;
    hx_value *identity = exponent > 0 ? NULL : identity_matrix(b, square->type.dtype, hx_dim(square, -1));
    if (exponent == 0) result = hx_expand(b, identity, square->type.shape);
    if (exponent < 0 && is_small_square(call, square)) square = eliminate(b, square, identity).solution;
    for (; exponent != 0; exponent /= 2, square = hx_matmul(b, square, square, false, false))
        if (exponent % 2) result = result ? hx_matmul(b, result, square, false, false) : square;
    hx_yield(call, result);
}

const hx_rule hx_solve_rules[] = {
    {"inverse linalg_inv linalg_inv_ex", lower_inverse},
    {"linalg_solve linalg_solve_ex _linalg_solve_ex", lower_solve},
    {"linalg_solve_triangular", lower_solve_triangular},
    {"det linalg_det _linalg_det", lower_determinant, PLAIN},
    {"slogdet linalg_slogdet _linalg_slogdet", lower_determinant, SIGN_AND_LOG},
    {"logdet", lower_determinant, LOG},
    {"matrix_power linalg_matrix_power", lower_matrix_power},
    {0},
};
