#include "verify/judge.h"

#include <math.h>
#include <string.h>

#include "ir/formulas.h"
#include "reference/reference.h"

/* Limits on how many nodes before an output a concatenation is looked for, and on how many pieces it has. */
#define MOST_MOVES 12
#define MOST_PIECES 256

static bool carries_pieces(const hx_node *node) {
    return node && (node->op == HX_OP_RESHAPE || node->op == HX_OP_PERMUTE || node->op == HX_OP_SLICE ||
                    node->op == HX_OP_CONCAT || node->op == HX_OP_CAST || node->op == HX_OP_DETACH);
}

static bool clears_padding(const hx_node *node) {
    double number;
    return node && node->op == HX_OP_WHERE && hx_as_scalar(node->in[2], &number) && number == 0 &&
           hx_shape_equal(&node->in[1]->type.shape, &node->out[0]->type.shape);
}

/* Rebuilds the reshapes and concatenations that made `value`, on tensors that hold each piece's number. The result says
 * which piece each element of `value` came from. */
static hx_value *label(hx_builder *b, const hx_value *value, int moves, size_t *piece_count) {
    const hx_node *node = value->producer;
    if (moves && clears_padding(node)) return label(b, node->in[1], moves - 1, piece_count);
    /* A gather of rows keeps each piece in the same columns, whichever rows it picks. */
    if (moves && hx_made_by(value, HX_OP_GATHER) && !hx_is_constant(node->in[0]) && hx_count(node->in[0]) > 0)
        return hx_gather(b, label(b, node->in[0], moves - 1, piece_count),
                         hx_full(b, HX_I32, node->in[1]->type.shape, 0), node->attr.index.axis);
    if (!moves || !carries_pieces(node) || *piece_count + node->input_count > MOST_PIECES)
        return hx_full(b, HX_U16, value->type.shape, (double)(*piece_count)++);
    hx_value **in = (hx_value **)hx_builder_scratch(b, node->input_count, sizeof *in);
    if (!in) return &b->poison;
    for (int i = 0; i < node->input_count; i++) in[i] = label(b, node->in[i], moves - 1, piece_count);
    return hx_op_has(node->op, HX_POINTWISE) ? in[0] : hx_emit(b, node->op, in, node->input_count, &node->attr);
}

static hx_status find_pieces(hx_judge *judge, hx_judged *tensor, hx_error *error) {
    hx_ir ir = {.arena.host = judge->arena.host};
    hx_builder b;
    hx_graph *labels;
    hx_builder_init(&b, &ir, error);
    hx_add_output(&b, label(&b, tensor->value, MOST_MOVES, &tensor->piece_count));
    hx_status status = hx_builder_finish(&b, &labels);
    if (status == HX_OK && tensor->piece_count > 1) {
        void *piece_of = HX_NEW(&judge->arena, uint16_t, hx_count(tensor->value));
        status = piece_of ? hx_reference_run(labels, &(hx_reference_call){.outputs = &piece_of}, error)
                          : hx_fail_memory(error);
        tensor->piece_of = piece_of;
    }
    hx_graph_destroy(labels);
    hx_ir_free(&ir);
    return status;
}

static hx_status add_tensor(hx_judge *judge, hx_judged tensor, hx_error *error) {
    HX_TRY(find_pieces(judge, &tensor, error));
    tensor.pieces = HX_NEW(&judge->arena, hx_sqnr, tensor.piece_count);
    bool allocated = tensor.pieces && hx_tally_init(&tensor.tally, &judge->arena, &tensor.value->type);
    return allocated && HX_PUSH(&judge->arena, &judge->tensors, tensor) ? HX_OK : hx_fail_memory(error);
}

typedef enum dependence {
    NO_SELECTION,
    IN_TAIL,       /* computed from selected indices, with no matmul or convolution in between */
    THROUGH_LAYERS /* computed from them through a matmul or convolution, as in a decoder */
} dependence;

static void trace_selections(const hx_graph *graph, dependence *of_value) {
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        dependence worst = NO_SELECTION;
        for (int i = 0; i < node->input_count; i++) worst = HX_MAX(worst, of_value[node->in[i]->id]);
        if (worst == IN_TAIL && hx_node_macs(node) > 0) worst = THROUGH_LAYERS;
        for (int i = 0; i < node->output_count; i++) {
            bool selects =
                node->op == HX_OP_ARGMAX || (node->op == HX_OP_TOPK && i == 1) || hx_op_has(node->op, HX_SELECTS);
            of_value[node->out[i]->id] = selects ? HX_MAX(worst, IN_TAIL) : worst;
        }
    }
}

