/* Lowers a call to one opaque node: for a plug-in's kernel, or for the op of a QNN package. */
#include <string.h>

#include "import/stages.h"
#include "ir/rewrite.h"

static hx_value *copy_unnamed(hx_builder *b, const hx_value *constant) {
    hx_value unnamed = *constant;
    unnamed.name = NULL;
    return hx_copy_constant(b, &unnamed);
}

void hx_emit_body(hx_builder *b, const hx_graph *body, hx_value *const *in, hx_value **out) {
    hx_value **mapped = (hx_value **)hx_builder_scratch(b, body->value_count, sizeof *mapped);
    if (!mapped) return;
    for (size_t i = 0; i < body->value_count; i++)
        if (hx_is_constant(body->values[i])) mapped[i] = copy_unnamed(b, body->values[i]);
    for (size_t i = 0; i < body->input_count; i++)
        mapped[body->inputs[i]->id] = hx_cast(b, in[i], body->inputs[i]->type.dtype);
    for (size_t n = 0; n < body->node_count; n++) {
        const hx_node *node = body->nodes[n];
        hx_value **operands = (hx_value **)hx_builder_scratch(b, (size_t)node->input_count, sizeof *operands);
        hx_value *results[HX_MAX_RESULTS];
        if (!operands) return;
        for (int i = 0; i < node->input_count; i++) operands[i] = mapped[node->in[i]->id];
        hx_emit_like(b, node, operands, results);
        for (int i = 0; i < node->output_count; i++) mapped[node->out[i]->id] = results[i];
    }
    for (size_t i = 0; i < body->output_count; i++) out[i] = mapped[body->outputs[i]->id];
}

size_t hx_updated_input(const hx_imported *body, size_t output) {
    size_t input = 0;
    while (strcmp(body->inputs[input].name, body->outputs[output].name) != 0) input++;
    return input;
}

/* The opaque node that is being built. Anything that the node will keep is allocated in the hx_ir's arena. */
typedef struct draft {
    hx_call *call;
    hx_arena *arena;
    hx_opaque *opaque;
    hx_custom_op *custom;
    HX_LIST(hx_tensor *) operands;
    HX_LIST(hx_type) types;
    HX_LIST(size_t) written;
} draft;

static void require_memory(draft *d, bool obtained) {
    if (!obtained) hx_builder_fail_memory(d->call->b);
}

static const char *lasting_text(draft *d, const char *text) {
    const char *copy = hx_arena_text(d->arena, text, strlen(text));
    require_memory(d, copy != NULL);
    return copy ? copy : "";
}

static void convert_operand(draft *d, hx_operand operand, const char *name, hx_op_arg *out) {
    if (operand.kind == HX_OPERAND_TENSOR) {
        out->kind = HX_ARG_TENSOR;
        out->integer = (int64_t)d->operands.count;
        hx_type type = {hx_computed_dtype(operand.tensor->dtype), operand.tensor->shape};
        require_memory(d, HX_PUSH(&d->call->b->scratch, &d->operands, operand.tensor) &&
                              HX_PUSH(d->arena, &d->types, type));
    } else if (operand.kind == HX_OPERAND_NUMBER && !operand.number.value) {
        hx_dtype dtype = operand.number.dtype;
        out->kind = dtype == HX_BOOL ? HX_ARG_BOOL : dtype == HX_I64 ? HX_ARG_INT : HX_ARG_FLOAT;
        out->integer = operand.number.integer;
        out->real = operand.number.real;
    } else {
        hx_refuse(d->call, "its argument '%s' is an object, or a number that depends on the data. Pass a tensor", name);
    }
}

