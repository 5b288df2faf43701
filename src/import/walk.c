/* Lowers a graph node by node: finds each node's rule, calls it, and binds the results to the node's output names. */
#include <string.h>

#include "import/core/lengths.h"
#include "import/stages.h"
#include "ir/adapt.h"

/* The shape that the file declares. If a size is unknown, it is set to -1 and the function returns false. */
static bool declared_shape(const hx_importer *importer, const hx_declared *name, hx_shape *out) {
    bool known = !name->infers_shape;
    *out = (hx_shape){name->rank};
    for (int axis = 0; axis < name->rank; axis++) {
        out->dims[axis] = -1;
        known &= hx_size_value(&importer->symbols, name->sizes[axis], &out->dims[axis]);
    }
    return known;
}

static void place(const hx_importer *importer, const hx_declared *name, hx_tensor *tensor) {
    tensor->is_placed = true;
    tensor->on_cpu = name->on_cpu;
    hx_shape_strides(&tensor->shape, tensor->layout.strides);
    if (!name->strides) return;
    for (int axis = 0; name->rank == tensor->shape.rank && axis < name->rank; axis++)
        hx_size_value(&importer->symbols, name->strides[axis], &tensor->layout.strides[axis]);
    if (!hx_size_value(&importer->symbols, name->offset, &tensor->layout.offset)) tensor->layout.offset = -1;
}

static bool has_declared_shape(hx_importer *importer, const hx_declared *name, const hx_tensor *tensor) {
    if (name->infers_shape) return true;
    bool same = name->rank == tensor->shape.rank;
    for (int axis = 0; same && axis < name->rank; axis++)
        same = tensor->lengths[axis] || hx_size_match(&importer->symbols, name->sizes[axis], tensor->shape.dims[axis]);
    return same;
}

void hx_bind(hx_importer *importer, const hx_declared *name, hx_operand operand) {
    hx_builder *b = &importer->builder;
    if (!hx_builder_ok(b)) return;
    if (operand.kind == HX_OPERAND_TENSOR) {
        bool as_declared = has_declared_shape(importer, name, operand.tensor);
        hx_tensor *tensor = operand.tensor;
        hx_dtype dtype = name->infers_dtype ? tensor->dtype : name->dtype;
        /* 16-bit floats are computed in float32, so a translation need not tell which of them a result is. */
        if (name->infers_shape && dtype != tensor->dtype &&
            hx_computed_dtype(dtype) == hx_computed_dtype(tensor->dtype))
            operand.tensor = hx_tensor_like(b, tensor, hx_tensor_read(b, tensor), dtype);
        if (!name->is_tensor || dtype != operand.tensor->dtype || (!as_declared && !importer->doubts_shapes)) {
            hx_type declared = {dtype, tensor->shape};
            if (!name->infers_shape) declared_shape(importer, name, &declared.shape);
            hx_builder_fail(b, HX_BAD_MODEL, "%s comes out as %s, but the file declares %s", name->name,
                            hx_type_text(&(hx_type){operand.tensor->dtype, operand.tensor->shape}).text,
                            name->is_tensor ? hx_type_text(&declared).text : "a number");
            return;
        }
        if (!operand.tensor->is_placed) place(importer, name, operand.tensor);
    } else if (operand.kind == HX_OPERAND_NUMBER && name->is_tensor) {
        hx_builder_fail(b, HX_BAD_MODEL, "%s comes out as a number, but the file declares a tensor", name->name);
        return;
    } else if (operand.kind == HX_OPERAND_NUMBER && operand.number.dtype == HX_I64 && !operand.number.value) {
        hx_size_match(&importer->symbols, name->number, operand.number.integer);
    }
    importer->operands[name->id] = operand;
}

static bool lacks_operand(const hx_importer *importer, hx_argument_list list) {
    for (int i = 0; i < list.count; i++) {
        const hx_argument *argument = &list.items[i];
        if (argument->kind == HX_ARGUMENT_LIST && lacks_operand(importer, argument->list)) return true;
        if (argument->kind == HX_ARGUMENT_VALUE && hx_resolve(importer, argument).kind == HX_OPERAND_MISSING)
            return true;
    }
    return false;
}

static void check_consumed(hx_call *call) {
    const hx_argument_list *inputs = &call->state->node->inputs;
    for (int i = 0; i < inputs->count; i++) {
        const hx_argument *argument = &inputs->items[i];
        if (call->state->consumed[i] || argument->kind == HX_ARGUMENT_NONE || argument->kind == HX_ARGUMENT_PLACEMENT ||
            strcmp(argument->name, "pin_memory") == 0 || strcmp(argument->name, "non_blocking") == 0)
            continue;
        hx_refuse(call, "its argument '%s' is not supported", argument->name);
    }
}

