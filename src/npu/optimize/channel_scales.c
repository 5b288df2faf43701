/* Writes a float16 product or sum of an image and one constant for each channel as a depthwise convolution, which HTP
 * runs about eight times as fast. A product and the sum after it, as in a batch norm, become one convolution. */
#include <math.h>

#include "npu/lower/images.h"
#include "npu/optimize/convolutions.h"

#define LEAST_ELEMENTS 16384

/* For `image op constant`, in either order, with a finite constant for each channel: the image. Otherwise NULL. */
static const hx_value *image_of(const hx_node *node, hx_op op) {
    if (!node || node->op != op) return NULL;
    const hx_value *x = node->in[hx_is_constant(node->in[0])], *constant = node->in[!hx_is_constant(node->in[0])];
    if (!hx_is_image(x) || x->type.dtype != HX_F32 || hx_count(x) < LEAST_ELEMENTS ||
        hx_dim(x, 3) <= HX_MOST_IMAGE_CHANNELS)
        return NULL;
    if (!hx_is_constant(constant) || hx_rank(constant) > 4 || hx_dim(constant, -1) != hx_dim(x, 3) ||
        hx_count(constant) != hx_dim(x, 3))
        return NULL;
    for (int64_t c = 0; c < hx_count(constant); c++)
        if (!(fabsf(((const float *)constant->data)[c]) < HX_F16_MAX)) return NULL;
    return x;
}

static hx_value *constant_of(const hx_builder *b, const hx_node *node) {
    return hx_mapped(b, node->in[!hx_is_constant(node->in[0])]);
}

/* Whether the value is the result of a spatial op, perhaps through others that keep its shape. That tells an image from
 * other tensors of four axes, such as attention's scores. */
static bool follows_spatial_op(const hx_value *x) {
    for (int depth = 0; x->producer && depth < 8; depth++, x = x->producer->in[hx_is_constant(x->producer->in[0])]) {
        hx_op op = x->producer->op;
        if (op == HX_OP_CONV || op == HX_OP_MAX_POOL || op == HX_OP_AVG_POOL || op == HX_OP_RESIZE) return true;
        if (!hx_op_has(op, HX_POINTWISE) && op != HX_OP_CONCAT) return false;
    }
    return x->producer != NULL;
}

static bool scale_by_convolution(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)in;
    const hx_optimize_options *options = user;
    const hx_node *add = node->op == HX_OP_ADD ? node : NULL;
    const hx_value *x = hx_may_rewrite(options, node) ? image_of(node, add ? HX_OP_ADD : HX_OP_MUL) : NULL;
    if (!x || !follows_spatial_op(x)) return false;
    const hx_node *multiply = add ? hx_sole_producer(options, x) : node;
    if (!image_of(multiply, HX_OP_MUL)) multiply = NULL;
    if (!hx_choose(options->choices, HX_CHOICE_CHANNEL_SCALE, options->precision == HX_PRECISION_FP16)) return false;
    hx_shape shape = HX_SHAPE(hx_dim(x, 3));
    if (multiply) {
        x = image_of(multiply, HX_OP_MUL);
        hx_merge_sources(b, multiply);
    }
    out[0] = hx_scale_channels(b, hx_mapped(b, x), multiply ? constant_of(b, multiply) : hx_full(b, HX_F32, shape, 1),
                               add ? constant_of(b, add) : hx_full(b, HX_F32, shape, 0));
    return true;
}

hx_status hx_optimize_channel_scales(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    return hx_rewrite_with_options(graph, scale_by_convolution, options, error);
}
