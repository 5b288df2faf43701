/* Views of part of a tensor, and the `_scatter` ops, which write the same part of a copy. */
#include "import/aten/families.h"

enum { AS_VIEW, AS_SCATTER };

/* The tensor to take a part of: `self` for a view op, and a copy of `self` for a `_scatter` op. */
static hx_tensor *read_whole(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, hx_has_arg(call, "A") ? "A" : "self");
    hx_tensor *copy =
        call->variant == AS_SCATTER ? hx_tensor_create(call->b, hx_tensor_read(call->b, self), self->dtype) : NULL;
    if (!copy) return self;
    copy->layout = self->layout;
    return copy;
}

static void yield_part(hx_call *call, hx_tensor *whole, hx_tensor *part) {
    if (call->variant == AS_VIEW) {
        hx_yield_tensor(call, part);
        return;
    }
    hx_tensor_write(call->b, part, hx_expand(call->b, hx_arg(call, "src"), part->shape));
    hx_yield(call, hx_tensor_read(call->b, whole));
}

/* Resolves a slice bound as Python does: a negative bound counts from the end, and it is clamped to the size. */
static int64_t clamp_bound(int64_t bound, int64_t size) {
    return bound < 0 ? HX_MAX(bound + size, 0) : HX_MIN(bound, size);
}

static hx_tensor *view_range(hx_call *call, hx_tensor *whole, int axis, int64_t start, int64_t end, int64_t step) {
    start = clamp_bound(start, whole->shape.dims[axis]);
    end = clamp_bound(end, whole->shape.dims[axis]);
    int64_t length = end > start ? (end - start - 1) / step + 1 : 0;
    return hx_view_slice(call->b, whole, axis, length ? start : 0, length, length > 1 ? step : 1);
}

/* A slice of fixed length whose start is known only at run time, as in a KV cache. */
static hx_tensor *view_moving(hx_call *call, hx_tensor *whole, int axis, hx_number start, int64_t length,
                              int64_t step) {
    hx_builder *b = call->b;
    hx_value *offsets = hx_mul(b, hx_iota(b, HX_I64, length), hx_int_scalar(b, HX_I64, step));
    return hx_view_gather(b, whole, axis, hx_add(b, offsets, hx_number_value(b, start, HX_I64)), false);
}

static void slice(hx_call *call) {
    hx_tensor *whole = read_whole(call);
    int axis = hx_arg_axis(call, "dim", whole->shape.rank, 0);
    hx_number start = hx_arg_number(call, "start", hx_int_number(0)),
              end = hx_arg_number(call, "end", hx_int_number(INT64_MAX));
    int64_t step = hx_arg_int(call, "step", 1), length = 0;
    if (step <= 0) hx_refuse(call, "its step is not positive");
    bool moves = start.value || end.value;
    if (moves && call->variant == AS_SCATTER)
        length = hx_arg_tensor(call, "src")->shape.dims[axis];
    else if (moves && !hx_result_size(call, 0, axis, &length))
        hx_refuse(call, HX_DATA_DEPENDENT_SHAPE);
    if (!hx_ok(call)) return;
    yield_part(call, whole,
               moves ? view_moving(call, whole, axis, start, length, step)
                     : view_range(call, whole, axis, start.integer, end.integer, step));
}

static void narrow(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    int axis = hx_arg_axis(call, "dim", self->shape.rank, 0);
    hx_number start = hx_arg_number(call, "start", hx_int_number(0));
    int64_t length = hx_arg_int(call, "length", 0),
            first = start.integer + (start.integer < 0 ? self->shape.dims[axis] : 0);
    hx_yield_tensor(call, start.value ? view_moving(call, self, axis, start, length, 1)
                                      : hx_view_slice(call->b, self, axis, length ? first : 0, length, 1));
}

static hx_tensor *view_item(hx_call *call, hx_tensor *whole, int axis, int64_t index) {
    if (index < 0) index += whole->shape.dims[axis];
    return hx_view_squeeze(call->b, hx_view_slice(call->b, whole, axis, index, 1, 1), axis);
}

static void select_item(hx_call *call) {
    hx_tensor *whole = read_whole(call);
    int axis = hx_arg_axis(call, "dim", whole->shape.rank, 0);
    hx_number index = hx_arg_number(call, "index", hx_int_number(0));
    yield_part(call, whole,
               index.value ? hx_view_gather(call->b, whole, axis, index.value, false)
                           : view_item(call, whole, axis, index.integer));
}

