#include "ir/row_rules.h"

#include <string.h>

/* Returned instead of an axis: WHOLE if every row reads the whole operand, and MIXED if the op mixes rows. */
enum { WHOLE = -1, MIXED = -2 };

static int64_t axis_stride(const hx_shape *shape, int axis) { return hx_shape_span(shape, axis + 1, shape->rank); }

int hx_axis_of_rows(const hx_shape *shape, int64_t rows, int64_t stride) {
    if (hx_shape_count(shape) == 0) return -1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t unit = axis_stride(shape, axis), length = shape->dims[axis];
        if (stride % unit == 0 && length % rows == 0 && length / rows % (stride / unit) == 0) return axis;
    }
    return -1;
}

bool hx_has_equal_rows(const hx_value *constant, int64_t rows, int64_t stride) {
    if (!constant->data || (constant->type.quant && constant->type.quant->axis >= 0)) return false;
    size_t row_bytes = (size_t)stride * hx_dtype_size(constant->type.dtype), batch_bytes = row_bytes * (size_t)rows;
    const char *data = constant->data;
    for (size_t at = 0; at < hx_bytes(constant); at += batch_bytes)
        if (memcmp(data + at, data + at + row_bytes, batch_bytes - row_bytes) != 0) return false;
    return true;
}

static int broadcast_axis(const hx_value *operand, const hx_value *result, int axis) {
    int own = axis - (hx_rank(result) - hx_rank(operand));
    return own >= 0 && hx_dim(operand, own) == hx_dim(result, axis) ? own : WHOLE;
}

static int unless(bool mixes, int axis) { return mixes ? MIXED : axis; }

static bool is_pointwise_along(const hx_node *conv, int axis) {
    const hx_window *window = &conv->attr.window;
    return axis < hx_rank(conv->out[0]) - 1 && hx_dim(conv->in[1], axis) == 1 && window->stride[axis - 1] == 1 &&
           !window->pad_before[axis - 1] && !window->pad_after[axis - 1];
}

static int matmul_axis(const hx_node *node, int operand, int axis) {
    int rank = hx_rank(node->out[0]), last = hx_rank(node->in[operand]) - 1;
    if (axis < rank - 2) return broadcast_axis(node->in[operand], node->out[0], axis);
    if (operand == 0) return axis == rank - 1 ? WHOLE : last - !node->attr.matmul.transpose_a;
    return axis == rank - 2 ? WHOLE : last - !!node->attr.matmul.transpose_b;
}

static int attention_axis(const hx_node *node, int operand, int axis) {
    enum { HEADS = 1, QUERIES = 2, FEATURES = 3, MASK = 3 };
    if (axis == FEATURES || (axis == QUERIES && node->attr.attention.causal)) return MIXED;
    if (axis == HEADS && hx_dim(node->in[1], HEADS) != hx_dim(node->in[0], HEADS)) return MIXED;
    if (operand == MASK) return broadcast_axis(node->in[MASK], node->out[0], axis);
    return axis == QUERIES && operand > 0 ? WHOLE : axis;
}

static int fft_axis(const hx_node *node, int axis) {
    int kind = node->attr.fft.kind;
    if (axis == hx_rank(node->out[0]) - 1 || (axis == 0 && kind != HX_FFT_TO_REAL)) return MIXED;
    return axis + hx_rank(node->in[0]) - hx_rank(node->out[0]);
}

static int gather_axis(const hx_flat_node *step, int operand, int axis) {
    const hx_value *indices = step->node->in[1];
    int first = step->node->attr.index.axis, end = first + hx_rank(indices);
    if (axis >= first && axis < end)
        return operand == 0 ? WHOLE : broadcast_axis(step->in[operand]->value, indices, axis - first);
    return operand > 0 ? WHOLE : axis < first ? axis : axis - end + first + 1;
}

/* The operand axis that matches this result axis, or WHOLE or MIXED. The batch spans `length` entries of the axis. */
static int operand_axis(const hx_flat_node *step, int operand, int axis, int64_t length) {
    const hx_node *node = step->node;
    const hx_attr *attr = &node->attr;
    int last = hx_rank(node->out[0]) - 1, if_first = operand == 0 ? axis : WHOLE;
    switch (node->op) {
    case HX_OP_EXPAND: return broadcast_axis(node->in[0], node->out[0], axis);
    case HX_OP_PERMUTE: return attr->permute.axes[axis];
    case HX_OP_SLICE: return unless(attr->slice.step[axis] != 1 || attr->slice.start[axis] % length, axis);
    case HX_OP_CONCAT: return unless(axis == attr->axis && hx_is_constant(node->in[operand]), axis);
    case HX_OP_PAD: return unless(attr->pad.before[axis] || attr->pad.after[axis], axis);
    case HX_OP_GATHER: return gather_axis(step, operand, axis);
    case HX_OP_SCATTER: return unless(axis == attr->index.axis, operand == 1 ? WHOLE : axis);
    case HX_OP_GATHER_ELEMENTS: return axis == attr->index.axis && operand == 0 ? WHOLE : axis;
    case HX_OP_SCATTER_ELEMENTS: return unless(axis == attr->index.axis, axis);
    case HX_OP_ARGMAX:
    case HX_OP_TOPK: return unless(axis == attr->select.axis, axis);
    case HX_OP_CUMSUM:
    case HX_OP_SOFTMAX:
    case HX_OP_LOG_SOFTMAX: return unless(axis == attr->axis, axis);
    case HX_OP_CONV: return unless(axis > 0 && !is_pointwise_along(node, axis), if_first);
    case HX_OP_CONV_TRANSPOSE:
    case HX_OP_MAX_POOL:
    case HX_OP_AVG_POOL:
    case HX_OP_RESIZE:
    case HX_OP_SPACE_TO_DEPTH:
    case HX_OP_DEPTH_TO_SPACE:
    case HX_OP_GROUP_NORM: return unless(axis > 0, if_first);
    case HX_OP_GRID_SAMPLE: return unless(axis > 0, axis);
    case HX_OP_LINEAR: return axis < last ? if_first : operand == 0 ? WHOLE : 0;
    case HX_OP_LAYER_NORM:
    case HX_OP_RMS_NORM: return unless(axis == last, if_first);
    case HX_OP_MATMUL: return matmul_axis(node, operand, axis);
    case HX_OP_ATTENTION: return attention_axis(node, operand, axis);
    case HX_OP_FFT: return fft_axis(node, axis);
    case HX_OP_CHECK: return if_first;
    case HX_OP_RANDOM: return WHOLE; /* its rows are independent, and have one distribution */
    default: break;
    }
    if (hx_op_has(node->op, HX_POINTWISE)) return broadcast_axis(node->in[operand], node->out[0], axis);
    return hx_op_has(node->op, HX_REDUCES) ? axis : MIXED; /* a reduced axis has length 1, so is never `axis` */
}

