#include "ir/batch.h"

#include "ir/row_rules.h"

/* A model with a KV cache has dozens of inputs. Only the first few are tried; following them finds the others. */
enum { MOST_INPUTS_TRIED = 8 };

/* What is known about one value, under the current hypothesis of which axis is the batch. */
typedef struct facts {
    int64_t stride;             /* elements between the value's batch rows, or 0 if it has no batch */
    const hx_node *pooled_by;   /* a reduction over all rows that this value depends on, if any */
    HX_LIST(int64_t) requested; /* the strides that request_rows has already queued for this value */
} facts;

typedef struct request {
    const hx_flat_value *value;
    int64_t stride;
} request;

typedef struct prover {
    hx_arena arena;
    const hx_graph *graph;
    hx_flat_graph flat;
    bool is_training;
    size_t result_count; /* how many leading outputs are examined: all, or just the loss in training */
    bool *is_needed;     /* by flat id: a result or an update of state depends on it */
    facts *facts;        /* by flat id */
    HX_LIST(request) pending;

    int64_t rows;
    bool found_input, out_of_memory;
    const hx_node *obstacle;     /* the node that mixes or pools the rows */
    const char *state_with_rows; /* the name of a state variable whose update has batch rows */
} prover;

static hx_flat_value *flat_value(const prover *p, const hx_value *value) { return p->flat.values[value->id]; }
static facts *facts_of(const prover *p, const hx_value *value) { return &p->facts[flat_value(p, value)->id]; }

/* A check's condition decides only whether the run fails, so it may look at all rows. */
static int operand_count(const hx_flat_node *step) { return step->node->op == HX_OP_CHECK ? 1 : step->input_count; }

static bool is_needed(const prover *p, const hx_flat_node *step) {
    for (int k = 0; k < step->node->output_count; k++)
        if (p->is_needed[step->out[k]->id]) return true;
    return false;
}

static void spread_need(prover *p) {
    for (size_t n = p->flat.nodes.count; n-- > 0;) {
        const hx_flat_node *step = p->flat.nodes.items[n];
        for (int i = 0; is_needed(p, step) && i < operand_count(step); i++) p->is_needed[step->in[i]->id] = true;
    }
}

/* Marks the values that results and updates depend on. Returns whether a result depends on state that calls update. */
static bool mark_needed(prover *p) {
    const hx_graph *graph = p->graph;
    for (size_t i = 0; i < p->result_count; i++) p->is_needed[flat_value(p, graph->outputs[i])->id] = true;
    spread_need(p);
    bool carries_state = false;
    const hx_variable *variables = graph->variables;
    for (size_t i = 0; i < graph->variable_count; i++)
        carries_state |= variables[i].update && p->is_needed[flat_value(p, variables[i].value)->id];
    for (size_t i = 0; i < graph->variable_count; i++)
        if (variables[i].update) p->is_needed[flat_value(p, variables[i].update)->id] = true;
    spread_need(p);
    return carries_state;
}

static bool request_rows(prover *p, const hx_flat_value *value, int64_t stride) {
    facts *known = &p->facts[value->id];
    if (known->stride) return known->stride == stride;
    for (size_t i = 0; i < known->requested.count; i++)
        if (known->requested.items[i] == stride) return true;
    p->out_of_memory |=
        !HX_PUSH(&p->arena, &known->requested, stride) || !HX_PUSH(&p->arena, &p->pending, (request){value, stride});
    return !p->out_of_memory;
}

static bool request_of_operands(prover *p, const hx_flat_node *step, int64_t result_stride) {
    for (int i = 0; i < operand_count(step); i++) {
        int64_t stride = hx_operand_stride(step, i, p->rows, result_stride);
        if (stride == HX_MIXES_ROWS) return false;
        if (stride == HX_READ_WHOLE ? p->facts[step->in[i]->id].stride : !request_rows(p, step->in[i], stride))
            return false;
    }
    return true;
}

/* Traces back the operands that are combined with the batch but were not derived from it, such as an RNN's initial
 * state. Each must come from constants whose rows are all equal, or from inputs, which then join the batch. */
