/* Implements --device. `run`, `bench`, `train` and `generate` become the same command for hexcast-run on the device,
 * with input files pushed before it and output files pulled after it. */
#include <string.h>
#include <strings.h>

#include "commands/commands.h"
#include "data/export.h"
#include "device/custom_ops.h"
#include "device/libraries.h"
#include "hexcast/config.h"
#include "hxp/program_file.h"
#include "options/parse.h"
#include "qnn/chip.h"
#include "tools/cli/host/commands.h"
#include "tools/cli/host/generate.h"
#include "tools/cli/host/training_data.h"
#include "tools/cli/selection.h"
#include "tools/cli/train/training.h"

typedef struct remote_run {
    cli_context *cli;
    hx_device device;
    hx_module module;      /* the program's first part, or the one that --soc names */
    hx_module device_part; /* the part for the device's chip, if that is another */
    hx_parts parts;
    cli_selection selection;
    hx_words words;
    const char *weight_files[CLI_WEIGHT_FILES]; /* for `train`: the files that hold the weights */
    hx_class_list classes;
    const char *staged_data; /* for `train`: the converted --data */
} remote_run;

static hx_status add_word(remote_run *r, hx_word word, hx_error *error) {
    return word.text && HX_PUSH(&r->device.arena, &r->words, word) ? HX_OK : hx_fail_memory(error);
}

static hx_strings weight_files(const remote_run *r) { return (hx_strings){r->weight_files, CLI_WEIGHT_FILES}; }

static hx_status add_flag(remote_run *r, const char *name, const char *value, hx_error *error) {
    return add_word(r, (hx_word){hx_arena_printf(&r->cli->arena, "--%s=%s", name, value)}, error);
}

/* Converts all data to .safetensors files on this machine, since the runner cannot read images or .npz files. */
static hx_status stage_data(remote_run *r, const hx_given_option *argument, const char **out_folder, hx_error *error) {
    if ((*out_folder = argument->value == r->cli->settings.train.data ? r->staged_data : NULL)) return HX_OK;
    HX_TRY(hx_device_scratch_folder(&r->device, argument->option->name, out_folder, error));
    if (!r->selection.data)
        return cli_stage_training_data(r->cli, &r->module, argument->value, &r->classes, *out_folder, error);
    return hx_dataset_export(&r->cli->host, r->selection.data, r->selection.method, *out_folder, error);
}

static hx_status forward(remote_run *r, const hx_given_option *argument, hx_error *error) {
    const hx_option *option = argument->option;
    if (option->flags & (HX_OPT_HOST_ONLY | HX_OPT_NOT_FORWARDED)) return HX_OK;
    if (!(option->flags & HX_OPT_NAMES_PATH)) return add_flag(r, option->name, argument->value, error);

    hx_word path = {argument->value, option->flags & HX_OPT_WRITES_FILE ? HX_WORD_OUTPUT : HX_WORD_FILE, option->name};
    path.private_as =
        strcmp(option->name, "state-out") == 0 ? (hx_strings){&r->cli->settings.state_in, 1} : weight_files(r);
    if (option->flags & HX_OPT_READS_DATA) {
        path.role = HX_WORD_FOLDER;
        HX_TRY(stage_data(r, argument, &path.text, error));
    }
    HX_TRY(add_word(r, (hx_word){hx_arena_printf(&r->cli->arena, "--%s", option->name)}, error));
    return add_word(r, path, error);
}

/* Reads the program and its data before connecting, so that a bad file is reported without waiting for the device. */
static hx_status read_files(remote_run *r, const char *program, hx_error *error) {
    hx_blob *file;
    HX_TRY(hx_blob_map_file(&r->cli->host, program, &file, error));
    const hx_part *part;
    hx_status status = hx_list_parts(&r->cli->arena, file, &r->parts, error);
    if (status == HX_OK) status = hx_choose_named_part(&r->parts, r->cli->settings.soc, &part, error);
    if (status == HX_OK) status = hx_module_read_part(part, NULL, false, &r->module, error);
    hx_blob_release(file);
    if (status != HX_OK) hx_error_prefix(error, "%s", program);
    if (status != HX_OK || r->cli->command->id & (HX_CMD_TRAIN | HX_CMD_GENERATE)) return status;
    return cli_select(r->cli, &r->module, &r->selection, error);
}

/* Gives the part that the runner will choose, which decides what libraries it needs. */
static hx_status find_device_part(remote_run *r, const hx_module **out_module, hx_error *error) {
    *out_module = &r->module;
    if (r->parts.count == 1 || r->cli->settings.soc || (!r->device.soc && hx_device_emulates(&r->device))) return HX_OK;
    const hx_part *part;
    /* With a CPU twin, the runner falls back if no part suits, and says why. */
    if (!r->device.soc) return r->module.cpu_twin ? HX_OK : hx_device_require_soc(&r->device, error);
    hx_status status = hx_choose_part(&r->parts, r->device.soc, &part, error);
    if (status != HX_OK && !r->module.cpu_twin) return status;
    if (status == HX_OK) {
        *out_module = &r->device_part;
        HX_TRY(hx_module_read_part(part, NULL, false, &r->device_part, error));
    }
    return add_flag(r, "soc", r->device.soc->name, error);
}

static hx_status add_checkpoint(remote_run *r, hx_error *error) {
    const char *path;
    HX_TRY(cli_train_checkpoint_path(r->cli, &path, error));
    cli_list_weight_files(&r->cli->settings, path, r->weight_files);
    hx_word word = {path, HX_WORD_CHECKPOINT, "output" CLI_CHECKPOINT_SUFFIX, r->cli->settings.train.resume,
                    .private_as = weight_files(r)};
    return add_word(r, word, error);
}

