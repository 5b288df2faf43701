/* Equivalent ways to write convolutions, pools and resizes for the NPU. Spatial axis i is axis i + 1 of the tensor. A
 * tap is one position in a kernel. */
#include <math.h>

#include "ir/sliding.h"
#include "npu/legalize/forms.h"
#include "npu/lower/direct.h"

#define MOST_TAPS 64

/* Inserts stride - 1 zeros after each element along `axis`. */
static hx_value *spread(hx_builder *b, hx_value *x, int axis, int64_t stride) {
    if (stride == 1 || !hx_builder_ok(b)) return x;
    hx_shape shape = x->type.shape;
    shape.dims[axis] *= stride;
    return hx_reshape(b, hx_pad(b, hx_unsqueeze(b, x, axis + 1), axis + 1, 0, stride - 1, 0), shape);
}

/* Writes a transposed convolution as a plain one, with zeros inserted between the inputs and the kernel reversed. */
hx_value *hx_form_transposed_as_conv(hx_builder *b, const hx_node *node, hx_value *const *in) {
    const hx_window *window = &node->attr.window;
    hx_value *operands[3] = {in[0], in[1], node->input_count > 2 ? in[2] : NULL};
    hx_attr attr = {.window.groups = window->groups};
    int64_t cropped[HX_MAX_SPATIAL] = {0};
    for (int i = 0; i < hx_spatial_rank(node); i++) {
        int64_t taps = hx_dim(node->in[1], i + 1);
        int64_t reach = (taps - 1) * window->dilation[i];
        operands[0] = spread(b, operands[0], i + 1, window->stride[i]);
        operands[1] = hx_slice(b, operands[1], i + 1, taps - 1, taps, -1);
        attr.window.stride[i] = 1;
        attr.window.dilation[i] = window->dilation[i];
        attr.window.pad_before[i] = HX_MAX(reach - window->pad_before[i], 0);
        attr.window.pad_after[i] = HX_MAX(reach - window->pad_after[i] - (window->stride[i] - 1), 0);
        cropped[i] = HX_MAX(window->pad_before[i] - reach, 0);
    }
    hx_value *result = hx_emit(b, HX_OP_CONV, operands, node->input_count, &attr);
    for (int i = 0; i < hx_spatial_rank(node); i++)
        result = hx_slice(b, result, i + 1, cropped[i], hx_dim(node->out[0], i + 1), 1);
    return result;
}

/* Drops the kernel positions that only ever read padding, as with a wide dilation on a small image. HTP would otherwise
 * lay all of that padding out in memory. */
hx_value *hx_form_trimmed_conv(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *operands[3] = {in[0], in[1], node->input_count > 2 ? in[2] : NULL};
    hx_attr attr = node->attr;
    hx_window *window = &attr.window;
    for (int i = 0; i < hx_spatial_rank(node); i++) {
        int64_t step = window->dilation[i];
        int64_t travel = (hx_dim(node->out[0], i + 1) - 1) * window->stride[i];
        int64_t first = 0;
        int64_t taps = hx_dim(node->in[1], i + 1);
        for (; taps > 1 && window->pad_before[i] >= step && window->pad_before[i] > travel; first++, taps--)
            window->pad_before[i] -= step;
        int64_t end = window->pad_before[i] + hx_dim(node->in[0], i + 1);
        for (; taps > 1 && window->pad_after[i] >= step && (taps - 1) * step >= end; taps--)
            window->pad_after[i] -= step;
        if (taps == 1) window->dilation[i] = 1;
        operands[1] = hx_slice(b, operands[1], i + 1, first, taps, 1);
    }
    return operands[1] == in[1] && hx_attr_equal(HX_OP_CONV, &attr, &node->attr)
               ? NULL
               : hx_emit(b, HX_OP_CONV, operands, node->input_count, &attr);
}

/* `part` is the region of a convolution's result that starts at `before`. Pads it to full size, and adds the bias. */
static hx_value *pad_and_add_bias(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value *part,
                                  const int64_t *before) {
    for (int i = 0; i < hx_spatial_rank(node) && hx_builder_ok(b); i++)
        part = hx_pad(b, part, i + 1, before[i], hx_dim(node->out[0], i + 1) - hx_dim(part, i + 1) - before[i], 0);
    return node->input_count > 2 ? hx_add(b, part, in[2]) : part;
}

