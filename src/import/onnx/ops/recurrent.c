/* RNN, GRU and LSTM, as the cells of aten/cell.h. */
#include "import/aten/cell.h"
#include "import/bounded/adapters.h"
#include "import/onnx/ops/activation.h"
#include "import/onnx/ops/operands.h"

enum kind { RNN, GRU, LSTM };
enum direction { FORWARD, REVERSE, BOTH };
enum { MOST_ACTIVATIONS = 3, MOST_GATES = 4 };

static const struct {
    hx_cell_kind cell;
    const char *activations[MOST_ACTIVATIONS]; /* by hx_cell_part */
    int gates, torch_order[MOST_GATES];        /* which of ONNX's gates each of PyTorch's is */
} KINDS[] = {
    [RNN] = {HX_TANH_CELL, {"Tanh"}, 1, {0}},
    [GRU] = {HX_GRU_CELL, {"Sigmoid", "Tanh"}, 3, {1, 0, 2}},
    [LSTM] = {HX_LSTM_CELL, {"Sigmoid", "Tanh", "Tanh"}, 4, {0, 2, 3, 1}},
};

/* One direction's activations. */
typedef struct activations {
    hx_call *call;
    double clip; /* 0 for none */
    hx_onnx_activation by_part[MOST_ACTIVATIONS];
    bool are_unusual; /* they differ from the cell's own */
} activations;

typedef struct layer {
    enum kind kind;
    enum direction direction;
    int direction_count, state_count;
    int64_t steps, batch, width;
    hx_value *x;                              /* [steps, batch, features] */
    hx_value *input_weights, *hidden_weights; /* the first axis of these and the next three is the direction */
    hx_value *biases, *peepholes, *states[2]; /* the states are the hidden one, and an LSTM's memory */
    hx_value *lengths;                        /* NULL if every sequence has all the steps */
    activations activations[2];
    bool resets_first, couples_gates;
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
    double clip = hx_arg_real(call, "clip", 0);
    l->activations[0] = l->activations[1] = (activations){call, clip, .are_unusual = clip > 0};
    for (int i = 0; i < count * l->direction_count; i++) {
        hx_onnx_activation usual = hx_activation_named(call, KINDS[l->kind].activations[i % count]), own = usual;
        if (given)
            own = hx_activation_named(call,
                                      given->list.items[i].kind == HX_ARGUMENT_TEXT ? given->list.items[i].text : "");
        for (int s = 0; s < own.setting_count; s++)
            if (used[s] < settings[s].count) own.settings[s] = settings[s].items[used[s]++];
        l->activations[i / count].are_unusual |= own.kind != usual.kind;
        l->activations[i / count].by_part[i % count] = own;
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
    if (l->steps < 1) hx_refuse(call, "its sequence is empty");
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
    read_activations(call, l);
    return hx_ok(call);
}

/* `count` gates from `first` on, out of those that are joined along the first axis. */
static hx_value *gates_of(hx_builder *b, const layer *l, hx_value *x, int first, int count) {
    return hx_slice(b, x, 0, first * l->width, count * l->width, 1);
}

static hx_value *in_torch_order(hx_builder *b, const layer *l, hx_value *x, int first) {
    hx_value *gates[MOST_GATES];
    for (int i = 0; i < KINDS[l->kind].gates; i++)
        gates[i] = gates_of(b, l, x, first + KINDS[l->kind].torch_order[i], 1);
    return hx_concat(b, gates, KINDS[l->kind].gates, 0);
}

static hx_value *activate(const void *user, hx_cell_part part, hx_value *x) {
    const activations *a = user;
    if (a->clip > 0 && part != HX_CELL_MEMORY) x = hx_between(a->call->b, x, -a->clip, a->clip);
    return hx_activate(a->call, &a->by_part[part], x);
}

static hx_cell cell_of(hx_builder *b, const layer *l, int direction) {
    hx_value *biases = hx_item_at(b, l->biases, direction);
    hx_cell cell = {KINDS[l->kind].cell, .activate = l->activations[direction].are_unusual ? activate : NULL,
                    .user = &l->activations[direction], .couples_gates = l->couples_gates};
    cell.input_weight = in_torch_order(b, l, hx_item_at(b, l->input_weights, direction), 0);
    cell.hidden_weight = in_torch_order(b, l, hx_item_at(b, l->hidden_weights, direction), 0);
    cell.input_bias = in_torch_order(b, l, biases, 0);
    cell.hidden_bias = in_torch_order(b, l, biases, KINDS[l->kind].gates);
    if (l->resets_first) {
        cell.candidate_weight = gates_of(b, l, cell.hidden_weight, 2, 1);
        cell.hidden_weight = gates_of(b, l, cell.hidden_weight, 0, 2);
    }
    if (l->peepholes) {
        hx_value *peepholes = hx_item_at(b, l->peepholes, direction);
        cell.input_peephole = gates_of(b, l, peepholes, 0, 1);
        cell.output_peephole = gates_of(b, l, peepholes, 1, 1);
        cell.forget_peephole = gates_of(b, l, peepholes, 2, 1);
    }
    return cell;
}

/* Returns every step's output, [steps * batch, directions * width], and leaves the last states in the layer. */
static hx_value *run_layer(hx_builder *b, layer *l) {
    hx_value *sequence = hx_reshape(b, l->x, HX_SHAPE(l->steps * l->batch, hx_dim(l->x, 2))), *outputs[2], *last[2][2];
    for (int d = 0; d < l->direction_count; d++) {
        hx_cell cell = cell_of(b, l, d);
        hx_cell_steps steps = {l->steps, l->batch, l->direction_count, d == 1 || l->direction == REVERSE, l->lengths};
        hx_cell_state state = {hx_item_at(b, l->states[0], d), l->kind == LSTM ? hx_item_at(b, l->states[1], d) : NULL};
        outputs[d] = hx_run_cell(b, &cell, &steps, sequence, &state);
        last[0][d] = state.hidden;
        last[1][d] = state.memory;
    }
    for (int s = 0; s < l->state_count; s++) {
        hx_value *all = hx_reshape(b, hx_concat(b, last[s], l->direction_count, 0), l->states[s]->type.shape);
        /* As in ONNX Runtime, an empty sequence ends with zeros, and not with its initial state. */
        l->states[s] = l->lengths ? hx_replace(b, all, hx_is(b, l->lengths, 0), 0) : all;
    }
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
    hx_value *y = hx_reshape(b, run_layer(b, &l), HX_SHAPE(l.steps, l.batch, l.direction_count, l.width));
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
