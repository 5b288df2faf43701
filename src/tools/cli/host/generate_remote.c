/* `hexcast generate --device`: runs each job as `hexcast-run generate`. The prompt goes by standard input, so it is
 * never stored on the device. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "generate/text/generator.h"
#include "tools/cli/generation.h"
#include "tools/cli/host/generate.h"

enum { SAMPLES_AT_A_TIME = 4096, LONGEST_LINE = 4096 };

typedef struct remote_generator {
    hx_device *device;
    const hx_module *module;
    const hx_words *words;
    hx_engine engine;
} remote_generator;

/* Takes the runner's output apart, a line at a time. */
typedef struct reply {
    remote_generator *remote;
    const hx_generation_settings *settings;
    const hx_token_job *job;
    hx_generation *result;
    char line[LONGEST_LINE];
    size_t length;
    bool has_outcome;
    hx_error failure;
} reply;

static hx_status take_outcome(reply *r, hx_error *error) {
    hx_arena arena = {.host = r->remote->device->arena.host};
    const hx_json *json;
    hx_status status = hx_json_parse(&arena, r->line, r->length, &json, error);
    if (status == HX_OK) cli_read_outcome(json, r->settings, r->result, &r->remote->engine);
    r->has_outcome = status == HX_OK;
    hx_arena_free(&arena);
    return status;
}

/* Any line that is neither a token nor the outcome comes from a library on the device, and is ignored. */
static hx_status take_line(reply *r, hx_error *error) {
    if (r->line[0] == '{') return take_outcome(r, error);
    char *end;
    long long id = strtoll(r->line, &end, 10);
    bool is_token = end > r->line && !*end && id >= 0 && id <= INT32_MAX;
    return is_token ? r->job->on_token(r->job->user, (int32_t)id, error) : HX_OK;
}

static bool take_output(void *user, const char *data, size_t size) {
    reply *r = user;
    for (size_t i = 0; i < size; i++) {
        if (data[i] != '\n') {
            if (r->length + 1 < sizeof r->line) r->line[r->length++] = data[i];
            continue;
        }
        r->line[r->length] = '\0';
        if (take_line(r, &r->failure) != HX_OK) return false;
        r->length = 0;
    }
    return true;
}

static hx_status run_on(reply *r, hx_piece input, hx_error *error) {
    const remote_generator *remote = r->remote;
    hx_script streams = {"Running", &input, 1, .on_output = take_output, .user = r};
    hx_status status =
        hx_device_run_with(remote->device, remote->module, remote->words->items, remote->words->count, &streams, error);
    if (r->failure.code != HX_OK) return hx_fail(error, r->failure.code, "%s", r->failure.message);
    HX_TRY(status);
    return r->has_outcome ? HX_OK
                          : hx_fail(error, HX_IO_ERROR, "the runner ended without reporting why its text stopped");
}

static hx_status send_prompt(reply *r, hx_error *error) {
    hx_buffer ids = {.host = r->remote->device->arena.host};
    for (size_t i = 0; i < r->job->prompt.count; i++) hx_buffer_printf(&ids, "%" PRId32 "\n", r->job->prompt.ids[i]);
    hx_status status = ids.failed ? hx_fail_memory(error) : run_on(r, (hx_piece){ids.data, ids.size}, error);
    hx_buffer_free(&ids);
    return status;
}

static hx_status save_samples(const reply *r, const char *path, hx_error *error) {
    hx_output_file file;
    HX_TRY(hx_output_open(&file, path, error));
    float samples[SAMPLES_AT_A_TIME];
    hx_status status = HX_OK;
    for (size_t count = SAMPLES_AT_A_TIME; status == HX_OK && count == SAMPLES_AT_A_TIME;) {
        status = hx_progress(r->remote->device->arena.host, "Reading the recording", 0, 0, error);
        if (status == HX_OK) status = r->job->read(r->job->read_user, samples, SAMPLES_AT_A_TIME, &count, error);
        if (status == HX_OK) hx_output_write(&file, samples, count * sizeof *samples);
    }
    if (status == HX_OK) return hx_output_commit(&file, error);
    hx_output_discard(&file);
    return status;
}

/* The samples wait in a temporary file, so that memory does not grow with the recording's length. */
static hx_status send_recording(reply *r, hx_error *error) {
    const char *path;
    hx_blob *samples;
    HX_TRY(hx_device_scratch_path(r->remote->device, "samples", &path, error));
    HX_TRY(save_samples(r, path, error));
    HX_TRY(hx_blob_map_file(r->remote->device->arena.host, path, &samples, error));
    hx_status status = run_on(r, (hx_piece){samples->data, samples->size}, error);
    hx_blob_release(samples);
    return status;
}

static hx_status run_job(void *user, const hx_generation_settings *settings, const hx_token_job *job,
                         hx_generation *result, hx_error *error) {
    reply r = {user, settings, job, result};
    return job->read ? send_recording(&r, error) : send_prompt(&r, error);
}

hx_status cli_generate_on_device(cli_context *cli, hx_device *device, const hx_module *module, const hx_words *words,
                                 hx_error *error) {
    remote_generator remote = {device, module, words};
    hx_generator *generator;
    HX_TRY(hx_generator_create_with(module, run_job, &remote, &generator, error));
    hx_status status = cli_generate_with(cli, generator, &remote.engine, error);
    hx_generator_destroy(generator);
    return status;
}
