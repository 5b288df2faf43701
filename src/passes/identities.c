#include <math.h>
#include <string.h>

#include "passes/rules.h"

/* Nested concatenations are joined up to this many parts, so that a long chain of them takes linear time. */
#define MOST_JOINED_PARTS 64

static bool is_uniform(const hx_value *value) {
    if (!hx_is_constant(value) || !value->data || hx_count(value) == 0) return false;
    size_t size = hx_dtype_size(value->type.dtype);
    return memcmp(value->data, (const char *)value->data + size, hx_bytes(value) - size) == 0;
}

static bool is_all(const hx_value *value, double number) {
    return is_uniform(value) && hx_load_real(value->type.dtype, value->data, 0) == number;
}

/* Strips an EXPAND, or shrinks a uniform constant to a scalar. A pointwise op broadcasts its operands anyway. */
static hx_value *without_repeats(hx_builder *b, hx_value *x) {
    const hx_node *expand = hx_plainly_made_by(x, HX_OP_EXPAND);
    if (expand) x = expand->in[0];
    return hx_rank(x) && is_uniform(x) ? hx_add_constant(b, NULL, (hx_type){x->type.dtype}, x->data, NULL) : x;
}

static bool widens(hx_dtype from, hx_dtype to) {
    if (from == HX_BOOL) return true;
    if (hx_dtype_is_float(from)) return to == HX_F64 || (to == HX_F32 && from != HX_F64);
    return to == HX_I64 || (to == HX_I32 && from != HX_I64);
}

static hx_value *merge_casts(hx_builder *b, hx_value *x, hx_dtype dtype) {
    const hx_node *inner = hx_plainly_made_by(x, HX_OP_CAST);
    return hx_cast(b, inner && widens(inner->in[0]->type.dtype, x->type.dtype) ? inner->in[0] : x, dtype);
}

static hx_value *merge_clamps(hx_builder *b, hx_value *x, float lowest, float highest) {
    if (lowest == -INFINITY && highest == INFINITY) return x;
    const hx_node *inner = hx_plainly_made_by(x, HX_OP_CLAMP);
    if (inner && fmaxf(lowest, inner->attr.clamp.lowest) <= fminf(highest, inner->attr.clamp.highest)) {
        hx_merge_sources(b, inner);
        return hx_clamp(b, inner->in[0], fmaxf(lowest, inner->attr.clamp.lowest),
                        fminf(highest, inner->attr.clamp.highest));
    }
    return hx_clamp(b, x, lowest, highest);
}

static hx_value *with_scalar(hx_builder *b, hx_op op, hx_value *x, double number) {
    bool is_real = x->type.dtype == HX_F32 && !isnan(number), is_flag = x->type.dtype == HX_BOOL;
    switch (op) {
    case HX_OP_ADD:
    case HX_OP_SUB: return number == 0 ? x : NULL;
    case HX_OP_MUL:
    case HX_OP_DIV: return number == 1 ? x : NULL;
    case HX_OP_POW: return fabs(number) == 0.5 ? NULL : hx_cheap_power(b, x, number); /* a root differs at -inf */
    case HX_OP_MAX: return is_real ? merge_clamps(b, x, (float)number, INFINITY) : is_flag && number == 0 ? x : NULL;
    case HX_OP_MIN: return is_real ? merge_clamps(b, x, -INFINITY, (float)number) : is_flag && number == 1 ? x : NULL;
    default: return NULL;
    }
}

/* 1 / x as one node, if x is a square root. ONNX has no op for that. */
static hx_value *inverse_root(hx_builder *b, hx_value *x) {
    const hx_node *root = hx_plainly_made_by(x, HX_OP_SQRT);
    if (root) hx_absorb_sources(b, root);
    return root ? hx_unary(b, HX_OP_RSQRT, root->in[0]) : NULL;
}

