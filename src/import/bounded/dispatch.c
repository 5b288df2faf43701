/* Chooses a node's adapter, and reconciles the lengths of its results with the sizes that the file declares. */
#include "import/bounded/adapters.h"

#include <string.h>

#include "import/aten/families.h"

static void adapt_broadcast(hx_call *call, const hx_rule *rule, int kind) {
    hx_extents extents = hx_align_broadcast(call, hx_list_tensor_args(call, NULL));
    /* Integer division by zero fails the run, so the divisor's padding must not be zero. */
    if (kind == HX_DIVIDES && !hx_dtype_is_float(hx_result_dtype(call, 0)))
        hx_substitute_padding(call, "other", ~0, hx_real(call->b, 1));
    rule->lower(call);
    for (int axis = 0; axis < extents.rank; axis++) hx_bound_results(call, axis, extents.axes[axis].length);
}

/* For ops that work along `dim`, which must not be a bounded axis. The setting is the default value of `dim`. */
static void adapt_other_axes(hx_call *call, const hx_rule *rule, int fallback) {
    const hx_tensor *self = hx_arg_tensor(call, "self");
    const char *name = hx_has_arg(call, "dims") ? "dims" : "dim";
    int rank = self->shape.rank;
    int axes = hx_has_arg(call, name) || fallback == HX_EVERY_AXIS ? hx_arg_axes(call, name, rank)
                                                                   : 1 << hx_wrap_axis(call, fallback, rank);
    hx_refuse_any_of(call, axes & hx_bounded_axes(self));
    rule->lower(call);
}

/* For layers, where only the batch axis may be bounded. The setting is how many leading arguments have a batch axis. */
static void adapt_batch(hx_call *call, const hx_rule *rule, int batched) {
    hx_tensor_args args = hx_list_tensor_args(call, NULL);
    for (int i = 0; i < args.count; i++) {
        const hx_tensor *x = args.items[i].tensor;
        bool has_batch = i < batched && x->shape.rank > 0;
        hx_refuse_any_of(call, hx_bounded_axes(x) & (has_batch ? ~1 : ~0));
    }
    rule->lower(call);
}

/* A class out of range fails the run, so the padding must hold a valid one. */
static void adapt_classes(hx_call *call, const hx_rule *rule, int setting) {
    (void)setting;
    hx_substitute_padding(call, "self", ~0, hx_real(call->b, 0));
    rule->lower(call);
}

typedef struct adapter {
    const char *names;    /* glob patterns for rule names, separated by spaces */
    hx_adapter_fn *adapt; /* NULL if padding cannot reach real elements, or the rule handles lengths itself */
    int setting;
} adapter;

