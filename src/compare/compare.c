/* The debugger's driver: pairs a program's methods with the model, runs the comparisons, and writes the files. */
#include <math.h>
#include <string.h>

#include "compare/advice.h"
#include "compare/fix.h"
#include "compare/remote.h"
#include "compare/render.h"
#include "compiler/lowering_notes.h"
#include "compiler/paths.h"
#include "compiler/recipe_notes.h"
#include "compiler/recoverable.h"
#include "compiler/report/report.h"
#include "compiler/samples.h"
#include "data/prelude.h"
#include "hxp/image_recipe.h"
#include "hxp/padding_note.h"
#include "hxp/program_file.h"
#include "hxp/training.h"
#include "ir/rewrite.h"
#include "passes/quantized_ports.h"
#include "qnn/chip.h"
#include "runtime/program.h"
#include "verify/probes.h"
#include "verify/scoring.h"

typedef struct debugger {
    hx_compare_options options;
    hx_strings outputs; /* the paths that it may write */
    hx_models models;   /* the model, imported once for each method that came from it */
    hx_recipe recipe;
    hx_thresholds thresholds;
    hx_choices choices;
    hx_optimize_options optimized; /* how the program was optimized */
    json_object *report;
    hx_module module; /* the compiled program */
    const hx_remote *remote;
    hx_npu *npu;
    hx_preparer *preparer;
    HX_LIST(size_t) methods; /* indices into the program, in the order of `models` */
    HX_LIST(hx_comparison) comparisons;
    hx_output_file dump;
    bool is_dumping, missed;
} debugger;

static hx_arena *arena_of(debugger *d) { return &d->models.module.ir.arena; }

static hx_status map_debug_file(debugger *d, hx_blob **out_file, hx_error *error) {
    const char *path = hx_arena_printf(arena_of(d), "%s" HX_DEBUG_FILE_SUFFIX, d->options.program_path);
    if (!path) return hx_fail_memory(error);
    hx_status status = hx_blob_map_file(&d->models.host, path, out_file, error);
    if (status != HX_OK)
        hx_error_append(error, ". The compile wrote that file, with the NPU's weights as comparing needs them: put it "
                               "beside the program, or compile again");
    return status;
}

static hx_status read_program(debugger *d, hx_error *error) {
    hx_blob *file, *debug_file = NULL;
    HX_TRY(hx_blob_map_file(&d->models.host, d->options.program_path, &file, error));
    const hx_part *part;
    hx_status status = hx_find_part(&d->module.ir.arena, file, d->options.soc, &part, error);
    if (status == HX_OK && hx_needs_debug_file(part)) status = map_debug_file(d, &debug_file, error);
    if (status == HX_OK) status = hx_module_read_part(part, debug_file, true, &d->module, error);
    hx_blob_release(debug_file);
    hx_blob_release(file);
    if (status == HX_OK) status = hx_plugins_attach(&d->models.plugins, &d->module, error);
    for (size_t m = 0; m < d->module.methods.count && status == HX_OK; m++)
        status = hx_restore_port_casts(&d->module.methods.items[m].graph, error);
    if (status != HX_OK) hx_error_prefix(error, "%s", d->options.program_path);
    return status;
}