static bool settle_requests(prover *p) {
    while (p->pending.count) {
        request next = p->pending.items[--p->pending.count];
        const hx_value *value = next.value->value;
        facts *known = &p->facts[next.value->id];
        if (next.value->producer) {
            if (!request_of_operands(p, next.value->producer, next.stride)) return false;
        } else if (value->role == HX_INPUT) {
            if (known->stride && known->stride != next.stride) return false;
            known->stride = next.stride;
            p->found_input = true;
        } else if (!hx_is_constant(value) || !hx_has_equal_rows(value, p->rows, next.stride)) {
            return false;
        }
    }
    return true;
}

/* The stride at which the node's result holds this operand's batch rows, or 0 if it does not keep them. */
static int64_t result_stride(const prover *p, const hx_flat_node *step, int operand) {
    const hx_shape *shape = &step->in[operand]->value->type.shape, *result = &step->node->out[0]->type.shape;
    int64_t stride = p->facts[step->in[operand]->id].stride;
    if (hx_operand_stride(step, operand, p->rows, stride) == stride) return stride;
    int64_t per_row = stride / hx_shape_span(shape, hx_axis_of_rows(shape, p->rows, stride) + 1, shape->rank);
    for (int axis = 0; axis < result->rank && hx_shape_count(result); axis++) {
        int64_t unit = hx_shape_span(result, axis + 1, result->rank);
        if (hx_operand_stride(step, operand, p->rows, unit) == stride) return unit;
        if (per_row < result->dims[axis] && hx_operand_stride(step, operand, p->rows, per_row * unit) == stride)
            return per_row * unit;
    }
    return 0;
}

static bool pools_rows(const prover *p, const hx_flat_node *step) {
    if (!hx_op_has(step->node->op, HX_REDUCES)) return false;
    int axis = hx_axis_of_rows(&step->in[0]->value->type.shape, p->rows, p->facts[step->in[0]->id].stride);
    return step->node->attr.reduce.axes >> axis & 1;
}

static bool follow_node(prover *p, const hx_flat_node *step) {
    facts result = {0};
    int with_rows = -1;
    for (int i = 0; i < operand_count(step); i++) {
        const facts *operand = &p->facts[step->in[i]->id];
        if (operand->stride) with_rows = i;
        if (!result.pooled_by) result.pooled_by = operand->pooled_by;
    }
    if (with_rows >= 0 && pools_rows(p, step)) {
        if (!result.pooled_by) result.pooled_by = step->node;
    } else if (with_rows >= 0) {
        result.stride = result_stride(p, step, with_rows);
        if (!result.stride || !request_of_operands(p, step, result.stride) || !settle_requests(p)) return false;
        if (!p->obstacle) p->obstacle = result.pooled_by;
    }
    for (int k = 0; k < step->node->output_count; k++) p->facts[step->out[k]->id] = result;
    return true;
}

static void forget_all_but_inputs(prover *p) {
    p->pending.count = 0;
    p->found_input = false;
    p->obstacle = NULL;
    p->state_with_rows = NULL;
    for (size_t n = 0; n < p->flat.nodes.count; n++) {
        const hx_flat_node *step = p->flat.nodes.items[n];
        for (int i = 0; i < step->input_count; i++) p->facts[step->in[i]->id].requested.count = 0;
        for (int k = 0; k < step->node->output_count; k++) p->facts[step->out[k]->id] = (facts){0};
    }
}

static bool follow_graph(prover *p) {
    forget_all_but_inputs(p);
    for (size_t n = 0; n < p->flat.nodes.count; n++) {
        const hx_flat_node *step = p->flat.nodes.items[n];
        if (!is_needed(p, step) || follow_node(p, step)) continue;
        p->obstacle = step->node;
        return false;
    }
    return true;
}

