/* How rules read their arguments. */
#include <math.h>
#include <string.h>

#include "import/core/importer.h"

const hx_argument *hx_find_argument(const hx_call *call, const char *name) {
    const hx_argument_list *inputs = &call->state->node->inputs;
    for (int i = 0; i < inputs->count; i++)
        if (strcmp(inputs->items[i].name, name) == 0)
            return inputs->items[i].kind == HX_ARGUMENT_NONE ? NULL : &inputs->items[i];
    return NULL;
}

static const hx_argument *consume(hx_call *call, const char *name) {
    const hx_argument *argument = hx_find_argument(call, name);
    if (argument) call->state->consumed[argument - call->state->node->inputs.items] = true;
    return argument;
}

hx_argument_list hx_consume_all(hx_call *call) {
    hx_argument_list all = call->state->node->inputs;
    for (int i = 0; i < all.count; i++) call->state->consumed[i] = true;
    return all;
}

static hx_argument_list consume_list(hx_call *call, const char *name) {
    const hx_argument *argument = consume(call, name);
    if (argument && argument->kind == HX_ARGUMENT_LIST) return argument->list;
    return (hx_argument_list){(hx_argument *)argument, argument ? 1 : 0};
}

hx_operand hx_call_operand(const hx_call *call, const hx_argument *argument) {
    for (size_t i = call->state->substitutes.count; i-- > 0;)
        if (call->state->substitutes.items[i].argument == argument) return call->state->substitutes.items[i].operand;
    return argument ? hx_resolve(call->state->importer, argument) : (hx_operand){HX_OPERAND_MISSING};
}

static hx_value *refuse_kind(hx_call *call, const char *name, const char *expected) {
    return hx_refuse(call, "its argument '%s' is not %s", name, expected);
}

bool hx_has_arg(const hx_call *call, const char *name) { return hx_find_argument(call, name) != NULL; }

static hx_dtype torch_dtype(hx_operand operand) {
    return operand.kind == HX_OPERAND_TENSOR ? operand.tensor->dtype : operand.number.dtype;
}

hx_dtype hx_arg_torch_dtype(const hx_call *call, const char *name) {
    return torch_dtype(hx_call_operand(call, hx_find_argument(call, name)));
}

void hx_arg_irrelevant(hx_call *call, const char *names) {
    const hx_argument_list *inputs = &call->state->node->inputs;
    for (int i = 0; i < inputs->count; i++) call->state->consumed[i] |= hx_matches_one(names, inputs->items[i].name);
}

hx_number hx_number_of(hx_builder *b, hx_value *value) {
    value = hx_reshape(b, value, HX_SCALAR_SHAPE);
    hx_dtype dtype = value->type.dtype, kind = dtype == HX_BOOL ? HX_BOOL : hx_dtype_is_float(dtype) ? HX_F64 : HX_I64;
    if (!hx_builder_ok(b) || !hx_is_constant(value))
        return (hx_number){kind, .value = hx_cast(b, value, kind == HX_F64 ? hx_computed_dtype(dtype) : kind)};
    return (hx_number){kind, hx_load_int(dtype, value->data, 0), hx_load_real(dtype, value->data, 0)};
}

hx_value *hx_number_value(hx_builder *b, hx_number number, hx_dtype dtype) {
    if (number.in_float32 && dtype == HX_F32) return number.in_float32;
    if (number.value) return hx_cast(b, number.value, dtype);
    return number.dtype == HX_F64 ? hx_scalar(b, dtype, number.real) : hx_int_scalar(b, dtype, number.integer);
}

hx_value *hx_operand_value(hx_builder *b, hx_operand operand) {
    if (operand.kind == HX_OPERAND_TENSOR) return hx_tensor_read(b, operand.tensor);
    return operand.kind == HX_OPERAND_NUMBER
               ? hx_number_value(b, operand.number, hx_working_dtype(b, operand.number.dtype))
               : NULL;
}

static hx_value *as_value(hx_call *call, const char *name, hx_operand operand, hx_dtype dtype) {
    if (operand.kind == HX_OPERAND_TENSOR) return hx_cast(call->b, hx_tensor_read(call->b, operand.tensor), dtype);
    if (operand.kind == HX_OPERAND_NUMBER) return hx_number_value(call->b, operand.number, dtype);
    return refuse_kind(call, name, "a tensor or a real number");
}

static hx_value *as_own_value(hx_call *call, const char *name, hx_operand operand) {
    return as_value(call, name, operand, hx_working_dtype(call->b, torch_dtype(operand)));
}

