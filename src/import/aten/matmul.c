/* Products of matrices and vectors. */
#include "import/aten/families.h"
#include "import/aten/layer_weight.h"
#include "ir/constant.h"

static hx_value *operand(hx_call *call, const char *name) {
    return hx_arg_as(call, name, hx_arg_dtype(call, "out_dtype", hx_result_dtype(call, 0)));
}

/* torch.matmul. A vector operand gets a temporary second axis, which is removed from the result. */
static hx_value *product(hx_call *call, hx_value *x, hx_value *y) {
    hx_builder *b = call->b;
    if (hx_rank(y) == 1) return hx_squeeze(b, product(call, x, hx_unsqueeze(b, y, 1)), -1);
    if (hx_rank(x) == 1) return hx_squeeze(b, product(call, hx_unsqueeze(b, x, 0), y), -2);
    /* Only a linear layer can keep its weight in 16 bits. */
    if (hx_is_narrow(y) && hx_rank(y) == 2)
        return hx_linear(b, x, hx_layer_weight(call, hx_transpose(b, y, 0, 1)), NULL);
    return hx_matmul(b, x, y, false, false);
}

/* mm, bmm, mv, dot and matmul differ only in the name of their second argument. */
static void lower_product(hx_call *call) {
    const char *second = "other";
    if (hx_has_arg(call, "mat2")) second = "mat2";
    if (hx_has_arg(call, "vec")) second = "vec";
    if (hx_has_arg(call, "tensor")) second = "tensor";
    hx_yield(call, product(call, operand(call, "self"), operand(call, second)));
}

/* Yields beta * self + alpha * term. If beta is 0, `self` is ignored, even if it holds NaN. */
static void yield_added_to_self(hx_call *call, hx_value *term) {
    hx_value *start = operand(call, "self");
    term = hx_scaled_by_arg(call, term, "alpha");
    if (hx_arg_real(call, "beta", 1) != 0) term = hx_any_sum(call->b, term, hx_scaled_by_arg(call, start, "beta"));
    hx_yield(call, term);
}

static void lower_addmm(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *bias = operand(call, "self"), *x = operand(call, "mat1"), *y = operand(call, "mat2");
    if (!hx_needs_rank(call, y, 2, 2)) return;
    bool is_linear = hx_has_float_dtype(x) && hx_rank(bias) == 1 && hx_count(bias) == hx_dim(y, 1) &&
                     hx_arg_real(call, "alpha", 1) == 1 && hx_arg_real(call, "beta", 1) == 1;
    if (is_linear)
        hx_yield(call, hx_linear(b, x, hx_layer_weight(call, hx_transpose(b, y, 0, 1)), bias));
    else
        yield_added_to_self(call, product(call, x, y));
}

static void lower_addmv(hx_call *call) {
    yield_added_to_self(call, product(call, operand(call, "mat"), operand(call, "vec")));
}

static hx_value *batch_product(hx_call *call) {
    return product(call, operand(call, "batch1"), operand(call, "batch2"));
}

static void lower_baddbmm(hx_call *call) { yield_added_to_self(call, batch_product(call)); }

static void lower_addbmm(hx_call *call) {
    yield_added_to_self(call, hx_squeeze(call->b, hx_along(call->b, HX_OP_SUM, batch_product(call), 0), 0));
}

static hx_value *outer_product(hx_call *call, const char *first) {
    return hx_any_product(call->b, hx_unsqueeze(call->b, operand(call, first), 1), operand(call, "vec2"));
}

static void lower_outer(hx_call *call) { hx_yield(call, outer_product(call, "self")); }
static void lower_addr(hx_call *call) { yield_added_to_self(call, outer_product(call, "vec1")); }

static void lower_vecdot(hx_call *call) {
    hx_value *terms = hx_mul(call->b, operand(call, "x"), operand(call, "y"));
    int axes = (1 << hx_arg_axis(call, "dim", hx_rank(terms), -1)) & hx_all_axes(terms);
    hx_yield_reduced(call, hx_reduce(call->b, HX_OP_SUM, terms, axes), axes);
}

static double product_cost(const hx_value *x, const hx_value *y) {
    return (double)hx_count(x) * (double)(hx_rank(y) == 1 ? 1 : hx_dim(y, -1));
}

