/* Convolutions, pools and the other ops that slide a window over [N, C, spatial...]. */
#include <stdio.h>
#include <string.h>

#include "import/onnx/ops/activation.h"
#include "import/onnx/ops/operands.h"

enum { LARGEST_SETTING = 1 << 20 }; /* keeps the products below from overflowing */
enum { NOTSET, VALID, SAME_UPPER, SAME_LOWER };

typedef struct window {
    int count, auto_pad;
    int64_t kernel[HX_MAX_SPATIAL], stride[HX_MAX_SPATIAL], dilation[HX_MAX_SPATIAL];
    int64_t pads[2 * HX_MAX_SPATIAL]; /* before each axis, and then after each */
} window;

static void read_settings(hx_call *call, const char *name, int count, int64_t least, int64_t *out) {
    hx_ints given = hx_arg_ints(call, name);
    hx_expect(call, given.count == 0 || given.count == count, "its %s must be %d numbers", name, count);
    for (int i = 0; i < count; i++) {
        int64_t setting = i < given.count ? given.items[i] : least;
        out[i] = hx_expect(call, setting >= least && setting <= LARGEST_SETTING, "its %s are out of range", name)
                     ? setting
                     : least;
    }
}

static int64_t reach_of(const window *w, int axis) { return (w->kernel[axis] - 1) * w->dilation[axis] + 1; }

static void share_padding(window *w, int axis, int64_t total) {
    int64_t shared = HX_MAX(total, 0);
    w->pads[axis] = w->auto_pad == SAME_UPPER ? shared / 2 : shared - shared / 2;
    w->pads[w->count + axis] = total - w->pads[axis];
}

/* `weight` gives the kernel's size, or else `kernel_name` does. The window has no axes after a failure. */
static window read_window(hx_call *call, int count, const hx_tensor *weight, const char *kernel_name) {
    if (count < 1 || count > HX_MAX_SPATIAL) hx_refuse(call, "it needs 1 to %d spatial axes", HX_MAX_SPATIAL);
    if (!hx_expect(call, weight ? weight->shape.rank == count + 2 : hx_has_arg(call, kernel_name),
                   "its kernel does not fit its input"))
        return (window){0};
    const char *mode = hx_arg_text(call, "auto_pad", ""); /* ONNX Runtime takes an empty one as NOTSET */
    window w = {count, *mode ? hx_choice_of(call, "auto_pad", mode, "NOTSET VALID SAME_UPPER SAME_LOWER") : NOTSET};
    read_settings(call, kernel_name, count, 1, w.kernel);
    read_settings(call, "strides", count, 1, w.stride);
    read_settings(call, "dilations", count, 1, w.dilation);
    read_settings(call, "pads", 2 * count, 0, w.pads);
    if (w.auto_pad != NOTSET) memset(w.pads, 0, sizeof w.pads);
    for (int i = 0; weight && i < count; i++) {
        hx_expect(call, !hx_has_arg(call, kernel_name) || w.kernel[i] == weight->shape.dims[2 + i],
                  "its kernel_shape is not its weight's");
        w.kernel[i] = weight->shape.dims[2 + i];
    }
    return hx_ok(call) ? w : (window){0};
}

/* Reads the window of a convolution or a pool, with any automatic padding worked out. */
static window window_over(hx_call *call, const hx_tensor *x, const hx_tensor *weight) {
    window w = read_window(call, x->shape.rank - 2, weight, "kernel_shape");
    for (int i = 0; w.auto_pad >= SAME_UPPER && i < w.count; i++) {
        int64_t size = x->shape.dims[2 + i];
        if (x->lengths[2 + i] && w.stride[i] > 1) hx_refuse(call, "its padding would depend on the data");
        share_padding(&w, i, HX_MAX((hx_ceil_div(size, w.stride[i]) - 1) * w.stride[i] + reach_of(&w, i) - size, 0));
    }
    return w;
}

static hx_given per_axis(const char *name, const window *w, int64_t *settings) {
    return HX_ARG(name, (hx_ints){settings, w->count});
}

