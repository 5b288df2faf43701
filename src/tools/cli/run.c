/* The `run` command. It calls a method on each sample, and concatenates the results the way the samples were
 * concatenated. Results are streamed to the file, so memory does not grow with the number of calls. The exception is a
 * bounded result, whose length depends on the data: the file's header needs that length, so all results are held until
 * the end. */
#include <string.h>

#include "data/batching.h"
#include "data/variables.h"
#include "formats/json.h"
#include "tools/cli/top_classes.h"

enum { PREVIEW_VALUES = 6, PREVIEW_FILES = 6 };

typedef struct result {
    const hx_tensor_info *info;
    hx_batch_axis batch; /* the axis along which calls are joined and padding rows are cut off */
    double preview[PREVIEW_VALUES];
    size_t kept_count; /* elements written so far, in each of the `batch.outer` pieces */
    const hx_output *output;
    int64_t *lengths; /* for a bounded result, its length in each call; else NULL */
    hx_buffer held;   /* the results of all calls, if the file cannot be written until the end */
} result;

typedef struct run {
    cli_context *cli;
    cli_model model;
    hx_samples samples;
    hx_dataset_layout layout;
    const hx_data_source *sources; /* the files of a folder */
    size_t source_count;
    size_t result_count;
    result *results;
    hx_saved_tensor *saved; /* one for each result, followed by room for a `lengths.NAME` tensor for each */
    bool holds_results, is_open;
    hx_output_file file;
    cli_top_classes top;
} run;

static hx_status join_shape(const run *r, const result *output, hx_shape *shape, hx_error *error) {
    int64_t calls = (int64_t)r->samples.count;
    if (output->lengths) {
        shape->dims[output->info->bounded_axis] = 0; /* keep_results adds each call's length */
    } else if (output->batch.axis >= 0) {
        int64_t *length = &shape->dims[output->batch.axis];
        *length = *length / r->model.selected.batch.rows * r->layout.total_rows;
    } else if (r->layout.stacked || (shape->rank == 0 && calls > 1)) {
        if (shape->rank == HX_MAX_RANK)
            return hx_fail(error, HX_UNSUPPORTED, "'%s' has too many axes to stack", output->info->name);
        memmove(shape->dims + 1, shape->dims, (size_t)shape->rank++ * sizeof *shape->dims);
        shape->dims[0] = calls;
    } else if (shape->rank > 0) {
        shape->dims[0] *= calls;
    }
    return HX_OK;
}

static hx_status plan_results(run *r, hx_error *error) {
    const hx_method_info *method = r->model.selected.method;
    r->results = HX_NEW(&r->cli->arena, result, method->output_count);
    r->saved = HX_NEW(&r->cli->arena, hx_saved_tensor, 2 * method->output_count);
    if (!r->results || !r->saved) return hx_fail_memory(error);
    for (size_t i = 0; i < method->output_count; i++) {
        const hx_tensor_info *info = method->outputs[i];
        if (info->flags & HX_TENSOR_UPDATED_INPUT && !r->cli->settings.updated_inputs) continue;
        result *output = &r->results[r->result_count];
        hx_saved_tensor *saved = &r->saved[r->result_count++];
        bool is_bounded = info->flags & HX_TENSOR_BOUNDED;
        *output = (result){
            info, r->layout.total_rows && !is_bounded ? r->model.selected.batch.outputs[i] : (hx_batch_axis){-1, 1},
            .output = &r->model.outputs[i], .held.host = &r->cli->host};
        if (is_bounded && !(output->lengths = HX_NEW(&r->cli->arena, int64_t, r->samples.count)))
            return hx_fail_memory(error);
        r->holds_results |= is_bounded && r->cli->settings.output;
        *saved = (hx_saved_tensor){info->name, hx_info_type(info)};
        HX_TRY(join_shape(r, output, &saved->type.shape, error));
    }
    return HX_OK;
}

