#include "import/aten/cell.h"

#include <math.h>

#include "import/core/elementwise.h"

static hx_value *activate(hx_builder *b, const hx_cell *c, hx_cell_part part, hx_value *x) {
    if (c->activate) return c->activate(c->user, part, x);
    if (c->kind == HX_RELU_CELL) return hx_clamp(b, x, 0, INFINITY);
    return hx_unary(b, part == HX_CELL_GATES && c->kind != HX_TANH_CELL ? HX_OP_SIGMOID : HX_OP_TANH, x);
}

/* Whether a GRU's reset gate scales the hidden state's product, and so the hidden bias too. */
static bool resets_product(const hx_cell *c) { return c->kind == HX_GRU_CELL && !c->candidate_weight; }

/* The input's contribution to the gates, with the hidden bias if that is simply added. */
static hx_value *input_gates(hx_builder *b, const hx_cell *c, hx_value *x) {
    hx_value *bias = c->input_bias;
    if (!resets_product(c) && c->hidden_bias) bias = bias ? hx_add(b, bias, c->hidden_bias) : c->hidden_bias;
    return hx_linear(b, x, c->input_weight, bias);
}

/* Slices `count` gates, from `first` on, out of `total` gates that are concatenated along the last axis. */
static hx_value *some_gates(hx_builder *b, hx_value *gates, int first, int count, int total) {
    int64_t width = hx_rank(gates) ? hx_dim(gates, -1) / total : 0;
    return hx_slice(b, gates, -1, first * width, count * width, 1);
}

enum { LSTM_INPUT, LSTM_FORGET, LSTM_CANDIDATE, LSTM_OUTPUT, LSTM_GATES };

/* One gate of an LSTM. Without peepholes, `gates` has been activated already, all at once. */
static hx_value *lstm_gate(hx_builder *b, const hx_cell *c, hx_value *gates, int gate, hx_value *peephole,
                           hx_value *memory) {
    hx_value *own = some_gates(b, gates, gate, 1, LSTM_GATES);
    return peephole ? activate(b, c, HX_CELL_GATES, hx_add(b, own, hx_mul(b, memory, peephole))) : own;
}

static hx_cell_state lstm_step(hx_builder *b, const hx_cell *c, hx_value *sums, hx_value *memory) {
    hx_value *gates = c->input_peephole ? sums : activate(b, c, HX_CELL_GATES, sums);
    hx_value *candidate = activate(b, c, HX_CELL_CANDIDATE, some_gates(b, sums, LSTM_CANDIDATE, 1, LSTM_GATES));
    hx_value *input = lstm_gate(b, c, gates, LSTM_INPUT, c->input_peephole, memory);
    hx_value *forget =
        c->couples_gates ? hx_taken_from(b, 1, input) : lstm_gate(b, c, gates, LSTM_FORGET, c->forget_peephole, memory);
    hx_value *kept = hx_mul(b, forget, memory);
    memory = hx_add(b, kept, hx_mul(b, input, candidate));
    hx_value *output = lstm_gate(b, c, gates, LSTM_OUTPUT, c->output_peephole, memory);
    hx_value *hidden = hx_mul(b, output, activate(b, c, HX_CELL_MEMORY, memory));
    return (hx_cell_state){c->projection ? hx_linear(b, hidden, c->projection, NULL) : hidden, memory};
}

static hx_value *gru_step(hx_builder *b, const hx_cell *c, hx_value *from_input, hx_value *hidden) {
    enum { RESET, UPDATE, CANDIDATE, GATES };
    int count = resets_product(c) ? GATES : CANDIDATE; /* of the gates in `hidden_weight` */
    hx_value *from_hidden = hx_linear(b, hidden, c->hidden_weight, resets_product(c) ? c->hidden_bias : NULL);
    hx_value *gates = activate(b, c, HX_CELL_GATES, hx_add(b, some_gates(b, from_input, 0, count, GATES), from_hidden));
    hx_value *reset = some_gates(b, gates, RESET, 1, count);
    hx_value *recalled = resets_product(c) ? hx_mul(b, reset, some_gates(b, from_hidden, CANDIDATE, 1, GATES))
                                           : hx_linear(b, hx_mul(b, reset, hidden), c->candidate_weight, NULL);
    hx_value *candidate =
        activate(b, c, HX_CELL_CANDIDATE, hx_add(b, some_gates(b, from_input, CANDIDATE, 1, GATES), recalled));
    return hx_add(b, candidate, hx_mul(b, some_gates(b, gates, UPDATE, 1, count), hx_sub(b, hidden, candidate)));
}

static hx_cell_state step(hx_builder *b, const hx_cell *c, hx_value *from_input, hx_cell_state state) {
    if (c->kind == HX_GRU_CELL) return (hx_cell_state){gru_step(b, c, from_input, state.hidden)};
    hx_value *sums = hx_add(b, from_input, hx_linear(b, state.hidden, c->hidden_weight, NULL));
    if (c->kind == HX_LSTM_CELL) return lstm_step(b, c, sums, state.memory);
    return (hx_cell_state){activate(b, c, HX_CELL_GATES, sums)};
}

hx_cell_state hx_step_cell(hx_builder *b, const hx_cell *cell, hx_value *x, hx_cell_state state) {
    return step(b, cell, input_gates(b, cell, x), state);
}

/* Takes the next state only for the sequences that have not ended. Returns the step's output. */
static hx_value *advance_live(hx_builder *b, hx_value *is_live, hx_cell_state next, hx_cell_state *state) {
    state->hidden = hx_where(b, is_live, next.hidden, state->hidden);
    if (next.memory) state->memory = hx_where(b, is_live, next.memory, state->memory);
    return hx_where(b, is_live, next.hidden, hx_real(b, 0));
}

static void check_size(hx_builder *b, const hx_cell_steps *steps, size_t nodes_per_step) {
    if (steps->count > HX_MANY || nodes_per_step * (size_t)steps->count * (size_t)steps->cell_count > HX_MAX_NODES)
        hx_builder_fail(b, HX_UNSUPPORTED,
                        "unrolled, its %lld steps are over the limit of %d nodes; export a shorter sequence, and "
                        "carry the state from call to call",
                        (long long)steps->count, HX_MAX_NODES);
}

hx_value *hx_run_cell(hx_builder *b, const hx_cell *cell, const hx_cell_steps *steps, hx_value *sequence,
                      hx_cell_state *state) {
    check_size(b, steps, 1);
    hx_value **outputs =
        hx_builder_ok(b) ? (hx_value **)hx_builder_scratch(b, (size_t)steps->count, sizeof *outputs) : NULL;
    if (!outputs) return &b->poison;
    hx_value *from_inputs = input_gates(b, cell, sequence);
    for (int64_t i = 0; i < steps->count && hx_builder_ok(b); i++) {
        size_t before = b->made_nodes;
        int64_t time = steps->goes_backward ? steps->count - 1 - i : i;
        hx_cell_state next = step(b, cell, hx_slice(b, from_inputs, 0, time * steps->batch, steps->batch, 1), *state);
        if (steps->lengths) {
            outputs[time] = advance_live(b, hx_is_above(b, steps->lengths, (double)time), next, state);
        } else {
            outputs[time] = next.hidden;
            *state = next;
        }
        if (i == 1) check_size(b, steps, b->made_nodes - before);
    }
    return hx_builder_ok(b) ? hx_concat(b, outputs, (int)steps->count, 0) : &b->poison;
}
