/* Cancels permutes by delaying them: op(permute(x)) becomes permute(op(x)), and when two permutes meet, the builder
 * merges them. Reshapes are delayed too, so that they do not separate two permutes, or a convolution from its
 * activation. */
#include "passes/passes.h"
#include "passes/rules.h"

/* How many permutes and reshapes one pointwise node is moved past. */
#define MOST_MOVES 4
/* The NPU supports few ops above this rank, so a node's rank is not raised past it just to delay a reshape. */
#define USUAL_RANK 4

static void invert(const int *axes, int rank, int *inverse) {
    for (int i = 0; i < rank; i++) inverse[axes[i]] = i;
}

/* Splits two shapes of equal size into the shortest "runs" of axes with equal products: [6, 4] and [2, 3, 4] give the
 * runs {0, 1} and {0, 0, 1}. An axis of length 1 belongs to no run, and gets -1. */
static void match_runs(const hx_shape *a, const hx_shape *b, int *runs_a, int *runs_b) {
    int64_t size_a = 1, size_b = 1;
    int run = -1;
    for (int i = 0; i < HX_MAX_RANK; i++) runs_a[i] = runs_b[i] = -1;
    for (int i = 0, j = 0; i < a->rank || j < b->rank;) {
        bool takes_a = j == b->rank || (i < a->rank && size_a <= size_b);
        int64_t length = takes_a ? a->dims[i++] : b->dims[j++];
        if (length == 1) continue;
        run += size_a == size_b;
        *(takes_a ? &runs_a[i - 1] : &runs_b[j - 1]) = run;
        *(takes_a ? &size_a : &size_b) *= length;
    }
}

/* Moves a permute across the reshape of `from` to `to`. places[i] is the position of `from`'s axis i in the permuted
 * layout, and `order` receives the axes of `to` in that layout. Fails if the permute splits axes that are merged. */
static bool carry_layout(const hx_shape *from, const int *places, const hx_shape *to, int *order) {
    int from_runs[HX_MAX_RANK], to_runs[HX_MAX_RANK], run_places[HX_MAX_RANK] = {0}, keys[HX_MAX_RANK];
    match_runs(from, to, from_runs, to_runs);
    for (int i = 0, last_run = -1, last_place = -1; i < from->rank; i++) {
        if (from_runs[i] < 0) continue;
        int place = 0; /* counting only axes longer than 1 */
        for (int j = 0; j < from->rank; j++) place += from_runs[j] >= 0 && places[j] < places[i];
        if (from_runs[i] != last_run)
            run_places[from_runs[i]] = place;
        else if (place != last_place + 1)
            return false;
        last_run = from_runs[i];
        last_place = place;
    }
    for (int i = 0; i < to->rank; i++) {
        keys[i] = to_runs[i] >= 0 ? run_places[to_runs[i]] : i ? keys[i - 1] : -1;
        int slot = i;
        for (; slot > 0 && keys[order[slot - 1]] > keys[i]; slot--) order[slot] = order[slot - 1];
        order[slot] = i;
    }
    return true;
}

static hx_value *reshape(hx_builder *b, hx_value *x, hx_shape shape) {
    hx_value *result = hx_reshape(b, x, shape);
    const hx_node *outer = hx_plainly_made_by(result, HX_OP_RESHAPE);
    const hx_node *permute = outer ? hx_plainly_made_by(outer->in[0], HX_OP_PERMUTE) : NULL;
    int order[HX_MAX_RANK] = {0}, axes[HX_MAX_RANK];
    if (!permute || !carry_layout(&outer->in[0]->type.shape, permute->attr.permute.axes, &shape, order)) return result;
    hx_shape inner = {shape.rank};
    for (int i = 0; i < shape.rank; i++) inner.dims[i] = shape.dims[order[i]];
    invert(order, shape.rank, axes);
    return hx_permute(b, hx_reshape(b, permute->in[0], inner), axes);
}

hx_value *hx_permute_merging(hx_builder *b, hx_value *x, const int *axes) {
    const hx_node *between = hx_plainly_made_by(x, HX_OP_RESHAPE);
    if (!between || !hx_plainly_made_by(between->in[0], HX_OP_PERMUTE)) return hx_permute(b, x, axes);
    int places[HX_MAX_RANK] = {0}, order[HX_MAX_RANK] = {0};
    invert(axes, hx_rank(x), places);
    if (!carry_layout(&x->type.shape, places, &between->in[0]->type.shape, order)) return hx_permute(b, x, axes);
    hx_shape shape = {hx_rank(x)};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = hx_dim(x, axes[i]);
    return hx_reshape(b, hx_permute(b, between->in[0], order), shape);
}

/* Among the operands that a permute produced, finds the largest, and returns its permute. NULL if there is none. */
static const hx_node *largest_permute(hx_value *const *in, int count) {
    const hx_node *delayed = NULL;
    for (int i = 0; i < count; i++) {
        const hx_node *node = hx_plainly_made_by(in[i], HX_OP_PERMUTE);
        if (node && (!delayed || hx_count(in[i]) > hx_count(delayed->out[0]))) delayed = node;
    }
    return delayed;
}

