/* Normalization, alone and as ONNX Runtime fuses it with a residual sum or with embeddings. */
#include "import/onnx/ops/operands.h"

static double read_epsilon(hx_call *call, double fallback) {
    hx_arg_irrelevant(call, "stash_type"); /* the statistics are never computed in less than float32 */
    return hx_arg_real(call, "epsilon", fallback);
}

static void batch_norm(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "X");
    hx_value *mean = hx_arg(call, "mean"), *variance = hx_arg(call, "var"), *old[] = {mean, variance};
    bool trains = hx_arg_bool(call, "training_mode", hx_onnx_opset(call) < 14 && hx_result_count(call) > 1);
    double momentum = hx_arg_real(call, "momentum", 0.9);
    HX_REFUSE_IF(call, !hx_arg_bool(call, "spatial", true), "spatial=0 is not supported");
    HX_REFUSE_IF(call, x->lengths[1] || (trains && hx_bounded_axes(x)),
                 "its statistics cannot depend on a length that depends on the data");
    hx_value *value = hx_tensor_read(b, x);
    if (hx_rank(value) == 1) value = hx_unsqueeze(b, value, 1);
    if (trains) {
        int axes = hx_all_axes(value) & ~2;
        mean = hx_reduce(b, HX_OP_MEAN, value, axes);
        variance = hx_flatten(b, hx_reduce(b, HX_OP_MEAN, hx_square(b, hx_sub(b, value, mean)), axes));
        mean = hx_flatten(b, mean);
    }
    hx_value *y = hx_aten_value(call, "batch_norm", HX_ARG("input", value), HX_ARG("weight", hx_arg(call, "scale")),
                                HX_ARG("bias", hx_arg(call, "B")), HX_ARG("running_mean", mean),
                                HX_ARG("running_var", variance), HX_ARG("eps", read_epsilon(call, 1e-5)));
    hx_yield_like(call, hx_reshape(b, y, x->shape), x);
    for (int i = 0; trains && i < 2; i++)
        hx_yield(call, hx_add(b, hx_times(b, old[i], momentum), hx_times(b, i ? variance : mean, 1 - momentum)));
}

/* Gives each channel its group's number, if there is one for each group, as in opset 18. */
static hx_value *for_each_channel(hx_builder *b, hx_value *vector, int64_t channels, int64_t groups) {
    if (hx_count(vector) == channels) return vector;
    return hx_flatten(b, hx_expand(b, hx_unsqueeze(b, vector, 1), HX_SHAPE(groups, channels / groups)));
}

static hx_value *normalized_groups(hx_call *call, hx_value *x, int64_t groups) {
    if (!hx_needs_rank(call, x, 2, HX_MAX_RANK)) return x;
    hx_value *scale = for_each_channel(call->b, hx_arg(call, "scale"), hx_dim(x, 1), groups);
    hx_value *bias = for_each_channel(call->b, hx_arg(call, "B"), hx_dim(x, 1), groups);
    return hx_aten_value(call, "group_norm", HX_ARG("input", x), HX_ARG("num_groups", groups), HX_ARG("weight", scale),
                         HX_ARG("bias", bias), HX_ARG("eps", read_epsilon(call, 1e-5)));
}

static bool is_uniformly(const hx_value *x, double number) {
    for (int64_t i = 0; hx_is_constant(x) && x->data && i < hx_count(x); i++)
        if (hx_load_real(x->type.dtype, x->data, (size_t)i) != number) return false;
    return hx_is_constant(x) && x->data;
}

/* PyTorch's exporters write a group norm as a reshape to [N, groups, rest], and a plain instance norm of that. This
 * returns the tensor from before the reshape, or NULL if the node is no such norm. */
static hx_value *before_grouping(hx_call *call, const hx_value *x) {
    const hx_node *reshape = hx_made_by(x, HX_OP_RESHAPE);
    hx_value *whole = reshape ? reshape->in[0] : NULL;
    bool groups_channels = whole && hx_rank(x) == 3 && hx_rank(whole) >= 3 && hx_count(x) > 0 &&
                           hx_dim(whole, 0) == hx_dim(x, 0) && hx_dim(whole, 1) % hx_dim(x, 1) == 0;
    return groups_channels && is_uniformly(hx_arg(call, "scale"), 1) && is_uniformly(hx_arg(call, "B"), 0) ? whole
                                                                                                           : NULL;
}

/* An instance norm whose statistics leave out the padding of bounded axes. */
static hx_value *normalized_instances(hx_call *call, hx_tensor *x) {
    hx_builder *b = call->b;
    int rank = x->shape.rank, axes = (1 << rank) - 4;
    hx_value *count = hx_cast(b, hx_actual_count(b, x, axes), b->real), *filled = hx_is_filled(b, x, axes),
             *zero = hx_real(b, 0);
    hx_value *value = hx_read_padded(b, x, axes, zero);
    hx_value *centered =
        hx_where(b, filled, hx_sub(b, value, hx_div(b, hx_reduce(b, HX_OP_SUM, value, axes), count)), zero);
    hx_value *variance = hx_div(b, hx_reduce(b, HX_OP_SUM, hx_square(b, centered), axes), count);
    hx_value *factor = hx_mul(b, hx_unary(b, HX_OP_RSQRT, hx_plus(b, variance, read_epsilon(call, 1e-5))),
                              hx_laid_along(b, hx_arg(call, "scale"), 1, rank));
    return hx_add(b, hx_mul(b, centered, factor), hx_laid_along(b, hx_arg(call, "B"), 1, rank));
}

