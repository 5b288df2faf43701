/* Reductions, running totals, rankings and losses. */
#include <math.h>

#include "import/onnx/ops/operands.h"
#include "import/onnx/sizes.h"

enum { SUM, MEAN, PRODUCT, LARGEST, SMALLEST, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };

static hx_tensor *reduced_by(hx_call *call, const char *op, hx_tensor *x, hx_ints axes) {
    hx_tensor *y = hx_aten(call, op, HX_ARG("self", x), HX_ARG("dim", axes), HX_ARG("keepdim", true));
    return hx_keep_lengths(call->b, y, x, ~hx_axis_mask(axes));
}

static hx_tensor *mapped_by(hx_call *call, const char *op, hx_tensor *x) {
    return hx_aten(call, op, HX_ARG("self", x));
}

/* Unlike PyTorch's, the largest of no elements is the lowest number, and the smallest is the highest. */
static hx_tensor *extreme(hx_call *call, hx_tensor *x, hx_ints axes, bool is_largest) {
    hx_builder *b = call->b;
    int mask = hx_axis_mask(axes);
    hx_value *none = hx_extreme_number(b, hx_computed_dtype(x->dtype), is_largest);
    hx_value *value = hx_read_padded(b, x, mask, none);
    if (hx_reduced_count(value, mask) == 0) {
        hx_shape shape = x->shape;
        for (int i = 0; i < axes.count; i++) shape.dims[axes.items[i]] = 1;
        value = hx_expand(b, none, shape);
    }
    hx_tensor *filled = hx_tensor_create(b, value, x->dtype);
    return hx_ok(call) ? hx_keep_lengths(b, reduced_by(call, is_largest ? "amax" : "amin", filled, axes), x, ~mask) : x;
}

static hx_tensor *integer_mean(hx_call *call, hx_tensor *x, hx_ints axes) {
    hx_builder *b = call->b;
    hx_tensor *sum = reduced_by(call, "sum.dim_IntList", hx_tensor_like(b, x, hx_tensor_read(b, x), HX_I64), axes);
    hx_value *count = hx_binary_number(b, HX_OP_MAX, hx_actual_count(b, x, hx_axis_mask(axes)), 1);
    return hx_tensor_like(b, sum, hx_div(b, hx_tensor_read(b, sum), count), x->dtype);
}

static hx_tensor *reduced(hx_call *call, int kind, hx_tensor *x, hx_ints axes) {
    hx_builder *b = call->b;
    if (!hx_dtype_is_float(x->dtype) && (kind == L2 || kind >= LOG_SUM)) {
        hx_tensor *y = reduced(call, kind, hx_tensor_like(b, x, hx_tensor_read(b, x), HX_F64), axes);
        return hx_tensor_like(b, y, hx_tensor_read(b, y), x->dtype);
    }
    switch (kind) {
    case SUM: return reduced_by(call, "sum.dim_IntList", x, axes);
    case MEAN: return hx_dtype_is_float(x->dtype) ? reduced_by(call, "mean.dim", x, axes) : integer_mean(call, x, axes);
    case PRODUCT: return reduced_by(call, "prod.dim_int", x, axes);
    case L1: return reduced(call, SUM, mapped_by(call, "abs", x), axes);
    case L2: return reduced_by(call, "linalg_vector_norm", x, axes);
    case SUM_SQUARE: return reduced(call, SUM, mapped_by(call, "square", x), axes);
    case LOG_SUM: return mapped_by(call, "log", reduced(call, SUM, x, axes));
    case LOG_SUM_EXP: return reduced_by(call, "logsumexp", x, axes);
    default: return extreme(call, x, axes, kind == LARGEST);
    }
}

static void reduce(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "data");
    int rank = x->shape.rank;
    hx_ints axes = hx_arg_axis_list(call, "axes", rank, 0);
    bool keeps = hx_arg_bool(call, "keepdims", true), skips = hx_arg_bool(call, "noop_with_empty_axes", false);
    int64_t all[HX_MAX_RANK + 1] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
    /* With no axis to reduce, the op's other steps still apply. So each element is reduced alone, on a new axis. */
    if (axes.count == 0 && (skips || rank == 0)) {
        x = hx_add_unit_axes(call, x, 1 << rank);
        axes = (hx_ints){&all[rank], 1};
        keeps = false;
    } else if (axes.count == 0) {
        axes = (hx_ints){all, rank};
    }
    if (!hx_ok(call)) return;
    hx_yield_tensor(call,
                    hx_remove_unit_axes(call, reduced(call, call->variant, x, axes), keeps ? 0 : hx_axis_mask(axes)));
}

static void index_of_extreme(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "data");
    int axis = hx_arg_axis(call, "axis", x->shape.rank, 0);
    bool takes_last = hx_arg_bool(call, "select_last_index", false);
    hx_tensor *y = hx_aten(call, call->variant == LARGEST ? "argmax" : "argmin",
                           HX_ARG("self", takes_last ? hx_flipped(call, x, axis) : x), HX_ARG("dim", axis),
                           HX_ARG("keepdim", true));
    y = hx_keep_lengths(b, y, x, ~(1 << axis));
    if (takes_last)
        y = hx_tensor_like(b, y, hx_sub(b, hx_plus(b, hx_extent_of(b, x, axis).length, -1), hx_tensor_read(b, y)),
                           HX_I64);
    hx_yield_tensor(call, hx_remove_unit_axes(call, y, hx_arg_bool(call, "keepdims", true) ? 0 : 1 << axis));
}