/* The padding after each axis if it differs from that before, which PyTorch's never does. Otherwise None. */
static hx_given padding_after(hx_call *call, const hx_tensor *x, window *w) {
    if (memcmp(w->pads, w->pads + w->count, (size_t)w->count * sizeof *w->pads) == 0)
        return hx_given_text("padding_after", NULL);
    if (hx_bounded_axes(x) > 1) hx_refuse(call, "its padding must be even if a spatial length depends on the data");
    return per_axis("padding_after", w, w->pads + w->count);
}

/* Gives a layer's result the length of x's batch. The layer's adapter has set the length of any other bounded axis. */
static hx_tensor *batched_like(hx_call *call, hx_tensor *y, const hx_tensor *x) {
    if (hx_bounded_axes(x) & ~1 & ~hx_bounded_axes(y))
        hx_refuse(call, "only the length of its batch may depend on the data");
    return hx_keep_lengths(call->b, y, x, 1);
}

static hx_tensor *convolution(hx_call *call, hx_tensor *x, hx_tensor *weight, hx_tensor *bias, window *w,
                              int64_t *output_padding) {
    hx_tensor *y =
        hx_aten(call, "convolution", HX_ARG("input", x), HX_ARG("weight", weight), HX_ARG("bias", bias),
                per_axis("stride", w, w->stride), per_axis("dilation", w, w->dilation), per_axis("padding", w, w->pads),
                padding_after(call, x, w), HX_ARG("transposed", output_padding != NULL),
                HX_ARG("output_padding", (hx_ints){output_padding, output_padding ? w->count : 0}),
                HX_ARG("groups", hx_arg_int(call, "group", 1)));
    return batched_like(call, y, x);
}

static hx_tensor *convolve(hx_call *call, hx_tensor *x, hx_tensor *weight, hx_tensor *bias) {
    window w = window_over(call, x, weight);
    return convolution(call, x, weight, bias, &w, NULL);
}

static hx_tensor *convolved(hx_call *call) {
    return convolve(call, hx_arg_tensor(call, "X"), hx_arg_tensor(call, "W"), hx_arg_optional_tensor(call, "B"));
}

static void conv(hx_call *call) { hx_yield_tensor(call, convolved(call)); }

static void fused_conv(hx_call *call) {
    hx_value *y = hx_tensor_read(call->b, convolved(call));
    if (hx_has_arg(call, "Z")) y = hx_add(call->b, y, hx_arg(call, "Z"));
    hx_onnx_activation activation = hx_activation_named(call, hx_arg_text(call, "activation", "Affine"));
    hx_reals settings = hx_arg_reals(call, "activation_params");
    for (int i = 0; i < HX_MIN(settings.count, activation.setting_count); i++)
        activation.settings[i] = settings.items[i];
    hx_yield(call, hx_activate(call, &activation, y));
}

/* Both the input and the weight have their channels last. */
static void channels_last_conv(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "X"), *weight = hx_arg_tensor(call, "W");
    if (!hx_has_rank(call, x, 3, 5) || !hx_has_rank(call, weight, x->shape.rank, x->shape.rank)) return;
    int last = x->shape.rank - 1;
    hx_tensor *y = convolve(call, hx_view_move_axis(b, x, last, 1), hx_view_move_axis(b, weight, last, 1),
                            hx_arg_optional_tensor(call, "B"));
    hx_yield(call, hx_move_axis(b, hx_tensor_read(b, y), 1, -1));
}

static void conv_transpose(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "X"), *weight = hx_arg_tensor(call, "W");
    window w = read_window(call, x->shape.rank - 2, weight, "kernel_shape");
    int64_t output_padding[HX_MAX_SPATIAL] = {0};
    read_settings(call, "output_padding", w.count, 0, output_padding);
    hx_shape wanted = hx_arg_shape(call, "output_shape");
    hx_expect(call,
              (!wanted.rank || wanted.rank == w.count || wanted.rank == w.count + 2) && hx_shape_is_valid(&wanted),
              "its output_shape does not fit its input");
    if (wanted.rank && hx_bounded_axes(x) > 1) hx_refuse(call, "its padding would depend on the data");
    for (int i = 0; hx_ok(call) && (wanted.rank || w.auto_pad >= SAME_UPPER) && i < w.count; i++) {
        int64_t size = x->shape.dims[2 + i], whole = (size - 1) * w.stride[i] + output_padding[i] + reach_of(&w, i);
        share_padding(&w, i, whole - (wanted.rank ? wanted.dims[wanted.rank - w.count + i] : size * w.stride[i]));
    }
    hx_yield_tensor(call, convolution(call, x, weight, hx_arg_optional_tensor(call, "B"), &w, output_padding));
}

