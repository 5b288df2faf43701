/* Rules for higher-order ops, such as torch.cond, which inline their subgraphs. Their arguments are positional. */

#include "import/core/elementwise.h"
#include "import/core/gradients.h"
#include "import/core/lengths.h"
#include "import/stages.h"
#include "ir/adapt.h"

/* Walks a subgraph and returns its outputs, or NULL on failure. Its inputs are bound to `given`, or to `operands` if
 * `given` is NULL. */
static hx_operand *run_subgraph(hx_call *call, const hx_argument *subgraph, hx_argument_list operands,
                                hx_operand *given) {
    hx_importer *importer = call->state->importer;
    const hx_exported_graph *graph = subgraph->kind == HX_ARGUMENT_GRAPH ? subgraph->graph : NULL;
    if (!graph || graph->inputs.count != operands.count || graph->outputs.count < hx_result_count(call)) {
        hx_refuse(call, "its subgraph does not match its arguments and results");
        return NULL;
    }
    for (int i = 0; i < operands.count; i++)
        if (graph->inputs.items[i].kind == HX_ARGUMENT_VALUE)
            hx_bind(importer, graph->inputs.items[i].value,
                    given ? given[i] : hx_resolve(importer, &operands.items[i]));
    hx_walk(importer, graph);
    hx_set_source(call->b, call->state->node->source);
    hx_operand *results = hx_call_alloc(call, (size_t)graph->outputs.count, sizeof *results);
    for (int i = 0; results && i < graph->outputs.count; i++)
        results[i] = hx_resolve(importer, &graph->outputs.items[i]);
    return hx_ok(call) ? results : NULL;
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
    hx_operand *results = run_subgraph(call, &all.items[at], operands, NULL);
    for (int i = 0; results && i < hx_result_count(call); i++) {
        if (detaches && results[i].kind == HX_OPERAND_TENSOR)
            results[i].tensor = hx_view_detach(call->b, results[i].tensor);
        hx_yield_operand(call, results[i]);
    }
}

static size_t count_writes(const hx_operand *operands, int count) {
    size_t writes = 0;
    for (int i = 0; i < count; i++)
        if (operands[i].kind == HX_OPERAND_TENSOR) writes += operands[i].tensor->root->version;
    return writes;
}

/* Blocks the gradient from a branch that is not taken. It should be zero, but 0 times an infinite slope is NaN. */
static hx_tensor *enter_branch(hx_call *call, hx_tensor *tensor, hx_value *is_taken) {
    hx_builder *b = call->b;
    hx_value *x = hx_tensor_read(b, tensor); /* read it now, or a view would cache a value built under the guard */
    if (!hx_will_differentiate(call) || !hx_has_float_dtype(x) || hx_is_constant(x)) return tensor;
    return hx_tensor_like(b, tensor, hx_where(b, is_taken, x, hx_unary(b, HX_OP_DETACH, x)), tensor->dtype);
}

/* Walks a branch that is always computed. The builder's guard keeps it from failing the run when it is not taken. */
static hx_operand *run_branch(hx_call *call, const hx_argument *subgraph, hx_argument_list operands,
                              hx_value *is_taken) {
    hx_builder *b = call->b;
    hx_operand *given = hx_call_alloc(call, (size_t)operands.count, sizeof *given);
    if (!given) return NULL;
    for (int i = 0; i < operands.count; i++) {
        given[i] = hx_resolve(call->state->importer, &operands.items[i]);
        if (given[i].kind == HX_OPERAND_TENSOR) given[i].tensor = enter_branch(call, given[i].tensor, is_taken);
    }
    size_t writes = count_writes(given, operands.count);
    hx_value *outer_guard = b->guard;
    hx_set_branch_guard(b, outer_guard ? hx_min(b, outer_guard, is_taken) : is_taken);
    hx_operand *results = run_subgraph(call, subgraph, operands, given);
    hx_set_branch_guard(b, outer_guard);
    if (count_writes(given, operands.count) != writes)
        hx_refuse(call, "a branch writes to one of its operands. Return the new value from both branches instead");
    return results;
}

static bool is_bounded(hx_operand operand) {
    return operand.kind == HX_OPERAND_TENSOR && hx_bounded_axes(operand.tensor);
}

/* The arguments are (predicate, true branch, false branch, operands). Both branches run unless the predicate is
 * known. */
static void cond(hx_call *call) {
    hx_builder *b = call->b;
    hx_argument_list all = hx_consume_all(call);
    hx_value *predicate = all.count == 4 ? hx_operand_value(b, hx_resolve(call->state->importer, &all.items[0])) : NULL;
    HX_REFUSE_IF(call, !predicate || all.items[3].kind != HX_ARGUMENT_LIST,
                 "it needs a predicate, two subgraphs and a list of operands");
    hx_argument_list operands = all.items[3].list;
    hx_number truth = hx_number_of(b, hx_cast(b, predicate, HX_BOOL));
    hx_operand *first = truth.value ? run_branch(call, &all.items[1], operands, truth.value)
                                    : run_subgraph(call, &all.items[truth.integer ? 1 : 2], operands, NULL);
    hx_operand *second = truth.value ? run_branch(call, &all.items[2], operands, hx_not(b, truth.value)) : first;
    for (int i = 0; first && second && i < hx_result_count(call); i++) {
        hx_value *if_true = hx_operand_value(b, first[i]), *if_false = hx_operand_value(b, second[i]);
        if (is_bounded(first[i]) || is_bounded(second[i]))
            hx_refuse(call, "a branch gives a length that depends on the data. Select outside the branches instead");
        if (if_true && if_false && !hx_shape_equal(&if_true->type.shape, &if_false->type.shape))
            hx_refuse(call, "its branches give different shapes. Pad their results to one shape");
        hx_yield(call, !if_true || !if_false ? NULL
                       : truth.value         ? hx_where(b, truth.value, if_true, if_false)
                                             : if_true);
    }
}

const hx_rule hx_subgraph_rules[] = {
    {"higher_order::wrap_with_set_grad_enabled", inline_subgraph, WITH_GRAD_MODE},
    {"higher_order::wrap_with_autocast higher_order::invoke_subgraph higher_order::wrap", inline_subgraph},
    {"higher_order::hints_wrapper", inline_subgraph, WITH_HINTS},
    {"higher_order::cond", cond},
    {0},
};
