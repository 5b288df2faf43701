/* Merges a chain of permutes and reshapes into one permute, if the chain moves the channels away from the last axis and
 * then back, as when an image is cut into patches while it is channels-first. HTP is slow to transpose the last axis,
 * and the merged permute only moves whole rows. */
#include "npu/optimize/rewrites.h"

#define LONGEST_CHAIN 8

/* A chain's result, as a walk through its operand: an axis of `shape` steps by its stride, counted in elements. */
typedef struct walk {
    hx_shape shape;
    int64_t strides[HX_MAX_RANK];
} walk;

/* Appends an axis, which joins the one before it if that steps just as far as this one spans. */
static bool append_axis(walk *w, int64_t length, int64_t stride) {
    int last = w->shape.rank - 1;
    if (last >= 0 && w->strides[last] == length * stride) {
        w->shape.dims[last] *= length;
        w->strides[last] = stride;
        return true;
    }
    if (w->shape.rank == HX_MAX_RANK) return false;
    w->strides[w->shape.rank] = stride;
    w->shape.dims[w->shape.rank++] = length;
    return true;
}

/* Appends the part of `whole` that one axis of `view`, a reshape of it, covers. False if that cuts an axis unevenly. */
static bool append_part(walk *w, const walk *whole, const hx_shape *view, int axis) {
    int64_t part_inner = hx_shape_span(view, axis + 1, view->rank), part_outer = part_inner * view->dims[axis];
    for (int i = 0; i < whole->shape.rank; i++) {
        int64_t own_inner = hx_shape_span(&whole->shape, i + 1, whole->shape.rank);
        int64_t own_outer = own_inner * whole->shape.dims[i];
        int64_t inner = HX_MAX(part_inner, own_inner), outer = HX_MIN(part_outer, own_outer);
        if (inner >= outer) continue;
        if (inner % own_inner || outer % inner || own_outer % outer) return false;
        if (!append_axis(w, outer / inner, whole->strides[i] * (inner / own_inner))) return false;
    }
    return true;
}

static bool follow_permute(walk *w, const hx_node *permute) {
    walk permuted = {0};
    for (int i = 0; i < hx_rank(permute->in[0]); i++)
        if (!append_part(&permuted, w, &permute->in[0]->type.shape, permute->attr.permute.axes[i])) return false;
    *w = permuted;
    return true;
}

static bool moves_last_axis(const hx_node *permute) {
    int last = hx_rank(permute->in[0]) - 1;
    return permute->attr.permute.axes[last] != last;
}

/* `chain` lists permutes from the last to the first. False unless together they keep the first one's rows whole. */
static bool find_walk(const hx_node *const *chain, int count, walk *w) {
    const hx_value *operand = chain[count - 1]->in[0];
    *w = (walk){HX_SHAPE(hx_count(operand)), {1}};
    for (int i = count; i-- > 0;)
        if (!follow_permute(w, chain[i])) return false;
    int last = w->shape.rank - 1;
    return hx_dim(operand, -1) > 1 && w->strides[last] == 1 && w->shape.dims[last] % hx_dim(operand, -1) == 0;
}

static hx_value *emit_walk(hx_builder *b, hx_value *x, const walk *w) {
    hx_shape split = {w->shape.rank};
    int axes[HX_MAX_RANK] = {0};
    for (int i = 0; i < split.rank; i++) {
        for (int other = 0; other < split.rank; other++) axes[i] += w->strides[other] > w->strides[i];
        split.dims[axes[i]] = w->shape.dims[i];
    }
    return hx_permute(b, hx_reshape(b, x, split), axes);
}

/* Lists the permutes that lead up to `last`, back to the first whose result something else reads too. */
static int list_chain(const hx_optimize_options *options, const hx_node *last, const hx_node **chain) {
    int count = 0;
    for (const hx_node *node = last; node && count < LONGEST_CHAIN; node = hx_sole_producer(options, node->in[0])) {
        if (node->op == HX_OP_PERMUTE)
            chain[count++] = node;
        else if (node->op != HX_OP_RESHAPE)
            break;
    }
    return count;
}

static bool merge_chain(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const hx_optimize_options *options = user;
    if (node->op != HX_OP_PERMUTE || !hx_may_rewrite(options, node) || hx_count(in[0]) < 2) return false;
    const hx_node *chain[LONGEST_CHAIN];
    for (int count = list_chain(options, node, chain); count > 1; count--) {
        walk w;
        if (!moves_last_axis(chain[count - 1]) || !find_walk(chain, count, &w)) continue;
        if (!hx_choose(options->choices, HX_CHOICE_MERGE_TRANSPOSES, true)) return false;
        out[0] = hx_reshape(b, emit_walk(b, hx_mapped(b, chain[count - 1]->in[0]), &w), node->out[0]->type.shape);
        return true;
    }
    return false;
}

hx_status hx_merge_transposes(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    return hx_rewrite_with_options(graph, merge_chain, options, error);
}
