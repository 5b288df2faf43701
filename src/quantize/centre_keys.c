/* Subtracts the mean key from attention's keys. That lowers all the scores of a query by the same amount, which a
 * softmax ignores, and it often narrows the keys and the scores severalfold. The layer that makes the keys does it in
 * its bias, so it costs nothing. */
#include "quantize/forms.h"

/* An axis, as the distance between its elements and their number. It means the same after a reshape. */
typedef struct flat_axis {
    int64_t stride, length;
} flat_axis;

/* A value may be shifted along an axis if adding any tensor that is constant along that axis changes no output. */
typedef struct freedom {
    flat_axis axis;
    size_t uses; /* how many of the value's uses allow that */
} freedom;

typedef struct centring {
    const hx_quantizer *q;
    freedom *freedoms;     /* by value id */
    const float **offsets; /* by node id: what to add to a layer's result */
    bool *is_shifted;      /* by value id */
} centring;

static flat_axis flatten(const hx_value *value, int axis) {
    return (flat_axis){hx_shape_span(&value->type.shape, axis + 1, hx_rank(value)), hx_dim(value, axis)};
}

static bool is_same(flat_axis a, flat_axis b) { return a.stride == b.stride && a.length == b.length; }

/* The value's axis that is `flat`, or -1. */
static int find_axis(const hx_value *value, flat_axis flat) {
    for (int axis = 0; axis < hx_rank(value); axis++)
        if (is_same(flatten(value, axis), flat)) return axis;
    return -1;
}

static bool is_free(const centring *c, const hx_value *value) {
    return value->use_count && c->freedoms[value->id].uses == value->use_count;
}

static void allow(centring *c, const hx_value *value, flat_axis axis) {
    freedom *f = &c->freedoms[value->id];
    if (f->uses && !is_same(f->axis, axis)) return;
    *f = (freedom){axis, f->uses + 1};
}

/* Passes the freedom of a node's result on to the operand that the keys or the scores come from. */
static void pass_back(centring *c, const hx_node *node) {
    const hx_value *result = node->out[0], *x = node->in[0];
    flat_axis flat = c->freedoms[result->id].axis;
    int axis = find_axis(result, flat);
    bool keeps_shape = hx_shape_equal(&x->type.shape, &result->type.shape);
    if (node->op == HX_OP_RESHAPE || (node->op == HX_OP_ADD && keeps_shape)) allow(c, x, flat);
    if (node->op == HX_OP_MUL && keeps_shape && hx_count(node->in[1]) == 1) allow(c, x, flat);
    if (axis < 0) return;
    if (node->op == HX_OP_PERMUTE) allow(c, x, flatten(x, node->attr.permute.axes[axis]));
    if (node->op == HX_OP_SLICE) allow(c, x, flatten(x, axis));
    if (node->op == HX_OP_MATMUL && axis == hx_rank(result) - 1)
        allow(c, node->in[1], flatten(node->in[1], hx_rank(node->in[1]) - 1 - node->attr.matmul.transpose_b));
}

static bool makes_keys(const centring *c, const hx_node *node) {
    if (node->op != HX_OP_LINEAR || !c->q->nodes[node->id].stored || !is_free(c, node->out[0])) return false;
    return c->freedoms[node->out[0]->id].axis.stride % hx_channel_count(node->out[0]) == 0;
}

static bool narrows(const hx_value_notes *keys) {
    const hx_channel_statistics *channels = &keys->channels;
    hx_range centred = HX_EMPTY_RANGE;
    for (int64_t k = 0; k < channels->count; k++) {
        float mean = (float)(channels->sum[k] / channels->rows);
        centred = hx_range_union(centred, (hx_range){channels->lowest[k] - mean, channels->highest[k] - mean});
    }
    return channels->count && hx_range_span(centred) < hx_range_span(keys->seen);
}

/* Sets the layer's offsets, if centring narrows its keys. False when out of memory. */
static bool choose_offsets(const centring *c, hx_table *choices, const hx_node *layer) {
    const hx_value_notes *keys = hx_notes(c->q, layer->out[0]);
    int64_t count = hx_channel_count(layer->out[0]);
    uint64_t key = hx_hash(&count, sizeof count, ~c->q->nodes[layer->id].stored->hash);
    c->offsets[layer->id] = hx_table_get(choices, key);
    if (!narrows(keys)) return true;
    float *offsets = HX_NEW(choices->arena, float, (size_t)count);
    for (int64_t k = 0; offsets && k < count; k++) offsets[k] = (float)(-keys->channels.sum[k] / keys->channels.rows);
    c->offsets[layer->id] = offsets;
    return offsets && hx_table_put(choices, key, offsets);
}

/* Shifted values no longer equal PyTorch's tensors, so they lose their origins. */
static bool rewrite_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const centring *c = user;
    bool is_shifted = c->offsets[node->id] != NULL;
    for (int i = 0; i < node->input_count && node->op != HX_OP_SOFTMAX; i++)
        is_shifted |= c->is_shifted[node->in[i]->id];
    if (!is_shifted) return false;
    c->is_shifted[node->out[0]->id] = true;
    if (c->offsets[node->id]) {
        hx_type type = {HX_F32, HX_SHAPE(hx_channel_count(node->out[0]))};
        hx_value *offsets = hx_add_constant(b, NULL, type, c->offsets[node->id], NULL);
        out[0] = hx_linear(b, in[0], in[1], node->input_count > 2 ? hx_add(b, in[2], offsets) : offsets);
    } else {
        hx_emit_like(b, node, in, out);
    }
    return true;
}

hx_status hx_centre_keys(const hx_quantizer *q, hx_table *choices, hx_graph **out_graph, hx_error *error) {
    *out_graph = NULL;
    const hx_graph *graph = q->graph;
    centring c = {q, HX_NEW(choices->arena, freedom, graph->value_count),
                  HX_NEW(choices->arena, const float *, graph->node_count),
                  HX_NEW(choices->arena, bool, graph->value_count)};
    if (!c.freedoms || !c.offsets || !c.is_shifted) return hx_fail_memory(error);
    bool centres_any = false;
    for (size_t i = graph->node_count; i-- > 0;) {
        const hx_node *node = graph->nodes[i];
        if (node->opaque) continue;
        if (node->op == HX_OP_SOFTMAX) allow(&c, node->in[0], flatten(node->in[0], node->attr.axis));
        if (is_free(&c, node->out[0])) pass_back(&c, node);
        if (!makes_keys(&c, node)) continue;
        if (!choose_offsets(&c, choices, node)) return hx_fail_memory(error);
        centres_any |= c.offsets[i] != NULL;
    }
    hx_rewriter rewriter = {.node = rewrite_node, .user = &c, .own_origins = true};
    return centres_any ? hx_rewrite(graph, &rewriter, out_graph, error) : HX_OK;
}
