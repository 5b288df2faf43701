/* LSTM, GRU and plain recurrent layers, unrolled over time. */
#include "import/aten/cell.h"
#include "import/aten/families.h"

static hx_cell_state read_state(hx_call *call) {
    if (call->variant != HX_LSTM_CELL) return (hx_cell_state){hx_arg(call, "hx")};
    hx_values pair = hx_arg_list(call, "hx");
    if (pair.count == 2) return (hx_cell_state){pair.items[0], pair.items[1]};
    hx_value *poison = hx_builder_fail(call->b, HX_BAD_MODEL, "an LSTM's state is two tensors, not %d", pair.count);
    return (hx_cell_state){poison, poison};
}

static void lower_cell(hx_call *call) {
    hx_cell c = {call->variant, hx_arg(call, "w_ih"), hx_arg(call, "w_hh"), hx_arg_optional(call, "b_ih"),
                 hx_arg_optional(call, "b_hh")};
    hx_cell_state state = hx_step_cell(call->b, &c, hx_arg(call, "input"), read_state(call));
    hx_yield(call, state.hidden);
    if (state.memory) hx_yield(call, state.memory);
}

/* A stack of layers, each run in one direction or in both. */
typedef struct stack {
    int64_t step_count, batch;
    int direction_count, cell_count;
    hx_cell *cells;                 /* indexed by [layer][direction], as are the states below */
    hx_value **hiddens, **memories; /* each cell's initial state, replaced by its final state once it has run */
    double dropout;                 /* between layers */
} stack;

static bool read_cells(hx_call *call, stack *s) {
    hx_values weights = hx_arg_list(call, "params");
    int64_t layer_count = hx_arg_int(call, "num_layers", 1);
    bool has_biases = hx_arg_bool(call, "has_biases", true);
    s->direction_count = 1 + hx_arg_bool(call, "bidirectional", false);
    s->cell_count = layer_count >= 1 && layer_count <= weights.count ? (int)layer_count * s->direction_count : 0;
    int plain = has_biases ? 4 : 2;
    bool projects = call->variant == HX_LSTM_CELL && weights.count == (plain + 1) * s->cell_count;
    if (s->cell_count == 0 || weights.count != (plain + projects) * s->cell_count)
        hx_builder_fail(call->b, HX_BAD_MODEL, "%d weights do not fit its layers", weights.count);
    double dropout = hx_arg_real(call, "dropout", 0);
    if (hx_arg_bool(call, "train", false) && layer_count > 1 && hx_dropout_is_live(call, dropout)) s->dropout = dropout;

    s->cells = hx_call_alloc(call, s->cell_count, sizeof *s->cells);
    for (int i = 0; i < s->cell_count && hx_ok(call); i++) {
        hx_value **own = weights.items + i * (plain + projects);
        s->cells[i] = (hx_cell){call->variant,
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
    hx_cell_steps steps = {s->step_count, s->batch, s->cell_count, .goes_backward = index % s->direction_count == 1};
    hx_cell_state state = {s->hiddens[index], s->memories[index]};
    hx_value *outputs = hx_run_cell(b, &s->cells[index], &steps, sequence, &state);
    s->hiddens[index] = state.hidden;
    s->memories[index] = state.memory;
    return outputs;
}

static void lower_sequence(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = hx_arg(call, "input");
    bool batch_first = hx_arg_bool(call, "batch_first", false);
    if (batch_first) x = hx_transpose(b, x, 0, 1);
    if (!hx_needs_rank(call, x, 3, 3)) return;
    stack s = {.step_count = hx_dim(x, 0), .batch = hx_dim(x, 1)};
    if (!read_cells(call, &s)) return;
    hx_cell_state initial = read_state(call);
    s.hiddens = unstack_states(call, &s, initial.hidden);
    s.memories = unstack_states(call, &s, initial.memory);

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
    {"lstm.input", lower_sequence, HX_LSTM_CELL},
    {"gru.input", lower_sequence, HX_GRU_CELL},
    {"rnn_tanh.input", lower_sequence, HX_TANH_CELL},
    {"rnn_relu.input", lower_sequence, HX_RELU_CELL},
    {"lstm_cell", lower_cell, HX_LSTM_CELL},
    {"gru_cell", lower_cell, HX_GRU_CELL},
    {"rnn_tanh_cell", lower_cell, HX_TANH_CELL},
    {"rnn_relu_cell", lower_cell, HX_RELU_CELL},
    {0},
};
