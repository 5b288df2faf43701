#include "npu/partition/lengths.h"

#include <math.h>

#include "npu/legalize/caches.h"
#include "npu/lower/images.h"
#include "npu/partition/cut.h"

/* Each length is a quarter of the one before, rounded up to whole tiles. Under 256 positions, attention is too small a
 * part of a step to pay for another graph. */
enum { LENGTH_RATIO = 4, SHORTEST_DEFAULT = 256 };
/* The host computes the last position, if that takes at most this many steps. */
enum { MOST_HOST_STEPS = 8 };
/* A mask hides its columns if it leaves all of them together under e to this power of the weight. */
#define HIDDEN_EXPONENT (-7)

/* The node that computes the value, ignoring casts, if that is an `op`. */
static const hx_node *source_of(const hx_value *value, hx_op op) {
    while (hx_made_by(value, HX_OP_CAST)) value = value->producer->in[0];
    return hx_made_by(value, op);
}

static bool joins_columns(const hx_node *node) {
    return node && node->op == HX_OP_CONCAT && node->attr.axis == hx_rank(node->out[0]) - 1;
}

/* Matches softmax(concat(query @ old_keys.T, ...) + mask), and returns the product with the old keys. */
static const hx_node *old_scores(const hx_node *softmax) {
    if (softmax->op != HX_OP_SOFTMAX || softmax->attr.axis != hx_rank(softmax->out[0]) - 1) return NULL;
    const hx_node *sum = source_of(softmax->in[0], HX_OP_ADD);
    const hx_node *join = sum ? source_of(sum->in[0], HX_OP_CONCAT) : NULL;
    const hx_node *product = join && joins_columns(join) ? source_of(join->in[0], HX_OP_MATMUL) : NULL;
    return product && product->attr.matmul.transpose_b ? product : NULL;
}

static int64_t cache_length(const hx_node *softmax) { return hx_dim(old_scores(softmax)->out[0], -1); }

/* Walks back over the ops that leave each element in its column. */
static const hx_value *before_views(const hx_value *value) {
    for (const hx_node *node; (node = value->producer); value = node->in[0]) {
        bool is_view = node->op == HX_OP_CAST || node->op == HX_OP_RESHAPE || node->op == HX_OP_EXPAND;
        if (!is_view || hx_dim(node->in[0], -1) != hx_dim(value, -1)) break;
    }
    return value;
}

/* A causal test that has to pass for any of the first `length` flags to be true, or NULL. */
static const hx_node *necessary_test(const hx_value *flags, int64_t length, int steps_left) {
    const hx_node *node = before_views(flags)->producer, *test = hx_causal_test(flags);
    if (test) return hx_dim(test->out[0], -1) == length ? test : NULL;
    if (!node || steps_left == 0 || hx_is_float_or_quantized(node->out[0])) return NULL;
    bool is_and = node->op == HX_OP_MIN && node->out[0]->type.dtype == HX_BOOL;
    if (is_and || joins_columns(node)) test = necessary_test(node->in[0], length, steps_left - 1);
    return !test && is_and ? necessary_test(node->in[1], length, steps_left - 1) : test;
}

static bool is_hiding(const hx_value *number, int64_t length) {
    float real = 0;
    if (!hx_is_constant(number) || hx_count(number) != 1) return false;
    if (number->type.quant)
        hx_dequantize_data(&number->type, number->data, &real);
    else
        real = (float)hx_load_real(number->type.dtype, number->data, 0);
    return real <= HIDDEN_EXPONENT - log((double)length);
}

static bool is_cheap_on_host(const hx_value *value, int steps_left) {
    const hx_node *node = value->producer;
    if (hx_is_float_or_quantized(value)) return false;
    if (!node) return true;
    bool is_cheap = steps_left > 0 && node->output_count == 1 && node->input_count <= 2 && !node->opaque;
    for (int i = 0; is_cheap && i < node->input_count; i++) is_cheap = is_cheap_on_host(node->in[i], steps_left - 1);
    return is_cheap;
}

const hx_value *hx_last_positions(const hx_node *node) {
    if (!old_scores(node)) return NULL;
    const hx_node *select = hx_made_by(before_views(source_of(node->in[0], HX_OP_ADD)->in[1]), HX_OP_WHERE);
    if (!select || !is_hiding(select->in[2], cache_length(node))) return NULL;
    const hx_node *test = necessary_test(select->in[0], cache_length(node), MOST_HOST_STEPS);
    return test && is_cheap_on_host(test->in[1], MOST_HOST_STEPS) ? test->in[1] : NULL;
}

size_t hx_plan_short_lengths(hx_node_run run, int wanted, int64_t lengths[HX_MOST_SHORT_GRAPHS]) {
    int64_t length = 0;
    for (size_t i = 0; i < run.count; i++) {
        if (!old_scores(run.nodes[i])) continue;
        if (!hx_last_positions(run.nodes[i])) return 0;
        length = HX_MAX(length, cache_length(run.nodes[i]));
    }
    size_t count = 0, most = wanted ? HX_MIN((size_t)wanted - 1, HX_MOST_SHORT_GRAPHS) : HX_MOST_SHORT_GRAPHS;
    while (count < most && length > HX_TILE_CHANNELS) {
        length = (int64_t)hx_round_up((size_t)length / LENGTH_RATIO, HX_TILE_CHANNELS);
        if (!wanted && length < SHORTEST_DEFAULT) break;
        lengths[count++] = length;
    }
    return count;
}