/* Splits a transposed convolution: a PAD adds the output padding that the kernel never reaches, and an ADD the bias. */
hx_value *hx_form_transposed_inside(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_attr attr = node->attr;
    for (int i = 0; i < hx_spatial_rank(node); i++) {
        if (hx_dim(node->out[0], i + 1) <= -attr.window.pad_after[i]) return hx_form_transposed_as_conv(b, node, in);
        attr.window.pad_after[i] = HX_MAX(attr.window.pad_after[i], 0);
    }
    return pad_and_add_bias(b, node, in, hx_emit(b, node->op, in, 2, &attr), (int64_t[HX_MAX_SPATIAL]){0});
}

/* Convolves only the windows that overlap the input. A window that lies wholly in the padding gives just the bias. */
hx_value *hx_form_conv_inside(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *operands[] = {in[0], in[1]};
    hx_attr attr = node->attr;
    hx_window *window = &attr.window;
    int64_t blind_before[HX_MAX_SPATIAL] = {0};
    for (int i = 0; i < hx_spatial_rank(node); i++) {
        int64_t length = hx_dim(in[0], i + 1), stride = window->stride[i], padding = window->pad_before[i];
        int64_t reach = (hx_dim(in[1], i + 1) - 1) * window->dilation[i];
        int64_t first = (HX_MAX(padding - reach, 0) + stride - 1) / stride;
        int64_t last = HX_MIN((padding + length - 1) / stride, hx_dim(node->out[0], i + 1) - 1);
        if (first > last) return hx_expand(b, node->input_count > 2 ? in[2] : hx_f32(b, 0), node->out[0]->type.shape);
        int64_t start = first * stride - padding, end = last * stride + reach + 1 - padding;
        operands[0] = hx_slice(b, operands[0], i + 1, HX_MAX(start, 0), length - HX_MAX(start, 0), 1);
        window->pad_before[i] = HX_MAX(-start, 0);
        window->pad_after[i] = HX_MAX(end - length, 0);
        blind_before[i] = first;
    }
    return pad_and_add_bias(b, node, in, hx_emit(b, HX_OP_CONV, operands, 2, &attr), blind_before);
}

/* Replaces each stride that HTP gets wrong with a strided slice. If the kernel has length 1 on that axis the input is
 * sliced, and otherwise the result is. */
hx_value *hx_form_stride_as_slice(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *operands[3] = {in[0], in[1], node->input_count > 2 ? in[2] : NULL};
    hx_attr attr = node->attr;
    int64_t steps[2] = {1, 1};
    for (int i = 0; i < 2; i++) {
        if (!hx_qnn_has_bad_stride(node, i)) continue;
        int64_t stride = attr.window.stride[i];
        attr.window.stride[i] = 1;
        if (hx_dim(in[1], i + 1) == 1)
            operands[0] = hx_slice(b, operands[0], i + 1, 0, hx_dim(node->out[0], i + 1), stride);
        else
            steps[i] = stride;
    }
    hx_value *result = hx_emit(b, HX_OP_CONV, operands, node->input_count, &attr);
    for (int i = 0; i < 2; i++) result = hx_slice(b, result, i + 1, 0, hx_dim(node->out[0], i + 1), steps[i]);
    return result;
}

/* Runs a 2-D convolution or pool with height and width swapped. For a single row, the transposes move no data. */
hx_value *hx_form_upright(hx_builder *b, const hx_node *node, hx_value *const *in) {
    if (hx_spatial_rank(node) != 2) return NULL;
    const hx_window *window = &node->attr.window;
    hx_attr attr = node->attr;
    hx_value *operands[3] = {NULL, NULL, node->input_count > 2 ? in[2] : NULL};
    for (int i = 0; i < 2; i++) {
        if (i < node->input_count) operands[i] = hx_transpose(b, in[i], 1, 2);
        attr.window.kernel[i] = window->kernel[1 - i];
        attr.window.stride[i] = window->stride[1 - i];
        attr.window.dilation[i] = window->dilation[1 - i];
        attr.window.pad_before[i] = window->pad_before[1 - i];
        attr.window.pad_after[i] = window->pad_after[1 - i];
    }
    return hx_transpose(b, hx_emit(b, node->op, operands, node->input_count, &attr), 1, 2);
}

static hx_value *pad_window(hx_builder *b, const hx_node *node, hx_value *x, int i, double value) {
    return hx_pad(b, x, i + 1, node->attr.window.pad_before[i], node->attr.window.pad_after[i], value);
}

/* Writes a padded convolution as a PAD followed by a convolution with no padding. */
hx_value *hx_form_padding_apart(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *operands[3] = {in[0], in[1], node->input_count > 2 ? in[2] : NULL};
    hx_attr attr = node->attr;
    for (int i = 0; i < hx_spatial_rank(node); i++) {
        operands[0] = pad_window(b, node, operands[0], i, 0);
        attr.window.pad_before[i] = attr.window.pad_after[i] = 0;
    }
    return operands[0] == in[0] ? NULL : hx_emit(b, HX_OP_CONV, operands, node->input_count, &attr);
}

