/* Lowers the ops that move elements: reshapes, permutes, slices, concatenations, pads, gathers and scatters. */
#include <math.h>
#include <string.h>

#include "ir/constant.h"
#include "npu/lower/lower.h"

enum { PAD_MIRROR_REFLECT = 2 };
enum { REDUCTION_NONE = 0, REDUCTION_ADD = 1, REDUCTION_MUL = 2, REDUCTION_MAX = 3 };

/* HTP gets a float16 convolution wrong if its result is reshaped from a row to a column, or the reverse. */
static bool turns_a_convolution(const hx_node *node) {
    const hx_value *image = node->in[0], *turned = node->out[0];
    if (!hx_made_by(image, HX_OP_CONV) || image->type.quant || hx_rank(image) != 4 || hx_rank(turned) < 2) return false;
    return hx_dim(turned, -1) == hx_dim(image, 3) && hx_dim(turned, -2) != hx_dim(image, 2) &&
           (hx_dim(image, 1) == 1 || hx_dim(image, 2) == 1);
}

hx_net_tensor *hx_lower_reshape(hx_lowering *l, const hx_node *node) {
    if (turns_a_convolution(node)) return hx_emit_apart(l, hx_operand(l, node->in[0]));
    return hx_emit_quantize(l, hx_elements(l, node->in[0]), node->out[0]->type.quant);
}

/* Changes `axes`, a permutation of `shape`, into the equivalent permutation of hx_unit_axes_first(shape). */
static void permute_behind_unit_axes(const hx_shape *shape, int *axes) {
    int places[HX_MAX_RANK] = {0}, next = shape->rank;
    for (int axis = shape->rank; axis-- > 0;)
        if (shape->dims[axis] != 1) places[axis] = --next;
    next = shape->rank;
    for (int axis = shape->rank; axis-- > 0;)
        if (shape->dims[axes[axis]] != 1) axes[--next] = places[axes[axis]];
    while (next-- > 0) axes[next] = next;
}

hx_net_tensor *hx_lower_permute(hx_lowering *l, const hx_node *node) {
    hx_net_tensor *picture = hx_lower_picture_transpose(l, node);
    if (picture) return picture;
    hx_shape shape = hx_inner_type(node->in[0]).shape;
    hx_attr attr = node->attr;
    if (hx_is_batched(&shape) || hx_is_batched(&node->out[0]->type.shape)) {
        permute_behind_unit_axes(&shape, attr.permute.axes);
        shape = hx_unit_axes_first(shape);
    }
    hx_net_tensor *result = hx_emit_transpose(l, hx_operand_as(l, node->in[0], shape), attr.permute.axes);
    result->type.quant = node->out[0]->type.quant;
    return result;
}

hx_net_tensor *hx_lower_expand(hx_lowering *l, const hx_node *node) {
    return hx_emit_tile(l, hx_operand(l, node->in[0]), hx_inner_type(node->out[0]));
}

/* If the slice takes a contiguous range of one axis and all of every other, returns that axis. Otherwise -1. */
static int only_cut_axis(const hx_node *node) {
    int cut = -1;
    for (int axis = 0; axis < hx_rank(node->in[0]); axis++) {
        int64_t length = node->attr.slice.length[axis];
        if (length > 1 && node->attr.slice.step[axis] != 1) return -1;
        if (length == hx_dim(node->in[0], axis)) continue;
        if (cut >= 0) return -1;
        cut = axis;
    }
    return cut;
}

static hx_net_tensor *emit_run(hx_lowering *l, hx_net_tensor *x, int axis, int64_t start, int64_t length) {
    int64_t ranges[HX_MAX_RANK][3] = {{0}};
    hx_type result = x->type;
    result.shape.dims[axis] = length;
    for (int i = 0; i < result.shape.rank; i++) {
        ranges[i][0] = i == axis ? start : 0;
        ranges[i][1] = ranges[i][0] + result.shape.dims[i];
        ranges[i][2] = 1;
    }
    hx_net_tensor *run = hx_net_emit(l->net, "StridedSlice", &x, 1, result);
    hx_net_param_ints(l->net, "ranges", HX_SHAPE(result.shape.rank, 3), &ranges[0][0]);
    return run;
}

/* Emits the slice on the operand viewed as `shape`, which saves a reshape when q, k and v are cut from one product.
 * Returns NULL if the slice is not a contiguous range of one axis of `shape`. */