/* Converts the call's arguments (`list_name` is NULL), or the items of the list argument called `list_name`. */
static const hx_op_arg *const *convert_arguments(draft *d, hx_argument_list list, const char *list_name) {
    hx_op_arg *args = HX_NEW(d->arena, hx_op_arg, list.count);
    const hx_op_arg **listed = HX_NEW(d->arena, const hx_op_arg *, list.count);
    require_memory(d, args && listed);
    for (int i = 0; i < list.count && hx_ok(d->call); i++) {
        const hx_argument *given = &list.items[i];
        const char *name = list_name ? list_name : given->name;
        hx_op_arg *arg = &args[i];
        switch (given->kind) {
        case HX_ARGUMENT_NONE:
        case HX_ARGUMENT_PLACEMENT: break;
        case HX_ARGUMENT_TEXT: *arg = (hx_op_arg){.kind = HX_ARG_STRING, .text = lasting_text(d, given->text)}; break;
        case HX_ARGUMENT_DTYPE: *arg = (hx_op_arg){.kind = HX_ARG_DTYPE, .integer = given->dtype}; break;
        case HX_ARGUMENT_LIST:
            *arg = (hx_op_arg){.kind = HX_ARG_LIST, .item_count = (size_t)given->list.count};
            arg->items = convert_arguments(d, given->list, name);
            break;
        default: convert_operand(d, hx_resolve(d->call->state->importer, given), name, arg);
        }
        arg->name = list_name ? "" : lasting_text(d, name);
        listed[i] = arg;
    }
    return listed;
}

static void add_result_types(draft *d) {
    const hx_argument_list *results = &d->call->state->node->outputs;
    for (int i = 0; i < results->count; i++) {
        if (results->items[i].kind == HX_ARGUMENT_NONE) continue;
        const hx_declared *result = results->items[i].kind == HX_ARGUMENT_VALUE ? results->items[i].value : NULL;
        HX_REFUSE_IF(d->call, !result || !result->is_tensor || result->unsupported,
                     "its result %d is not a plain tensor. Return numbers as tensors", i);
        hx_type type = {hx_result_dtype(d->call, i), {result->rank}};
        for (int axis = 0; axis < result->rank; axis++)
            if (!hx_result_size(d->call, i, axis, &type.shape.dims[axis]))
                hx_refuse(d->call, "the shape of its result %d depends on the data. Pad it to a fixed size", i);
        if (!hx_shape_is_valid(&type.shape)) hx_refuse(d->call, "its result %d is too large", i);
        require_memory(d, HX_PUSH(d->arena, &d->types, type));
    }
}

static void add_written(draft *d, size_t operand) {
    hx_type type = d->types.items[operand];
    require_memory(d, HX_PUSH(d->arena, &d->written, operand) && HX_PUSH(d->arena, &d->types, type));
}

static void add_written_tensors(draft *d, const hx_op_arg *arg) {
    if (arg->kind == HX_ARG_TENSOR) add_written(d, (size_t)arg->integer);
    for (size_t i = 0; i < arg->item_count; i++) add_written_tensors(d, arg->items[i]);
}

/* The next name in a kernel's `writes`, or NULL. */
static const char *next_name(const char **rest, size_t *out_length) {
    const char *name = *rest + strspn(*rest, ", ");
    *out_length = strcspn(name, ", ");
    *rest = name + *out_length;
    return *out_length ? name : NULL;
}

static void use_kernel(draft *d, const hx_op_kernel *kernel) {
    const hx_op_call *call = &d->custom->call;
    d->custom->run = kernel->run;
    d->custom->user = kernel->user;
    d->custom->writes = lasting_text(d, kernel->writes);
    size_t length;
    for (const char *rest = kernel->writes, *name; (name = next_name(&rest, &length));) {
        size_t i = 0;
        while (i < call->arg_count && (strncmp(call->args[i]->name, name, length) != 0 || call->args[i]->name[length]))
            i++;
        if (i < call->arg_count)
            add_written_tensors(d, call->args[i]);
        else
            hx_caution(d->call, "its kernel writes to '%.*s', which the call does not pass", (int)length, name);
    }
}