/* The variant is true for an instance norm, which has a group for each channel. */
static void group_norm(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "X");
    if (call->variant && hx_bounded_axes(x) > 3 && !x->lengths[1]) {
        hx_yield_like(call, normalized_instances(call, x), x);
        return;
    }
    HX_REFUSE_IF(call, hx_bounded_axes(x) > 1, "only the length of its batch may depend on the data");
    hx_value *value = hx_tensor_read(call->b, x), *whole = call->variant ? before_grouping(call, value) : NULL;
    int64_t groups = call->variant ? HX_MAX(x->shape.dims[1], 1) : hx_arg_count(call, "num_groups", 0);
    value = whole ? hx_aten_value(call, "group_norm", HX_ARG("input", whole), HX_ARG("num_groups", groups),
                                  HX_ARG("eps", read_epsilon(call, 1e-5)))
                  : normalized_groups(call, value, groups);
    hx_yield_like(call, hx_reshape(call->b, value, x->shape), x);
}

static void fused_group_norm(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "X"), *skip = hx_arg_optional(call, "skip"), *bias = hx_arg_optional(call, "bias");
    bool is_last = hx_arg_bool(call, "channels_last", true);
    HX_REFUSE_IF(call, !is_last && (skip || bias), "its sum needs channels_last");
    if (skip) x = hx_add(b, x, hx_rank(skip) == 2 ? hx_unsqueeze(b, hx_unsqueeze(b, skip, 1), 1) : skip);
    if (bias) x = hx_add(b, x, bias);
    hx_value *y = normalized_groups(call, is_last ? hx_move_axis(b, x, -1, 1) : x, hx_arg_count(call, "groups", 0));
    if (is_last) y = hx_move_axis(b, y, 1, -1);
    hx_yield(call, hx_arg_bool(call, "activation", false) ? hx_unary(b, HX_OP_SILU, y) : y);
    hx_yield(call, x);
}

enum { LAYER, RMS };

/* Yields the norm of x over the axes from `first` on, and then its statistics if they are needed. A scale or bias may
 * broadcast to x in any way. Only one that fits the normalized axes can be part of the IR's op. */
static void yield_trailing_norm(hx_call *call, hx_tensor *x, int first, double default_epsilon, int results) {
    hx_builder *b = call->b;
    hx_value *scale = hx_arg(call, "scale"), *bias = hx_arg_optional(call, "B"), *value = hx_tensor_read(b, x);
    HX_REFUSE_IF(call, hx_bounded_axes(x) >> first, "it cannot normalize an axis whose length depends on the data");
    hx_shape normalized = {x->shape.rank - first};
    for (int i = 0; i < normalized.rank; i++) normalized.dims[i] = x->shape.dims[first + i];
    bool fits = hx_rank(scale) <= normalized.rank && (!bias || hx_rank(bias) <= normalized.rank);
    hx_tensors y =
        hx_aten_results(call, results, call->variant == RMS ? "rms_norm" : "layer_norm", HX_ARG("input", value),
                        HX_ARG("normalized_shape", normalized), HX_ARG("eps", read_epsilon(call, default_epsilon)),
                        HX_ARG("weight", fits ? hx_expand(b, scale, normalized) : NULL),
                        HX_ARG("bias", fits && bias ? hx_expand(b, bias, normalized) : NULL));
    if (!y.count) return;
    value = hx_tensor_read(b, y.items[0]);
    if (!fits) value = bias ? hx_add(b, hx_mul(b, value, scale), bias) : hx_mul(b, value, scale);
    hx_yield_like(call, value, x);
    for (int i = 1; i < y.count; i++)
        hx_yield_tensor(call, hx_tensor_like(b, x, hx_tensor_read(b, y.items[i]), HX_F32));
}

static void trailing_norm(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "X");
    bool needs_statistics = hx_result_is_needed(call, 1) || hx_result_is_needed(call, 2);
    yield_trailing_norm(call, x, hx_arg_axis(call, "axis", x->shape.rank, -1), 1e-5,
                        !needs_statistics      ? 1
                        : call->variant == RMS ? 2
                                               : 3);
}

/* Yields the norm of a sum over its last axis. */
static void yield_norm_of_sum(hx_call *call, hx_value *sum) {
    hx_tensor *x = hx_tensor_create(call->b, sum, hx_result_torch_dtype(call));
    if (hx_ok(call) && hx_has_rank(call, x, 1, HX_MAX_RANK)) yield_trailing_norm(call, x, x->shape.rank - 1, 1e-12, 1);
}

