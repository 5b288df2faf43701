#include "passes/states.h"

#include <string.h>

#include "ir/rewrite.h"

typedef struct pairing {
    const hx_graph *graph;
    const hx_port *ports;
    const hx_port **updated_by; /* this array and `is_state` are indexed by input */
    bool *is_state;
} pairing;

static hx_status pair_up(pairing *p, const char *method, size_t input, const char *name, hx_error *error) {
    const hx_graph *graph = p->graph;
    const hx_value *state = graph->inputs[input];
    size_t output = 0;
    while (output < graph->output_count && !hx_names_port(name, &p->ports[output])) output++;
    if (output == graph->output_count) {
        hx_error_set(error, HX_BAD_ARGUMENT, "--state names the output '%s', but those of %s are:", name, method);
        hx_list_ports(p->ports, graph->output_count, error);
        return HX_BAD_ARGUMENT;
    }
    if (p->is_state[input]) return hx_fail(error, HX_BAD_ARGUMENT, "--state names the input '%s' twice", state->name);
    if (p->ports[output].flags & HX_TENSOR_BOUNDED)
        return hx_fail(error, HX_BAD_ARGUMENT, "the length of %s depends on the data, and state keeps one shape", name);
    if (!hx_type_equal(&state->type, &graph->outputs[output]->type))
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "%s is %s, and so cannot be the next %s, which is %s. State keeps one shape and dtype", name,
                       hx_type_text(&graph->outputs[output]->type).text, state->name, hx_type_text(&state->type).text);
    for (size_t i = 0; i < graph->variable_count; i++)
        if (strcmp(graph->variables[i].value->name, state->name) == 0)
            return hx_fail(error, HX_BAD_ARGUMENT, "the model has a buffer called %s too: rename the argument",
                           state->name);
    p->is_state[input] = true;
    p->updated_by[input] = &p->ports[output];
    return HX_OK;
}

/* Whether an output goes away: it now updates state, or it returned an input that has become state. */
static bool is_dropped(const pairing *p, size_t output) {
    const hx_port *port = &p->ports[output];
    for (size_t i = 0; i < p->graph->input_count; i++) {
        bool shows_input = port->flags & HX_TENSOR_UPDATED_INPUT && strcmp(port->name, p->graph->inputs[i]->name) == 0;
        if (p->is_state[i] && (p->updated_by[i] == port || shows_input)) return true;
    }
    return false;
}

static hx_value *enter(hx_builder *b, const hx_value *old, hx_value *copy, void *user) {
    (void)user;
    if (copy) return copy;
    void *data = NULL;
    const hx_value *zeros = hx_new_constant(b, old->type, &data);
    if (data) memset(data, 0, hx_bytes(old));
    return hx_add_variable(b, HX_STATE, old->name, old->type, data, zeros->blob);
}

static void finish(hx_builder *b, void *user) {
    const pairing *p = user;
    for (size_t i = 0; i < p->graph->input_count; i++)
        if (p->is_state[i])
            hx_set_update(b, hx_mapped(b, p->graph->inputs[i]), b->outputs.items[p->updated_by[i] - p->ports]);
    b->outputs.count = 0;
    for (size_t i = 0; i < p->graph->output_count; i++)
        if (!is_dropped(p, i)) b->outputs.items[b->outputs.count++] = b->outputs.items[i];
}

/* Removes the inputs and outputs that became state. The other outputs keep their numbers, such as output_2. */
static hx_status drop_ports(hx_arena *arena, const pairing *p, hx_imported *imported, hx_error *error) {
    hx_port *ports = HX_NEW(arena, hx_port, p->graph->output_count);
    if (!ports) return hx_fail_memory(error);
    size_t inputs = 0, outputs = 0;
    for (size_t i = 0; i < imported->input_count; i++) {
        if (imported->sample && p->is_state[i]) hx_blob_release(imported->sample[i]);
        if (p->is_state[i]) continue;
        if (imported->sample) imported->sample[inputs] = imported->sample[i];
        imported->inputs[inputs++] = imported->inputs[i];
    }
    for (size_t i = 0; i < imported->output_count; i++) {
        if (is_dropped(p, i)) continue;
        ports[outputs] = p->ports[i];
        imported->outputs[outputs++] = imported->outputs[i];
    }
    size_t lengths = p->graph->output_count - imported->output_count; /* extra outputs for data-dependent lengths */
    memcpy(ports + outputs, p->ports + imported->output_count, lengths * sizeof *ports);
    imported->input_count = inputs;
    imported->output_count = outputs;
    imported->method.outputs = ports;
    return HX_OK;
}

hx_status hx_pair_states(hx_imported *imported, const char *method, const char *stem, const hx_state_pairs *pairs,
                         hx_state_pairs *out_applied, hx_error *error) {
    const hx_graph *graph = imported->method.graph;
    hx_arena *arena = &graph->ir->arena;
    out_applied->count = 0;
    if (!pairs->count) return HX_OK;
    pairing p = {graph, imported->method.outputs, HX_NEW(arena, const hx_port *, graph->input_count),
                 HX_NEW(arena, bool, graph->input_count)};
    if (!p.updated_by || !p.is_state) return hx_fail_memory(error);
    for (size_t i = 0; i < pairs->count; i++) {
        hx_state_pair option = pairs->items[i];
        if (option.method && strcmp(option.method, method) != 0 && strcmp(option.method, stem) != 0) continue;
        for (size_t input = 0; input < imported->input_count; input++) {
            if (strcmp(imported->inputs[input].name, option.input) != 0) continue;
            HX_TRY(pair_up(&p, method, input, option.output, error));
            if (!HX_PUSH(arena, out_applied, option)) return hx_fail_memory(error);
        }
    }
    hx_graph *next;
    hx_rewriter rewriter = {.enter = enter, .finish = finish, .user = &p, .dropped_inputs = p.is_state};
    HX_TRY(hx_rewrite(graph, &rewriter, &next, error));
    hx_status status = drop_ports(arena, &p, imported, error);
    hx_graph_replace(&imported->method.graph, next);
    return status;
}
