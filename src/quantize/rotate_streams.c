/* Rotates the channels of residual streams, as QuaRot and SliceGPT do, so that no channel is an outlier.
 *
 * A stream is a set of tensors that are linked by sums and data movement, and that only norms read otherwise. Without
 * its scale and bias, an RMS norm commutes with any rotation, and a layer norm with one that keeps a mean of zero. So
 * the layers and constants that feed a stream are rotated, and the layers that read its norms absorb the norm's scale
 * and bias and the inverse rotation. Any other way in or out takes a new linear layer. A model that adds a norm's
 * result to the next stream, as BERT does, gets one for each norm.
 *
 * A layer norm is not turned into an RMS norm, although that would allow any rotation. HTP's 8-bit sums and norms are
 * off by up to a third of a step on average, in all channels alike. A layer norm and centred weights ignore that.
 *
 * A few tokens are often far larger than the rest, and point the same way. The rotation turns that direction into
 * numbers of equal size, so that those tokens widen the range as little as they can. */
#include <string.h>

#include "ir/constant.h"
#include "quantize/forms.h"
#include "quantize/rotation.h"
#include "quantize/sets.h"
#include "quantize/tables.h"

/* Fewer channels than this have little to spread an outlier over. */
#define FEWEST_CHANNELS 16

typedef struct stream {
    const hx_node *first_norm;
    bool has_sum, mixes_norms;
    float *largest_rows; /* the sum of the largest row that each norm read */
    const hx_rotation *rotation;
} stream;

/* A "normed" value is the result of a stream's norm, or that result after data movement. In the new graph it is
 * rotated, and lacks the norm's scale and bias. */
typedef struct rotator {
    const hx_quantizer *q;
    hx_builder *b;
    /* These are indexed by value id. */
    size_t *parents;
    stream *streams; /* valid at the root of each set */
    bool *in_stream, *is_tied;
    const hx_node **norm_of; /* set for a normed value */
    hx_value **restorations; /* a normed value as it was, once a reader has needed that */
} rotator;

/* A layer's weight and bias in the new graph, which are still being filled in. */
typedef struct layer {
    hx_value *weight, *bias;
    float *weights, *biases;
    int64_t rows, columns;
} layer;

static bool is_plain_norm(const hx_node *node) {
    if ((node->op != HX_OP_LAYER_NORM && node->op != HX_OP_RMS_NORM) || node->constraint.kind) return false;
    return hx_is_float32(node->in[0]) && hx_count(node->in[0]) && hx_channel_count(node->in[0]) >= FEWEST_CHANNELS &&
           hx_is_constant(node->in[1]) && hx_is_constant(node->in[node->input_count - 1]);
}

static bool has_channels(const hx_node *node, int operand) {
    return hx_is_float32(node->in[operand]) && hx_channel_count(node->in[operand]) == hx_channel_count(node->out[0]);
}

/* Whether each row of the result is a row of an operand, or the mean of some. */
static bool moves_rows(const hx_node *node) {
    if (node->constraint.kind || node->opaque || !has_channels(node, 0)) return false;
    int last = hx_rank(node->in[0]) - 1;
    switch (node->op) {
    case HX_OP_RESHAPE:
    case HX_OP_EXPAND: return true;
    case HX_OP_PERMUTE: return node->attr.permute.axes[last] == last;
    case HX_OP_SLICE: return node->attr.slice.step[last] == 1;
    case HX_OP_CONCAT: return node->attr.axis != last;
    case HX_OP_GATHER: return node->attr.index.axis != last;
    case HX_OP_MEAN: return !(node->attr.reduce.axes >> last & 1);
    default: return false;
    }
}

/* Whether rotating the operands that have channels rotates the result. */
static bool commutes(const rotator *r, const hx_node *node) {
    if (node->constraint.kind) return false;
    switch (node->op) {
    case HX_OP_ADD:
    case HX_OP_SUB: return has_channels(node, 0) && has_channels(node, 1);
    case HX_OP_MUL: return has_channels(node, 0) != has_channels(node, 1);
    default: return moves_rows(node) && !r->is_tied[node->in[0]->id];
    }
}