static void write_sources(const run *r, const char *key, hx_buffer *out) {
    if (r->source_count == 0) return;
    hx_json_open(out, key, '[');
    for (size_t i = 0; i < r->source_count; i++) {
        hx_json_open(out, NULL, '{');
        hx_json_add_text(out, "path", r->sources[i].path);
        hx_json_add_int(out, "rows", r->sources[i].rows);
        hx_json_close(out, "}");
    }
    hx_json_close(out, "]");
}

static hx_status begin_file(run *r, size_t tensor_count, hx_error *error) {
    const hx_host *host = &r->cli->host;
    hx_buffer sources = {.host = host};
    write_sources(r, NULL, &sources);
    hx_status status =
        sources.failed ? hx_fail_memory(error) : hx_output_open(&r->file, r->cli->settings.output, error);
    if (status == HX_OK)
        status = hx_safetensors_write_header(host, &r->file, r->saved, tensor_count,
                                             (hx_metadata){.files = sources.data}, error);
    hx_buffer_free(&sources);
    r->is_open = status == HX_OK;
    return status;
}

/* Copies into the preview any of this call's values that are among the first few of the joined tensor. `count` is the
 * number of real values in each piece of the call. */
static void keep_preview(result *output, const hx_saved_tensor *saved, size_t count) {
    size_t pieces = (size_t)output->batch.outer, joined_piece = (size_t)hx_shape_count(&saved->type.shape) / pieces;
    size_t call_piece = output->info->bytes / hx_dtype_size(output->info->dtype) / pieces;
    for (size_t piece = 0; piece < HX_MIN(pieces, PREVIEW_VALUES); piece++) {
        size_t place = piece * joined_piece + output->kept_count;
        for (size_t j = 0; j < count && place + j < PREVIEW_VALUES; j++)
            output->preview[place + j] =
                hx_load_real(output->info->dtype, output->output->data, piece * call_piece + j);
    }
    output->kept_count += count;
}

static void keep_results(run *r, size_t call, int64_t rows) {
    for (size_t i = 0; i < r->result_count; i++) {
        result *output = &r->results[i];
        size_t pieces = (size_t)output->batch.outer, bytes = output->info->bytes / pieces;
        if (rows && output->batch.axis >= 0) bytes = bytes / (size_t)r->model.selected.batch.rows * (size_t)rows;
        if (output->lengths) {
            int axis = output->info->bounded_axis;
            r->saved[i].type.shape.dims[axis] += output->lengths[call] = output->output->length;
            bytes = bytes ? bytes / (size_t)output->info->dims[axis] * (size_t)output->lengths[call] : 0;
        }
        const void *data = output->output->data;
        if (r->holds_results) hx_buffer_append(&output->held, data, pieces * bytes);
        if (r->is_open) hx_safetensors_append_pieces(&r->file, &r->saved[i], data, output->info->bytes, pieces, bytes);
        keep_preview(output, &r->saved[i], bytes / hx_dtype_size(output->info->dtype));
    }
}

static hx_status make_call(run *r, size_t call, hx_error *error) {
    hx_sample_info info = {.starts_sequence = true};
    HX_TRY(hx_progress(&r->cli->host, "Running", call, r->samples.count, error));
    if (r->model.selected.data) HX_TRY(r->samples.read(r->samples.user, call, r->model.input_buffers, &info, error));
    if (info.starts_sequence) HX_TRY(cli_model_reset_state(&r->model, error));
    hx_status status = cli_model_call(&r->model, error);
    if (status == HX_OK) keep_results(r, call, info.rows);
    if (status == HX_OK) status = cli_top_classes_add(r->cli, &r->model, info.rows, &r->top, error);
    if (status != HX_OK && r->samples.count > 1) hx_error_prefix(error, "call %zu of %zu", call + 1, r->samples.count);
    return status;
}

static hx_status save_state(run *r, hx_error *error) {
    const hx_settings *settings = &r->cli->settings;
    hx_tensor_list state = {.arena.host = &r->cli->host};
    hx_tensor_list_add_variables(&state, r->model.session, HX_TENSOR_TRAINABLE);
    if (state.tensors.count == 0 && !state.out_of_memory)
        hx_log(&r->cli->host, HX_LOG_WARNING, "the program has no state, so --state-out holds no tensors");
    hx_output_file file;
    hx_output_options options = {{&settings->state_in, 1}};
    hx_status status = hx_tensor_list_save(&state, settings->state_out, options, &file, error);
    hx_arena_free(&state.arena);
    return status;
}