hx_node_run hx_first_attention(hx_node_run run) {
    size_t softmax = 0;
    while (!old_scores(run.nodes[softmax])) softmax++;
    size_t first = softmax, end = softmax;
    while (first > 0 && run.nodes[first] != old_scores(run.nodes[softmax])) first--;
    while (end < run.count && !hx_weight_of(run.nodes[end])) end++;
    return hx_subrun(run, first, end);
}

typedef struct shortening {
    int64_t length;
    bool *is_old_scores; /* by node id */
} shortening;

/* How many columns an operand has lost. They are those from `length` on, and before the new rows' columns. */
static int64_t lost_columns(const hx_node *node, hx_value *const *in, int operand) {
    return hx_dim(node->in[operand], -1) - hx_dim(in[operand], -1);
}

static hx_value *drop_columns(hx_builder *b, hx_value *x, int64_t first, int64_t count) {
    int64_t end = first + count;
    hx_value *parts[] = {hx_slice(b, x, -1, 0, first, 1), hx_slice(b, x, -1, end, hx_dim(x, -1) - end, 1)};
    return hx_concat(b, parts, 2, -1);
}

/* Takes the old cache's columns of the weights, or the new rows'. */
static hx_value *slice_weights(hx_builder *b, const hx_node *node, hx_value *weights, int64_t length, int64_t lost) {
    int last = hx_rank(weights) - 1;
    hx_attr attr = node->attr;
    if (attr.slice.step[last] == 1 && attr.slice.start[last] >= length + lost)
        attr.slice.start[last] -= lost;
    else if (attr.slice.step[last] == 1 && attr.slice.start[last] == 0 && attr.slice.length[last] >= length + lost)
        attr.slice.length[last] -= lost;
    else
        return hx_builder_fail(b, HX_UNSUPPORTED, "a slice splits the cache's positions");
    return hx_emit(b, HX_OP_SLICE, &weights, 1, &attr);
}

static bool shorten_node(hx_builder *b, const hx_node *node, hx_value *const *in, hx_value **out, void *user) {
    const shortening *s = user;
    int64_t lost = 0;
    for (int i = 0; i < node->input_count; i++) lost += lost_columns(node, in, i);
    bool is_old_scores = s->is_old_scores[node->id];
    if (!lost && !is_old_scores) return false;
    bool follows_first = lost == lost_columns(node, in, 0);
    bool mixes_values = node->op == HX_OP_MATMUL && !node->attr.matmul.transpose_a && !node->attr.matmul.transpose_b &&
                        hx_dim(in[0], -1) == s->length;
    if (follows_first && (is_old_scores ? !lost : mixes_values))
        hx_emit_like(b, node, (hx_value *[]){in[0], hx_slice(b, in[1], -2, 0, s->length, 1)}, out);
    else if (follows_first && node->op == HX_OP_ADD && hx_dim(in[1], -1) == hx_dim(node->in[0], -1))
        hx_emit_like(b, node, (hx_value *[]){in[0], drop_columns(b, in[1], s->length, lost)}, out);
    else if (follows_first && (node->op == HX_OP_CAST || node->op == HX_OP_SOFTMAX || joins_columns(node)))
        hx_emit_like(b, node, in, out);
    else if (node->op == HX_OP_SLICE)
        out[0] = slice_weights(b, node, in[0], s->length, lost);
    else
        out[0] = hx_builder_fail(b, HX_UNSUPPORTED, "%s reads the attention scores", hx_op_name(node->op));
    return true;
}

static hx_value *refuse_short_output(hx_builder *b, const hx_value *old, hx_value *mapped, void *user) {
    (void)user;
    if (hx_shape_equal(&old->type.shape, &mapped->type.shape)) return mapped;
    return hx_builder_fail(b, HX_UNSUPPORTED, "the attention scores leave the partition");
}

hx_status hx_shorten_attention(hx_graph **body, int64_t length, hx_error *error) {
    const hx_host *host = hx_graph_host(*body);
    shortening s = {length, hx_alloc_zeroed(host, (*body)->node_count, sizeof *s.is_old_scores)};
    if (!s.is_old_scores) return hx_fail_memory(error);
    for (size_t i = 0; i < (*body)->node_count; i++) {
        const hx_node *node = (*body)->nodes[i];
        if (old_scores(node) && cache_length(node) > length) s.is_old_scores[old_scores(node)->id] = true;
    }
    hx_rewriter rewriter = {shorten_node, .leave = refuse_short_output, .user = &s};
    hx_status status = hx_rewrite_in_place(body, &rewriter, error);
    hx_free(host, s.is_old_scores);
    return status;
}
