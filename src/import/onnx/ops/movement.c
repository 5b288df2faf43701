/* Ops that rearrange, cut, join or pad tensors. */
#include "import/onnx/ops/operands.h"
#include "import/onnx/sizes.h"

static void transpose(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "data");
    int rank = x->shape.rank, order[HX_MAX_RANK] = {0};
    hx_ints axes = hx_arg_axis_list(call, "perm", rank, rank);
    if (!hx_expect(call, axes.count == rank, "its perm does not name each axis once")) return;
    for (int i = 0; i < rank; i++) order[i] = hx_has_arg(call, "perm") ? (int)axes.items[i] : rank - 1 - i;
    hx_yield_tensor(call, hx_move_lengths(call->b, hx_view_permute(call->b, x, order), x, order));
}

static void concat(hx_call *call) {
    hx_tensors parts = hx_arg_tensors(call, "inputs");
    if (!hx_expect(call, parts.count > 0, "it has no input")) return;
    int64_t axis = hx_arg_int(call, "axis", 0);
    hx_tensor *joined = hx_aten(call, "cat", HX_ARG("tensors", parts), HX_ARG("dim", axis));
    hx_yield_keeping(call, joined, parts.items[0], ~(1 << hx_wrap_axis(call, axis, joined->shape.rank)));
}

static void split(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "input");
    int axis = hx_arg_axis(call, "axis", x->shape.rank, 0), count = hx_result_count(call);
    hx_ints sizes = hx_arg_ints(call, "split");
    int64_t length = x->shape.dims[axis], left = length;
    for (int i = 0; i < sizes.count && left >= 0; i++) left = sizes.items[i] < 0 ? -1 : left - sizes.items[i];
    bool fits = sizes.count ? sizes.count == count && (left == 0 || x->lengths[axis]) : count > 0;
    if (!hx_expect(call, fits && hx_arg_int(call, "num_outputs", count) == count,
                   "its pieces do not fit an axis of %lld and %d outputs", (long long)length, count))
        return;
    hx_tensors pieces =
        hx_aten_results(call, count, "split_with_sizes", HX_ARG("self", x), HX_ARG("dim", axis),
                        HX_ARG("split_sizes", sizes.count ? sizes : HX_INTS(hx_ceil_div(length, count))));
    for (int i = 0; i < pieces.count; i++) hx_yield_keeping(call, pieces.items[i], x, ~0);
}

static int64_t clamped_bound(int64_t bound, int64_t size, int64_t lowest) {
    return HX_MIN(HX_MAX(bound < 0 ? bound + size : bound, lowest), size - 1);
}

static hx_tensor *sliced_backward(hx_call *call, hx_tensor *x, int axis, hx_number start, hx_number end, int64_t step) {
    if (start.value || end.value) hx_refuse(call, "with a negative step, its bounds must be known when compiling");
    int64_t size = x->shape.dims[axis];
    /* ONNX Runtime takes the largest integer to mean "to the end" in either direction. */
    if (end.integer == INT32_MAX || end.integer == INT64_MAX) end.integer = INT64_MIN;
    if (x->lengths[axis]) {
        if (step != -1 || (start.integer != -1 && start.integer < size) || end.integer >= -size)
            hx_refuse(call, "an axis whose length depends on the data can be reversed only as a whole");
        return hx_flipped(call, x, axis);
    }
    int64_t first = clamped_bound(start.integer, size, 0), last = clamped_bound(end.integer, size, -1);
    int64_t length = first > last ? 1 - (first - last - 1) / step : 0;
    return hx_view_slice(call->b, x, axis, length ? first : 0, length, length > 1 ? step : 1);
}

/* A slice of fixed length at a position that depends on the data. Where ONNX would give a shorter one, an index is out
 * of range and the run fails. So the positions count from the end only if the slice's end does too. */
static hx_tensor *window_at(hx_builder *b, hx_tensor *x, int axis, hx_value *start, hx_value *end, int64_t length,
                            int64_t step) {
    hx_value *wrapped = hx_plus(b, start, (double)x->shape.dims[axis]);
    hx_value *first = hx_where(b, hx_min(b, hx_is_below(b, end, 0), hx_is_above(b, wrapped, -1)), wrapped, start);
    hx_value *positions = hx_add(b, hx_mul(b, hx_iota(b, HX_I64, length), hx_int_scalar(b, HX_I64, step)), first);
    return hx_tensor_like(b, x, hx_gather(b, hx_tensor_read(b, x), positions, axis), x->dtype);
}