static int64_t stride_by_axes(const hx_flat_node *step, int operand, int64_t rows, int64_t result_stride) {
    const hx_shape *result = &step->node->out[0]->type.shape, *shape = &step->in[operand]->value->type.shape;
    int axis = hx_axis_of_rows(result, rows, result_stride);
    if (axis < 0) return HX_MIXES_ROWS;
    if (step->node->op == HX_OP_RESHAPE)
        return hx_axis_of_rows(shape, rows, result_stride) < 0 ? HX_MIXES_ROWS : result_stride;
    int64_t per_row = result_stride / axis_stride(result, axis);
    int own = operand_axis(step, operand, axis, rows * per_row);
    if (own == MIXED) return HX_MIXES_ROWS;
    if (own == WHOLE || hx_shape_count(shape) == 0) return HX_READ_WHOLE;
    return own < shape->rank && shape->dims[own] % (rows * per_row) == 0 ? per_row * axis_stride(shape, own)
                                                                         : HX_MIXES_ROWS;
}

static bool is_known_indices(const hx_value *value) {
    return hx_is_constant(value) && value->data && (value->type.dtype == HX_I64 || value->type.dtype == HX_I32);
}

/* If `offset` is gathered from a constant table without negative entries, returns the largest entry. Otherwise -1. */
static int64_t largest_offset(const hx_flat_value *offset) {
    const hx_flat_node *lookup = offset->producer;
    if (!lookup || lookup->node->op != HX_OP_GATHER || !is_known_indices(lookup->in[0]->value)) return -1;
    const hx_value *table = lookup->in[0]->value;
    int64_t largest = 0;
    for (int64_t i = 0; i < hx_count(table); i++) {
        int64_t entry = hx_load_int(table->type.dtype, table->data, (size_t)i);
        if (entry < 0) return -1;
        largest = HX_MAX(largest, entry);
    }
    return largest;
}

bool hx_split_row_lookup(hx_arena *arena, hx_flat_node *step) {
    const hx_flat_node *sum = step->node->op == HX_OP_GATHER ? step->in[1]->producer : NULL;
    if (!sum || sum->node->op != HX_OP_ADD) return true;
    int start = is_known_indices(sum->in[0]->value) ? 0 : 1;
    if (!is_known_indices(sum->in[start]->value)) return true;
    hx_flat_value *operands[] = {step->in[0], sum->in[start], sum->in[!start]};
    step->input_count = HX_COUNT(operands);
    step->in = hx_arena_copy(arena, operands, HX_COUNT(operands), sizeof *operands);
    return step->in != NULL;
}

/* If this gather makes each batch row read the same entries of its own row of x, returns x's row stride. Otherwise
 * 0. */
static int64_t own_row_stride(const hx_flat_node *step, int64_t rows, int64_t result_stride) {
    const hx_value *x = step->in[0]->value, *start = step->in[1]->value;
    if (!is_known_indices(start)) return 0;
    int64_t stride = stride_by_axes(step, 1, rows, result_stride);
    int64_t reach = step->input_count > 2 ? largest_offset(step->in[2]) : 0;
    int axis = step->node->attr.index.axis;
    int64_t per_row = hx_dim(x, axis) / rows;
    if (stride <= 0 || reach < 0 || hx_dim(x, axis) % rows) return 0;
    for (int64_t i = 0; i < hx_count(start); i++) {
        int64_t row = i / stride % rows;
        int64_t in_first_row = hx_load_int(start->type.dtype, start->data, (size_t)(i - row * stride));
        if (in_first_row < 0 || in_first_row >= per_row - reach) return 0;
        if (hx_load_int(start->type.dtype, start->data, (size_t)i) != in_first_row + row * per_row) return 0;
    }
    return per_row * axis_stride(&x->type.shape, axis);
}

int64_t hx_operand_stride(const hx_flat_node *step, int operand, int64_t rows, int64_t result_stride) {
    int64_t own = step->node->op == HX_OP_GATHER && operand < 2 ? own_row_stride(step, rows, result_stride) : 0;
    if (own) return operand == 0 ? own : HX_READ_WHOLE;
    return stride_by_axes(step, operand, rows, result_stride);
}
