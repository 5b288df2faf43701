/* RNN, GRU and LSTM. A layer that PyTorch has too goes to its rule. ONNX's further options, which are other
 * activations, clipping, peepholes, coupled gates, the other kind of GRU and a length for each sequence, are unrolled
 * here. */
#include "import/bounded/adapters.h"
#include "import/onnx/ops/activation.h"
#include "import/onnx/ops/operands.h"

enum kind { RNN, GRU, LSTM };
enum direction { FORWARD, REVERSE, BOTH };
enum { MOST_ACTIVATIONS = 3, MOST_GATES = 4 };

static const struct {
    const char *aten, *activations[MOST_ACTIVATIONS];
    int gates, torch_order[MOST_GATES]; /* which of ONNX's gates each of PyTorch's is */
} KINDS[] = {
    [RNN] = {"rnn_tanh.input", {"Tanh"}, 1, {0}},
    [GRU] = {"gru.input", {"Sigmoid", "Tanh"}, 3, {1, 0, 2}},
    [LSTM] = {"lstm.input", {"Sigmoid", "Tanh", "Tanh"}, 4, {0, 2, 3, 1}},
};

typedef struct layer {
    enum kind kind;
    enum direction direction;
    int direction_count, state_count;
    int64_t steps, batch, width;
    hx_value *x;                              /* [steps, batch, features] */
    hx_value *input_weights, *hidden_weights; /* the first axis of these and the next three is the direction */
    hx_value *biases, *peepholes, *states[2]; /* the states are the hidden one, and an LSTM's memory */
    hx_value *lengths;                        /* NULL if every sequence has all the steps */
    hx_onnx_activation activations[2][MOST_ACTIVATIONS];
    double clip; /* 0 for none */
    bool resets_first, couples_gates, is_standard;
} layer;

/* The activations take their alphas and betas from two lists, in turn. */
static void read_activations(hx_call *call, layer *l) {
    const hx_argument *given = hx_find_argument(call, "activations");
    hx_reals settings[] = {hx_arg_reals(call, "activation_alpha"), hx_arg_reals(call, "activation_beta")};
    hx_arg_irrelevant(call, "activations");
    int count = (int)l->kind + 1, used[2] = {0};
    if (given && !hx_expect(call, given->kind == HX_ARGUMENT_LIST && given->list.count >= count * l->direction_count,
                            "it has too few activations"))
        return;
    for (int i = 0; i < count * l->direction_count; i++) {
        hx_onnx_activation usual = hx_activation_named(call, KINDS[l->kind].activations[i % count]), own = usual;
        if (given)
            own = hx_activation_named(call,
                                      given->list.items[i].kind == HX_ARGUMENT_TEXT ? given->list.items[i].text : "");
        for (int s = 0; s < own.setting_count; s++)
            if (used[s] < settings[s].count) own.settings[s] = settings[s].items[used[s]++];
        l->is_standard &= own.kind == usual.kind;
        l->activations[i / count][i % count] = own;
    }
}

static hx_value *read_lengths(hx_call *call, int64_t steps) {
    hx_value *lengths = hx_arg_optional(call, "sequence_lens");
    double is_whole;
    if (!lengths || hx_count(lengths) == 0) return NULL;
    hx_value *least = hx_along(call->b, HX_OP_AMIN, hx_flatten(call->b, lengths), 0);
    return hx_as_scalar(hx_is(call->b, least, (double)steps), &is_whole) && is_whole != 0
               ? NULL
               : hx_unsqueeze(call->b, lengths, 1);
}