static void deform_conv(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "X"), *weight = hx_arg_tensor(call, "W");
    HX_REFUSE_IF(call, x->shape.rank != 4, "it is supported only on images");
    window w = window_over(call, x, weight);
    hx_value *bias = hx_arg_optional(call, "B"), *mask = hx_arg_optional(call, "mask");
    /* The offsets give the size of the result, so the padding after an axis changes nothing. */
    hx_yield_aten(call, "torchvision::deform_conv2d", HX_ARG("input", x), HX_ARG("weight", weight),
                  HX_ARG("offset", hx_arg_tensor(call, "offset")), HX_ARG("mask", mask ? mask : hx_real(b, 1)),
                  HX_ARG("use_mask", mask != NULL),
                  HX_ARG("bias", bias ? bias : hx_full(b, b->real, HX_SHAPE(weight->shape.dims[0]), 0)),
                  HX_ARG("stride_h", w.stride[0]), HX_ARG("stride_w", w.stride[1]), HX_ARG("pad_h", w.pads[0]),
                  HX_ARG("pad_w", w.pads[1]), HX_ARG("dilation_h", w.dilation[0]), HX_ARG("dilation_w", w.dilation[1]),
                  HX_ARG("groups", hx_arg_int(call, "group", 1)),
                  HX_ARG("offset_groups", hx_arg_int(call, "offset_group", 1)));
}

static void causal_conv(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "input"), *weight = hx_arg(call, "weight"), *past = hx_arg_optional(call, "past_state");
    hx_value *bias = hx_arg_optional(call, "bias");
    int64_t dilation = hx_arg_count(call, "dilation", 1);
    if (!hx_needs_rank(call, x, 3, 3) || !hx_needs_rank(call, weight, 3, 3)) return;
    int64_t history = (hx_dim(weight, 2) - 1) * dilation, length = hx_dim(x, 2);
    hx_value *whole = past ? hx_concat(b, (hx_value *[]){past, x}, 2, 2) : hx_pad(b, x, 2, history, 0, 0);
    if (!hx_ok(call) || !hx_expect(call, hx_dim(whole, 2) == history + length, "its state does not fit its kernel"))
        return;
    if (length > 0)
        x = hx_aten_value(call, "conv1d", HX_ARG("input", whole), HX_ARG("weight", weight), HX_ARG("bias", bias),
                          HX_ARG("dilation", dilation), HX_ARG("groups", hx_dim(x, 1)));
    hx_yield(call, hx_arg_choice(call, "activation", "none silu swish") ? hx_unary(b, HX_OP_SILU, x) : x);
    hx_yield(call, hx_slice(b, whole, 2, history ? length : 0, history, 1));
}

/* The name of an ATen op for this many spatial axes, such as "avg_pool2d". */
static hx_short_text op_for(const char *stem, int count) {
    hx_short_text name;
    snprintf(name.text, sizeof name.text, "%s%dd", stem, count);
    return name;
}

/* `setting` is one more argument of the pool. */
static hx_tensors pooled(hx_call *call, int results, const char *stem, hx_tensor *x, hx_given setting) {
    window w = window_over(call, x, NULL);
    bool rounds_up = hx_arg_bool(call, "ceil_mode", false);
    return hx_aten_results(call, results, op_for(stem, w.count).text, HX_ARG("self", x),
                           per_axis("kernel_size", &w, w.kernel), per_axis("stride", &w, w.stride),
                           per_axis("dilation", &w, w.dilation), per_axis("padding", &w, w.pads),
                           padding_after(call, x, &w), HX_ARG("ceil_mode", rounds_up), setting);
}