/* Tests the hypothesis that each input holds batch rows at the stride recorded in its facts. */
static hx_batch_kind test_hypothesis(prover *p) {
    bool holds;
    do holds = follow_graph(p);
    /* Repeat: earlier nodes may read an input that has just joined the batch. */
    while (p->found_input && !p->out_of_memory);
    if (!holds) return HX_BATCH_NONE;

    const hx_graph *graph = p->graph;
    for (size_t k = 0; k < graph->variable_count; k++) {
        const hx_variable *v = &graph->variables[k];
        if (!v->update) continue;
        if (facts_of(p, v->update)->stride) {
            p->state_with_rows = v->value->name;
            return HX_BATCH_NONE;
        }
        if (!p->obstacle) p->obstacle = facts_of(p, v->update)->pooled_by;
    }
    for (size_t i = 0; !p->is_training && !p->obstacle && i < p->result_count; i++)
        p->obstacle = facts_of(p, graph->outputs[i])->pooled_by;
    return p->obstacle ? HX_BATCH_POOLED : HX_BATCH_INDEPENDENT;
}

static hx_batch_axis batch_axis(const prover *p, const hx_value *value) {
    int64_t stride = facts_of(p, value)->stride;
    if (hx_count(value) == 0 || !stride) return (hx_batch_axis){-1, 1};
    return (hx_batch_axis){hx_axis_of_rows(&value->type.shape, p->rows, stride), hx_count(value) / stride / p->rows};
}

static const char *explain(hx_arena *arena, const prover *p, hx_batch_kind kind) {
    if (kind == HX_BATCH_INDEPENDENT) return "";
    if (p->state_with_rows)
        return hx_arena_printf(arena, "the state '%s' keeps something of each row", p->state_with_rows);
    const hx_source *source = hx_node_source(p->obstacle);
    const char *deed = kind == HX_BATCH_POOLED ? "combines all rows" : "is not known to treat each row alone and alike";
    if (!*source->name) return hx_arena_printf(arena, "a %s %s", hx_op_name(p->obstacle->op), deed);
    return hx_arena_printf(arena, "the node %s (%s) %s", source->name, source->op, deed);
}

static void record(hx_arena *arena, prover *p, hx_batch_kind kind, hx_batch *out) {
    out->kind = kind;
    out->reason = explain(arena, p, kind);
    p->out_of_memory |= !out->reason;
    if (kind == HX_BATCH_NONE) return;
    out->rows = p->rows;
    for (size_t i = 0; i < p->graph->input_count; i++) out->inputs[i] = batch_axis(p, p->graph->inputs[i]);
    for (size_t i = 0; i < p->result_count; i++) out->outputs[i] = batch_axis(p, p->graph->outputs[i]);
}

/* Also treats as batched each input that has no batch stride yet, if its first axis has the batch's length. */
static bool add_separate_inputs(prover *p) {
    bool added = false;
    for (size_t i = 0; i < p->graph->input_count; i++) {
        const hx_value *input = p->graph->inputs[i];
        if (facts_of(p, input)->stride || !hx_rank(input) || hx_dim(input, 0) != p->rows) continue;
        facts_of(p, input)->stride = hx_count(input) / p->rows;
        added = true;
    }
    return added;
}

/* Tests one axis of one input as the batch. Stores the result in *best if it is the first result or a better one. */
static void try_axis(hx_arena *arena, prover *p, const hx_value *input, int axis, hx_batch *best) {
    for (size_t i = 0; i < p->graph->input_count; i++) facts_of(p, p->graph->inputs[i])->stride = 0;
    p->rows = hx_dim(input, axis);
    facts_of(p, input)->stride = hx_shape_span(&input->type.shape, axis + 1, hx_rank(input));
    hx_batch_kind kind = test_hypothesis(p);
    if (p->out_of_memory || (best->reason && kind <= best->kind)) return;
    record(arena, p, kind, best);
    if (kind != HX_BATCH_NONE && add_separate_inputs(p) && test_hypothesis(p) == kind && !p->out_of_memory)
        record(arena, p, kind, best);
}

/* Guesses the axis of a batch of 1: axis 0, or else the only middle axis of length 1, as in [layers, 1, hidden]. */
static hx_batch_axis unit_axis(const hx_value *value, bool only_first) {
    if (hx_count(value) == 0) return (hx_batch_axis){-1, 1};
    if (hx_rank(value) && hx_dim(value, 0) == 1) return (hx_batch_axis){0, 1};
    int found = -1, count = 0;
    for (int axis = 1; axis < hx_rank(value) - 1; axis++)
        if (hx_dim(value, axis) == 1) found = axis, count++;
    if (count != 1 || only_first) return (hx_batch_axis){-1, 1};
    return (hx_batch_axis){found, hx_shape_span(&value->type.shape, 0, found)};
}