/* With layout=1, the batch is the first axis of the input, the states and the results. */
static bool read_layer(hx_call *call, layer *l, bool batch_first) {
    static const char *const state_names[] = {"initial_h", "initial_c"};
    hx_builder *b = call->b;
    *l = (layer){call->variant,
                 hx_arg_choice(call, "direction", "forward reverse bidirectional"),
                 .x = hx_arg(call, "X"),
                 .input_weights = hx_arg(call, "W"),
                 .hidden_weights = hx_arg(call, "R"),
                 .peepholes = hx_arg_optional(call, "P"),
                 .clip = hx_arg_real(call, "clip", 0),
                 .couples_gates = hx_arg_bool(call, "input_forget", false)};
    if (batch_first) l->x = hx_transpose(b, l->x, 0, 1);
    if (!hx_needs_rank(call, l->x, 3, 3) || !hx_needs_rank(call, l->hidden_weights, 3, 3)) return false;
    l->direction_count = 1 + (l->direction == BOTH);
    l->state_count = 1 + (l->kind == LSTM);
    l->steps = hx_dim(l->x, 0), l->batch = hx_dim(l->x, 1), l->width = hx_dim(l->hidden_weights, 2);
    int64_t rows = KINDS[l->kind].gates * l->width;
    hx_expect(call,
              hx_arg_int(call, "hidden_size", l->width) == l->width && hx_dim(l->hidden_weights, 1) == rows &&
                  hx_dim(l->hidden_weights, 0) == l->direction_count,
              "its weights do not fit its hidden_size and direction");
    if (l->steps < 1 || l->steps > HX_MAX_NODES / 32)
        hx_refuse(call, "%lld steps cannot be unrolled", (long long)l->steps);
    l->biases =
        hx_has_arg(call, "B") ? hx_arg(call, "B") : hx_full(b, b->real, HX_SHAPE(l->direction_count, 2 * rows), 0);
    for (int i = 0; i < l->state_count; i++) {
        hx_value *given = hx_arg_optional(call, state_names[i]);
        if (given && batch_first) given = hx_transpose(b, given, 0, 1);
        l->states[i] = hx_expand(b, given ? given : hx_real(b, 0), HX_SHAPE(l->direction_count, l->batch, l->width));
    }
    l->lengths = read_lengths(call, l->steps);
    /* A time axis whose length depends on the data ends every sequence there. */
    hx_value *end = hx_arg_tensor(call, "X")->lengths[batch_first];
    if (end) l->lengths = l->lengths ? hx_min(b, hx_cast(b, l->lengths, HX_I64), end) : end;
    l->resets_first = l->kind == GRU && !hx_arg_bool(call, "linear_before_reset", false);
    l->is_standard = !l->peepholes && !l->lengths && l->clip == 0 && !l->resets_first && !l->couples_gates;
    read_activations(call, l);
    return hx_ok(call);
}

static hx_value *of_direction(hx_builder *b, hx_value *x, int direction) {
    return hx_squeeze(b, hx_slice(b, x, 0, direction, 1, 1), 0);
}

/* `count` gates from `first` on, out of those that are joined along an axis. */
static hx_value *gates_of(hx_builder *b, const layer *l, hx_value *x, int axis, int first, int count) {
    return hx_slice(b, x, axis, first * l->width, count * l->width, 1);
}

static hx_value *in_torch_order(hx_builder *b, const layer *l, hx_value *x, int first) {
    hx_value *gates[MOST_GATES];
    for (int i = 0; i < KINDS[l->kind].gates; i++)
        gates[i] = gates_of(b, l, x, 0, first + KINDS[l->kind].torch_order[i], 1);
    return hx_concat(b, gates, KINDS[l->kind].gates, 0);
}

/* These two return every step's output, [steps, batch, directions * width], and leave the last states in the layer. */
static hx_value *run_standard(hx_call *call, layer *l) {
    hx_builder *b = call->b;
    hx_value *weights[8];
    for (int d = 0; d < l->direction_count; d++) {
        hx_value *bias = of_direction(b, l->biases, d), **own = &weights[(size_t)4 * d];
        own[0] = in_torch_order(b, l, of_direction(b, l->input_weights, d), 0);
        own[1] = in_torch_order(b, l, of_direction(b, l->hidden_weights, d), 0);
        own[2] = in_torch_order(b, l, bias, 0);
        own[3] = in_torch_order(b, l, bias, KINDS[l->kind].gates);
    }
    hx_tensors results = hx_aten_results(
        call, 1 + l->state_count, KINDS[l->kind].aten,
        HX_ARG("input", l->direction == REVERSE ? hx_reversed(b, l->x, 0) : l->x),
        l->kind == LSTM ? HX_ARG("hx", (hx_values){l->states, 2}) : HX_ARG("hx", l->states[0]),
        HX_ARG("params", (hx_values){weights, 4 * l->direction_count}), HX_ARG("bidirectional", l->direction == BOTH));
    if (!results.count) return l->x;
    for (int i = 0; i < l->state_count; i++) l->states[i] = hx_tensor_read(b, results.items[1 + i]);
    hx_value *y = hx_tensor_read(b, results.items[0]);
    return l->direction == REVERSE ? hx_reversed(b, y, 0) : y;
}

