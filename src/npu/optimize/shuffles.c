/* Finds pixel shuffles and channel shuffles, which arrive as a reshape that splits an image's channels and a permute.
 * HTP's transposes are slow, and these also leave the image channels-first for the layers after them. A pixel shuffle
 * becomes DEPTH_TO_SPACE. A channel shuffle becomes a GATHER of channels, which the next convolution can absorb. */
#include <string.h>

#include "npu/lower/images.h"
#include "npu/optimize/convolutions.h"
#include "passes/passes.h"

/* What an axis of the split image is. The factors of the channels are numbered from FACTOR. */
enum { BATCH, HEIGHT, WIDTH, FACTOR };

typedef struct shuffle {
    const hx_value *image;
    hx_shape factors;
    int order[HX_MAX_RANK], count; /* what the result's axes are, leaving out the batch and those of length 1 */
} shuffle;

static bool find_shuffle(const hx_node *permute, shuffle *s) {
    const hx_node *split = permute->op == HX_OP_PERMUTE ? hx_made_by(permute->in[0], HX_OP_RESHAPE) : NULL;
    if (!split || !hx_is_image(split->in[0]) || split->in[0]->type.dtype != HX_F32) return false;
    *s = (shuffle){split->in[0]};
    int meanings[HX_MAX_RANK] = {0}, next = hx_dim(s->image, 0) > 1 ? BATCH : HEIGHT;
    for (int axis = 0; axis < hx_rank(split->out[0]); axis++) {
        int64_t length = hx_dim(split->out[0], axis);
        if (length == 1) continue;
        if (next < FACTOR && length != hx_dim(s->image, next)) return false;
        if (next >= FACTOR) s->factors.dims[s->factors.rank++] = length;
        meanings[axis] = next++;
    }
    for (int i = 0; i < hx_rank(permute->out[0]); i++) {
        if (hx_dim(permute->out[0], i) == 1) continue;
        int meaning = meanings[permute->attr.permute.axes[i]];
        if (meaning == BATCH && s->count) return false;
        if (meaning != BATCH) s->order[s->count++] = meaning;
    }
    return s->factors.rank >= 2;
}

/* The channel numbers in the order that results from putting the factors as `order` has them. */
static hx_value *channel_order(hx_builder *b, const shuffle *s, const int *order) {
    int axes[HX_MAX_RANK] = {0};
    for (int i = 0; i < s->factors.rank; i++) axes[i] = order[i] - FACTOR;
    hx_value *numbers = hx_iota(b, HX_I32, hx_dim(s->image, 3));
    return hx_reshape(b, hx_permute(b, hx_reshape(b, numbers, s->factors), axes), numbers->type.shape);
}

/* Whether the node treats all channels alike, as an activation does. */
static bool ignores_channels(const hx_node *node) {
    return hx_op_has(node->op, HX_POINTWISE) && node->op != HX_OP_CAST &&
           (node->input_count == 1 || (node->input_count == 2 && hx_count(node->in[1]) == 1));
}

/* Whether the value comes from a convolution, perhaps through activations, and nothing else reads any of those. */
static bool can_reorder(const hx_optimize_options *options, const hx_value *value) {
    const hx_node *node = hx_sole_producer(options, value);
    while (node && ignores_channels(node)) node = hx_sole_producer(options, node->in[0]);
    return node && hx_is_plain_conv(node);
}

/* Builds such a value again with its channels in this order, by reordering the convolution's weights. */
static hx_value *reorder(hx_builder *b, const hx_value *value, hx_value *order) {
    const hx_node *node = value->producer;
    hx_value *in[3] = {0};
    for (int i = 0; i < node->input_count; i++) in[i] = hx_mapped(b, node->in[i]);
    if (node->op != HX_OP_CONV) in[0] = reorder(b, node->in[0], order);
    for (int i = 1; node->op == HX_OP_CONV && i < node->input_count; i++) in[i] = hx_gather(b, in[i], order, 0);
    hx_build_for(b, node);
    return hx_emit(b, node->op, in, node->input_count, &node->attr);
}

static bool are_factors(const int *order, int count) {
    for (int i = 0; i < count; i++)
        if (order[i] < FACTOR) return false;
    return true;
}