/* Applies the inverse of `delayed` to each operand. Returns the net number of elements that no longer need permuting.
 */
static int64_t undo_permute(hx_builder *b, const hx_node *delayed, hx_value *const *in, int count, hx_value **moved) {
    int rank = hx_rank(delayed->out[0]), inverse[HX_MAX_RANK];
    invert(delayed->attr.permute.axes, rank, inverse);
    int64_t gain = 0;
    for (int i = 0; i < count; i++) {
        size_t known_nodes = b->nodes.count;
        if (hx_rank(in[i]) < rank && hx_count(in[i]) == 1)
            moved[i] = in[i];
        else
            moved[i] = hx_permute_merging(b, reshape(b, in[i], hx_raise_rank(b, in[i], rank)->type.shape), inverse);
        const hx_node *needed = hx_made_by(moved[i], HX_OP_PERMUTE);
        if (hx_made_by(in[i], HX_OP_PERMUTE)) gain += hx_count(in[i]);
        if (needed && needed->id >= known_nodes) gain -= hx_count(in[i]);
    }
    return gain;
}

/* Reshapes x, which broadcasts against `outer`, to broadcast the same way against `inner`. NULL if that is
 * impossible. */
static hx_value *undo_reshape(hx_builder *b, hx_value *x, const hx_shape *outer, const hx_shape *inner) {
    if (hx_count(x) == 1) return hx_rank(x) > inner->rank ? hx_reshape(b, x, HX_SCALAR_SHAPE) : x;
    if (hx_count(x) == hx_shape_count(outer)) {
        hx_value *moved = reshape(b, x, *inner);
        return hx_made_by(moved, HX_OP_RESHAPE) ? NULL : moved;
    }
    int outer_runs[HX_MAX_RANK], inner_runs[HX_MAX_RANK], spans = 0, repeats = 0;
    match_runs(outer, inner, outer_runs, inner_runs);
    for (int i = 0; i < outer->rank; i++) {
        bool has_axis = i - outer->rank >= -hx_rank(x) && hx_dim(x, i - outer->rank) > 1;
        if (outer_runs[i] >= 0) *(has_axis ? &spans : &repeats) |= 1 << outer_runs[i];
    }
    if (spans & repeats) return NULL;
    hx_shape shape = *inner;
    for (int i = 0; i < shape.rank; i++)
        if (inner_runs[i] >= 0 && repeats >> inner_runs[i] & 1) shape.dims[i] = 1;
    return reshape(b, x, shape);
}

static const hx_value *reshaped_from(hx_value *const *in, int count, const hx_shape *shape) {
    for (int i = 0; i < count; i++) {
        const hx_node *node = hx_plainly_made_by(in[i], HX_OP_RESHAPE);
        if (!node || hx_count(in[i]) != hx_shape_count(shape)) continue;
        const hx_value *inner = node->in[0];
        if (hx_rank(inner) <= HX_MAX(shape->rank, USUAL_RANK) || hx_made_by(inner, HX_OP_PERMUTE)) return inner;
    }
    return NULL;
}

static hx_value *pointwise(hx_builder *b, const hx_node *node, hx_value *const *in, const hx_shape *shape, int moves,
                           bool may_permute) {
    int count = node->input_count;
    hx_value *moved[3];
    const hx_node *delayed = may_permute && moves ? largest_permute(in, count) : NULL;
    if (delayed && hx_shape_equal(&delayed->out[0]->type.shape, shape) &&
        undo_permute(b, delayed, in, count, moved) > 0)
        return hx_permute_merging(b, pointwise(b, node, moved, &delayed->in[0]->type.shape, moves - 1, false),
                                  delayed->attr.permute.axes);

    const hx_value *inner = moves ? reshaped_from(in, count, shape) : NULL;
    for (int i = 0; inner && i < count; i++) {
        moved[i] = undo_reshape(b, in[i], shape, &inner->type.shape);
        if (!moved[i]) inner = NULL;
    }
    if (inner) return reshape(b, pointwise(b, node, moved, &inner->type.shape, moves - 1, true), *shape);
    return hx_emit(b, node->op, in, count, &node->attr);
}

static hx_value *concat(hx_builder *b, const hx_node *node, hx_value *const *in) {
    const hx_node *delayed = largest_permute(in, node->input_count);
    hx_value **moved = delayed ? (hx_value **)hx_builder_scratch(b, node->input_count, sizeof *moved) : NULL;
    if (!moved || undo_permute(b, delayed, in, node->input_count, moved) < 0) return NULL;
    const int *axes = delayed->attr.permute.axes;
    return hx_permute(b, hx_concat(b, moved, node->input_count, axes[node->attr.axis]), axes);
}