hx_value *hx_arg(hx_call *call, const char *name) {
    return as_own_value(call, name, hx_call_operand(call, consume(call, name)));
}

hx_value *hx_arg_as(hx_call *call, const char *name, hx_dtype dtype) {
    return as_value(call, name, hx_call_operand(call, consume(call, name)), dtype);
}

hx_value *hx_arg_optional(hx_call *call, const char *name) {
    return hx_has_arg(call, name) ? hx_arg(call, name) : NULL;
}

static hx_tensor *as_tensor(hx_call *call, const char *name, hx_operand operand) {
    if (operand.kind == HX_OPERAND_TENSOR) return operand.tensor;
    refuse_kind(call, name, "a tensor");
    return call->state->importer->poison;
}

hx_tensor *hx_arg_tensor(hx_call *call, const char *name) {
    return as_tensor(call, name, hx_call_operand(call, consume(call, name)));
}

static hx_number as_number(hx_call *call, const char *name, hx_operand operand) {
    if (operand.kind == HX_OPERAND_NUMBER) return operand.number;
    if (operand.kind == HX_OPERAND_TENSOR && hx_shape_count(&operand.tensor->shape) == 1)
        return hx_number_of(call->b, hx_tensor_read(call->b, operand.tensor));
    refuse_kind(call, name, "a real number");
    return hx_int_number(0);
}

hx_number hx_arg_number(hx_call *call, const char *name, hx_number fallback) {
    const hx_argument *argument = consume(call, name);
    return argument ? as_number(call, name, hx_call_operand(call, argument)) : fallback;
}

static double known_real(hx_call *call, const char *name, hx_number number) {
    if (number.value)
        hx_refuse(call,
                  "its argument '%s' depends on the data, but must be known when compiling. Make it a constant or a "
                  "size; to vary a length, keep the longest and mask with torch.where",
                  name);
    return number.real;
}

static int64_t known_int(hx_call *call, const char *name, hx_number number) {
    double real = known_real(call, name, number);
    if (number.dtype != HX_F64) return number.integer;
    if (real == trunc(real) && fabs(real) < 0x1p63) return (int64_t)real;
    refuse_kind(call, name, "an integer");
    return 0;
}

int64_t hx_arg_int(hx_call *call, const char *name, int64_t fallback) {
    int64_t integer = known_int(call, name, hx_arg_number(call, name, hx_int_number(fallback)));
    return hx_ok(call) ? integer : fallback;
}

double hx_arg_real(hx_call *call, const char *name, double fallback) {
    return known_real(call, name, hx_arg_number(call, name, hx_real_number(fallback)));
}

bool hx_arg_bool(hx_call *call, const char *name, bool fallback) { return hx_arg_real(call, name, fallback) != 0; }

const char *hx_arg_text(hx_call *call, const char *name, const char *fallback) {
    const hx_argument *argument = consume(call, name);
    if (argument && argument->kind == HX_ARGUMENT_TEXT) return argument->text;
    if (argument) refuse_kind(call, name, "a string");
    return fallback;
}

hx_dtype hx_arg_dtype(hx_call *call, const char *name, hx_dtype fallback) {
    const hx_argument *argument = consume(call, name);
    if (argument && argument->kind == HX_ARGUMENT_DTYPE) return hx_computed_dtype(argument->dtype);
    if (argument) refuse_kind(call, name, "a supported dtype");
    return fallback;
}

/* Consumes a list of numbers. ONNX may give it as a constant tensor, whose elements are then the items. */
static hx_argument_list consume_numbers(hx_call *call, const char *name) {
    hx_argument_list list = consume_list(call, name);
    hx_operand operand = hx_call_operand(call, hx_find_argument(call, name));
    if (operand.kind != HX_OPERAND_TENSOR || hx_shape_count(&operand.tensor->shape) == 1) return list;
    hx_value *x = hx_widen(call->b, hx_tensor_read(call->b, operand.tensor));
    if (hx_count(x) > HX_MAX_NODES) refuse_kind(call, name, "a short list of numbers");
    if (hx_count(x) > 0 && !hx_is_constant(x)) known_real(call, name, (hx_number){.value = x});
    list = (hx_argument_list){hx_ok(call) ? hx_call_alloc(call, (size_t)hx_count(x), sizeof *list.items) : NULL};
    for (size_t i = 0; list.items && i < (size_t)hx_count(x); i++)
        list.items[list.count++] =
            hx_has_float_dtype(x)
                ? (hx_argument){"", HX_ARGUMENT_REAL, .real = hx_load_real(x->type.dtype, x->data, i)}
                : (hx_argument){"", HX_ARGUMENT_INT, .integer = hx_load_int(x->type.dtype, x->data, i)};
    return list;
}