/* Writes the held calls of one result. A method with bounded results has a batch of 1 or no batch, so no call has
 * padding rows to cut off. */
static void write_held(run *r, const result *output, hx_saved_tensor *saved) {
    const hx_shape *shape = &saved->type.shape;
    int axis = output->info->bounded_axis;
    if (!output->held.size) return;
    size_t pieces = (size_t)(output->lengths ? hx_shape_span(shape, 0, axis) : output->batch.outer);
    size_t entry_bytes = output->held.size / (output->lengths ? (size_t)shape->dims[axis] : r->samples.count);
    const char *data = output->held.data;
    for (size_t call = 0; call < r->samples.count; call++) {
        size_t bytes = entry_bytes * (output->lengths ? (size_t)output->lengths[call] : 1);
        hx_safetensors_append_pieces(&r->file, saved, data, bytes, pieces, bytes / pieces);
        data += bytes;
    }
}

/* With several calls, an extra tensor `lengths.NAME` says how much of a bounded result came from each call. */
static hx_status write_held_results(run *r, hx_error *error) {
    size_t count = r->result_count, calls = r->samples.count;
    for (size_t i = 0; i < r->result_count; i++) {
        if (r->results[i].held.failed) return hx_fail_memory(error);
        if (!r->results[i].lengths || calls == 1) continue;
        const char *name = hx_arena_printf(&r->cli->arena, "lengths.%s", r->saved[i].name);
        if (!name) return hx_fail_memory(error);
        r->saved[count++] = (hx_saved_tensor){name, {HX_I64, HX_SHAPE((int64_t)calls)}};
    }
    HX_TRY(begin_file(r, count, error));
    for (size_t i = 0, next = r->result_count; i < r->result_count; i++) {
        write_held(r, &r->results[i], &r->saved[i]);
        if (r->results[i].lengths && calls > 1)
            hx_safetensors_append(&r->file, &r->saved[next++], r->results[i].lengths, calls * sizeof(int64_t));
    }
    return HX_OK;
}

static hx_status make_calls(run *r, hx_error *error) {
    for (size_t call = 0; call < r->samples.count; call++) HX_TRY(make_call(r, call, error));
    HX_TRY(hx_progress(&r->cli->host, "Running", r->samples.count, r->samples.count, error));
    if (r->holds_results) HX_TRY(write_held_results(r, error));
    /* If writing the results failed, the commit will report that, and the state file must be left unchanged. */
    return r->cli->settings.state_out && !r->file.failure ? save_state(r, error) : HX_OK;
}

static void write_json(const run *r, hx_buffer *out) {
    hx_json_open(out, NULL, '{');
    hx_json_add_text(out, "method", r->model.selected.method->name);
    hx_json_add_int(out, "calls", (int64_t)r->samples.count);
    hx_json_add_text(out, "measured_on", hx_engine_name(hx_program_engine(r->model.program)));
    hx_json_open(out, "outputs", '[');
    for (size_t i = 0; i < r->result_count; i++) {
        const hx_tensor_info *info = r->results[i].info;
        hx_json_open(out, NULL, '{');
        hx_json_add_text(out, "name", info->name);
        hx_json_add_text(out, "alias", info->alias);
        hx_json_add_text(out, "dtype", hx_dtype_name(info->dtype));
        hx_json_add_ints(out, "shape", r->saved[i].type.shape.dims, (size_t)r->saved[i].type.shape.rank);
        const int64_t *lengths = r->results[i].lengths;
        if (lengths) hx_json_add_int(out, "bounded_axis", info->bounded_axis);
        if (lengths) hx_json_add_ints(out, "lengths", lengths, r->samples.count);
        hx_json_close(out, "}");
    }
    hx_json_close(out, "]");
    write_sources(r, "files", out);
    if (r->top.count) cli_top_classes_write(r->cli, &r->top, r->sources, r->source_count);
    hx_json_close(out, "}");
}