/* ONNX's index of a maximum counts through the whole tensor, and may go down the columns of each plane. */
static hx_value *whole_indices(hx_builder *b, hx_value *within_plane, const hx_shape *shape, bool by_columns) {
    int64_t area = hx_shape_span(shape, 2, shape->rank);
    hx_value *index = by_columns ? hx_int_scalar(b, HX_I64, 0) : within_plane;
    for (int axis = shape->rank - 1; by_columns && axis >= 2; axis--) {
        hx_value *coordinate = hx_binary_number(b, HX_OP_REM, within_plane, (double)shape->dims[axis]);
        index = hx_add(b, index, hx_times(b, coordinate, (double)hx_shape_span(shape, 2, axis)));
        within_plane = hx_over(b, within_plane, (double)shape->dims[axis]);
    }
    hx_shape planes = *shape;
    for (int axis = 2; axis < planes.rank; axis++) planes.dims[axis] = 1;
    return hx_add(b, index,
                  hx_reshape(b, hx_times(b, hx_iota(b, HX_I64, hx_shape_count(&planes)), (double)area), planes));
}

static void max_pool(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "X");
    bool by_columns = hx_arg_bool(call, "storage_order", false), has_indices = hx_result_is_needed(call, 1);
    HX_REFUSE_IF(call, has_indices && hx_bounded_axes(x) > 1,
                 "its indices would depend on a length that depends on the data");
    hx_tensors y = pooled(call, 1 + has_indices, "max_pool", x, HX_RESULT_DTYPE(x->dtype));
    if (!y.count) return;
    hx_tensor *maxima = batched_like(call, y.items[0], x);
    hx_yield_tensor(call, maxima);
    if (has_indices)
        hx_yield_tensor(
            call,
            hx_tensor_like(b, maxima, whole_indices(b, hx_tensor_read(b, y.items[1]), &x->shape, by_columns), HX_I64));
}

/* With ceil_mode, the last window may reach past the padding. ONNX's own tests count that part of a dilated window as
 * padding, and ONNX Runtime does not. */
static bool is_disputed_average(hx_call *call, const hx_tensor *x) {
    window w = window_over(call, x, NULL);
    for (int i = 0; i < w.count && hx_arg_bool(call, "ceil_mode", false); i++)
        if (w.dilation[i] > 1 &&
            (x->shape.dims[2 + i] + w.pads[i] + w.pads[w.count + i] - reach_of(&w, i)) % w.stride[i])
            return true;
    return false;
}

static void average_pool(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "X");
    bool counts_padding = hx_arg_bool(call, "count_include_pad", false);
    HX_REFUSE_IF(call, counts_padding && is_disputed_average(call, x),
                 "ONNX and ONNX Runtime disagree on what dilations, ceil_mode and count_include_pad mean together");
    hx_tensors y = pooled(call, 1, "avg_pool", x, HX_ARG("count_include_pad", counts_padding));
    if (y.count) hx_yield_tensor(call, batched_like(call, y.items[0], x));
}

static void lp_pool(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "X");
    double order = (double)hx_arg_count(call, "p", 2);
    x = hx_tensor_like(b, x, hx_power(b, hx_abs(b, hx_tensor_read(b, x)), order), x->dtype);
    hx_tensors sums = pooled(call, 1, "avg_pool", x, HX_ARG("divisor_override", 1));
    if (sums.count) hx_yield(call, hx_power(b, hx_tensor_read(b, sums.items[0]), 1 / order));
}

enum { AVERAGE, MAXIMUM, NORM };