static void lower_chain(hx_call *call) {
    hx_values factors = hx_arg_list(call, hx_has_arg(call, "matrices") ? "matrices" : "tensors");
    hx_value **items = factors.items;
    /* Do the cheapest product first, so that A @ B @ v is computed as A @ (B @ v). */
    for (int count = factors.count; count > 1 && hx_ok(call); count--) {
        int best = 0;
        for (int i = 1; i < count - 1; i++)
            if (product_cost(items[i], items[i + 1]) < product_cost(items[best], items[best + 1])) best = i;
        items[best] = product(call, items[best], items[best + 1]);
        for (int i = best + 1; i < count - 1; i++) items[i] = items[i + 1];
    }
    hx_yield(call, factors.count ? items[0] : NULL);
}

/* Grouped matmul, for a mixture of experts. `offs` splits the rows into runs, each with its own matrix. The runs depend
 * on the data, so each row is multiplied by every matrix, and one result is kept. Rows past the last run give zero. */
static void lower_grouped_product(hx_call *call) {
    hx_builder *b = call->b;
    bool is_fallback = call->variant;
    hx_value *rows = operand(call, is_fallback ? "input" : "self"),
             *experts = operand(call, is_fallback ? "weight" : "mat2");
    if (hx_rank(rows) != 2 || hx_rank(experts) != 3)
        hx_refuse(call, "only rows times a stack of matrices is supported");
    hx_value *ends = hx_arg_as(call, "offs", HX_I32);
    if (!hx_ok(call)) return;
    hx_value *runs_before = hx_at_most(b, hx_laid_along(b, ends, 0, 3), hx_positions(b, rows, 0, HX_I32));
    hx_value *choices =
        hx_expand(b, hx_count_true(b, runs_before, 1 << 0, HX_I32), HX_SHAPE(1, hx_dim(rows, 0), hx_dim(experts, 2)));
    hx_value *all = hx_pad(b, product(call, rows, experts), 0, 0, 1, 0);
    hx_yield(call, hx_squeeze(b, hx_gather_elements(b, all, choices, 0), 0));
}

static hx_value *rotate_components(hx_builder *b, hx_value *x, int axis, int by) {
    return hx_concat(b, (hx_value *[]){hx_slice(b, x, axis, by, 3 - by, 1), hx_slice(b, x, axis, 0, by, 1)}, 2, axis);
}

/* torch.cross defaults to the first axis of length 3, and linalg.cross to the last axis. */
static void lower_cross(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = operand(call, "self"), *y = operand(call, "other");
    int fallback = -1;
    for (int axis = hx_rank(x) - 1; call->variant && axis >= 0; axis--)
        if (hx_dim(x, axis) == 3) fallback = axis;
    int axis = hx_arg_axis(call, "dim", hx_rank(x), fallback);
    hx_yield(call, hx_sub(b, hx_mul(b, rotate_components(b, x, axis, 1), rotate_components(b, y, axis, 2)),
                          hx_mul(b, rotate_components(b, x, axis, 2), rotate_components(b, y, axis, 1))));
}

/* Repeats each element of x, and the whole of y, one axis at a time, so that the rank stays low. */
static void lower_kron(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = operand(call, "self"), *y = operand(call, "other");
    int rank = HX_MAX(hx_rank(x), hx_rank(y));
    x = hx_raise_rank(b, x, rank);
    y = hx_raise_rank(b, y, rank);
    for (int axis = 0; axis < rank && hx_ok(call); axis++) {
        int64_t inner = hx_dim(y, axis);
        if (inner == 0) {
            x = hx_slice(b, x, axis, 0, 0, 1);
            continue;
        }
        if (hx_dim(x, axis) > HX_MAX_ELEMENTS / inner) hx_refuse(call, "the result is too large");
        hx_value *places = hx_iota(b, HX_I64, hx_ok(call) ? hx_dim(x, axis) * inner : 0);
        x = hx_gather(b, x, hx_over(b, places, (double)inner), axis);
        y = hx_gather(b, y, hx_binary_number(b, HX_OP_REM, places, (double)inner), axis);
    }
    hx_yield(call, hx_any_product(b, x, y));
}

const hx_rule hx_matmul_rules[] = {
    {"matmul linalg_matmul mm _int_mm bmm mv dot vdot", lower_product},
    {"addmm", lower_addmm},
    {"addmv", lower_addmv},
    {"baddbmm", lower_baddbmm},
    {"addbmm", lower_addbmm},
    {"outer ger", lower_outer},
    {"addr", lower_addr},
    {"linalg_vecdot", lower_vecdot},
    {"linalg_multi_dot chain_matmul", lower_chain},
    {"_grouped_mm", lower_grouped_product},
    {"transformers::grouped_mm_fallback", lower_grouped_product, true},
    {"cross", lower_cross, true},
    {"linalg_cross", lower_cross},
    {"kron", lower_kron},
    {0},
};
