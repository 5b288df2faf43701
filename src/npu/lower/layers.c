/* Lowers convolutions, matrix products, pools, resizes and grid sampling. */
#include <string.h>

#include "ir/sliding.h"
#include "npu/lower/direct.h"
#include "npu/lower/lower.h"

enum { SAMPLE_BILINEAR = 0, SAMPLE_NEAREST = 1 };
enum { SAMPLE_ZEROS = 0, SAMPLE_BORDER = 1, SAMPLE_REFLECTION = 2 };

static void add_stride_and_padding(hx_lowering *l, const hx_window *window, int spatial) {
    int64_t amounts[HX_MAX_SPATIAL][2] = {{0}};
    for (int axis = 0; axis < spatial; axis++) {
        amounts[axis][0] = window->pad_before[axis];
        amounts[axis][1] = window->pad_after[axis];
    }
    hx_net_param_uints(l->net, "stride", HX_SHAPE(spatial), window->stride);
    hx_net_param_uints(l->net, "pad_amount", HX_SHAPE(spatial, 2), &amounts[0][0]);
}

/* Moves a weight's output-channel axis from first to last, as QNN's convolutions want, and gives it `shape`. Unless
 * `packs_nibbles` is set, 4-bit weights are declared as 8-bit, for ops that do not take 4 bits. */
static hx_net_tensor *emit_filter(hx_lowering *l, const hx_value *weight, hx_shape shape, bool packs_nibbles) {
    hx_lowered *lowered = &l->values[weight->id];
    if (lowered->filter && hx_shape_equal(&lowered->filter->type.shape, &shape)) return lowered->filter;
    hx_net_tensor *plain = hx_operand(l, weight);
    if (!hx_net_ok(l->net)) return plain;
    if (plain->role != HX_NET_STATIC) {
        int axes[HX_MAX_RANK] = {0};
        for (int axis = 0; axis + 1 < hx_rank(weight); axis++) axes[axis] = axis + 1;
        return lowered->filter = hx_emit_reshape(l, hx_emit_transpose(l, plain, axes), shape);
    }
    hx_type type = hx_with_shape(plain->type, shape);
    hx_quant *quant = hx_net_alloc(l->net, 1, sizeof *quant);
    if (!quant) return &l->net->poison;
    if (type.quant && type.quant->axis >= 0) {
        *quant = *type.quant;
        quant->axis = (quant->axis + shape.rank - 1) % shape.rank;
        if (quant->bits == 4 && !packs_nibbles) quant->bits = 8;
        type.quant = quant;
    }
    lowered->filter = hx_net_static(l->net, type, plain->data);
    if (hx_net_ok(l->net)) lowered->filter->data_rows = (size_t)hx_dim(weight, 0);
    return lowered->filter;
}

/* Whether a slice, a pad or a concatenation has moved the columns of an image within HTP's tiles. */
static bool has_shifted_columns(const hx_value *image) {
    const hx_node *node = image->producer;
    if (!node) return false;
    if (node->op == HX_OP_SLICE) return node->attr.slice.start[2] > 0;
    if (node->op == HX_OP_PAD) return node->attr.pad.before[2] > 0;
    return node->op == HX_OP_CONCAT && node->attr.axis == 2;
}

/* Whether the node is a 1 by 1 depthwise convolution, which just multiplies each channel by a number. */
static bool scales_channels(const hx_node *node) {
    return node->op == HX_OP_CONV && hx_qnn_is_depthwise(node) && hx_count(node->in[1]) == hx_dim(node->in[1], 0);
}

/* The input of a convolution or pool. HTP's average pool, and its grouped convolution with a stride along the width,
 * read the wrong columns after a slice, pad or concatenation. An 8-bit 1 by 1 depthwise convolution ignores where any
 * slice starts. In those cases an op is put in between. */
