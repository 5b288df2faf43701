#include "ir/sliding.h"

hx_sliding hx_sliding_of(const hx_node *node) {
    bool transposed = node->op == HX_OP_CONV_TRANSPOSE, pools = node->input_count == 1;
    const hx_shape *operand = &node->in[0]->type.shape, *result = &node->out[0]->type.shape;
    hx_sliding sliding = {.window = &node->attr.window,
                          .axes = hx_spatial_rank(node),
                          .kernel = pools ? node->attr.window.kernel : node->in[1]->type.shape.dims + 1,
                          .anchor_shape = transposed ? operand : result,
                          .pixel_shape = transposed ? result : operand,
                          .taps = 1,
                          .anchors = 1,
                          .pixels = 1};
    for (int i = 0; i < sliding.axes; i++) {
        sliding.taps *= sliding.kernel[i];
        sliding.anchors *= sliding.anchor_shape->dims[i + 1];
        sliding.pixels *= sliding.pixel_shape->dims[i + 1];
    }
    return sliding;
}

int64_t hx_sliding_pixel(const hx_sliding *sliding, int64_t anchor, int64_t tap) {
    const hx_window *window = sliding->window;
    int64_t pixel = 0, stride = 1;
    for (int i = sliding->axes - 1; i >= 0; i--) {
        int64_t position = anchor % sliding->anchor_shape->dims[i + 1] * window->stride[i] +
                           tap % sliding->kernel[i] * window->dilation[i] - window->pad_before[i];
        if (position < 0 || position >= sliding->pixel_shape->dims[i + 1]) return -1;
        pixel += position * stride;
        stride *= sliding->pixel_shape->dims[i + 1];
        anchor /= sliding->anchor_shape->dims[i + 1];
        tap /= sliding->kernel[i];
    }
    return pixel;
}