/* Rewrites the node's attributes for running before a permute by `axes`. False if it cannot or should not move
 * there. */
static bool restate(const hx_node *node, const int *axes, hx_attr *out) {
    const hx_attr *attr = &node->attr;
    int rank = hx_rank(node->in[0]);
    *out = *attr;
    if (hx_op_has(node->op, HX_REDUCES)) {
        out->reduce.axes = 0;
        for (int i = 0; i < rank; i++) out->reduce.axes |= (attr->reduce.axes >> i & 1) << axes[i];
        return true;
    }
    switch (node->op) {
    case HX_OP_SLICE:
        for (int i = 0; i < rank; i++) {
            out->slice.start[axes[i]] = attr->slice.start[i];
            out->slice.step[axes[i]] = attr->slice.step[i];
            out->slice.length[axes[i]] = attr->slice.length[i];
        }
        return true;
    case HX_OP_PAD:
        for (int i = 0; i < rank; i++) {
            out->pad.before[axes[i]] = attr->pad.before[i];
            out->pad.after[axes[i]] = attr->pad.after[i];
        }
        return true;
    case HX_OP_GATHER: out->index.axis = axes[attr->index.axis]; return hx_rank(node->in[1]) == 1;
    case HX_OP_ARGMAX: out->select.axis = axes[attr->select.axis]; return true;
    case HX_OP_CUMSUM:
    case HX_OP_SOFTMAX:
    case HX_OP_LOG_SOFTMAX: /* these are fastest along the last axis, so keep them there */
        out->axis = axes[attr->axis];
        return attr->axis != rank - 1 || out->axis == rank - 1;
    default: return false;
    }
}

static hx_value *delay_plain(hx_builder *b, const hx_node *node, hx_value *const *in) {
    const hx_shape *shape = &node->out[0]->type.shape;
    if (hx_shape_count(shape) == 0) return NULL;
    if (hx_op_has(node->op, HX_POINTWISE)) return pointwise(b, node, in, shape, MOST_MOVES, true);
    if (node->op == HX_OP_RESHAPE) return reshape(b, in[0], *shape);
    if (node->op == HX_OP_PERMUTE) return hx_permute_merging(b, in[0], node->attr.permute.axes);
    if (node->op == HX_OP_CONCAT) return concat(b, node, in);

    const hx_node *delayed = hx_plainly_made_by(in[0], HX_OP_PERMUTE);
    hx_attr attr;
    if (!delayed || !restate(node, delayed->attr.permute.axes, &attr)) return NULL;
    hx_value *moved[] = {delayed->in[0], in[node->input_count - 1]};
    return hx_permute(b, hx_emit(b, node->op, moved, node->input_count, &attr), delayed->attr.permute.axes);
}

/* Quantizes and dequantizes x, placing both casts before any permutes and reshapes that produced x. */
static hx_value *round_trip(hx_builder *b, hx_value *x, const hx_quant *quant) {
    const hx_node *move = hx_plainly_made_by(x, HX_OP_PERMUTE);
    if (move) return hx_permute_merging(b, round_trip(b, move->in[0], quant), move->attr.permute.axes);
    move = hx_plainly_made_by(x, HX_OP_RESHAPE);
    if (move) return reshape(b, round_trip(b, move->in[0], quant), x->type.shape);
    return hx_cast(b, hx_encode(b, x, quant), HX_F32);
}

/* Delays layout changes past a quantize and dequantize pair, which a model quantized by PT2E has after each layer. */
static hx_value *delay_quantized(hx_builder *b, const hx_node *node, hx_value *const *in) {
    const hx_node *encode = hx_made_by(in[0], HX_OP_CAST);
    const hx_quant *quant = in[0]->type.quant;
    bool decodes = node->op == HX_OP_CAST && node->out[0]->type.dtype == HX_F32;
    if (!decodes || !encode || !quant || quant->axis >= 0 || encode->in[0]->type.dtype != HX_F32) return NULL;
    hx_merge_sources(b, encode);
    return round_trip(b, encode->in[0], quant);
}

static bool delay_layouts(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)user;
    if (node->opaque || node->output_count != 1) return false;
    out[0] = hx_node_is_quantized(node) ? delay_quantized(b, node, in) : delay_plain(b, node, in);
    return out[0] != NULL;
}

static double permuted_bytes(const hx_graph *graph) {
    double total = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->op == HX_OP_PERMUTE) total += (double)hx_bytes(graph->nodes[i]->out[0]);
    return total;
}

hx_status hx_cancel_layouts(hx_graph **graph, hx_error *error) {
    hx_graph *next;
    HX_TRY(hx_rewrite(*graph, &(hx_rewriter){.node = delay_layouts}, &next, error));
    /* The rules are local, and can duplicate a permute that never cancels. Keep the result only if it permutes no
     * more. */
    if (permuted_bytes(next) <= permuted_bytes(*graph))
        hx_graph_replace(graph, next);
    else
        hx_graph_destroy(next);
    return HX_OK;
}