/* The elements of the padded input that kernel position `tap` reads, along spatial axis `i`. */
static hx_value *tap_of(hx_builder *b, const hx_node *node, hx_value *padded, int i, int64_t tap) {
    const hx_window *window = &node->attr.window;
    return hx_slice(b, padded, i + 1, tap * window->dilation[i], hx_dim(node->out[0], i + 1), window->stride[i]);
}

/* Writes a convolution as a LINEAR (im2col), by concatenating each window's elements along the channel axis. */
hx_value *hx_form_conv_as_linear(hx_builder *b, const hx_node *node, hx_value *const *in) {
    const hx_value *weight = node->in[1];
    if (node->attr.window.groups != 1) return NULL;
    hx_value *x = in[0];
    for (int i = hx_spatial_rank(node) - 1; i >= 0; i--) {
        hx_value *taps[MOST_TAPS];
        int64_t count = hx_dim(weight, i + 1);
        if (count > MOST_TAPS) return NULL;
        x = pad_window(b, node, x, i, 0);
        for (int64_t tap = 0; tap < count; tap++) taps[tap] = tap_of(b, node, x, i, tap);
        x = hx_concat(b, taps, (int)count, -1);
    }
    hx_value *matrix = hx_reshape(b, in[1], HX_SHAPE(hx_dim(weight, 0), hx_count(weight) / hx_dim(weight, 0)));
    return hx_linear(b, x, matrix, node->input_count > 2 ? in[2] : NULL);
}

hx_value *hx_form_global_pool(hx_builder *b, const hx_node *node, hx_value *const *in) {
    const hx_window *window = &node->attr.window;
    int axes = 0;
    for (int i = 0; i < hx_spatial_rank(node); i++) {
        if (window->kernel[i] != hx_dim(in[0], i + 1) || window->pad_before[i] || window->pad_after[i]) return NULL;
        axes |= 2 << i;
    }
    return hx_reduce(b, node->op == HX_OP_MAX_POOL ? HX_OP_AMAX : HX_OP_MEAN, in[0], axes);
}

static hx_value *combine_taps(hx_builder *b, const hx_node *node, hx_op op, hx_value *x, int i) {
    hx_value *padded = pad_window(b, node, x, i, op == HX_OP_MAX ? -INFINITY : 0);
    hx_value *result = tap_of(b, node, padded, i, 0);
    for (int64_t tap = 1; tap < node->attr.window.kernel[i]; tap++)
        result = hx_binary(b, op, result, tap_of(b, node, padded, i, tap));
    return result;
}

static hx_value *average_taps(hx_builder *b, const hx_node *node, hx_value *x, int i) {
    hx_value *total = combine_taps(b, node, HX_OP_ADD, x, i);
    if (node->attr.window.counts_padding)
        return hx_binary_number(b, HX_OP_DIV, total, (double)node->attr.window.kernel[i]);
    hx_shape line = {hx_rank(node->in[0]), {1, 1, 1, 1, 1}};
    line.dims[i + 1] = hx_dim(node->in[0], i + 1);
    return hx_div(b, total, combine_taps(b, node, HX_OP_ADD, hx_full(b, HX_F32, line, 1), i));
}

/* Writes a pool as shifted slices that are combined one axis at a time. A k by k window so takes 2k slices, not k *
 * k. */
hx_value *hx_form_pool_by_slices(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *x = in[0];
    for (int i = hx_spatial_rank(node) - 1; i >= 0; i--)
        x = node->op == HX_OP_MAX_POOL ? combine_taps(b, node, HX_OP_MAX, x, i) : average_taps(b, node, x, i);
    return x;
}

hx_value *hx_average_by_conv(hx_builder *b, const hx_node *pool, hx_value *x, hx_value *bias) {
    const hx_window *window = &pool->attr.window;
    hx_attr attr = pool->attr;
    attr.window.kernel[0] = attr.window.kernel[1] = attr.window.counts_padding = 0;
    attr.window.groups = hx_dim(x, -1);
    hx_shape filter = HX_SHAPE(attr.window.groups, window->kernel[0], window->kernel[1], 1);
    hx_value *weight = hx_full(b, HX_F32, filter, 1 / (double)(window->kernel[0] * window->kernel[1]));
    return hx_emit(b, HX_OP_CONV, (hx_value *[]){x, weight, bias}, bias ? 3 : 2, &attr);
}

/* Writes an average pool as a depthwise convolution with equal weights. If padding is not counted in the average, the
 * border of the result is then scaled up to make up for it. */