/* Gives the node a body: a copy of the imported graph that takes and returns float32 in place of 16-bit floats. */
static void use_body(draft *d, const hx_imported *body) {
    hx_builder *outer = d->call->b, b;
    for (size_t i = 0; i < body->output_count; i++)
        if (body->outputs[i].flags & HX_TENSOR_UPDATED_INPUT) add_written(d, hx_updated_input(body, i));
    hx_value **in = (hx_value **)hx_call_alloc(d->call, body->input_count + body->output_count, sizeof *in);
    if (!hx_ok(d->call)) return;
    hx_builder_init(&b, outer->ir, outer->error);
    b.sources = outer->sources;
    hx_value **out = in + body->input_count;
    for (size_t i = 0; i < body->input_count; i++) in[i] = hx_add_input(&b, "", d->types.items[i]);
    hx_emit_body(&b, body->method.graph, in, out);
    for (size_t i = 0; i < body->output_count && hx_builder_ok(&b); i++)
        hx_add_output(&b, hx_cast(&b, out[i], hx_computed_dtype(out[i]->type.dtype)));
    hx_graph *graph;
    outer->status = hx_builder_finish(&b, &graph);
    if (hx_ok(d->call)) require_memory(d, hx_ir_adopt(outer->ir, graph));
    d->opaque->body = graph;
}

static void emit(draft *d) {
    hx_builder *b = d->call->b;
    size_t operands = d->operands.count, results = d->types.count - operands;
    if (results == 0) hx_refuse(d->call, "it returns nothing, so its kernel must name what it changes in `writes`");
    for (size_t i = 0; i < d->types.count; i++)
        if (d->types.items[i].dtype == HX_F64)
            hx_refuse(d->call, "a kernel takes and gives float32, not float64: call .float() first, or give it a body");
    d->opaque->types = d->types.items;
    d->opaque->operand_count = (int)operands;
    d->opaque->result_count = (int)results;
    d->custom->written = d->written.items;
    d->custom->written_count = d->written.count;
    hx_value **in = (hx_value **)hx_call_alloc(d->call, d->types.count, sizeof *in);
    if (hx_ok(d->call)) require_memory(d, hx_custom_op_describe(d->arena, d->opaque, d->custom));
    if (!hx_ok(d->call)) return;

    hx_value **out = in + operands;
    for (size_t i = 0; i < operands; i++) in[i] = hx_tensor_read(b, d->operands.items[i]);
    if (!hx_emit_node(b, &(hx_node_spec){HX_OP_OPAQUE, in, (int)operands, .opaque = d->opaque}, out)) return;
    const hx_argument_list *declared = &d->call->state->node->outputs;
    for (int i = 0; i < declared->count; i++)
        hx_yield(d->call, declared->items[i].kind == HX_ARGUMENT_NONE ? NULL : *out++);
    for (size_t i = 0; i < d->written.count; i++) hx_tensor_write(b, d->operands.items[d->written.items[i]], out[i]);
}

void hx_lower_custom_op(hx_call *call, const char *op, const hx_op_kernel *kernel, const hx_imported *body,
                        const hx_qnn_op *qnn_op) {
    hx_arena *arena = &call->b->ir->arena;
    draft d = {call, arena, HX_NEW(arena, hx_opaque, 1), HX_NEW(arena, hx_custom_op, 1)};
    require_memory(&d, d.opaque && d.custom);
    if (!d.opaque || !d.custom) return;
    hx_argument_list arguments = call->state->node->inputs;
    *d.opaque = (hx_opaque){HX_OPAQUE_CUSTOM, lasting_text(&d, op), .custom = d.custom};
    d.custom->call = (hx_op_call){d.opaque->name, convert_arguments(&d, arguments, NULL), (size_t)arguments.count};
    d.custom->package = qnn_op ? qnn_op->package : NULL;
    d.custom->type = qnn_op ? qnn_op->type : NULL;
    add_result_types(&d);
    if (hx_ok(call) && body) use_body(&d, body);
    if (hx_ok(call) && !body) use_kernel(&d, kernel);
    if (hx_ok(call)) emit(&d);
}