/* The first matching row applies. A pointwise rule that no row matches gets adapt_broadcast. */
static const adapter ADAPTERS[] = {
    {"nonzero nonzero_numpy argwhere where.default masked_select torchvision::nms torchvision::roi_align "
     "higher_order::wrap* higher_order::invoke_subgraph higher_order::cond _assert_* "
     "unsqueeze squeeze atleast_?d permute transpose swapaxes swapdims t mT numpy_T movedim moveaxis meshgrid "
     "alias positive detach clone lift_fresh contiguous to type_as _to_copy view.dtype *dropout "
     "rand_like randn_like randint_like random uniform normal_functional log_normal exponential geometric cauchy "
     "zero zeros_like ones_like empty_like full_like prelu _prelu_kernel tril triu "
     "layer_norm native_layer_norm rms_norm cumsum cumprod cummax cummin logcumsumexp",
     NULL},
    {"div divide floor_divide fmod remainder", adapt_broadcast, HX_DIVIDES},
    {"copy fill normal bernoulli* expand_as broadcast_tensors", adapt_broadcast, HX_MAPS},
    {"unbind split split_with_sizes chunk tensor_split narrow select_scatter", adapt_other_axes, 0},
    {"glu kthvalue mode diff", adapt_other_axes, -1},
    {"roll median nanmedian", adapt_other_axes, HX_EVERY_AXIS},
    {"*_pool?d* _upsample_*_aa group_norm pixel_*shuffle isin", adapt_batch, 1},
    {"grid_sampler*", adapt_batch, 2},
    {"conv* _convolution", hx_adapt_convolution},
    {"batch_norm _native_batch_norm_legit_no_training", hx_adapt_batch_norm},
    {"*upsample_*", hx_adapt_upsample},
    {"scaled_dot_product_attention", hx_adapt_attention},

    {"sym_size.int sym_numel", hx_adapt_size},
    {"zeros ones empty full new_zeros new_ones new_empty new_full expand broadcast_to repeat tile rand randn randint",
     hx_adapt_factory},
    {"arange", hx_adapt_arange},
    {"view _unsafe_view reshape view_as reshape_as flatten ravel unflatten", hx_adapt_reshape},
    {"slice", hx_adapt_slice, HX_READS},
    {"slice_scatter", hx_adapt_slice, HX_WRITES},
    {"select", hx_adapt_select},
    {"flip", hx_adapt_flip},
    {"cat concat concatenate", hx_adapt_join, HX_JOIN_ALONG_DIM},
    {"vstack row_stack", hx_adapt_join, HX_JOIN_AS_ROWS},
    {"hstack", hx_adapt_join, HX_JOIN_AS_COLUMNS},
    {"stack column_stack", hx_adapt_join, HX_JOIN_ON_NEW_AXIS},
    {"constant_pad_nd", hx_adapt_pad},
    {"pad reflection_pad?d replication_pad?d", hx_adapt_mirror_pad},
    {"repeat_interleave", hx_adapt_repeats},

    {"sum nansum any count_nonzero", hx_adapt_reduction, HX_NEUTRAL_ZERO},
    {"prod all", hx_adapt_reduction, HX_NEUTRAL_ONE},
    {"logsumexp", hx_adapt_reduction, HX_NEUTRAL_LOWEST},
    {"amax max.default max.dim", hx_adapt_extreme, HX_NEUTRAL_LOWEST},
    {"amin min.default min.dim", hx_adapt_extreme, HX_NEUTRAL_HIGHEST},
    {"nanmean", hx_adapt_reduction, HX_NEUTRAL_NAN},
    {"argmax", hx_adapt_index_of_extreme, HX_NEUTRAL_LOWEST},
    {"argmin", hx_adapt_index_of_extreme, HX_NEUTRAL_HIGHEST},
    {"mean", hx_adapt_mean},
    {"var var_mean", hx_adapt_spread, false},
    {"std std_mean", hx_adapt_spread, true},
    {"norm linalg_vector_norm", hx_adapt_norm},
    {"*softmax", hx_adapt_softmax},
    {"sort argsort", hx_adapt_sort},
    {"topk", hx_adapt_topk},
    {"linear matmul mm bmm mv dot addmm", hx_adapt_product, false},
    {"einsum outer", hx_adapt_product, true},

    {"index _unsafe_index", hx_adapt_subscript, HX_READS},
    {"index_put _index_put_impl _unsafe_index_put", hx_adapt_subscript, HX_WRITES},
    {"index_select gather take_along_dim", hx_adapt_indices_along, HX_READS},
    {"scatter scatter_add scatter_reduce index_add index_copy index_fill index_reduce", hx_adapt_indices_along,
     HX_WRITES},
    {"embedding", hx_adapt_embedding},
    {"one_hot", adapt_classes},
};

static const adapter *find_adapter(const hx_rule *rule) {
    static const adapter pointwise = {"", adapt_broadcast, HX_MAPS};
    static const hx_rule *const families[] = {hx_activation_rules, hx_arithmetic_rules, hx_logic_rules,
                                              hx_special_rules, hx_unary_rules};
    for (size_t i = 0; i < HX_COUNT(ADAPTERS); i++)
        if (hx_matches_one(ADAPTERS[i].names, rule->name)) return &ADAPTERS[i];
    for (size_t i = 0; i < HX_COUNT(families); i++)
        if (hx_find_in_table(families[i], rule->name)) return &pointwise;
    return NULL;
}

/* The symbolic size that the file declares for an axis, or NULL if the size is a plain number. */
static const char *declared_size(const hx_argument *argument, int axis) {
    return argument->kind == HX_ARGUMENT_VALUE && axis < argument->value->rank ? argument->value->sizes[axis].expression
                                                                               : NULL;
}

/* The extent of the first argument axis that has this declared size. Its `length` is NULL if there is no such axis. */
static hx_extent extent_declared_as(hx_builder *b, hx_tensor_args args, const char *size) {
    for (int i = 0; size && i < args.count; i++)
        for (int axis = 0; axis < args.items[i].tensor->shape.rank; axis++) {
            const char *other = declared_size(args.items[i].argument, axis);
            if (other && strcmp(other, size) == 0) return hx_extent_of(b, args.items[i].tensor, axis);
        }
    return (hx_extent){0};
}