/* For an in-place or `out=` op: writes the first result into `argument`, and makes that tensor the result. */
static void write_result(hx_call *call, const hx_argument *argument) {
    hx_importer *importer = call->state->importer;
    hx_operand target = hx_resolve(importer, argument), *result = &call->state->results[0];
    HX_REFUSE_IF(call,
                 argument->kind != HX_ARGUMENT_VALUE || target.kind != HX_OPERAND_TENSOR ||
                     result->kind != HX_OPERAND_TENSOR,
                 "in place or with out=, it must write one tensor");
    /* Rebind the name and write nothing for an op such as `transpose_`, which only changes the view, or for an empty
     * `out` tensor, which PyTorch would reallocate. */
    if (result->tensor->root == target.tensor->root || hx_shape_count(&target.tensor->shape) == 0) {
        importer->operands[argument->value->id] = *result;
        return;
    }
    hx_write_unpadded(call->b, target.tensor, hx_tensor_read(call->b, result->tensor));
    *result = target;
}

static void copy_results(hx_call *call) {
    for (int i = 0; i < hx_result_count(call); i++) {
        hx_operand *result = &call->state->results[i];
        if (result->kind == HX_OPERAND_TENSOR)
            result->tensor =
                hx_tensor_like(call->b, result->tensor, hx_tensor_read(call->b, result->tensor), result->tensor->dtype);
    }
}

static void bind_results(hx_call *call) {
    hx_importer *importer = call->state->importer;
    const hx_exported_node *node = call->state->node;
    for (int i = 0; i < node->outputs.count && hx_ok(call); i++) {
        if (node->outputs.items[i].kind != HX_ARGUMENT_VALUE) continue;
        const hx_declared *name = node->outputs.items[i].value;
        hx_operand result = call->state->results[i];
        if (result.kind == HX_OPERAND_MISSING && name->needed)
            hx_refuse(call, "using its result %d is not supported", i);
        if (name->unsupported || (!name->needed && i > 0)) continue;
        /* Older PyTorch releases declare an LSTM's final states with an extra axis that they do not really have. */
        importer->doubts_shapes |= name->rank == 4 && strcmp(node->source->op, "aten.lstm.input") == 0;
        hx_bind(importer, name, result);
        if (result.kind != HX_OPERAND_TENSOR || !hx_ok(call)) continue;
        hx_value *value = hx_tensor_read(call->b, result.tensor);
        if (!hx_is_constant(value)) hx_add_origin(call->b, value, node->source, i);
    }
}

/* Prepares a call of the node's rule, given the call's state with its importer and node. */
static hx_call start_call(struct hx_call_state *state, const hx_rule *rule) {
    hx_builder *b = &state->importer->builder;
    const hx_exported_node *node = state->node;
    state->consumed = hx_builder_scratch(b, (size_t)node->inputs.count, sizeof(bool));
    state->results = hx_builder_scratch(b, (size_t)node->outputs.count + 1, sizeof(hx_operand));
    const char *overload = node->is_onnx ? NULL : strchr(strchr(node->source->op, '.') + 1, '.');
    return (hx_call){b, rule->variant, overload ? overload + 1 : "default", state};
}

static void apply_rule(hx_call *call, const hx_rule *rule) {
    hx_dtype outer_real = call->b->real;
    hx_compute_in(call->b, hx_real_dtype_for(call));
    if (call->state->node->is_onnx)
        rule->lower(call);
    else
        hx_lower_by_rule(call, rule);
    hx_compute_in(call->b, outer_real);
    check_consumed(call);
}

hx_operand *hx_lower_within(hx_call *outer, const hx_exported_node *node) {
    struct hx_call_state state = {outer->state->importer, node, .position = outer->state->position};
    hx_derivation derivation;
    const hx_rule *rule = hx_find_rule(state.importer, node, &derivation);
    if (!rule) {
        hx_builder_fail(outer->b, HX_INTERNAL, "there is no rule for %s", node->source->op);
        return NULL;
    }
    hx_call call = start_call(&state, rule);
    if (hx_ok(&call)) apply_rule(&call, rule);
    return hx_ok(&call) ? state.results : NULL;
}

static void call_rule(hx_importer *importer, const hx_exported_node *node, const hx_rule *rule,
                      hx_derivation derivation) {
    struct hx_call_state state = {importer, node, .position = (size_t)(node - importer->graph->nodes),
                                  .rounds = hx_must_round(importer, node)};
    state.takes_gradient = importer->options->mode == HX_IMPORT_TRAINING && hx_takes_gradient(importer, node->inputs);
    hx_call call = start_call(&state, rule);
    if (!state.consumed || !state.results) return;

    const hx_argument *target = derivation == HX_IN_PLACE && node->inputs.count > 0 ? &node->inputs.items[0] : NULL;
    for (int i = 0; derivation != HX_DEFINED && i < node->inputs.count; i++)
        if (strcmp(node->inputs.items[i].name, "out") == 0 && node->inputs.items[i].kind == HX_ARGUMENT_VALUE) {
            target = &node->inputs.items[i];
            state.consumed[i] = true;
        }
    apply_rule(&call, rule);
    if (hx_ok(&call) && state.rounds) hx_round_results(&call);
    if (hx_ok(&call) && derivation == HX_COPYING) copy_results(&call);
    if (hx_ok(&call) && target) write_result(&call, target);
    bind_results(&call);
}

