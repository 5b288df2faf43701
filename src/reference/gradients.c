/* The gradients of a convolution's weight, and of a max pool's operand. */
#include <string.h>

#include "reference/kernels.h"

hx_status hx_plain_weight_gradient(const hx_plain_call *call) {
    const hx_node *node = call->node, pool = hx_as_pool(node);
    hx_sliding s = hx_sliding_of(&pool);
    const float *x = call->in[0], *g = call->in[1];
    int64_t channels = hx_dim(node->in[0], -1), outputs = hx_dim(node->in[1], -1), inputs = hx_dim(node->out[0], -1);
    for (int64_t i = 0, count = hx_count(node->out[0]); i < count; i++) {
        int64_t output = i / inputs / s.taps, channel = output / (outputs / s.window->groups) * inputs + i % inputs;
        double sum = 0;
        for (int64_t anchor = 0; anchor < s.anchors; anchor++) {
            int64_t pixel = hx_sliding_pixel(&s, anchor, i / inputs % s.taps);
            for (int64_t image = 0; pixel >= 0 && image < s.pixel_shape->dims[0]; image++)
                sum += (double)g[(image * s.anchors + anchor) * outputs + output] *
                       x[(image * s.pixels + pixel) * channels + channel];
        }
        ((float *)call->out[0])[i] = (float)sum;
    }
    return HX_OK;
}

hx_status hx_plain_pool_gradient(const hx_plain_call *call) {
    const hx_node *node = call->node, pool = hx_as_pool(node);
    hx_sliding s = hx_sliding_of(&pool);
    const float *x = call->in[0], *g = call->in[1], *maxima = call->in[2];
    float *out = memset(call->out[0], 0, (size_t)hx_count(node->out[0]) * sizeof *out);
    int64_t channels = hx_dim(node->in[0], -1);
    for (int64_t i = 0, count = hx_count(node->in[1]); i < count; i++) {
        for (int64_t tap = 0; tap < s.taps; tap++) {
            int64_t pixel = hx_sliding_pixel(&s, i / channels % s.anchors, tap);
            int64_t at = (i / channels / s.anchors * s.pixels + pixel) * channels + i % channels;
            if (pixel < 0 || x[at] != maxima[i]) continue;
            out[at] += g[i];
            break;
        }
    }
    return HX_OK;
}