static hx_net_tensor *emit_slice_in_shape(hx_lowering *l, const hx_node *node, hx_shape shape) {
    const hx_shape *own = &node->in[0]->type.shape;
    int cut = only_cut_axis(node);
    if (cut < 0) return NULL;
    int64_t inner = hx_shape_span(own, cut + 1, own->rank);
    int64_t start = node->attr.slice.start[cut] * inner, length = node->attr.slice.length[cut] * inner;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t stride = hx_shape_span(&shape, axis + 1, shape.rank);
        if (hx_shape_span(&shape, 0, axis) != hx_shape_span(own, 0, cut) || start % stride || length % stride) continue;
        hx_net_tensor *run = emit_run(l, hx_operand_as(l, node->in[0], shape), axis, start / stride, length / stride);
        run->type.quant = node->out[0]->type.quant;
        return run;
    }
    return NULL;
}

/* When HTP slices the first of four quantized channels, it works on pairs of pixels, and drops an odd last pixel. */
static bool loses_last_pixel(const hx_node *slice) {
    const hx_value *x = slice->in[0];
    int last = hx_rank(x) - 1;
    bool takes_first =
        last > 0 && hx_dim(x, last) == 4 && slice->attr.slice.start[last] == 0 && slice->attr.slice.length[last] == 1;
    return x->type.quant && takes_first && hx_dim(slice->out[0], -2) % 2 == 1 && hx_dim(x, -2) > 1;
}

/* Rewrites a slice of the first of four channels as a slice of every fourth element, with the pixel and channel axes
 * merged. Returns the new rank. */
static int merge_pixels(int64_t (*ranges)[3], hx_shape *operand, hx_shape *result) {
    int axis = operand->rank - 2;
    int64_t *range = ranges[axis];
    range[0] *= 4;
    range[2] *= 4;
    range[1] = range[0] + (result->dims[axis] - 1) * range[2] + (range[2] > 0 ? 1 : -1);
    operand->dims[axis] *= 4;
    operand->dims[axis + 1] = result->dims[axis + 1] = 0;
    return operand->rank = result->rank = axis + 1;
}

hx_net_tensor *hx_lower_slice(hx_lowering *l, const hx_node *node) {
    hx_shape made = hx_elements(l, node->in[0])->type.shape;
    if (hx_is_batched(&node->in[0]->type.shape) && made.rank <= 4 && !hx_is_batched(&made)) {
        hx_net_tensor *run = emit_slice_in_shape(l, node, made);
        if (run) return run;
    }
    int rank = hx_rank(node->in[0]);
    int64_t ranges[HX_MAX_RANK][3] = {{0}}; /* each axis's begin, end and stride */
    for (int axis = 0; axis < rank; axis++) {
        int64_t start = node->attr.slice.start[axis];
        int64_t length = node->attr.slice.length[axis];
        int64_t step = length == 1 ? 1 : node->attr.slice.step[axis];
        ranges[axis][0] = start;
        ranges[axis][1] = start + (length - 1) * step + (step > 0 ? 1 : -1);
        ranges[axis][2] = step;
    }
    hx_shape shape = node->in[0]->type.shape;
    hx_type type = hx_inner_type(node->out[0]);
    if (loses_last_pixel(node)) rank = merge_pixels(ranges, &shape, &type.shape);
    hx_net_tensor *x = hx_operand_as(l, node->in[0], shape), *result = hx_net_emit(l->net, "StridedSlice", &x, 1, type);
    hx_net_param_ints(l->net, "ranges", HX_SHAPE(rank, 3), &ranges[0][0]);
    return result;
}

static hx_net_tensor *emit_concat(hx_lowering *l, hx_net_tensor *const *parts, int count, int axis, hx_type result) {
    hx_net_tensor *joined = hx_net_emit(l->net, "Concat", parts, count, result);
    hx_net_param_uint(l->net, "axis", axis);
    return joined;
}

/* A quantized TransposeConv2d crashes if its input was concatenated along the height, anywhere but at a tile's edge. */
static bool splits_a_tile(const hx_lowering *l, const hx_node *concat) {
    const hx_value *result = concat->out[0];
    if (!result->type.quant || !l->values[result->id].is_read_by[HX_OP_CONV_TRANSPOSE]) return false;
    if (hx_rank(result) != 4 || concat->attr.axis != 1) return false;
    for (int i = 0; i + 1 < concat->input_count; i++)
        if (hx_dim(concat->in[i], 1) % HX_TILE_SIDE != 0) return true;
    return false;
}

