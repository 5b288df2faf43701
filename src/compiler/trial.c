#include "compiler/trial.h"

#include <math.h>

#include "compilation/thresholds.h"
#include "data/sample_set.h"

hx_status hx_trial_init(hx_trial *trial, const hx_graph *reference, const hx_sample_set *samples, const char *step,
                        hx_error *error) {
    *trial = (hx_trial){reference, samples, step, .arena.host = hx_graph_host(reference)};
    trial->inputs = hx_buffers_for(&trial->arena, reference->inputs, reference->input_count);
    trial->expected = hx_buffers_for(&trial->arena, reference->outputs, reference->output_count);
    trial->variables = hx_variable_buffers(&trial->arena, reference);
    if (!trial->inputs || !trial->expected || !trial->variables) return hx_fail_memory(error);
    return hx_judge_init(&trial->judge, reference, error);
}

void hx_trial_free(hx_trial *trial) {
    hx_judge_free(&trial->judge);
    hx_arena_free(&trial->arena);
}

hx_status hx_trial_read(hx_trial *trial, size_t index, bool *out_reset, hx_error *error) {
    hx_sample_info info = {0};
    HX_TRY(hx_progress(trial->arena.host, trial->step, index, trial->samples->count, error));
    HX_TRY(hx_read_sample(trial->samples, index, trial->inputs, &info, error));
    *out_reset = index == 0 || info.starts_sequence;
    if (*out_reset) HX_TRY(hx_start_sequence(trial->samples, index, trial->reference, trial->variables, error));
    return HX_OK;
}

hx_status hx_trial_run_reference(hx_trial *trial, hx_observe_fn *observe, void *user, hx_error *error) {
    hx_reference_call call = {(const void *const *)trial->inputs, trial->expected, trial->variables, .observe = observe,
                              .user = user};
    return hx_reference_run(trial->reference, &call, error);
}

static hx_status start_sequence(hx_trial *trial, hx_execution *execution, hx_error *error) {
    hx_execution_reset(execution);
    for (size_t i = 0; execution->session && trial->samples->prelude && i < trial->reference->variable_count; i++) {
        const hx_value *value = trial->reference->variables[i].value;
        HX_TRY(hx_session_set_variable(execution->session, value->name, trial->variables[i], hx_bytes(value), error));
    }
    return HX_OK;
}

static hx_status judge_outputs(hx_trial *trial, hx_execution *execution, hx_error *error) {
    const hx_graph *graph = trial->reference;

    hx_input *inputs = HX_NEW(&trial->arena, hx_input, graph->input_count);
    hx_output *first = hx_outputs_for(&trial->arena, graph);
    hx_output *later = trial->samples->count > 1 ? hx_outputs_for(&trial->arena, graph) : first;
    trial->first_results = first;
    if (!inputs || !first || !later) return hx_fail_memory(error);
    for (size_t i = 0; i < graph->input_count; i++)
        inputs[i] = (hx_input){trial->inputs[i], hx_bytes(graph->inputs[i])};

    for (size_t sample = 0; sample < trial->samples->count; sample++) {
        bool reset;
        HX_TRY(hx_trial_read(trial, sample, &reset, error));
        if (reset) HX_TRY(start_sequence(trial, execution, error));
        HX_TRY(hx_trial_run_reference(trial, NULL, NULL, error));
        hx_output *outputs = sample ? later : first;
        HX_TRY(hx_execution_next(execution, inputs, outputs, error));
        for (size_t i = 0; i < graph->output_count; i++)
            hx_judge_add(&trial->judge, i, trial->expected[i], outputs[i].data);
    }
    return HX_OK;
}

typedef struct selection_check {
    hx_trial *trial;
    hx_tap tap;
    hx_match *in_reference, *in_program; /* by the judge's tensor */
} selection_check;

/* Both sides go in PyTorch's layout. Where the reference's own differs, the judge's pieces are then mere subsets. */
static hx_status judge_observed(void *user, const hx_value *value, const void *data, hx_error *error) {
    selection_check *check = user;
    hx_judge *judge = &check->trial->judge;
    for (size_t i = check->trial->reference->output_count; i < judge->tensors.count; i++) {
        if (judge->tensors.items[i].value != value) continue;
        const hx_match *tapped = &check->in_program[i];
        hx_arena arena = {.host = judge->arena.host};
        float *expected = hx_to_pytorch(&arena, &check->in_reference[i], hx_reals_of(&arena, &value->type, data));
        float *actual = hx_to_pytorch(
            &arena, tapped, hx_reals_of(&arena, &tapped->value->type, hx_tap_data(&check->tap, tapped->value)));
        if (expected && actual) hx_judge_add(judge, i, expected, actual);
        hx_arena_free(&arena);
        if (!expected || !actual) return hx_fail_memory(error);
    }
    return HX_OK;
}