static hx_status choose_methods(debugger *d, hx_error *error) {
    hx_blob *file;
    HX_TRY(hx_blob_map_file(&d->models.host, d->options.model_path, &file, error));
    uint64_t hash = 0;
    hx_status status = hx_hash_model(arena_of(d), file, d->options.model_path, &hash, error);
    hx_blob_release(file);
    HX_TRY(status);
    HX_TRY(hx_source_hash(&d->models, d->options.weights_path, hash, &hash, error));
    bool is_known = !d->options.method, trains = hx_module_note(&d->module, HX_LOSS_NOTE);
    for (size_t m = 0; m < d->module.methods.count; m++) {
        const hx_method *method = &d->module.methods.items[m];
        if (trains && strcmp(method->name, HX_TRAIN_METHOD) == 0) continue; /* the model has no such graph */
        bool is_chosen = !d->options.method || strcmp(method->name, d->options.method) == 0;
        is_known |= is_chosen;
        if (method->source_hash != hash) continue;
        if (!HX_PUSH(arena_of(d), &d->methods, m) ||
            (is_chosen &&
             !HX_PUSH(arena_of(d), &d->comparisons, (hx_comparison){&d->options, arena_of(d), &d->module, m})))
            return hx_fail_memory(error);
    }
    if (!is_known)
        return hx_fail(error, HX_BAD_ARGUMENT, "%s has no method called %s to compare: `hexcast inspect` lists them",
                       d->options.program_path, d->options.method);
    if (d->comparisons.count) return HX_OK;
    return hx_fail(error, HX_BAD_INPUT,
                   "%s was compiled from another model, or another export of it: the hash that it records is not that "
                   "of %s. Give the same model and --weights as when compiling, or compile this one",
                   d->options.program_path, d->options.model_path);
}

/* Lets the imported methods take data that is shorter than their length, as the program's do. */
static hx_status copy_padding(debugger *d, hx_error *error) {
    for (size_t i = 0; i < d->methods.count; i++) {
        const hx_padding *padding;
        HX_TRY(hx_method_padding(arena_of(d), &d->module, d->methods.items[i], &padding, error));
        if (padding) HX_TRY(hx_write_padding_note(&d->models.module, i, padding, error));
    }
    return HX_OK;
}

/* Imports the model as it was imported for the program. */
static hx_status import_model(debugger *d, hx_error *error) {
    const hx_compare_options *options = &d->options;
    d->recipe = (hx_recipe){
        .op_bodies = options->op_bodies, .weights_path = options->weights_path, .adoption = HX_REFUSE_TO_COMPARE};
    d->optimized.choices = &d->choices;
    HX_TRY(hx_restore_lowering(&d->module, &d->optimized, error));
    HX_TRY(hx_restore_recipe(arena_of(d), &d->module, &d->recipe, error));
    for (size_t i = 0; i < d->methods.count; i++) {
        const hx_method *method = &d->module.methods.items[d->methods.items[i]];
        hx_method_recipe source = {.model.path = options->model_path};
        if (hx_module_note(&d->module, HX_LOSS_NOTE)) source.mode = HX_IMPORT_EVALUATION;
        if (!options->method || strcmp(method->name, options->method) == 0) source.model.inputs = options->inputs;
        HX_TRY(hx_restore_method(arena_of(d), &d->module, method, &source, &d->recipe, error));
    }
    HX_TRY(hx_import_models(&d->models, &d->recipe, options->qnn_dir, error));
    HX_TRY(hx_add_external_files(&d->models, d->outputs, &(hx_strings){0}, error));
    HX_TRY(hx_write_image_recipe(&d->models.module, &d->recipe.images, error));
    HX_TRY(copy_padding(d, error));
    HX_TRY(hx_parse_thresholds(arena_of(d), options->min_sqnr, &d->thresholds, error));
    return hx_check_thresholds(&d->thresholds, &d->models.module, error);
}

/* The index of a program's method in `d->methods`, or the length of that list if the method is not in it. */
static size_t place_of(const debugger *d, size_t method) {
    size_t place = 0;
    while (place < d->methods.count && d->methods.items[place] != method) place++;
    return place;
}

/* Adds the program's other methods that have state, since they may write the state that this model reads. */
static hx_status add_other_methods(debugger *d, hx_error *error) {
    hx_imported *imported = HX_NEW(arena_of(d), hx_imported, d->module.methods.count);
    hx_method_samples *samples = HX_NEW(arena_of(d), hx_method_samples, d->module.methods.count);
    if (!imported || !samples) return hx_fail_memory(error);
    d->models.imported = memcpy(imported, d->models.imported, d->methods.count * sizeof *imported);
    d->models.samples = memcpy(samples, d->models.samples, d->methods.count * sizeof *samples);
    for (size_t m = 0; m < d->module.methods.count; m++) {
        hx_method method = d->module.methods.items[m];
        if (place_of(d, m) < d->methods.count || !method.graph->variable_count) continue;
        imported[d->methods.count].input_count = method.graph->input_count;
        HX_TRY(hx_inline_bodies(method.graph, &method.graph, error));
        if (HX_PUSH(arena_of(d), &d->methods, m) && HX_PUSH(arena_of(d), &d->models.module.methods, method)) continue;
        hx_graph_destroy(method.graph);
        return hx_fail_memory(error);
    }
    return HX_OK;
}