static hx_net_tensor *window_operand(hx_lowering *l, const hx_node *node) {
    const hx_value *image = node->in[0];
    bool strides = node->op == HX_OP_CONV && node->attr.window.groups > 1 && node->attr.window.stride[1] > 1;
    bool misses_shift = (strides || node->op == HX_OP_AVG_POOL) && has_shifted_columns(image);
    bool misses_slice =
        image->type.dtype == HX_U8 && scales_channels(node) && hx_made_by(hx_before_layout(image), HX_OP_SLICE);
    hx_net_tensor *x = hx_operand(l, image);
    return misses_shift || misses_slice ? hx_emit_apart(l, x) : x;
}

/* HTP has a special kernel for a 16-bit 1 by 1 depthwise convolution, which overflows on inputs near the top of their
 * range and may fail to prepare. Widening the filter to 1 by 2, with zeros in the new column, avoids that kernel. */
static hx_net_tensor *widen_lone_tap(hx_lowering *l, const hx_node *node, hx_net_tensor *filter, hx_window *window) {
    if (!scales_channels(node) || node->in[0]->type.dtype != HX_U16 || filter->role != HX_NET_STATIC ||
        filter->type.dtype != HX_I8)
        return filter;
    size_t channels = (size_t)hx_dim(node->in[1], 0);
    char *taps = hx_net_alloc(l->net, 2, channels);
    if (!taps) return filter;
    memcpy(taps, filter->data, channels);
    window->pad_after[1] += window->dilation[1];
    return hx_net_static(l->net, hx_with_shape(filter->type, HX_SHAPE(1, 2, 1, (int64_t)channels)), taps);
}

static hx_net_tensor *emit_convolution(hx_lowering *l, const hx_node *node, const char *type) {
    const hx_value *weight = node->in[1];
    bool is_plain_2d = node->op == HX_OP_CONV && hx_spatial_rank(node) == 2 && node->attr.window.groups == 1;
    hx_shape filter = weight->type.shape;
    for (int axis = 0; axis < filter.rank; axis++) filter.dims[axis] = hx_dim(weight, (axis + 1) % filter.rank);
    hx_net_tensor *in[] = {window_operand(l, node), emit_filter(l, weight, filter, is_plain_2d),
                           node->input_count > 2 ? hx_operand(l, node->in[2]) : NULL};
    hx_coarsen_faint_channels(l, node, in);
    hx_window window = node->attr.window;
    in[1] = widen_lone_tap(l, node, in[1], &window);
    hx_net_tensor *result = hx_net_emit(l->net, type, in, node->input_count, hx_inner_type(node->out[0]));
    add_stride_and_padding(l, &window, hx_spatial_rank(node));
    return result;
}

hx_net_tensor *hx_lower_conv(hx_lowering *l, const hx_node *node) {
    const hx_window *window = &node->attr.window;
    int spatial = hx_spatial_rank(node);
    bool depthwise = hx_qnn_is_depthwise(node);
    const char *dense = spatial == 2 ? "Conv2d" : "Conv3d";
    hx_net_tensor *result = emit_convolution(l, node, depthwise ? "DepthWiseConv2d" : dense);
    hx_net_param_uints(l->net, "dilation", HX_SHAPE(spatial), window->dilation);
    if (!depthwise) hx_net_param_uint(l->net, "group", window->groups);
    return result;
}

hx_net_tensor *hx_lower_conv_transpose(hx_lowering *l, const hx_node *node) {
    return emit_convolution(l, node, hx_spatial_rank(node) == 2 ? "TransposeConv2d" : "TransposeConv3d");
}

hx_net_tensor *hx_emit_pointwise_conv(hx_lowering *l, hx_net_tensor *const *in, int input_count, hx_type result) {
    hx_net_tensor *image = hx_net_emit(l->net, "Conv2d", in, input_count, result);
    add_stride_and_padding(l, &(hx_window){.stride = {1, 1}}, 2);
    return image;
}