/* Adds the float tensors that the output's rows are selected from. `reached` marks visited values with output + 1. */
static hx_status add_frontier(hx_judge *judge, const hx_graph *graph, size_t output, const dependence *of_value,
                              size_t *reached, hx_error *error) {
    reached[graph->outputs[output]->id] = output + 1;
    for (size_t id = graph->outputs[output]->id + 1; id-- > 0;) {
        const hx_value *value = graph->values[id];
        if (reached[id] != output + 1 || !value->producer) continue;
        /* Look further back past a reshape or permute, which cannot be found by name in the program, and past a mask or
         * an integer, which is judged by the floats that it comes from. */
        if (of_value[id] == IN_TAIL || !hx_dtype_is_float(value->type.dtype) || hx_made_by(value, HX_OP_RESHAPE) ||
            hx_made_by(value, HX_OP_PERMUTE))
            for (int i = 0; i < value->producer->input_count; i++) reached[value->producer->in[i]->id] = output + 1;
        else if (value->type.dtype == HX_F32)
            HX_TRY(add_tensor(judge, (hx_judged){value, output, true}, error));
    }
    return HX_OK;
}

hx_status hx_judge_init(hx_judge *judge, const hx_graph *graph, hx_error *error) {
    *judge = (hx_judge){.arena.host = hx_graph_host(graph)};
    dependence *of_value = HX_NEW(&judge->arena, dependence, graph->value_count);
    size_t *reached = HX_NEW(&judge->arena, size_t, graph->value_count);
    if (!of_value || !reached) return hx_fail_memory(error);
    trace_selections(graph, of_value);
    for (size_t i = 0; i < graph->output_count; i++)
        HX_TRY(add_tensor(judge, (hx_judged){graph->outputs[i], i}, error));
    for (size_t i = 0; i < graph->output_count; i++) {
        dependence kind = of_value[graph->outputs[i]->id];
        if (kind == IN_TAIL || (kind == NO_SELECTION && !hx_dtype_is_float(graph->outputs[i]->type.dtype)))
            HX_TRY(add_frontier(judge, graph, i, of_value, reached, error));
    }
    return HX_OK;
}

hx_status hx_judge_add_state(hx_judge *judge, const hx_graph *graph, hx_error *error) {
    for (size_t i = 0; i < graph->variable_count; i++) {
        const hx_value *update = graph->variables[i].update;
        if (update && update->producer && update->type.dtype == HX_F32)
            HX_TRY(add_tensor(judge, (hx_judged){update}, error));
    }
    return HX_OK;
}

void hx_judge_free(hx_judge *judge) { hx_arena_free(&judge->arena); }

void hx_judge_add(hx_judge *judge, size_t index, const void *expected, const void *actual) {
    hx_judged *tensor = &judge->tensors.items[index];
    hx_tally_add(&tensor->tally, expected, actual);
    for (size_t i = 0; tensor->piece_of && i < (size_t)hx_count(tensor->value); i++) {
        double want = hx_element_real(&tensor->value->type, expected, i);
        double got = hx_element_real(&tensor->value->type, actual, i);
        /* Infinities and NaN are skipped here, since hx_tally_add has already counted them. */
        if (isfinite(want) && isfinite(got)) hx_sqnr_add(&tensor->pieces[tensor->piece_of[i]], HX_F64, &want, &got, 1);
    }
}

void hx_judge_clear(hx_judge *judge) {
    for (hx_judged *tensor = judge->tensors.items; tensor < judge->tensors.items + judge->tensors.count; tensor++) {
        memset(tensor->pieces, 0, tensor->piece_count * sizeof *tensor->pieces);
        hx_tally_clear(&tensor->tally);
    }
}

/* The lowest SQNR of any piece. A piece of all zeros has no signal to compare with, and is skipped. */
static double worst_piece_db(const hx_judged *tensor) {
    double worst = hx_sqnr_db(&tensor->tally.whole);
    for (size_t i = 0; i < tensor->piece_count; i++)
        if (tensor->pieces[i].signal > 0) worst = fmin(worst, hx_sqnr_db(&tensor->pieces[i]));
    return worst;
}

double hx_judge_output_db(const hx_judge *judge, size_t output) {
    return worst_piece_db(&judge->tensors.items[output]);
}

double hx_judge_worst_db(const hx_judge *judge) {
    double worst = HX_EXACT_DB;
    for (size_t i = 0; i < judge->tensors.count; i++)
        if (hx_dtype_is_float(judge->tensors.items[i].value->type.dtype))
            worst = fmin(worst, worst_piece_db(&judge->tensors.items[i]));
    return worst;
}

double hx_judge_selection_db(const hx_judge *judge, size_t output) {
    double worst = NAN;
    for (size_t i = 0; i < judge->tensors.count; i++) {
        const hx_judged *tensor = &judge->tensors.items[i];
        if (tensor->before_selection && tensor->output == output) worst = fmin(worst, worst_piece_db(tensor));
    }
    return worst;
}

double hx_judge_pooled_db(const hx_judge *judge, size_t first, size_t end) {
    hx_sqnr pooled = {0};
    for (const hx_judged *tensor = judge->tensors.items + first; tensor < judge->tensors.items + end; tensor++) {
        pooled.signal += tensor->tally.whole.signal;
        pooled.noise += tensor->tally.whole.noise;
    }
    return hx_sqnr_db(&pooled);
}
