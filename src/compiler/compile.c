/* The compile driver. It checks the options, runs the stages, and writes the program. */
#include <math.h>

#include "compiler/paths.h"
#include "compiler/several_socs.h"
#include "npu/cycles/meter.h"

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
    c->options = &c->settings.options;
    c->module = &c->models.module;
    HX_TRY(hx_models_init(&c->models, options->host, options->custom_ops, error));
    HX_TRY(hx_parse_settings(options, c->module, &c->settings, error));
    hx_arena *arena = &c->module->ir.arena;
    c->weight_files = hx_weight_files(arena, &c->settings.recipe);
    c->tones = HX_NEW(arena, hx_sample_set, c->settings.recipe.methods.count);
    c->report = hx_start_compile_report(c->options->precision);
    c->partitioner = c->partitioners = HX_NEW(arena, hx_partitioner, HX_MAX(c->settings.targets.count, 1));
    if (!c->partitioners || !c->weight_files.items || !c->tones || !c->report) return hx_fail_memory(error);
    const hx_strings read[] = {c->weight_files,    options->calibration_paths, options->input_paths,
                               options->op_bodies, options->attachments,       {&options->classes_path, 1}};
    return hx_check_outputs(arena, (hx_strings){&options->output_path, 1}, read, HX_COUNT(read), options->custom_ops,
                            error);
}

static void free_compile(hx_compilation *c) {
    json_object_put(c->report);
    for (size_t t = 0; c->partitioners && t < c->settings.targets.count; t++) hx_partitioner_close(&c->partitioners[t]);
    hx_part_files_free(&c->parts);
    hx_models_free(&c->models);
}

static hx_status build_with(hx_compilation *c, const hx_compile_options *options, const hx_selection *lowering,
                            hx_error *error) {
    HX_TRY(start_compile(c, options, error));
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
    hx_compile_options options = *(const hx_compile_options *)given;
    options.host = host;
    options.threads = 1;
    hx_compilation c = {.is_trial = true};
    hx_status status = build_with(&c, &options, &choices->selected, error);
    *out_cycles = 0;
    for (size_t m = 0; status == HX_OK && m < c.module->methods.count; m++) {
        const hx_method *method = &c.module->methods.items[m];
        double cycles = 0;
        status = hx_measure_cycles(c.partitioner, method->name, method->graph, NULL, &cycles, error);
        *out_cycles += cycles > 0 ? cycles : NAN;
    }
    *choices = c.choices;
    free_compile(&c);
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
static hx_status tune(hx_compilation *plain, hx_compilation *tuned, const hx_compile_options *options,
                      hx_report **out_report, hx_error *error) {
    hx_tune_options search = {&plain->models.host,      options->tune_s, tuning_workers(options),
                              plain->settings.lowering, try_selection,   options};
    hx_tune_findings found;
    HX_TRY(hx_tune(&search, &found, error));
    plain->tuning = tuned->tuning = &found;
    HX_TRY(hx_run_stages(plain, error));
    if (found.best_cycles < found.default_cycles) {
        hx_status status = build_with(tuned, options, &found.best, error);
        if (status == HX_NO_MEMORY || status == HX_CANCELLED) return status;
        if (status == HX_OK && estimated_ms(tuned) < estimated_ms(plain) &&
            cpu_node_count(tuned) <= cpu_node_count(plain) && has_missed(tuned) <= has_missed(plain))
            return save(tuned, out_report, error);
    }
    found.best_cycles = found.default_cycles;
    return save(plain, out_report, error);
}

static hx_status run_compile(hx_compilation *c, const hx_compile_options *options, hx_report **out_report,
                             hx_error *error) {
    HX_TRY(start_compile(c, options, error));
    if (!(options->tune_s > 0)) {
        HX_TRY(c->settings.targets.count > 1 ? hx_compile_for_several_socs(c, error) : hx_run_stages(c, error));
        return save(c, out_report, error);
    }
    hx_compilation tuned = {0};
    hx_status status = tune(c, &tuned, options, out_report, error);
    free_compile(&tuned);
    return status;
}

hx_status hx_compile(const hx_compile_options *given, hx_report **out_report, hx_error *error) {
    if (out_report) *out_report = NULL;
    hx_compile_options options;
    HX_TRY(hx_options_copy(&options, sizeof options, given, error));
    hx_compilation c = {0};
    hx_report *report = NULL;
    hx_error cause;
    hx_status status = run_compile(&c, &options, &report, &cause);
    free_compile(&c);
    if (out_report && status == HX_OK)
        *out_report = report;
    else
        hx_report_destroy(report);
    return status == HX_OK ? HX_OK : hx_fail(error, status, "%s", cause.message);
}