static hx_net_tensor *emit_linear_as_conv(hx_lowering *l, const hx_node *node, int64_t rows) {
    const hx_value *weight = node->in[1];
    hx_net_tensor *in[3] = {hx_operand_as(l, node->in[0], HX_SHAPE(1, 1, rows, hx_dim(weight, 1)))};
    in[1] = emit_filter(l, weight, HX_SHAPE(1, 1, hx_dim(weight, 1), hx_dim(weight, 0)), true);
    in[2] = node->input_count > 2 ? hx_operand(l, node->in[2]) : NULL;
    hx_coarsen_faint_channels(l, node, in);
    hx_type image = hx_with_shape(hx_inner_type(node->out[0]), HX_SHAPE(1, 1, rows, hx_dim(weight, 0)));
    return hx_emit_pointwise_conv(l, in, node->input_count, image);
}

/* Whether a square float16 layer reads the rows of an image with one channel. If its result is reshaped back to such an
 * image, HTP cancels the two reshapes, as if the layer were pointwise. */
static bool reads_one_channel_image(const hx_node *node) {
    const hx_value *image = hx_before_layout(node->in[0]), *weight = node->in[1];
    return !image->type.quant && hx_dim(image, -1) == 1 && hx_dim(weight, 0) == hx_dim(weight, 1);
}

hx_net_tensor *hx_lower_linear(hx_lowering *l, const hx_node *node) {
    const hx_value *weight = node->in[1];
    int64_t rows = hx_count(node->in[0]) / hx_dim(weight, 1);
    /* Use Conv2d where FullyConnected fails. It is wrong with block scales, a narrow one between two reshapes may fail
     * to prepare, and preparing one with a single input feature may never end. */
    bool is_narrow = HX_MAX(hx_dim(weight, 0), hx_dim(weight, 1)) < 32 || hx_dim(weight, 1) == 1;
    /* But keep FullyConnected for over 32 float16 rows of under 4 features, which Conv2d gets wrong. */
    if (!node->in[0]->type.quant && hx_dim(weight, 1) < 4 && rows > 32) is_narrow = false;
    if (is_narrow || (weight->type.quant && weight->type.quant->block)) return emit_linear_as_conv(l, node, rows);
    hx_net_tensor *in[3] = {hx_operand_as(l, node->in[0], HX_SHAPE(rows, hx_dim(weight, 1)))};
    if (reads_one_channel_image(node)) in[0] = hx_emit_apart(l, in[0]);
    for (int i = 1; i < node->input_count; i++) in[i] = hx_operand(l, node->in[i]);
    hx_coarsen_faint_channels(l, node, in);
    hx_type matrix = hx_with_shape(hx_inner_type(node->out[0]), HX_SHAPE(rows, hx_dim(weight, 0)));
    return hx_net_emit(l->net, "FullyConnected", in, node->input_count, matrix);
}

/* Whether each entry of a float16 batch is one row, and all are multiplied by the same matrices. HTP gets that wrong if
 * a reshape made the batch. */
static bool multiplies_single_rows(const hx_node *node) {
    const hx_value *rows = node->in[0];
    return !rows->type.quant && hx_is_batched(&rows->type.shape) && hx_dim(rows, 1) == 1 && hx_dim(rows, 2) == 1 &&
           !node->attr.matmul.transpose_a && hx_rank(node->out[0]) == 4 && hx_dim(node->in[1], -4) == 1;
}

/* Such rows become one matrix. If there are several matrices to multiply them by, they are repeated for each. */
static hx_net_tensor *emit_product_of_single_rows(hx_lowering *l, const hx_node *node) {
    int64_t batch = hx_dim(node->in[0], 0), depth = hx_dim(node->in[0], 3), matrices = hx_dim(node->in[1], -3);
    hx_type product = hx_inner_type(node->out[0]);
    hx_net_tensor *in[2];
    if (matrices == 1) {
        in[0] = hx_operand_as(l, node->in[0], HX_SHAPE(1, 1, batch, depth));
        product.shape = HX_SHAPE(1, 1, batch, hx_dim(node->out[0], 3));
    } else {
        in[0] = hx_operand(l, node->in[0]);
        in[0] = hx_emit_tile(l, in[0], hx_with_shape(in[0]->type, HX_SHAPE(batch, matrices, 1, depth)));
    }
    in[1] = hx_operand(l, node->in[1]);
    return hx_net_emit(l->net, "MatMul", in, 2, product);
}