hx_ints hx_arg_ints(hx_call *call, const char *name) {
    hx_argument_list list = consume_numbers(call, name);
    hx_ints ints = {hx_call_alloc(call, (size_t)list.count, sizeof(int64_t))};
    for (; ints.items && ints.count < list.count; ints.count++)
        ints.items[ints.count] =
            known_int(call, name, as_number(call, name, hx_call_operand(call, &list.items[ints.count])));
    return ints;
}

hx_reals hx_arg_reals(hx_call *call, const char *name) {
    hx_argument_list list = consume_numbers(call, name);
    hx_reals reals = {hx_call_alloc(call, (size_t)list.count, sizeof(double))};
    for (; reals.items && reals.count < list.count; reals.count++)
        reals.items[reals.count] =
            known_real(call, name, as_number(call, name, hx_call_operand(call, &list.items[reals.count])));
    return reals;
}

static hx_values read_values(hx_call *call, const char *name, bool optional) {
    hx_argument_list list = consume_list(call, name);
    hx_values values = {hx_call_alloc(call, (size_t)list.count, sizeof(hx_value *))};
    for (; values.items && values.count < list.count; values.count++) {
        const hx_argument *item = &list.items[values.count];
        if (!optional || item->kind != HX_ARGUMENT_NONE)
            values.items[values.count] = as_own_value(call, name, hx_call_operand(call, item));
    }
    return values;
}

hx_values hx_arg_list(hx_call *call, const char *name) { return read_values(call, name, false); }
hx_values hx_arg_optional_list(hx_call *call, const char *name) { return read_values(call, name, true); }

hx_tensors hx_arg_tensors(hx_call *call, const char *name) {
    hx_argument_list list = consume_list(call, name);
    hx_tensors tensors = {hx_call_alloc(call, (size_t)list.count, sizeof(hx_tensor *))};
    for (; tensors.items && tensors.count < list.count; tensors.count++)
        tensors.items[tensors.count] = as_tensor(call, name, hx_call_operand(call, &list.items[tensors.count]));
    return tensors;
}

hx_shape hx_arg_shape(hx_call *call, const char *name) {
    hx_ints sizes = hx_arg_ints(call, name);
    if (sizes.count > HX_MAX_RANK) hx_refuse(call, "tensors of more than %d axes are not supported", HX_MAX_RANK);
    hx_shape shape = {0};
    for (; hx_ok(call) && shape.rank < sizes.count; shape.rank++) shape.dims[shape.rank] = sizes.items[shape.rank];
    return shape;
}

void hx_arg_per_axis(hx_call *call, const char *name, int count, int64_t fallback, int64_t *out) {
    hx_ints given = hx_arg_ints(call, name);
    if (given.count > 1 && given.count != count) refuse_kind(call, name, "one number for each axis");
    for (int i = 0; i < given.count; i++)
        if (given.items[i] < -HX_MAX_ELEMENTS || given.items[i] > HX_MAX_ELEMENTS) refuse_kind(call, name, "in range");
    for (int i = 0; i < count; i++)
        out[i] = !hx_ok(call) || given.count == 0 ? fallback : given.items[given.count == 1 ? 0 : i];
}

int hx_wrap_axis(hx_call *call, int64_t axis, int rank) {
    int count = HX_MAX(rank, 1);
    if (axis >= -count && axis < count) return (int)(axis < 0 ? axis + count : axis);
    hx_builder_fail(call->b, HX_BAD_MODEL, "a tensor of rank %d has no axis %lld", rank, (long long)axis);
    return 0;
}

int hx_arg_axis(hx_call *call, const char *name, int rank, int64_t fallback) {
    return hx_wrap_axis(call, hx_arg_int(call, name, fallback), rank);
}

int hx_arg_axes(hx_call *call, const char *name, int rank) {
    hx_ints listed = hx_arg_ints(call, name);
    int all = (1 << rank) - 1, axes = listed.count ? 0 : all;
    for (int i = 0; i < listed.count; i++) axes |= 1 << hx_wrap_axis(call, listed.items[i], rank);
    return axes & all;
}

/* PyTorch's dtype categories, in rising order: bool, integer, float. */
static int category(hx_dtype dtype) { return dtype == HX_BOOL ? 0 : hx_dtype_is_float(dtype) ? 2 : 1; }

