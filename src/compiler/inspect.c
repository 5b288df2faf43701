/* Describes models and programs. */
#include <string.h>

#include "compiler/models.h"
#include "compiler/report/report.h"
#include "hxp/program_file.h"
#include "import/front_ends.h"
#include "qnn/chip.h"

static hx_status inspect_model(hx_models *models, const char *path, const hx_inspect_options *options,
                               json_object *report, hx_error *error) {
    hx_module *module = &models->module;
    const hx_model model = {.size = sizeof model, .path = path}, *only[] = {&model};
    hx_recipe recipe = {.op_bodies = options->op_bodies, .survey = true};
    HX_TRY(hx_plan_methods(&module->ir.arena, only, 1, options->shapes, false, &recipe, error));
    HX_TRY(hx_import_models(models, &recipe, options->qnn_dir, error));
    HX_TRY(hx_report_warnings(&models->warnings, report, error));
    hx_json_put_text(report, "torch_version", models->imported[0].torch_version);
    hx_json_put_int(report, "parameters", models->imported[0].parameter_count);
    HX_TRY(hx_report_methods(module, options->graph_text, report, error));
    for (size_t m = 0; m < module->methods.count; m++) hx_report_survey(&models->imported[m], m, report);
    return module->contexts.count ? hx_report_unpartitioned(module, report, error) : HX_OK;
}

/* Gives the compile report that a part stores, and adds what is read from the part itself. The report's keys go in the
 * arena `keys`, since they must outlive the module. */
static hx_status describe_part(hx_arena *keys, const hx_part *part, hx_module *program, bool graph_text,
                               json_object **out_report, hx_error *error) {
    HX_TRY(hx_module_read_part(part, NULL, true, program, error));
    const char *note = hx_module_note(program, HX_REPORT_NOTE);
    const hx_json *stored = NULL;
    if (note) HX_TRY(hx_json_parse(keys, note, strlen(note), &stored, error));
    if (hx_json_length(hx_json_member(stored, "methods")) != program->methods.count)
        return hx_fail(error, HX_BAD_FILE, "the program holds no report of its compile: compile it again");
    *out_report = hx_json_copy(stored);
    hx_report_socs(program, *out_report);
    return hx_report_program(program, graph_text, *out_report, error);
}

/* Replaces *report. */
static hx_status inspect_program(hx_arena *arena, hx_blob *file, const hx_inspect_options *options,
                                 json_object **report, hx_error *error) {
    hx_parts parts;
    const hx_part *first;
    HX_TRY(hx_list_parts(arena, file, &parts, error));
    HX_TRY(hx_choose_named_part(&parts, options->soc, &first, error));
    size_t count = options->soc ? 1 : parts.count;
    json_object **reports = HX_NEW(arena, json_object *, count);
    if (!reports) return hx_fail_memory(error);
    hx_status status = HX_OK;
    for (size_t i = 0; status == HX_OK && i < count; i++) {
        hx_module program = {.ir.arena.host = arena->host};
        status = describe_part(arena, first + i, &program, options->graph_text, &reports[i], error);
        hx_module_free(&program);
    }
    if (status == HX_OK) {
        json_object_put(*report);
        *report = count > 1 ? hx_join_reports(arena, reports, count) : json_object_get(reports[0]);
    }
    for (size_t i = 0; i < count; i++) json_object_put(reports[i]);
    return status;
}

static hx_status inspect(hx_models *models, const char *path, const hx_inspect_options *options, json_object **report,
                         hx_error *error) {
    hx_blob *file;
    HX_TRY(hx_blob_map_file(&models->host, path, &file, error));
    hx_status status;
    if (options->calls_of) {
        status = hx_report_op_calls(&models->module.ir.arena, file, options->calls_of, *report, error);
    } else if (hx_is_program_file(file->data, file->size)) {
        status = inspect_program(&models->module.ir.arena, file, options, report, error);
        if (status != HX_OK) hx_error_prefix(error, "%s", path);
    } else {
        hx_json_put_text(*report, "kind", hx_front_end_of(file)->kind);
        status = inspect_model(models, path, options, *report, error);
    }
    hx_json_put_int(*report, "file_bytes", (int64_t)file->size);
    hx_blob_release(file);
    return status;
}

hx_status hx_inspect(const char *path, const hx_inspect_options *given, hx_report **out_report, hx_error *error) {
    if (!path || !out_report) return hx_fail(error, HX_BAD_ARGUMENT, "the path or out_report is NULL");
    *out_report = NULL;
    hx_inspect_options options;
    HX_TRY(hx_options_copy(&options, sizeof options, given, error));
    hx_models models;
    hx_error cause;
    json_object *report = json_object_new_object();
    hx_status status = hx_models_init(&models, options.host, options.custom_ops, &cause);
    if (status == HX_OK) status = inspect(&models, path, &options, &report, &cause);
    if (status == HX_OK) status = hx_report_create(&models.host, report, false, out_report, &cause);
    json_object_put(report);
    hx_models_free(&models);
    return status == HX_OK ? HX_OK : hx_fail(error, status, "%s", cause.message);
}
