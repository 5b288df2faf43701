/* Ops that give a whole tensor another shape, axis order or dtype. They return a view wherever PyTorch does. */
#include "import/aten/families.h"

enum { ALWAYS_VIEW, VIEW_IF_POSSIBLE };

static void yield_copy(hx_call *call, hx_tensor *tensor) { hx_yield(call, hx_tensor_read(call->b, tensor)); }

/* Whether PyTorch can reshape without a copy. It cannot if a new axis would merge axes that are not contiguous. */
static bool can_view(const hx_tensor *tensor, const hx_shape *shape) {
    if (hx_shape_count(shape) == 0) return true;
    int64_t old_count = 1, new_count = 1, next_stride = 0;
    int new_axis = shape->rank;
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
        if (tensor->shape.dims[axis] == 1) continue;
        if (old_count > 1 && tensor->layout.strides[axis] != next_stride) {
            while (new_count < old_count) new_count *= shape->dims[--new_axis];
            if (new_count != old_count) return false;
        }
        old_count *= tensor->shape.dims[axis];
        if (__builtin_mul_overflow(tensor->layout.strides[axis], tensor->shape.dims[axis], &next_stride)) return false;
    }
    return true;
}

/* Works out a size given as -1. */
static void complete_shape(hx_shape *shape, int64_t count) {
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] != -1) continue;
        shape->dims[axis] = 1;
        int64_t others = hx_shape_is_valid(shape) ? hx_shape_count(shape) : 0;
        shape->dims[axis] = others ? count / others : 0;
    }
}

static void yield_reshaped(hx_call *call, hx_tensor *tensor, hx_shape shape) {
    complete_shape(&shape, hx_shape_count(&tensor->shape));
    hx_tensor *view = hx_view_reshape(call->b, tensor, shape);
    if (hx_ok(call) && call->variant == VIEW_IF_POSSIBLE && !can_view(tensor, &shape))
        yield_copy(call, view);
    else
        hx_yield_tensor(call, view);
}

/* The shape that `view`, `reshape`, `expand` and their `_as` variants ask for. */
static hx_shape requested_shape(hx_call *call) {
    if (hx_has_arg(call, "other")) return hx_arg_tensor(call, "other")->shape;
    return hx_arg_shape(call, hx_has_arg(call, "size") ? "size" : "shape");
}

static void reshape(hx_call *call) {
    hx_arg_irrelevant(call, "stride"); /* only _reshape_alias has it, and it always describes a valid view */
    yield_reshaped(call, hx_arg_tensor(call, "self"), requested_shape(call));
}

static void view_as_dtype(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    hx_arg_dtype(call, "dtype", call->b->real);
    if (hx_result_torch_dtype(call) != self->dtype)
        hx_refuse(call, "viewing a tensor's bits as another dtype is not supported");
    hx_yield_tensor(call, self);
}

/* `shape` with the axes from `first` up to `end` replaced by `middle`. */
static hx_shape splice(hx_call *call, const hx_shape *shape, int first, int end, hx_shape middle) {
    hx_shape result = {shape->rank - (end - first) + middle.rank};
    if (result.rank > HX_MAX_RANK || end > shape->rank || first > end) {
        hx_refuse(call, "its axes are out of range");
        return *shape;
    }
    for (int axis = 0; axis < result.rank; axis++) {
        int after = axis - first - middle.rank;
        result.dims[axis] = axis < first ? shape->dims[axis]
                            : after < 0  ? middle.dims[axis - first]
                                         : shape->dims[end + after];
    }
    return result;
}

static void flatten(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    int first = hx_arg_axis(call, "start_dim", self->shape.rank, 0);
    int end = HX_MIN(hx_arg_axis(call, "end_dim", self->shape.rank, -1) + 1, self->shape.rank);
    yield_reshaped(call, self,
                   splice(call, &self->shape, first, end, HX_SHAPE(hx_shape_span(&self->shape, first, end))));
}

static void ravel(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    hx_tensor *flat = hx_view_reshape(call->b, self, HX_SHAPE(hx_shape_count(&self->shape)));
    if (hx_tensor_is_contiguous(self))
        hx_yield_tensor(call, flat);
    else
        yield_copy(call, flat);
}