static bool absorbs(const rotator *r, const hx_node *node) {
    if (!r->q->nodes[node->id].stored || node->constraint.kind || r->is_tied[node->in[1]->id]) return false;
    return node->op == HX_OP_LINEAR || (node->op == HX_OP_CONV && node->attr.window.groups == 1);
}

/* An embedding table that is also a layer's weight is left as it is, so that it is still stored once. */
static void find_tied_tables(rotator *r) {
    for (size_t i = 0; i < r->q->graph->node_count; i++) {
        const hx_node *node = r->q->graph->nodes[i];
        const hx_node *head =
            node->op == HX_OP_GATHER && hx_is_constant(node->in[0]) ? hx_tied_head(r->q, node->in[0]) : NULL;
        if (head) r->is_tied[node->in[0]->id] = r->is_tied[head->in[1]->id] = true;
    }
}

static stream *stream_of(const rotator *r, const hx_value *value) {
    return &r->streams[hx_find_root(r->parents, value->id)];
}

/* The rotation of a value in a stream, or NULL. */
static const hx_rotation *rotation_of(const rotator *r, const hx_value *value) {
    return r->in_stream[value->id] ? stream_of(r, value)->rotation : NULL;
}

/* Sets `norm_of`, for the norms of rotated streams or for all that could be. */
static void find_normed(rotator *r, bool only_rotated) {
    for (size_t i = 0; i < r->q->graph->node_count; i++) {
        const hx_node *node = r->q->graph->nodes[i], *norm = NULL;
        if (node->opaque) continue;
        if (is_plain_norm(node) && (!only_rotated || rotation_of(r, node->in[0]))) norm = node;
        if (moves_rows(node)) norm = r->norm_of[node->in[0]->id];
        for (int j = 1; j < node->input_count && node->op == HX_OP_CONCAT; j++)
            if (r->norm_of[node->in[j]->id] != norm) norm = NULL;
        r->norm_of[node->out[0]->id] = norm;
    }
}

/* A value is in a stream if it can be made rotated, and all its readers can take it so. `takers` counts those. */
static void link_streams(rotator *r, size_t *takers) {
    const hx_graph *graph = r->q->graph;
    for (size_t i = graph->node_count; i-- > 0;) {
        const hx_node *node = graph->nodes[i];
        if (is_plain_norm(node)) takers[node->in[0]->id]++;
        if (node->opaque) continue;
        const hx_value *result = node->out[0];
        if (!takers[result->id] || takers[result->id] < result->use_count || r->norm_of[result->id]) continue;
        r->in_stream[result->id] = commutes(r, node) || absorbs(r, node);
        for (int j = 0; j < node->input_count && commutes(r, node); j++)
            takers[node->in[j]->id] += has_channels(node, j);
    }
    for (size_t i = 0; i < graph->value_count; i++) r->parents[i] = i;
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_node *node = graph->nodes[i];
        if (node->opaque || !r->in_stream[node->out[0]->id] || !commutes(r, node)) continue;
        for (int j = 0; j < node->input_count; j++)
            if (r->in_stream[node->in[j]->id]) hx_join_sets(r->parents, node->in[j]->id, node->out[0]->id);
    }
}

static bool describe_streams(rotator *r, hx_arena *arena) {
    for (size_t i = 0; i < r->q->graph->node_count; i++) {
        const hx_node *node = r->q->graph->nodes[i];
        if (node->op == HX_OP_ADD) stream_of(r, node->out[0])->has_sum = true;
        if (!is_plain_norm(node) || !r->in_stream[node->in[0]->id]) continue;
        stream *s = stream_of(r, node->in[0]);
        int64_t channels = hx_channel_count(node->in[0]);
        if (!s->first_norm) s->first_norm = node;
        if (!s->largest_rows) s->largest_rows = HX_NEW(arena, float, (size_t)channels);
        if (!s->largest_rows) return false;
        s->mixes_norms |= node->op != s->first_norm->op;
        const float *row = hx_notes(r->q, node->in[0])->rows.largest;
        for (int64_t c = 0; row && c < channels; c++) s->largest_rows[c] += row[c];
    }
    return true;
}

/* Each stream gets signs of its own. With the same signs, the layer that joins two streams would be nearly diagonal,
 * and 8 bits would lose its other weights. False when out of memory. */