/* Sets the compiled methods to fill the state for both program and model. Those with no data get made-up inputs. */
static hx_status link_methods(debugger *d, size_t imported_count, hx_error *error) {
    for (size_t i = imported_count; i < d->methods.count; i++) {
        hx_sample_set *samples = &d->models.samples[i].check;
        if (samples->count) continue;
        hx_probes probes;
        HX_TRY(hx_make_probes(arena_of(d), d->models.module.methods.items[i].graph, samples, &probes, error));
        *samples = probes.samples;
        samples->count = 1;
    }
    HX_TRY(hx_link_methods(&d->models.module, d->models.samples, d->options.threads, error));
    for (size_t i = 0; i < d->comparisons.count; i++) {
        hx_sample_set *samples = &d->models.samples[place_of(d, d->comparisons.items[i].method)].check;
        for (size_t k = 0; samples->prelude && k < samples->prelude->writers.count; k++) {
            hx_state_writer *writer = &samples->prelude->writers.items[k];
            const hx_method *method = &d->module.methods.items[d->methods.items[writer->method]];
            writer->graph = method->graph;
            if (writer->method >= imported_count && !d->models.samples[writer->method].check_is_given)
                hx_warn(&d->models.warnings,
                        "%s fills the state from made-up inputs: give it real ones with --input %s=DATA", method->name,
                        method->name);
        }
        if (!samples->prelude) continue;
        samples->prelude->run_partition = hx_npu_run;
        if (!d->npu) HX_TRY(hx_npu_load(&d->module, d->options.qnn_dir, &d->npu, error));
        samples->prelude->user = d->npu;
    }
    return HX_OK;
}

/* Opens the samples. A device runs only the compared method, so there it starts from the saved state. */
static hx_status open_data(debugger *d, hx_error *error) {
    hx_data_options data = {d->options.calibration_paths, d->options.input_paths, d->options.images,
                            d->recipe.frame_inputs};
    size_t imported_count = d->methods.count;
    bool shares_state =
        d->recipe.shared_state.count && d->module.methods.count > 1 && !hx_module_note(&d->module, HX_LOSS_NOTE);
    if (shares_state && d->remote)
        hx_warn(&d->models.warnings, "on a device, each method is compared from the state that was saved");
    if (!shares_state || d->remote) return hx_open_samples(&d->models, &data, error);
    HX_TRY(add_other_methods(d, error));
    HX_TRY(hx_open_samples(&d->models, &data, error));
    return link_methods(d, imported_count, error);
}

static bool same_types(hx_value *const *ours, size_t our_count, hx_value *const *theirs, size_t their_count) {
    bool same = our_count == their_count;
    for (size_t i = 0; same && i < our_count; i++) same = hx_type_equal(&ours[i]->type, &theirs[i]->type);
    return same;
}

