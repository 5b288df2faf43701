#include "data/sample_set.h"

#include "data/prelude.h"
#include "ir/random.h"

size_t hx_source_index(const hx_sample_set *samples, size_t index) {
    return samples->picks ? samples->picks[index] : index;
}

hx_status hx_read_sample(const hx_sample_set *samples, size_t index, void *const *inputs, hx_sample_info *out_info,
                         hx_error *error) {
    hx_sample_info info = {0};
    HX_TRY(samples->source.read(samples->source.user, hx_source_index(samples, index), inputs, &info, error));
    info.starts_sequence |= index == 0;
    if (out_info) *out_info = info;
    return HX_OK;
}

hx_status hx_start_sequence(const hx_sample_set *samples, size_t index, const hx_graph *graph, void *const *variables,
                            hx_error *error) {
    hx_reset_variables(graph, variables);
    if (!samples->prelude) return HX_OK;
    return hx_prelude_run(samples->prelude, hx_source_index(samples, index), graph, variables, error);
}

void hx_seed_call(size_t index, const hx_graph *graph, void *const *variables) {
    for (size_t i = 0; i < graph->variable_count; i++)
        if (hx_is_random_state(graph->variables[i].value))
            *(hx_random_state *)variables[i] = (hx_random_state){0, index};
}

hx_status hx_load_sample(const hx_sample_set *samples, size_t index, hx_evaluator *evaluator, hx_error *error) {
    hx_sample_info info;
    HX_TRY(hx_read_sample(samples, index, evaluator->inputs, &info, error));
    if (info.starts_sequence) HX_TRY(hx_start_sequence(samples, index, evaluator->graph, evaluator->variables, error));
    hx_seed_call(index, evaluator->graph, evaluator->variables);
    return HX_OK;
}

static hx_status read_call(void *samples, size_t index, void *const *inputs, hx_sample_info *info, hx_error *error) {
    return hx_read_sample(samples, index, inputs, info, error);
}

hx_samples hx_sample_set_calls(const hx_sample_set *samples) {
    return (hx_samples){sizeof(hx_samples), (void *)samples, samples->count, read_call};
}

bool hx_carries_state(const hx_graph *graph) {
    for (size_t i = 0; i < graph->variable_count; i++)
        if (graph->variables[i].update && graph->variables[i].value->use_count > 0) return true;
    return false;
}
