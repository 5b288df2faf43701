/* Matrix products, and the rest of linear algebra. */
#include "import/onnx/ops/activation.h"
#include "import/onnx/ops/operands.h"

/* torch.matmul, with the lengths of the left operand's rows, the right operand's columns, and either's batch. */
static hx_tensor *product(hx_call *call, hx_tensor *left, hx_tensor *right) {
    if (!hx_has_rank(call, left, 1, HX_MAX_RANK) || !hx_has_rank(call, right, 1, HX_MAX_RANK)) return left;
    if (!hx_bounded_axes(left) && !hx_bounded_axes(right))
        return hx_aten(call, "matmul", HX_ARG("self", left), HX_ARG("other", right));
    int rank = HX_MAX(HX_MAX(left->shape.rank, right->shape.rank), 2), rows = rank - 2, columns = rank - 1;
    int vectors = (left->shape.rank == 1) << rows | (right->shape.rank == 1) << columns;
    if (right->shape.rank == 1) right = hx_add_unit_axes(call, right, 2);
    left = hx_add_unit_axes(call, left, (1 << (rank - left->shape.rank)) - 1);
    hx_tensor *raised = hx_add_unit_axes(call, right, (1 << (rank - right->shape.rank)) - 1);
    if (!hx_ok(call)) return left;
    if (left->lengths[columns] || raised->lengths[rows])
        right = raised = hx_conform(call->b, raised, rows, hx_extent_of(call->b, left, columns));
    hx_tensor *y = hx_aten(call, "matmul", HX_ARG("self", left), HX_ARG("other", right));
    y = hx_keep_lengths(call->b, hx_keep_lengths(call->b, y, left, ~(1 << columns)), raised, ~(1 << rows));
    return hx_remove_unit_axes(call, y, vectors);
}

static void matmul(hx_call *call) {
    hx_yield_tensor(call, product(call, hx_arg_tensor(call, "A"), hx_arg_tensor(call, "B")));
}

/* An integer tensor is scaled as floats, and cut back. */
static hx_tensor *scaled(hx_call *call, hx_tensor *x, double factor) {
    if (factor == 1) return x;
    hx_dtype dtype = hx_dtype_is_float(x->dtype) ? x->dtype : HX_F64;
    return hx_aten(call, "mul.Tensor", HX_ARG("self", x), HX_ARG("other", factor), HX_RESULT_DTYPE(dtype));
}

static hx_tensor *general_product(hx_call *call, hx_tensor *left, hx_tensor *right, hx_tensor *addend) {
    hx_builder *b = call->b;
    double alpha = hx_arg_real(call, "alpha", 1), beta = hx_arg_real(call, "beta", 1);
    bool flips_left = hx_arg_bool(call, "transA", false), flips_right = hx_arg_bool(call, "transB", false);
    if (!hx_has_rank(call, left, 1, HX_MAX_RANK) || !hx_has_rank(call, right, 2, 2)) return left;
    if (flips_left && left->shape.rank > 1) left = hx_swap_last_axes(b, left);
    if (beta == 0) addend = NULL;
    hx_tensor *y;
    if (hx_bounded_axes(right) || left->lengths[left->shape.rank - 1]) {
        y = product(call, left, flips_right ? hx_swap_last_axes(b, right) : right);
    } else {
        bool is_bias = addend && addend->shape.rank == 1 && !addend->lengths[0] && alpha == 1 && beta == 1;
        y = hx_aten(call, "linear", HX_ARG("input", left),
                    HX_ARG("weight", flips_right ? right : hx_swap_last_axes(b, right)),
                    HX_ARG("bias", is_bias ? addend : NULL));
        y = hx_keep_lengths(b, y, left, ~0);
        if (is_bias) return y;
    }
    y = scaled(call, y, alpha);
    if (addend) y = hx_aten(call, "add.Tensor", HX_ARG("self", y), HX_ARG("other", scaled(call, addend, beta)));
    return y->dtype == left->dtype ? y : hx_tensor_like(b, y, hx_tensor_read(b, y), left->dtype);
}

static hx_tensor *gemm_of_inputs(hx_call *call) {
    return general_product(call, hx_arg_tensor(call, "A"), hx_arg_tensor(call, "B"), hx_arg_optional_tensor(call, "C"));
}

