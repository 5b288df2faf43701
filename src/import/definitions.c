/* Ops that the user defines by an exported graph, the body. A body is imported anew for each call, at that call's
 * shapes, and its nodes take the call's place. Export fixes every argument that is no tensor, so a body serves only the
 * calls that pass the same ones. An op may have several bodies. */
#include <math.h>
#include <string.h>

#include "import/importer.h"

static hx_status open_definition(hx_ir *ir, const char *text, hx_definition *out, hx_error *error) {
    const char *equals = strchr(text, '='), *colons = strstr(text, "::");
    if (!equals || !equals[1] || !colons || colons == text || colons + 2 >= equals)
        return hx_fail(error, HX_BAD_ARGUMENT, "--define-op takes NAMESPACE::OP=BODY.pt2, not '%s'", text);
    out->op =
        hx_arena_printf(&ir->arena, "%.*s.%.*s", (int)(colons - text), text, (int)(equals - colons - 2), colons + 2);
    out->path = equals + 1;
    if (!out->op) return hx_fail_memory(error);
    HX_TRY(hx_blob_map_file(ir->arena.host, out->path, &out->file, error));
    hx_status status = hx_archive_open(out->file, &ir->arena, &out->archive, error);
    if (status != HX_OK) hx_error_prefix(error, "the body %s", out->path);
    return status;
}

hx_status hx_open_definitions(hx_ir *ir, hx_strings texts, hx_definitions *out, hx_error *error) {
    *out = (hx_definitions){HX_NEW(&ir->arena, hx_definition, texts.count)};
    if (!out->items) return hx_fail_memory(error);
    while (out->count < texts.count) {
        size_t index = out->count++;
        HX_TRY(open_definition(ir, texts.items[index], &out->items[index], error));
    }
    return HX_OK;
}

void hx_close_definitions(hx_definitions *definitions) {
    for (size_t i = 0; i < definitions->count; i++) {
        hx_archive_close(&definitions->items[i].archive);
        hx_blob_release(definitions->items[i].file);
    }
}

/* A name without an overload takes them all. */
static bool defines(const hx_definition *definition, const char *op) {
    size_t length = strlen(definition->op);
    return strncmp(op, definition->op, length) == 0 && (op[length] == '.' || op[length] == '\0');
}

static void describe_argument(const hx_importer *importer, const hx_argument *argument, hx_error *out) {
    hx_operand operand = hx_resolve(importer, argument);
    if (operand.kind == HX_OPERAND_TENSOR) {
        hx_error_append(out, "%s", hx_type_text(&(hx_type){operand.tensor->dtype, operand.tensor->shape}).text);
    } else if (operand.kind == HX_OPERAND_NUMBER && !operand.number.value) {
        hx_error_append(out, "%.15g", operand.number.real);
    } else if (argument->kind == HX_ARGUMENT_TEXT) {
        hx_error_append(out, "'%s'", argument->text);
    } else if (argument->kind == HX_ARGUMENT_LIST) {
        hx_error_append(out, "[");
        for (int i = 0; i < argument->list.count; i++) {
            if (i > 0) hx_error_append(out, ", ");
            describe_argument(importer, &argument->list.items[i], out);
        }
        hx_error_append(out, "]");
    } else {
        hx_error_append(out, argument->kind == HX_ARGUMENT_NONE ? "None" : "?");
    }
}

void hx_append_call(hx_importer *importer, const hx_exported_node *node) {
    hx_error_append(&importer->error, ". It is called with (");
    for (int i = 0; i < node->inputs.count; i++) {
        hx_error_append(&importer->error, "%s%s=", i ? ", " : "", node->inputs.items[i].name);
        describe_argument(importer, &node->inputs.items[i], &importer->error);
    }
    hx_error_append(&importer->error, ")");
}

typedef HX_LIST(hx_argument) arguments;

/* Lists are flattened, as export flattens a body's inputs. Each item keeps the name of its list. */
static void add_argument(hx_call *call, arguments *list, hx_argument argument, const char *name) {
    argument.name = name;
    if (argument.kind == HX_ARGUMENT_LIST)
        for (int i = 0; i < argument.list.count; i++) add_argument(call, list, argument.list.items[i], name);
    else if (!HX_PUSH(&call->b->scratch, list, argument))
        hx_builder_fail_memory(call->b);
}

/* A call may spell out a trailing None or leave it out. */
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
    /* Arguments go by position, but one of the op's own names in another place is a slip. */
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