static hx_value *simpler_pointwise(hx_builder *b, const hx_node *node, hx_value *const *in) {
    double number;
    switch (node->op) {
    case HX_OP_DETACH: return in[0];
    case HX_OP_CAST: return merge_casts(b, in[0], node->out[0]->type.dtype);
    case HX_OP_CLAMP: return merge_clamps(b, in[0], node->attr.clamp.lowest, node->attr.clamp.highest);
    case HX_OP_WHERE: return hx_as_scalar(in[0], &number) ? in[number != 0 ? 1 : 2] : in[1] == in[2] ? in[1] : NULL;
    default:
        if (node->input_count != 2) return NULL;
        if (hx_as_scalar(in[1], &number)) return with_scalar(b, node->op, in[0], number);
        if (node->op == HX_OP_DIV && hx_as_scalar(in[0], &number) && number == 1) return inverse_root(b, in[1]);
        if (hx_op_has(node->op, HX_COMMUTES) && hx_as_scalar(in[0], &number))
            return with_scalar(b, node->op, in[1], number);
        return NULL;
    }
}

/* Whether the node can tell -0 from 0 in an operand that is x + 0. Models add 0 for that reason: it turns -0 into 0. */
static bool needs_added_zero(const hx_node *node, int operand) {
    enum { MOST_MOVES = 8 };
    const hx_value *x = node->in[operand];
    bool reads_sign = node->op == HX_OP_ATAN2 || node->op == HX_OP_RSQRT || (node->op == HX_OP_DIV && operand == 1);
    if (!reads_sign || !hx_has_float_dtype(x)) return false;
    for (int i = 0; i < MOST_MOVES && x->producer && hx_op_has(x->producer->op, HX_MOVES); i++) {
        if (x->producer->op == HX_OP_CONCAT) return false;
        x = x->producer->in[0];
    }
    const hx_node *sum = hx_plainly_made_by(x, HX_OP_ADD);
    return sum && (is_all(sum->in[0], 0) || is_all(sum->in[1], 0));
}

static hx_value *pointwise(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *compact[3] = {&b->poison, &b->poison, &b->poison};
    for (int i = 0; i < node->input_count; i++) {
        compact[i] = without_repeats(b, in[i]);
        if (needs_added_zero(node, i)) compact[i] = hx_add_number(b, compact[i], 0); /* with_scalar dropped it */
    }
    hx_value *result = simpler_pointwise(b, node, compact);
    if (!result) result = hx_emit(b, node->op, compact, node->input_count, &node->attr);
    return hx_expand(b, result, node->out[0]->type.shape);
}

/* If x is a slice, or a concat with one part that holds all of `attr`, returns that source and updates `attr`. */
static hx_value *look_through(hx_value *x, hx_attr *attr) {
    const hx_node *inner = hx_plainly_made_by(x, HX_OP_SLICE);
    for (int i = 0; inner && i < hx_rank(x); i++) {
        attr->slice.start[i] = inner->attr.slice.start[i] + attr->slice.start[i] * inner->attr.slice.step[i];
        attr->slice.step[i] *= inner->attr.slice.step[i];
    }
    if (inner) return inner->in[0];

    inner = hx_plainly_made_by(x, HX_OP_CONCAT);
    if (!inner || inner->input_count > MOST_JOINED_PARTS) return NULL;
    int axis = inner->attr.axis;
    int64_t first = attr->slice.start[axis], last = first + (attr->slice.length[axis] - 1) * attr->slice.step[axis];
    for (int part = 0; part < inner->input_count && first >= 0 && last >= 0; part++) {
        int64_t length = hx_dim(inner->in[part], axis);
        if (first < length && last < length) {
            attr->slice.start[axis] = first;
            return inner->in[part];
        }
        first -= length;
        last -= length;
    }
    return NULL;
}

static hx_value *slice(hx_builder *b, hx_value *x, hx_attr attr) {
    for (int depth = 0; depth < MOST_JOINED_PARTS; depth++) {
        hx_value *inner = look_through(x, &attr);
        if (!inner) break;
        x = inner;
    }
    bool whole = true;
    for (int i = 0; i < hx_rank(x); i++) whole &= attr.slice.length[i] == hx_dim(x, i) && attr.slice.start[i] == 0;
    return whole ? x : hx_emit(b, HX_OP_SLICE, &x, 1, &attr);
}

