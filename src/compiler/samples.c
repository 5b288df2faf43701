#include "compiler/samples.h"

#include <string.h>

#include "compiler/attachments.h"
#include "compiler/training.h"
#include "data/dataset.h"
#include "data/target.h"
#include "hxp/batch_note.h"
#include "hxp/padding_note.h"
#include "passes/frames.h"
#include "runtime/program.h"

/* With no --input, this many calibration samples are checked. They are real data, where the saved one may be noise. */
#define CHECKED_CALIBRATION_SAMPLES 4
/* A method with state is checked on up to this many calls if they are cheap, since state takes time to fill. */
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

typedef enum purpose { FOR_CHECK, FOR_CALIBRATION, FOR_TRAINING } purpose;

/* Has the data set read the target of the first output too, after the inputs. `batch` is the options' own. */
static hx_status add_target(const hx_graph *graph, hx_loss loss, hx_dataset_options *options, hx_batch *batch,
                            hx_error *error) {
    hx_arena *arena = &graph->ir->arena;
    size_t count = options->input_count;
    if (options->padding) { /* the target is never padded */
        hx_padding *padding = hx_arena_copy(arena, options->padding, 1, sizeof *padding);
        uint32_t *padded_axes = HX_NEW(arena, uint32_t, count + 1);
        if (!padding || !padded_axes) return hx_fail_memory(error);
        padding->input_axes = memcpy(padded_axes, padding->input_axes, count * sizeof *padded_axes);
        options->padding = padding;
    }
    const hx_shape *output = &graph->outputs[0]->type.shape;
    hx_type type = hx_target_type(loss, output);
    hx_batch_axis axis = hx_target_axis(loss, output, batch->outputs[0]);
    return hx_append_target(arena, hx_type_info(&type, HX_TARGET_INPUT), axis, options, batch, error);
}

static hx_status open_for_method(hx_models *models, const hx_data_options *data, size_t method, const char *path,
                                 purpose use, hx_error *error) {
    hx_arena *arena = &models->module.ir.arena;
    hx_method_info info;
    HX_TRY(hx_describe_method(arena, &models->module.methods.items[method], &info, error));
    hx_batch batch;
    HX_TRY(hx_method_batch(arena, &models->module, &models->module.methods.items[method], &batch, error));
    hx_image_options images;
    HX_TRY(hx_options_copy(&images, sizeof images, data->images, error));
    images.size = sizeof images;
    for (size_t i = 0; i < info.input_count; i++)
        if (hx_is_frame_input(data->frame_inputs, info.inputs[i]->name))
            images.channel_count = 0; /* the program itself normalizes frames */
    hx_dataset_options options = {
        .host = &models->host,
        .formats = &hx_all_formats,
        .inputs = info.inputs,
        .input_count = models->imported[method].input_count,
        .batch = &batch,
        .images = &images,
        .program = &models->module,
        .refuse_nan = use != FOR_CHECK,
        .classes = use == FOR_TRAINING && data->loss == HX_LOSS_CROSS_ENTROPY ? &models->classes : NULL,
        .keeps_images = use == FOR_TRAINING,
        .threads = data->threads};
    HX_TRY(hx_method_padding(arena, &models->module, method, &options.padding, error));
    if (use == FOR_TRAINING && data->loss)
        HX_TRY(add_target(models->module.methods.items[method].graph, data->loss, &options, &batch, error));
    hx_dataset *dataset;
    HX_TRY(hx_dataset_open(path, &options, &dataset, error));
    if (!HX_PUSH(arena, &models->datasets, dataset)) {
        hx_dataset_close(dataset);
        return hx_fail_memory(error);
    }
    hx_method_samples *samples = &models->samples[method];
    return append_samples(arena,
                          use == FOR_TRAINING      ? &samples->training
                          : use == FOR_CALIBRATION ? &samples->calibration
                                                   : &samples->check,
                          hx_dataset_samples(dataset), error);
}

