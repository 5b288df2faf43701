/* Inverses, determinants and linear systems of small matrices, such as a camera's, by Gauss-Jordan elimination with
 * partial pivoting, unrolled over the columns. A singular matrix gives infinities or NaN where PyTorch raises. */
#include <math.h>

#include "import/rules/axes.h"
#include "import/rules/elementwise.h"
#include "import/rules/families.h"

#define LARGEST_ORDER 64 /* each column costs about twenty nodes */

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

/* Clears the first column of `rows` with the best row from `done` on, which moves to that place. Drops the column. */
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
    /* Leaving alone the rows that need nothing keeps a zero pivot from spoiling the later ones. */
    rows = hx_where(b, hx_is(b, factors, 0), rows, hx_sub(b, rows, hx_mul(b, factors, scaled)));
    return hx_slice(b, hx_where(b, hx_is(b, places, (double)done), scaled, rows), -1, 1, width - 1, 1);
}

/* `matrix` has passed is_small_square. The leading axes of the two broadcast. */
static elimination eliminate(hx_builder *b, hx_value *matrix, hx_value *right_sides) {
    int64_t order = hx_dim(matrix, -1);
    hx_value *pivots[LARGEST_ORDER];
    pivots[0] = hx_along(b, HX_OP_SUM, hx_slice(b, matrix, -1, 0, 0, 1), -2); /* empty, for a matrix of no rows */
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

static hx_value *matrix_arg(hx_call *call) { return hx_arg(call, hx_has_arg(call, "A") ? "A" : "self"); }

static void lower_inverse(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *matrix = matrix_arg(call);
    if (hx_arg_bool(call, "check_errors", false)) hx_refuse(call, "check_errors=True is not supported");
    if (is_small_square(call, matrix))
        hx_yield(call, eliminate(b, matrix, identity_matrix(b, HX_F32, hx_dim(matrix, -1))).solution);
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
    if (hx_arg_bool(call, "check_errors", false)) hx_refuse(call, "check_errors=True is not supported");
    if (!is_small_square(call, matrix)) return;
    hx_shape vectors = matrix->type.shape;
    vectors.rank--;
    if (hx_rank(right_sides) == 1 || hx_shape_equal(&right_sides->type.shape, &vectors))
        hx_yield(call, hx_squeeze(b, solve(call, matrix, hx_unsqueeze(b, right_sides, -1)), -1));
    else
        hx_yield(call, solve(call, matrix, right_sides));
}

enum determinant { PLAIN, SIGN_AND_LOG, LOG };

static void lower_determinant(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *matrix = matrix_arg(call);
    if (!is_small_square(call, matrix)) return;
    hx_value *pivots = eliminate(b, matrix, hx_slice(b, matrix, -1, 0, 0, 1)).pivots;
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

/* By repeated squaring. */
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
    {"inverse", lower_inverse},
    {"linalg_inv", lower_inverse},
    {"linalg_inv_ex", lower_inverse},
    {"linalg_solve", lower_solve},
    {"linalg_solve_ex", lower_solve},
    {"_linalg_solve_ex", lower_solve},
    {"det", lower_determinant, PLAIN},
    {"linalg_det", lower_determinant, PLAIN},
    {"_linalg_det", lower_determinant, PLAIN},
    {"slogdet", lower_determinant, SIGN_AND_LOG},
    {"linalg_slogdet", lower_determinant, SIGN_AND_LOG},
    {"_linalg_slogdet", lower_determinant, SIGN_AND_LOG},
    {"logdet", lower_determinant, LOG},
    {"matrix_power", lower_matrix_power},
    {"linalg_matrix_power", lower_matrix_power},
    {0},
};
