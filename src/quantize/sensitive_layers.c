/* Keeps the weights of a language model's most sensitive layers at 8 bits, when the rest have 4.
 *
 * The head always gets 8 bits. So does a small share of the other weights, in order of the KL divergence that each
 * byte removes: attention's values, then its keys, then the layers at the two ends of the model. In SmolLM2-135M the
 * values are 3% of the weights, and cause a third of the divergence. The layers are found by their place in the graph,
 * since measuring each would take a run of the model for every layer. */
#include "quantize/quantizer.h"

/* With this share at 8 bits, the layers still cost under 0.6 bytes for each weight, scales included. */
#define WIDE_SHARE 0.1

/* What a tensor becomes, with no layer or product in between. */
enum use { LOGITS = 1, VALUES = 2, KEYS = 4, LAYER_INPUT = 8 };

typedef struct survey {
    const hx_quantizer *q;
    uint8_t *uses;          /* by value id */
    bool *is_probabilities; /* by value id: a softmax's result, or made from it with no product in between */
    double room;            /* how many more weights may get 8 bits */
} survey;

static bool multiplies(const hx_node *node) { return hx_node_macs(node) > 0; }

static void find_probabilities(survey *s) {
    for (size_t i = 0; i < s->q->graph->node_count; i++) {
        const hx_node *node = s->q->graph->nodes[i];
        if (multiplies(node) || node->output_count != 1) continue;
        bool *is_probabilities = &s->is_probabilities[node->out[0]->id];
        *is_probabilities = node->op == HX_OP_SOFTMAX;
        for (int j = 0; j < node->input_count; j++) *is_probabilities |= s->is_probabilities[node->in[j]->id];
    }
}

static int use_of_operand(const survey *s, const hx_node *node, int operand) {
    if (s->q->nodes[node->id].stored) return operand == 0 ? LAYER_INPUT : 0;
    if (node->op == HX_OP_ATTENTION) return operand == 1 ? KEYS : operand == 2 ? VALUES : 0;
    if (node->op == HX_OP_MATMUL) {
        if (s->is_probabilities[node->in[operand]->id]) return 0;
        return s->is_probabilities[node->in[1 - operand]->id] ? VALUES : operand == 1 ? KEYS : 0;
    }
    if (multiplies(node) || node->output_count == 0) return 0;
    return s->uses[node->out[0]->id] & (hx_op_is_norm(node->op) ? ~LOGITS : ~0);
}

static void find_uses(survey *s) {
    const hx_graph *graph = s->q->graph;
    for (size_t i = 0; i < graph->output_count; i++) s->uses[graph->outputs[i]->id] = LOGITS;
    for (size_t i = graph->node_count; i-- > 0;)
        for (int j = 0; j < graph->nodes[i]->input_count; j++)
            s->uses[graph->nodes[i]->in[j]->id] |= use_of_operand(s, graph->nodes[i], j);
}

/* Whether the graph looks tokens up in a table, and ends in layers that score every row of its largest table. */
static bool is_language_model(const survey *s) {
    int64_t table_size = 0, vocabulary = 0, scores = 0;
    for (size_t i = 0; i < s->q->graph->node_count; i++) {
        const hx_node *node = s->q->graph->nodes[i];
        /* A table of rotary angles may be larger than a small vocabulary's, but its rows go to no layer. */
        bool looks_up =
            node->op == HX_OP_GATHER && hx_is_constant(node->in[0]) && s->uses[node->out[0]->id] & LAYER_INPUT;
        if (looks_up && hx_count(node->in[0]) > table_size) {
            table_size = hx_count(node->in[0]);
            vocabulary = hx_dim(node->in[0], 0);
        }
        if (s->q->nodes[i].stored && s->uses[node->out[0]->id] & LOGITS) scores += hx_dim(node->in[1], 0);
    }
    return vocabulary > 0 && scores >= vocabulary;
}

/* Whether the node is a layer that would get 4 bits by default. */
static bool is_candidate(const survey *s, const hx_node *node) {
    const hx_node_notes *notes = &s->q->nodes[node->id];
    return notes->stored && !notes->stored->is_wide && !notes->is_pinned && s->q->plan[node->id] == HX_PRECISION_W4A16;
}

/* The number of weights in the candidates with this use, or in all candidates if `use` is 0. */
static double count_weights(const survey *s, int use) {
    double count = 0;
    for (size_t i = 0; i < s->q->graph->node_count; i++) {
        const hx_node *node = s->q->graph->nodes[i];
        if (is_candidate(s, node) && (!use || s->uses[node->out[0]->id] & use)) count += (double)hx_count(node->in[1]);
    }
    return count;
}

static bool take_room(survey *s, double weights) {
    if (weights > s->room) return false;
    s->room -= weights;
    return true;
}

static void widen_by_use(const survey *s, int use) {
    for (size_t i = 0; i < s->q->graph->node_count; i++) {
        const hx_node *node = s->q->graph->nodes[i];
        if (is_candidate(s, node) && s->uses[node->out[0]->id] & use) s->q->nodes[i].stored->is_wide = true;
    }
}

static bool widen_layer(survey *s, const hx_node *node) {
    return s->q->nodes[node->id].stored->is_wide = take_room(s, (double)hx_count(node->in[1]));
}

/* Widens the last layer and the first of the same shape, then the last but one, and so on until the room runs out. */
static void widen_ends(survey *s) {
    const hx_graph *graph = s->q->graph;
    for (size_t last = graph->node_count; last-- > 0;) {
        if (!is_candidate(s, graph->nodes[last])) continue;
        if (!widen_layer(s, graph->nodes[last])) return;
        for (size_t first = 0; first < last; first++) {
            const hx_node *node = graph->nodes[first];
            if (!is_candidate(s, node)) continue;
            if (!hx_shape_equal(&node->in[1]->type.shape, &graph->nodes[last]->in[1]->type.shape)) continue;
            widen_layer(s, node);
            break;
        }
    }
}

hx_status hx_choose_wide_weights(hx_quantizer *q, hx_error *error) {
    if (q->options.precision != HX_PRECISION_W4A16) return HX_OK;
    size_t count = q->graph->value_count;
    survey s = {q, HX_NEW(&q->arena, uint8_t, count), HX_NEW(&q->arena, bool, count)};
    if (!s.uses || !s.is_probabilities) return hx_fail_memory(error);
    find_probabilities(&s);
    find_uses(&s);
    if (!is_language_model(&s)) return HX_OK;
    widen_by_use(&s, LOGITS);
    if (q->store->has_wide_layers) return HX_OK;
    q->store->has_wide_layers = true;
    s.room = WIDE_SHARE * count_weights(&s, 0);
    if (take_room(&s, count_weights(&s, VALUES))) widen_by_use(&s, VALUES);
    if (take_room(&s, count_weights(&s, KEYS))) widen_by_use(&s, KEYS);
    widen_ends(&s);
    return HX_OK;
}

void hx_plan_wide_weights(hx_quantizer *q) {
    for (size_t i = 0; i < q->graph->node_count; i++)
        if (q->nodes[i].stored && q->nodes[i].stored->is_wide && !q->nodes[i].is_pinned &&
            q->plan[i] == HX_PRECISION_W4A16)
            q->plan[i] = HX_PRECISION_W8A16;
}
