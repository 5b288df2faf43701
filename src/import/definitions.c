/* Ops that the user defines, either by an exported graph (a "body") or by a plug-in's kernel.
 *
 * A body is imported again for each call, at that call's shapes, and its nodes replace the call. Export fixes the value
 * of every non-tensor argument, so a body fits only calls that pass the same values, and an op may need several bodies.
 * An op that is mapped to a QNN package stays a single node, and its body or kernel is the CPU reference. */
#include <math.h>
#include <string.h>

#include "import/pt2/archive.h"
#include "import/stages.h"
#include "ir/random.h"

static const hx_qnn_op *find_qnn_op(const hx_importer *importer, const char *op) {
    const hx_qnn_ops *mapped = &importer->options->qnn_ops;
    for (size_t i = 0; i < mapped->count; i++)
        if (hx_names_op(mapped->items[i].op, op)) return &mapped->items[i];
    return NULL;
}

typedef HX_LIST(hx_argument) arguments;

/* Appends an argument, flattening lists as export does for a body's inputs. Each item takes the name of its list. */
static void add_argument(hx_call *call, arguments *list, hx_argument argument, const char *name) {
    argument.name = name;
    if (argument.kind == HX_ARGUMENT_LIST)
        for (int i = 0; i < argument.list.count; i++) add_argument(call, list, argument.list.items[i], name);
    else if (!HX_PUSH(&call->b->scratch, list, argument))
        hx_builder_fail_memory(call->b);
}

/* Drops trailing None arguments, since a call may either pass them or omit them. */
static arguments trimmed(arguments list) {
    while (list.count > 0 && list.items[list.count - 1].kind == HX_ARGUMENT_NONE) list.count--;
    return list;
}

static arguments parameters_of(hx_call *call, const hx_exported *body) {
    arguments list = {0};
    for (int i = 0; i < body->graph.inputs.count; i++) {
        const hx_argument *input = &body->graph.inputs.items[i];
        if (body->inputs[i].kind == HX_PORT_USER || body->inputs[i].kind == HX_PORT_FIXED)
            add_argument(call, &list, *input,
                         input->kind == HX_ARGUMENT_VALUE ? input->value->name : body->inputs[i].target);
    }
    return trimmed(list);
}

static bool accepts(const hx_call *call, const hx_argument *parameter, const hx_argument *given) {
    /* Arguments match by position. But if the body's parameter has the name of a different argument of the call, the
     * body takes its arguments in the wrong order. */
    if (strcmp(parameter->name, given->name) != 0 && hx_has_arg(call, parameter->name)) return false;
    hx_operand operand = hx_resolve(call->state->importer, given);
    switch (parameter->kind) {
    case HX_ARGUMENT_NONE: return given->kind == HX_ARGUMENT_NONE;
    case HX_ARGUMENT_TEXT: return given->kind == HX_ARGUMENT_TEXT && strcmp(given->text, parameter->text) == 0;
    case HX_ARGUMENT_VALUE:
        return operand.kind == HX_OPERAND_TENSOR && parameter->value->is_tensor &&
               parameter->value->dtype == operand.tensor->dtype;
    default: break;
    }
    hx_operand fixed = hx_resolve(call->state->importer, parameter);
    if (fixed.kind != HX_OPERAND_NUMBER || operand.kind != HX_OPERAND_NUMBER || operand.number.value) return false;
    if (fixed.number.dtype != HX_F64 && operand.number.dtype != HX_F64)
        return fixed.number.integer == operand.number.integer;
    return fixed.number.real == operand.number.real || (isnan(fixed.number.real) && isnan(operand.number.real));
}

