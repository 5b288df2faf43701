/* The debugger's driver: pairs a program's methods with the model, runs the comparisons, and writes the files. */
#include <math.h>
#include <string.h>

#include "backends/qnn/prepare/cache.h"
#include "compare/comparison.h"
#include "compare/remote.h"
#include "compare/render.h"
#include "compilation/thresholds.h"
#include "compiler/custom_ops.h"
#include "compiler/frames.h"
#include "compiler/import_notes.h"
#include "compiler/recoverable.h"
#include "compiler/stages.h"
#include "compiler/states.h"
#include "ir/rewrite.h"
#include "program/training.h"

typedef struct debugger {
    hx_compare_options options;
    hx_host host;
    hx_compilation c; /* holds the model, imported once for each method compared, and the report */
    hx_module module; /* the program's */
    hx_program *program;
    hx_session *session;
    hx_tap_options taps;
    HX_LIST(hx_comparison) comparisons;
    hx_output_file dump;
    bool is_dumping, missed;
} debugger;

static hx_arena *arena_of(debugger *d) { return &d->c.module.ir.arena; }

static hx_status read_program(debugger *d, hx_error *error) {
    hx_blob *file;
    HX_TRY(hx_blob_map_file(&d->host, d->options.program_path, &file, error));
    hx_status status = hx_module_read(file, true, &d->module, error);
    hx_blob_release(file);
    if (status == HX_OK) status = hx_plugins_attach(&d->c.plugins, &d->module, error);
    if (status != HX_OK) hx_error_prefix(error, "%s", d->options.program_path);
    return status;
}

static hx_status choose_methods(debugger *d, hx_error *error) {
    hx_blob *file;
    HX_TRY(hx_blob_map_file(&d->host, d->options.model_path, &file, error));
    uint64_t hash = hx_hash(file->data, file->size, 0);
    hx_blob_release(file);
    HX_TRY(hx_source_hash(&d->c, hash, &hash, error));
    bool is_known = !d->options.method, trains = hx_module_note(&d->module, HX_LOSS_NOTE);
    if (trains) d->c.import_mode = HX_IMPORT_EVALUATION;
    for (size_t m = 0; m < d->module.methods.count; m++) {
        const hx_method *method = &d->module.methods.items[m];
        if (d->options.method && strcmp(method->name, d->options.method) != 0) continue;
        if (trains && strcmp(method->name, HX_TRAIN_METHOD) == 0) continue; /* the model has no such graph */
        is_known = true;
        if (method->source_hash == hash &&
            !HX_PUSH(arena_of(d), &d->comparisons, (hx_comparison){&d->options, arena_of(d), &d->module, m}))
            return hx_fail_memory(error);
    }
    if (!is_known)
        return hx_fail(error, HX_BAD_ARGUMENT, "%s has no method called %s to compare: `hexcast inspect` lists them",
                       d->options.program_path, d->options.method);
    if (d->comparisons.count) return HX_OK;
    return hx_fail(error, HX_BAD_INPUT,
                   "%s was compiled from another model, or another export of it: the hash that it records is not that "
                   "of %s. Give the same .pt2 and --weights as when compiling, or compile this one",
                   d->options.program_path, d->options.model_path);
}

static const char *shape_option(debugger *d, const char *method, const hx_value *input) {
    hx_shape shape =
        hx_is_frame_input(&d->c, input->name) ? hx_shape_before_frames(&input->type.shape) : input->type.shape;
    hx_short_text dims = hx_shape_text(&shape);
    return hx_arena_printf(arena_of(d), "%s:%s=%.*s", method, input->name, (int)strlen(dims.text) - 2, dims.text + 1);
}

typedef HX_LIST(const char *) texts;

static bool add_shape(debugger *d, texts *shapes, const hx_method *method, const hx_value *input) {
    if (hx_rank(input) == 0) return true;
    const char *shape = shape_option(d, method->name, input);
    return shape && HX_PUSH(arena_of(d), shapes, shape);
}

/* Imports the model with each method's own shapes and state. */
static hx_status import_model(debugger *d, hx_error *error) {
    hx_arena *arena = arena_of(d);
    HX_LIST(const hx_model *) models = {0};
    texts shapes = {0}, states = {0};
    for (size_t i = 0; i < d->comparisons.count; i++) {
        const hx_method *method = &d->module.methods.items[d->comparisons.items[i].method];
        hx_model fields = {sizeof fields, d->options.model_path, method->name, .inputs = d->options.inputs};
        const hx_model *model = hx_arena_copy(arena, &fields, 1, sizeof fields);
        if (!model || !HX_PUSH(arena, &models, model)) return hx_fail_memory(error);
        for (size_t k = 0; k < method->graph->input_count; k++)
            if (!add_shape(d, &shapes, method, method->graph->inputs[k])) return hx_fail_memory(error);
        for (size_t k = 0; k < d->module.notes.count; k++) {
            const hx_note *note = &d->module.notes.items[k];
            const hx_value *state = hx_noted_state(note, method);
            if (state && !(add_shape(d, &shapes, method, state) && HX_PUSH(arena, &states, note->text)))
                return hx_fail_memory(error);
        }
    }
    d->c.options.models = models.items;
    d->c.options.model_count = models.count;
    d->c.options.shapes = (hx_strings){shapes.items, shapes.count};
    d->c.options.states = (hx_strings){states.items, states.count};
    HX_TRY(hx_repeat_qnn_ops(&d->c, &d->module, error));
    HX_TRY(hx_stage_import(&d->c, false, error));
    HX_TRY(hx_stage_parse_thresholds(&d->c, error));
    return hx_stage_open_data(&d->c, error);
}