/* With a batch of 1, each row is a separate call, so only state can connect two rows. An axis of length 1 cannot be
 * traced through reshapes, and it affects only how results are stacked, so it is guessed from the shapes. */
static void record_single_row(hx_arena *arena, prover *p, hx_batch *out) {
    const hx_graph *graph = p->graph;
    for (size_t k = 0; k < graph->variable_count; k++)
        if (graph->variables[k].update) p->state_with_rows = graph->variables[k].value->name;
    if (p->state_with_rows) {
        record(arena, p, HX_BATCH_NONE, out);
        return;
    }
    bool selects = false; /* if so, axis 0 may count selected items, as in a detector's masks [100, 1, H, W] */
    for (size_t n = 0; n < p->flat.nodes.count; n++) {
        hx_op op = p->flat.nodes.items[n]->node->op;
        selects |= op == HX_OP_TOPK || hx_op_has(op, HX_SELECTS);
    }
    *out = (hx_batch){HX_BATCH_INDEPENDENT, 1, out->inputs, out->outputs, .reason = ""};
    for (size_t i = 0; i < graph->input_count; i++) out->inputs[i] = unit_axis(graph->inputs[i], false);
    for (size_t i = 0; i < p->result_count; i++) out->outputs[i] = unit_axis(graph->outputs[i], selects);
}

static void search(hx_arena *arena, prover *p, hx_batch *out) {
    const hx_value *single = NULL; /* an input of one element, used only if there is no larger input */
    size_t tried = 0;
    for (size_t i = 0; i < p->graph->input_count && tried < MOST_INPUTS_TRIED && out->kind == HX_BATCH_NONE; i++) {
        const hx_value *input = p->graph->inputs[i];
        if (!p->is_needed[flat_value(p, input)->id] || !hx_rank(input)) continue;
        if (hx_count(input) == 1) single = input;
        if (hx_count(input) <= 1) continue;
        if (tried++ == 0 && hx_dim(input, 0) == 1) {
            record_single_row(arena, p, out);
            return;
        }
        for (int axis = 0; axis < hx_rank(input) && out->kind != HX_BATCH_INDEPENDENT; axis++)
            if (hx_dim(input, axis) > 1) try_axis(arena, p, input, axis, out);
    }
    if (!tried && single) record_single_row(arena, p, out);
    if (!tried && !single) out->reason = "no input has an axis";
}

hx_status hx_batch_init(hx_arena *arena, const hx_graph *graph, hx_batch *out, hx_error *error) {
    size_t count = graph->input_count + graph->output_count;
    hx_batch_axis *axes = HX_NEW(arena, hx_batch_axis, count);
    if (!axes) return hx_fail_memory(error);
    for (size_t i = 0; i < count; i++) axes[i] = (hx_batch_axis){-1, 1};
    *out = (hx_batch){.inputs = axes, .outputs = axes + graph->input_count};
    return HX_OK;
}

static bool prepare(prover *p) {
    if (!hx_flatten_graph(&p->arena, p->graph, &p->flat)) return false;
    for (size_t n = 0; n < p->flat.nodes.count; n++)
        if (!hx_split_row_lookup(&p->arena, p->flat.nodes.items[n])) return false;
    p->is_needed = HX_NEW(&p->arena, bool, p->flat.value_count);
    p->facts = HX_NEW(&p->arena, facts, p->flat.value_count);
    return p->is_needed && p->facts;
}

hx_status hx_find_batch(hx_arena *arena, const hx_graph *graph, bool is_training, hx_batch *out, hx_error *error) {
    HX_TRY(hx_batch_init(arena, graph, out, error));
    prover p = {.arena.host = arena->host, .graph = graph, .is_training = is_training};
    p.result_count = is_training ? HX_MIN(graph->output_count, 1) : graph->output_count;
    if (prepare(&p)) {
        bool carries_state = mark_needed(&p);
        search(arena, &p, out);
        out->carries_state = carries_state;
    }
    hx_arena_free(&p.arena);
    return out->reason && !p.out_of_memory ? HX_OK : hx_fail_memory(error);
}
