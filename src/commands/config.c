#include "hexcast/config.h"

#include <string.h>

#include "commands/commands.h"
#include "options/config.h"

struct hx_config {
    hx_arena arena;
    hx_settings settings;
};

static hx_status parse(hx_config *config, const char *command, hx_strings operands, hx_strings layers,
                       hx_error *error) {
    static const hx_option_choice commands[] = {{"compile", HX_CMD_COMPILE},
                                                {"compare", HX_CMD_COMPARE},
                                                {"run", HX_CMD_RUN},
                                                {"train", HX_CMD_TRAIN},
                                                {"from-pretrained", HX_CMD_PRETRAINED},
                                                {"generate", HX_CMD_GENERATE},
                                                {0}};
    const hx_option_choice *known = commands;
    while (known->name && strcmp(known->name, command) != 0) known++;
    if (!known->name) return hx_fail(error, HX_BAD_ARGUMENT, "unknown command '%s'", command);

    hx_settings *settings = &config->settings;
    *settings = (hx_settings){&config->arena, "hexcast", known->name, (hx_command)known->value, .operands = operands};
    for (size_t i = 0, offset; i < layers.count; i++)
        HX_TRY(hx_read_config(settings, layers.items[i], strlen(layers.items[i]), &offset, error));
    HX_TRY(hx_complete_settings(settings, error));
    return hx_check_output_paths(settings, error);
}

hx_status hx_config_create(const hx_host *host, const char *command, hx_strings operands, hx_strings layers,
                           hx_config **out_config, hx_error *error) {
    hx_config *config = hx_alloc(host, 1, sizeof *config);
    if (!config) return hx_fail_memory(error);
    *config = (hx_config){.arena.host = host};
    hx_status status = parse(config, command, operands, layers, error);
    if (status != HX_OK) hx_config_destroy(config);
    *out_config = status == HX_OK ? config : NULL;
    return status;
}

void hx_config_destroy(hx_config *config) {
    if (!config) return;
    const hx_host *host = config->arena.host;
    hx_arena_free(&config->arena);
    hx_free(host, config);
}

const char *hx_config_option(const hx_config *config, size_t index, const char **out_value) {
    if (index >= config->settings.given.count) return NULL;
    *out_value = config->settings.given.items[index].value;
    return config->settings.given.items[index].option->name;
}

hx_status hx_config_class_count(const hx_config *config, size_t *out_count, hx_error *error) {
    hx_strings names = {0};
    hx_status status = hx_class_names_of(&config->settings, NULL, &names, error);
    *out_count = names.count;
    return status;
}

hx_power_mode hx_config_power(const hx_config *config) { return config->settings.power; }
const hx_train_options *hx_config_train_options(const hx_config *config) { return &config->settings.train.options; }

const hx_generate_options *hx_config_generate_options(const hx_config *config) {
    return &config->settings.generate.options;
}

hx_status hx_config_compile(const hx_config *config, const hx_custom_ops *custom_ops, hx_report **out_report,
                            hx_error *error) {
    *out_report = NULL;
    hx_settings settings = config->settings;
    settings.custom_ops = *custom_ops;
    HX_TRY(hx_compile_with(&settings, out_report, error));
    if (!settings.save_config) return HX_OK;
    json_object *report = json_tokener_parse(hx_report_json(*out_report));
    hx_save_config(settings.arena, report, settings.save_config);
    json_object_put(report);
    return HX_OK;
}

hx_status hx_config_compare(const hx_config *config, const hx_custom_ops *custom_ops, hx_metric_fn *metric,
                            hx_report **out_report, hx_error *error) {
    *out_report = NULL;
    hx_compare_options options;
    HX_TRY(hx_compare_options_of(&config->settings, &options, error));
    options.custom_ops = custom_ops;
    options.metric = metric;
    return hx_compare(&options, out_report, error);
}