/* The body's nodes work for the call, and leave their own origins behind. */
static void inline_body(hx_call *call, const hx_imported *body, hx_tensor *const *inputs) {
    hx_builder *b = call->b;
    const hx_graph *graph = body->method.graph;
    hx_value **mapped = (hx_value **)hx_call_alloc(call, graph->value_count, sizeof *mapped);
    if (!mapped) return;
    for (size_t i = 0; i < graph->value_count; i++)
        if (hx_is_constant(graph->values[i]))
            mapped[i] =
                hx_add_constant(b, NULL, graph->values[i]->type, graph->values[i]->data, graph->values[i]->blob);
    for (size_t i = 0; i < graph->input_count; i++)
        mapped[graph->inputs[i]->id] = hx_cast(b, hx_tensor_read(b, inputs[i]), inputs[i]->dtype);
    for (size_t n = 0; n < graph->node_count; n++) {
        const hx_node *node = graph->nodes[n];
        hx_value **in = (hx_value **)hx_call_alloc(call, (size_t)node->input_count, sizeof *in), *out[HX_MAX_RESULTS];
        if (!in) return;
        for (int i = 0; i < node->input_count; i++) in[i] = mapped[node->in[i]->id];
        hx_emit_like(b, node, in, out);
        for (int i = 0; i < node->output_count; i++) mapped[node->out[i]->id] = out[i];
    }
    for (size_t i = 0; i < graph->output_count; i++) {
        hx_value *result = mapped[graph->outputs[i]->id];
        if (!(body->outputs[i].flags & HX_TENSOR_UPDATED_INPUT)) hx_yield(call, result);
        for (size_t j = 0; body->outputs[i].flags & HX_TENSOR_UPDATED_INPUT && j < graph->input_count; j++)
            if (strcmp(body->inputs[j].name, body->outputs[i].name) == 0) hx_tensor_write(b, inputs[j], result);
    }
}

static void check_body(hx_call *call, const hx_imported *body, const char *path) {
    const hx_argument_list *results = &call->state->node->outputs;
    size_t expected = 0, returned = 0;
    for (int i = 0; i < results->count; i++)
        expected += results->count > 1 || results->items[i].kind != HX_ARGUMENT_NONE;
    for (size_t i = 0; i < body->output_count; i++) returned += !(body->outputs[i].flags & HX_TENSOR_UPDATED_INPUT);
    if (returned != expected)
        hx_refuse(call, "it returns %zu tensors, but its body %s returns %zu", expected, path, returned);
    if (body->method.graph->variable_count > 0)
        hx_refuse(call, "its body %s writes to its own buffers. Pass them to the op as arguments", path);
}

/* False if the body is not for this call, with the reason in `why_not`. */
static bool try_body(hx_call *call, hx_definition *definition, arguments given, hx_error *why_not) {
    hx_importer *importer = call->state->importer;
    arguments parameters = parameters_of(call, &definition->archive.exported);
    hx_input_shape *shapes = hx_call_alloc(call, given.count, sizeof *shapes);
    hx_tensor **inputs = (hx_tensor **)hx_call_alloc(call, given.count, sizeof *inputs);
    if (!shapes || !inputs) return true;
    hx_error_set(why_not, HX_UNSUPPORTED,
                 "it was exported with other arguments or dtypes. Export a body with exactly this call's, in order");
    if (parameters.count != given.count) return false;
    hx_import_options options = {.shapes = shapes};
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
        check_body(call, &body, definition->path);
        inline_body(call, &body, inputs);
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
    for (int i = 0; i < node->inputs.count; i++) {
        add_argument(call, &given, node->inputs.items[i], node->inputs.items[i].name);
        call->state->consumed[i] = true;
    }
    hx_error reasons = {HX_OK}, reason;
    for (size_t i = 0; i < importer->definitions->count; i++) {
        hx_definition *definition = &importer->definitions->items[i];
        if (!defines(definition, node->source->op)) continue;
        if (try_body(call, definition, trimmed(given), &reason)) return;
        hx_error_append(&reasons, ". %s: %s", definition->path, reason.message);
    }
    hx_refuse(call, "no body fits");
    hx_append_call(importer, node);
    hx_error_append(&importer->error, "%s", reasons.message);
}

const hx_rule *hx_find_definition(const hx_importer *importer, const char *op) {
    static const hx_rule rule = {"", lower_defined};
    for (size_t i = 0; i < importer->definitions->count; i++)
        if (defines(&importer->definitions->items[i], op)) return &rule;
    return NULL;
}