static hx_tensor *sliced_forward(hx_call *call, hx_tensor *x, int axis, hx_number start, hx_number end, int64_t step) {
    hx_builder *b = call->b;
    int64_t distance;
    if (start.value && !hx_bounded_axes(x) && hx_fixed_distance(start, end, &distance))
        return window_at(b, x, axis, start.value, end.value, distance ? (distance - 1) / step + 1 : 0, step);
    /* With limits on its start, the slice becomes one whose length depends on the data. */
    double size = (double)x->shape.dims[axis];
    if (start.value)
        start.value = hx_binary_number(b, HX_OP_MIN, hx_binary_number(b, HX_OP_MAX, start.value, -size), size);
    return hx_aten(call, "slice.Tensor", HX_ARG("self", x), HX_ARG("dim", axis), HX_ARG("start", start),
                   HX_ARG("end", end), HX_ARG("step", step));
}

static void slice(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "data");
    hx_numbers starts = hx_arg_sizes(call, "starts"), ends = hx_arg_sizes(call, "ends");
    hx_ints axes = hx_arg_axis_list(call, "axes", x->shape.rank, starts.count), steps = hx_arg_ints(call, "steps");
    hx_expect(call,
              starts.count == axes.count && ends.count == axes.count && (!steps.count || steps.count == axes.count),
              "its starts, ends, axes and steps differ in length");
    for (int i = 0; hx_ok(call) && i < axes.count; i++) {
        int64_t step = steps.count ? steps.items[i] : 1;
        int axis = (int)axes.items[i];
        if (!hx_expect(call, step != 0, "one of its steps is 0")) return;
        hx_tensor *part =
            (step > 0 ? sliced_forward : sliced_backward)(call, x, axis, starts.items[i], ends.items[i], step);
        x = hx_keep_lengths(call->b, part, x, ~(1 << axis));
    }
    hx_yield_tensor(call, x);
}

static void tile(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "input");
    hx_numbers repeats = hx_arg_sizes(call, "repeats");
    if (hx_expect(call, repeats.count == x->shape.rank, "it needs one count for each axis"))
        hx_yield_keeping(call, hx_aten(call, "repeat", HX_ARG("self", x), HX_ARG("repeats", repeats)), x, ~0);
}

/* Pads with a number that the IR's attribute cannot hold: one that depends on the data, or a huge integer. */
static hx_tensor *padded_with_tensor(hx_call *call, hx_tensor *x, hx_numbers amounts, hx_value *value) {
    hx_builder *b = call->b;
    if (hx_bounded_axes(x)) hx_refuse(call, "its value must be a constant if a length depends on the data");
    hx_value *inside =
        hx_aten_value(call, "pad", HX_ARG("self", hx_full(b, HX_BOOL, x->shape, true)), HX_ARG("pad", amounts));
    hx_value *padded = hx_aten_value(call, "pad", HX_ARG("self", x), HX_ARG("pad", amounts));
    return hx_tensor_like(b, x, hx_where(b, inside, padded, hx_cast(b, value, padded->type.dtype)), x->dtype);
}

enum { CONSTANT, REFLECT, EDGE, WRAP };

/* Reflects or wraps an axis any number of times, where PyTorch does so at most once. */
static hx_tensor *padded_repeatedly(hx_call *call, hx_tensor *x, int axis, int mode, int64_t before, int64_t after) {
    hx_builder *b = call->b;
    int64_t size = x->shape.dims[axis], period = HX_MAX(mode == WRAP ? size : 2 * size - 2, 1);
    if (x->lengths[axis] || size == 0 || HX_MIN(before, after) < 0 || HX_MAX(before, after) > HX_MAX_ELEMENTS)
        hx_refuse(call, "its padding is longer than axis %d can fill", axis);
    if (!hx_ok(call)) return x;
    hx_value *places = hx_plus(b, hx_iota(b, HX_I64, before + size + after), (double)(period - before % period));
    places = hx_binary_number(b, HX_OP_REM, places, (double)period);
    if (mode == REFLECT) places = hx_min(b, places, hx_taken_from(b, (double)period, places));
    return hx_tensor_like(b, x, hx_gather(b, hx_tensor_read(b, x), places, axis), x->dtype);
}