static void unflatten(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    int axis = hx_arg_axis(call, "dim", self->shape.rank, 0);
    hx_shape sizes = hx_arg_shape(call, "sizes");
    complete_shape(&sizes, self->shape.dims[axis]);
    yield_reshaped(call, self, splice(call, &self->shape, axis, axis + 1, sizes));
}

static void squeeze(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    int axes =
        hx_has_arg(call, "dim") && hx_arg_ints(call, "dim").count == 0 ? 0 : hx_arg_axes(call, "dim", self->shape.rank);
    hx_shape shape = {0};
    for (int axis = 0; axis < self->shape.rank; axis++)
        if (!(axes >> axis & 1) || self->shape.dims[axis] != 1) shape.dims[shape.rank++] = self->shape.dims[axis];
    yield_reshaped(call, self, shape);
}

static void unsqueeze(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    hx_yield_tensor(call, hx_view_unsqueeze(call->b, self, hx_arg_axis(call, "dim", self->shape.rank + 1, 0)));
}

static void at_least(hx_call *call) {
    hx_tensors tensors = hx_arg_tensors(call, hx_has_arg(call, "tensors") ? "tensors" : "self");
    for (int i = 0; i < tensors.count; i++) {
        hx_tensor *tensor = tensors.items[i];
        for (int rank = tensor->shape.rank; rank < call->variant; rank++)
            tensor = hx_view_unsqueeze(call->b, tensor, rank == 2 ? 2 : 0);
        hx_yield_tensor(call, tensor);
    }
}

static void permute(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    hx_shape order = hx_arg_shape(call, "dims");
    int axes[HX_MAX_RANK] = {0};
    if (order.rank != self->shape.rank) hx_refuse(call, "it does not name each axis once");
    for (int i = 0; i < order.rank; i++) axes[i] = hx_wrap_axis(call, order.dims[i], order.rank);
    hx_yield_tensor(call, hx_view_permute(call->b, self, axes));
}

