#include "hexcast/config.h"

#include <string.h>

#include "commands/commands.h"
#include "options/config.h"

struct hx_config {
    hx_host host;
    hx_arena arena;
    hx_settings settings;
    hx_strings listed; /* what hx_config_option returns */
};

static hx_status add_copy(hx_arena *arena, hx_strings *strings, const char *copy, hx_error *error) {
    return copy ? hx_strings_add(arena, strings, copy, error) : hx_fail_memory(error);
}

static hx_status parse(hx_config *config, const char *command, hx_strings operands, hx_strings layers,
                       hx_error *error) {
    static const hx_option_choice commands[] = {
        {"compile", HX_CMD_COMPILE}, {"compare", HX_CMD_COMPARE}, {"run", HX_CMD_RUN}, {"train", HX_CMD_TRAIN}, {0}};
    const hx_option_choice *known = commands;
    while (known->name && strcmp(known->name, command) != 0) known++;
    if (!known->name) return hx_fail(error, HX_BAD_ARGUMENT, "unknown command '%s'", command);

    hx_arena *arena = &config->arena;
    hx_settings *settings = &config->settings;
    *settings = (hx_settings){arena, "hexcast", known->name, (hx_command)known->value};
    for (size_t i = 0; i < operands.count; i++)
        HX_TRY(add_copy(arena, &settings->operands, hx_arena_printf(arena, "%s", operands.items[i]), error));
    for (size_t i = 0; i < layers.count; i++) HX_TRY(hx_read_config(settings, layers.items[i], error));
    HX_TRY(hx_complete_settings(settings, error));
    for (size_t i = 0; i < settings->given.count; i++) {
        hx_given_option given = settings->given.items[i];
        HX_TRY(
            add_copy(arena, &config->listed, hx_arena_printf(arena, "%s=%s", given.option->name, given.value), error));
    }
    return hx_check_output_paths(settings, error);
}

hx_status hx_config_create(const hx_host *host, const char *command, hx_strings operands, hx_strings layers,
                           hx_config **out_config, hx_error *error) {
    hx_host copy;
    HX_TRY(hx_host_copy(&copy, host, error));
    hx_config *config = hx_alloc(&copy, 1, sizeof *config);
    if (!config) return hx_fail_memory(error);
    *config = (hx_config){copy, .arena.host = &config->host};
    hx_status status = parse(config, command, operands, layers, error);
    if (status != HX_OK) hx_config_destroy(config);
    *out_config = status == HX_OK ? config : NULL;
    return status;
}

void hx_config_destroy(hx_config *config) {
    if (!config) return;
    hx_host host = config->host;
    hx_arena_free(&config->arena);
    hx_free(&host, config);
}

const char *hx_config_option(const hx_config *config, size_t index) {
    return index < config->listed.count ? config->listed.items[index] : NULL;
}

hx_power_mode hx_config_power(const hx_config *config) { return config->settings.power; }
const hx_train_options *hx_config_train_options(const hx_config *config) { return &config->settings.train.options; }

hx_status hx_config_compile(const hx_config *config, const hx_custom_ops *custom_ops, hx_report **out_report,
                            hx_error *error) {
    hx_settings settings = config->settings;
    settings.custom_ops = *custom_ops;
    HX_TRY(hx_compile_with(&settings, out_report, error));
    if (!settings.save_config) return HX_OK;
    json_object *report = json_tokener_parse(hx_report_json(*out_report));
    hx_save_auto_config(settings.arena, report, settings.save_config);
    json_object_put(report);
    return HX_OK;
}

hx_status hx_config_compare(const hx_config *config, const hx_custom_ops *custom_ops, hx_metric_fn *metric,
                            hx_report **out_report, hx_error *error) {
    hx_compare_options options;
    HX_TRY(hx_compare_options_of(&config->settings, &options, error));
    options.custom_ops = custom_ops;
    options.metric = metric;
    return hx_compare(&options, out_report, error);
}
