#include "import/core/lengths.h"

#include <math.h>
#include <string.h>

#include "import/core/axes.h"
#include "import/core/elementwise.h"

/* hx_limits_of looks at no more than this many nodes. Arithmetic on sizes needs only a few. */
enum { MOST_VISITS = 256 };

int hx_bounded_axes(const hx_tensor *tensor) {
    int axes = 0;
    for (int axis = 0; axis < tensor->shape.rank; axis++) axes |= (tensor->lengths[axis] != NULL) << axis;
    return axes;
}

hx_extent hx_extent_of(hx_builder *b, const hx_tensor *tensor, int axis) {
    int64_t capacity = tensor->shape.dims[axis];
    return (hx_extent){capacity, tensor->lengths[axis] ? tensor->lengths[axis] : hx_int_scalar(b, HX_I64, capacity)};
}

hx_value *hx_actual_count(hx_builder *b, const hx_tensor *tensor, int axes) {
    hx_value *count = NULL;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        if (!(axes >> axis & 1)) continue;
        hx_value *length = hx_extent_of(b, tensor, axis).length;
        count = count ? hx_mul(b, count, length) : length;
    }
    return count ? count : hx_int_scalar(b, HX_I64, 1);
}

hx_value *hx_is_filled(hx_builder *b, const hx_tensor *tensor, int axes) {
    hx_value *filled = NULL;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        if (!(axes >> axis & 1) || !tensor->lengths[axis]) continue;
        hx_value *along = hx_less(b, hx_iota(b, HX_I64, tensor->shape.dims[axis]), tensor->lengths[axis]);
        along = hx_laid_along(b, along, axis, tensor->shape.rank);
        filled = filled ? hx_min(b, filled, along) : along;
    }
    return filled;
}

hx_value *hx_read_padded(hx_builder *b, hx_tensor *tensor, int axes, hx_value *padding) {
    hx_value *x = hx_tensor_read(b, tensor), *filled = hx_is_filled(b, tensor, axes);
    return filled ? hx_where(b, filled, x, hx_cast(b, padding, x->type.dtype)) : x;
}

hx_tensor *hx_tensor_like(hx_builder *b, hx_tensor *like, hx_value *value, hx_dtype dtype) {
    hx_tensor *tensor = hx_tensor_create(b, value, dtype);
    if (!hx_builder_ok(b)) return like;
    memcpy((void *)tensor->lengths, (const void *)like->lengths, sizeof like->lengths);
    return tensor;
}

void hx_write_unpadded(hx_builder *b, hx_tensor *tensor, hx_value *value) {
    hx_value *filled = tensor->base ? hx_is_filled(b, tensor, ~0) : NULL;
    if (filled && tensor->may_repeat)
        hx_builder_fail(
            b, HX_UNSUPPORTED,
            "it cannot write through this view of a tensor whose length depends on the data. Write to a clone");
    if (filled)
        value = hx_where(b, filled, hx_cast(b, value, hx_computed_dtype(tensor->dtype)), hx_tensor_read(b, tensor));
    hx_tensor_write(b, tensor, value);
}

void hx_assert(hx_builder *b, hx_value *condition, const char *message) {
    condition = hx_reshape(b, condition, HX_SCALAR_SHAPE);
    if (!*message) message = "it has no message";
    if (hx_limits_of(condition).lowest > 0) return;
    hx_value *text = hx_add_constant(b, NULL, (hx_type){HX_U8, HX_SHAPE((int64_t)strlen(message))}, message, NULL);
    hx_emit(b, HX_OP_CHECK, (hx_value *[]){text, condition}, 2, &(hx_attr){.check = {HX_CHECK_ASSERTION}});
}

hx_value *hx_checked(hx_builder *b, hx_value *x, hx_value *condition, enum hx_checked what) {
    condition = hx_reshape(b, condition, HX_SCALAR_SHAPE);
    if (hx_limits_of(condition).lowest > 0) return x;
    return hx_emit(b, HX_OP_CHECK, (hx_value *[]){x, condition}, 2, &(hx_attr){.check = {what}});
}

/* Gathers `axis` to `extent`. The length check is attached to the indices, so every use of the view depends on it. */
static hx_tensor *refit(hx_builder *b, hx_tensor *tensor, int axis, hx_extent extent, hx_op comparison) {
    hx_extent own = hx_extent_of(b, tensor, axis);
    if (own.length == extent.length && own.capacity == extent.capacity) return tensor;
    hx_value *positions = hx_binary_number(b, HX_OP_MIN, hx_iota(b, HX_I64, extent.capacity), (double)own.capacity - 1);
    if (own.length != extent.length)
        positions = hx_checked(b, positions, hx_binary(b, comparison, extent.length, own.length), HX_CHECK_LENGTH);
    hx_tensor *view = hx_view_gather(b, tensor, axis, positions, false);
    if (!hx_builder_ok(b)) return tensor;
    memcpy((void *)view->lengths, (const void *)tensor->lengths, sizeof view->lengths);
    view->lengths[axis] = hx_is_constant(extent.length) ? NULL : extent.length;
    return view;
}

