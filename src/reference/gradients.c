/* The gradients of a convolution's weight, and of a max pool's operand. */
#include <string.h>

#include "reference/kernels.h"

/* Weights that are summed together, so that each pass over the pixels serves many. */
enum { OUTPUT_BLOCK = 16, INPUT_BLOCK = 128 };

static void sum_weight_block(const hx_plain_call *call, const hx_sliding *s, int64_t tap, int64_t first_output,
                             int64_t first_input) {
    const hx_node *node = call->node;
    int64_t channels = hx_dim(node->in[0], -1), outputs = hx_dim(node->in[1], -1), inputs = hx_dim(node->out[0], -1);
    int64_t rows = HX_MIN(OUTPUT_BLOCK, outputs - first_output), columns = HX_MIN(INPUT_BLOCK, inputs - first_input);
    int64_t first_channels[OUTPUT_BLOCK];
    for (int64_t o = 0; o < rows; o++)
        first_channels[o] = (first_output + o) / (outputs / s->window->groups) * inputs + first_input;
    double sums[OUTPUT_BLOCK][INPUT_BLOCK] = {0};
    for (int64_t anchor = 0; anchor < s->anchors; anchor++) {
        int64_t pixel = hx_sliding_pixel(s, anchor, tap);
        for (int64_t image = 0; pixel >= 0 && image < s->pixel_shape->dims[0]; image++) {
            const float *x = (const float *)call->in[0] + (image * s->pixels + pixel) * channels;
            const float *g = (const float *)call->in[1] + (image * s->anchors + anchor) * outputs + first_output;
            for (int64_t o = 0; o < rows; o++) {
#pragma omp simd
                for (int64_t i = 0; i < columns; i++) sums[o][i] += (double)g[o] * x[first_channels[o] + i];
            }
        }
    }
    for (int64_t o = 0; o < rows; o++)
        for (int64_t i = 0; i < columns; i++)
            ((float *)call->out[0])[((first_output + o) * s->taps + tap) * inputs + first_input + i] =
                (float)sums[o][i];
}

hx_status hx_plain_weight_gradient(const hx_plain_call *call) {
    const hx_node *node = call->node, pool = hx_as_pool(node);
    hx_sliding s = hx_sliding_of(&pool);
    for (int64_t tap = 0; tap < s.taps; tap++)
        for (int64_t output = 0; output < hx_dim(node->in[1], -1); output += OUTPUT_BLOCK)
            for (int64_t input = 0; input < hx_dim(node->out[0], -1); input += INPUT_BLOCK)
                sum_weight_block(call, &s, tap, output, input);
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