static bool choose_rotation(stream *s, hx_table *choices) {
    const hx_node *norm = s->first_norm;
    uint64_t key =
        hx_hash(norm->in[1]->data, hx_bytes(norm->in[1]), hx_hash_text(hx_node_source(norm)->module) + norm->op);
    hx_rotation *rotation = hx_table_get(choices, key);
    if (!rotation)
        rotation = hx_rotation_create(choices->arena, hx_channel_count(norm->in[0]), norm->op == HX_OP_LAYER_NORM, key,
                                      s->largest_rows);
    s->rotation = rotation;
    return rotation && hx_table_put(choices, key, rotation);
}

/* A copy of the node's weight and bias or, if `node` is NULL, the identity on `channels`. `weights` is NULL if the
 * builder has failed. */
static layer start_layer(hx_builder *b, const hx_node *node, int64_t channels) {
    hx_shape shape = node ? node->in[1]->type.shape : HX_SHAPE(channels, channels);
    layer l = {.rows = shape.dims[0], .columns = hx_shape_count(&shape) / shape.dims[0]};
    l.bias = hx_new_constant(b, (hx_type){HX_F32, HX_SHAPE(l.rows)}, (void **)&l.biases);
    l.weight = hx_new_constant(b, (hx_type){HX_F32, shape}, (void **)&l.weights);
    if (!l.weights) return l;
    memset(l.biases, 0, hx_bytes(l.bias));
    if (node) {
        hx_read_reals(node->in[1], 0, (size_t)hx_count(l.weight), l.weights);
        if (node->input_count > 2) hx_read_reals(node->in[2], 0, (size_t)l.rows, l.biases);
    } else {
        memset(l.weights, 0, hx_bytes(l.weight));
        for (int64_t i = 0; i < channels; i++) l.weights[i * channels + i] = 1;
    }
    return l;
}

static void absorb_norm(const rotator *r, const layer *l, const hx_node *norm) {
    const float *scales = norm->in[1]->data, *offsets = norm->input_count > 2 ? norm->in[2]->data : NULL;
    for (int64_t row = 0; row < l->rows; row++) {
        float *weights = l->weights + row * l->columns, offset = 0;
        if (offsets) {
#pragma omp simd reduction(+ : offset)
            for (int64_t c = 0; c < l->columns; c++) offset += weights[c] * offsets[c];
        }
        l->biases[row] += offset;
#pragma omp simd
        for (int64_t c = 0; c < l->columns; c++) weights[c] *= scales[c];
    }
    hx_rotate_rows(rotation_of(r, norm->in[0]), l->weights, l->rows);
}

/* Applies the node's layer, or the identity, to an old value that may be normed. `to` rotates the result, if set. */
static hx_value *apply_layer(const rotator *r, const hx_node *node, const hx_value *old, hx_value *x,
                             const hx_rotation *to) {
    layer l = start_layer(r->b, node, hx_channel_count(old));
    if (!l.weights) return &r->b->poison;
    const hx_node *norm = !node || node->op == HX_OP_LINEAR ? r->norm_of[old->id] : NULL;
    if (norm) absorb_norm(r, &l, norm);
    if (to) {
        hx_rotate_columns(to, l.weights, l.columns);
        hx_rotate_rows(to, l.biases, 1);
    }
    hx_value *in[] = {x, l.weight, l.bias};
    return node ? hx_emit(r->b, node->op, in, 3, &node->attr) : hx_linear(r->b, x, l.weight, l.bias);
}

/* An old value that is not in a rotated stream, as it was. The layer that restores a normed one belongs to its norm. */
static hx_value *restored(const rotator *r, const hx_value *old) {
    if (!r->norm_of[old->id]) return hx_mapped(r->b, old);
    hx_value **known = &r->restorations[old->id];
    if (*known) return *known;
    hx_build_for(r->b, r->norm_of[old->id]);
    *known = apply_layer(r, NULL, old, hx_mapped(r->b, old), NULL);
    hx_inherit_origins(r->b, *known, old->origins, NULL);
    return *known;
}

