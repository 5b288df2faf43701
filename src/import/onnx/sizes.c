#include "import/onnx/sizes.h"

#include <math.h>

#include "import/core/axes.h"
#include "import/core/lengths.h"

enum { MOST_SIZES = 2 * HX_MAX_RANK, MOST_VISITS = 64 };

static hx_value *element(hx_builder *b, hx_value *x, int64_t index, int *visits);

/* The index into `operand` that element `index` of `result` is broadcast from. */
static int64_t broadcast_index(const hx_value *operand, const hx_value *result, int64_t index) {
    int64_t strides[HX_MAX_RANK], from = 0;
    hx_broadcast_strides(&operand->type.shape, &result->type.shape, strides);
    for (int axis = hx_rank(result) - 1; axis >= 0; index /= hx_dim(result, axis--))
        from += index % hx_dim(result, axis) * strides[axis];
    return from;
}

/* The index into a SLICE's or a PERMUTE's operand that element `index` of its result is copied from. */
static int64_t moved_index(const hx_node *node, int64_t index) {
    const hx_value *result = node->out[0];
    int64_t strides[HX_MAX_RANK], from = 0;
    hx_shape_strides(&node->in[0]->type.shape, strides);
    for (int axis = hx_rank(result) - 1; axis >= 0; index /= hx_dim(result, axis--)) {
        int64_t at = index % hx_dim(result, axis);
        from += node->op == HX_OP_PERMUTE
                    ? at * strides[node->attr.permute.axes[axis]]
                    : (node->attr.slice.start[axis] + at * node->attr.slice.step[axis]) * strides[axis];
    }
    return from;
}

static hx_value *pointwise_element(hx_builder *b, const hx_node *node, int64_t index, int *visits) {
    hx_value *in[3] = {&b->poison, &b->poison, &b->poison};
    for (int i = 0; i < node->input_count; i++)
        in[i] = element(b, node->in[i], broadcast_index(node->in[i], node->out[0], index), visits);
    /* Exporters write `expand` as Where(Equal(size, -1), 1, size), and a length is never -1. */
    double is_true;
    if (node->op == HX_OP_WHERE && hx_as_scalar(in[0], &is_true)) return in[is_true != 0 ? 1 : 2];
    if (node->op == HX_OP_EQ) {
        hx_limits x = hx_limits_of(in[0]), y = hx_limits_of(in[1]);
        if (x.highest < y.lowest || y.highest < x.lowest) return hx_scalar(b, HX_BOOL, false);
    }
    return hx_emit(b, node->op, in, node->input_count, &node->attr);
}

static hx_value *gathered_element(hx_builder *b, const hx_node *node, int64_t index, int *visits) {
    const hx_value *indices = node->in[1];
    if (hx_rank(node->in[0]) != 1 || !hx_is_constant(indices)) return NULL;
    int64_t at = hx_load_int(indices->type.dtype, indices->data, (size_t)index), count = hx_count(node->in[0]);
    if (at < 0 && node->attr.index.wraps) at += count;
    return at >= 0 && at < count ? element(b, node->in[0], at, visits) : NULL;
}

/* The element, rebuilt from the operands of the node that made it. NULL if that node is not one that handles sizes. */
static hx_value *traced(hx_builder *b, const hx_node *node, int64_t index, int *visits) {
    hx_value *first = node->in[0];
    switch (node->op) {
    case HX_OP_RESHAPE: return element(b, first, index, visits);
    case HX_OP_EXPAND: return element(b, first, broadcast_index(first, node->out[0], index), visits);
    case HX_OP_SLICE:
    case HX_OP_PERMUTE: return element(b, first, moved_index(node, index), visits);
    case HX_OP_GATHER: return gathered_element(b, node, index, visits);
    case HX_OP_CONCAT:
        for (int i = 0; node->attr.axis == 0 && i < node->input_count; index -= hx_count(node->in[i++]))
            if (index < hx_count(node->in[i])) return element(b, node->in[i], index, visits);
        return NULL;
    default: return hx_op_has(node->op, HX_POINTWISE) ? pointwise_element(b, node, index, visits) : NULL;
    }
}

static hx_value *element(hx_builder *b, hx_value *x, int64_t index, int *visits) {
    const hx_node *node = x->producer;
    bool is_traced = hx_builder_ok(b) && node && node->input_count > 0 && !x->type.quant && !node->in[0]->type.quant &&
                     hx_count(x) <= MOST_SIZES && ++*visits <= MOST_VISITS;
    hx_value *found = is_traced ? traced(b, node, index, visits) : NULL;
    return found ? found : hx_reshape(b, hx_slice(b, hx_flatten(b, x), 0, index, 1, 1), HX_SCALAR_SHAPE);
}

hx_number hx_size_at(hx_builder *b, hx_value *x, int64_t index) {
    return hx_number_of(b, element(b, x, index, &(int){0}));
}

/* Whether x may come from a Shape: following one operand after another leads to a list that has a constant part. */
static bool may_hold_known_sizes(const hx_value *x, int *visits) {
    const hx_node *node = x->producer;
    if (!node || hx_count(x) > MOST_SIZES || ++*visits > MOST_VISITS) return false;
    for (int i = 0; i < node->input_count; i++)
        if (hx_is_constant(node->in[i]) ? node->op == HX_OP_CONCAT : may_hold_known_sizes(node->in[i], visits))
            return true;
    return false;
}

hx_tensor *hx_fold_known_sizes(hx_builder *b, hx_tensor *tensor) {
    if (hx_dtype_is_float(tensor->dtype) || hx_bounded_axes(tensor)) return tensor;
    hx_value *x = hx_tensor_read(b, tensor), *sizes[MOST_SIZES];
    if (hx_count(x) == 0 || !may_hold_known_sizes(x, &(int){0})) return tensor;
    for (int64_t i = 0; i < hx_count(x); i++) {
        sizes[i] = hx_flatten(b, element(b, x, i, &(int){0}));
        if (!hx_is_constant(sizes[i])) return tensor;
    }
    return hx_tensor_like(b, tensor, hx_reshape(b, hx_concat(b, sizes, (int)hx_count(x), 0), tensor->shape),
                          tensor->dtype);
}

bool hx_fixed_distance(hx_number start, hx_number end, int64_t *out) {
    if (!start.value && !end.value)
        return start.dtype == HX_I64 && end.dtype == HX_I64 &&
               !__builtin_sub_overflow(end.integer, start.integer, out) && *out >= 0;
    const hx_node *sum = start.value && end.value ? hx_made_by(end.value, HX_OP_ADD) : NULL;
    double distance;
    for (int side = 0; sum && side < 2; side++)
        if (sum->in[side] == start.value && hx_as_scalar(sum->in[1 - side], &distance) && distance == floor(distance) &&
            distance >= 0 && distance <= (double)HX_MAX_ELEMENTS) {
            *out = (int64_t)distance;
            return true;
        }
    return false;
}
