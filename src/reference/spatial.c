/* Pooling and interpolation. Coordinates are computed in float32, as PyTorch does, so that they round alike. */
#include <math.h>
#include <string.h>

#include "reference/kernels.h"

static void pool_window(const hx_plain_call *call, const hx_sliding *sliding, const float *image, int64_t position) {
    int64_t channels = hx_dim(call->node->in[0], -1), inside = 0;
    bool averages = call->node->op == HX_OP_AVG_POOL;
    float *out = (float *)call->out[0] + position * channels;
    int64_t *indices = call->attr->window.with_indices ? (int64_t *)call->out[1] + position * channels : NULL;
    double *sums = call->scratch;
    if (averages) memset(sums, 0, channels * sizeof *sums);
    for (int64_t c = 0; c < channels; c++) out[c] = -INFINITY;
    if (indices) memset(indices, 0, channels * sizeof *indices);

    for (int64_t tap = 0; tap < sliding->taps; tap++) {
        int64_t pixel = hx_sliding_pixel(sliding, position % sliding->anchors, tap);
        if (pixel < 0) continue;
        const float *x = image + pixel * channels;
        for (int64_t c = 0; c < channels; c++) {
            if (averages) {
                sums[c] += x[c];
            } else if (inside == 0 || x[c] > out[c] || isnan(x[c])) {
                out[c] = x[c];
                if (indices) indices[c] = pixel;
            }
        }
        inside++;
    }
    int64_t divisor = call->attr->window.counts_padding ? sliding->taps : HX_MAX(inside, 1);
    for (int64_t c = 0; averages && c < channels; c++) out[c] = (float)(sums[c] / (double)divisor);
}

hx_status hx_plain_pool(const hx_plain_call *call) {
    hx_sliding sliding = hx_sliding_of(call->node);
    int64_t image_size = sliding.pixels * hx_dim(call->node->in[0], -1);
    for (int64_t position = 0; position < hx_dim(call->node->in[0], 0) * sliding.anchors; position++)
        pool_window(call, &sliding, (const float *)call->in[0] + position / sliding.anchors * image_size, position);
    return HX_OK;
}

static float cubic_weight(float distance) {
    const float a = -0.75f;
    if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

/* The returned positions may lie outside the axis. An infinite or NaN coordinate is treated as far outside. */
static hx_taps taps_around(int mode, float coordinate) {
    if (!(fabsf(coordinate) < (float)HX_MAX_ELEMENTS)) coordinate = -100;
    if (mode == HX_NEAREST) return (hx_taps){1, {llrintf(coordinate)}, {1}};
    int64_t below = (int64_t)floorf(coordinate);
    float past = coordinate - (float)below;
    if (mode == HX_LINEAR) return (hx_taps){2, {below, below + 1}, {1 - past, past}};
    return (hx_taps){4,
                     {below - 1, below, below + 1, below + 2},
                     {cubic_weight(past + 1), cubic_weight(past), cubic_weight(1 - past), cubic_weight(2 - past)}};
}

/* Recurses over the remaining `axes`, and adds to `out` each pixel that their taps select, times its weight. */
static void blend(float *out, int64_t channels, const float *pixels, const int64_t *dims, const hx_taps *along,
                  int axes, float weight) {
    if (axes == 0) {
        for (int64_t c = 0; c < channels; c++) out[c] += weight * pixels[c];
        return;
    }
    int64_t stride = channels;
    for (int i = 1; i < axes; i++) stride *= dims[i];
    for (int i = 0; i < along->count; i++)
        if (along->position[i] >= 0)
            blend(out, channels, pixels + along->position[i] * stride, dims + 1, along + 1, axes - 1,
                  weight * along->weight[i]);
}

typedef hx_taps taps_fn(const hx_plain_call *call, int64_t result_pixel, int axis, int64_t result_position);

static hx_status interpolate(const hx_plain_call *call, taps_fn *find_taps) {
    const hx_shape *from = &call->node->in[0]->type.shape, *to = &call->node->out[0]->type.shape;
    int axes = from->rank - 2;
    int64_t channels = from->dims[axes + 1], pixels = hx_shape_span(to, 0, axes + 1);
    memset(call->out[0], 0, pixels * channels * sizeof(float));
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        hx_taps along[HX_MAX_SPATIAL] = {{0}};
        int64_t rest = pixel;
        for (int i = axes - 1; i >= 0; rest /= to->dims[i + 1], i--)
            along[i] = find_taps(call, pixel, i, rest % to->dims[i + 1]);
        const float *image = (const float *)call->in[0] + rest * hx_shape_span(from, 1, from->rank);
        blend((float *)call->out[0] + pixel * channels, channels, image, from->dims + 1, along, axes, 1);
    }
    return HX_OK;
}

