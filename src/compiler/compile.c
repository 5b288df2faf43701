/* The compile driver. It checks the options, runs the stages, and writes the program. */
#include <math.h>

#include "compiler/paths.h"
#include "compiler/precision_choice.h"
#include "compiler/several_socs.h"

static bool has_missed(const hx_compilation *c) { return hx_json_entry(c->report, "missed", 0) != NULL; }

typedef struct saving {
    hx_compilation *c;
    hx_report **out_report;
} saving;

static hx_status write_program(void *user, hx_output_file *file, hx_debug_output *debug, hx_error *error) {
    const saving *s = user;
    hx_compilation *c = s->c;
    HX_TRY(hx_progress(&c->models.host, "writing", 0, 0, error));
    HX_TRY(c->parts.sources.count ? hx_write_part_files(&c->parts, file, debug, error)
           : c->settings.writes_pte
               ? hx_write_pte(c->module, c->partitioner->has_fp16, c->options->qnn_dir, file, error)
               : hx_module_write_with(c->module, file, hx_wants_debug_file(c) ? debug : NULL, error));
    if (c->tuning) hx_report_tuning(c->tuning, c->report);
    hx_json_put_int(c->report, "file_bytes", (int64_t)file->size);
    return hx_report_create(&c->models.host, c->report, has_missed(c), s->out_report, error);
}

/* Checks the options and the paths. `c` must be zeroed, and freed even if this fails. */
static hx_status start_compile(hx_compilation *c, const hx_compile_options *options, hx_error *error) {
    HX_TRY(hx_compilation_start(c, options, error));
    hx_arena *arena = &c->module->ir.arena;
    const hx_strings read[] = {
        c->weight_files,      options->calibration_paths,  options->input_paths,          options->op_bodies,
        options->attachments, {&options->classes_path, 1}, {&options->encodings_path, 1}, options->qat_paths};
    return hx_check_outputs(arena, (hx_strings){&options->output_path, 1}, read, HX_COUNT(read), options->custom_ops,
                            error);
}

/* The options of a compile, once --precision auto has been replaced by what it chose. */
typedef struct job {
    hx_compile_options options;
    bool is_automatic;
    hx_search_result search; /* has no folds if there was none */
} job;

static hx_status start_job(hx_compilation *c, const job *j, hx_error *error) {
    HX_TRY(start_compile(c, &j->options, error));
    c->is_automatic = j->is_automatic;
    if (j->search.folds) hx_report_search(&j->search, c->options, c->report);
    return HX_OK;
}

static hx_status choose_precision(hx_arena *arena, job *j, hx_error *error) {
    hx_compilation c = {0};
    hx_status status = start_compile(&c, &j->options, error);
    hx_compilation_free(&c);
    HX_TRY(status);
    hx_precision_request request = {j->options, .goal.start_slack_db = NAN};
    request.options.precision = HX_PRECISION_W8A8;
    request.options.no_verify = true;
    hx_precision_choice choice;
    HX_TRY(hx_choose_precision(arena, &request, &choice, error));
    j->is_automatic = true;
    j->options.precision = choice.precision;
    j->search = choice.chosen;
    return hx_join_strings(arena, choice.chosen.pins, j->options.pins, &j->options.pins, error);
}

static hx_status build_with(hx_compilation *c, const job *j, const hx_selection *lowering, hx_error *error) {
    HX_TRY(start_job(c, j, error));
    c->settings.lowering = *lowering;
    return hx_run_stages(c, error);
}

/* The program file gets no wider read permissions than the files that its weights come from. */
static hx_status save(hx_compilation *c, hx_report **out_report, hx_error *error) {
    return hx_save_program(&c->models.host, c->options->output_path, c->weight_files, write_program,
                           &(saving){c, out_report}, error);
}