/* Finds the class names as `train` does, and converts --data first, since its folders may be what names them. */
static hx_status stage_training(remote_run *r, hx_error *error) {
    cli_context *cli = r->cli;
    HX_TRY(hx_class_names_of(&cli->settings, &r->module, &r->classes.names, error));
    HX_TRY(hx_device_scratch_folder(&r->device, "data", &r->staged_data, error));
    HX_TRY(cli_settle_classes(&r->module, &r->classes, error));
    return cli_stage_training_data(cli, &r->module, cli->settings.train.data, &r->classes, r->staged_data, error);
}

/* Hands the names over in a file, since the folders that they may come from stay here. */
static hx_status add_classes(remote_run *r, hx_error *error) {
    hx_arena *arena = &r->cli->arena;
    if (!r->classes.names.count)
        HX_TRY(hx_find_class_names(arena, (hx_class_sources){r->cli->settings.classes}, &r->classes.names, error));
    if (!r->classes.names.count) return HX_OK;
    const char *folder;
    HX_TRY(hx_device_scratch_folder(&r->device, "classes", &folder, error));
    const char *path = hx_arena_printf(arena, "%s/names", folder), *text = hx_class_names_text(arena, r->classes.names);
    HX_TRY(path && text ? hx_write_file(path, text, strlen(text), error) : hx_fail_memory(error));
    HX_TRY(add_word(r, (hx_word){"--classes"}, error));
    return add_word(r, (hx_word){path, HX_WORD_FILE, "classes"}, error);
}

static hx_status run_there(remote_run *r, hx_error *error) {
    cli_context *cli = r->cli;
    const char *program = cli->settings.operands.items[0];
    HX_TRY(read_files(r, program, error));
    HX_TRY(hx_device_open(&r->device, &cli->host, &cli->settings.device, error));
    HX_TRY(add_word(r, (hx_word){cli->command->name}, error));
    HX_TRY(add_word(r, (hx_word){program, HX_WORD_FILE, "program"}, error));
    if (r->selection.method) HX_TRY(add_flag(r, "method", r->selection.method->name, error));
    if (cli->command->id == HX_CMD_TRAIN) HX_TRY(add_checkpoint(r, error));
    if (cli->command->id == HX_CMD_TRAIN) HX_TRY(stage_training(r, error));
    for (size_t i = 0; i < cli->settings.given.count; i++) HX_TRY(forward(r, &cli->settings.given.items[i], error));
    HX_TRY(add_classes(r, error));
    HX_TRY(hx_add_custom_op_words(&r->device, &cli->settings.custom_ops, &r->words, error));
    const hx_module *module;
    HX_TRY(find_device_part(r, &module, error));
    if (cli->command->id == HX_CMD_GENERATE) return cli_generate_on_device(cli, &r->device, module, &r->words, error);
    if (!cli->settings.json) hx_buffer_printf(&cli->out, "%s: ", cli->settings.device.address);
    return hx_device_run(&r->device, module, r->words.items, r->words.count, &cli->out, error);
}

/* If --qnn names libraries for the device alone, this machine finds its own as if --qnn had not been given. */
static void keep_host_libraries_apart(cli_context *cli) {
    hx_settings *settings = &cli->settings;
    if (!settings->device.sdk_dir || !hx_has_only_device_qnn(settings->device.sdk_dir)) return;
    bool has_wheel = hx_find_qnn_wheel((hx_strings){0}, cli->qnn_wheel, sizeof cli->qnn_wheel);
    settings->qnn_dir = settings->device.qnn_dir = has_wheel ? cli->qnn_wheel : NULL;
}

hx_status cli_run_with_device(cli_context *cli, hx_error *error) {
    keep_host_libraries_apart(cli);
    if (!(cli->command->id & (HX_CMD_RUN | HX_CMD_BENCH | HX_CMD_TRAIN | HX_CMD_GENERATE)))
        return cli->command->run(cli, error);
    remote_run r = {cli, .module.ir.arena.host = &cli->host, .device_part.ir.arena.host = &cli->host,
                    .classes.arena = &cli->arena};
    hx_status status = run_there(&r, error);
    if (status != HX_OK) hx_buffer_free(&cli->out);
    hx_dataset_close(r.selection.data);
    hx_module_free(&r.device_part);
    hx_module_free(&r.module);
    hx_device_close(&r.device);
    return status;
}

hx_status cli_resolve_auto_soc(cli_context *cli, hx_strings *socs, hx_error *error) {
    bool is_auto = false;
    for (size_t i = 0; i < socs->count; i++) is_auto |= strcasecmp(socs->items[i], "auto") == 0;
    if (is_auto && !cli->settings.device.address)
        return hx_fail(error, HX_BAD_ARGUMENT, "--soc auto asks a device: add --device adb or --device ssh:HOST");
    if (!is_auto && cli->settings.device.address)
        return hx_fail(error, HX_BAD_ARGUMENT, "compile uses --device only to ask for the chip: add --soc auto");
    if (!is_auto) return HX_OK;
    hx_device device;
    hx_status status = hx_device_open(&device, &cli->host, &cli->settings.device, error);
    if (status == HX_OK) status = hx_device_require_soc(&device, error);
    hx_strings given = *socs;
    *socs = (hx_strings){0};
    for (const char *const *name = given.items; status == HX_OK && name < given.items + given.count; name++)
        status = hx_strings_add(&cli->arena, socs, strcasecmp(*name, "auto") ? *name : device.soc->name, error);
    hx_device_close(&device);
    return status;
}
