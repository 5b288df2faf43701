/* Moves an average after the 1 by 1 convolution that reads it, if that leaves far fewer channels to average. Both are
 * linear, so the order does not matter, and HTP convolves much faster than it averages. Squeeze-and-excite blocks have
 * such a global average, and Inception blocks such a pool. */
#include "base/number.h"
#include "npu/legalize/forms.h"
#include "npu/lower/images.h"
#include "npu/optimize/convolutions.h"

#define LEAST_MEAN_PIXELS 784 /* 28 by 28 */

/* How many times fewer tiles of channels the convolution writes than it reads. */
static int64_t narrowing(const hx_node *conv) {
    return hx_ceil_div(hx_dim(conv->in[0], 3), HX_TILE_CHANNELS) /
           hx_ceil_div(hx_dim(conv->out[0], 3), HX_TILE_CHANNELS);
}

/* The convolution also averages each 2 by 2 pixels, which leaves a quarter of them for the mean. This is for float16
 * only, since in 8 bits it cost EfficientNet over 1 dB. */
static hx_value *late_mean(hx_builder *b, const hx_optimize_options *options, const hx_node *conv,
                           const hx_node *mean) {
    const int64_t side = 2;
    hx_value *x = hx_mapped(b, mean->in[0]);
    if (options->precision != HX_PRECISION_FP16 || hx_dim(x, 1) % side || hx_dim(x, 2) % side) return NULL;
    bool pays = hx_dim(x, 1) * hx_dim(x, 2) >= LEAST_MEAN_PIXELS && narrowing(conv) >= 3;
    if (!hx_choose(options->choices, HX_CHOICE_LATE_MEAN, pays)) return NULL;
    hx_value *weight = hx_mul_number(b, hx_mapped(b, conv->in[1]), 1 / (double)(side * side));
    /* A concatenation folds at any size, and an expand does not. */
    for (int axis = 1; axis <= 2; axis++) weight = hx_concat(b, (hx_value *[]){weight, weight}, 2, axis);
    hx_value *in[] = {x, weight, hx_bias_or_zeros(b, conv)};
    x = hx_emit(b, HX_OP_CONV, in, 3, &(hx_attr){.window = {.stride = {side, side}, .dilation = {1, 1}, .groups = 1}});
    hx_build_for(b, mean);
    return hx_emit(b, HX_OP_MEAN, &x, 1, &mean->attr);
}

/* The pool becomes a depthwise convolution that adds the bias, since the padding that it counts must stay 0. */
static hx_value *late_pool(hx_builder *b, const hx_optimize_options *options, const hx_node *conv,
                           const hx_node *pool) {
    const hx_window *window = &pool->attr.window;
    if (!window->counts_padding || window->stride[0] != 1 || window->stride[1] != 1) return NULL;
    if (!hx_choose(options->choices, HX_CHOICE_LATE_POOL, hx_count(pool->out[0]) * 2 > hx_count(pool->in[0])))
        return NULL;
    hx_value *x =
        hx_emit(b, HX_OP_CONV, (hx_value *[]){hx_mapped(b, pool->in[0]), hx_mapped(b, conv->in[1])}, 2, &conv->attr);
    hx_build_for(b, pool);
    return hx_average_by_conv(b, pool, x, hx_bias_or_zeros(b, conv));
}

static bool average_late(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)in;
    if (!hx_may_rewrite(user, node) || !hx_is_pointwise_conv(node) || narrowing(node) < 2) return false;
    const hx_node *average = hx_sole_producer(user, node->in[0]);
    if (!average || !hx_is_image(average->in[0])) return false;
    if (average->op == HX_OP_MEAN && average->attr.reduce.axes == (1 << 1 | 1 << 2))
        out[0] = late_mean(b, user, node, average);
    if (average->op == HX_OP_AVG_POOL) out[0] = late_pool(b, user, node, average);
    return out[0] != NULL;
}

hx_status hx_optimize_averages(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    return hx_rewrite_with_options(graph, average_late, options, error);
}