/* Matches (height, factor, width, factor), with perhaps a third factor, the new channels, before or after them. */
static hx_value *shuffle_pixels(hx_builder *b, const hx_optimize_options *options, const hx_node *node,
                                const shuffle *s) {
    bool channels_first = s->order[0] != HEIGHT;
    const int *pixels = s->order + channels_first;
    if (s->factors.rank > 3 || s->count < 4 + channels_first || pixels[0] != HEIGHT || pixels[2] != WIDTH) return NULL;
    if (!can_reorder(options, s->image) || !hx_choose(options->choices, HX_CHOICE_PIXEL_SHUFFLE, true)) return NULL;
    int order[] = {pixels[1], pixels[3], channels_first ? s->order[0] : s->order[4]};
    hx_value *x = reorder(b, s->image, channel_order(b, s, order));
    hx_attr attr = {.blocks = {{s->factors.dims[order[0] - FACTOR], s->factors.dims[order[1] - FACTOR]}}};
    hx_build_for(b, node);
    return hx_move_axis(b, hx_emit(b, HX_OP_DEPTH_TO_SPACE, &x, 1, &attr), 3, channels_first ? 1 : 3);
}

/* Matches all the factors together, in another order, before or after (height, width). */
static hx_value *shuffle_channels(hx_builder *b, const hx_optimize_options *options, const shuffle *s) {
    bool channels_first = s->order[0] != HEIGHT, is_in_order = true;
    const int *factors = s->order + (channels_first ? 0 : 2),
              *pixels = s->order + (channels_first ? s->factors.rank : 0);
    if (!are_factors(factors, s->factors.rank) || pixels[0] != HEIGHT || !hx_can_pick_channels(s->image)) return NULL;
    for (int i = 0; i < s->factors.rank; i++) is_in_order &= factors[i] == FACTOR + i;
    if (is_in_order || !hx_choose(options->choices, HX_CHOICE_CHANNEL_SHUFFLE, true)) return NULL;
    return hx_move_axis(b, hx_gather(b, hx_mapped(b, s->image), channel_order(b, s, factors), 3), 3,
                        channels_first ? 1 : 3);
}

static bool rewrite_shuffle(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    (void)in;
    shuffle s;
    if (!hx_may_rewrite(user, node) || !find_shuffle(node, &s)) return false;
    hx_value *result = shuffle_pixels(b, user, node, &s);
    if (!result) result = shuffle_channels(b, user, &s);
    if (result) out[0] = hx_reshape(b, result, node->out[0]->type.shape);
    return result != NULL;
}

/* A slice of gathered channels gathers fewer. A 1 by 1 convolution of them reads the gather's operand instead. */
static bool absorb_gather(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const hx_node *gather = hx_may_rewrite(user, node) ? hx_made_by(in[0], HX_OP_GATHER) : NULL;
    if (!gather || !hx_picks_channels(gather) || !hx_may_rewrite(user, gather)) return false;
    hx_value *x = gather->in[0], *picked = gather->in[1];
    const hx_attr *attr = &node->attr;
    if (node->op == HX_OP_SLICE) {
        for (int axis = 0; axis < 3; axis++)
            x = hx_slice(b, x, axis, attr->slice.start[axis], attr->slice.length[axis], attr->slice.step[axis]);
        out[0] = hx_gather(b, x,
                           hx_slice(b, picked, 0, attr->slice.start[3], attr->slice.length[3], attr->slice.step[3]), 3);
    } else if (hx_is_pointwise_conv(node)) {
        void *data = NULL; /* a large hx_full would not fold */
        hx_value *zeros = hx_new_constant(b, (hx_type){HX_F32, HX_SHAPE(hx_dim(in[1], 0), 1, 1, hx_dim(x, 3))}, &data);
        if (data) memset(data, 0, hx_bytes(zeros));
        hx_value *weight = hx_emit(b, HX_OP_SCATTER, (hx_value *[]){zeros, picked, in[1]}, 3,
                                   &(hx_attr){.index = {3, .combine = HX_COMBINE_ADD}});
        out[0] = hx_emit(b, HX_OP_CONV, (hx_value *[]){x, weight, in[node->input_count - 1]}, node->input_count, attr);
    }
    return out[0] != NULL;
}

hx_status hx_optimize_shuffles(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    bool has_shuffle = false;
    for (size_t i = 0; i < (*graph)->node_count; i++) {
        const hx_node *node = (*graph)->nodes[i];
        has_shuffle |= find_shuffle(node, &(shuffle){0}) || (node->op == HX_OP_GATHER && hx_picks_channels(node));
    }
    if (!has_shuffle) return HX_OK;
    HX_TRY(hx_rewrite_with_options(graph, rewrite_shuffle, options, error));
    HX_TRY(hx_cancel_layouts(graph, error));
    return hx_rewrite_with_options(graph, absorb_gather, options, error);
}
