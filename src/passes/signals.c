/* Finds the signal processing before and after a network, in three steps. It marks the values that scale with the
 * input's loudness. It measures which of them span too wide a range. Then it keeps in float32 the nodes that read
 * those, and all nodes between them and the network's layers. */
#include "passes/signals.h"

#include <math.h>

#include "passes/float32.h"
#include "passes/signal_ranges.h"

#define HALF_LEAST_NORMAL 0x1p-14f
#define HALF_LARGE 16384.0f /* a quarter of float16's range, to leave room for louder data */
#define INTEGER_SPAN 256.0f

enum {
    FEWEST_BANK_TAPS = 32,
    FILTERS_OF_AN_INPUT = 3,  /* filters allowed after an input: pre-emphasis, a DFT matrix and mel bands */
    FILTERS_OF_A_SPECTRUM = 1 /* filters allowed after a spectrum: mel bands */
};

typedef struct value_place {
    bool follows_layer, precedes_layer; /* a layer comes before it; a layer comes after it, with no kept node between */
    bool has_free_reader;               /* some node that reads it is not kept in float32 */
    const hx_node *reader_cause;        /* the `causes` entry of a reader that is kept in float32, or NULL */
} value_place;

typedef struct survey {
    const hx_graph *graph;
    hx_arena *lasting;
    bool quantizes, out_of_memory;
    hx_signal *signals;
    value_place *places;
    const hx_node **causes; /* by node id: the node on whose account this one is kept in float32, or NULL */
    const char **reasons;
} survey;

/* Finding the values that scale with the input's loudness */

static bool is_data(const hx_value *value) { return !hx_is_constant(value) && value->type.dtype != HX_BOOL; }

/* Whether the node has a learned bias. A bias whose elements are all equal is taken to be a folded-in epsilon. */
static bool has_learned_bias(const hx_node *node) {
    if (node->input_count < 3) return false;
    const hx_value *bias = node->in[2];
    if (!hx_is_constant(bias) || bias->type.dtype != HX_F32) return true;
    for (int64_t i = 1; i < hx_count(bias); i++)
        if (((const float *)bias->data)[i] != ((const float *)bias->data)[0]) return true;
    return false;
}

static bool is_filter(const hx_node *node) {
    bool is_product = node->op == HX_OP_LINEAR || node->op == HX_OP_MATMUL || node->op == HX_OP_CONV ||
                      node->op == HX_OP_CONV_TRANSPOSE;
    return is_product && (hx_is_constant(node->in[0]) || hx_is_constant(node->in[1])) && !has_learned_bias(node);
}

/* Whether the node is a short-time transform written as a CONV from one channel, or a CONV_TRANSPOSE to one channel. */
static bool is_filter_bank(const hx_node *node, hx_op op) {
    if (node->op != op || !is_filter(node) || hx_rank(node->in[1]) != 4) return false;
    const hx_value *weight = node->in[1], *waveform = op == HX_OP_CONV ? node->in[0] : node->out[0];
    return hx_dim(waveform, -1) == 1 && HX_MIN(hx_dim(weight, 1), hx_dim(weight, 2)) == 1 &&
           hx_dim(weight, 1) * hx_dim(weight, 2) >= FEWEST_BANK_TAPS;
}

/* Whether the node's result keeps scaling with its operand's loudness, as a product does and a sigmoid does not. */
static bool passes_level_on(const hx_node *node) {
    switch (node->op) {
    case HX_OP_CAST:
    case HX_OP_DETACH:
    case HX_OP_ABS:
    case HX_OP_SQRT:
    case HX_OP_RSQRT:
    case HX_OP_POW:
    case HX_OP_CLAMP:
    case HX_OP_ADD:
    case HX_OP_SUB:
    case HX_OP_MUL:
    case HX_OP_DIV:
    case HX_OP_MIN:
    case HX_OP_MAX:
    case HX_OP_WHERE:
    case HX_OP_CUMSUM:
    case HX_OP_SCATTER:
    case HX_OP_AVG_POOL:
    case HX_OP_MAX_POOL: return true;
    default: return hx_op_has(node->op, HX_MOVES | HX_REDUCES);
    }
}

static hx_signal signal_of(const survey *s, const hx_node *node) {
    hx_signal spectrum = {true, true, FILTERS_OF_A_SPECTRUM};
    if (node->op == HX_OP_FFT) return spectrum;
    if (hx_node_is_quantized(node) || (!passes_level_on(node) && !is_filter(node))) return (hx_signal){0};
    hx_signal result = {true, false, FILTERS_OF_AN_INPUT};
    for (int i = 0; i < node->input_count; i++) {
        const hx_signal *operand = &s->signals[node->in[i]->id];
        if (!is_data(node->in[i])) continue;
        if (!operand->scales) return (hx_signal){0};
        result.is_spectrum |= operand->is_spectrum;
        result.filters_left = HX_MIN(result.filters_left, operand->filters_left);
    }
    if (is_filter_bank(node, HX_OP_CONV)) return spectrum;
    result.filters_left -= is_filter(node);
    return result.filters_left < 0 ? (hx_signal){0} : result;
}