static void gemm(hx_call *call) { hx_yield_tensor(call, gemm_of_inputs(call)); }

static void fused_gemm(hx_call *call) {
    hx_tensor *y = gemm_of_inputs(call);
    hx_onnx_activation activation = hx_activation_named(call, hx_arg_text(call, "activation", "Affine"));
    activation.settings[0] = hx_arg_real(call, "activation_alpha", activation.settings[0]);
    activation.settings[1] = hx_arg_real(
        call, hx_has_arg(call, "activation_gamma") ? "activation_gamma" : "activation_beta", activation.settings[1]);
    hx_yield_like(call, hx_activate(call, &activation, hx_tensor_read(call->b, y)), y);
}

static hx_value *fused_operand(hx_call *call, const char *name, const char *flag, const char *batch_flag) {
    hx_value *x = hx_arg(call, name);
    if (hx_arg_bool(call, batch_flag, false)) x = hx_move_axis(call->b, x, 0, -2);
    return hx_arg_bool(call, flag, false) && hx_rank(x) > 1 ? hx_transpose(call->b, x, -1, -2) : x;
}

static void fused_matmul(hx_call *call) {
    hx_value *y = hx_aten_value(call, "matmul", HX_ARG("self", fused_operand(call, "A", "transA", "transBatchA")),
                                HX_ARG("other", fused_operand(call, "B", "transB", "transBatchB")));
    hx_yield(call, hx_times(call->b, y, hx_arg_real(call, "alpha", 1)));
}

static void gemm_fast_gelu(hx_call *call) {
    hx_value *y = hx_tensor_read(call->b, product(call, hx_arg_tensor(call, "X"), hx_arg_tensor(call, "W")));
    if (hx_has_arg(call, "bias")) y = hx_add(call->b, y, hx_arg(call, "bias"));
    hx_yield(call, hx_aten_value(call, "gelu", HX_ARG("self", y), HX_ARG("approximate", "tanh")));
}

/* For a mixture of experts. The choices depend on the data, so each row is multiplied by every expert. */
static void grouped_matmul(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *rows = hx_arg(call, "input"), *experts = hx_arg(call, "weights"),
             *choices = hx_arg(call, "group_indices");
    if (!hx_needs_rank(call, rows, 2, 2) || !hx_needs_rank(call, experts, 3, 3) || !hx_needs_rank(call, choices, 2, 2))
        return;
    if (!hx_arg_bool(call, "transB", false)) experts = hx_transpose(b, experts, 1, 2);
    if (!hx_ok(call)) return;
    int64_t count = hx_dim(experts, 0), width = hx_dim(experts, 1);
    hx_value *bias = hx_has_arg(call, "bias") ? hx_flatten(b, hx_arg(call, "bias")) : NULL;
    hx_value *all =
        hx_aten_value(call, "linear", HX_ARG("input", rows), HX_ARG("bias", bias),
                      HX_ARG("weight", hx_reshape(b, experts, HX_SHAPE(count * width, hx_dim(experts, 2)))));
    choices = hx_expand(b, hx_unsqueeze(b, choices, 2), HX_SHAPE(hx_dim(rows, 0), hx_dim(choices, 1), width));
    hx_yield(call, hx_gather_elements(b, hx_reshape(b, all, HX_SHAPE(hx_dim(rows, 0), count, width)), choices, 1));
}

const hx_onnx_op hx_onnx_products_ops[] = {
    {"MatMul", "A B", matmul, .takes_bounded = true},
    {"Gemm", "A B C", gemm, .takes_bounded = true},
    {"GroupedMatMul", "input weights group_indices bias", grouped_matmul},
    {"Einsum", "tensors...", .aten = "einsum"},
    {"Det", "A", .aten = "linalg_det"},
    {"com.microsoft.Inverse", "A", .aten = "linalg_inv"},
    {"com.microsoft.FusedGemm", "A B C", fused_gemm, .takes_bounded = true},
    {"com.microsoft.FusedMatMul com.microsoft.TransposeMatMul", "A B", fused_matmul},
    {"com.microsoft.GemmFastGelu", "X W bias", gemm_fast_gelu},
    {0},
};
