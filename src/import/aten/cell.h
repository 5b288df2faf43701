/* The cell of a plain recurrent layer, a GRU or an LSTM, for PyTorch's ops and for ONNX's. A sequence is held as
 * [time * batch, features], so that one product applies the input weights to all steps, and every tensor has two axes.
 *
 * Weights and biases hold their gates in PyTorch's order: reset, update and candidate for a GRU, and input, forget,
 * candidate and output for an LSTM. */
#ifndef HX_IMPORT_ATEN_CELL_H
#define HX_IMPORT_ATEN_CELL_H

#include "import/core/rule.h"

typedef enum hx_cell_kind { HX_TANH_CELL, HX_RELU_CELL, HX_GRU_CELL, HX_LSTM_CELL } hx_cell_kind;

/* Where a cell applies an activation. A plain cell has only the first, and a GRU the first two. */
typedef enum hx_cell_part { HX_CELL_GATES, HX_CELL_CANDIDATE, HX_CELL_MEMORY } hx_cell_part;

typedef struct hx_cell {
    hx_cell_kind kind;
    hx_value *input_weight, *hidden_weight;
    hx_value *input_bias, *hidden_bias, *projection; /* each may be NULL */

    /* Only ONNX has the options below. Each is off if it is zero. */
    hx_value *(*activate)(const void *user, hx_cell_part part, hx_value *x); /* replaces the kind's own activations */
    const void *user;
    /* A GRU that resets its hidden state before the product has the candidate's rows here, not in `hidden_weight`. */
    hx_value *candidate_weight;
    hx_value *input_peephole, *forget_peephole, *output_peephole; /* all three or none */
    bool couples_gates;                                           /* the forget gate is 1 minus the input gate */
} hx_cell;

typedef struct hx_cell_state {
    hx_value *hidden, *memory; /* `memory` is an LSTM's cell state, and otherwise NULL */
} hx_cell_state;

typedef struct hx_cell_steps {
    int64_t count, batch;
    int cell_count; /* how many cells the layer unrolls, which all count against the limit on nodes */
    bool goes_backward;
    /* NULL, or each sequence's length, which broadcasts to [batch, 1]. Past it, the state stays as it is and the output
     * is zero. */
    hx_value *lengths;
} hx_cell_steps;

/* The state after one input [batch, features]. */
hx_cell_state hx_step_cell(hx_builder *b, const hx_cell *cell, hx_value *x, hx_cell_state state);
/* Unrolls the cell over a sequence. Returns the hidden state of every step, and leaves the last state in `state`. */
hx_value *hx_run_cell(hx_builder *b, const hx_cell *cell, const hx_cell_steps *steps, hx_value *sequence,
                      hx_cell_state *state);

#endif
