/* Runs a node's translation, and lets that call ATen rules through nodes that are made up for the purpose. */
#include "import/onnx/op.h"

#include <string.h>

#include "import/core/lengths.h"
#include "import/onnx/sizes.h"
#include "import/onnx/types.h"
#include "import/stages.h"

hx_dtype hx_onnx_arg_dtype(hx_call *call, const char *name, hx_dtype fallback, int *out_bits) {
    if (out_bits) *out_bits = 0;
    if (!hx_has_arg(call, name)) return fallback;
    const hx_onnx_type *type = hx_onnx_type_of(hx_arg_int(call, name, 0));
    if (!type->is_supported || (type->bits && !out_bits)) hx_refuse(call, "%s tensors are not supported", type->name);
    if (out_bits) *out_bits = type->bits;
    return hx_ok(call) ? type->dtype : fallback;
}

static hx_argument operand_argument(hx_call *call, const char *name, hx_operand operand) {
    hx_declared *declared = hx_call_alloc(call, 1, sizeof *declared);
    hx_operand *bound = hx_call_alloc(call, 1, sizeof *bound);
    if (!declared || !bound || (operand.kind == HX_OPERAND_TENSOR && !operand.tensor)) return (hx_argument){name};
    *bound = operand;
    *declared = (hx_declared){.name = name, .is_tensor = operand.kind == HX_OPERAND_TENSOR, .bound = bound};
    return (hx_argument){name, HX_ARGUMENT_VALUE, .value = declared};
}

static hx_argument to_argument(hx_call *call, hx_given given);

static hx_given item_of(const hx_given *list, int index) {
    switch (list->kind) {
    case HX_GIVEN_INTS: return HX_ARG("", list->ints.items[index]);
    case HX_GIVEN_REALS: return HX_ARG("", list->reals.items[index]);
    case HX_GIVEN_NUMBERS: return HX_ARG("", list->numbers.items[index]);
    case HX_GIVEN_SHAPE: return HX_ARG("", list->shape.dims[index]);
    case HX_GIVEN_TENSORS: return HX_ARG("", list->tensors.items[index]);
    default: return HX_ARG("", list->values.items[index]);
    }
}

static hx_argument list_argument(hx_call *call, const hx_given *given, int count) {
    hx_argument_list list = {hx_call_alloc(call, (size_t)count, sizeof(hx_argument))};
    for (; list.items && list.count < count; list.count++)
        list.items[list.count] = to_argument(call, item_of(given, list.count));
    return (hx_argument){given->name, HX_ARGUMENT_LIST, .list = list};
}

static hx_argument number_argument(hx_call *call, const char *name, hx_number number) {
    if (number.value) return operand_argument(call, name, (hx_operand){HX_OPERAND_NUMBER, .number = number});
    if (number.dtype == HX_F64) return (hx_argument){name, HX_ARGUMENT_REAL, .real = number.real};
    return (hx_argument){name, number.dtype == HX_BOOL ? HX_ARGUMENT_BOOL : HX_ARGUMENT_INT, .integer = number.integer};
}

static hx_argument complex_argument(hx_call *call, const char *name, hx_value *pairs) {
    hx_argument argument = to_argument(call, HX_ARG(name, pairs));
    if (argument.kind == HX_ARGUMENT_VALUE) argument.value->is_complex = true;
    return argument;
}

static hx_argument to_argument(hx_call *call, hx_given given) {
    switch (given.kind) {
    case HX_GIVEN_VALUE:
        given.tensor = given.value ? hx_tensor_create(call->b, given.value, hx_real_dtype(&given.value->type)) : NULL;
        return operand_argument(call, given.name, (hx_operand){HX_OPERAND_TENSOR, given.tensor});
    case HX_GIVEN_PAIRS: return complex_argument(call, given.name, given.value);
    case HX_GIVEN_TENSOR: return operand_argument(call, given.name, (hx_operand){HX_OPERAND_TENSOR, given.tensor});
    case HX_GIVEN_NUMBER: return number_argument(call, given.name, given.number);
    case HX_GIVEN_TEXT: return (hx_argument){given.name, given.text ? HX_ARGUMENT_TEXT : 0, .text = given.text};
    case HX_GIVEN_DTYPE: return (hx_argument){given.name, HX_ARGUMENT_DTYPE, .dtype = given.dtype};
    case HX_GIVEN_INTS: return list_argument(call, &given, given.ints.count);
    case HX_GIVEN_REALS: return list_argument(call, &given, given.reals.count);
    case HX_GIVEN_NUMBERS: return list_argument(call, &given, given.numbers.count);
    case HX_GIVEN_SHAPE: return list_argument(call, &given, given.shape.rank);
    case HX_GIVEN_TENSORS: return list_argument(call, &given, given.tensors.count);
    default: return list_argument(call, &given, given.values.count);
    }
}