static void unbind(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    int axis = hx_arg_axis(call, "dim", self->shape.rank, 0);
    if (self->shape.dims[axis] > HX_MAX(hx_result_count(call), 1))
        hx_builder_fail(call->b, HX_BAD_INPUT, "it was exported with %d results, too few for this shape",
                        hx_result_count(call));
    for (int64_t i = 0; hx_ok(call) && i < self->shape.dims[axis]; i++)
        hx_yield_tensor(call, view_item(call, self, axis, i));
}

static void yield_piece(hx_call *call, hx_tensor *self, int axis, int64_t *start, int64_t length) {
    int64_t end = *start + HX_MIN(HX_MAX(length, 0), self->shape.dims[axis] - *start);
    hx_yield_tensor(call, view_range(call, self, axis, *start, end, 1));
    *start = end;
}

static void split(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    int axis = hx_arg_axis(call, "dim", self->shape.rank, 0);
    hx_ints sizes = hx_arg_ints(call, hx_has_arg(call, "split_sizes") ? "split_sizes" : "split_size");
    int64_t size = self->shape.dims[axis], start = 0;
    int64_t chunks = hx_arg_int(call, "chunks", 1), even = (size - 1) / HX_MAX(chunks, 1) + 1;
    for (int i = 0; i < hx_result_count(call); i++)
        yield_piece(call, self, axis, &start, sizes.count ? sizes.items[HX_MIN(i, sizes.count - 1)] : even);
    if (start != size)
        hx_builder_fail(call->b, HX_BAD_INPUT, "it was exported with %d pieces, too few for this shape",
                        hx_result_count(call));
}

static void split_at(hx_call *call, hx_tensor *self, int axis, hx_ints indices) {
    for (int i = 0; i <= indices.count; i++)
        hx_yield_tensor(call, view_range(call, self, axis, i ? indices.items[i - 1] : 0,
                                         i < indices.count ? indices.items[i] : INT64_MAX, 1));
}

static void split_evenly(hx_call *call, hx_tensor *self, int axis, int64_t sections) {
    int64_t size = self->shape.dims[axis], start = 0;
    for (int i = 0; i < HX_MIN(sections, hx_result_count(call)); i++)
        yield_piece(call, self, axis, &start, size / sections + (i < size % sections));
}

static void split_by_tensor(hx_call *call, hx_tensor *self, int axis, const hx_value *given) {
    if (!hx_ok(call) || !hx_is_constant(given) || hx_count(given) > hx_result_count(call))
        hx_refuse(call, HX_DATA_DEPENDENT_SHAPE);
    else if (hx_rank(given) == 0)
        split_evenly(call, self, axis, hx_load_int(HX_I64, given->data, 0));
    else
        split_at(call, self, axis, (hx_ints){(int64_t *)given->data, (int)hx_count(given)});
}

/* The variant is the default axis: 0 for vsplit, 1 for hsplit and 2 for dsplit. */
static void tensor_split(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    int axis = hx_arg_axis(call, "dim", self->shape.rank, self->shape.rank == 1 ? 0 : call->variant);
    if (hx_has_arg(call, "sections"))
        split_evenly(call, self, axis, hx_arg_int(call, "sections", 1));
    else if (hx_has_arg(call, "indices"))
        split_at(call, self, axis, hx_arg_ints(call, "indices"));
    else
        split_by_tensor(call, self, axis, hx_arg_as(call, "tensor_indices_or_sections", HX_I64));
}

static void diagonal(hx_call *call) {
    hx_tensor *whole = read_whole(call);
    bool is_linalg = hx_has_arg(call, "A");
    int row_axis = hx_arg_axis(call, "dim1", whole->shape.rank, is_linalg ? -2 : 0);
    int column_axis = hx_arg_axis(call, "dim2", whole->shape.rank, is_linalg ? -1 : 1);
    int64_t offset = hx_arg_int(call, "offset", 0);
    HX_REFUSE_IF(call, row_axis == column_axis, "its two axes are the same");
    yield_part(call, whole, hx_view_diagonal(call->b, whole, row_axis, column_axis, offset));
}

/* The shortest block worth gathering as a whole. */
#define LEAST_BLOCK 8

/* Replaces `axis` with [count, size]. Along the last axis, windows that start and end at multiples of some block, as
 * the frames of a recording do, are gathered a block at a time. */
