/* Splits a linear layer whose result is only cut into parts, as a fused projection is into queries, keys and values.
 * Each part gets a layer of its own, with a slice of the weight. That spares HTP the slices, and gives each part its
 * own encoding. */
#include "npu/lower/images.h"
#include "npu/optimize/rewrites.h"
#include "npu/optimize/rows.h"

typedef struct splitter {
    const hx_optimize_options *options;
    int64_t *read; /* by value id: how many elements its uses read in all, or INT64_MAX if a use is not a part */
} splitter;

/* The first axis of the value that, with the later ones, holds the layer's features. -1 if rows and features mix. */
static int first_feature_axis(const hx_value *value, const hx_node *layer) {
    for (int axis = hx_rank(value); axis-- > 0;)
        if (hx_shape_span(&value->type.shape, axis, hx_rank(value)) == hx_dim(layer->in[1], 0)) return axis;
    return -1;
}

/* If the node takes some features from every row of a linear layer's result, returns that layer. Otherwise NULL. */
static const hx_node *layer_cut_by(const hx_optimize_options *options, const hx_node *node) {
    if (node->op != HX_OP_SLICE || !hx_may_rewrite(options, node) || hx_count(node->out[0]) == 0) return NULL;
    const hx_value *whole = node->in[0];
    const hx_node *layer = hx_made_by(hx_before_reshape(whole), HX_OP_LINEAR);
    if (!layer || !hx_may_rewrite(options, layer)) return NULL;
    if (!hx_is_constant(layer->in[1]) || !hx_is_constant(layer->in[layer->input_count - 1])) return NULL;
    int first = first_feature_axis(whole, layer);
    for (int axis = 0; axis < first; axis++)
        if (node->attr.slice.length[axis] != hx_dim(whole, axis) || node->attr.slice.step[axis] != 1) return NULL;
    return first < 0 ? NULL : layer;
}

/* The rows of a weight or bias that give the slice's features. */
static hx_value *part_of(hx_builder *b, const hx_node *slice, int first, hx_value *weight) {
    const hx_value *whole = slice->in[0];
    hx_shape by_feature = {hx_rank(whole) - first + 1}, part = weight->type.shape;
    for (int axis = first; axis < hx_rank(whole); axis++) by_feature.dims[axis - first] = hx_dim(whole, axis);
    by_feature.dims[by_feature.rank - 1] = hx_count(weight) / hx_dim(weight, 0);
    weight = hx_reshape(b, weight, by_feature);
    for (int axis = first; axis < hx_rank(whole); axis++)
        weight = hx_slice(b, weight, axis - first, slice->attr.slice.start[axis], slice->attr.slice.length[axis],
                          slice->attr.slice.step[axis]);
    part.dims[0] = hx_shape_span(&slice->out[0]->type.shape, first, hx_rank(whole));
    return hx_reshape(b, weight, part);
}

static bool split_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const splitter *s = user;
    const hx_node *layer = layer_cut_by(s->options, node);
    if (!layer || s->read[layer->out[0]->id] > hx_count(layer->out[0])) return false;
    int first = first_feature_axis(in[0], layer);
    bool is_wide = hx_shape_span(&node->out[0]->type.shape, first, hx_rank(in[0])) >= HX_TILE_CHANNELS;
    if (!is_wide || !hx_choose(s->options->choices, HX_CHOICE_SPLIT_PROJECTIONS, true)) return false;
    hx_merge_sources(b, layer);
    hx_value *weight = part_of(b, node, first, hx_mapped(b, layer->in[1]));
    hx_value *bias = layer->input_count > 2 ? part_of(b, node, first, hx_mapped(b, layer->in[2])) : NULL;
    out[0] = hx_reshape(b, hx_linear(b, hx_mapped(b, layer->in[0]), weight, bias), node->out[0]->type.shape);
    return true;
}

static void count_reads(const hx_graph *graph, splitter *s, size_t *parts) {
    for (size_t i = graph->node_count; i-- > 0;) {
        const hx_node *node = graph->nodes[i];
        if (!node->output_count) continue;
        const hx_value *result = node->out[0];
        if (parts[result->id] < result->use_count) s->read[result->id] = INT64_MAX;
        bool passes_parts = node->op == HX_OP_RESHAPE && s->read[result->id] < INT64_MAX;
        if (!passes_parts && !layer_cut_by(s->options, node)) continue;
        s->read[node->in[0]->id] += passes_parts ? s->read[result->id] : hx_count(result);
        parts[node->in[0]->id]++;
    }
}

hx_status hx_split_projections(hx_graph **graph, const hx_optimize_options *options, hx_error *error) {
    hx_arena arena = {.host = hx_graph_host(*graph)};
    splitter s = {options, HX_NEW(&arena, int64_t, (*graph)->value_count)};
    size_t *parts = HX_NEW(&arena, size_t, (*graph)->value_count);
    if (s.read && parts) count_reads(*graph, &s, parts);
    hx_status status = s.read && parts
                           ? hx_rewrite_in_place(graph, &(hx_rewriter){.node = split_node, .user = &s}, error)
                           : hx_fail_memory(error);
    hx_arena_free(&arena);
    return status;
}