static void write_text(const run *r, hx_buffer *out) {
    hx_buffer_printf(out, "%zu call%s of %s on %s\n", r->samples.count, r->samples.count == 1 ? "" : "s",
                     r->model.selected.method->name, cli_engine_phrase(hx_program_engine(r->model.program)));
    if (r->top.count) {
        cli_top_classes_write(r->cli, &r->top, r->sources, r->source_count);
        return;
    }
    for (size_t i = 0; i < r->result_count; i++) {
        const result *output = &r->results[i];
        const hx_type *type = &r->saved[i].type;
        hx_buffer_printf(out, "  %s", output->info->name);
        if (output->info->alias) hx_buffer_printf(out, " (%s)", output->info->alias);
        hx_buffer_printf(out, "  %s ", hx_type_text(type).text);
        for (size_t j = 0; j < HX_MIN((size_t)hx_shape_count(&type->shape), PREVIEW_VALUES); j++)
            hx_buffer_printf(out, hx_dtype_is_float(type->dtype) ? " %.5g" : " %.0f", output->preview[j]);
        hx_buffer_printf(out, "%s\n", hx_shape_count(&type->shape) > PREVIEW_VALUES ? " ..." : "");
    }
    for (size_t i = 0; i < HX_MIN(r->source_count, PREVIEW_FILES); i++) {
        hx_buffer_printf(out, "%s", i ? ", " : "  from ");
        cli_append_printable(out, r->sources[i].path);
    }
    if (r->source_count > PREVIEW_FILES)
        hx_buffer_printf(out, " and %zu more, which --json and the output's metadata list",
                         r->source_count - PREVIEW_FILES);
}

static hx_status require_no_inputs(const hx_method_info *method, hx_error *error) {
    for (size_t i = 0; i < method->input_count; i++) {
        if (method->inputs[i]->flags & HX_TENSOR_UNUSED) continue;
        hx_error_set(error, HX_BAD_ARGUMENT, "give --input DATA, holding ");
        hx_list_inputs(method->inputs, method->input_count, error);
        return HX_BAD_ARGUMENT;
    }
    return HX_OK;
}

static hx_status run_model(run *r, hx_error *error) {
    cli_context *cli = r->cli;
    if (r->model.selected.data) {
        r->samples = hx_dataset_samples(r->model.selected.data);
        r->layout = hx_dataset_describe(r->model.selected.data);
        r->sources = hx_dataset_sources(r->model.selected.data, &r->source_count);
    } else {
        HX_TRY(require_no_inputs(r->model.selected.method, error));
        r->samples.count = 1;
    }
    HX_TRY(plan_results(r, error));
    HX_TRY(cli_top_classes_open(cli, &r->model, &r->top, error));

    if (cli->settings.output && !r->holds_results) HX_TRY(begin_file(r, r->result_count, error));
    hx_status status = make_calls(r, error);
    if (r->is_open && status == HX_OK) HX_TRY(hx_output_commit(&r->file, error));
    if (r->is_open && status != HX_OK) hx_output_discard(&r->file);
    if (status == HX_OK) (cli->settings.json ? write_json : write_text)(r, &cli->out);
    return status;
}

static hx_status run_command(cli_context *cli, hx_error *error) {
    run r = {.cli = cli};
    hx_status status = cli_model_open(cli, &r.model, error);
    if (status == HX_OK) status = run_model(&r, error);
    for (size_t i = 0; i < r.result_count; i++) hx_buffer_free(&r.results[i].held);
    cli_model_close(&r.model);
    return status;
}

const cli_command cli_run_command = {
    .id = HX_CMD_RUN,
    .name = "run",
    .synopsis = "PROGRAM.hxp [--input DATA] [-o OUT.safetensors] [OPTION...]",
    .summary = "Run a program on data, and write its outputs",
    .example = "model.hxp --input inputs.safetensors -o outputs.safetensors",
    .operand = "a program (.hxp)",
    .run = run_command,
};