hx_tensor *hx_conform(hx_builder *b, hx_tensor *tensor, int axis, hx_extent extent) {
    return refit(b, tensor, axis, extent, HX_OP_EQ);
}

hx_tensor *hx_conform_prefix(hx_builder *b, hx_tensor *tensor, int axis, hx_extent extent) {
    return refit(b, tensor, axis, extent, HX_OP_LE);
}

static hx_limits product(hx_limits x, hx_limits y) {
    if (!isfinite(x.highest - x.lowest) || !isfinite(y.highest - y.lowest)) return (hx_limits){-INFINITY, INFINITY};
    double ends[] = {x.lowest * y.lowest, x.lowest * y.highest, x.highest * y.lowest, x.highest * y.highest};
    return (hx_limits){fmin(fmin(ends[0], ends[1]), fmin(ends[2], ends[3])),
                       fmax(fmax(ends[0], ends[1]), fmax(ends[2], ends[3]))};
}

static hx_limits equality(hx_limits x, hx_limits y) {
    return (hx_limits){x.lowest == y.highest && x.highest == y.lowest, x.lowest <= y.highest && y.lowest <= x.highest};
}

typedef struct analysis {
    int visits;
    double capacity; /* of a length that comes from data. Infinite if nothing is assumed */
} analysis;

static hx_limits limits_within(const hx_value *value, analysis *a);

static hx_limits derived_limits(const hx_value *value, analysis *a) {
    const hx_node *node = value->producer;
    hx_dtype dtype = value->type.dtype;
    hx_limits any = dtype == HX_BOOL ? (hx_limits){0, 1} : (hx_limits){-INFINITY, INFINITY};
    double number;
    if (hx_as_scalar(value, &number)) return (hx_limits){number, number};
    /* Only bool and int64 are analysed, since narrower integers could wrap around. */
    if (!node || node->opaque || (dtype != HX_BOOL && dtype != HX_I64) || ++a->visits > MOST_VISITS) return any;
    if (hx_op_has(node->op, HX_SELECTS))
        return (hx_limits){0, (double)(value->result ? node->attr.selection.capacity : hx_dim(node->in[0], 0))};

    int first = node->op == HX_OP_WHERE;
    hx_limits x = limits_within(node->in[first], a);
    hx_limits y = node->input_count > 1 ? limits_within(node->in[first + 1], a) : x;
    switch (node->op) {
    case HX_OP_RESHAPE:
    case HX_OP_EXPAND:
    case HX_OP_SLICE:
    case HX_OP_AMIN:
    case HX_OP_AMAX:
    case HX_OP_CHECK: return x;
    case HX_OP_CAST: return node->in[0]->type.dtype == HX_BOOL ? x : any;
    case HX_OP_SUM: return product(x, (hx_limits){0, (double)hx_count(node->in[0])});
    case HX_OP_ADD: return (hx_limits){x.lowest + y.lowest, x.highest + y.highest};
    case HX_OP_SUB: return (hx_limits){x.lowest - y.highest, x.highest - y.lowest};
    case HX_OP_MUL: return product(x, y);
    case HX_OP_DIV:
        return y.lowest >= 1 ? (hx_limits){fmin(trunc(x.lowest / y.lowest), 0), fmax(trunc(x.highest / y.lowest), 0)}
                             : any;
    case HX_OP_REM: return y.lowest >= 1 ? (hx_limits){x.lowest < 0 ? 1 - y.highest : 0, y.highest - 1} : any;
    case HX_OP_EQ: return equality(x, y);
    case HX_OP_MIN: return (hx_limits){fmin(x.lowest, y.lowest), fmin(x.highest, y.highest)};
    case HX_OP_MAX: return (hx_limits){fmax(x.lowest, y.lowest), fmax(x.highest, y.highest)};
    case HX_OP_WHERE: return (hx_limits){fmin(x.lowest, y.lowest), fmax(x.highest, y.highest)};
    case HX_OP_LT: return (hx_limits){x.highest < y.lowest, x.lowest < y.highest};
    case HX_OP_LE: return (hx_limits){x.highest <= y.lowest, x.lowest <= y.highest};
    default: return any;
    }
}

static hx_limits limits_within(const hx_value *value, analysis *a) {
    hx_limits limits = derived_limits(value, a);
    if (isinf(a->capacity) || value->type.dtype != HX_I64) return limits;
    /* A count of true elements is a selection's, and has the capacity of that. */
    const hx_node *sum = hx_made_by(value, HX_OP_SUM);
    bool is_length = isinf(limits.highest) || (sum && hx_limits_of(sum->in[0]).highest > 1);
    return is_length ? (hx_limits){fmax(limits.lowest, 0), fmin(limits.highest, a->capacity)} : limits;
}

hx_limits hx_limits_assuming(const hx_value *value, double capacity) {
    return limits_within(value, &(analysis){0, capacity});
}

hx_limits hx_limits_of(const hx_value *value) { return hx_limits_assuming(value, INFINITY); }