/* Whether tiny elements of the operand matter as much as large ones, as they do for a logarithm or a divisor. */
static bool needs_every_magnitude(const hx_node *node, int operand) {
    double exponent;
    switch (node->op) {
    case HX_OP_LOG:
    case HX_OP_LOG1P:
    case HX_OP_SQRT:
    case HX_OP_RSQRT:
    case HX_OP_ATAN2: return true;
    case HX_OP_DIV: return operand == 1;
    case HX_OP_POW: return hx_as_scalar(node->in[1], &exponent) && exponent < 1;
    default: return false;
    }
}

/* If the operand is not known to be a spectrum, only `log` may need float32. `sqrt` and `div` are usually part of a
 * norm that is written out, which rescaling keeps inside float16. */
static bool is_in_doubt(const survey *s, const hx_node *node, int operand) {
    const hx_signal *signal = &s->signals[node->in[operand]->id];
    if (!signal->scales || node->in[operand]->type.dtype != HX_F32) return false;
    if (!signal->is_spectrum) return node->op == HX_OP_LOG;
    return needs_every_magnitude(node, operand) || (is_filter(node) && s->signals[node->out[0]->id].scales);
}

static void trace_signals(survey *s) {
    const hx_graph *graph = s->graph;
    for (size_t i = 0; i < graph->value_count; i++)
        if (graph->values[i]->role == HX_INPUT || graph->values[i]->role == HX_STATE)
            s->signals[i] = (hx_signal){true, false, FILTERS_OF_AN_INPUT};
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        s->signals[node->out[0]->id] = signal_of(s, node);
        for (int i = 0; i < node->input_count; i++) s->signals[node->in[i]->id].is_watched |= is_in_doubt(s, node, i);
    }
}

static bool spans_too_much(const survey *s, const hx_node *node, int operand) {
    if (!is_in_doubt(s, node, operand)) return false;
    const hx_signal *signal = &s->signals[node->in[operand]->id];
    float least = signal->least + (node->op == HX_OP_LOG1P ? 1.0f : 0.0f);
    if (!signal->is_spectrum) return least > 0 && least < HALF_LEAST_NORMAL;
    if (signal->largest > HALF_LARGE) return true;
    if (!needs_every_magnitude(node, operand)) return false;
    return least < HALF_LEAST_NORMAL || (s->quantizes && signal->largest > INTEGER_SPAN * least);
}

/* Choosing the nodes to keep in float32 */

static bool is_layer(const hx_node *node) { return node->opaque || hx_node_macs(node) > 0; }

static void keep(survey *s, const hx_node *node, const hx_node *cause, const char *reason) {
    s->causes[node->id] = cause;
    s->reasons[node->id] = reason;
    s->out_of_memory |= !reason;
}

static void keep_beside(survey *s, const hx_node *node, const hx_node *cause, const char *relation) {
    const char *name = hx_node_source(cause)->name;
    keep(
        s, node, cause,
        hx_node_source(cause) == hx_node_source(node)
            ? s->reasons[cause->id]
            : hx_arena_printf(s->lasting, "it %s %s, which needs float32, and is outside the network", relation, name));
}

static void keep_for_their_own_sake(survey *s) {
    for (size_t n = 0; n < s->graph->node_count; n++) {
        const hx_node *node = s->graph->nodes[n];
        if (node->op == HX_OP_FFT)
            keep(s, node, node, "it holds a Fourier transform, which only the CPU has, and in float32");
        for (int i = 0; i < node->input_count && !s->causes[n]; i++) {
            const hx_signal *signal = &s->signals[node->in[i]->id];
            if (!spans_too_much(s, node, i)) continue;
            keep(s, node, node,
                 hx_arena_printf(s->lasting,
                                 "from silence to full scale its operand spans %.3g to %.3g, which needs float32",
                                 (double)signal->least, (double)signal->largest));
        }
    }
}

static void find_layers(survey *s) {
    const hx_graph *graph = s->graph;
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        bool follows = is_layer(node);
        for (int i = 0; i < node->input_count; i++) follows |= s->places[node->in[i]->id].follows_layer;
        for (int i = 0; i < node->output_count; i++) s->places[node->out[i]->id].follows_layer = follows;
    }
    for (size_t n = graph->node_count; n-- > 0;) {
        const hx_node *node = graph->nodes[n];
        bool precedes = is_layer(node) && !is_filter_bank(node, HX_OP_CONV_TRANSPOSE);
        for (int i = 0; i < node->output_count; i++) precedes |= s->places[node->out[i]->id].precedes_layer;
        for (int i = 0; i < node->input_count && !s->causes[n]; i++)
            s->places[node->in[i]->id].precedes_layer |= precedes;
    }
}