static hx_status try_selection(const void *given, const hx_host *host, hx_choices *choices, double *out_cycles,
                               hx_error *error) {
    job j = *(const job *)given;
    j.options.host = host;
    j.options.threads = 1;
    hx_compilation c = {.is_trial = true};
    hx_status status = build_with(&c, &j, &choices->selected, error);
    *out_cycles = 0;
    if (status == HX_OK) status = hx_count_cycles(&c, out_cycles, error);
    if (status == HX_OK && *out_cycles == 0) *out_cycles = NAN;
    *choices = c.choices;
    hx_compilation_free(&c);
    return status;
}

/* The application's own callbacks, for samples and for custom ops, are never called from two threads. */
static int tuning_workers(const hx_compile_options *options) {
    for (size_t i = 0; i < options->model_count; i++)
        if (options->models[i]->calibration || options->models[i]->inputs) return 1;
    return options->custom_ops && options->custom_ops->plugin_count ? 1 : options->threads;
}

static double estimated_ms(const hx_compilation *c) {
    json_object *ms = json_object_object_get(c->report, "estimated_ms");
    return ms ? json_object_get_double(ms) : INFINITY;
}

static size_t cpu_node_count(const hx_compilation *c) {
    return json_object_array_length(hx_json_array(c->report, "cpu_nodes"));
}

/* The check may repair a graph, or undo a choice, after the search has measured it. So both the default program and the
 * tuned one are built whole, and the tuned one is kept only if it is still the faster, and as accurate as was asked. */
static hx_status tune(hx_compilation *plain, hx_compilation *tuned, const job *j, hx_report **out_report,
                      hx_error *error) {
    const hx_compile_options *options = &j->options;
    hx_tune_options search = {&plain->models.host,      options->tune_s, tuning_workers(options),
                              plain->settings.lowering, try_selection,   j};
    hx_tune_findings found;
    HX_TRY(hx_tune(&search, &found, error));
    plain->tuning = tuned->tuning = &found;
    HX_TRY(hx_run_stages(plain, error));
    if (found.best_cycles < found.default_cycles) {
        hx_status status = build_with(tuned, j, &found.best, error);
        if (status == HX_NO_MEMORY || status == HX_CANCELLED) return status;
        if (status == HX_OK && estimated_ms(tuned) < estimated_ms(plain) &&
            cpu_node_count(tuned) <= cpu_node_count(plain) && has_missed(tuned) <= has_missed(plain))
            return save(tuned, out_report, error);
    }
    found.best_cycles = found.default_cycles;
    return save(plain, out_report, error);
}

static hx_status run_compile(hx_compilation *c, hx_arena *arena, job *j, hx_report **out_report, hx_error *error) {
    if (j->options.precision == HX_PRECISION_AUTO && !j->options.trainable.count)
        HX_TRY(choose_precision(arena, j, error));
    HX_TRY(start_job(c, j, error));
    if (!(j->options.tune_s > 0)) {
        HX_TRY(c->settings.targets.count > 1 ? hx_compile_for_several_socs(c, error) : hx_run_stages(c, error));
        return save(c, out_report, error);
    }
    hx_compilation tuned = {0};
    hx_status status = tune(c, &tuned, j, out_report, error);
    hx_compilation_free(&tuned);
    return status;
}

hx_status hx_compile(const hx_compile_options *given, hx_report **out_report, hx_error *error) {
    if (out_report) *out_report = NULL;
    job j = {0};
    hx_host host;
    HX_TRY(hx_options_copy(&j.options, sizeof j.options, given, error));
    HX_TRY(hx_host_copy(&host, j.options.host, error));
    hx_arena arena = {.host = &host};
    hx_compilation c = {0};
    hx_report *report = NULL;
    hx_error cause;
    hx_status status = run_compile(&c, &arena, &j, &report, &cause);
    hx_compilation_free(&c);
    hx_arena_free(&arena);
    if (out_report && status == HX_OK)
        *out_report = report;
    else
        hx_report_destroy(report);
    return status == HX_OK ? HX_OK : hx_fail(error, status, "%s", cause.message);
}
