/* Runs a whole graph, holding each value only until its last use. */
#include <string.h>

#include "reference/kernels.h"

hx_status hx_reference_node(const hx_node *node, const void *const *in, void *const *out, void *scratch,
                            hx_error *error) {
    if (!hx_custom_op_of(node)) return hx_plain_node(node, in, out, scratch, error);
    hx_real_buffers real = hx_dequantize_operands(node, in, out, scratch);
    hx_reference_call call = {.inputs = real.in, .outputs = real.out};
    HX_TRY(node->opaque->body ? hx_reference_run(node->opaque->body, &call, error)
                              : hx_call_plugin_kernel(node->opaque->custom, real.in, real.out, error));
    hx_quantize_results(node, real, out);
    return HX_OK;
}

hx_status hx_reference_fold(const hx_host *host, const hx_node *node, void *const *results, hx_error *error) {
    size_t table_bytes = (size_t)node->input_count * sizeof(void *);
    const void **in = (const void **)hx_alloc(host, 1, table_bytes + hx_reference_scratch_bytes(node));
    if (!in) return hx_fail_memory(error);
    for (int i = 0; i < node->input_count; i++) in[i] = hx_held_data(node->in[i]);
    hx_status status = hx_reference_node(node, in, results, (char *)in + table_bytes, error);
    hx_free(host, (void *)in);
    return status;
}

typedef struct slot {
    const void *data;
    void *owned;
    size_t uses_left;
} slot;

typedef struct interpreter {
    const hx_graph *graph;
    const hx_reference_call *call;
    const hx_host *host;
    hx_error *error;
    slot *slots;
} interpreter;

static hx_status take_copy(interpreter *run, const hx_value *value) {
    slot *held = &run->slots[value->id];
    if (held->owned) return HX_OK;
    held->owned = hx_alloc(run->host, 1, hx_bytes(value));
    if (!held->owned) return hx_fail_memory(run->error);
    if (held->data) memcpy(held->owned, held->data, hx_bytes(value));
    held->data = held->owned;
    return HX_OK;
}

static hx_status round_if_asked(interpreter *run, const hx_value *value) {
    if (!run->call->round_to_fp16 || hx_held_dtype(value) != HX_F32) return HX_OK;
    HX_TRY(take_copy(run, value));
    float *reals = run->slots[value->id].owned;
    for (int64_t i = 0, count = hx_count(value); i < count; i++) reals[i] = hx_f16_to_f32(hx_f32_to_f16(reals[i]));
    return HX_OK;
}

static hx_status publish(interpreter *run, const hx_value *value) {
    HX_TRY(round_if_asked(run, value));
    if (!run->call->observe) return HX_OK;
    return run->call->observe(run->call->user, value, run->slots[value->id].data, run->error);
}

static void release_if_spent(interpreter *run, const hx_value *value) {
    slot *held = &run->slots[value->id];
    if (held->uses_left) return;
    hx_free(run->host, held->owned);
    *held = (slot){0};
    if (hx_is_constant(value)) hx_blob_page_out(value->blob, hx_held_data(value), hx_held_bytes(value));
}

static hx_status compute(interpreter *run, const hx_node *node) {
    size_t ends = (size_t)node->input_count + node->output_count;
    void **buffers = (void **)hx_alloc(run->host, 1, ends * sizeof *buffers + hx_reference_scratch_bytes(node));
    if (!buffers) return hx_fail_memory(run->error);
    const void **in = (const void **)buffers;
    void **out = buffers + node->input_count;
    for (int i = 0; i < node->input_count; i++) in[i] = run->slots[node->in[i]->id].data;
    for (int i = 0; i < node->output_count; i++) out[i] = run->slots[node->out[i]->id].owned;
    hx_status status;
    if (hx_partition_body(node)) {
        hx_reference_call inner = {.inputs = in, .outputs = out, .round_to_fp16 = run->call->round_to_fp16};
        status = hx_reference_run(node->opaque->body, &inner, run->error);
    } else {
        status = hx_reference_node(node, in, out, (void *)(buffers + ends), run->error);
        if (status != HX_OK) hx_error_at_node(run->error, node);
    }
    if (status == HX_OK && run->call->adjust) status = run->call->adjust(run->call->user, node, in, out, run->error);
    hx_free(run->host, (void *)buffers);
    return status;
}

static hx_status run_node(interpreter *run, const hx_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (hx_is_constant(node->in[i])) HX_TRY(round_if_asked(run, node->in[i]));
    for (int i = 0; i < node->output_count; i++) HX_TRY(take_copy(run, node->out[i]));
    HX_TRY(compute(run, node));
    for (int i = 0; i < node->output_count; i++) {
        HX_TRY(publish(run, node->out[i]));
        release_if_spent(run, node->out[i]);
    }
    for (int i = 0; i < node->input_count; i++) {
        run->slots[node->in[i]->id].uses_left--;
        release_if_spent(run, node->in[i]);
    }
    return HX_OK;
}

static hx_status bind_leaves(interpreter *run) {
    const hx_graph *graph = run->graph;
    for (size_t i = 0; i < graph->value_count; i++) {
        const hx_value *value = graph->values[i];
        run->slots[i] = (slot){.data = hx_held_data(value), .uses_left = value->use_count};
        if (hx_is_constant(value) && !hx_held_data(value))
            return hx_fail(run->error, HX_UNSUPPORTED,
                           "the program holds some weights only in its NPU context: compile it with --cpu-twin");
    }
    for (size_t i = 0; i < graph->input_count; i++) {
        /* An empty input may be NULL, which memcpy does not allow. */
        run->slots[graph->inputs[i]->id].data = hx_bytes(graph->inputs[i]) ? run->call->inputs[i] : run->slots;
        HX_TRY(publish(run, graph->inputs[i]));
    }
    for (size_t i = 0; i < graph->variable_count; i++) {
        if (run->call->variables) run->slots[graph->variables[i].value->id].data = run->call->variables[i];
        HX_TRY(publish(run, graph->variables[i].value));
    }
    return HX_OK;
}

static void deliver(const interpreter *run, const hx_value *value, void *target) {
    if (value && target) memmove(target, run->slots[value->id].data, hx_bytes(value));
}

static hx_status run_graph(interpreter *run) {
    const hx_graph *graph = run->graph;
    const hx_reference_call *call = run->call;
    HX_TRY(bind_leaves(run));
    for (size_t i = 0; i < graph->node_count; i++) HX_TRY(run_node(run, graph->nodes[i]));
    /* A variable's update may be another variable, so copy all updates before any variable is overwritten. */
    for (size_t i = 0; call->variables && i < graph->variable_count; i++)
        if (graph->variables[i].update) HX_TRY(take_copy(run, graph->variables[i].update));
    for (size_t i = 0; call->outputs && i < graph->output_count; i++) deliver(run, graph->outputs[i], call->outputs[i]);
    for (size_t i = 0; call->variables && i < graph->variable_count; i++)
        deliver(run, graph->variables[i].update, call->variables[i]);
    return HX_OK;
}

hx_status hx_reference_run(const hx_graph *graph, const hx_reference_call *call, hx_error *error) {
    const hx_host *host = hx_graph_host(graph);
    interpreter run = {graph, call, host, error, hx_alloc_zeroed(host, graph->value_count, sizeof(slot))};
    if (!run.slots) return hx_fail_memory(error);
    hx_status status = run_graph(&run);
    for (size_t i = 0; i < graph->value_count; i++) hx_free(host, run.slots[i].owned);
    hx_free(host, run.slots);
    return status;
}