hx_net_tensor *hx_lower_matmul(hx_lowering *l, const hx_node *node) {
    hx_net_tensor *result =
        multiplies_single_rows(node) ? emit_product_of_single_rows(l, node) : hx_emit_direct(l, node, "MatMul");
    hx_net_param_bool(l->net, "transpose_in0", node->attr.matmul.transpose_a);
    hx_net_param_bool(l->net, "transpose_in1", node->attr.matmul.transpose_b);
    return result;
}

/* Whether HTP would average this quantized pool in stages, halving the window each time. The partial averages would
 * then saturate at the result's range, which is narrower than the input's. */
static bool averages_in_stages(const hx_node *node) {
    const hx_window *window = &node->attr.window;
    bool halves = false;
    for (int axis = 0; axis < 2; axis++)
        halves |=
            window->kernel[axis] >= 4 && window->kernel[axis] % 2 == 0 && window->stride[axis] == window->kernel[axis];
    bool is_global = hx_dim(node->out[0], 1) == 1 && hx_dim(node->out[0], 2) == 1;
    return node->op == HX_OP_AVG_POOL && node->in[0]->type.quant && halves && !is_global;
}

hx_net_tensor *hx_lower_pool(hx_lowering *l, const hx_node *node) {
    const hx_window *window = &node->attr.window;
    hx_net_tensor *x = window_operand(l, node);
    const char *type = node->op == HX_OP_MAX_POOL ? "PoolMax2d" : "PoolAvg2d";
    hx_type pooled = hx_inner_type(node->out[0]);
    if (averages_in_stages(node)) {
        x = hx_emit_quantize(l, x, hx_widened(l, x->type).quant);
        pooled = hx_with_shape(x->type, pooled.shape);
    }
    hx_net_tensor *result = hx_net_emit(l->net, type, &x, 1, pooled);
    hx_net_param_uints(l->net, "filter_size", HX_SHAPE(2), window->kernel);
    add_stride_and_padding(l, window, 2);
    if (node->op == HX_OP_AVG_POOL) hx_net_param_bool(l->net, "count_pad_for_edges", window->counts_padding);
    return hx_emit_quantize(l, result, node->out[0]->type.quant);
}

hx_net_tensor *hx_lower_resize(hx_lowering *l, const hx_node *node) {
    bool nearest = node->attr.resize.mode == HX_NEAREST;
    hx_net_tensor *x = hx_operand(l, node->in[0]);
    /* Requantize first in nearest mode, where QNN's op only copies the stored integers. */
    if (nearest) x = hx_emit_quantize(l, x, node->out[0]->type.quant);
    hx_net_tensor *result =
        hx_net_emit(l->net, nearest ? "ResizeNearestNeighbor" : "ResizeBilinear", &x, 1, hx_inner_type(node->out[0]));
    hx_net_param_bool(l->net, "align_corners", node->attr.resize.coordinates == HX_ALIGN_CORNERS);
    hx_net_param_bool(l->net, "half_pixel_centers", node->attr.resize.coordinates == HX_HALF_PIXEL);
    return result;
}

hx_net_tensor *hx_lower_grid_sample(hx_lowering *l, const hx_node *node) {
    static const int PADDINGS[] = {
        [HX_PAD_CONSTANT] = SAMPLE_ZEROS, [HX_PAD_REFLECT] = SAMPLE_REFLECTION, [HX_PAD_EDGE] = SAMPLE_BORDER};
    hx_net_tensor *result = hx_emit_direct(l, node, "GridSample");
    hx_net_param_bool(l->net, "align_corners", node->attr.sample.align_corners);
    hx_net_param_uint(l->net, "mode", node->attr.sample.mode == HX_NEAREST ? SAMPLE_NEAREST : SAMPLE_BILINEAR);
    hx_net_param_uint(l->net, "padding_mode", PADDINGS[node->attr.sample.padding]);
    return result;
}