static void declare_shape(hx_call *call, hx_declared *result, const hx_shape *shape) {
    result->sizes = hx_call_alloc(call, (size_t)shape->rank, sizeof(hx_size));
    result->strides = hx_call_alloc(call, (size_t)shape->rank, sizeof(hx_size));
    if (!hx_ok(call)) return;
    result->infers_shape = false;
    for (; result->rank < shape->rank; result->rank++) result->sizes[result->rank].number = shape->dims[result->rank];
}

/* "aten.max.dim" for "max.dim", and "torchvision.nms" for "torchvision::nms". */
static const char *qualified(hx_call *call, const char *op) {
    const char *colons = strstr(op, "::");
    const char *text = colons ? hx_arena_printf(&call->b->scratch, "%.*s.%s", (int)(colons - op), op, colons + 2)
                              : hx_arena_printf(&call->b->scratch, "aten.%s", op);
    if (!text) hx_builder_fail_memory(call->b);
    return text;
}

/* A node of an ATen op with `count` results, which has the names of the ONNX node. NULL on failure. */
static hx_exported_node *start_node(hx_call *call, const char *op, int count) {
    hx_exported_node *node = hx_call_alloc(call, 1, sizeof *node);
    hx_source *source = hx_call_alloc(call, 1, sizeof *source);
    hx_argument *outputs = hx_call_alloc(call, (size_t)count, sizeof *outputs);
    hx_declared *results = hx_call_alloc(call, (size_t)count, sizeof *results);
    const char *name = qualified(call, op);
    if (!hx_ok(call)) return NULL;
    *source = *call->state->node->source;
    source->op = name;
    for (int i = 0; i < count; i++) {
        results[i] =
            (hx_declared){.name = op, .is_tensor = true, .needed = true, .infers_shape = true, .infers_dtype = true};
        outputs[i] = (hx_argument){"", HX_ARGUMENT_VALUE, .value = &results[i]};
    }
    *node = (hx_exported_node){.source = source, .outputs = {outputs, count}, .needed = true};
    return node;
}

static void give_arguments(hx_call *call, hx_exported_node *node, hx_given_list given) {
    hx_declared *first = node->outputs.items[0].value;
    node->inputs.items = hx_call_alloc(call, (size_t)given.count, sizeof(hx_argument));
    for (int i = 0; hx_ok(call) && i < given.count; i++) {
        const hx_given *item = &given.items[i];
        if (item->name) node->inputs.items[node->inputs.count++] = to_argument(call, *item);
        if (item->kind == HX_GIVEN_DTYPE) {
            first->dtype = item->dtype;
            first->infers_dtype = false;
        } else if (!item->name) {
            declare_shape(call, first, &item->shape);
        }
    }
}

/* Sets the dtype that a rule sees for each result whose dtype is not declared. */
static void expect_dtype(const hx_exported_node *node, hx_dtype dtype) {
    for (int i = 0; i < node->outputs.count; i++) {
        const hx_argument *output = &node->outputs.items[i];
        if (output->kind == HX_ARGUMENT_VALUE && output->value->infers_dtype) output->value->dtype = dtype;
    }
}

/* Calls the node's rule. Returns its results, or NULL on failure. */
static hx_operand *lower(hx_call *call, const hx_exported_node *node) {
    if (!hx_ok(call)) return NULL;
    struct hx_call_state state = {call->state->importer, node};
    expect_dtype(node, hx_promoted_operands(&(hx_call){.b = call->b, .state = &state}));
    return hx_lower_within(call, node);
}