static void pad(hx_call *call) {
    static const char *const modes[] = {"constant", "reflect", "replicate", "circular"};
    hx_tensor *x = hx_arg_tensor(call, "data");
    int rank = x->shape.rank, mode = hx_arg_choice(call, "mode", "constant reflect edge wrap");
    hx_ints axes = hx_arg_axis_list(call, "axes", rank, rank);
    hx_numbers given = hx_arg_sizes(call, "pads");
    if (!hx_expect(call, given.count == 2 * axes.count, "it needs two amounts for each axis")) return;

    hx_number amounts[2 * HX_MAX_RANK];
    for (int i = 0; i < 2 * rank; i++) amounts[i] = hx_int_number(0);
    for (int i = 0; i < axes.count; i++) {
        int axis = (int)axes.items[i];
        hx_number before = given.items[i], after = given.items[axes.count + i];
        bool repeats = (mode == REFLECT || mode == WRAP) && !before.value && !after.value &&
                       HX_MAX(before.integer, after.integer) > HX_MAX(x->shape.dims[axis] - (mode == REFLECT), 0);
        if (repeats) {
            x = padded_repeatedly(call, x, axis, mode, before.integer, after.integer);
            continue;
        }
        amounts[2 * (rank - 1 - axis)] = before;
        amounts[2 * (rank - 1 - axis) + 1] = after;
    }
    bool is_empty = hx_onnx_opset(call) >= 11 && hx_has_arg(call, "value") && hx_count(hx_arg(call, "value")) == 0;
    hx_value *value = is_empty ? NULL : hx_arg_scalar(call, "value");
    hx_numbers listed = {amounts, 2 * rank};
    double number = 0;
    bool is_number =
        !value || mode != CONSTANT ||
        (hx_as_scalar(value, &number) && (hx_has_float_dtype(value) || (number < 0x1p53 && number > -0x1p53)));
    hx_tensor *y = is_number ? hx_aten(call, "pad", HX_ARG("self", x), HX_ARG("pad", listed),
                                       HX_ARG("mode", modes[mode]), HX_ARG("value", number))
                             : padded_with_tensor(call, x, listed, value);
    hx_yield_keeping(call, y, x, ~0);
}

static void center_crop_pad(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "input_data");
    int rank = x->shape.rank;
    hx_ints axes = hx_arg_axis_list(call, "axes", rank, rank);
    hx_shape sizes = hx_arg_shape(call, "shape");
    if (!hx_expect(call, sizes.rank == axes.count && hx_shape_is_valid(&sizes), "it needs one size for each axis"))
        return;
    int64_t amounts[2 * HX_MAX_RANK] = {0};
    for (int i = 0; i < axes.count; i++) {
        int64_t growth = sizes.dims[i] - x->shape.dims[axes.items[i]], *pair = &amounts[2 * (rank - 1 - axes.items[i])];
        pair[0] = growth / 2;
        pair[1] = growth - growth / 2;
    }
    hx_yield_aten(call, "pad", HX_ARG("self", x), HX_ARG("pad", (hx_ints){amounts, 2 * rank}));
}

/* Mode CRD has the channels in PyTorch's order, and DCR in the order of the IR's own op. The variant is that op. */
static void move_blocks(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "input");
    int64_t size = hx_arg_count(call, "blocksize", 0);
    bool is_crd = hx_arg_choice(call, "mode", "DCR CRD"), to_space = call->variant == HX_OP_DEPTH_TO_SPACE;
    if (!hx_needs_rank(call, x, 4, 4)) return;
    if (is_crd) {
        hx_yield(call, hx_aten_value(call, to_space ? "pixel_shuffle" : "pixel_unshuffle", HX_ARG("self", x),
                                     HX_ARG(to_space ? "upscale_factor" : "downscale_factor", size)));
        return;
    }
    x = hx_move_axis(b, x, 1, -1);
    x = hx_emit(b, (hx_op)call->variant, &x, 1, &(hx_attr){.blocks = {{size, size}}});
    hx_yield(call, hx_move_axis(b, x, -1, 1));
}

static void triangle(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "input");
    hx_number offset = hx_arg_number(call, "k", hx_int_number(0));
    bool is_upper = hx_arg_bool(call, "upper", true);
    if (!hx_has_rank(call, x, 2, HX_MAX_RANK)) return;
    if (!offset.value) {
        hx_yield_keeping(call, hx_aten(call, is_upper ? "triu" : "tril", HX_ARG("self", x), HX_ARG("diagonal", offset)),
                         x, ~0);
        return;
    }
    hx_value *value = hx_tensor_read(b, x), *k = hx_number_value(b, offset, HX_I64);
    hx_value *diagonals =
        hx_sub(b, hx_positions(b, value, x->shape.rank - 1, HX_I64), hx_positions(b, value, x->shape.rank - 2, HX_I64));
    hx_yield_like(call, hx_replace(b, value, is_upper ? hx_less(b, diagonals, k) : hx_less(b, k, diagonals), 0), x);
}

const hx_onnx_op hx_onnx_movement_ops[] = {
    {"Transpose", "data", transpose, .takes_bounded = true},
    {"Concat", "inputs...", concat, .takes_bounded = true},
    {"Split", "input split", split, .takes_bounded = true},
    {"Slice", "data starts ends axes steps", slice, .takes_bounded = true},
    {"Tile", "input repeats", tile, .takes_bounded = true},
    {"Pad", "data pads value axes", pad, .takes_bounded = true},
    {"CenterCropPad", "input_data shape", center_crop_pad},
    {"DepthToSpace", "input", move_blocks, HX_OP_DEPTH_TO_SPACE},
    {"SpaceToDepth", "input", move_blocks, HX_OP_SPACE_TO_DEPTH},
    {"Trilu com.microsoft.Trilu", "input k", triangle, .takes_bounded = true},
    {0},
};