static hx_shape as_one_row(hx_shape image) {
    return HX_SHAPE(image.dims[0], 1, image.dims[1] * image.dims[2], image.dims[3]);
}

/* Padding of this quantized type. HTP would turn a Concat with it into a Pad if their encodings were equal, so its
 * scale is a little coarser, and represents `value` exactly. */
static hx_net_tensor *quantized_margin(hx_lowering *l, hx_type type, float value) {
    float scale = 1.5f * type.quant->scales[0], steps = floorf(fabsf(value) / scale);
    if (steps >= 1 && steps <= UINT16_MAX) scale = fabsf(value) / steps;
    type.quant = hx_new_encoding(l, type.dtype, scale, type.quant->zero_point);
    return hx_static_full(l, type, value);
}

/* Builds the padding for one side of `x`, filled with `value`. HTP would turn a Concat with an ordinary constant back
 * into a Pad. So float16 padding is computed, by clamping an edge of `x` to `value`. */
static hx_net_tensor *emit_margin(hx_lowering *l, hx_net_tensor *x, int axis, int64_t width, float value) {
    hx_type type = x->type;
    type.shape.dims[axis] = width;
    if (type.quant) return quantized_margin(l, type, value);
    hx_net_tensor *edge = emit_run(l, x, axis, 0, width <= x->type.shape.dims[axis] ? width : 1);
    for (int i = 0; i < 2; i++) {
        hx_net_tensor *in[] = {edge, hx_static_number(l, type.dtype, value)};
        edge = hx_net_emit(l->net, i ? "ElementWiseMinimum" : "ElementWiseMaximum", in, 2, edge->type);
    }
    return hx_emit_tile(l, edge, type);
}

/* Whether the value is a constant that repeats one real number, as padding does. */
static bool is_margin(const hx_value *value) {
    if (!hx_is_constant(value) || hx_real_dtype(&value->type) != HX_F32) return false;
    if (value->type.quant && value->type.quant->axis >= 0) return false;
    size_t size = hx_dtype_size(value->type.dtype);
    return memcmp(value->data, (const char *)value->data + size, hx_bytes(value) - size) == 0;
}

/* If the concatenation only adds margins to one tensor, returns that tensor. Otherwise NULL. */
static const hx_value *padded_by(const hx_node *concat) {
    const hx_value *padded = NULL;
    for (int i = 0; i < concat->input_count; i++) {
        if (is_margin(concat->in[i])) continue;
        if (padded) return NULL;
        padded = concat->in[i];
    }
    return padded;
}

static hx_net_tensor *emit_part(hx_lowering *l, const hx_node *concat, const hx_value *part, const hx_value *padded) {
    if (!padded || part == padded) return hx_operand(l, part);
    float value = 0;
    hx_read_reals(part, 0, 1, &value);
    if (part->type.quant) return quantized_margin(l, part->type, value);
    return emit_margin(l, hx_operand(l, padded), concat->attr.axis, hx_dim(part, concat->attr.axis), value);
}

hx_net_tensor *hx_lower_concat(hx_lowering *l, const hx_node *node) {
    if (node->input_count == 1) return hx_lower_reshape(l, node);
    bool joins_as_row = splits_a_tile(l, node);
    const hx_value *padded = padded_by(node);
    hx_net_tensor **parts = hx_net_alloc(l->net, (size_t)node->input_count, sizeof(hx_net_tensor *));
    if (!parts) return &l->net->poison;
    for (int i = 0; i < node->input_count; i++) {
        const hx_value *part = node->in[i];
        parts[i] =
            joins_as_row ? hx_operand_as(l, part, as_one_row(part->type.shape)) : emit_part(l, node, part, padded);
    }
    hx_type result = hx_inner_type(node->out[0]);
    if (joins_as_row) result.shape = as_one_row(result.shape);
    return emit_concat(l, parts, node->input_count, joins_as_row ? 2 : node->attr.axis, result);
}

/* Pads one axis with a Concat. widths[0] elements go before `x`, and widths[1] after it. */
static hx_net_tensor *emit_margins(hx_lowering *l, hx_net_tensor *x, int axis, const int64_t *widths, float value) {
    hx_net_tensor *parts[3] = {0};
    int count = 0;
    if (widths[0]) parts[count++] = emit_margin(l, x, axis, widths[0], value);
    parts[count++] = x;
    if (widths[1]) parts[count++] = widths[1] == widths[0] ? parts[0] : emit_margin(l, x, axis, widths[1], value);
    hx_type type = x->type;
    type.shape.dims[axis] += widths[0] + widths[1];
    return count > 1 ? emit_concat(l, parts, count, axis, type) : x;
}

