/* Translates calls to kernels and delegates into nodes of the exported graph. */
#include <string.h>

#include "import/pte/translator.h"
#include "ir/graph.h"

/* Reads a kernel's argument. A .pte stores dtypes and memory formats as integers, so the name tells them apart. */
static hx_argument read_parameter(hx_translator *t, size_t value, const char *name) {
    hx_argument argument = hx_read_value(t, value);
    hx_dtype dtype;
    if (strcmp(name, "memory_format") == 0)
        argument.kind = HX_ARGUMENT_PLACEMENT;
    else if (argument.kind == HX_ARGUMENT_INT && strstr(name, "dtype"))
        argument = hx_pte_dtype(argument.integer, &dtype) ? (hx_argument){"", HX_ARGUMENT_DTYPE, .dtype = dtype}
                                                          : (hx_argument){"", HX_ARGUMENT_OTHER};
    argument.name = name;
    return argument;
}

/* Counts the inputs of a kernel whose signature is unknown. A call's last argument is the return value, and an `out`
 * kernel also has the returned tensors just before it. The arguments before those are the inputs. */
static size_t count_unknown_parameters(const hx_translator *t, hx_pte_numbers arguments) {
    size_t count = arguments.count - 1;
    const hx_pte_value *returned = &t->method->values.items[arguments.items[count]];
    if (count > 0 && arguments.items[count - 1] == arguments.items[count]) return count - 1;
    for (size_t left = returned->kind == HX_PTE_TENSORS ? returned->items.count : 0;
         left > 0 && count > 0 && arguments.items[count - 1] == returned->items.items[left - 1]; left--)
        count--;
    return count;
}

static const char *explain_unknown(const hx_pte_kernel *kernel) {
    bool is_stock = strncmp(kernel->op, "aten.", strlen("aten.")) == 0 ||
                    strncmp(kernel->op, "executorch_prim.", strlen("executorch_prim.")) == 0;
    return kernel->is_known || !is_stock ? NULL : "hexcast does not read this kernel. Compile the model's .pt2 instead";
}

void hx_translate_kernel(hx_translator *t, const hx_pte_instruction *call) {
    const hx_pte_kernel *kernel = &t->kernels[call->first];
    const int64_t *values = call->arguments.items;
    size_t count = call->arguments.count;
    if (!hx_translator_expect(t, count > (size_t)kernel->parameter_count, "has too few arguments")) return;
    size_t parameter_count =
        kernel->is_known ? (size_t)kernel->parameter_count : count_unknown_parameters(t, call->arguments);
    hx_arguments inputs = {0}, results = {0};
    for (size_t i = 0; i < parameter_count; i++)
        HX_TRANSLATOR_PUSH(t, &inputs,
                           read_parameter(t, (size_t)values[i], kernel->is_known ? kernel->parameters[i] : ""));

    const char *name = hx_node_name(t, kernel->op);
    size_t returned = (size_t)values[count - 1];
    if (kernel->is_known && kernel->is_in_place) {
        const hx_pte_tensor *self = hx_held_tensor(t, (size_t)values[0]);
        if (!hx_translator_expect(t, self && hx_held_tensor(t, returned), "writes in place to what is no tensor"))
            return;
        hx_place *place = hx_place_of(t, (size_t)values[0]);
        hx_note_mutation(t, place);
        hx_write_value(t, (size_t)values[0], name, &results);
        hx_write_place(t, hx_place_of(t, returned), self, place->content);
    } else {
        for (size_t i = parameter_count; i < HX_MAX(count - 1, parameter_count + 1); i++)
            hx_write_value(t, (size_t)values[i], name, &results);
    }
    hx_add_node(t, kernel->op, inputs, results, explain_unknown(kernel));
}

/* Adds a refused node for an unsupported delegate. Only its back end knows which arguments are results, so tensors not
 * seen before are assumed to be. That lets the translation go on and report other problems. */
static void refuse_delegate(hx_translator *t, const hx_pte_instruction *call, const char *name, const char *reason) {
    hx_arguments inputs = {0}, results = {0};
    for (size_t i = 0; i < call->arguments.count; i++)
        if (t->is_mentioned[call->arguments.items[i]])
            HX_TRANSLATOR_PUSH(t, &inputs, hx_read_value(t, (size_t)call->arguments.items[i]));
    for (size_t i = 0; i < call->arguments.count; i++) {
        size_t value = (size_t)call->arguments.items[i];
        const hx_pte_tensor *tensor = hx_held_tensor(t, value);
        if (!t->is_mentioned[value] && tensor && !tensor->contents.data) hx_write_value(t, value, name, &results);
    }
    hx_add_node(t, HX_DELEGATE_OP, inputs, results,
                hx_translator_text(t, hx_arena_text(t->arena, reason, strlen(reason))));
}

/* The place of a delegate's tensor that is not an argument: an unused output, or state. For state, every call gets the
 * same place, found by `port->state`. */