static hx_status plan_comparison(debugger *d, size_t index, hx_error *error) {
    hx_comparison *comparison = &d->comparisons.items[index];
    const hx_method *method = &d->module.methods.items[comparison->method];
    size_t place = place_of(d, comparison->method);
    const hx_graph *model = d->models.imported[place].method.graph, *program = method->graph;
    comparison->imported = &d->models.imported[place];
    comparison->samples = &d->models.samples[place].check;
    comparison->thresholds = &d->thresholds;
    if (!hx_has_same_bodies(&d->module, method->name, comparison->imported))
        return hx_fail(error, HX_BAD_INPUT,
                       "%s was compiled with other bodies for its ops, or other exports of them. Give the same "
                       "--define-op as when compiling, or compile it with these",
                       d->options.program_path);
    if (!same_types(model->inputs, model->input_count, program->inputs, program->input_count) ||
        !same_types(model->outputs, model->output_count, program->outputs, program->output_count))
        return hx_fail(error, HX_UNSUPPORTED,
                       "%s has other inputs or outputs than the model: name another with --method", method->name);
    if (!comparison->samples->count)
        return hx_fail(error, HX_BAD_INPUT, "%s holds no sample for %s: give data with --input", d->options.model_path,
                       method->name);
    for (size_t i = 0; i < program->node_count; i++)
        if (program->nodes[i]->opaque && !hx_custom_op_of(program->nodes[i]) && !hx_partition_body(program->nodes[i]))
            return hx_fail(error, HX_UNSUPPORTED, "%s has a context from ExecuTorch, with no graph to compare",
                           method->name);
    HX_TRY(hx_recover_constants(method->graph, model, &d->optimized, error));
    if (d->options.reference == HX_REFERENCE_TRANSFORMED)
        HX_TRY(hx_inline_bodies(program, &comparison->transformed, error));
    return hx_comparison_plan(comparison, error);
}

/* Samples are stacked along an axis in front, if there are several. */
static hx_status begin_dump(debugger *d, hx_error *error) {
    size_t rows = 0, count = 0;
    for (size_t i = 0; i < d->comparisons.count; i++) rows += d->comparisons.items[i].rows.count;
    hx_saved_tensor *tensors = HX_NEW(arena_of(d), hx_saved_tensor, 2 * rows);
    if (!tensors) return hx_fail_memory(error);
    for (size_t i = 0; i < d->comparisons.count; i++) {
        hx_comparison *comparison = &d->comparisons.items[i];
        comparison->dump = &d->dump;
        for (size_t k = 0; k < comparison->rows.count; k++) {
            hx_row *row = comparison->rows.items[k];
            if (!hx_row_is_compared(row)) continue;
            const hx_shape *one = hx_pytorch_shape(&row->in_program);
            hx_shape all = {comparison->samples->count > 1, {(int64_t)comparison->samples->count}};
            for (int axis = 0; axis < one->rank; axis++) {
                if (all.rank < HX_MAX_RANK)
                    all.dims[all.rank++] = one->dims[axis];
                else
                    all.dims[all.rank - 1] *= one->dims[axis];
            }
            row->dumped = &tensors[count];
            tensors[count++] = (hx_saved_tensor){hx_arena_printf(arena_of(d), "%s/reference", row->id), {HX_F32, all}};
            tensors[count++] = (hx_saved_tensor){hx_arena_printf(arena_of(d), "%s/program", row->id), {HX_F32, all}};
            if (!row->dumped[0].name || !row->dumped[1].name) return hx_fail_memory(error);
        }
    }
    HX_TRY(hx_safetensors_begin(&d->models.host, &d->dump, d->options.dump_path, tensors, count, error));
    d->is_dumping = true;
    return HX_OK;
}

static hx_status open_back_ends(debugger *d, hx_error *error) {
    hx_status status = d->remote || d->npu ? HX_OK : hx_npu_load(&d->module, d->options.qnn_dir, &d->npu, error);
    if (status != HX_OK) hx_error_prefix(error, "%s", d->options.program_path);
    HX_TRY(status);
    hx_engine engine = !d->remote                 ? hx_npu_engine(d->npu)
                       : d->module.contexts.count ? d->remote->npu_engine
                                                  : HX_ENGINE_CPU;
    hx_json_put_text(d->report, "measured_on", hx_engine_name(engine));
    if (d->module.contexts.count == 0) return HX_OK;
    const hx_npu_context *context = d->module.contexts.items;
    hx_preparer_options options = {&d->models.host, d->options.qnn_dir, hx_soc_of_context(context)};
    options.op_packages = d->module.op_packages;
    options.choices = &d->choices;
    char cache[HX_MAX_PATH];
    options.cache_dir = hx_cache_choose_folder(d->options.cache_dir, d->options.no_cache, cache);
    return hx_preparer_open(&options, &d->preparer, error);
}