/* The bias is added first, so that it folds into the layer before. */
static void skip_norm(hx_call *call) {
    hx_value *sum = hx_arg(call, "input");
    if (hx_has_arg(call, "bias")) sum = hx_add(call->b, sum, hx_arg(call, "bias"));
    sum = hx_add(call->b, sum, hx_arg(call, "skip"));
    yield_norm_of_sum(call, sum);
    hx_yield(call, NULL); /* the mean and the inverse deviation, which ONNX Runtime gives only in training */
    hx_yield(call, NULL);
    hx_yield(call, sum);
}

static hx_value *embedded(hx_call *call, const char *table, hx_value *ids) {
    return hx_aten_value(call, "embedding", HX_ARG("weight", hx_arg_tensor(call, table)), HX_ARG("indices", ids));
}

static void embed_norm(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *ids = hx_arg(call, "input_ids"), *positions = hx_arg_optional(call, "position_ids"),
             *mask = hx_arg_optional(call, "mask");
    hx_arg_irrelevant(call, "mask_index_type"); /* it only tells whether the second result is used */
    if (!hx_needs_rank(call, ids, 2, 2)) return;
    hx_value *sum = embedded(call, "word_embedding", ids);
    if (hx_has_arg(call, "segment_ids"))
        sum = hx_add(b, sum, embedded(call, "segment_embedding", hx_arg(call, "segment_ids")));
    sum = hx_add(b, sum,
                 embedded(call, "position_embedding", positions ? positions : hx_iota(b, HX_I64, hx_dim(ids, 1))));
    yield_norm_of_sum(call, sum);
    hx_yield(call, mask ? hx_flatten(b, hx_count_true(b, hx_is(b, mask, 1), 1 << 1, HX_I32))
                        : hx_full(b, HX_I32, HX_SHAPE(hx_dim(ids, 0)), 0));
    hx_yield(call, sum);
}

static void lp_norm(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "input");
    int axis = hx_arg_axis(call, "axis", hx_rank(x), -1);
    hx_value *norm = hx_vector_norm(call, x, (double)hx_arg_count(call, "p", 2), (1 << axis) & hx_all_axes(x));
    hx_yield(call, hx_div(b, x, hx_replace(b, norm, hx_is(b, norm, 0), 1)));
}

static void mean_variance_norm(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "X");
    int axes = hx_has_arg(call, "axes") ? hx_arg_axes(call, "axes", hx_rank(x)) : 1 | 1 << 2 | 1 << 3;
    hx_value *centered = hx_sub(b, x, hx_reduce(b, HX_OP_MEAN, x, axes));
    hx_value *deviation = hx_sqrt(b, hx_reduce(b, HX_OP_MEAN, hx_square(b, centered), axes));
    hx_yield(call, hx_div(b, centered, hx_plus(b, deviation, read_epsilon(call, 1e-9))));
}

static void local_response_norm(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "X");
    int64_t size = hx_arg_count(call, "size", 0);
    if (!hx_needs_rank(call, x, 2, HX_MAX_RANK)) return;
    hx_shape planes = HX_SHAPE(hx_dim(x, 0), 1, hx_dim(x, 1), hx_shape_span(&x->type.shape, 2, hx_rank(x)));
    hx_value *squares = hx_pad(b, hx_reshape(b, hx_square(b, x), planes), 2, (size - 1) / 2, size / 2, 0);
    hx_value *means = hx_aten_value(call, "avg_pool2d", HX_ARG("self", squares),
                                    HX_ARG("kernel_size", HX_INTS(size, 1)), HX_ARG("stride", 1));
    means = hx_times(b, hx_reshape(b, means, x->type.shape), hx_arg_real(call, "alpha", 1e-4));
    hx_yield(
        call,
        hx_div(b, x, hx_power(b, hx_plus(b, means, hx_arg_real(call, "bias", 1)), hx_arg_real(call, "beta", 0.75))));
}

const hx_onnx_op hx_onnx_norm_ops[] = {
    {"BatchNormalization", "X scale B mean var", batch_norm, .takes_bounded = true},
    {"InstanceNormalization", "X scale B", group_norm, true, .takes_bounded = true},
    {"GroupNormalization", "X scale B", group_norm, .takes_bounded = true},
    {"LayerNormalization", "X scale B", trailing_norm, LAYER, .takes_bounded = true},
    {"RMSNormalization SimplifiedLayerNormalization com.microsoft.SimplifiedLayerNormalization", "X scale",
     trailing_norm, RMS, .takes_bounded = true},
    {"LpNormalization", "input", lp_norm},
    {"MeanVarianceNormalization", "X", mean_variance_norm},
    {"LRN", "X", local_response_norm},
    {"com.microsoft.GroupNorm", "X scale B", fused_group_norm},
    {"com.microsoft.SkipGroupNorm", "X scale B skip bias", fused_group_norm},
    {"com.microsoft.SkipLayerNormalization", "input skip scale B bias", skip_norm, LAYER},
    {"com.microsoft.SkipSimplifiedLayerNormalization", "input skip scale bias", skip_norm, RMS},
    {"com.microsoft.EmbedLayerNormalization",
     "input_ids segment_ids word_embedding position_embedding segment_embedding scale B mask position_ids", embed_norm},
    {0},
};