/* One direction of a layer. */
typedef struct cell {
    const layer *layer;
    const hx_onnx_activation *activations;
    hx_value *weight, *bias, *peepholes; /* of the hidden state */
} cell;

static hx_value *opened(hx_call *call, const cell *c, int activation, hx_value *x) {
    if (c->layer->clip > 0) x = hx_between(call->b, x, -c->layer->clip, c->layer->clip);
    return hx_activate(call, &c->activations[activation], x);
}

static hx_value *from_hidden(hx_builder *b, const cell *c, hx_value *hidden, int first, int count) {
    return hx_linear(b, hidden, gates_of(b, c->layer, c->weight, 0, first, count),
                     gates_of(b, c->layer, c->bias, 0, first, count));
}

static hx_value *gru_step(hx_call *call, const cell *c, hx_value *from_input, hx_value *hidden) {
    enum { UPDATE, RESET, CANDIDATE };
    hx_builder *b = call->b;
    const layer *l = c->layer;
    hx_value *gates =
        opened(call, c, 0, hx_add(b, gates_of(b, l, from_input, 1, UPDATE, 2), from_hidden(b, c, hidden, UPDATE, 2)));
    hx_value *reset = gates_of(b, l, gates, 1, RESET, 1);
    hx_value *recalled = l->resets_first ? from_hidden(b, c, hx_mul(b, reset, hidden), CANDIDATE, 1)
                                         : hx_mul(b, reset, from_hidden(b, c, hidden, CANDIDATE, 1));
    hx_value *candidate = opened(call, c, 1, hx_add(b, gates_of(b, l, from_input, 1, CANDIDATE, 1), recalled));
    return hx_add(b, candidate, hx_mul(b, gates_of(b, l, gates, 1, UPDATE, 1), hx_sub(b, hidden, candidate)));
}

static hx_value *lstm_gate(hx_call *call, const cell *c, hx_value *sums, int gate, hx_value *memory) {
    hx_builder *b = call->b;
    hx_value *sum = gates_of(b, c->layer, sums, 1, gate, 1);
    if (c->peepholes) sum = hx_add(b, sum, hx_mul(b, memory, gates_of(b, c->layer, c->peepholes, 0, gate, 1)));
    return opened(call, c, 0, sum);
}

static void step(hx_call *call, const cell *c, hx_value *from_input, hx_value *state[2]) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    hx_builder *b = call->b;
    const layer *l = c->layer;
    if (l->kind == GRU) {
        state[0] = gru_step(call, c, from_input, state[0]);
        return;
    }
    hx_value *sums = hx_add(b, from_input, from_hidden(b, c, state[0], 0, KINDS[l->kind].gates));
    if (l->kind == RNN) {
        state[0] = opened(call, c, 0, sums);
        return;
    }
    hx_value *input = lstm_gate(call, c, sums, INPUT, state[1]);
    hx_value *kept = l->couples_gates ? hx_taken_from(b, 1, input) : lstm_gate(call, c, sums, FORGET, state[1]);
    state[1] = hx_add(b, hx_mul(b, kept, state[1]),
                      hx_mul(b, input, opened(call, c, 1, gates_of(b, l, sums, 1, CANDIDATE, 1))));
    state[0] = hx_mul(b, lstm_gate(call, c, sums, OUTPUT, state[1]), hx_activate(call, &c->activations[2], state[1]));
}

