/* Also has the rules for torch.cond and for regions such as torch.no_grad. Their arguments are positional. */
#include "import/subgraphs.h"

#include "import/core/elementwise.h"
#include "import/core/gradients.h"
#include "import/core/lengths.h"
#include "import/stages.h"
#include "ir/adapt.h"

hx_operands hx_new_operands(hx_call *call, int count) {
    hx_operand *items = hx_call_alloc(call, (size_t)count, sizeof *items);
    return (hx_operands){items, items ? count : 0};
}

hx_operands hx_resolve_all(hx_call *call, hx_argument_list arguments) {
    hx_operands all = hx_new_operands(call, arguments.count);
    for (int i = 0; i < all.count; i++) all.items[i] = hx_resolve(call->state->importer, &arguments.items[i]);
    return all;
}

hx_operands hx_join_operands(hx_call *call, hx_operands first, hx_operands second) {
    hx_operands all = hx_new_operands(call, first.count + second.count);
    for (int i = 0; i < all.count; i++) all.items[i] = i < first.count ? first.items[i] : second.items[i - first.count];
    return all;
}

static hx_operands walk_subgraph(hx_call *call, const hx_exported_graph *graph, hx_operands inputs) {
    hx_importer *importer = call->state->importer;
    for (int i = 0; i < inputs.count; i++)
        if (graph->inputs.items[i].kind == HX_ARGUMENT_VALUE)
            hx_bind(importer, graph->inputs.items[i].value, inputs.items[i]);
    hx_walk(importer, graph);
    hx_set_source(call->b, call->state->node->source);
    return hx_resolve_all(call, graph->outputs);
}

static size_t count_writes(hx_operands operands) {
    size_t writes = 0;
    for (int i = 0; i < operands.count; i++)
        if (operands.items[i].kind == HX_OPERAND_TENSOR) writes += operands.items[i].tensor->root->version;
    return writes;
}

/* Blocks the gradient from a branch that is not taken. It should be zero, but 0 times an infinite slope is NaN. */
static hx_tensor *enter_branch(hx_call *call, hx_tensor *tensor, hx_value *is_taken) {
    hx_builder *b = call->b;
    hx_value *x = hx_tensor_read(b, tensor); /* read it now, or a view would cache a value built under the guard */
    if (!hx_will_differentiate(call) || !hx_has_float_dtype(x) || hx_is_constant(x)) return tensor;
    return hx_tensor_like(b, tensor, hx_where(b, is_taken, x, hx_unary(b, HX_OP_DETACH, x)), tensor->dtype);
}

static hx_operand enter_operand(hx_call *call, hx_operand operand, hx_value *is_taken) {
    if (operand.kind == HX_OPERAND_TENSOR) operand.tensor = enter_branch(call, operand.tensor, is_taken);
    if (operand.kind != HX_OPERAND_SEQUENCE) return operand;
    hx_tensors entered = {hx_call_alloc(call, (size_t)operand.sequence.count, sizeof(hx_tensor *))};
    for (; entered.items && entered.count < operand.sequence.count; entered.count++)
        entered.items[entered.count] = enter_branch(call, operand.sequence.items[entered.count], is_taken);
    operand.sequence = entered;
    return operand;
}

/* A name that a subgraph reads from the graphs around it, as ONNX's subgraphs do, and what it stands for there. */
typedef struct capture {
    size_t id;
    hx_operand outer;
} capture;

typedef struct captures {
    hx_importer *importer;
    hx_arena arena;
    hx_table seen; /* by id: the names that the subgraph has defined or read so far */
    HX_LIST(capture) all;
} captures;

static void find_captures(captures *c, const hx_exported_graph *graph);

static void note_names(captures *c, hx_argument_list list, bool are_read) {
    for (int i = 0; i < list.count; i++) {
        const hx_argument *argument = &list.items[i];
        if (argument->kind == HX_ARGUMENT_LIST) note_names(c, argument->list, are_read);
        if (argument->kind == HX_ARGUMENT_GRAPH) find_captures(c, argument->graph);
        if (argument->kind != HX_ARGUMENT_VALUE || hx_table_get(&c->seen, argument->value->id)) continue;
        size_t id = argument->value->id;
        if (!hx_table_put(&c->seen, id, c) ||
            (are_read && !HX_PUSH(&c->arena, &c->all, (capture){id, c->importer->operands[id]})))
            hx_builder_fail_memory(&c->importer->builder);
    }
}