static hx_tensor *gather_windows(hx_builder *b, hx_tensor *self, int axis, int64_t count, int64_t size, int64_t step) {
    int64_t block = hx_common_divisor(size, step);
    if (size == 0 || block < LEAST_BLOCK || axis != self->shape.rank - 1) block = 1;
    hx_shape shape = self->shape;
    shape.rank++;
    if (block > 1) {
        shape.dims[axis] /= block;
        shape.dims[axis + 1] = block;
        self = hx_view_reshape(b, hx_view_slice(b, self, axis, 0, shape.dims[axis] * block, 1), shape);
    }
    hx_value *starts = hx_mul(b, hx_iota(b, HX_I32, count), hx_int_scalar(b, HX_I32, step / block));
    hx_value *indices = hx_add(b, hx_unsqueeze(b, starts, 1), hx_iota(b, HX_I32, size / block));
    if (block == 1) return hx_view_gather(b, self, axis, indices, step < size);
    /* The indices are flat, since a short axis of blocks would make the ops that follow slow on the NPU. */
    hx_tensor *windows = hx_view_gather(b, self, axis, hx_flatten(b, indices), step < size);
    shape.dims[axis] = count;
    shape.dims[axis + 1] = size;
    return hx_view_reshape(b, windows, shape);
}

static void unfold(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *self = hx_arg_tensor(call, "self");
    int axis = hx_arg_axis(call, "dimension", self->shape.rank, 0), rank = self->shape.rank;
    int64_t size = hx_arg_int(call, "size", 1), step = hx_arg_int(call, "step", 1);
    HX_REFUSE_IF(call, size < 0 || size > (rank ? self->shape.dims[axis] : 1) || step <= 0 || rank == HX_MAX_RANK,
                 "its window does not fit");
    if (rank == 0) {
        hx_yield_tensor(call, hx_view_slice(b, hx_view_unsqueeze(b, self, 0), 0, 0, size, 1));
        return;
    }
    int64_t count = (self->shape.dims[axis] - size) / step + 1;
    hx_tensor *windows = NULL;
    if (size == step) {
        hx_shape shape = hx_view_unsqueeze(b, self, axis)->shape;
        shape.dims[axis] = count;
        shape.dims[axis + 1] = size;
        windows = hx_view_reshape(b, hx_view_slice(b, self, axis, 0, count * size, 1), shape);
    } else {
        windows = gather_windows(b, self, axis, count, size, step);
    }
    hx_yield_tensor(call, hx_view_move_axis(b, windows, axis + 1, rank));
}

static void as_strided(hx_call *call) {
    hx_tensor *whole = read_whole(call);
    hx_shape shape = hx_arg_shape(call, "size");
    hx_layout layout = {.offset = hx_arg_int(call, "storage_offset", whole->layout.offset)};
    hx_arg_per_axis(call, "stride", shape.rank, 1, layout.strides);
    yield_part(call, whole, hx_view_strided(call->b, whole, shape, &layout));
}

/* resize_ gives a contiguous view of the same storage. Growing is refused, since it would expose uninitialized
 * memory. */
static void resize(hx_call *call) {
    hx_tensor *self = hx_arg_tensor(call, "self");
    hx_shape shape = hx_has_arg(call, "size") ? hx_arg_shape(call, "size") : hx_arg_tensor(call, "the_template")->shape;
    HX_REFUSE_IF(call, !hx_shape_is_valid(&shape) || hx_shape_count(&shape) > hx_shape_count(&self->shape),
                 "growing a tensor is not supported: pad it instead");
    hx_layout layout = {.offset = self->layout.offset};
    hx_shape_strides(&shape, layout.strides);
    hx_yield_tensor(call, hx_shape_equal(&shape, &self->shape) ? self : hx_view_strided(call->b, self, shape, &layout));
}

const hx_rule hx_slicing_rules[] = {
    {"slice", slice},
    {"slice_scatter", slice, AS_SCATTER},
    {"narrow", narrow},
    {"select", select_item},
    {"select_scatter", select_item, AS_SCATTER},
    {"unbind", unbind},
    {"split split_with_sizes chunk unsafe_split unsafe_split_with_sizes unsafe_chunk", split},
    {"tensor_split", tensor_split},
    {"vsplit", tensor_split, 0},
    {"hsplit", tensor_split, 1},
    {"dsplit", tensor_split, 2},
    {"diagonal linalg_diagonal", diagonal},
    {"diagonal_scatter", diagonal, AS_SCATTER},
    {"unfold", unfold},
    {"as_strided", as_strided},
    {"as_strided_scatter", as_strided, AS_SCATTER},
    {"resize resize_as", resize},
    {0},
};