static void yield_swapped(hx_call *call, hx_tensor *self, int64_t first, int64_t second) {
    int axes[HX_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    int a = hx_wrap_axis(call, first, self->shape.rank), b = hx_wrap_axis(call, second, self->shape.rank);
    axes[a] = b;
    axes[b] = a;
    hx_yield_tensor(call, hx_view_permute(call->b, self, axes));
}

static void transpose(hx_call *call) {
    bool by_axis = hx_has_arg(call, "axis0");
    yield_swapped(call, hx_arg_tensor(call, "self"), hx_arg_int(call, by_axis ? "axis0" : "dim0", 0),
                  hx_arg_int(call, by_axis ? "axis1" : "dim1", 0));
}

static void transpose_matrix(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    yield_swapped(call, self, self->shape.rank < 2 ? -1 : -2, -1);
}

static void reverse_axes(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    int axes[HX_MAX_RANK] = {0};
    for (int axis = 0; axis < self->shape.rank; axis++) axes[axis] = self->shape.rank - 1 - axis;
    hx_yield_tensor(call, hx_view_permute(call->b, self, axes));
}

static void move_axes(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    hx_ints from = hx_arg_ints(call, "source"), to = hx_arg_ints(call, "destination");
    int rank = self->shape.rank, axes[HX_MAX_RANK] = {0}, moved = 0, filled = 0;
    if (from.count != to.count) hx_refuse(call, "`source` and `destination` differ in length");
    for (int i = 0; hx_ok(call) && i < from.count; i++) {
        int source = hx_wrap_axis(call, from.items[i], rank), destination = hx_wrap_axis(call, to.items[i], rank);
        axes[destination] = source;
        moved |= 1 << source;
        filled |= 1 << destination;
    }
    for (int axis = 0, next = 0; axis < rank; axis++) {
        if (filled >> axis & 1) continue;
        while (moved >> next & 1) next++;
        axes[axis] = next++;
    }
    hx_yield_tensor(call, hx_view_permute(call->b, self, axes));
}

static void expand(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    hx_shape shape = requested_shape(call);
    hx_arg_irrelevant(call, "implicit");
    for (int axis = HX_MAX(shape.rank - self->shape.rank, 0); axis < shape.rank; axis++)
        if (shape.dims[axis] == -1) shape.dims[axis] = self->shape.dims[axis - shape.rank + self->shape.rank];
    hx_yield_tensor(call, hx_view_expand(call->b, self, shape));
}

static void broadcast_tensors(hx_call *call) {
    hx_tensors tensors = hx_arg_tensors(call, "tensors");
    hx_shape shape = {0};
    for (int i = 0; i < tensors.count; i++) {
        hx_shape so_far = shape;
        if (!hx_shape_broadcast(&so_far, &tensors.items[i]->shape, &shape))
            hx_refuse(call, "its shapes do not broadcast");
    }
    for (int i = 0; i < tensors.count; i++) hx_yield_tensor(call, hx_view_expand(call->b, tensors.items[i], shape));
}

static void meshgrid(hx_call *call) {
    hx_tensors tensors = hx_arg_tensors(call, "tensors");
    bool swaps = hx_arg_text(call, "indexing", "ij")[0] == 'x' && tensors.count > 1;
    HX_REFUSE_IF(call, tensors.count > HX_MAX_RANK, "it has more than %d tensors", HX_MAX_RANK);
    hx_shape shape = {tensors.count};
    for (int i = 0; i < tensors.count; i++)
        shape.dims[swaps && i < 2 ? 1 - i : i] = hx_shape_count(&tensors.items[i]->shape);
    for (int i = 0; i < tensors.count; i++) {
        hx_shape line = shape;
        for (int axis = 0; axis < line.rank; axis++)
            if (axis != (swaps && i < 2 ? 1 - i : i)) line.dims[axis] = 1;
        hx_yield_tensor(call, hx_view_expand(call->b, hx_view_reshape(call->b, tensors.items[i], line), shape));
    }
}

static void alias(hx_call *call) { hx_yield_tensor(call, hx_arg_tensor(call, "self")); }
static void detach(hx_call *call) { hx_yield_tensor(call, hx_view_detach(call->b, hx_arg_tensor(call, "self"))); }
static void duplicate(hx_call *call) { yield_copy(call, hx_arg_tensor(call, "self")); }

/* `to`, `contiguous` and the like. The declared result shows the dtype, device and strides that were asked for. An
 * explicit cast to a 16-bit float really rounds, unlike 16-bit arithmetic, which stays in float32. */
static void convert(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    hx_dtype dtype = hx_result_torch_dtype(call);
    hx_arg_dtype(call, "dtype", dtype);
    hx_arg_irrelevant(call, "other");
    bool copies = hx_arg_bool(call, "copy", false) || call->variant != VIEW_IF_POSSIBLE;
    hx_value *x = hx_tensor_read(call->b, self);
    if (!copies && hx_result_is_placed_like(call, self))
        hx_yield_tensor(call, self);
    else
        hx_yield(call, dtype != self->dtype && (dtype == HX_F16 || dtype == HX_BF16) ? hx_cast(call->b, x, dtype) : x);
}

const hx_rule hx_view_rules[] = {
    {"view view_as _unsafe_view _reshape_alias", reshape},
    {"view.dtype", view_as_dtype},
    {"reshape reshape_as", reshape, VIEW_IF_POSSIBLE},
    {"flatten", flatten, VIEW_IF_POSSIBLE},
    {"ravel", ravel},
    {"unflatten", unflatten},
    {"squeeze", squeeze},
    {"unsqueeze", unsqueeze},
    {"atleast_1d", at_least, 1},
    {"atleast_2d", at_least, 2},
    {"atleast_3d", at_least, 3},
    {"permute", permute},
    {"transpose swapaxes swapdims", transpose},
    {"t mT mH matrix_H adjoint", transpose_matrix},
    {"numpy_T", reverse_axes},
    {"movedim moveaxis", move_axes},
    {"expand expand_as broadcast_to", expand},
    {"broadcast_tensors", broadcast_tensors},
    {"meshgrid", meshgrid},
    {"alias positive real conj _conj conj_physical resolve_conj resolve_neg", alias},
    {"detach", detach},
    {"clone _lazy_clone lift_fresh", duplicate},
    {"contiguous to type_as", convert, VIEW_IF_POSSIBLE},
    {"_to_copy", convert},
    {0},
};
