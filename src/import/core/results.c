/* How rules learn what results the file declares, and yield them. */
#include "import/core/importer.h"

int hx_result_count(const hx_call *call) { return call->state->node->outputs.count; }

/* The file's declaration of a result. A result that the file does not name is treated as a float32 scalar. */
static const hx_declared *declared_result(const hx_call *call, int index) {
    static const hx_declared absent = {.dtype = HX_F32};
    const hx_argument_list *outputs = &call->state->node->outputs;
    return index < outputs->count && outputs->items[index].kind == HX_ARGUMENT_VALUE ? outputs->items[index].value
                                                                                     : &absent;
}

const hx_exported_node *hx_first_user(const hx_call *call) {
    enum { NEARBY_NODES = 8 };
    const hx_exported_graph *graph = call->state->importer->graph;
    for (size_t i = call->state->position + 1; i < HX_MIN(graph->node_count, call->state->position + NEARBY_NODES);
         i++) {
        hx_argument_list inputs = graph->nodes[i].inputs;
        if (inputs.count && inputs.items->kind == HX_ARGUMENT_VALUE && inputs.items->value == declared_result(call, 0))
            return &graph->nodes[i];
    }
    return NULL;
}

bool hx_result_is_needed(const hx_call *call, int index) { return declared_result(call, index)->needed; }

hx_dtype hx_result_dtype(const hx_call *call, int index) {
    return hx_computed_dtype(declared_result(call, index)->dtype);
}

hx_dtype hx_result_torch_dtype(const hx_call *call) { return declared_result(call, 0)->dtype; }

int hx_result_rank(const hx_call *call, int index) { return declared_result(call, index)->rank; }

bool hx_result_size(const hx_call *call, int index, int axis, int64_t *out) {
    const hx_declared *result = declared_result(call, index);
    return axis < result->rank && hx_size_value(&call->state->importer->symbols, result->sizes[axis], out) && *out >= 0;
}

bool hx_result_is_placed_like(const hx_call *call, const hx_tensor *tensor) {
    const hx_declared *result = declared_result(call, 0);
    bool same =
        result->dtype == tensor->dtype && result->on_cpu == tensor->on_cpu && result->rank == tensor->shape.rank;
    for (int axis = 0; same && axis < result->rank; axis++) {
        int64_t stride = tensor->layout.strides[axis];
        hx_size_value(&call->state->importer->symbols, result->strides[axis], &stride);
        same = tensor->shape.dims[axis] == 1 || stride == tensor->layout.strides[axis];
    }
    return same;
}

void hx_yield_operand(hx_call *call, hx_operand operand) {
    struct hx_call_state *state = call->state;
    /* An in-place node may list no result, but its rule still yields the value to write. */
    if (hx_ok(call) && state->yielded < HX_MAX(hx_result_count(call), 1)) state->results[state->yielded++] = operand;
}

void hx_yield_tensor(hx_call *call, hx_tensor *tensor) {
    hx_yield_operand(call, (hx_operand){HX_OPERAND_TENSOR, tensor});
}

void hx_yield_number(hx_call *call, hx_number number) {
    hx_yield_operand(call, (hx_operand){HX_OPERAND_NUMBER, .number = number});
}

/* A result whose dtype is not declared keeps its value's, unless that is how the expected dtype is computed. */
static hx_dtype yielded_dtype(const hx_declared *result, const hx_value *value) {
    bool is_as_expected = !result->infers_dtype || hx_computed_dtype(result->dtype) == value->type.dtype;
    return result->name && is_as_expected ? result->dtype : hx_real_dtype(&value->type);
}

void hx_yield(hx_call *call, hx_value *value) {
    const hx_declared *result = declared_result(call, call->state->yielded);
    if (!value)
        hx_yield_operand(call, (hx_operand){HX_OPERAND_MISSING});
    else if (result->name && !result->is_tensor)
        hx_yield_number(call, hx_number_of(call->b, value));
    else
        hx_yield_tensor(call, hx_tensor_create(call->b, value, yielded_dtype(result, value)));
}
