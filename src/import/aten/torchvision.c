/* torchvision's roi_align and deform_conv2d, which sample an image between its pixels. If the number of samples is
 * fixed, each is lowered to a GRID_SAMPLE and then a pool or a convolution, all of which run on the NPU. */
#include "import/aten/families.h"

/* Samples `image` [N, H, W, C] at pixel positions that broadcast to `shape` [N, rows, columns]. Outside it reads 0. */
static hx_value *sample_at(hx_builder *b, hx_value *image, hx_value *y, hx_value *x, hx_shape shape) {
    hx_value *pair[] = {x, y};
    for (int i = 0; i < 2; i++) {
        double length = (double)hx_dim(image, 2 - i);
        hx_value *normalized = hx_plus(b, hx_times(b, pair[i], 2 / length), 1 / length - 1);
        pair[i] = hx_unsqueeze(b, hx_expand(b, normalized, shape), -1);
    }
    hx_attr attr = {.sample = {HX_LINEAR, HX_PAD_CONSTANT}};
    return hx_emit(b, HX_OP_GRID_SAMPLE, (hx_value *[]){image, hx_concat(b, pair, 2, -1)}, 2, &attr);
}

/* Evenly spaced positions [boxes, count] across each box, between its coordinates in `column` and `column` + 2. */
static hx_value *across_boxes(hx_call *call, hx_value *boxes, int column, int64_t count) {
    hx_builder *b = call->b;
    bool aligned = hx_arg_bool(call, "aligned", false);
    hx_value *edges = hx_times(b, hx_slice(b, boxes, 1, column, 2, 2), hx_arg_real(call, "spatial_scale", 1));
    hx_value *start = hx_slice(b, edges, 1, 0, 1, 1), *extent = hx_sub(b, hx_slice(b, edges, 1, 1, 1, 1), start);
    if (!aligned) extent = hx_binary_number(b, HX_OP_MAX, extent, 1);
    hx_value *fractions = hx_over(b, hx_plus(b, hx_iota(b, b->real, count), 0.5), (double)count);
    return hx_add(b, hx_plus(b, start, aligned ? -0.5 : 0), hx_mul(b, extent, fractions));
}

/* As in torchvision, a position up to one pixel outside the image reads the edge, and one farther out reads zero. */
static hx_value *onto_image(hx_builder *b, hx_value *positions, int64_t length, hx_value *shift) {
    hx_value *is_outside = hx_max(b, hx_is_below(b, positions, -1), hx_is_above(b, positions, (double)length));
    return hx_replace(b, hx_add(b, hx_clamp(b, positions, 0, (float)length - 1), shift), is_outside, -2);
}

#define LARGEST_SIDE (1 << 12) /* limit on an output's or kernel's side, so that products cannot overflow */

static int64_t side_arg(hx_call *call, const char *name, int64_t least) {
    int64_t side = hx_arg_int(call, name, least);
    if (side >= least && side <= LARGEST_SIDE) return side;
    hx_refuse(call, "%s must be from %d to %d", name, (int)least, LARGEST_SIDE);
    return least;
}

static void lower_roi_align(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_move_axis(b, hx_arg(call, "input"), 1, -1), *boxes = hx_arg(call, "rois");
    int64_t ratio = hx_arg_int(call, "sampling_ratio", 0) > 0 ? side_arg(call, "sampling_ratio", 1) : 0;
    int64_t rows = side_arg(call, "pooled_height", 1), columns = side_arg(call, "pooled_width", 1);
    if (!hx_needs_rank(call, x, 4, 4) || !hx_needs_rank(call, boxes, 2, 2)) return;
    const hx_tensor *listed = hx_arg_tensor(call, "rois");
    if (hx_bounded_axes(hx_arg_tensor(call, "input")) || listed->lengths[1])
        hx_refuse(call, "only its number of boxes may depend on the data");
    if (ratio == 0 || listed->lengths[0]) {
        hx_attr attr = {.roi = {{rows, columns},
                                ratio,
                                (float)hx_arg_real(call, "spatial_scale", 1),
                                hx_arg_bool(call, "aligned", false)}};
        hx_value *in[] = {x, boxes, hx_extent_of(b, listed, 0).length};
        hx_yield(call, hx_move_axis(b, hx_emit(b, HX_OP_ROI_ALIGN, in, 3, &attr), -1, 1));
        return;
    }
    int64_t height = hx_dim(x, 1), width = hx_dim(x, 2), channels = hx_dim(x, 3), count = hx_dim(boxes, 0);

    /* Stack the batch's images vertically into one, and shift each box down to its own image. */
    hx_value *image = hx_reshape(b, x, HX_SHAPE(1, hx_dim(x, 0) * height, width, channels));
    hx_value *top = hx_times(b, hx_slice(b, boxes, 1, 0, 1, 1), (double)height);
    hx_value *down = hx_unsqueeze(b, onto_image(b, across_boxes(call, boxes, 2, rows * ratio), height, top), 2);
    hx_value *across = onto_image(b, across_boxes(call, boxes, 1, columns * ratio), width, hx_real(b, 0));
    across = hx_expand(b, hx_unsqueeze(b, across, 1), HX_SHAPE(count, rows * ratio, columns * ratio));
    if (!hx_ok(call)) return;
    hx_shape points = HX_SHAPE(1, count * rows * ratio, columns * ratio);
    x = sample_at(b, image, hx_reshape(b, down, HX_SHAPE(points.dims[1], 1)), hx_reshape(b, across, points), points);
    x = hx_reshape(b, x, HX_SHAPE(count, rows * ratio, columns * ratio, channels));
    hx_attr bins = {.window = {.kernel = {ratio, ratio}, .stride = {ratio, ratio}, .dilation = {1, 1}}};
    hx_yield(call, hx_move_axis(b, hx_emit(b, HX_OP_AVG_POOL, &x, 1, &bins), -1, 1));
}