/* A constant pad becomes a Concat for each axis. HTP fuses its own constant Pad with the ops on either side, and then
 * loses the pad value or the op before it, such as an activation or a norm. */
hx_net_tensor *hx_lower_pad(hx_lowering *l, const hx_node *node) {
    int rank = hx_rank(node->in[0]);
    int64_t amounts[HX_MAX_RANK][2] = {{0}};
    for (int axis = 0; axis < rank; axis++) {
        amounts[axis][0] = node->attr.pad.before[axis];
        amounts[axis][1] = node->attr.pad.after[axis];
    }
    if (node->attr.pad.mode == HX_PAD_CONSTANT) {
        hx_net_tensor *x = hx_emit_quantize(l, hx_operand(l, node->in[0]), node->out[0]->type.quant);
        for (int axis = rank; axis-- > 0;) x = emit_margins(l, x, axis, amounts[axis], (float)node->attr.pad.value);
        return x;
    }
    hx_net_tensor *result = hx_emit_direct(l, node, "Pad");
    hx_net_param_uint(l->net, "scheme", PAD_MIRROR_REFLECT);
    hx_net_param_uints(l->net, "pad_amount", HX_SHAPE(rank, 2), &amounts[0][0]);
    return result;
}

hx_net_tensor *hx_lower_blocks(hx_lowering *l, const hx_node *node) {
    hx_net_tensor *x = hx_emit_quantize(l, hx_operand(l, node->in[0]), node->out[0]->type.quant);
    hx_net_tensor *result = hx_net_emit(l->net, l->op_type, &x, 1, hx_inner_type(node->out[0]));
    hx_net_param_uints(l->net, "block_size", HX_SHAPE(2), node->attr.blocks.size);
    return result;
}

static void check_indices(hx_lowering *l, const hx_node *node) {
    if (node->attr.index.wraps) hx_refuse(l, "HTP takes no negative indices");
}

/* HTP has special kernels to gather 32 or more quantized or integer rows of 8, 16 or 32 bytes. They are wrong for
 * constant indices, and for some small tables. */
static bool gathers_short_rows(const hx_node *node) {
    const hx_value *x = node->in[0], *indices = node->in[1];
    int axis = node->attr.index.axis;
    int64_t bytes = hx_shape_span(&x->type.shape, axis + 1, hx_rank(x)) * (int64_t)hx_dtype_size(x->type.dtype);
    return !hx_has_float_dtype(x) && hx_count(indices) >= 32 && (bytes == 8 || bytes == 16 || bytes == 32);
}

static hx_net_tensor *emit_gather(hx_lowering *l, const hx_node *node, hx_net_tensor *table, int axis) {
    hx_net_tensor *in[] = {table, hx_operand_as(l, node->in[1], HX_SHAPE(hx_count(node->in[1])))};
    hx_type type = hx_with_shape(hx_inner_type(node->out[0]), table->type.shape);
    type.shape.dims[axis] = hx_count(node->in[1]);
    hx_net_tensor *result = hx_net_emit(l->net, "Gather", in, 2, type);
    hx_net_param_int(l->net, "axis", axis);
    return result;
}

hx_net_tensor *hx_lower_gather(hx_lowering *l, const hx_node *node) {
    hx_net_tensor *channels = hx_lower_channel_gather(l, node);
    if (channels) return channels;
    const hx_value *x = node->in[0];
    const hx_value *indices = node->in[1];
    int axis = node->attr.index.axis;
    int64_t outer = hx_shape_span(&x->type.shape, 0, axis);
    hx_shape shape = x->type.shape;
    /* HTP's Gather along the second-to-last axis reads garbage if the indices are a graph input. */
    bool reads_garbage = axis == shape.rank - 2 && outer > 1 && !hx_is_constant(indices);
    /* If a 16-bit multiply reads a Gather along that axis, HTP repeats the first tile of rows in place of the
     * others. */
    bool repeats_a_tile =
        axis == shape.rank - 2 && x->type.dtype == HX_U16 && l->values[node->out[0]->id].is_read_by[HX_OP_MUL];
    if (reads_garbage || repeats_a_tile) {
        shape = HX_SHAPE(outer, hx_dim(x, axis), 1, hx_dim(x, -1));
        axis = 1;
    }
    check_indices(l, node);
    if (!gathers_short_rows(node)) return emit_gather(l, node, hx_operand_as(l, x, shape), axis);
    /* Pad each row by one element, so that HTP uses its ordinary kernel, and slice the padding off afterwards. */
    int64_t width = hx_shape_span(&shape, axis + 1, shape.rank);
    hx_net_tensor *table = hx_operand_as(l, x, HX_SHAPE(outer, shape.dims[axis], 1, width));
    return emit_run(l, emit_gather(l, node, emit_margins(l, table, 3, (int64_t[]){0, 1}, 0), 1), 3, 0, width);
}

