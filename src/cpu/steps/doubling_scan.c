/* Recognizes cumprod, cummax and cummin. The IR writes them as a scan by doubling, which takes log2(length) passes:
 *
 *     x = concat(x[:n], op(x[:-n], x[n:]))   for n = 1, 2, 4...
 *
 * Simplifying redirects some of the slices, so the nodes are matched by what they compute. */
#include "cpu/steps/reduce.h"

#define MOST_NODES 160

/* Element i of a value combines the `width` elements of x that end at start + i, or as many of them as exist. A width
 * of 0 marks any other value. */
typedef struct window {
    int64_t start, width;
} window;

typedef struct doubling {
    const hx_value *x;
    int axis;
    size_t first, count; /* the nodes matched so far */
    window windows[MOST_NODES];
} doubling;

HX_PLANS static bool is_matched(const doubling *d, const hx_value *value) {
    return value->producer && value->producer->id - d->first < d->count;
}

HX_PLANS static window window_of(const doubling *d, const hx_value *value) {
    const hx_node *slice = value == d->x ? NULL : hx_made_by(value, HX_OP_SLICE);
    const hx_value *whole = slice ? slice->in[0] : value;
    window w = is_matched(d, whole) ? d->windows[whole->producer->id - d->first] : (window){0, whole == d->x};
    if (!slice) return w;
    for (int i = 0; i < hx_rank(value); i++) {
        if (slice->attr.slice.step[i] != 1 || (i != d->axis && value->type.shape.dims[i] != whole->type.shape.dims[i]))
            w.width = 0;
    }
    w.start += slice->attr.slice.start[d->axis];
    return w;
}

HX_PLANS static window window_after(const doubling *d, hx_op op, const hx_node *node) {
    if (node->op != op && (node->op != HX_OP_CONCAT || node->attr.axis != d->axis || node->input_count != 2))
        return (window){0};
    const window earlier = window_of(d, node->in[0]), later = window_of(d, node->in[1]);
    const int64_t length = node->in[0]->type.shape.dims[d->axis], narrower = HX_MIN(earlier.width, later.width);
    if (node->op != op)
        return (window){0, earlier.start == 0 && later.start == length && length <= narrower ? later.width : 0};
    const bool adjoin = narrower && earlier.start + later.width == later.start;
    return (window){later.start,
                    adjoin && length == node->in[1]->type.shape.dims[d->axis] ? earlier.width + later.width : 0};
}

HX_PLANS bool hx_cpu_plan_doubling_scan(hx_cpu_draft *draft, hx_cpu_planner *planner, const hx_node *first) {
    const hx_op op = first->op;
    if (first->out[0]->type.dtype != HX_F32 || (op != HX_OP_MUL && op != HX_OP_MAX && op != HX_OP_MIN)) return false;
    const hx_node *later = hx_made_by(first->in[1], HX_OP_SLICE);
    if (!later) return false;
    doubling d = {later->in[0], .first = first->id};
    while (d.axis + 1 < hx_rank(d.x) && later->attr.slice.start[d.axis] == 0) d.axis++;
    const int64_t length = d.x->type.shape.dims[d.axis];

    size_t open_uses = 0; /* uses of the matched nodes' results by any other node */
    const hx_node *last = first;
    for (;; last = hx_cpu_node_after(planner, last)) {
        if (!last || d.count == MOST_NODES) return false;
        const window w = last->op == HX_OP_SLICE ? window_of(&d, last->out[0]) : window_after(&d, op, last);
        if (!w.width || hx_node_is_quantized(last)) return false;
        for (int i = 0; i < last->input_count; i++) open_uses -= is_matched(&d, last->in[i]);
        if (w.width >= length && last->out[0]->type.shape.dims[d.axis] == length) break;
        if (hx_cpu_is_observed(planner, last->out[0])) return false;
        open_uses += last->out[0]->use_count;
        d.windows[d.count++] = w;
    }
    if (open_uses) return false;
    for (const hx_node *node = first; node != last;) hx_cpu_absorb(planner, node = hx_cpu_node_after(planner, node));
    hx_cpu_draft_value(draft, planner, d.x);
    hx_cpu_add_scan(draft, op, d.axis, last->out[0]);
    return true;
}
