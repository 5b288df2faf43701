#include "tools/cli/arguments.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "base/text.h"
#include "hexcast/files.h"

bool cli_names_match(const char *typed, const char *name) {
    for (; *name; typed++, name++)
        if ((*typed == '_' ? '-' : tolower((unsigned char)*typed)) != *name) return false;
    return !*typed;
}

static const cli_option *nearest_option(const cli_context *cli, const char *typed) {
    const cli_option *nearest = NULL;
    size_t typed_length = strlen(typed);
    int least = 2 + (int)typed_length / 4;
    for (const cli_option *option = cli_options; option->name; option++) {
        size_t shared = HX_MIN(typed_length, strlen(option->name));
        bool is_prefix = shared >= 3 && strncmp(typed, option->name, shared) == 0;
        int distance = HX_MIN(hx_edit_distance(typed, option->name), is_prefix ? 2 : least);
        if (distance >= least || !cli_option_applies(cli, option)) continue;
        least = distance;
        nearest = option;
    }
    return nearest;
}

hx_status cli_find_option(const cli_context *cli, const char *name, const char *dashes, const cli_option **out_option,
                          hx_error *error) {
    bool exists = false;
    for (const cli_option *option = cli_options; option->name; option++) {
        if (!cli_names_match(name, option->name)) continue;
        exists = true;
        *out_option = option;
        if (cli_option_applies(cli, option)) return HX_OK;
    }
    if (exists)
        return hx_fail(error, HX_BAD_ARGUMENT, "'%s%s' is not an option of `%s %s`", dashes, name, cli->program->name,
                       cli->command->name);
    hx_error_set(error, HX_BAD_ARGUMENT, "unknown option '%s%s'", dashes, name);
    const cli_option *nearest = nearest_option(cli, name);
    if (nearest) hx_error_append(error, "; did you mean '%s%s'?", dashes, nearest->name);
    return HX_BAD_ARGUMENT;
}

static hx_status find_flag(cli_context *cli, const char *word, const cli_option **out_option, hx_error *error) {
    size_t length = strcspn(word, "=");
    for (const cli_option *option = cli_options; length == 2 && option->name; option++) {
        *out_option = option;
        if (option->letter == word[1] && cli_option_applies(cli, option)) return HX_OK;
    }
    size_t dash_count = word[1] == '-' ? 2 : 1;
    const char *name = hx_arena_text(&cli->arena, word + dash_count, length - dash_count);
    if (!name) return hx_fail_memory(error);
    return cli_find_option(cli, name, length == 2 ? "-" : "--", out_option, error);
}

static bool is_number(const char *word) {
    char *end;
    (void)strtod(word, &end);
    return end != word && strspn(end, ",") == strlen(end);
}

static bool is_flag(const char *word) { return word[0] == '-' && word[1] && !is_number(word); }

/* Takes the flag at the cursor and its values. */
static hx_status parse_flag(cli_context *cli, char ***cursor, hx_error *error) {
    const char *word = *(*cursor)++, *equals = strchr(word, '=');
    const cli_option *option;
    HX_TRY(find_flag(cli, word, &option, error));
    if (equals) return cli_set_option(cli, option, equals + 1, error);
    if (option->kind == CLI_SWITCH) return cli_set_option(cli, option, "true", error);
    if (!**cursor || is_flag(**cursor))
        return hx_fail(error, HX_BAD_ARGUMENT, "%s needs a value: %s %s", word, word, option->value_name);
    do HX_TRY(cli_set_option(cli, option, *(*cursor)++, error));
    while (option->kind == CLI_CHANNELS && **cursor && is_number(**cursor));
    return HX_OK;
}

static hx_status check_operands(const cli_context *cli, hx_error *error) {
    const cli_command *command = cli->command;
    const hx_strings *operands = &cli->settings.operands;
    size_t least = command->operand ? 1 : 0;
    if (operands->count < least) return hx_fail(error, HX_BAD_ARGUMENT, "%s needs %s", command->name, command->operand);
    if (operands->count > least && !command->several_operands)
        return hx_fail(error, HX_BAD_ARGUMENT, "unexpected argument '%s'", operands->items[least]);
    return HX_OK;
}

hx_status cli_check_output(cli_context *cli, const char *path, const cli_option *option, hx_error *error) {
    hx_strings others = {0};
    for (size_t i = 0; i < cli->settings.operands.count; i++)
        HX_TRY(cli_add_string(&cli->arena, &others, cli->settings.operands.items[i], error));
    for (size_t i = 0; i < cli->arguments.count; i++) {
        const cli_argument *other = &cli->arguments.items[i];
        bool is_updated = option && option->updates && strcmp(option->updates, other->option->name) == 0;
        if (other->option->flags & CLI_NAMES_PATH && other->option != option && !is_updated)
            HX_TRY(cli_add_string(&cli->arena, &others, other->value, error));
    }
    return hx_check_output(&cli->host, path, others, error);
}

static hx_status settle_normalization(cli_settings *settings, hx_error *error) {
    const cli_channel_values *mean = &settings->mean, *std = &settings->std;
    if (mean->count == 2 || std->count == 2)
        return hx_fail(error, HX_BAD_ARGUMENT, "--mean and --std each take one number or three");
    hx_image_options *images = &settings->images;
    images->size = sizeof *images;
    images->fill = settings->fill;
    images->channel_count = HX_MAX(mean->count, std->count);
    for (int channel = 0; channel < images->channel_count; channel++) {
        images->mean[channel] = mean->count ? mean->values[channel % mean->count] : NAN;
        images->std[channel] = std->count ? std->values[channel % std->count] : NAN;
    }
    return HX_OK;
}

hx_status cli_parse_arguments(cli_context *cli, char **words, hx_error *error) {
    for (bool flags_ended = false; *words;) {
        if (flags_ended || !is_flag(*words)) {
            HX_TRY(cli_add_string(&cli->arena, &cli->settings.operands, *words++, error));
        } else if (strcmp(*words, "--") == 0) {
            flags_ended = true;
            words++;
        } else {
            HX_TRY(parse_flag(cli, &words, error));
        }
    }
    if (cli->settings.help) return HX_OK;
    if (cli->settings.config) HX_TRY(cli_read_config(cli, error));
    HX_TRY(check_operands(cli, error));
    for (size_t i = 0; i < cli->arguments.count; i++) {
        const cli_option *option = cli->arguments.items[i].option;
        if (option->flags & CLI_NEEDS_DEVICE && !cli->settings.device.address)
            return hx_fail(error, HX_BAD_ARGUMENT, "--%s goes with --device", option->name);
    }
    return settle_normalization(&cli->settings, error);
}
