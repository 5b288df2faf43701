#include "compiler/execution.h"

#include <string.h>

static const hx_graph *graph_of(const hx_execution *execution) {
    return execution->module->methods.items[execution->method].graph;
}

hx_status hx_execution_fetch(hx_execution *execution, const hx_remote *remote, const hx_sample_set *samples,
                             hx_error *error) {
    const hx_graph *graph = graph_of(execution);
    hx_samples calls = hx_sample_set_calls(samples);
    HX_TRY(remote->run(remote->user, execution->module, execution->method, &calls, &execution->results, error));
    bool is_whole = execution->results.tensors.count == graph->output_count;
    for (size_t i = 0; is_whole && i < graph->output_count; i++) {
        const hx_stored_tensor *result = &execution->results.tensors.items[i];
        is_whole = !result->unreadable && result->type.dtype == graph->outputs[i]->type.dtype &&
                   hx_type_bytes(&result->type) == samples->count * hx_bytes(graph->outputs[i]);
    }
    if (is_whole) return HX_OK;
    return hx_fail(error, HX_VERSION_SKEW, "the device's results do not fit the program: build its runner again");
}

void hx_execution_free(hx_execution *execution) { hx_tensor_file_close(&execution->results); }

void hx_execution_reset(hx_execution *execution) {
    if (execution->session) hx_session_reset_state(execution->session);
}

hx_status hx_execution_next(hx_execution *execution, const hx_input *inputs, hx_output *outputs, hx_error *error) {
    const hx_graph *graph = graph_of(execution);
    if (execution->session)
        return hx_session_run(execution->session, execution->method, inputs, graph->input_count, outputs,
                              graph->output_count, error);
    for (size_t i = 0; i < graph->output_count; i++) {
        size_t bytes = outputs[i].bytes;
        if (bytes) memcpy(outputs[i].data, execution->results.tensors.items[i].data + execution->calls * bytes, bytes);
    }
    execution->calls++;
    hx_tensor_file_page_out(&execution->results);
    return HX_OK;
}