static void top_k(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "X");
    int axis = hx_arg_axis(call, "axis", x->shape.rank, -1);
    hx_value *k = hx_arg(call, "k");
    if (!hx_expect(call, hx_count(k) == 1, "its k is not one number")) return;
    hx_arg_irrelevant(call, "sorted"); /* sorted output is valid either way */
    hx_tensors best = hx_aten_results(call, 2, "topk", HX_ARG("self", x), HX_ARG("k", hx_size_at(call->b, k, 0)),
                                      HX_ARG("dim", axis), HX_ARG("largest", hx_arg_bool(call, "largest", true)));
    for (int i = 0; i < best.count; i++) hx_yield_keeping(call, best.items[i], x, ~(1 << axis));
}

static void running_total(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "x");
    int axis = hx_arg_axis(call, "axis", x->shape.rank, 0);
    bool reverses = hx_arg_bool(call, "reverse", false);
    if (!hx_has_rank(call, x, 1, HX_MAX_RANK)) return;
    hx_value *y = hx_tensor_read(b, reverses ? hx_flipped(call, x, axis) : x);
    if (hx_arg_bool(call, "exclusive", false))
        y = hx_slice(b, hx_pad(b, y, axis, 1, 0, call->variant == PRODUCT), axis, 0, x->shape.dims[axis], 1);
    const char *op = call->variant == SUM ? "cumsum" : call->variant == PRODUCT ? "cumprod" : "logcumsumexp";
    x = hx_tensor_like(b, x, hx_aten_value(call, op, HX_ARG("self", y), HX_ARG("dim", axis)), x->dtype);
    hx_yield_tensor(call, reverses ? hx_flipped(call, x, axis) : x);
}

/* The axis of a log-softmax, as a mask, or 0 for any other node. In float64 it is x - log(sum(exp(x))). */
static int log_softmax_axes(const hx_node *node) {
    if (node->op == HX_OP_LOG_SOFTMAX) return 1 << node->attr.axis;
    const hx_node *logarithm = node->op == HX_OP_SUB ? hx_made_by(node->in[1], HX_OP_LOG) : NULL;
    const hx_node *sum = logarithm ? hx_made_by(logarithm->in[0], HX_OP_SUM) : NULL;
    const hx_node *powers = sum ? hx_made_by(sum->in[0], HX_OP_EXP) : NULL;
    return powers && powers->in[0] == node->in[0] ? sum->attr.reduce.axes : 0;
}

/* The log-probability of a near-certain class is close to 0, and a log-softmax loses its digits. A loss needs them, so
 * this takes it from the other classes instead. An x that is no log-softmax is returned as it is. */
static hx_value *with_small_losses(hx_builder *b, hx_value *x, int depth) {
    const hx_node *node = x->producer;
    if (node && depth > 0 && (node->op == HX_OP_RESHAPE || node->op == HX_OP_PERMUTE))
        return hx_emit(b, node->op, (hx_value *[]){with_small_losses(b, node->in[0], depth - 1)}, 1, &node->attr);
    int axes = node ? log_softmax_axes(node) : 0;
    if (!axes) return x;
    hx_value *is_likely = hx_is_above(b, x, -0.5);
    hx_value *others = hx_reduce(b, HX_OP_SUM, hx_replace(b, hx_exp(b, x), is_likely, 0), axes);
    return hx_where(b, is_likely, hx_log1p(b, hx_neg(b, others)), x);
}

/* The variant is true if the scores need a log-softmax first. That is then the second result. */
static void likelihood_loss(hx_call *call) {
    static const int reductions[] = {1, 0, 2};
    hx_tensor *x = hx_arg_tensor(call, "input");
    if (call->variant) x = hx_aten(call, "log_softmax.int", HX_ARG("self", x), HX_ARG("dim", 1));
    x = hx_tensor_like(call->b, x, with_small_losses(call->b, hx_tensor_read(call->b, x), HX_MAX_RANK), x->dtype);
    hx_yield_tensor(call,
                    hx_aten(call, "nll_loss_nd", HX_ARG("self", x), HX_ARG("target", hx_arg_tensor(call, "target")),
                            HX_ARG("weight", hx_arg_optional_tensor(call, "weight")),
                            HX_ARG("reduction", reductions[hx_arg_choice(call, "reduction", "mean none sum")]),
                            HX_ARG("ignore_index", hx_arg_int(call, "ignore_index", -100))));
    if (call->variant) hx_yield_tensor(call, x);
}

#define REDUCTION(type, kind) {type, "data axes", reduce, kind, .takes_bounded = true}

const hx_onnx_op hx_onnx_reduction_ops[] = {
    REDUCTION("ReduceSum", SUM),
    REDUCTION("ReduceMean", MEAN),
    REDUCTION("ReduceProd", PRODUCT),
    REDUCTION("ReduceMax", LARGEST),
    REDUCTION("ReduceMin", SMALLEST),
    REDUCTION("ReduceL1", L1),
    REDUCTION("ReduceL2", L2),
    REDUCTION("ReduceSumSquare", SUM_SQUARE),
    REDUCTION("ReduceLogSum", LOG_SUM),
    REDUCTION("ReduceLogSumExp", LOG_SUM_EXP),
    {"ArgMax", "data", index_of_extreme, LARGEST, .takes_bounded = true},
    {"ArgMin", "data", index_of_extreme, SMALLEST, .takes_bounded = true},
    {"TopK", "X k", top_k, .takes_bounded = true},
    {"CumSum", "x axis", running_total, SUM, .takes_bounded = true},
    {"CumProd", "x axis", running_total, PRODUCT, .takes_bounded = true},
    {"LogCumSumExp", "x", running_total, LOG_SUM_EXP, .takes_bounded = true},
    {"NegativeLogLikelihoodLoss", "input target weight", likelihood_loss},
    {"SoftmaxCrossEntropyLoss", "input target weight", likelihood_loss, true},
    {0},
};
