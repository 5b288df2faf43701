#include "verify/trial.h"

#include <math.h>

/* The interpreter shares no kernel with the program, so it is the better reference. But it is slow, and has one thread.
 * So a model with this many weights runs as a float plan, if the trial takes this many multiply-accumulates. */
#define FEWEST_PLANNED_WEIGHTS 64e6
#define FEWEST_PLANNED_MACS 2e10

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

void hx_trial_free(hx_trial *trial) {
    hx_evaluator_free(&trial->plan);
    hx_arena_free(&trial->arena);
}

hx_status hx_trial_read(hx_trial *trial, size_t index, bool *out_starts_sequence, hx_error *error) {
    hx_sample_info info;
    HX_TRY(hx_progress(trial->arena.host, trial->options.step, index, trial->samples->count, error));
    HX_TRY(hx_read_sample(trial->samples, index, trial->inputs, &info, error));
    *out_starts_sequence = info.starts_sequence || trial->was_passed_over;
    trial->was_passed_over = false;
    if (*out_starts_sequence)
        HX_TRY(hx_start_sequence(trial->samples, index, trial->reference, trial->variables, error));
    hx_seed_call(index, trial->reference, trial->variables);
    return HX_OK;
}

static bool is_large(const hx_trial *trial) {
    const hx_graph *graph = trial->reference;
    double weights = 0;
    for (size_t i = 0; i < graph->value_count; i++)
        if (hx_is_constant(graph->values[i])) weights += (double)hx_count(graph->values[i]);
    return weights >= FEWEST_PLANNED_WEIGHTS && !hx_has_partition(graph) &&
           hx_graph_macs(graph) * (double)trial->samples->count >= FEWEST_PLANNED_MACS;
}

static hx_status run_plan(hx_trial *trial, hx_error *error) {
    hx_evaluator *plan = &trial->plan;
    if (!plan->graph) HX_TRY(hx_evaluator_init(plan, trial->reference, NULL, trial->options.threads, error));
    plan->inputs = trial->inputs;
    plan->outputs = trial->expected;
    plan->variables = trial->variables;
    return hx_evaluator_run(plan, NULL, NULL, error);
}

hx_status hx_trial_run_reference(hx_trial *trial, hx_observe_fn *observe, void *user, hx_error *error) {
    if (!observe && is_large(trial)) return run_plan(trial, error);
    hx_reference_call call = {(const void *const *)trial->inputs, trial->expected, trial->variables, .observe = observe,
                              .user = user};
    return hx_reference_run(trial->reference, &call, error);
}
