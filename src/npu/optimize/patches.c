/* Finds where an image's patches of pixels are moved into its channels, as between the stages of Swin, and does that
 * with SPACE_TO_DEPTH. Models write it as a concatenation of strided slices, which are very slow on HTP, or as a
 * transpose. */
#include "npu/optimize/rewrites.h"

#define MOST_PIXELS 16 /* in a patch */

typedef struct patches {
    hx_value *image;
    int64_t height, width;
    int64_t order[MOST_PIXELS]; /* the pixel that each part of the channels holds, counted row by row */
} patches;

/* Whether the slice takes one pixel from each patch, and all of its channels. */
static bool takes_one_pixel(const hx_node *slice, const patches *p) {
    const int64_t steps[] = {1, p->height, p->width, 1};
    for (int axis = 0; axis < 4; axis++)
        if (slice->attr.slice.step[axis] != steps[axis] ||
            slice->attr.slice.length[axis] * steps[axis] != hx_dim(p->image, axis))
            return false;
    return slice->in[0] == p->image;
}

static bool find_slices(const hx_node *concat, hx_value *const *in, patches *p) {
    const hx_node *first = hx_made_by(in[0], HX_OP_SLICE);
    if (!first || hx_rank(in[0]) != 4 || concat->attr.axis != 3) return false;
    *p = (patches){first->in[0], first->attr.slice.step[1], first->attr.slice.step[2]};
    if (p->height < 1 || p->width < 1 || p->height * p->width != concat->input_count ||
        concat->input_count > MOST_PIXELS)
        return false;
    for (int i = 0; i < concat->input_count; i++) {
        const hx_node *slice = hx_made_by(in[i], HX_OP_SLICE);
        if (!slice || !takes_one_pixel(slice, p)) return false;
        p->order[i] = slice->attr.slice.start[1] * p->width + slice->attr.slice.start[2];
    }
    return true;
}

/* Matches [batch, rows, height, columns, width, channels], transposed so that the reshape can merge each patch. */
static bool find_transpose(hx_builder *b, const hx_node *reshape, hx_value *operand, patches *p) {
    const hx_node *permute = hx_made_by(operand, HX_OP_PERMUTE);
    if (!permute || hx_rank(operand) != 6) return false;
    const int *axes = permute->attr.permute.axes;
    hx_value *x = permute->in[0];
    *p = (patches){NULL, hx_dim(x, 2), hx_dim(x, 4)};
    int64_t pixels = p->height * p->width;
    if (axes[0] != 0 || axes[1] != 1 || axes[2] != 3 || axes[5] != 5 || pixels > MOST_PIXELS ||
        hx_dim(reshape->out[0], -1) != pixels * hx_dim(x, 5))
        return false;
    for (int64_t i = 0; i < pixels; i++) p->order[i] = axes[3] == 2 ? i : i % p->height * p->width + i / p->height;
    p->image =
        hx_reshape(b, x, HX_SHAPE(hx_dim(x, 0), hx_dim(x, 1) * p->height, hx_dim(x, 3) * p->width, hx_dim(x, 5)));
    return true;
}

static bool merge_patches(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const hx_optimize_options *options = user;
    if (node->op != HX_OP_CONCAT && node->op != HX_OP_RESHAPE) return false;
    if (!hx_may_rewrite(options, node) || node->out[0]->type.dtype != HX_F32 || hx_count(node->out[0]) == 0)
        return false;
    patches p;
    if (!(node->op == HX_OP_CONCAT ? find_slices(node, in, &p) : find_transpose(b, node, in[0], &p))) return false;
    if (p.height == 1 || p.width == 1 || !hx_choose(options->choices, HX_CHOICE_MERGE_PATCHES, true)) return false;

    hx_value *merged = hx_emit(b, HX_OP_SPACE_TO_DEPTH, &p.image, 1, &(hx_attr){.blocks = {{p.height, p.width}}});
    hx_value *parts[MOST_PIXELS] = {0};
    int count = (int)(p.height * p.width);
    bool is_in_order = true;
    for (int i = 0; i < count; i++) {
        parts[i] = hx_slice(b, merged, 3, p.order[i] * hx_dim(p.image, 3), hx_dim(p.image, 3), 1);
        is_in_order &= p.order[i] == i;
    }
    out[0] = hx_reshape(b, is_in_order ? merged : hx_concat(b, parts, count, 3), node->out[0]->type.shape);
    return true;
}

hx_status hx_merge_patches(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    return hx_rewrite_with_options(graph, merge_patches, options, error);
}