static void global_pool(hx_call *call) {
    hx_tensor *x = hx_arg_tensor(call, "X"), *y = x;
    if (!hx_has_rank(call, x, 2, HX_MAX_RANK)) return;
    int count = x->shape.rank - 2;
    hx_given axes = HX_ARG("dim", (hx_ints){(int64_t[]){2, 3, 4, 5, 6, 7}, count}), self = HX_ARG("self", x);
    if (call->variant == NORM)
        y = count ? hx_aten(call, "linalg_vector_norm", self, axes, HX_ARG("keepdim", true),
                            HX_ARG("ord", hx_arg_count(call, "p", 2)))
                  : hx_aten(call, "abs", self);
    else if (call->variant == AVERAGE && count >= 1 && count <= HX_MAX_SPATIAL && hx_bounded_axes(x) <= 1)
        y = hx_aten(call, op_for("adaptive_avg_pool", count).text, self, HX_ARG("output_size", 1));
    else if (count)
        y = hx_aten(call, call->variant == AVERAGE ? "mean.dim" : "amax", self, axes, HX_ARG("keepdim", true));
    hx_arg_irrelevant(call, "p"); /* one element's norm is the same for every order */
    hx_yield_keeping(call, y, x, 3);
}

static void max_unpool(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "X");
    window w = read_window(call, x->shape.rank - 2, NULL, "kernel_shape");
    hx_shape shape = x->shape;
    for (int i = 0; i < w.count; i++)
        shape.dims[2 + i] = (shape.dims[2 + i] - 1) * w.stride[i] + w.kernel[i] - w.pads[i] - w.pads[w.count + i];
    if (hx_has_arg(call, "output_shape")) shape = hx_arg_shape(call, "output_shape");
    hx_value *values = hx_flatten(b, hx_tensor_read(b, x)),
             *zeros = hx_flatten(b, hx_full(b, values->type.dtype, shape, 0));
    hx_value *y = hx_scatter_by(b, HX_OP_SCATTER, zeros, hx_flatten(b, hx_arg(call, "I")), values, 0, HX_COMBINE_SET);
    hx_yield(call, hx_reshape(b, y, shape));
}

/* The patches are added up in the padded image, which is then cropped, since the padding may be uneven. */
static void columns_to_image(hx_call *call) {
    hx_builder *b = call->b;
    hx_shape image = hx_arg_shape(call, "image_shape");
    HX_REFUSE_IF(call, image.rank > 2 || !hx_shape_is_valid(&image),
                 "it is supported only for one or two spatial axes");
    window w = read_window(call, image.rank, NULL, "block_shape");
    if (!hx_ok(call)) return;
    int64_t padded[] = {1, 1};
    for (int i = 0; i < w.count; i++) padded[i] = image.dims[i] + w.pads[i] + w.pads[w.count + i];
    if (w.count == 1) w.kernel[1] = w.stride[1] = w.dilation[1] = 1;
    hx_value *y =
        hx_aten_value(call, "col2im", HX_ARG("self", hx_arg_tensor(call, "input")),
                      HX_ARG("output_size", (hx_ints){padded, 2}), HX_ARG("kernel_size", (hx_ints){w.kernel, 2}),
                      HX_ARG("stride", (hx_ints){w.stride, 2}), HX_ARG("dilation", (hx_ints){w.dilation, 2}));
    for (int i = 0; i < w.count; i++) y = hx_slice(b, y, i - 2, w.pads[i], image.dims[i], 1);
    hx_yield(call, w.count == 1 ? hx_squeeze(b, y, -1) : y);
}

const hx_onnx_op hx_onnx_windows_ops[] = {
    {"Conv", "X W B", conv, .takes_bounded = true},
    {"ConvTranspose", "X W B", conv_transpose, .takes_bounded = true},
    {"DeformConv", "X W offset B mask", deform_conv},
    {"CausalConvWithState", "input weight bias past_state", causal_conv},
    {"MaxPool", "X", max_pool, .takes_bounded = true},
    {"AveragePool", "X", average_pool, .takes_bounded = true},
    {"LpPool", "X", lp_pool},
    {"GlobalAveragePool", "X", global_pool, AVERAGE, .takes_bounded = true},
    {"GlobalMaxPool", "X", global_pool, MAXIMUM, .takes_bounded = true},
    {"GlobalLpPool", "X", global_pool, NORM, .takes_bounded = true},
    {"MaxUnpool", "X I output_shape", max_unpool},
    {"Col2Im", "input image_shape block_shape", columns_to_image},
    {"com.microsoft.FusedConv", "X W B Z", fused_conv},
    {"com.microsoft.NhwcConv", "X W B", channels_last_conv},
    {0},
};
