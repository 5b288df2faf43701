#include "npu/optimize/convolutions.h"

bool hx_is_plain_conv(const hx_node *node) {
    return node->op == HX_OP_CONV && hx_rank(node->in[0]) == 4 && node->attr.window.groups == 1 &&
           hx_count(node->in[0]) > 0 && hx_count(node->out[0]) > 0 && hx_is_constant(node->in[1]) &&
           hx_is_constant(node->in[node->input_count - 1]);
}

bool hx_is_pointwise_conv(const hx_node *node) {
    if (!hx_is_plain_conv(node)) return false;
    const hx_window *window = &node->attr.window;
    for (int i = 0; i < 2; i++)
        if (hx_dim(node->in[1], i + 1) != 1 || window->stride[i] != 1 || window->pad_before[i] || window->pad_after[i])
            return false;
    return true;
}

hx_value *hx_bias_or_zeros(hx_builder *b, const hx_node *conv) {
    return conv->input_count > 2 ? hx_mapped(b, conv->in[2]) : hx_full(b, HX_F32, HX_SHAPE(hx_dim(conv->in[1], 0)), 0);
}

hx_value *hx_scale_channels(hx_builder *b, hx_value *x, hx_value *scale, hx_value *shift) {
    int64_t channels = hx_dim(x, 3);
    hx_value *in[] = {x, hx_reshape(b, scale, HX_SHAPE(channels, 1, 1, 1)), hx_reshape(b, shift, HX_SHAPE(channels))};
    return hx_emit(b, HX_OP_CONV, in, 3,
                   &(hx_attr){.window = {.stride = {1, 1}, .dilation = {1, 1}, .groups = channels}});
}