static hx_place *private_place(hx_translator *t, size_t delegate, const hx_delegate_port *port) {
    uint64_t key = (uint64_t)delegate << 32 | (uint32_t)port->state;
    hx_place *place = port->state >= 0 ? hx_table_get(&t->delegate_states, key) : NULL;
    if (place) return place;
    hx_pte_tensor tensor = hx_pte_dense_tensor(port->type);
    hx_place fresh = {HX_PTE_NO_VALUE, hx_arena_copy(t->arena, &tensor, 1, sizeof tensor)};
    place = fresh.base ? hx_arena_copy(t->arena, &fresh, 1, sizeof fresh) : NULL;
    return hx_translator_allocated(t, place && hx_table_put(&t->delegate_states, key, place) ? place : NULL);
}

/* Finds a port's place and tensor, with axes in memory order since a delegate reads raw bytes. NULL on failure. */
static hx_place *locate_port(hx_translator *t, const hx_pte_instruction *call, const hx_delegate_port *port,
                             const hx_pte_tensor **out_tensor) {
    if (port->argument < 0) {
        hx_place *place = private_place(t, call->first, port);
        if (place) *out_tensor = place->base;
        return place;
    }
    bool is_given = (size_t)port->argument < call->arguments.count;
    const hx_pte_tensor *tensor = is_given ? hx_held_tensor(t, (size_t)call->arguments.items[port->argument]) : NULL;
    if (!hx_translator_expect(t, tensor != NULL, "passes its delegate too few tensors") || !tensor) return NULL;
    if (tensor->unsupported || hx_type_bytes(&tensor->type) != hx_type_bytes(&port->type)) {
        hx_translator_fail(t, HX_BAD_MODEL, "instruction %zu of %s passes %s where its NPU graph has %s", t->position,
                           t->method->name, hx_type_text(&tensor->type).text, hx_type_text(&port->type).text);
        return NULL;
    }
    *out_tensor = hx_in_memory_order(t, tensor);
    return hx_place_of(t, (size_t)call->arguments.items[port->argument]);
}

static void call_graph(hx_translator *t, const hx_pte_instruction *call, const char *name,
                       const hx_delegate_graph *graph) {
    size_t port_count = graph->input_count + graph->output_count, argument_count = 0;
    hx_type *types = hx_translator_allocated(t, HX_NEW(t->lasting, hx_type, port_count));
    hx_arguments operands = {0}, results = {0}, inputs = {0};
    for (size_t i = 0; types && i < port_count && hx_translating(t); i++) {
        const hx_pte_tensor *tensor = NULL;
        hx_place *place = locate_port(t, call, &graph->ports[i], &tensor);
        if (!place) return;
        types[i] = tensor->type;
        argument_count += graph->ports[i].argument >= 0;
        if (i < graph->input_count) {
            HX_TRANSLATOR_PUSH(t, &operands, hx_value_argument("", hx_read_place(t, place, tensor)));
            continue;
        }
        if (graph->ports[i].state >= 0) hx_note_mutation(t, place);
        hx_write_place(t, place, tensor, hx_declare(t, name, tensor));
        HX_TRANSLATOR_PUSH(t, &results, hx_value_argument("", place->content));
    }
    hx_translator_expect(t, argument_count == call->arguments.count, "passes its delegate too many tensors");
    hx_opaque fields = {.kind = HX_OPAQUE_NPU,
                        .name = graph->name,
                        .context = graph->context,
                        .operand_count = (int)graph->input_count,
                        .result_count = (int)graph->output_count,
                        .types = types};
    const hx_opaque *opaque = hx_translator_allocated(t, hx_arena_copy(t->lasting, &fields, 1, sizeof fields));
    HX_TRANSLATOR_PUSH(t, &inputs, (hx_argument){"delegate", HX_ARGUMENT_OPAQUE, .opaque = opaque});
    HX_TRANSLATOR_PUSH(t, &inputs, (hx_argument){"operands", HX_ARGUMENT_LIST, .list = hx_listed(operands)});
    hx_add_node(t, HX_DELEGATE_OP, inputs, results, NULL);
}

void hx_translate_delegate(hx_translator *t, const hx_pte_instruction *call) {
    const hx_pte_delegate *delegate = &t->method->delegates.items[call->first];
    const hx_delegate_binder *binder = t->options->delegates;
    const char *name = hx_translator_text(t, hx_arena_printf(t->lasting, "%s_%zu", delegate->backend, t->position));
    hx_delegate_graph graph;
    hx_error cause;
    hx_status status = binder ? binder->bind(binder->user, delegate, t->method->name, &graph, &cause)
                              : hx_fail(&cause, HX_UNSUPPORTED, "the delegate %s is not supported", delegate->backend);
    if (status == HX_OK)
        call_graph(t, call, name, &graph);
    else if (status == HX_UNSUPPORTED || (status == HX_QNN_MISSING && t->options->survey))
        refuse_delegate(t, call, name, cause.message);
    else
        hx_translator_fail(t, status, "%s: %s", name, cause.message);
}
