/* LSTM, GRU and plain recurrent layers, unrolled over time. A sequence is held as [time * batch, features], so that one
 * product applies the input weights to all steps, and every tensor has two axes. */
#include <math.h>

#include "import/aten/families.h"

enum cell_kind { TANH_CELL, RELU_CELL, GRU_CELL, LSTM_CELL };

/* The biases and the projection may be NULL. */
typedef struct cell {
    enum cell_kind kind;
    hx_value *input_weight, *hidden_weight, *input_bias, *hidden_bias, *projection;
} cell;

typedef struct cell_state {
    hx_value *hidden, *memory; /* `memory` is an LSTM's cell state, and otherwise NULL */
} cell_state;

/* The input's contribution to the gates. It includes the hidden bias, except in a GRU, whose reset gate scales that. */
static hx_value *input_gates(hx_builder *b, const cell *c, hx_value *x) {
    hx_value *bias = c->input_bias;
    if (c->kind != GRU_CELL && c->hidden_bias) bias = bias ? hx_add(b, bias, c->hidden_bias) : c->hidden_bias;
    return hx_linear(b, x, c->input_weight, bias);
}

/* Slices `count` gates, from `first` on, out of `total` gates that are concatenated along the last axis. */
static hx_value *some_gates(hx_builder *b, hx_value *gates, int first, int count, int total) {
    int64_t width = hx_rank(gates) ? hx_dim(gates, -1) / total : 0;
    return hx_slice(b, gates, -1, first * width, count * width, 1);
}

static cell_state lstm_step(hx_builder *b, const cell *c, hx_value *gates, cell_state state) {
    enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATE_COUNT };
    hx_value *opened = hx_unary(b, HX_OP_SIGMOID, gates);
    hx_value *candidate = hx_unary(b, HX_OP_TANH, some_gates(b, gates, CANDIDATE, 1, GATE_COUNT));
    hx_value *kept = hx_mul(b, some_gates(b, opened, FORGET, 1, GATE_COUNT), state.memory);
    hx_value *memory = hx_add(b, kept, hx_mul(b, some_gates(b, opened, INPUT, 1, GATE_COUNT), candidate));
    hx_value *hidden = hx_mul(b, some_gates(b, opened, OUTPUT, 1, GATE_COUNT), hx_unary(b, HX_OP_TANH, memory));
    return (cell_state){c->projection ? hx_linear(b, hidden, c->projection, NULL) : hidden, memory};
}

static hx_value *gru_step(hx_builder *b, const cell *c, hx_value *from_input, hx_value *hidden) {
    enum { RESET, UPDATE, CANDIDATE, GATE_COUNT };
    hx_value *from_hidden = hx_linear(b, hidden, c->hidden_weight, c->hidden_bias);
    hx_value *opened = hx_unary(b, HX_OP_SIGMOID, hx_add(b, from_input, from_hidden));
    hx_value *recalled =
        hx_mul(b, some_gates(b, opened, RESET, 1, GATE_COUNT), some_gates(b, from_hidden, CANDIDATE, 1, GATE_COUNT));
    hx_value *candidate =
        hx_unary(b, HX_OP_TANH, hx_add(b, some_gates(b, from_input, CANDIDATE, 1, GATE_COUNT), recalled));
    return hx_add(b, candidate, hx_mul(b, some_gates(b, opened, UPDATE, 1, GATE_COUNT), hx_sub(b, hidden, candidate)));
}

static cell_state step(hx_builder *b, const cell *c, hx_value *from_input, cell_state state) {
    if (c->kind == GRU_CELL) return (cell_state){gru_step(b, c, from_input, state.hidden)};
    hx_value *gates = hx_add(b, from_input, hx_linear(b, state.hidden, c->hidden_weight, NULL));
    if (c->kind == LSTM_CELL) return lstm_step(b, c, gates, state);
    return (cell_state){c->kind == TANH_CELL ? hx_unary(b, HX_OP_TANH, gates) : hx_clamp(b, gates, 0, INFINITY)};
}

static cell_state read_state(hx_call *call) {
    if (call->variant != LSTM_CELL) return (cell_state){hx_arg(call, "hx")};
    hx_values pair = hx_arg_list(call, "hx");
    if (pair.count == 2) return (cell_state){pair.items[0], pair.items[1]};
    hx_value *poison = hx_builder_fail(call->b, HX_BAD_MODEL, "an LSTM's state is two tensors, not %d", pair.count);
    return (cell_state){poison, poison};
}

static void lower_cell(hx_call *call) {
    cell c = {call->variant, hx_arg(call, "w_ih"), hx_arg(call, "w_hh"), hx_arg_optional(call, "b_ih"),
              hx_arg_optional(call, "b_hh")};
    cell_state state = step(call->b, &c, input_gates(call->b, &c, hx_arg(call, "input")), read_state(call));
    hx_yield(call, state.hidden);
    if (state.memory) hx_yield(call, state.memory);
}

/* A stack of layers, each run in one direction or in both. */
typedef struct stack {
    int64_t step_count, batch;
    int direction_count, cell_count;
    cell *cells;                    /* indexed by [layer][direction], as are the states below */
    hx_value **hiddens, **memories; /* each cell's initial state, replaced by its final state once it has run */
    hx_value **outputs;             /* room for one per step */
    double dropout;                 /* between layers */
} stack;