/* Opens one path of --calib, --input or --qat-data. If it names no method, each method whose inputs it fits gets it. */
static hx_status open_path(hx_models *models, const hx_data_options *data, const char *text, purpose use,
                           hx_error *error) {
    size_t count = models->module.methods.count;
    for (size_t m = 0; m < count; m++) {
        size_t length = strlen(models->module.methods.items[m].name);
        if (strncmp(text, models->module.methods.items[m].name, length) == 0 && text[length] == '=')
            return open_for_method(models, data, m, text + length + 1, use, error);
    }
    bool fits = false;
    hx_error cause = {0};
    for (size_t m = 0; m < count; m++) {
        hx_status status = open_for_method(models, data, m, text, use, &cause);
        if (status != HX_OK && status != HX_BAD_INPUT) return hx_fail(error, status, "%s", cause.message);
        fits |= status == HX_OK;
    }
    return fits ? HX_OK
                : hx_fail(error, HX_BAD_INPUT, "%s%s", count > 1 ? "the data fits no method: " : "", cause.message);
}

hx_status hx_read_saved_sample(void *user, size_t index, void *const *inputs, hx_sample_info *info, hx_error *error) {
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

static hx_status open_paths(hx_models *models, const hx_data_options *data, hx_strings paths, purpose use,
                            hx_error *error) {
    for (size_t i = 0; i < paths.count; i++) HX_TRY(open_path(models, data, paths.items[i], use, error));
    return HX_OK;
}

/* Class folders are matched to the program's class names. If it has none, it gets those of the folders. */
static hx_status open_with_classes(hx_models *models, const hx_data_options *data, hx_strings paths, hx_error *error) {
    hx_module *module = &models->module;
    hx_class_list *classes = &models->classes;
    *classes =
        (hx_class_list){&module->ir.arena, .required_count = hx_dim(module->methods.items->graph->outputs[0], 1)};
    HX_TRY(hx_find_class_names(classes->arena, (hx_class_sources){.program = module}, &classes->names, error));
    bool had_names = classes->names.count > 0;
    HX_TRY(open_paths(models, data, paths, FOR_TRAINING, error));
    if (had_names || !classes->names.count) return HX_OK;
    const char *text = hx_class_names_text(classes->arena, classes->names);
    return text ? hx_attach_class_names(module, (hx_class_sources){.from_weights = text}, false, error)
                : hx_fail_memory(error);
}

static hx_status open_training(hx_models *models, const hx_data_options *data, hx_error *error) {
    hx_method_samples *first = models->samples;
    if (data->loss && models->module.methods.count > 1)
        return hx_fail(
            error, HX_UNSUPPORTED,
            "--qat with --loss trains one method, since its weights change. Compile one, or leave out --loss");
    if (data->loss) HX_TRY(hx_check_takes_target(models->module.methods.items->graph, data->loss, error));
    first->training_is_calibration = data->loss && !data->training_paths.count && !first->training.count;
    hx_strings paths = first->training_is_calibration ? data->calibration_paths : data->training_paths;
    HX_TRY(data->loss == HX_LOSS_CROSS_ENTROPY ? open_with_classes(models, data, paths, error)
                                               : open_paths(models, data, paths, FOR_TRAINING, error));
    if (!first->training_is_calibration || first->training.count == first->calibration.count) return HX_OK;
    return hx_fail(error, HX_BAD_ARGUMENT,
                   "calibration samples in memory have no target: give the model's `training` samples too");
}

hx_status hx_open_samples(hx_models *models, const hx_data_options *data, hx_error *error) {
    HX_TRY(open_paths(models, data, data->calibration_paths, FOR_CALIBRATION, error));
    HX_TRY(open_paths(models, data, data->input_paths, FOR_CHECK, error));
    HX_TRY(open_training(models, data, error));
    for (size_t m = 0; m < models->module.methods.count; m++) {
        hx_method_samples *samples = &models->samples[m];
        hx_imported *imported = &models->imported[m];
        samples->check_is_given = samples->check.count > 0;
        if (samples->check_is_given) continue;
        samples->check = samples->calibration;
        samples->check.count = HX_MIN(samples->check.count, calls_to_check(models->module.methods.items[m].graph));
        if (!samples->check.count && (imported->sample || !imported->input_count))
            samples->check = hx_sample_set_of((hx_samples){sizeof(hx_samples), imported, 1, hx_read_saved_sample});
    }
    return HX_OK;
}