static bool match_tensor(selection_check *check, const hx_table *index, size_t tensor) {
    const hx_value *value = check->trial->judge.tensors.items[tensor].value;

    for (const hx_origin *origin = value->origins; origin; origin = origin->next) {
        const hx_match *found = hx_find_origin(index, origin->source->name, origin->output);
        if (!found || hx_count(found->value) != hx_count(value)) continue;
        check->in_reference[tensor] = (hx_match){value, origin};
        check->in_program[tensor] = *found;
        hx_tap_want(&check->tap, found->value);
        return true;
    }
    return false;
}

static hx_status check_selections(selection_check *check, const hx_tap_options *options, hx_error *error) {
    hx_trial *trial = check->trial;
    size_t first = trial->reference->output_count, end = trial->judge.tensors.count;
    hx_table index = {.arena = &trial->arena};
    check->in_reference = HX_NEW(&trial->arena, hx_match, end);
    check->in_program = HX_NEW(&trial->arena, hx_match, end);
    if (!check->in_reference || !check->in_program) return hx_fail_memory(error);
    HX_TRY(hx_index_origins(check->tap.method->graph, &index, error));
    for (size_t i = first; i < end; i++)
        if (!match_tensor(check, &index, i)) return HX_OK;
    trial->judged_selections = true;

    HX_TRY(hx_tap_open(&check->tap, options, trial->samples, error));
    for (size_t sample = 0; sample < trial->samples->count; sample++) {
        bool reset;
        HX_TRY(hx_trial_read(trial, sample, &reset, error));
        HX_TRY(hx_tap_run(&check->tap, trial->inputs, reset, error));
        HX_TRY(hx_trial_run_reference(trial, judge_observed, check, error));
    }
    return HX_OK;
}

/* Finding nothing in a sample of noise, as the reference did, proves little. */
static bool is_empty(const hx_trial *trial, size_t output) {
    const hx_judged *tensor = &trial->judge.tensors.items[output];
    return trial->ports[output].flags & HX_TENSOR_BOUNDED && tensor->tallies[tensor->piece_count].signal == 0;
}

hx_status hx_trial_judge(hx_trial *trial, const hx_compilation *c, hx_execution *execution,
                         const hx_tap_options *options, hx_error *error) {
    HX_TRY(judge_outputs(trial, execution, error));
    const hx_module *module = execution->module;
    size_t method = execution->method;
    trial->ports = module->methods.items[method].outputs;
    bool in_doubt = false;
    for (size_t i = trial->reference->output_count; i < trial->judge.tensors.count; i++) {
        size_t output = trial->judge.tensors.items[i].output;
        in_doubt |= is_empty(trial, output) ||
                    hx_judge_output_db(&trial->judge, output) < hx_required_db(c, &trial->ports[output]);
    }
    if (!in_doubt) return HX_OK;
    selection_check check = {trial};
    hx_tap_init(&check.tap, module, method);
    hx_status status = check_selections(&check, options, error);
    hx_tap_free(&check.tap);
    return status;
}

/* Where nothing is selected every score is near zero, and has no scale to be judged by but that of the boxes. */
static double pooled_selection_db(const hx_judge *judge, size_t output) {
    size_t first = 0, end = 0;
    for (size_t i = 0; i < judge->tensors.count; i++) {
        if (!judge->tensors.items[i].before_selection || judge->tensors.items[i].output != output) continue;
        if (!end) first = i;
        end = i + 1;
    }
    return hx_judge_pooled_db(judge, first, end);
}

double hx_trial_report(const hx_trial *trial, size_t output, json_object *entry) {
    double db = hx_judge_output_db(&trial->judge, output);
    double before = trial->judged_selections ? hx_judge_selection_db(&trial->judge, output) : NAN;
    double counted = fmax(db, before);
    if (!isnan(before) && is_empty(trial, output)) counted = pooled_selection_db(&trial->judge, output);
    hx_json_put_real(entry, "sqnr_db", counted);
    if (counted != db) hx_json_put_real(entry, "sqnr_after_selection_db", db);
    return counted;
}