static void find_captures(captures *c, const hx_exported_graph *graph) {
    note_names(c, graph->inputs, false);
    for (size_t n = 0; n < graph->node_count; n++) {
        note_names(c, graph->nodes[n].inputs, true);
        note_names(c, graph->nodes[n].outputs, false);
    }
}

static hx_operands walk_branch(hx_call *call, const hx_exported_graph *graph, hx_operands inputs, hx_value *is_taken) {
    hx_builder *b = call->b;
    hx_operand *bound = call->state->importer->operands;
    hx_operands given = hx_new_operands(call, inputs.count);
    for (int i = 0; i < given.count; i++) given.items[i] = enter_operand(call, inputs.items[i], is_taken);
    captures c = {call->state->importer, {.host = b->arena.host}, {.arena = &c.arena}};
    find_captures(&c, graph);
    for (size_t i = 0; i < c.all.count; i++)
        bound[c.all.items[i].id] = enter_operand(call, c.all.items[i].outer, is_taken);
    size_t writes = count_writes(given);
    hx_value *outer_guard = b->guard;
    hx_set_branch_guard(b, outer_guard ? hx_min(b, outer_guard, is_taken) : is_taken);
    hx_operands results = walk_subgraph(call, graph, given);
    hx_set_branch_guard(b, outer_guard);
    for (size_t i = 0; i < c.all.count; i++) bound[c.all.items[i].id] = c.all.items[i].outer;
    hx_arena_free(&c.arena);
    if (count_writes(given) != writes)
        hx_refuse(call, "a branch writes to one of its operands. Return the new value from both branches instead");
    return results;
}

static hx_operands run_subgraph(hx_call *call, const hx_argument *subgraph, hx_operands inputs, int fewest,
                                hx_value *is_taken) {
    const hx_exported_graph *graph = subgraph && subgraph->kind == HX_ARGUMENT_GRAPH ? subgraph->graph : NULL;
    if (!graph || graph->inputs.count != inputs.count || graph->outputs.count < fewest)
        hx_refuse(call, "its subgraph does not match its arguments and results");
    if (!graph || !hx_ok(call)) return (hx_operands){0};
    hx_operands results = is_taken ? walk_branch(call, graph, inputs, is_taken) : walk_subgraph(call, graph, inputs);
    return hx_ok(call) ? results : (hx_operands){0};
}

/* A symbol of the subgraph, such as the `.item()` of a loop's counter, may have a new value each time. */
hx_operands hx_run_subgraph(hx_call *call, const hx_argument *subgraph, hx_operands inputs, int fewest,
                            hx_value *is_taken) {
    hx_symbols outer;
    hx_symbols_enter(&call->state->importer->symbols, &outer);
    hx_operands results = run_subgraph(call, subgraph, inputs, fewest, is_taken);
    hx_symbols_leave(&call->state->importer->symbols, &outer);
    return results;
}

static hx_tensor *choose_tensor(hx_call *call, hx_value *condition, hx_tensor *if_true, hx_tensor *if_false) {
    hx_builder *b = call->b;
    if (hx_bounded_axes(if_true) || hx_bounded_axes(if_false))
        hx_refuse(call, "a branch gives a length that depends on the data. Select outside the branches instead");
    if (!hx_shape_equal(&if_true->shape, &if_false->shape))
        hx_refuse(call, "its branches give different shapes. Pad their results to one shape");
    hx_value *x = hx_tensor_read(b, if_true), *y = hx_tensor_read(b, if_false);
    return hx_tensor_like(b, if_true, x == y ? x : hx_where(b, condition, x, y), if_true->dtype);
}

hx_operand hx_choose_operand(hx_call *call, hx_value *condition, hx_operand if_true, hx_operand if_false) {
    hx_builder *b = call->b;
    hx_operand chosen = if_true;
    if (if_true.kind == HX_OPERAND_MISSING || if_false.kind == HX_OPERAND_MISSING) return (hx_operand){0};
    if (if_true.kind != if_false.kind || if_true.sequence.count != if_false.sequence.count) {
        hx_refuse(call, "the length of a sequence, or whether an optional has a value, depends on the data");
    } else if (chosen.kind == HX_OPERAND_TENSOR) {
        chosen.tensor = choose_tensor(call, condition, if_true.tensor, if_false.tensor);
    } else if (chosen.kind == HX_OPERAND_NUMBER) {
        hx_value *x = hx_operand_value(b, if_true);
        chosen.number = hx_number_of(b, hx_where(b, condition, x, hx_number_value(b, if_false.number, x->type.dtype)));
    } else if (chosen.kind == HX_OPERAND_SEQUENCE) {
        chosen.sequence.items = hx_call_alloc(call, (size_t)chosen.sequence.count, sizeof(hx_tensor *));
        for (int i = 0; hx_ok(call) && i < chosen.sequence.count; i++)
            chosen.sequence.items[i] =
                choose_tensor(call, condition, if_true.sequence.items[i], if_false.sequence.items[i]);
    }
    return hx_ok(call) ? chosen : (hx_operand){0};
}