static hx_status report_method(debugger *d, const hx_comparison *comparison, const hx_trial *trial, hx_error *error) {
    const hx_method *method = &d->module.methods.items[comparison->method];
    hx_method_info info;
    HX_TRY(hx_describe_method(arena_of(d), method, &info, error));
    json_object *entry = hx_json_push(hx_json_array(d->report, "methods"), json_object_new_object());
    hx_json_put_text(entry, "name", method->name);
    hx_json_put_int(entry, "samples", (int64_t)comparison->samples->count);
    hx_json_put_int(entry, "tap_groups", (int64_t)comparison->group_count);
    hx_json_put_real(entry, "tap_sqnr_db", comparison->tap_db);
    json_object *outputs = hx_json_array(entry, "outputs");
    for (size_t i = 0; i < hx_method_result_count(method); i++) {
        json_object *output = hx_json_push(outputs, hx_json_tensor_info(info.outputs[i]));
        const hx_score *score = &trial->scores[i];
        hx_json_put_score(output, score->db, score->direct_db);
        hx_json_put_real(output, "min_sqnr_db", score->floor.db);
        hx_json_put_bool(output, "passed", !score->shortfall);
        d->missed |= score->shortfall != HX_SHORTFALL_NONE;
    }
    hx_comparison_report(comparison, d->report);
    return HX_OK;
}

static hx_status run_comparison(debugger *d, hx_comparison *comparison, hx_error *error) {
    hx_trial trial;
    hx_subject subject = {&d->module, comparison->method, d->options.threads, hx_npu_run, d->npu,
                          SIZE_MAX,   d->preparer,        d->options.qnn_dir, d->remote};
    hx_status status = hx_trial_init(&trial, hx_comparison_reference(comparison), comparison->samples,
                                     &(hx_trial_options){"comparing", &d->thresholds}, error);
    trial.options.threads = d->options.threads;
    if (status == HX_OK) status = hx_score_trial(&trial, &subject, error);
    if (status == HX_OK) status = hx_comparison_measure(comparison, &trial, &subject, error);
    if (status == HX_OK) status = hx_comparison_diagnose(comparison, error);
    if (status == HX_OK) {
        comparison->scores = hx_arena_copy(arena_of(d), trial.scores, trial.reference->output_count, sizeof(hx_score));
        status = comparison->scores ? report_method(d, comparison, &trial, error) : hx_fail_memory(error);
    }
    hx_trial_free(&trial);
    return status;
}

static double shortfall_db(const hx_comparison *comparison) {
    bool has_outputs = hx_comparison_reference(comparison)->output_count > 0;
    return has_outputs ? hx_shortfall_db(&comparison->scores[hx_worst_output(comparison)]) : -INFINITY;
}

/* The advice is for the method with the worst output. */
static hx_status advise(debugger *d, hx_error *error) {
    const hx_comparison *worst = d->comparisons.items;
    for (size_t i = 1; i < d->comparisons.count; i++)
        if (shortfall_db(&d->comparisons.items[i]) > shortfall_db(worst)) worst = &d->comparisons.items[i];
    return hx_advise(worst, &d->models, &d->recipe, place_of(d, worst->method), d->remote, d->report, error);
}

static hx_status write_rendered(debugger *d, const char *path, hx_render_fn *render, hx_error *error) {
    if (!path) return HX_OK;
    hx_buffer text = {.host = &d->models.host};
    render(d->report, &text);
    hx_status status = text.failed ? hx_fail_memory(error) : hx_write_file(path, text.data, text.size, error);
    hx_buffer_free(&text);
    return status;
}