static void inline_body(hx_call *call, const hx_imported *body, hx_tensor *const *inputs) {
    hx_value **in = (hx_value **)hx_call_alloc(call, body->input_count + body->output_count, sizeof *in);
    if (!in) return;
    hx_value **out = in + body->input_count;
    for (size_t i = 0; i < body->input_count; i++) in[i] = hx_tensor_read(call->b, inputs[i]);
    hx_emit_body(call->b, body->method.graph, in, out);
    for (size_t i = 0; i < body->output_count && hx_ok(call); i++) {
        if (body->outputs[i].flags & HX_TENSOR_UPDATED_INPUT)
            hx_tensor_write(call->b, inputs[hx_updated_input(body, i)], out[i]);
        else
            hx_yield(call, out[i]);
    }
}

static void check_body(hx_call *call, const hx_imported *body, const char *path, size_t tensor_count) {
    const hx_argument_list *results = &call->state->node->outputs;
    size_t expected = 0, returned = 0;
    for (int i = 0; i < results->count; i++)
        expected += results->count > 1 || results->items[i].kind != HX_ARGUMENT_NONE;
    for (size_t i = 0; i < body->output_count; i++) returned += !(body->outputs[i].flags & HX_TENSOR_UPDATED_INPUT);
    for (size_t i = 0; i < body->output_count; i++)
        if (body->outputs[i].flags & HX_TENSOR_BOUNDED)
            hx_refuse(call, "its body %s returns a length that depends on the data", path);
    if (returned != expected)
        hx_refuse(call, "it returns %zu tensors, but its body %s returns %zu", expected, path, returned);
    if (body->method.graph->input_count > tensor_count || hx_draws_random_numbers(body->method.graph))
        hx_refuse(call, "its body %s draws random numbers. Draw them, or apply dropout, outside the op", path);
    if (body->method.graph->variable_count > 0)
        hx_refuse(call, "its body %s writes to its own buffers. Pass them to the op as arguments", path);
}

/* Lowers the call with this body. If the body does not fit the call, returns false and puts the reason in `why_not`. */
static bool try_body(hx_call *call, const char *op, hx_definition *definition, arguments given, hx_error *why_not) {
    hx_importer *importer = call->state->importer;
    arguments parameters = parameters_of(call, &definition->archive.exported);
    hx_input_shape *shapes = hx_call_alloc(call, given.count, sizeof *shapes);
    hx_tensor **inputs = (hx_tensor **)hx_call_alloc(call, given.count, sizeof *inputs);
    if (!shapes || !inputs) return true;
    hx_error_set(why_not, HX_UNSUPPORTED,
                 "it was exported with other arguments or dtypes. Export a body with exactly this call's, in order");
    if (parameters.count != given.count) return false;
    hx_import_options options = {
        .shapes = shapes, .mode = importer->options->mode, .reduced_precision = importer->options->reduced_precision};
    for (size_t i = 0; i < given.count; i++) {
        if (!accepts(call, &parameters.items[i], &given.items[i])) return false;
        if (parameters.items[i].kind != HX_ARGUMENT_VALUE) continue;
        inputs[options.shape_count] = hx_resolve(importer, &given.items[i]).tensor;
        shapes[options.shape_count] = (hx_input_shape){parameters.items[i].name, inputs[options.shape_count]->shape};
        options.shape_count++;
    }
    hx_imported body = {0};
    hx_status status =
        hx_import_archive(call->b->ir, &definition->archive, &options, &(hx_definitions){0}, &body, why_not);
    if (status == HX_NO_MEMORY) hx_builder_fail_memory(call->b);
    if (status == HX_OK) {
        check_body(call, &body, definition->path, options.shape_count);
        const hx_qnn_op *qnn_op = find_qnn_op(importer, op);
        if (hx_ok(call) && qnn_op) hx_lower_custom_op(call, op, NULL, &body, qnn_op);
        if (hx_ok(call) && !qnn_op) inline_body(call, &body, inputs);
        importer->out->bodies_hash = hx_hash(&definition->hash, sizeof definition->hash, importer->out->bodies_hash);
        for (size_t i = 0; !definition->is_used && i < body.warnings.count; i++)
            hx_importer_warn(importer, "%s: %s", definition->path, body.warnings.items[i]);
        definition->is_used = true;
    }
    hx_imported_free(&body);
    return status == HX_OK || status == HX_NO_MEMORY;
}