hx_value *hx_form_average_as_conv(hx_builder *b, const hx_node *node, hx_value *const *in) {
    if (hx_spatial_rank(node) != 2) return NULL;
    const hx_window *window = &node->attr.window;
    hx_value *mean = hx_average_by_conv(b, node, in[0], NULL);
    if (window->counts_padding) return mean;
    hx_attr counting = node->attr;
    counting.window.counts_padding = true;
    hx_value *ones = hx_full(b, HX_F32, HX_SHAPE(1, hx_dim(in[0], 1), hx_dim(in[0], 2), 1), 1);
    hx_value *share_inside = hx_emit(b, HX_OP_AVG_POOL, &ones, 1, &counting);
    return hx_mul(b, mean, hx_div(b, hx_f32(b, 1), share_inside));
}

/* Finds the position of each window's maximum, from shifted slices of the values and of their positions. The last axis
 * is reduced first, so that the earliest of equal maxima wins, as in PyTorch. */
hx_value *hx_form_pool_indices(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_shape plane = node->in[0]->type.shape;
    plane.dims[0] = plane.dims[plane.rank - 1] = 1;
    hx_value *best = in[0];
    hx_value *positions = hx_reshape(b, hx_iota(b, HX_I64, hx_shape_count(&plane)), plane);
    for (int i = hx_spatial_rank(node) - 1; i >= 0; i--) {
        hx_value *padded = pad_window(b, node, best, i, -INFINITY);
        hx_value *padded_positions = pad_window(b, node, positions, i, 0);
        best = tap_of(b, node, padded, i, 0);
        positions = tap_of(b, node, padded_positions, i, 0);
        for (int64_t tap = 1; tap < node->attr.window.kernel[i]; tap++) {
            hx_value *candidate = tap_of(b, node, padded, i, tap);
            hx_value *wins = hx_binary(b, HX_OP_LT, best, candidate);
            positions = hx_where(b, wins, tap_of(b, node, padded_positions, i, tap), positions);
            best = hx_binary(b, HX_OP_MAX, best, candidate);
        }
    }
    return hx_expand(b, positions, node->out[1]->type.shape);
}

/* Applies the node's resize along spatial axis `i` to a constant table of [length, channels]. The builder folds that at
 * once, so the reference interpreter works out the coordinates, and they need not be computed again here. */
static hx_value *resize_table(hx_builder *b, const hx_node *node, int i, hx_value *table, int64_t channels) {
    int64_t size = node->attr.resize.size[i];
    hx_attr attr = {
        .resize = {node->attr.resize.mode, node->attr.resize.coordinates, {size, 1}, {node->attr.resize.scale[i], 1}}};
    hx_value *image = hx_reshape(b, hx_cast(b, table, HX_F32), HX_SHAPE(1, hx_dim(node->in[0], i + 1), 1, channels));
    return hx_reshape(b, hx_emit(b, HX_OP_RESIZE, &image, 1, &attr), HX_SHAPE(size, channels));
}

hx_value *hx_resize_matrix(hx_builder *b, const hx_node *resize, int i) {
    int64_t length = hx_dim(resize->in[0], i + 1);
    hx_value *positions = hx_iota(b, HX_I32, length);
    return resize_table(b, resize, i, hx_binary(b, HX_OP_EQ, positions, hx_unsqueeze(b, positions, 1)), length);
}

/* Resizes one axis at a time: by a gather in nearest mode, and otherwise by a product with a matrix of weights. */
hx_value *hx_form_resize_by_axis(hx_builder *b, const hx_node *node, hx_value *const *in) {
    hx_value *x = in[0];
    hx_shape shape = x->type.shape;
    for (int i = 0; i < hx_spatial_rank(node); i++) {
        int64_t length = shape.dims[i + 1];
        if (length == node->attr.resize.size[i] && node->attr.resize.scale[i] == 1) continue;
        bool nearest = node->attr.resize.mode == HX_NEAREST;
        hx_value *table =
            nearest ? resize_table(b, node, i, hx_iota(b, HX_I32, length), 1) : hx_resize_matrix(b, node, i);
        if (!hx_is_constant(table)) return NULL;
        hx_shape lines = HX_SHAPE(hx_shape_span(&shape, 0, i + 1), length, hx_shape_span(&shape, i + 2, shape.rank));
        shape.dims[i + 1] = node->attr.resize.size[i];
        if (nearest)
            x = hx_gather(b, x, hx_cast(b, hx_squeeze(b, table, 1), HX_I32), i + 1);
        else
            x = hx_reshape(b, hx_matmul(b, table, hx_reshape(b, x, lines), false, false), shape);
    }
    return x;
}