void hx_yield_copy(hx_call *call, hx_operand operand) {
    hx_tensor *tensor = operand.kind == HX_OPERAND_TENSOR ? operand.tensor : NULL;
    if (tensor) operand.tensor = hx_tensor_like(call->b, tensor, hx_tensor_read(call->b, tensor), tensor->dtype);
    hx_yield_operand(call, operand);
}

void hx_yield_branches(hx_call *call, hx_value *predicate, const hx_argument *if_true, const hx_argument *if_false,
                       hx_operands inputs) {
    hx_builder *b = call->b;
    int count = hx_result_count(call);
    hx_number truth = hx_number_of(b, hx_cast(b, predicate, HX_BOOL));
    hx_operands first =
        hx_run_subgraph(call, truth.value || truth.integer ? if_true : if_false, inputs, count, truth.value);
    hx_operands second = truth.value ? hx_run_subgraph(call, if_false, inputs, count, hx_not(b, truth.value)) : first;
    for (int i = 0; i < count && i < first.count && i < second.count; i++)
        hx_yield_copy(call, truth.value ? hx_choose_operand(call, truth.value, first.items[i], second.items[i])
                                        : first.items[i]);
}

/* The arguments are (predicate, true branch, false branch, operands). */
static void cond(hx_call *call) {
    hx_argument_list all = hx_consume_all(call);
    hx_value *predicate =
        all.count == 4 ? hx_operand_value(call->b, hx_resolve(call->state->importer, &all.items[0])) : NULL;
    HX_REFUSE_IF(call, !predicate || all.items[3].kind != HX_ARGUMENT_LIST,
                 "it needs a predicate, two subgraphs and a list of operands");
    hx_yield_branches(call, predicate, &all.items[1], &all.items[2], hx_resolve_all(call, all.items[3].list));
}

enum { AS_IT_IS, WITH_GRAD_MODE, WITH_HINTS };

/* The arguments are (settings..., subgraph, operands...). Autocast needs no work: the declared dtypes reflect it. */
static void inline_subgraph(hx_call *call) {
    hx_argument_list all = hx_consume_all(call);
    int at = 0;
    while (at < all.count && all.items[at].kind != HX_ARGUMENT_GRAPH) at++;
    HX_REFUSE_IF(call, at == all.count, "it has no subgraph");
    hx_argument_list operands = {all.items + at + 1, all.count - at - 1};
    if (operands.count > 0 && operands.items[0].kind == HX_ARGUMENT_TEXT) /* skip the name of a shared subgraph */
        operands = (hx_argument_list){operands.items + 1, operands.count - 1};
    /* hints_wrapper takes its operands as one list. Keywords, which export does not allow, and the hints follow. */
    if (call->variant == WITH_HINTS && operands.count > 0 && operands.items[0].kind == HX_ARGUMENT_LIST)
        operands = operands.items[0].list;
    bool detaches = call->variant == WITH_GRAD_MODE && all.items[0].kind == HX_ARGUMENT_BOOL && !all.items[0].integer;
    hx_operands results =
        run_subgraph(call, &all.items[at], hx_resolve_all(call, operands), hx_result_count(call), NULL);
    for (int i = 0; i < HX_MIN(results.count, hx_result_count(call)); i++) {
        hx_operand result = results.items[i];
        if (detaches && result.kind == HX_OPERAND_TENSOR) result.tensor = hx_view_detach(call->b, result.tensor);
        hx_yield_operand(call, result);
    }
}

const hx_rule hx_subgraph_rules[] = {
    {"higher_order::wrap_with_set_grad_enabled", inline_subgraph, WITH_GRAD_MODE},
    {"higher_order::wrap_with_autocast higher_order::invoke_subgraph higher_order::wrap", inline_subgraph},
    {"higher_order::hints_wrapper", inline_subgraph, WITH_HINTS},
    {"higher_order::cond", cond},
    {0},
};
