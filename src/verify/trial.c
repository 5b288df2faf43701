#include "verify/trial.h"

#include <math.h>

hx_status hx_trial_init(hx_trial *trial, const hx_graph *reference, const hx_sample_set *samples,
                        const hx_trial_options *options, hx_error *error) {
    *trial = (hx_trial){.gradient_db = NAN, .reference = reference, .samples = samples, .options = *options};
    hx_arena *arena = &trial->arena;
    arena->host = hx_graph_host(reference);
    trial->scores = HX_NEW(arena, hx_score, reference->output_count);
    trial->scales = HX_NEW(arena, hx_scale, reference->value_count);
    trial->inputs = hx_buffers_for(arena, reference->inputs, reference->input_count);
    trial->expected = hx_buffers_for(arena, reference->outputs, reference->output_count);
    trial->first_results = hx_buffers_for(arena, reference->outputs, reference->output_count);
    trial->variables = hx_variable_buffers(arena, reference);
    bool allocated = trial->scores && trial->scales && trial->inputs && trial->expected && trial->first_results;
    return allocated && trial->variables ? HX_OK : hx_fail_memory(error);
}

void hx_trial_free(hx_trial *trial) { hx_arena_free(&trial->arena); }

hx_status hx_trial_read(hx_trial *trial, size_t index, bool *out_starts_sequence, hx_error *error) {
    hx_sample_info info;
    HX_TRY(hx_progress(trial->arena.host, trial->options.step, index, trial->samples->count, error));
    HX_TRY(hx_read_sample(trial->samples, index, trial->inputs, &info, error));
    *out_starts_sequence = info.starts_sequence || trial->was_passed_over;
    trial->was_passed_over = false;
    return *out_starts_sequence ? hx_start_sequence(trial->samples, index, trial->reference, trial->variables, error)
                                : HX_OK;
}

hx_status hx_trial_run_reference(hx_trial *trial, hx_observe_fn *observe, void *user, hx_error *error) {
    hx_reference_call call = {(const void *const *)trial->inputs, trial->expected, trial->variables, .observe = observe,
                              .user = user};
    return hx_reference_run(trial->reference, &call, error);
}