static void lower_defined(hx_call *call) {
    hx_importer *importer = call->state->importer;
    const hx_exported_node *node = call->state->node;
    arguments given = {0};
    hx_argument_list all = hx_consume_all(call);
    for (int i = 0; i < all.count; i++) add_argument(call, &given, all.items[i], all.items[i].name);
    const hx_definitions *definitions = importer->definitions;
    hx_short_text op = hx_op_name_of(node);
    hx_error reasons = {HX_OK}, reason;
    for (size_t i = 0; i < definitions->count; i++) {
        hx_definition *definition = &definitions->items[i];
        if (!hx_names_op(definition->op, op.text)) continue;
        if (try_body(call, op.text, definition, trimmed(given), &reason)) return;
        hx_error_append(&reasons, ". %s: %s", definition->path, reason.message);
    }
    const hx_op_kernel *kernel = hx_find_kernel(importer->options->plugins, op.text);
    if (kernel) {
        hx_lower_custom_op(call, op.text, kernel, NULL, find_qnn_op(importer, op.text));
        return;
    }
    hx_refuse(call, *reasons.message ? "no body fits"
                                     : "an op of a QNN package needs a reference, to calibrate and check it by: give "
                                       "one with --define-op or --plugin");
    hx_append_call(importer, node);
    hx_error_append(&importer->error, "%s", reasons.message);
}

static hx_status open_definition(hx_ir *ir, const char *text, hx_definition *out, hx_error *error) {
    const char *equals = strchr(text, '='), *colons = strstr(text, "::");
    if (!equals || !equals[1] || !colons || colons == text || colons + 2 >= equals)
        return hx_fail(error, HX_BAD_ARGUMENT, "--define-op takes NAMESPACE::OP=BODY.pt2, not '%s'", text);
    out->op = hx_arena_text(&ir->arena, text, (size_t)(equals - text));
    out->path = equals + 1;
    if (!out->op) return hx_fail_memory(error);
    HX_TRY(hx_blob_map_file(ir->arena.host, out->path, &out->file, error));
    out->hash = hx_hash(out->file->data, out->file->size, 0);
    hx_status status = hx_archive_open(out->file, &ir->arena, &out->archive, error);
    if (status != HX_OK) hx_error_prefix(error, "the body %s", out->path);
    return status;
}

hx_status hx_open_definitions(hx_ir *ir, const hx_import_options *options, hx_definitions *out, hx_error *error) {
    static const hx_rule rule = {"", lower_defined};
    *out = (hx_definitions){HX_NEW(&ir->arena, hx_definition, options->op_bodies.count), .rule = &rule};
    bool has_memory = out->items != NULL;
    while (has_memory && out->count < options->op_bodies.count) {
        size_t index = out->count++;
        HX_TRY(open_definition(ir, options->op_bodies.items[index], &out->items[index], error));
        has_memory = HX_PUSH(&ir->arena, &out->ops, out->items[index].op);
    }
    for (size_t i = 0; options->plugins && i < options->plugins->kernels.count; i++)
        has_memory &= HX_PUSH(&ir->arena, &out->ops, options->plugins->kernels.items[i].op);
    for (size_t i = 0; i < options->qnn_ops.count; i++)
        has_memory &= HX_PUSH(&ir->arena, &out->ops, options->qnn_ops.items[i].op);
    return has_memory ? HX_OK : hx_fail_memory(error);
}

void hx_close_definitions(hx_definitions *definitions) {
    for (size_t i = 0; i < definitions->count; i++) {
        hx_archive_close(&definitions->items[i].archive);
        hx_blob_release(definitions->items[i].file);
    }
}