hx_net_tensor *hx_lower_gather_elements(hx_lowering *l, const hx_node *node) {
    check_indices(l, node);
    hx_net_tensor *result = hx_emit_direct(l, node, "GatherElements");
    hx_net_param_uint(l->net, "axis", node->attr.index.axis);
    return result;
}

static void add_reduction(hx_lowering *l, const hx_node *node) {
    int reduction = REDUCTION_NONE;
    switch (node->attr.index.combine) {
    case HX_COMBINE_SET: break;
    case HX_COMBINE_ADD: reduction = REDUCTION_ADD; break;
    case HX_COMBINE_MUL: reduction = REDUCTION_MUL; break;
    case HX_COMBINE_MAX: reduction = REDUCTION_MAX; break;
    default: hx_refuse(l, "QNN has no scatter that keeps the minimum");
    }
    hx_net_param_uint(l->net, "reduction", reduction);
}

/* Builds ScatterNd's indices, [rows, axis + 1]. ScatterNd indexes only leading axes, so each index is paired with every
 * position on the axes before its own. That avoids transposing a large operand, such as a KV cache. */
static hx_net_tensor *emit_index_tuples(hx_lowering *l, const hx_node *node, int64_t rows) {
    int axis = node->attr.index.axis;
    int64_t count = hx_count(node->in[1]);
    if (axis == 0) return hx_operand_as(l, node->in[1], HX_SHAPE(count, 1));
    /* QNN cannot prepare a Tile of the indices for the last axis or for many rows, so max(index, -1) broadcasts them.
     */
    hx_type grid = {HX_I32, HX_SHAPE(rows / count, count)};
    hx_net_tensor *in[] = {hx_static_full(l, grid, -1), hx_operand_as(l, node->in[1], HX_SHAPE(1, count))};
    hx_net_tensor *column =
        hx_emit_reshape(l, hx_net_emit(l->net, "ElementWiseMaximum", in, 2, grid), HX_SHAPE(rows, 1));

    int32_t *positions = hx_net_alloc(l->net, (size_t)rows, (size_t)axis * sizeof *positions);
    for (int64_t row = 0; positions && row < rows; row++) {
        int64_t rest = row / count;
        for (int i = axis - 1; i >= 0; rest /= hx_dim(node->in[0], i--))
            positions[row * axis + i] = (int32_t)(rest % hx_dim(node->in[0], i));
    }
    hx_net_tensor *parts[] = {hx_net_static(l->net, (hx_type){HX_I32, HX_SHAPE(rows, axis)}, positions), column};
    return emit_concat(l, parts, 2, 1, (hx_type){HX_I32, HX_SHAPE(rows, axis + 1)});
}

hx_net_tensor *hx_lower_scatter(hx_lowering *l, const hx_node *node) {
    const hx_value *updates = node->in[2];
    int axis = node->attr.index.axis;
    hx_shape rows = {hx_rank(updates) - axis, {hx_shape_span(&updates->type.shape, 0, axis + 1)}};
    for (int i = 1; i < rows.rank; i++) rows.dims[i] = hx_dim(updates, axis + i);
    check_indices(l, node);
    hx_net_tensor *in[3] = {hx_operand(l, node->in[0])};
    in[1] = emit_index_tuples(l, node, rows.dims[0]);
    in[2] = hx_operand_as(l, updates, rows);
    hx_net_tensor *result = hx_net_emit(l->net, "ScatterNd", in, 3, hx_inner_type(node->out[0]));
    add_reduction(l, node);
    return result;
}

hx_net_tensor *hx_lower_scatter_elements(hx_lowering *l, const hx_node *node) {
    check_indices(l, node);
    hx_net_tensor *result = hx_emit_direct(l, node, "ScatterElements");
    hx_net_param_uint(l->net, "axis", node->attr.index.axis);
    add_reduction(l, node);
    return result;
}