/* The undeformed position along `axis` of each kernel tap at each output pixel, as [taps, pixels]. */
static hx_value *regular_taps(hx_call *call, const hx_value *weight, const hx_value *offsets, int axis) {
    static const char *const names[2][3] = {{"stride_h", "dilation_h", "pad_h"}, {"stride_w", "dilation_w", "pad_w"}};
    hx_builder *b = call->b;
    hx_value *places =
        hx_times(b, hx_positions(b, offsets, 2 + axis, b->real), (double)side_arg(call, names[axis][0], 1));
    hx_value *taps =
        hx_times(b, hx_iota(b, b->real, hx_dim(weight, 2 + axis)), (double)side_arg(call, names[axis][1], 1));
    taps = hx_laid_along(b, hx_plus(b, taps, (double)-side_arg(call, names[axis][2], 0)), axis, 4);
    hx_shape all = HX_SHAPE(hx_dim(weight, 2), hx_dim(weight, 3), hx_dim(offsets, 2), hx_dim(offsets, 3));
    hx_shape flat = HX_SHAPE(hx_shape_span(&all, 0, 2), hx_shape_span(&all, 2, 4));
    return hx_reshape(b, hx_expand(b, hx_add(b, places, taps), all), flat);
}

/* Samples the input for every kernel tap at every output pixel, and then applies the weights to those samples. */
static void lower_deform_conv(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "input"), *weight = hx_arg(call, "weight"), *offsets = hx_arg(call, "offset");
    hx_value *mask = hx_arg(call, "mask");
    int64_t groups = side_arg(call, "offset_groups", 1);
    if (!hx_needs_rank(call, x, 4, 4) || !hx_needs_rank(call, weight, 4, 4) || !hx_needs_rank(call, offsets, 4, 4))
        return;
    int64_t batch = hx_dim(x, 0), channels = hx_dim(x, 1), outputs = hx_dim(weight, 0);
    int64_t taps = hx_dim(weight, 2) * hx_dim(weight, 3), places = hx_dim(offsets, 2) * hx_dim(offsets, 3);

    hx_shape points = HX_SHAPE(batch * groups, taps, places);
    hx_value *pairs = hx_reshape(b, offsets, HX_SHAPE(batch * groups, taps, 2, places)), *moved[2];
    for (int axis = 0; axis < 2; axis++)
        moved[axis] =
            hx_add(b, hx_squeeze(b, hx_slice(b, pairs, 2, axis, 1, 1), 2), regular_taps(call, weight, offsets, axis));
    x = hx_reshape(b, x, HX_SHAPE(batch * groups, channels / groups, hx_dim(x, 2), hx_dim(x, 3)));
    x = sample_at(b, hx_move_axis(b, x, 1, -1), moved[0], moved[1], points);
    if (hx_arg_bool(call, "use_mask", false)) x = hx_mul(b, x, hx_unsqueeze(b, hx_reshape(b, mask, points), -1));
    if (!hx_ok(call)) return;

    x = hx_transpose(b, hx_reshape(b, x, HX_SHAPE(batch, groups, taps * places, channels / groups)), 1, 2);
    hx_value *in[] = {hx_reshape(b, x, HX_SHAPE(batch, taps, places, channels)),
                      hx_reshape(b, hx_move_axis(b, weight, 1, -1), HX_SHAPE(outputs, taps, 1, hx_dim(weight, 1))),
                      hx_arg(call, "bias")};
    hx_attr attr = {.window = {.stride = {1, 1}, .dilation = {1, 1}, .groups = hx_arg_int(call, "groups", 1)}};
    x = hx_reshape(b, hx_emit(b, HX_OP_CONV, in, 3, &attr),
                   HX_SHAPE(batch, hx_dim(offsets, 2), hx_dim(offsets, 3), outputs));
    hx_yield(call, hx_move_axis(b, x, -1, 1));
}

const hx_rule hx_torchvision_rules[] = {
    {"torchvision::roi_align", lower_roi_align},
    {"torchvision::deform_conv2d", lower_deform_conv},
    {0},
};