/* Slices one part of a concatenation that has since gained or lost axes of length 1. NULL if x is no such thing. */
static hx_value *slice_of_reshaped(hx_builder *b, const hx_node *node, hx_value *x) {
    const hx_node *reshape = hx_plainly_made_by(x, HX_OP_RESHAPE);
    if (!reshape || !hx_plainly_made_by(reshape->in[0], HX_OP_CONCAT)) return NULL;
    hx_value *joined = reshape->in[0];
    hx_attr attr = {0};
    for (int i = 0, outer = 0; i < hx_rank(joined); i++) {
        attr.slice.step[i] = attr.slice.length[i] = 1;
        if (hx_dim(joined, i) == 1) continue;
        while (hx_dim(x, outer) == 1) outer++;
        if (hx_dim(x, outer) != hx_dim(joined, i)) return NULL;
        attr.slice.start[i] = node->attr.slice.start[outer];
        attr.slice.step[i] = node->attr.slice.step[outer];
        attr.slice.length[i] = node->attr.slice.length[outer++];
    }
    hx_value *part = look_through(joined, &attr);
    return part ? hx_reshape(b, slice(b, part, attr), node->out[0]->type.shape) : NULL;
}

static hx_value *join_concats(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *parts[MOST_JOINED_PARTS];
    int count = 0;
    for (int i = 0; i < node->input_count; i++) {
        const hx_node *inner = hx_plainly_made_by(in[i], HX_OP_CONCAT);
        bool joins = inner && inner->attr.axis == node->attr.axis && node->in[i]->use_count == 1;
        if (count + (joins ? inner->input_count : 1) > MOST_JOINED_PARTS) return NULL;
        if (joins) hx_absorb_sources(b, inner);
        for (int j = 0; j < (joins ? inner->input_count : 1); j++) parts[count++] = joins ? inner->in[j] : in[i];
    }
    return hx_concat(b, parts, count, node->attr.axis);
}

/* Turns a gather into a slice if its indices are constant and rise in equal steps. */
static hx_value *gather_as_slice(hx_builder *b, const hx_node *node, hx_value *x, const hx_value *indices) {
    if (!hx_is_constant(indices) || !indices->data) return NULL;
    int axis = node->attr.index.axis;
    int64_t count = hx_count(indices), length = hx_dim(x, axis), first = 0, step = 1;
    for (int64_t i = 0; i < count; i++) {
        int64_t index = hx_load_int(indices->type.dtype, indices->data, i);
        if (index < 0 && node->attr.index.wraps) index += length;
        if (index < 0 || index >= length) return NULL;
        if (i == 0) first = index;
        if (i == 1) step = index - first;
        if (step <= 0 || index != first + i * step) return NULL;
    }
    return hx_reshape(b, hx_slice(b, x, axis, first, count, step), node->out[0]->type.shape);
}

/* Indices that cut an axis into equal groups, and name the same consecutive positions in each. */
typedef struct index_runs {
    int64_t first, length, groups;
} index_runs;

/* Returns false unless the scatter's indices are such a constant. */
static bool find_runs(const hx_node *node, const hx_value *indices, index_runs *runs) {
    if (!hx_is_constant(indices) || !indices->data || hx_count(indices) == 0) return false;
    const hx_shape *shape = &node->in[2]->type.shape;
    int axis = node->attr.index.axis;
    hx_dtype dtype = indices->type.dtype;
    int64_t inner = node->op == HX_OP_SCATTER ? 1 : hx_shape_span(shape, axis + 1, shape->rank);
    int64_t count = shape->dims[axis], first = hx_load_int(dtype, indices->data, 0), length = 1;
    if (first < 0 || first >= hx_dim(node->in[0], axis)) return false;
    while (length < count && hx_load_int(dtype, indices->data, length * inner) == first + length) length++;
    *runs = (index_runs){first, length, count / length};
    int64_t period = hx_dim(node->in[0], axis) / runs->groups;
    if (count % length || period * runs->groups != hx_dim(node->in[0], axis) || first + length > period) return false;
    for (int64_t i = 0; i < hx_count(indices); i++) {
        int64_t at = i / inner % count;
        if (hx_load_int(dtype, indices->data, i) != at / length * period + first + at % length) return false;
    }
    return true;
}

/* Reshapes x to [rows, positions in a group, the rest]. */
static hx_value *in_groups(hx_builder *b, hx_value *x, int axis, int64_t groups) {
    const hx_shape *shape = &x->type.shape;
    return hx_reshape(b, x,
                      HX_SHAPE(hx_shape_span(shape, 0, axis) * groups, shape->dims[axis] / groups,
                               hx_shape_span(shape, axis + 1, shape->rank)));
}

