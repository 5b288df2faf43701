#include "npu/lower/images.h"

#define MOST_PICKED_CHANNELS 1024

static bool permutes_image(const hx_node *node, int second, int third, int last) {
    const int *axes = node->attr.permute.axes;
    return node->op == HX_OP_PERMUTE && hx_rank(node->in[0]) == 4 && axes[1] == second && axes[2] == third &&
           axes[3] == last;
}

bool hx_makes_channels_last(const hx_node *node) { return permutes_image(node, 2, 3, 1); }
bool hx_makes_channels_first(const hx_node *node) { return permutes_image(node, 3, 1, 2); }

bool hx_quantizes_slowly(const hx_shape *picture) {
    return picture->dims[0] == 1 && picture->dims[3] == 3 &&
           picture->dims[1] * picture->dims[2] <= HX_SMALL_IMAGE_PIXELS;
}

bool hx_is_small_strided_kernel(const hx_node *conv) {
    const int64_t *stride = conv->attr.window.stride;
    return hx_dim(conv->in[1], 1) == 3 && hx_dim(conv->in[1], 2) == 3 && stride[0] == 2 && stride[1] == 2;
}

bool hx_can_pick_channels(const hx_value *image) {
    return hx_is_image(image) && hx_is_float_or_quantized(image) && hx_dim(image, 3) > HX_MOST_IMAGE_CHANNELS &&
           hx_dim(image, 3) <= MOST_PICKED_CHANNELS;
}

bool hx_picks_channels(const hx_node *gather) {
    const hx_value *image = gather->in[0], *indices = gather->in[1];
    if (!hx_can_pick_channels(image) || gather->attr.index.axis != 3 || !hx_is_constant(indices) ||
        hx_rank(indices) != 1 || hx_count(indices) > MOST_PICKED_CHANNELS)
        return false;
    for (size_t i = 0; i < (size_t)hx_count(indices); i++) {
        int64_t index = hx_load_int(indices->type.dtype, indices->data, i);
        if (index < 0 || index >= hx_dim(image, 3)) return false;
    }
    return true;
}