/* Past a sequence's length, its state stays as it is and its output is zero. */
static hx_value *run_direction(hx_call *call, const layer *l, int d, hx_value *state[2]) {
    hx_builder *b = call->b;
    int gates = KINDS[l->kind].gates;
    hx_value *biases = of_direction(b, l->biases, d),
             **outputs = hx_call_alloc(call, (size_t)l->steps, sizeof(hx_value *));
    cell c = {l, l->activations[d], of_direction(b, l->hidden_weights, d), gates_of(b, l, biases, 0, gates, gates),
              l->peepholes ? of_direction(b, l->peepholes, d) : NULL};
    hx_value *rows = hx_reshape(b, l->x, HX_SHAPE(l->steps * l->batch, hx_dim(l->x, 2)));
    hx_value *from_inputs =
        hx_linear(b, rows, of_direction(b, l->input_weights, d), gates_of(b, l, biases, 0, 0, gates));
    for (int64_t i = 0; i < l->steps && hx_ok(call); i++) {
        int64_t time = d == 1 || l->direction == REVERSE ? l->steps - 1 - i : i;
        hx_value *next[] = {state[0], state[1]},
                 *is_live = l->lengths ? hx_is_above(b, l->lengths, (double)time) : NULL;
        step(call, &c, hx_slice(b, from_inputs, 0, time * l->batch, l->batch, 1), next);
        outputs[time] = is_live ? hx_where(b, is_live, next[0], hx_real(b, 0)) : next[0];
        for (int s = 0; s < l->state_count; s++) state[s] = is_live ? hx_where(b, is_live, next[s], state[s]) : next[s];
    }
    return hx_ok(call) ? hx_concat(b, outputs, (int)l->steps, 0) : rows;
}

static hx_value *run_unrolled(hx_call *call, layer *l) {
    hx_builder *b = call->b;
    hx_value *outputs[2], *last[2][2];
    for (int d = 0; d < l->direction_count; d++) {
        hx_value *state[2] = {0};
        for (int s = 0; s < l->state_count; s++) state[s] = of_direction(b, l->states[s], d);
        outputs[d] = run_direction(call, l, d, state);
        for (int s = 0; s < l->state_count; s++) {
            /* As in ONNX Runtime, an empty sequence ends with zeros, and not with its initial state. */
            if (l->lengths) state[s] = hx_replace(b, state[s], hx_is(b, l->lengths, 0), 0);
            last[s][d] = hx_unsqueeze(b, state[s], 0);
        }
    }
    for (int s = 0; s < l->state_count; s++) l->states[s] = hx_concat(b, last[s], l->direction_count, 0);
    return hx_concat(b, outputs, l->direction_count, 1);
}

static void recurrent(hx_call *call) {
    hx_builder *b = call->b;
    bool batch_first = hx_arg_bool(call, "layout", false);
    hx_tensor *x = hx_arg_tensor(call, "X");
    hx_tensor_args all = hx_list_tensor_args(call, NULL);
    for (int i = 0; i < all.count; i++)
        hx_refuse_any_of(call, hx_bounded_axes(all.items[i].tensor) & (i == 0 ? ~(1 << batch_first) : ~0));
    layer l;
    if (!read_layer(call, &l, batch_first)) return;
    hx_value *y = l.is_standard ? run_standard(call, &l) : run_unrolled(call, &l);
    y = hx_reshape(b, y, HX_SHAPE(l.steps, l.batch, l.direction_count, l.width));
    hx_yield_like(call, hx_transpose(b, y, 1, batch_first ? 0 : 2), x);
    for (int i = 0; i < l.state_count; i++)
        hx_yield(call, batch_first ? hx_transpose(b, l.states[i], 0, 1) : l.states[i]);
}

const hx_onnx_op hx_onnx_recurrent_ops[] = {
    {"RNN", "X W R B sequence_lens initial_h", recurrent, RNN, .takes_bounded = true},
    {"GRU", "X W R B sequence_lens initial_h", recurrent, GRU, .takes_bounded = true},
    {"LSTM", "X W R B sequence_lens initial_h initial_c P", recurrent, LSTM, .takes_bounded = true},
    {0},
};
