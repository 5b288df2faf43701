/* Gives each method its samples: from the user's paths, or the one saved in the .pt2. */
#include <string.h>

#include "compiler/frames.h"
#include "compiler/stages.h"
#include "data/dataset.h"
#include "hxp/batch_note.h"
#include "runtime/program.h"

/* With no --input, this many calibration samples are checked. They are real data, where the saved one may be noise. */
#define CHECKED_CALIBRATION_SAMPLES 4
/* A stream often starts in silence, and state takes time to fill. So with state, more are checked if they are cheap. */
#define MOST_CHECKED_STEPS 32
#define CHECKED_STEPS_MACS 1e8

static hx_status read_joined(void *user, size_t index, void *const *inputs, hx_sample_info *info, hx_error *error) {
    const hx_samples *parts = user;
    if (index < parts[0].count) return parts[0].read(parts[0].user, index, inputs, info, error);
    return parts[1].read(parts[1].user, index - parts[0].count, inputs, info, error);
}

static hx_status append_samples(hx_arena *arena, hx_sample_set *samples, hx_samples more, hx_error *error) {
    hx_samples *parts = hx_arena_copy(arena, (hx_samples[]){samples->source, more}, 2, sizeof more);
    if (!parts) return hx_fail_memory(error);
    hx_samples joined = {sizeof joined, parts, samples->count + more.count, read_joined};
    *samples = hx_sample_set_of(samples->count ? joined : more);
    return HX_OK;
}

static hx_status open_for_method(hx_compilation *c, size_t method, const char *path, bool calibrates, hx_error *error) {
    hx_arena *arena = &c->module.ir.arena;
    hx_method_info info;
    HX_TRY(hx_describe_method(arena, &c->module.methods.items[method], &info, error));
    hx_batch batch;
    HX_TRY(hx_method_batch(arena, &c->module, &c->module.methods.items[method], &batch, error));
    hx_image_options images;
    HX_TRY(hx_options_copy(&images, sizeof images, c->options.images, error));
    images.size = sizeof images;
    for (size_t i = 0; i < info.input_count; i++)
        if (hx_is_frame_input(c, info.inputs[i]->name)) images.channel_count = 0; /* the program normalizes */
    hx_dataset_options options = {.host = c->host,
                                  .formats = &hx_all_formats,
                                  .inputs = info.inputs,
                                  .input_count = c->work[method].imported.input_count,
                                  .batch = &batch,
                                  .images = &images,
                                  .program = &c->module,
                                  .refuse_nan = calibrates};
    hx_dataset *dataset;
    HX_TRY(hx_dataset_open(path, &options, &dataset, error));
    if (!HX_PUSH(arena, &c->datasets, dataset)) {
        hx_dataset_close(dataset);
        return hx_fail_memory(error);
    }
    hx_method_work *work = &c->work[method];
    return append_samples(arena, calibrates ? &work->samples.calibration : &work->samples.check,
                          hx_dataset_samples(dataset), error);
}

/* Data that names no method goes to each that it fits. */
static hx_status open_path(hx_compilation *c, const char *text, bool calibrates, hx_error *error) {
    size_t count = c->module.methods.count;
    for (size_t m = 0; m < count; m++) {
        size_t length = strlen(c->module.methods.items[m].name);
        if (strncmp(text, c->module.methods.items[m].name, length) == 0 && text[length] == '=')
            return open_for_method(c, m, text + length + 1, calibrates, error);
    }
    bool fits = false;
    hx_error cause = {0};
    for (size_t m = 0; m < count; m++) {
        hx_status status = open_for_method(c, m, text, calibrates, &cause);
        if (status != HX_OK && status != HX_BAD_INPUT) return hx_fail(error, status, "%s", cause.message);
        fits |= status == HX_OK;
    }
    return fits ? HX_OK
                : hx_fail(error, HX_BAD_INPUT, "%s%s", count > 1 ? "the data fits no method: " : "", cause.message);
}

static hx_status read_saved(void *user, size_t index, void *const *inputs, hx_sample_info *info, hx_error *error) {
    (void)index, (void)error;
    const hx_imported *imported = user;
    for (size_t i = 0; i < imported->input_count; i++)
        memcpy(inputs[i], imported->sample[i]->data, imported->inputs[i].bytes);
    *info = (hx_sample_info){.starts_sequence = true};
    return HX_OK;
}

static size_t calls_to_check(const hx_graph *graph) {
    double steps = graph->variable_count ? CHECKED_STEPS_MACS / HX_MAX(hx_graph_macs(graph), 1) : 0;
    return (size_t)HX_MAX(HX_MIN(steps, MOST_CHECKED_STEPS), CHECKED_CALIBRATION_SAMPLES);
}

hx_status hx_stage_open_data(hx_compilation *c, hx_error *error) {
    for (size_t i = 0; i < c->options.calibration_paths.count; i++)
        HX_TRY(open_path(c, c->options.calibration_paths.items[i], true, error));
    for (size_t i = 0; i < c->options.input_paths.count; i++)
        HX_TRY(open_path(c, c->options.input_paths.items[i], false, error));
    for (size_t m = 0; m < c->module.methods.count; m++) {
        hx_method_work *work = &c->work[m];
        work->samples.check_is_given = work->samples.check.count > 0;
        if (work->samples.check_is_given) continue;
        work->samples.check = work->samples.calibration;
        work->samples.check.count = HX_MIN(work->samples.check.count, calls_to_check(c->module.methods.items[m].graph));
        if (!work->samples.check.count && (work->imported.sample || !work->imported.input_count))
            work->samples.check = hx_sample_set_of((hx_samples){sizeof(hx_samples), &work->imported, 1, read_saved});
    }
    return HX_OK;
}