static bool same_types(hx_value *const *ours, size_t our_count, hx_value *const *theirs, size_t their_count) {
    bool same = our_count == their_count;
    for (size_t i = 0; same && i < our_count; i++) same = hx_type_equal(&ours[i]->type, &theirs[i]->type);
    return same;
}

static hx_status plan_comparison(debugger *d, size_t index, hx_error *error) {
    hx_comparison *comparison = &d->comparisons.items[index];
    const hx_method *method = &d->module.methods.items[comparison->method];
    const hx_graph *model = d->c.work[index].imported.method.graph, *program = method->graph;
    comparison->imported = &d->c.work[index].imported;
    comparison->samples = &d->c.work[index].samples.check;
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
    HX_TRY(hx_recover_constants(method->graph, model, error));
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
    HX_TRY(hx_safetensors_begin(&d->host, &d->dump, d->options.dump_path, tensors, count, error));
    d->is_dumping = true;
    return HX_OK;
}

static hx_status open_session(debugger *d, hx_error *error) {
    hx_status status = hx_program_from_module(&d->module, d->options.qnn_dir, &d->program, error);
    if (status != HX_OK) hx_error_prefix(error, "%s", d->options.program_path);
    HX_TRY(status);
    return hx_session_create(d->program, &(hx_session_options){sizeof(hx_session_options), d->options.threads},
                             &d->session, error);
}

static hx_status open_back_ends(debugger *d, hx_error *error) {
    const hx_remote *remote = d->taps.remote;
    if (!remote) HX_TRY(open_session(d, error));
    hx_engine engine = !remote                    ? hx_program_engine(d->program)
                       : d->module.contexts.count ? remote->npu_engine
                                                  : HX_ENGINE_CPU;
    hx_json_put_text(d->c.report, "measured_on", hx_engine_name(engine));
    if (d->module.contexts.count == 0) return HX_OK;
    const hx_npu_context *context = d->module.contexts.items;
    hx_preparer_options options = {
        &d->host, d->options.qnn_dir, {context->soc, context->soc_id, context->htp_version, context->vtcm_mb}};
    options.op_packages = d->module.op_packages;
    char cache[HX_MAX_PATH];
    if (hx_cache_default_folder(cache)) options.cache_dir = cache;
    return hx_preparer_open(&options, &d->taps.preparer, error);
}

static hx_status report_method(debugger *d, const hx_comparison *comparison, const hx_trial *trial, hx_error *error) {
    const hx_method *method = &d->module.methods.items[comparison->method];
    hx_method_info info;
    HX_TRY(hx_describe_method(arena_of(d), method, &info, error));
    json_object *entry = hx_json_push(hx_json_array(d->c.report, "methods"), json_object_new_object());
    hx_json_put_text(entry, "name", method->name);
    hx_json_put_int(entry, "samples", (int64_t)comparison->samples->count);
    hx_json_put_int(entry, "tap_groups", (int64_t)comparison->group_count);
    hx_json_put_real(entry, "tap_sqnr_db", comparison->tap_db);
    json_object *outputs = hx_json_array(entry, "outputs");
    for (size_t i = 0; i < hx_method_result_count(method); i++) {
        json_object *output = hx_json_push(outputs, hx_json_tensor_info(info.outputs[i]));
        double required = hx_required_db(&d->c, &method->outputs[i]);
        bool passed = hx_trial_report(trial, i, output) >= required;
        hx_json_put_real(output, "min_sqnr_db", required);
        hx_json_put_bool(output, "passed", passed);
        d->missed |= !passed;
    }
    hx_comparison_report(comparison, d->c.report);
    return HX_OK;
}

static hx_status run_comparison(debugger *d, hx_comparison *comparison, hx_error *error) {
    hx_trial trial;
    hx_execution execution = {&d->module, comparison->method, d->session};
    hx_status status =
        hx_trial_init(&trial, hx_comparison_reference(comparison), comparison->samples, "comparing", error);
    if (status == HX_OK && d->taps.remote)
        status = hx_execution_fetch(&execution, d->taps.remote, comparison->samples, error);
    if (status == HX_OK) status = hx_trial_judge(&trial, &d->c, &execution, &d->taps, error);
    if (status == HX_OK) status = hx_comparison_measure(comparison, &trial, &d->taps, error);
    if (status == HX_OK) {
        hx_comparison_diagnose(comparison);
        status = report_method(d, comparison, &trial, error);
    }
    hx_execution_free(&execution);
    hx_trial_free(&trial);
    return status;
}