/* Whether the node may turn a network's results into a spectrum, from a mask or from magnitudes and phases. */
static bool builds_spectrum(const hx_node *node) {
    return passes_level_on(node) || node->op == HX_OP_EXP || node->op == HX_OP_SIN || node->op == HX_OP_COS;
}

/* Keeps the nodes that feed a kept one, back to the inputs or to the network's last layer. */
static void keep_what_feeds_them(survey *s) {
    for (value_place *place = s->places; place < s->places + s->graph->value_count; place++)
        *place = (value_place){place->follows_layer, place->precedes_layer};
    for (size_t n = s->graph->node_count; n-- > 0;) {
        const hx_node *node = s->graph->nodes[n];
        const value_place *result = &s->places[node->out[0]->id];
        bool belongs = !result->follows_layer || s->signals[node->out[0]->id].scales ||
                       (!result->has_free_reader && builds_spectrum(node));
        if (!s->causes[n] && result->reader_cause && belongs) keep_beside(s, node, result->reader_cause, "feeds");
        /* A permute or reshape that only feeds the first layer goes to the NPU with that layer. */
        if (!result->reader_cause && result->precedes_layer && hx_op_has(node->op, HX_MOVES)) s->causes[n] = NULL;
        for (int i = 0; i < node->input_count; i++) {
            value_place *operand = &s->places[node->in[i]->id];
            operand->has_free_reader |= !s->causes[n];
            if (s->causes[n]) operand->reader_cause = s->causes[n];
        }
    }
}

/* The `causes` entry of the value's producer. An input or state takes that of a kept node that reads it. */
static const hx_node *cause_behind(const survey *s, const hx_value *value) {
    return value->producer ? s->causes[value->producer->id] : s->places[value->id].reader_cause;
}

/* Keeps the nodes that follow a kept one, up to the network's first layer or to the outputs. */
static void keep_what_follows_them(survey *s) {
    for (size_t n = 0; n < s->graph->node_count; n++) {
        const hx_node *node = s->graph->nodes[n], *cause = NULL;
        bool reads_network = false, is_synthesis = is_filter_bank(node, HX_OP_CONV_TRANSPOSE);
        for (int i = 0; i < node->input_count; i++) {
            const hx_node *behind = hx_is_constant(node->in[i]) ? NULL : cause_behind(s, node->in[i]);
            if (!cause) cause = behind;
            reads_network |= !behind && s->places[node->in[i]->id].follows_layer;
        }
        if (s->causes[n] || !cause || (is_layer(node) && !is_synthesis) || hx_node_is_quantized(node)) continue;
        if (!reads_network || !s->places[node->out[0]->id].precedes_layer) keep_beside(s, node, cause, "follows");
    }
}

static hx_status keep_signals(hx_graph **graph, const hx_signal_options *options, hx_sample_set *out_tone,
                              hx_arena *scratch, hx_error *error) {
    size_t values = (*graph)->value_count, nodes = (*graph)->node_count;
    survey s = {.graph = *graph,
                .lasting = &(*graph)->ir->arena,
                .quantizes = options->quantizes,
                .signals = HX_NEW(scratch, hx_signal, values),
                .places = HX_NEW(scratch, value_place, values),
                .causes = HX_NEW(scratch, const hx_node *, nodes),
                .reasons = HX_NEW(scratch, const char *, nodes)};
    if (!s.signals || !s.places || !s.causes || !s.reasons) return hx_fail_memory(error);
    trace_signals(&s);
    HX_TRY(hx_measure_signals(*graph, options->samples, options->threads, s.signals, out_tone, error));
    keep_for_their_own_sake(&s);
    size_t first = 0;
    while (first < nodes && !s.causes[first]) first++;
    if (first == nodes) return HX_OK;
    find_layers(&s);
    keep_what_feeds_them(&s);
    keep_what_follows_them(&s);
    keep_what_feeds_them(&s);
    if (s.out_of_memory) return hx_fail_memory(error);
    for (size_t n = 0; n < nodes; n++)
        if (!s.causes[n] || !(*graph)->nodes[n]->sources) s.reasons[n] = NULL;
    return hx_keep_in_float32(graph, s.reasons, error);
}

hx_status hx_keep_signals(hx_graph **graph, const hx_signal_options *options, hx_sample_set *out_tone,
                          hx_error *error) {
    hx_arena scratch = {.host = hx_graph_host(*graph)};
    hx_status status = keep_signals(graph, options, out_tone, &scratch, error);
    hx_arena_free(&scratch);
    return status;
}