static void align_equal_sizes(hx_call *call, hx_tensor_args args) {
    for (int i = 1; i < args.count; i++)
        for (int axis = 0; axis < args.items[i].tensor->shape.rank; axis++) {
            hx_tensor_arg *arg = &args.items[i];
            hx_extent first =
                extent_declared_as(call->b, (hx_tensor_args){args.items, i}, declared_size(arg->argument, axis));
            if (first.length) hx_substitute_tensor(call, arg, hx_conform(call->b, arg->tensor, axis, first));
        }
}

/* Settles the length of one axis of one result. If the declared size is unknown and the adapter set no length, it is
 * copied from `args`, or the node is refused. `args` is empty if no argument is bounded. */
static void settle_axis(hx_call *call, hx_tensor_args args, int index, int axis) {
    hx_builder *b = call->b;
    hx_tensor *result = hx_yielded_tensor(call, index);
    const char *declared = declared_size(&call->state->node->outputs.items[index], axis);
    int64_t size;
    bool is_known = hx_result_size(call, index, axis, &size);
    /* Nothing is declared of an ATen call that an ONNX translation makes. The translation sets the other lengths. */
    bool is_declared = !call->state->node->outputs.items[index].value->infers_shape;
    if (is_declared && !is_known && !result->lengths[axis] && args.count) {
        hx_extent extent = extent_declared_as(b, args, declared);
        if (!extent.length || extent.capacity != result->shape.dims[axis])
            hx_refuse(call,
                      "the length of its result along axis %d depends on the data in a way that is not "
                      "supported. " HX_SELECT_LATER,
                      axis);
        result->lengths[axis] = extent.length;
    }
    if (!result->lengths[axis] || (is_known && hx_outlives_declared_size(result, axis, size))) return;
    /* Make the axis static if the file declares a fixed size for it, or if its length can have only one value. */
    hx_limits limits = hx_limits_of(result->lengths[axis]);
    if (!is_known && limits.lowest == limits.highest)
        size = (int64_t)limits.highest;
    else if (!is_known && result->shape.dims[axis] == 0)
        size = 0;
    else if (!is_known)
        return;
    result = hx_conform(b, result, axis, (hx_extent){size, hx_int_scalar(b, HX_I64, size)});
    result->lengths[axis] = NULL;
    call->state->results[index].tensor = result;
}

static bool has_varying_number(const hx_call *call, hx_argument_list list) {
    for (int i = 0; i < list.count; i++)
        if (list.items[i].kind == HX_ARGUMENT_LIST ? has_varying_number(call, list.items[i].list)
                                                   : hx_varying_number(call, &list.items[i]) != NULL)
            return true;
    return false;
}

/* Whether the size of a result may depend on the data although no argument is bounded. */
static bool may_have_unknown_size(const hx_call *call) {
    const hx_exported_node *node = call->state->node;
    const hx_argument *first = node->outputs.count ? node->outputs.items : NULL;
    if (first && first->kind == HX_ARGUMENT_VALUE && first->value->infers_shape)
        return has_varying_number(call, node->inputs);
    return hx_has_unknown_size(call->state->importer, node);
}

void hx_lower_adapted(hx_call *call, const hx_rule *rule) {
    hx_value *assumed_length = NULL;
    if (hx_has_bounded(call)) {
        const adapter *own = find_adapter(rule);
        assumed_length = hx_settle_assumed_lengths(call, rule, own && own->adapt == adapt_broadcast);
    }
    bool is_bounded = hx_has_bounded(call);
    /* Indexing by a mask needs its adapter even if export has inferred a fixed size for the result. */
    bool may_bound = is_bounded || may_have_unknown_size(call) || (hx_matches_one("index _unsafe_index", rule->name));
    const adapter *found = may_bound ? find_adapter(rule) : NULL;
    hx_tensor_args args = is_bounded ? hx_list_tensor_args(call, NULL) : (hx_tensor_args){0};
    /* Do not substitute a subgraph's operands: its own nodes are adapted later, and may write to them. */
    if (found && strncmp(rule->name, "higher_order", strlen("higher_order")) != 0) align_equal_sizes(call, args);
    if (found && found->adapt)
        found->adapt(call, rule, found->setting);
    else if (is_bounded && !found)
        hx_refuse(call, "it cannot take a tensor whose length depends on the data. " HX_SELECT_LATER);
    else
        rule->lower(call);

    hx_bound_results(call, 0, assumed_length);
    for (int i = 0; i < HX_MIN(call->state->yielded, hx_result_count(call)); i++) {
        if (call->state->node->outputs.items[i].kind != HX_ARGUMENT_VALUE) continue;
        for (int axis = 0; hx_yielded_tensor(call, i) && axis < hx_yielded_tensor(call, i)->shape.rank; axis++)
            settle_axis(call, args, i, axis);
    }
}