/* torch.promote_types. */
static hx_dtype promote_types(hx_dtype a, hx_dtype b) {
    if (category(a) != category(b)) return category(a) > category(b) ? a : b;
    if (a == b) return a;
    if (hx_dtype_is_float(a)) return a == HX_F64 || b == HX_F64 ? HX_F64 : HX_F32;
    hx_dtype wider = hx_dtype_size(a) >= hx_dtype_size(b) ? a : b;
    if (hx_dtype_size(wider) > 2) return wider;
    return a == HX_U16 || b == HX_U16 ? HX_I32 : HX_I16;
}

/* Operands in falling priority. One of lower priority changes the result's dtype only if its category is higher. */
enum { WITH_AXES, WITHOUT_AXES, NUMBERS, STANDINGS };

static void promote_with(const hx_call *call, const hx_argument *argument, hx_dtype best[STANDINGS]) {
    for (int i = 0; argument && argument->kind == HX_ARGUMENT_LIST && i < argument->list.count; i++)
        promote_with(call, &argument->list.items[i], best);
    hx_operand operand = hx_call_operand(call, argument);
    if (operand.kind != HX_OPERAND_TENSOR && operand.kind != HX_OPERAND_NUMBER) return;
    int standing = operand.kind == HX_OPERAND_NUMBER ? NUMBERS : operand.tensor->shape.rank ? WITH_AXES : WITHOUT_AXES;
    hx_dtype dtype = torch_dtype(operand);
    if (standing == NUMBERS && dtype == HX_F64) dtype = HX_F32; /* a Python float counts as the default dtype */
    best[standing] = promote_types(best[standing], dtype);
}

static hx_dtype settle_promotion(const hx_dtype best[STANDINGS]) {
    hx_dtype result = best[WITH_AXES];
    for (int standing = WITHOUT_AXES; standing < STANDINGS; standing++)
        if (category(best[standing]) > category(result)) result = best[standing];
    return result;
}

hx_dtype hx_promoted(const hx_call *call, const char *const *names) {
    hx_dtype best[STANDINGS] = {HX_BOOL, HX_BOOL, HX_BOOL};
    for (; *names; names++) promote_with(call, hx_find_argument(call, *names), best);
    return settle_promotion(best);
}

hx_dtype hx_promoted_pointwise(const hx_call *call) {
    return HX_PROMOTED(call, "self", "other", "exponent", "min", "max", "tensor1", "tensor2");
}

static bool has_tensor(const hx_call *call, const hx_argument *argument) {
    for (int i = 0; argument->kind == HX_ARGUMENT_LIST && i < argument->list.count; i++)
        if (has_tensor(call, &argument->list.items[i])) return true;
    return hx_call_operand(call, argument).kind == HX_OPERAND_TENSOR;
}

hx_dtype hx_promoted_operands(const hx_call *call) {
    hx_argument all = {"", HX_ARGUMENT_LIST, .list = call->state->node->inputs};
    hx_dtype best[STANDINGS] = {HX_BOOL, HX_BOOL, HX_BOOL};
    promote_with(call, &all, best);
    if (has_tensor(call, &all)) best[NUMBERS] = HX_BOOL;
    return settle_promotion(best);
}

hx_dtype hx_real_dtype_for(const hx_call *call) {
    const hx_exported_node *node = call->state->node;
    /* Quantizing ops hold their scales in float64, and compute in float32. */
    if (strstr(node->source->op, "quantize")) return HX_F32;
    /* `x_float32 += y_float64` adds in float64, and rounds only the sum. */
    if ((hx_op_is_in_place(node->source->op) || hx_has_arg(call, "out")) && hx_promoted_pointwise(call) == HX_F64)
        return HX_F64;
    for (int i = 0; i < node->outputs.count; i++) {
        const hx_argument *result = &node->outputs.items[i];
        if (result->kind == HX_ARGUMENT_VALUE && result->value->is_tensor && !result->value->infers_dtype &&
            hx_dtype_is_float(result->value->dtype))
            return hx_computed_dtype(result->value->dtype);
    }
    hx_dtype best[STANDINGS] = {HX_BOOL, HX_BOOL, HX_BOOL};
    for (int i = 0; i < node->inputs.count; i++) promote_with(call, &node->inputs.items[i], best);
    return settle_promotion(best) == HX_F64 ? HX_F64 : HX_F32;
}

hx_value *hx_arg_rounded(hx_call *call, const char *name, hx_dtype dtype) {
    hx_dtype computed = hx_computed_dtype(dtype);
    return hx_cast(call->b, hx_cast(call->b, hx_arg_as(call, name, computed), dtype), computed);
}
