/* torchvision tells export that NMS keeps at least two boxes. So the file declares fixed sizes for keep[:1], keep[:2]
 * and everything computed from them, although an image may have fewer boxes. The importer keeps the true length of such
 * a tensor's first axis through ops known to preserve it. Any other op checks the assumption when it runs. */
#include "import/bounded/adapters.h"

enum { ASSUMED_BOXES = 2 };

/* The adapters of these ops use actual lengths and ignore declared sizes, so the assumption is not checked for them. */
static const char EXPLICIT[] = "index _unsafe_index higher_order::wrap* higher_order::invoke_subgraph _assert_*";
static const char EXPLICIT_ALONG_FIRST[] = "slice select sum prod any all count_nonzero mean";
/* These ops preserve the first axis: SAME_SHAPE always, and the other two lists if `dim` is not that axis. */
static const char SAME_SHAPE[] = "alias detach clone contiguous to _to_copy type_as zeros_like ones_like full_like";
static const char ALONG_DIM[] =
    "slice select unbind split split_with_sizes chunk cat concat sum prod any all mean amax "
    "amin max.dim min.dim argmax argmin *softmax";
static const char ADDS_DIM[] = "unsqueeze stack";

/* Whether a length comes from the count of an NMS. Slicing applies only MIN, MAX and ADD to that count. */
static bool counts_kept_boxes(const hx_value *length) {
    enum { MOST_STEPS = 16 };
    for (int step = 0; step < MOST_STEPS && length->producer; step++) {
        const hx_node *node = length->producer;
        if (node->op == HX_OP_NMS) return true;
        if (node->op != HX_OP_MIN && node->op != HX_OP_MAX && node->op != HX_OP_ADD) break;
        length = node->in[0];
    }
    return false;
}

bool hx_outlives_declared_size(const hx_tensor *tensor, int axis, int64_t size) {
    return axis == 0 && size > 0 && size <= ASSUMED_BOXES && tensor->shape.rank > 0 && tensor->shape.dims[0] == size &&
           tensor->lengths[0] && counts_kept_boxes(tensor->lengths[0]);
}

static bool is_assumed(const hx_call *call, const hx_tensor_arg *arg) {
    int64_t size;
    return arg->argument->kind == HX_ARGUMENT_VALUE && arg->argument->value->rank > 0 &&
           hx_size_value(&call->state->importer->symbols, arg->argument->value->sizes[0], &size) &&
           hx_outlives_declared_size(arg->tensor, 0, size);
}

static bool spares_first_axis(hx_call *call, const hx_rule *rule, int rank) {
    if (hx_matches_one(SAME_SHAPE, rule->name)) return true;
    bool adds = hx_matches_one(ADDS_DIM, rule->name);
    if (!hx_has_arg(call, "dim") || !(adds || hx_matches_one(ALONG_DIM, rule->name))) return false;
    return !(hx_arg_axes(call, "dim", rank + adds) & 1);
}

static bool stays_first_when_broadcast(const hx_call *call, const hx_tensor *x) {
    int64_t size;
    return hx_result_rank(call, 0) == x->shape.rank && hx_result_size(call, 0, 0, &size) && size == x->shape.dims[0];
}

hx_value *hx_settle_assumed_lengths(hx_call *call, const hx_rule *rule, bool broadcasts) {
    hx_builder *b = call->b;
    hx_tensor_args args = hx_list_tensor_args(call, NULL);
    if (!args.count || hx_matches_one(EXPLICIT, rule->name)) return NULL;
    const hx_tensor *first = args.items[0].tensor;
    bool all_alike = true;
    for (int i = 0; i < args.count; i++)
        all_alike &= is_assumed(call, &args.items[i]) && args.items[i].tensor->lengths[0] == first->lengths[0];
    if (all_alike && spares_first_axis(call, rule, first->shape.rank)) return first->lengths[0];
    if (all_alike && hx_matches_one(EXPLICIT_ALONG_FIRST, rule->name)) return NULL;

    for (int i = 0; i < args.count; i++) {
        hx_tensor *x = args.items[i].tensor;
        if (!is_assumed(call, &args.items[i]) || (broadcasts && stays_first_when_broadcast(call, x))) continue;
        hx_extent whole = {x->shape.dims[0], hx_int_scalar(b, HX_I64, x->shape.dims[0])};
        hx_assert(b, hx_equal(b, x->lengths[0], whole.length),
                  "NMS kept fewer boxes than export assumed. Slice to three or more, or do this before slicing");
        hx_substitute_tensor(call, &args.items[i], hx_conform(b, x, 0, whole));
    }
    return NULL;
}