static hx_status check_options(debugger *d, hx_error *error) {
    const hx_compare_options *options = &d->options;
    if (!options->model_path || !options->program_path)
        return hx_fail(error, HX_BAD_ARGUMENT, "comparing needs a model and a program");
    if ((unsigned)options->reference > HX_REFERENCE_TRANSFORMED || options->tap_mb < 0)
        return hx_fail(error, HX_BAD_ARGUMENT, "the reference is unknown, or tap_mb is negative");
    const char *const outputs[] = {options->csv_path, options->dot_path, options->html_path, options->dump_path,
                                   options->fix_path};
    d->outputs =
        (hx_strings){hx_arena_copy(arena_of(d), outputs, HX_COUNT(outputs), sizeof *outputs), HX_COUNT(outputs)};
    if (!d->outputs.items) return hx_fail_memory(error);
    const char *const files[] = {options->model_path, options->program_path, options->weights_path};
    const hx_strings read[] = {
        {files, HX_COUNT(files)}, options->input_paths, options->op_bodies, options->calibration_paths};
    return hx_check_outputs(arena_of(d), d->outputs, read, HX_COUNT(read), options->custom_ops, error);
}

static void start_report(debugger *d) {
    hx_json_put_text(d->report, "model", d->options.model_path);
    hx_json_put_text(d->report, "program", d->options.program_path);
    hx_json_put_text(d->report, "reference",
                     d->options.reference == HX_REFERENCE_ORIGINAL ? "original" : "transformed");
    hx_json_array(d->report, "findings");
    static const char *const findings[] = {"ranking",   "fix",          "fix_trial", "uniform_precision",
                                           "first_bad", "first_bad_id", "verdict"};
    for (size_t i = 0; i < HX_COUNT(findings); i++) hx_json_put_text(d->report, findings[i], NULL);
}

static hx_status compare(debugger *d, hx_report **out_report, hx_error *error) {
    HX_TRY(check_options(d, error));
    start_report(d);
    HX_TRY(read_program(d, error));
    HX_TRY(choose_methods(d, error));
    HX_TRY(import_model(d, error));
    HX_TRY(open_data(d, error));
    for (size_t i = 0; i < d->comparisons.count; i++) HX_TRY(plan_comparison(d, i, error));
    HX_TRY(open_back_ends(d, error));
    if (d->options.dump_path) HX_TRY(begin_dump(d, error));
    for (size_t i = 0; i < d->comparisons.count; i++) HX_TRY(run_comparison(d, &d->comparisons.items[i], error));
    HX_TRY(advise(d, error));

    HX_TRY(hx_report_warnings(&d->models.warnings, d->report, error));
    d->is_dumping = false;
    if (d->options.dump_path) HX_TRY(hx_output_commit(&d->dump, error));
    HX_TRY(hx_report_create(&d->models.host, d->report, d->missed, out_report, error));
    HX_TRY(write_rendered(d, d->options.csv_path, hx_render_csv, error));
    HX_TRY(write_rendered(d, d->options.dot_path, hx_render_dot, error));
    if (json_object_object_get(d->report, "fix")) HX_TRY(write_rendered(d, d->options.fix_path, hx_render_fix, error));
    return write_rendered(d, d->options.html_path, hx_render_html, error);
}

hx_status hx_compare_on(const hx_remote *remote, const hx_compare_options *options, hx_report **out_report,
                        hx_error *error) {
    if (out_report) *out_report = NULL;
    debugger d = {.module.ir.arena.host = &d.models.host};
    HX_TRY(hx_options_copy(&d.options, sizeof d.options, options, error));
    d.remote = remote;
    d.report = json_object_new_object();
    hx_error cause;
    hx_status status = hx_models_init(&d.models, d.options.host, d.options.custom_ops, &cause);
    hx_report *report = NULL;
    if (status == HX_OK) status = compare(&d, &report, &cause);
    if (out_report && status == HX_OK)
        *out_report = report;
    else
        hx_report_destroy(report);

    if (d.is_dumping) hx_output_discard(&d.dump);
    hx_preparer_close(d.preparer);
    hx_npu_unload(d.npu);
    for (size_t i = 0; i < d.comparisons.count; i++) hx_graph_destroy(d.comparisons.items[i].transformed);
    hx_module_free(&d.module);
    json_object_put(d.report);
    hx_models_free(&d.models);
    return status == HX_OK ? HX_OK : hx_fail(error, status, "%s", cause.message);
}

hx_status hx_compare(const hx_compare_options *options, hx_report **out_report, hx_error *error) {
    return hx_compare_on(NULL, options, out_report, error);
}