hx_taps hx_resize_taps(const hx_node *node, int axis, int64_t result_position) {
    int mode = node->attr.resize.mode, coordinates = node->attr.resize.coordinates;
    int64_t length = hx_dim(node->in[0], axis + 1), size = node->attr.resize.size[axis];
    float scale = node->attr.resize.scale[axis], at = (float)result_position, coordinate;
    if (coordinates == HX_ALIGN_CORNERS) {
        coordinate = size > 1 ? at * ((float)(length - 1) / (float)(size - 1)) : 0;
    } else {
        float offset = coordinates == HX_HALF_PIXEL ? 0.5f : 0;
        coordinate = mode == HX_NEAREST ? floorf((at + offset) * scale) : (at + offset) * scale - offset;
    }
    hx_taps found = taps_around(mode, mode == HX_LINEAR ? HX_MAX(coordinate, 0) : coordinate);
    for (int i = 0; i < found.count; i++) found.position[i] = HX_MIN(HX_MAX(found.position[i], 0), length - 1);
    return found;
}

static hx_taps resize_taps(const hx_plain_call *call, int64_t result_pixel, int axis, int64_t result_position) {
    (void)result_pixel;
    return hx_resize_taps(call->node, axis, result_position);
}

static float bring_inside(const hx_attr *attr, float coordinate, int64_t length) {
    if (attr->sample.padding == HX_PAD_CONSTANT) return coordinate;
    if (attr->sample.padding == HX_PAD_REFLECT) {
        float low = attr->sample.align_corners ? 0 : -0.5f, span = (float)(length - (attr->sample.align_corners != 0));
        float phase = span > 0 ? fmodf(fabsf(coordinate - low), 2 * span) : 0;
        coordinate = low + (phase <= span ? phase : 2 * span - phase);
    }
    return fminf(fmaxf(coordinate, 0), (float)(length - 1));
}

static hx_taps grid_taps(const hx_plain_call *call, int64_t result_pixel, int axis, int64_t result_position) {
    (void)result_position;
    const hx_attr *attr = call->attr;
    int64_t axes = hx_rank(call->node->in[0]) - 2, length = hx_dim(call->node->in[0], axis + 1);
    float unit = ((const float *)call->in[1])[result_pixel * axes + axes - 1 - axis] + 1;
    float coordinate = attr->sample.align_corners ? unit / 2 * (float)(length - 1) : (unit * (float)length - 1) / 2;
    bool cubic = attr->sample.mode == HX_CUBIC; /* cubic mode applies padding to each tap, not to the coordinate */
    hx_taps found = taps_around(attr->sample.mode, cubic ? coordinate : bring_inside(attr, coordinate, length));
    for (int i = 0; i < found.count; i++) {
        int64_t position = cubic ? (int64_t)bring_inside(attr, (float)found.position[i], length) : found.position[i];
        found.position[i] = position >= 0 && position < length ? position : -1;
    }
    return found;
}

hx_status hx_plain_resize(const hx_plain_call *call) { return interpolate(call, resize_taps); }
hx_status hx_plain_grid_sample(const hx_plain_call *call) { return interpolate(call, grid_taps); }
