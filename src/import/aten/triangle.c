/* Diagonals and triangles of matrices. The masks are constants, so each op costs one select. */
#include "import/aten/families.h"

enum part { LOWER, UPPER };

/* Reads a diagonal's offset, clamped against overflow. All offsets that lie outside the matrix give the same result. */
static int64_t diagonal_arg(hx_call *call, const char *name) {
    int64_t offset = hx_arg_int(call, name, 0);
    return HX_MAX(-HX_MAX_ELEMENTS, HX_MIN(offset, HX_MAX_ELEMENTS));
}

/* A mask [rows, columns] that compares each element's diagonal, column - row, with `offset`. */
static hx_value *diagonal_mask(hx_builder *b, hx_op comparison, int64_t rows, int64_t columns, int64_t offset) {
    hx_value *on_diagonal = hx_unsqueeze(b, hx_plus(b, hx_iota(b, HX_I64, rows), (double)offset), 1);
    return hx_binary(b, comparison, hx_iota(b, HX_I64, columns), on_diagonal);
}

static void lower_triangle(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "self"), *zero = hx_number_like(b, x, 0);
    int64_t offset = diagonal_arg(call, "diagonal");
    if (!hx_needs_rank(call, x, 2, HX_MAX_RANK)) return;
    bool is_lower = call->variant == LOWER;
    hx_value *left = diagonal_mask(b, is_lower ? HX_OP_LE : HX_OP_LT, hx_dim(x, -2), hx_dim(x, -1), offset);
    hx_yield(call, hx_where(b, left, is_lower ? x : zero, is_lower ? zero : x));
}

static void lower_triangle_indices(hx_call *call) {
    int64_t rows = hx_arg_int(call, "row", 0), columns = hx_arg_int(call, "col", 0);
    hx_value *indices =
        hx_triangle_indices(call->b, rows, columns, diagonal_arg(call, "offset"), call->variant == LOWER);
    hx_yield(call, hx_cast(call->b, indices, hx_arg_dtype(call, "dtype", HX_I64)));
}

/* Each vector along the last axis becomes diagonal `offset` of a square matrix. */
static hx_value *embed_diagonal(hx_builder *b, hx_value *x, int64_t offset) {
    x = hx_pad(b, x, -1, HX_MAX(0, offset), HX_MAX(0, -offset), 0);
    if (!hx_builder_ok(b)) return x;
    hx_value *mask = diagonal_mask(b, HX_OP_EQ, hx_dim(x, -1), hx_dim(x, -1), offset);
    return hx_where(b, mask, hx_unsqueeze(b, x, -2), hx_number_like(b, x, 0));
}

static void lower_diag_embed(hx_call *call) {
    hx_value *matrices = embed_diagonal(call->b, hx_arg(call, "self"), diagonal_arg(call, "offset"));
    int rank = hx_rank(matrices), axes[HX_MAX_RANK], next = 0;
    int rows = hx_arg_axis(call, "dim1", rank, -2), columns = hx_arg_axis(call, "dim2", rank, -1);
    if (!hx_ok(call)) return;
    for (int axis = 0; axis < rank; axis++) axes[axis] = axis == rows || axis == columns ? rank - 1 : next++;
    axes[rows] = rank - 2;
    hx_yield(call, hx_permute(call->b, matrices, axes));
}

static void lower_diagflat(hx_call *call) {
    hx_yield(call, embed_diagonal(call->b, hx_flatten(call->b, hx_arg(call, "self")), diagonal_arg(call, "offset")));
}

static hx_value *matrix_diagonal(hx_call *call, hx_value *x, int64_t offset) {
    if (!hx_needs_rank(call, x, 2, 2)) return x;
    int64_t row = HX_MAX(0, -offset), column = HX_MAX(0, offset), width = hx_dim(x, 1);
    int64_t length = HX_MAX(0, HX_MIN(hx_dim(x, 0) - row, width - column));
    return hx_slice(call->b, hx_flatten(call->b, x), 0, length ? row * width + column : 0, length, width + 1);
}

static void lower_diag(hx_call *call) {
    hx_value *x = hx_arg(call, "self");
    int64_t offset = diagonal_arg(call, "diagonal");
    hx_yield(call, hx_rank(x) == 1 ? embed_diagonal(call->b, x, offset) : matrix_diagonal(call, x, offset));
}

static void lower_trace(hx_call *call) {
    hx_value *diagonal = matrix_diagonal(call, hx_arg_as(call, "self", hx_result_dtype(call, 0)), 0);
    hx_yield(call, hx_squeeze(call->b, hx_along(call->b, HX_OP_SUM, diagonal, 0), 0));
}

static void lower_block_diag(hx_call *call) {
    hx_builder *b = call->b;
    hx_values blocks = hx_arg_list(call, "tensors");
    int64_t width = 0, column = 0;
    for (int i = 0; i < blocks.count; i++) {
        blocks.items[i] = hx_raise_rank(b, hx_cast(b, blocks.items[i], hx_result_dtype(call, 0)), 2);
        if (!hx_needs_rank(call, blocks.items[i], 2, 2)) return;
        width += hx_dim(blocks.items[i], 1);
    }
    for (int i = 0; i < blocks.count; i++) {
        int64_t start = column;
        column += hx_dim(blocks.items[i], 1);
        blocks.items[i] = hx_pad(b, blocks.items[i], 1, start, width - column, 0);
    }
    hx_yield(call, hx_concat(b, blocks.items, blocks.count, 0));
}

const hx_rule hx_triangle_rules[] = {
    {"tril", lower_triangle, LOWER},
    {"triu", lower_triangle, UPPER},
    {"tril_indices", lower_triangle_indices, LOWER},
    {"triu_indices", lower_triangle_indices, UPPER},
    {"diag_embed", lower_diag_embed},
    {"diagflat", lower_diagflat},
    {"diag", lower_diag},
    {"trace", lower_trace},
    {"block_diag", lower_block_diag},
    {0},
};
