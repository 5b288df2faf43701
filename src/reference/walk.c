/* Index arithmetic that several families of ops share. */
#include "reference/kernels.h"

void hx_walk_start(hx_walk *walk, const hx_shape *shape) {
    int rank = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t length = shape->dims[axis];
        if (length == 1) continue;
        bool continues = rank > 0;
        for (int k = 0; k < 3 && continues; k++)
            continues = walk->strides[k][rank - 1] == walk->strides[k][axis] * length;
        if (continues)
            walk->dims[rank - 1] *= length;
        else
            walk->dims[rank++] = length;
        for (int k = 0; k < 3; k++) walk->strides[k][rank - 1] = walk->strides[k][axis];
    }
    walk->rank = rank ? rank - 1 : 0;
    walk->length = rank ? walk->dims[rank - 1] : 1;
    for (int k = 0; k < 3; k++) walk->step[k] = rank ? walk->strides[k][rank - 1] : 0;
}

void hx_walk_next(hx_walk *walk) {
    for (int axis = walk->rank - 1; axis >= 0; axis--) {
        bool carries = ++walk->index[axis] == walk->dims[axis];
        int64_t moved = carries ? 1 - walk->dims[axis] : 1;
        for (int k = 0; k < 3; k++) walk->offset[k] += moved * walk->strides[k][axis];
        if (!carries) return;
        walk->index[axis] = 0;
    }
}

hx_sliding hx_sliding_of(const hx_node *node) {
    bool transposed = node->op == HX_OP_CONV_TRANSPOSE, pools = node->input_count == 1;
    const int64_t *operand = node->in[0]->type.shape.dims + 1, *result = node->out[0]->type.shape.dims + 1;
    hx_sliding sliding = {.window = &node->attr.window,
                          .axes = hx_rank(node->in[0]) - 2,
                          .kernel = pools ? node->attr.window.kernel : node->in[1]->type.shape.dims + 1,
                          .anchor_dims = transposed ? operand : result,
                          .pixel_dims = transposed ? result : operand,
                          .taps = 1,
                          .anchors = 1,
                          .pixels = 1};
    for (int i = 0; i < sliding.axes; i++) {
        sliding.taps *= sliding.kernel[i];
        sliding.anchors *= sliding.anchor_dims[i];
        sliding.pixels *= sliding.pixel_dims[i];
    }
    return sliding;
}

int64_t hx_sliding_pixel(const hx_sliding *sliding, int64_t anchor, int64_t tap) {
    const hx_window *window = sliding->window;
    int64_t pixel = 0, stride = 1;
    for (int i = sliding->axes - 1; i >= 0; i--) {
        int64_t position = anchor % sliding->anchor_dims[i] * window->stride[i] +
                           tap % sliding->kernel[i] * window->dilation[i] - window->pad_before[i];
        if (position < 0 || position >= sliding->pixel_dims[i]) return -1;
        pixel += position * stride;
        stride *= sliding->pixel_dims[i];
        anchor /= sliding->anchor_dims[i];
        tap /= sliding->kernel[i];
    }
    return pixel;
}