static hx_value *part_of(hx_builder *b, hx_value *x, int axis, int64_t start, int64_t end) {
    hx_attr attr = {0};
    for (int i = 0; i < hx_rank(x); i++) {
        attr.slice.start[i] = i == axis ? start : 0;
        attr.slice.step[i] = 1;
        attr.slice.length[i] = i == axis ? end - start : hx_dim(x, i);
    }
    return slice(b, x, attr);
}

/* Turns a scatter into a concatenation if it replaces one slice, which is how ONNX assigns to a slice. State keeps its
 * scatter, which can be done in place. */
static hx_value *scatter_as_concat(hx_builder *b, const hx_node *node, hx_value *const *in) {
    index_runs runs;
    if (node->attr.index.combine != HX_COMBINE_SET || node->in[0]->role == HX_STATE || !find_runs(node, in[1], &runs))
        return NULL;
    int axis = node->attr.index.axis, count = 0;
    hx_value *x = in[0], *updates = in[2], *parts[3];
    if (runs.groups > 1) {
        x = in_groups(b, x, axis, runs.groups);
        updates = in_groups(b, updates, axis, runs.groups);
        axis = 1;
    }
    int64_t end = runs.first + runs.length;
    if (runs.first > 0) parts[count++] = part_of(b, x, axis, 0, runs.first);
    parts[count++] = updates;
    if (end < hx_dim(x, axis)) parts[count++] = part_of(b, x, axis, end, hx_dim(x, axis));
    return hx_reshape(b, hx_concat(b, parts, count, axis), node->out[0]->type.shape);
}

/* A scatter with include_self=False first writes zeros where it will add, usually into a tensor of zeros. That write is
 * dropped. The second scatter still checks the indices. */
static hx_value *skip_idle_scatter(hx_builder *b, const hx_node *node, hx_value *const *in) {
    const hx_node *first = hx_plainly_made_by(in[0], node->op);
    hx_attr attr = node->attr;
    attr.index.combine = HX_COMBINE_SET;
    if (!first || first->in[1] != in[1] || !hx_attr_equal(node->op, &first->attr, &attr)) return NULL;
    hx_value *filler = without_repeats(b, first->in[0]);
    if (hx_rank(filler) > 0 || filler != without_repeats(b, first->in[2])) return NULL;
    return hx_emit(b, node->op, (hx_value *[]){first->in[0], in[1], in[2]}, 3, &node->attr);
}

hx_value *hx_identity_rules(hx_builder *b, const hx_node *node, hx_value *const *in) {
    if (hx_count(node->out[0]) == 0) return NULL;
    if (hx_op_has(node->op, HX_POINTWISE)) return pointwise(b, node, in);
    if (hx_op_has(node->op, HX_REDUCES)) return hx_reduce(b, node->op, in[0], node->attr.reduce.axes);
    switch (node->op) {
    case HX_OP_RESHAPE: return hx_reshape(b, in[0], node->attr.shape);
    case HX_OP_PERMUTE: return hx_permute(b, in[0], node->attr.permute.axes);
    case HX_OP_EXPAND: return hx_expand(b, without_repeats(b, in[0]), node->attr.shape);
    case HX_OP_SLICE: {
        hx_value *part = slice_of_reshaped(b, node, in[0]);
        return part ? part : slice(b, in[0], node->attr);
    }
    case HX_OP_CONCAT: return join_concats(b, node, in);
    case HX_OP_PAD: return hx_count(in[0]) == hx_count(node->out[0]) ? in[0] : NULL;
    case HX_OP_GATHER: return gather_as_slice(b, node, in[0], in[1]);
    case HX_OP_SCATTER:
    case HX_OP_SCATTER_ELEMENTS: {
        hx_value *joined = scatter_as_concat(b, node, in);
        return joined ? joined : skip_idle_scatter(b, node, in);
    }
    case HX_OP_ATTENTION:
        if (node->input_count < 4) return NULL;
        return hx_emit(b, node->op, (hx_value *[]){in[0], in[1], in[2], without_repeats(b, in[3])},
                       is_all(in[3], 0) ? 3 : 4, &node->attr);
    default: return NULL;
    }
}