static hx_value *rotated(const rotator *r, const hx_value *old, const hx_rotation *to) {
    if (r->in_stream[old->id]) return hx_mapped(r->b, old);
    if (!hx_is_constant(old)) return apply_layer(r, NULL, old, hx_mapped(r->b, old), to);
    float *numbers = NULL;
    hx_value *constant = hx_new_constant(r->b, old->type, (void **)&numbers);
    if (!numbers) return constant;
    hx_read_reals(old, 0, (size_t)hx_count(old), numbers);
    hx_rotate_rows(to, numbers, hx_count(old) / to->size);
    return constant;
}

static hx_value *bare_norm(hx_builder *b, const hx_node *norm, hx_value *x) {
    hx_shape shape = norm->in[1]->type.shape;
    hx_value *in[] = {x, hx_full(b, HX_F32, shape, 1), hx_full(b, HX_F32, shape, 0)};
    return hx_emit(b, norm->op, in, norm->input_count, &norm->attr);
}

static bool rewrite_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    rotator *r = user;
    r->b = b;
    hx_value **operands = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count + 1, sizeof *operands);
    if (!operands || node->input_count == 0) return false;
    const hx_rotation *to = node->opaque ? NULL : rotation_of(r, node->out[0]);
    const hx_node *norm = node->opaque ? NULL : r->norm_of[node->out[0]->id];
    bool reads_normed = node->op == HX_OP_LINEAR && absorbs(r, node) && r->norm_of[node->in[0]->id];
    if (norm == node) {
        out[0] = bare_norm(b, node, in[0]);
    } else if (reads_normed) {
        out[0] = apply_layer(r, node, node->in[0], in[0], to);
    } else {
        for (int i = 0; i < node->input_count; i++) {
            bool is_rotated = to && !hx_is_layer(node) && has_channels(node, i);
            operands[i] = norm ? in[i] : is_rotated ? rotated(r, node->in[i], to) : restored(r, node->in[i]);
            hx_build_for(b, node);
        }
        if (to && hx_is_layer(node))
            out[0] = apply_layer(r, node, node->in[0], operands[0], to);
        else
            hx_emit_like(b, node, operands, out);
    }
    for (int i = 0; i < node->output_count && !to && !norm && hx_builder_ok(b); i++)
        hx_inherit_origins(b, out[i], node->out[i]->origins, NULL);
    return true;
}

static hx_value *leave(hx_builder *b, const hx_value *old, hx_value *mapped, void *user) {
    (void)mapped;
    rotator *r = user;
    r->b = b;
    return restored(r, old);
}

static hx_status rotate_streams(rotator *r, hx_arena *arena, hx_table *choices, hx_graph **out_graph, hx_error *error) {
    size_t count = r->q->graph->value_count, *takers = HX_NEW(arena, size_t, count);
    r->parents = HX_NEW(arena, size_t, count);
    r->streams = HX_NEW(arena, stream, count);
    r->in_stream = HX_NEW(arena, bool, count);
    r->is_tied = HX_NEW(arena, bool, count);
    r->norm_of = HX_NEW(arena, const hx_node *, count);
    r->restorations = HX_NEW(arena, hx_value *, count);
    if (!takers || !r->parents || !r->streams || !r->in_stream || !r->is_tied || !r->norm_of || !r->restorations)
        return hx_fail_memory(error);
    find_tied_tables(r);
    find_normed(r, false);
    link_streams(r, takers);
    if (!describe_streams(r, arena)) return hx_fail_memory(error);
    bool rotates = false;
    for (stream *s = r->streams; s < r->streams + count; s++) {
        if (!s->first_norm || !s->has_sum || s->mixes_norms) continue;
        if (!choose_rotation(s, choices)) return hx_fail_memory(error);
        rotates = true;
    }
    if (!rotates) return HX_OK;
    find_normed(r, true);
    hx_rewriter rewriter = {.node = rewrite_node, .leave = leave, .user = r, .own_origins = true};
    return hx_rewrite(r->q->graph, &rewriter, out_graph, error);
}

hx_status hx_rotate_streams(const hx_quantizer *q, hx_table *choices, hx_graph **out_graph, hx_error *error) {
    *out_graph = NULL;
    hx_arena arena = {.host = q->arena.host};
    hx_status status = rotate_streams(&(rotator){q}, &arena, choices, out_graph, error);
    hx_arena_free(&arena);
    return status;
}