hx_tensors hx_aten_call(hx_call *call, int count, const char *op, hx_given_list given) {
    hx_exported_node *node = start_node(call, op, HX_MAX(count, 1));
    if (node) give_arguments(call, node, given);
    const hx_operand *results = lower(call, node);
    hx_tensor **tensors = hx_call_alloc(call, (size_t)count, sizeof(hx_tensor *));
    for (int i = 0; results && hx_ok(call) && i < count; i++) {
        hx_value *value = results[i].kind == HX_OPERAND_NUMBER ? hx_operand_value(call->b, results[i]) : NULL;
        tensors[i] = value ? hx_tensor_create(call->b, value, value->type.dtype) : results[i].tensor;
        if (!tensors[i]) hx_refuse(call, "using its result %d is not supported", i);
    }
    return hx_ok(call) ? (hx_tensors){tensors, count} : (hx_tensors){0};
}

hx_tensor *hx_aten_first(hx_call *call, const char *op, hx_given_list given) {
    hx_tensors results = hx_aten_call(call, 1, op, given);
    return results.count ? results.items[0] : call->state->importer->poison;
}

/* A node whose results are those that the ONNX node has yet to yield. NULL on failure. */
static hx_exported_node *start_last_node(hx_call *call, const char *op) {
    int done = call->state->yielded;
    hx_exported_node *node = start_node(call, op, HX_MAX(hx_result_count(call) - done, 1));
    for (int i = 0; node && i < node->outputs.count; i++)
        node->outputs.items[i].value->needed = hx_result_is_needed(call, done + i);
    return node;
}

static void yield_results(hx_call *call, const hx_exported_node *node) {
    const hx_operand *results = lower(call, node);
    for (int i = 0; results && i < node->outputs.count; i++) {
        if (results[i].kind == HX_OPERAND_NUMBER)
            hx_yield(call, hx_operand_value(call->b, results[i]));
        else
            hx_yield_operand(call, results[i]);
    }
}

void hx_aten_yield(hx_call *call, const char *op, hx_given_list given) {
    hx_exported_node *node = start_last_node(call, op);
    if (node) give_arguments(call, node, given);
    yield_results(call, node);
}

static void forward(hx_call *call, const char *op) {
    hx_exported_node *node = start_last_node(call, op);
    if (node) node->inputs = hx_consume_all(call);
    yield_results(call, node);
}

hx_tensor *hx_keep_lengths(hx_builder *b, hx_tensor *result, const hx_tensor *from, int axes) {
    axes &= hx_bounded_axes(from);
    if (!axes) return result;
    result = hx_tensor_like(b, result, hx_tensor_read(b, result), result->dtype);
    for (int axis = 0; hx_builder_ok(b) && axis < result->shape.rank; axis++)
        if (axes >> axis & 1 && !result->lengths[axis]) result->lengths[axis] = from->lengths[axis];
    return result;
}

typedef bool tensor_test(const hx_tensor *tensor);

static bool is_float(const hx_tensor *tensor) { return hx_dtype_is_float(tensor->dtype); }
static bool is_bounded(const hx_tensor *tensor) { return hx_bounded_axes(tensor) != 0; }

static const hx_tensor *first_operand(const hx_call *call, hx_argument_list list, tensor_test *test) {
    const hx_tensor *found = NULL;
    for (int i = 0; !found && i < list.count; i++) {
        hx_operand operand = hx_call_operand(call, &list.items[i]);
        if (list.items[i].kind == HX_ARGUMENT_LIST) found = first_operand(call, list.items[i].list, test);
        if (operand.kind == HX_OPERAND_TENSOR && test(operand.tensor)) found = operand.tensor;
    }
    return found;
}

static void translate(hx_call *call) {
    const hx_exported_node *node = call->state->node;
    const hx_onnx_op *op = node->onnx;
    HX_REFUSE_IF(call, !op->takes_bounded && first_operand(call, node->inputs, is_bounded),
                 "it cannot take a tensor whose length depends on the data");
    const hx_tensor *real = first_operand(call, node->inputs, is_float);
    expect_dtype(node, real ? real->dtype : HX_F32);
    call->variant = op->variant;
    if (op->lower)
        op->lower(call);
    else
        forward(call, op->aten);
    for (int i = 0; hx_ok(call) && i < call->state->yielded; i++) {
        hx_operand *result = &call->state->results[i];
        if (result->kind == HX_OPERAND_TENSOR) result->tensor = hx_fold_known_sizes(call->b, result->tensor);
    }
}

const hx_rule hx_onnx_rule = {"onnx", translate};