static hx_status write_rendered(debugger *d, const char *path, hx_render_fn *render, hx_error *error) {
    if (!path) return HX_OK;
    hx_buffer text = {.host = &d->host};
    render(d->c.report, &text);
    hx_status status = text.failed ? hx_fail_memory(error) : hx_write_file(path, text.data, text.size, error);
    hx_buffer_free(&text);
    return status;
}

static hx_status check_options(const hx_compare_options *options, hx_error *error) {
    if (!options->model_path || !options->program_path)
        return hx_fail(error, HX_BAD_ARGUMENT, "comparing needs a model and a program");
    if ((unsigned)options->reference > HX_REFERENCE_TRANSFORMED || options->tap_mb < 0)
        return hx_fail(error, HX_BAD_ARGUMENT, "the reference is unknown, or tap_mb is negative");
    const char *const outputs[] = {options->csv_path, options->dot_path, options->html_path, options->dump_path};
    for (size_t i = 0; i < HX_COUNT(outputs); i++) {
        if (hx_is_same_file(outputs[i], options->model_path) || hx_is_same_file(outputs[i], options->program_path))
            return hx_fail(error, HX_BAD_ARGUMENT, "%s is being compared: write to another file", outputs[i]);
        if (outputs[i]) HX_TRY(hx_check_writable(outputs[i], error));
    }
    return HX_OK;
}

static void start_report(debugger *d) {
    hx_json_put_text(d->c.report, "model", d->options.model_path);
    hx_json_put_text(d->c.report, "program", d->options.program_path);
    hx_json_put_text(d->c.report, "reference",
                     d->options.reference == HX_REFERENCE_ORIGINAL ? "original" : "transformed");
    static const char *const findings[] = {"first_bad", "first_bad_id", "verdict", "fix"};
    for (size_t i = 0; i < HX_COUNT(findings); i++) hx_json_put_text(d->c.report, findings[i], NULL);
    hx_json_array(d->c.report, "warnings");
}

static hx_status compare(debugger *d, hx_report **out_report, hx_error *error) {
    HX_TRY(check_options(&d->options, error));
    start_report(d);
    HX_TRY(read_program(d, error));
    HX_TRY(choose_methods(d, error));
    HX_TRY(hx_read_import_notes(&d->c, &d->module, error));
    HX_TRY(import_model(d, error));
    for (size_t i = 0; i < d->comparisons.count; i++) HX_TRY(plan_comparison(d, i, error));
    HX_TRY(open_back_ends(d, error));
    if (d->options.dump_path) HX_TRY(begin_dump(d, error));
    for (size_t i = 0; i < d->comparisons.count; i++) HX_TRY(run_comparison(d, &d->comparisons.items[i], error));

    d->is_dumping = false;
    if (d->options.dump_path) HX_TRY(hx_output_commit(&d->dump, error));
    HX_TRY(hx_report_create(&d->host, d->c.report, d->missed, out_report, error)); /* which finds any part missing */
    HX_TRY(write_rendered(d, d->options.csv_path, hx_render_csv, error));
    HX_TRY(write_rendered(d, d->options.dot_path, hx_render_dot, error));
    return write_rendered(d, d->options.html_path, hx_render_html, error);
}

hx_status hx_compare_on(const hx_remote *remote, const hx_compare_options *options, hx_report **out_report,
                        hx_error *error) {
    if (out_report) *out_report = NULL;
    debugger d = {.module.ir.arena.host = &d.host};
    HX_TRY(hx_options_copy(&d.options, sizeof d.options, options, error));
    d.taps = (hx_tap_options){NULL, d.options.qnn_dir, d.options.threads, remote};
    hx_compile_options as_compile = {.size = sizeof as_compile,
                                     .host = d.options.host,
                                     .images = d.options.images,
                                     .input_paths = d.options.input_paths,
                                     .min_sqnr = d.options.min_sqnr,
                                     .weights_path = d.options.weights_path,
                                     .op_bodies = d.options.op_bodies,
                                     .custom_ops = d.options.custom_ops};
    hx_error cause;
    hx_status status = hx_compilation_start(&d.c, &as_compile, &d.host, &cause);
    hx_report *report = NULL;
    if (status == HX_OK) status = compare(&d, &report, &cause);
    if (out_report && status == HX_OK)
        *out_report = report;
    else
        hx_report_destroy(report);

    if (d.is_dumping) hx_output_discard(&d.dump);
    if (d.taps.preparer) hx_preparer_close(d.taps.preparer);
    hx_session_destroy(d.session);
    hx_program_destroy(d.program);
    for (size_t i = 0; i < d.comparisons.count; i++) hx_graph_destroy(d.comparisons.items[i].transformed);
    hx_module_free(&d.module);
    hx_compilation_free(&d.c);
    return status == HX_OK ? HX_OK : hx_fail(error, status, "%s", cause.message);
}

hx_status hx_compare(const hx_compare_options *options, hx_report **out_report, hx_error *error) {
    return hx_compare_on(NULL, options, out_report, error);
}
