/* Enlarges a segmentation network's result after the transpose to channels-first, instead of before it. The transpose
 * then moves the small image. A bilinear resize is a matrix product along each axis, and those work in any layout. */
#include "npu/legalize/forms.h"
#include "npu/lower/images.h"
#include "npu/optimize/convolutions.h"

/* The products cost more as the small image grows, and save less as it nears the large one. */
#define LONGEST_SIDE 256
#define LEAST_ENLARGEMENT 4

/* Resizes the last axis of x as `resize` does its spatial axis `i`, by a 1 by 1 convolution. */
static hx_value *resize_last_axis(hx_builder *b, const hx_node *resize, int i, hx_value *x) {
    hx_value *weight =
        hx_reshape(b, hx_resize_matrix(b, resize, i), HX_SHAPE(resize->attr.resize.size[i], 1, 1, hx_dim(x, 3)));
    return hx_emit(b, HX_OP_CONV, (hx_value *[]){x, weight}, 2,
                   &(hx_attr){.window = {.stride = {1, 1}, .dilation = {1, 1}, .groups = 1}});
}

static bool resize_last(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)in;
    const hx_optimize_options *options = user;
    if (!hx_may_rewrite(options, node) || !hx_makes_channels_first(node)) return false;
    const hx_node *resize = hx_sole_producer(options, node->in[0]);
    if (!resize || resize->op != HX_OP_RESIZE || resize->attr.resize.mode != HX_LINEAR) return false;
    hx_value *x = hx_mapped(b, resize->in[0]);
    if (!hx_is_image(x) || HX_MAX(hx_dim(x, 1), hx_dim(x, 2)) > LONGEST_SIDE) return false;
    bool pays = hx_dim(x, 0) == 1 && hx_dim(x, 3) >= HX_TILE_SIDE &&
                HX_MIN(hx_dim(x, 1), hx_dim(x, 2)) >= HX_TILE_SIDE &&
                hx_count(node->out[0]) >= LEAST_ENLARGEMENT * LEAST_ENLARGEMENT * hx_count(x);
    if (!hx_choose(options->choices, HX_CHOICE_OUTPUT_RESIZE, pays)) return false;
    hx_build_for(b, resize);
    x = resize_last_axis(b, resize, 0, hx_permute(b, x, (int[]){0, 3, 2, 1}));
    out[0] = resize_last_axis(b, resize, 1, hx_transpose(b, x, 2, 3));
    hx_inherit_origins(b, hx_move_axis(b, out[0], 1, 3), resize->out[0]->origins, NULL);
    return true;
}

hx_status hx_optimize_output_resizes(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    return hx_rewrite_with_options(graph, resize_last, options, error);
}
