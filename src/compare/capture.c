/* Runs the reference, and the program with its intermediate tensors exposed ("tapped"), and measures each pair. */
#include <math.h>

#include "compare/comparison.h"

typedef struct capture {
    hx_comparison *comparison;
    size_t group;
    hx_tap tap;
} capture;

static bool is_in_group(const capture *run, const hx_row *row) {
    return hx_row_is_compared(row) && (row->site ? row->site->group : 0) == run->group;
}

static hx_status measure_pair(capture *run, hx_row *row, const float *expected, const float *actual, hx_error *error) {
    hx_comparison *comparison = run->comparison;
    const hx_compare_options *options = comparison->options;
    hx_type type = {HX_F32, *hx_pytorch_shape(&row->in_reference)};
    if (options->metric) {
        hx_tensor_info tensor = hx_type_info(&type, row->id);
        row->metric_total += options->metric(options->metric_user, &tensor, expected, actual);
    }
    if (row->dumped) {
        hx_safetensors_append(comparison->dump, &row->dumped[0], expected, hx_type_bytes(&type));
        hx_safetensors_append(comparison->dump, &row->dumped[1], actual, hx_type_bytes(&type));
    }
    HX_TRY(hx_measure_row(comparison->arena, row, expected, actual, error));
    int result = row->in_program.value->result;
    if (!row->site || row->site->shown[result] != row) return HX_OK;
    return hx_measure_own_error(comparison, (hx_site *)row->site, result, &run->tap, expected, error);
}

static hx_status observe_reference(void *user, const hx_value *value, const void *data, hx_error *error) {
    capture *run = user;
    for (const hx_origin *origin = value->origins; origin; origin = origin->next) {
        hx_row *row = hx_find_row(run->comparison, origin->source->name, origin->output);
        if (!row || row->in_reference.origin != origin || row->in_reference.value != value || !is_in_group(run, row))
            continue;
        const hx_value *tapped = row->in_program.value;
        hx_arena arena = {.host = run->comparison->arena->host};
        float *expected = hx_to_pytorch(&arena, &row->in_reference, hx_reals_of(&arena, &value->type, data));
        float *actual =
            hx_to_pytorch(&arena, &row->in_program, hx_reals_of(&arena, &tapped->type, hx_tap_data(&run->tap, tapped)));
        hx_status status = expected && actual ? measure_pair(run, row, expected, actual, error) : hx_fail_memory(error);
        hx_arena_free(&arena);
        HX_TRY(status);
    }
    return HX_OK;
}

static hx_status measure_unshown_results(capture *run, hx_error *error) {
    for (size_t i = 0; i < run->comparison->sites.count; i++) {
        hx_site *site = &run->comparison->sites.items[i];
        for (int k = 0; site->group == run->group && k < site->node->output_count; k++)
            if (!site->shown[k]) HX_TRY(hx_measure_own_error(run->comparison, site, k, &run->tap, NULL, error));
    }
    return HX_OK;
}

static void choose_taps(capture *run) {
    const hx_comparison *comparison = run->comparison;
    for (size_t i = 0; i < comparison->sites.count; i++) {
        const hx_node *node = comparison->sites.items[i].node;
        if (comparison->sites.items[i].group != run->group) continue;
        for (int k = 0; k < node->input_count; k++) hx_tap_want(&run->tap, node->in[k]);
        for (int k = 0; k < node->output_count; k++) hx_tap_want(&run->tap, node->out[k]);
    }
    for (size_t i = 0; i < comparison->rows.count; i++)
        if (is_in_group(run, comparison->rows.items[i]))
            hx_tap_want(&run->tap, comparison->rows.items[i]->in_program.value);
}

/* Measures how much tapping changed the outputs. It can, since it changes what QNN fuses. */
static void compare_with_untapped(capture *run, void *const *untapped) {
    const hx_graph *graph = hx_subject_method(&run->tap.subject)->graph;
    for (size_t i = 0; i < graph->output_count; i++) {
        hx_sqnr sqnr = {0};
        hx_sqnr_add(&sqnr, graph->outputs[i]->type.dtype, untapped[i], run->tap.execution.outputs[i],
                    hx_count(graph->outputs[i]));
        run->comparison->tap_db = fmin(run->comparison->tap_db, hx_sqnr_db(&sqnr));
    }
}

static hx_status measure_group(capture *run, hx_trial *trial, hx_error *error) {
    choose_taps(run);
    HX_TRY(hx_tap_open(&run->tap, trial->samples, error));

    for (size_t sample = 0; sample < trial->samples->count; sample++) {
        bool starts_sequence;
        HX_TRY(hx_trial_read(trial, sample, &starts_sequence, error));
        HX_TRY(hx_tap_run(&run->tap, sample, trial->inputs, starts_sequence, error));
        if (sample == 0) compare_with_untapped(run, trial->first_results);
        HX_TRY(measure_unshown_results(run, error));
        HX_TRY(hx_trial_run_reference(trial, observe_reference, run, error));
    }
    return HX_OK;
}

hx_status hx_comparison_measure(hx_comparison *comparison, hx_trial *trial, const hx_subject *subject,
                                hx_error *error) {
    comparison->tap_db = HX_EXACT_DB;
    for (size_t group = 0; group < comparison->group_count; group++) {
        HX_TRY(hx_progress(comparison->arena->host, "tapping", group, comparison->group_count, error));
        capture run = {comparison, group};
        hx_tap_init(&run.tap, subject);
        hx_status status = measure_group(&run, trial, error);
        hx_tap_free(&run.tap);
        HX_TRY(status);
    }
    return HX_OK;
}
