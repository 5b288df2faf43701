#include <math.h>

#include "reference/kernels.h"

hx_status hx_plain_softmax(const hx_plain_call *call) {
    hx_lanes lanes = hx_lanes_of(call->node->in[0], call->attr->axis);
    int64_t step = lanes.inner, end = lanes.length * step;
    for (int64_t lane = 0; lane < lanes.outer * lanes.inner; lane++) {
        const float *x = (const float *)call->in[0] + hx_lane_offset(&lanes, lane, 0);
        float *out = (float *)call->out[0] + hx_lane_offset(&lanes, lane, 0);
        float largest = x[0];
        for (int64_t i = 0; i < end; i += step) largest = hx_real_binary(HX_OP_MAX, largest, x[i]);
        double total = 0;
        for (int64_t i = 0; i < end; i += step) {
            out[i] = expf(x[i] - largest);
            total += out[i];
        }
        double log_total = log(total);
        for (int64_t i = 0; i < end; i += step)
            out[i] = (float)(call->node->op == HX_OP_SOFTMAX ? out[i] / total : x[i] - largest - log_total);
    }
    return HX_OK;
}

/* Normalizes one group: `width` channels from `channel` on, in `pixels` rows that start at element `first`. */
static void normalize(const hx_plain_call *call, int64_t first, int64_t pixels, int64_t channel, int64_t width) {
    int64_t stride = hx_dim(call->node->in[0], -1), end = first + pixels * stride;
    const float *x = call->in[0], *scale = call->in[1], *bias = call->node->input_count > 2 ? call->in[2] : NULL;
    double mean = 0, variance = 0, count = (double)(pixels * width);
    for (int64_t row = first; bias && row < end; row += stride)
        for (int64_t c = channel; c < channel + width; c++) mean += x[row + c];
    mean /= count;
    for (int64_t row = first; row < end; row += stride)
        for (int64_t c = channel; c < channel + width; c++) variance += (x[row + c] - mean) * (x[row + c] - mean);
    double factor = 1 / sqrt(variance / count + call->attr->norm.epsilon);
    for (int64_t row = first; row < end; row += stride)
        for (int64_t c = channel; c < channel + width; c++)
            ((float *)call->out[0])[row + c] = (float)((x[row + c] - mean) * factor * scale[c] + (bias ? bias[c] : 0));
}

hx_status hx_plain_norm(const hx_plain_call *call) {
    const hx_value *x = call->node->in[0];
    bool grouped = call->node->op == HX_OP_GROUP_NORM;
    int64_t channels = hx_dim(x, -1), width = grouped ? channels / call->attr->norm.groups : channels;
    int64_t pixels = grouped ? hx_shape_span(&x->type.shape, 1, hx_rank(x) - 1) : 1, count = hx_count(x);
    for (int64_t first = 0; first < count; first += pixels * channels)
        for (int64_t channel = 0; channel < channels; channel += width) normalize(call, first, pixels, channel, width);
    return HX_OK;
}