static const char *unsupported_result(const hx_exported_node *node) {
    for (int i = 0; i < node->outputs.count; i++) {
        const hx_argument *output = &node->outputs.items[i];
        if (output->kind == HX_ARGUMENT_VALUE && output->value->unsupported && (i == 0 || output->value->needed))
            return output->value->unsupported;
    }
    return NULL;
}

/* Binds a refused node's results to placeholder inputs, so that later nodes can be checked too. The graph is not
 * used. */
static void stand_in_for_results(hx_importer *importer, const hx_exported_node *node) {
    hx_builder *b = &importer->builder;
    for (int i = 0; i < node->outputs.count; i++) {
        if (node->outputs.items[i].kind != HX_ARGUMENT_VALUE) continue;
        const hx_declared *name = node->outputs.items[i].value;
        hx_shape shape;
        importer->operands[name->id] = (hx_operand){HX_OPERAND_MISSING};
        if (!name->is_tensor || name->unsupported || !declared_shape(importer, name, &shape) ||
            !hx_shape_is_valid(&shape))
            continue;
        hx_value *value = hx_add_input(b, name->name, (hx_type){name->dtype, shape});
        hx_bind(importer, name, (hx_operand){HX_OPERAND_TENSOR, hx_tensor_create(b, value, name->dtype)});
    }
}

static void record_refusal(hx_importer *importer, const hx_exported_node *node, hx_status status) {
    hx_arena *arena = &importer->builder.ir->arena;
    hx_refusal refusal = {node->source, hx_arena_text(arena, importer->error.message, strlen(importer->error.message))};
    if (!refusal.reason || !HX_PUSH(arena, &importer->out->refusals, refusal))
        hx_builder_fail_memory(&importer->builder);
    if (importer->first_refusal == HX_OK) importer->first_refusal = status;
}

static void visit(hx_importer *importer, const hx_exported_node *node) {
    hx_builder *b = &importer->builder;
    if (!HX_PUSH(&b->ir->arena, &importer->out->nodes, node->source)) hx_builder_fail_memory(b);
    hx_set_source(b, node->source);
    hx_derivation derivation;
    const hx_rule *rule = hx_find_rule(importer, node, &derivation);
    const char *unsupported = unsupported_result(node);
    bool skipped = lacks_operand(importer, node->inputs);
    bool loses_backward = node->has_own_backward && importer->options->mode == HX_IMPORT_TRAINING &&
                          hx_takes_gradient(importer, node->inputs);
    if (loses_backward)
        hx_builder_fail(b, HX_UNSUPPORTED,
                        "export drops the backward of an autograd.Function or a hook, so the gradient would be wrong. "
                        "Write it with detach(), as in x + (x.round() - x).detach(), or train only what follows it");
    else if (node->refusal)
        hx_builder_fail(b, HX_UNSUPPORTED, "%s", node->refusal);
    else if (unsupported)
        hx_builder_fail(b, HX_UNSUPPORTED, "%s tensors are not supported", unsupported);
    else if (!rule && hx_explain_missing_rule(importer, node))
        hx_builder_fail(b, HX_UNSUPPORTED, "%s", hx_explain_missing_rule(importer, node));
    else if (!rule)
        hx_refuse_undefined(importer, node);
    else if (!skipped)
        call_rule(importer, node, rule, derivation);

    hx_status status = b->status;
    if ((status == HX_OK && !skipped) || status == HX_NO_MEMORY || status == HX_CANCELLED) return;
    hx_builder_recover(b);
    /* An unsupported node is harmless if nothing uses it, as with the random number drawn for a disabled LayerDrop. */
    if (!node->needed && !loses_backward && (status == HX_OK || status == HX_UNSUPPORTED)) return;
    if (status == HX_OK && importer->first_refusal == HX_OK)
        status =
            hx_fail(&importer->error, HX_UNSUPPORTED, "it takes a custom object, or a tensor of an unsupported kind");
    if (status != HX_OK) record_refusal(importer, node, status);
    stand_in_for_results(importer, node);
}

void hx_walk(hx_importer *importer, const hx_exported_graph *graph) {
    const hx_exported_graph *outer = importer->graph;
    importer->graph = graph;
    for (size_t i = 0; i < graph->node_count && hx_builder_ok(&importer->builder); i++) {
        visit(importer, &graph->nodes[i]);
        i += importer->nodes_to_skip;
        importer->nodes_to_skip = 0;
    }
    importer->graph = outer;
}
