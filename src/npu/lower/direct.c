/* Recognizes the attributes that QNN's ops cannot express, and those that QNN's validator accepts but HTP then gets
 * wrong or cannot prepare. The faults were seen on the emulator of QAIRT 2.51. */
#include "npu/lower/direct.h"

#include <math.h>

#include "ir/sliding.h"
#include "npu/lower/lower.h"

static bool is_dilated(const hx_node *node) {
    for (int axis = 0; axis < hx_spatial_rank(node); axis++)
        if (node->attr.window.dilation[axis] != 1) return true;
    return false;
}

/* QNN derives a resize's scale from the input and output sizes, so the node's scale must equal that ratio. In nearest
 * mode QNN must also pick the same pixel as PyTorch, which is certain only if the output size is a multiple of the
 * input. */
static bool resizes_directly(const hx_node *node) {
    int mode = node->attr.resize.mode;
    bool aligned = node->attr.resize.coordinates == HX_ALIGN_CORNERS;
    if (hx_spatial_rank(node) != 2 || mode == HX_CUBIC || (mode == HX_NEAREST && aligned)) return false;
    for (int axis = 0; axis < 2; axis++) {
        int64_t in = hx_dim(node->in[0], 1 + axis);
        int64_t out = node->attr.resize.size[axis];
        if (!aligned && node->attr.resize.scale[axis] != (float)in / (float)out) return false;
        if (mode == HX_NEAREST && (in == 0 || out % in != 0)) return false;
    }
    return true;
}

/* QNN's transposed convolution is avoided in these cases. With groups, it orders the filter differently. It may be
 * wrong for output padding that the kernel never reaches, and for any padding in 3-D. */
static bool transposes_directly(const hx_node *node) {
    const hx_window *window = &node->attr.window;
    for (int axis = 0; axis < hx_spatial_rank(node); axis++) {
        if (window->pad_after[axis] < 0) return false;
        if (hx_spatial_rank(node) == 3 && (window->pad_before[axis] || window->pad_after[axis])) return false;
    }
    return window->groups == 1 && !is_dilated(node);
}

bool hx_qnn_is_depthwise(const hx_node *conv) {
    int64_t groups = conv->attr.window.groups;
    return hx_spatial_rank(conv) == 2 && groups > 1 && groups == hx_dim(conv->in[0], -1) &&
           groups == hx_dim(conv->out[0], -1);
}

bool hx_qnn_has_blind_windows(const hx_node *conv) {
    const hx_window *window = &conv->attr.window;
    for (int axis = 0; axis < hx_spatial_rank(conv); axis++) {
        int64_t reach = (hx_dim(conv->in[1], axis + 1) - 1) * window->dilation[axis];
        if (HX_MAX(window->pad_before[axis], window->pad_after[axis]) > reach) return true;
    }
    return false;
}

/* HTP gets a strided kernel of length 1 wrong if the result has length 1 on that axis, if the convolution follows a
 * GroupNorm, or if it is depthwise. In 8 bits it also gets a strided 2 by 2 depthwise kernel on up to four channels
 * wrong. And the validator refuses a depthwise kernel that is both strided and dilated. */
bool hx_qnn_has_bad_stride(const hx_node *conv, int axis) {
    const hx_value *weight = conv->in[1];
    if (conv->attr.window.stride[axis] == 1) return false;
    bool has_one_tap = hx_dim(weight, axis + 1) == 1;
    bool follows_norm = hx_made_by(hx_before_layout(conv->in[0]), HX_OP_GROUP_NORM);
    if (!hx_qnn_is_depthwise(conv)) return has_one_tap && (hx_dim(conv->out[0], axis + 1) == 1 || follows_norm);
    return has_one_tap || is_dilated(conv) ||
           (hx_dim(weight, 0) <= 4 && hx_dim(weight, 1) == 2 && hx_dim(weight, 2) == 2);
}

/* HTP folds a one-row image into eight rows, and gets the padding wrong if it is wider than one of those shorter
 * rows. */
static bool convolves_directly(const hx_node *node) {
    const hx_window *window = &node->attr.window;
    int64_t width = hx_dim(node->in[0], 2);
    if (hx_qnn_has_blind_windows(node)) return false;
    if (hx_spatial_rank(node) == 3) return !is_dilated(node);
    if (hx_qnn_has_bad_stride(node, 0) || hx_qnn_has_bad_stride(node, 1)) return false;
    return hx_dim(node->in[0], 1) != 1 || width % 8 != 0 ||
           width / 8 >= HX_MAX(window->pad_before[1], window->pad_after[1]);
}

