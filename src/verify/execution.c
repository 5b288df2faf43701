#include "verify/execution.h"

#include <string.h>

#include "data/prelude.h"
#include "runtime/plugins.h"
#include "verify/prediction.h"

static hx_status fetch_results(hx_execution *e, hx_error *error) {
    const hx_subject *subject = &e->subject;
    const hx_graph *graph = hx_subject_method(subject)->graph;
    hx_samples calls = hx_sample_set_calls(&e->samples);
    HX_TRY(subject->remote->run(subject->remote->user, subject->module, subject->method, &calls, &e->results, error));
    bool is_whole = e->results.tensors.count == graph->output_count;
    for (size_t i = 0; is_whole && i < graph->output_count; i++) {
        const hx_stored_tensor *result = &e->results.tensors.items[i];
        is_whole = !result->unreadable && result->type.dtype == graph->outputs[i]->type.dtype &&
                   hx_type_bytes(&result->type) == calls.count * hx_bytes(graph->outputs[i]);
    }
    if (!is_whole)
        return hx_fail(error, HX_VERSION_SKEW, "the device's results do not fit the program: build its runner again");
    e->outputs = hx_buffers_for(&e->arena, graph->outputs, graph->output_count);
    return e->outputs ? HX_OK : hx_fail_memory(error);
}

static hx_status use_own_prelude(hx_execution *e, hx_error *error) {
    hx_prelude *prelude = e->samples.prelude = hx_prelude_copy(&e->arena, e->samples.prelude);
    if (!prelude) return hx_fail_memory(error);
    for (size_t i = 0; i < prelude->writers.count; i++)
        prelude->writers.items[i].graph = e->subject.prelude_graphs[prelude->writers.items[i].method];
    return HX_OK;
}

hx_status hx_execution_open(hx_execution *e, const hx_subject *subject, const hx_sample_set *samples, hx_error *error) {
    const hx_graph *graph = hx_subject_method(subject)->graph;
    *e = (hx_execution){.subject = *subject, .samples = *samples, .arena.host = hx_graph_host(graph)};
    if (subject->remote) return fetch_results(e, error);
    if (samples->prelude && subject->prelude_graphs) HX_TRY(use_own_prelude(e, error));
    HX_TRY(hx_check_kernels(graph, error));
    HX_TRY(hx_evaluator_init(&e->evaluator, graph, NULL, subject->threads, error));
    e->evaluator.partition_user = subject->user;
    e->outputs = e->evaluator.outputs;
    return HX_OK;
}

void hx_execution_free(hx_execution *e) {
    hx_evaluator_free(&e->evaluator);
    hx_tensor_file_close(&e->results);
    hx_arena_free(&e->arena);
}

hx_status hx_execution_run(hx_execution *e, size_t index, void *const *inputs, bool starts_sequence, hx_error *error) {
    const hx_graph *graph = hx_subject_method(&e->subject)->graph;
    if (e->subject.remote) {
        for (size_t i = 0; i < graph->output_count; i++) {
            size_t bytes = hx_bytes(graph->outputs[i]);
            if (bytes) memcpy(e->outputs[i], e->results.tensors.items[i].data + index * bytes, bytes);
        }
        hx_tensor_file_page_out(&e->results);
        return HX_OK;
    }
    if (starts_sequence) HX_TRY(hx_start_sequence(&e->samples, index, graph, e->evaluator.variables, error));
    hx_seed_call(index, graph, e->evaluator.variables);
    for (size_t i = 0; i < graph->input_count; i++)
        memcpy(e->evaluator.inputs[i], inputs[i], hx_bytes(graph->inputs[i]));
    size_t warm_ups = e->samples.warm_up_count;
    bool uses_npu = index >= warm_ups && index - warm_ups < e->subject.npu_calls;
    e->evaluator.run_partition = uses_npu ? e->subject.run_partition : hx_predict_partition;
    return hx_evaluator_run(&e->evaluator, NULL, NULL, error);
}