static bool read_cells(hx_call *call, stack *s) {
    hx_values weights = hx_arg_list(call, "params");
    int64_t layer_count = hx_arg_int(call, "num_layers", 1);
    bool has_biases = hx_arg_bool(call, "has_biases", true);
    s->direction_count = 1 + hx_arg_bool(call, "bidirectional", false);
    s->cell_count = layer_count >= 1 && layer_count <= weights.count ? (int)layer_count * s->direction_count : 0;
    int plain = has_biases ? 4 : 2;
    bool projects = call->variant == LSTM_CELL && weights.count == (plain + 1) * s->cell_count;
    if (s->cell_count == 0 || weights.count != (plain + projects) * s->cell_count)
        hx_builder_fail(call->b, HX_BAD_MODEL, "%d weights do not fit its layers", weights.count);
    double dropout = hx_arg_real(call, "dropout", 0);
    if (hx_arg_bool(call, "train", false) && layer_count > 1 && hx_dropout_is_live(call, dropout)) s->dropout = dropout;

    s->cells = hx_call_alloc(call, s->cell_count, sizeof *s->cells);
    for (int i = 0; i < s->cell_count && hx_ok(call); i++) {
        hx_value **own = weights.items + i * (plain + projects);
        s->cells[i] = (cell){call->variant,
                             own[0],
                             own[1],
                             has_biases ? own[2] : NULL,
                             has_biases ? own[3] : NULL,
                             projects ? own[plain] : NULL};
    }
    return hx_ok(call);
}

static hx_value **unstack_states(hx_call *call, const stack *s, hx_value *stacked) {
    hx_value **states = hx_call_alloc(call, s->cell_count, sizeof *states);
    for (int i = 0; stacked && i < s->cell_count && hx_ok(call); i++)
        states[i] = hx_squeeze(call->b, hx_slice(call->b, stacked, 0, i, 1, 1), 0);
    return states;
}

static hx_value *run_cell(hx_builder *b, stack *s, int index, hx_value *sequence) {
    const cell *c = &s->cells[index];
    cell_state state = {s->hiddens[index], s->memories[index]};
    hx_value *from_inputs = input_gates(b, c, sequence);
    for (int64_t i = 0; i < s->step_count && hx_builder_ok(b); i++) {
        size_t before = b->made_nodes;
        int64_t time = index % s->direction_count ? s->step_count - 1 - i : i;
        state = step(b, c, hx_slice(b, from_inputs, 0, time * s->batch, s->batch, 1), state);
        s->outputs[time] = state.hidden;
        if (i == 1 && (b->made_nodes - before) * (size_t)s->step_count * (size_t)s->cell_count > HX_MAX_NODES)
            hx_builder_fail(b, HX_UNSUPPORTED,
                            "unrolled, its %lld steps are over the limit of %d nodes; export a shorter sequence, and "
                            "carry the state from call to call",
                            (long long)s->step_count, HX_MAX_NODES);
    }
    s->hiddens[index] = state.hidden;
    s->memories[index] = state.memory;
    return hx_concat(b, s->outputs, (int)s->step_count, 0);
}

static void lower_sequence(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "input");
    bool batch_first = hx_arg_bool(call, "batch_first", false);
    if (batch_first) x = hx_transpose(b, x, 0, 1);
    if (!hx_needs_rank(call, x, 3, 3)) return;
    stack s = {.step_count = hx_dim(x, 0), .batch = hx_dim(x, 1)};
    if (s.step_count > HX_MANY) hx_refuse(call, "more than %d steps cannot be unrolled", HX_MANY);
    if (!read_cells(call, &s)) return;
    cell_state initial = read_state(call);
    s.hiddens = unstack_states(call, &s, initial.hidden);
    s.memories = unstack_states(call, &s, initial.memory);
    s.outputs = hx_call_alloc(call, s.step_count, sizeof *s.outputs);

    x = hx_reshape(b, x, HX_SHAPE(s.step_count * s.batch, hx_dim(x, 2)));
    for (int first = 0; first < s.cell_count && hx_ok(call); first += s.direction_count) {
        hx_value *directions[2];
        if (first > 0 && s.dropout > 0) x = hx_drop_out(call, x, s.dropout);
        for (int i = 0; i < s.direction_count; i++) directions[i] = run_cell(b, &s, first + i, x);
        x = hx_concat(b, directions, s.direction_count, 1);
    }
    if (!hx_needs_rank(call, x, 2, 2)) return;
    x = hx_reshape(b, x, HX_SHAPE(s.step_count, s.batch, hx_dim(x, 1)));
    hx_yield(call, batch_first ? hx_transpose(b, x, 0, 1) : x);
    hx_yield(call, hx_reshape(b, hx_concat(b, s.hiddens, s.cell_count, 0), initial.hidden->type.shape));
    if (initial.memory)
        hx_yield(call, hx_reshape(b, hx_concat(b, s.memories, s.cell_count, 0), initial.memory->type.shape));
}

const hx_rule hx_recurrent_rules[] = {
    {"lstm.input", lower_sequence, LSTM_CELL},
    {"gru.input", lower_sequence, GRU_CELL},
    {"rnn_tanh.input", lower_sequence, TANH_CELL},
    {"rnn_relu.input", lower_sequence, RELU_CELL},
    {"lstm_cell", lower_cell, LSTM_CELL},
    {"gru_cell", lower_cell, GRU_CELL},
    {"rnn_tanh_cell", lower_cell, TANH_CELL},
    {"rnn_relu_cell", lower_cell, RELU_CELL},
    {0},
};