/* HTP gets a padded average pool right only if the window is square, centred, no larger than the image, and small if it
 * is strided. The number of channels must also be a multiple of 32. */
static bool averages_directly(const hx_node *node) {
    const hx_window *window = &node->attr.window;
    bool is_padded = false;
    bool is_usual = window->kernel[0] == window->kernel[1] && hx_dim(node->in[0], 3) % 32 == 0;
    for (int axis = 0; axis < 2; axis++) {
        int64_t kernel = window->kernel[axis], padding = window->pad_before[axis];
        is_padded |= padding || window->pad_after[axis];
        is_usual &= kernel == 2 * padding + 1 && window->pad_after[axis] == padding &&
                    kernel <= hx_dim(node->in[0], axis + 1) && window->stride[axis] <= (kernel <= 3 ? 2 : 1);
    }
    /* In float16, HTP is also wrong for a 9 by 9 window with a stride of 9, and for a stride of 1 on a narrow image. */
    bool tiles_by_nine = window->kernel[0] % 9 == 0 && window->kernel[1] % 9 == 0 &&
                         window->stride[0] == window->kernel[0] &&
                         hx_dim(node->out[0], 1) * hx_dim(node->out[0], 2) > 1;
    bool is_narrow =
        window->stride[0] == 1 && window->stride[1] == 1 && hx_dim(node->out[0], 1) > 1 && hx_dim(node->out[0], 2) <= 3;
    return is_padded ? is_usual : !tiles_by_nine && !is_narrow;
}

/* HTP's max pool reads past the image's edge if an even kernel is padded, if the padding is half the kernel or more, or
 * if the window is much wider than the image. It may also crash if it strides along an axis with a kernel of 1. */
static bool maximizes_directly(const hx_node *node) {
    const hx_window *window = &node->attr.window;
    for (int axis = 0; axis < 2; axis++) {
        int64_t padding = window->pad_before[axis];
        if (2 * padding >= window->kernel[axis] || (padding && window->kernel[axis] % 2 == 0)) return false;
        if (window->kernel[axis] > hx_dim(node->in[0], axis + 1) + padding + 1) return false;
        if (window->kernel[axis] == 1 && window->stride[axis] > 1) return false;
    }
    return !window->with_indices;
}

static bool has_unit_steps(const hx_node *slice) {
    for (int axis = 0; axis < hx_rank(slice->in[0]); axis++)
        if (slice->attr.slice.step[axis] != 1 && slice->attr.slice.length[axis] > 1) return false;
    return true;
}

float hx_qnn_softmax_scale(float scale) { return ceilf(scale * 0x1p16f) * 0x1p-16f; }

bool hx_qnn_has_direct_form(const hx_node *node) {
    bool is_real = hx_is_float_or_quantized(node->out[0]);
    switch (node->op) {
    case HX_OP_RESIZE: return resizes_directly(node);
    case HX_OP_CONV: return convolves_directly(node);
    case HX_OP_CONV_TRANSPOSE: return transposes_directly(node);
    case HX_OP_MAX_POOL: return hx_spatial_rank(node) == 2 && !is_dilated(node) && maximizes_directly(node);
    case HX_OP_AVG_POOL: return hx_spatial_rank(node) == 2 && !is_dilated(node) && averages_directly(node);
    /* HTP's LogSoftmax is wrong if the row's length is one more than a multiple of 64. */
    case HX_OP_LOG_SOFTMAX:
        return hx_dim(node->in[0], node->attr.axis) % 64 != 1 || hx_dim(node->in[0], node->attr.axis) == 1;
    case HX_OP_GRID_SAMPLE: return node->attr.sample.mode != HX_CUBIC;
    /* HTP's edge padding is wrong on the last axis, and on the width unless both sides are padded equally. */
    case HX_OP_PAD: return is_real && node->attr.pad.mode != HX_PAD_EDGE;
    /* QNN cannot prepare a slice of integers that has a step. */
    case HX_OP_SLICE: return is_real || has_unit_steps(node);
    /* HTP's quantized power is right only if the exponent is a single constant. */
    case HX_OP_POW: return !node->in[0]->type.quant || (hx_is_constant(node->in[1]) && hx_count(node->in[1]) == 1);
    default: return true;
    }
}
