#include "tools/cli/arguments.h"

#include <stdlib.h>
#include <string.h>

#include "options/config.h"

static hx_status find_flag(cli_context *cli, const char *word, const hx_option **out_option, hx_error *error) {
    size_t length = strcspn(word, "=");
    for (const hx_option *option = hx_option_table; length == 2 && option->name; option++) {
        *out_option = option;
        if (option->letter == word[1] && hx_option_applies(&cli->settings, option)) return HX_OK;
    }
    size_t dash_count = word[1] == '-' ? 2 : 1;
    const char *name = hx_arena_text(&cli->arena, word + dash_count, length - dash_count);
    if (!name) return hx_fail_memory(error);
    return hx_find_option(&cli->settings, name, length == 2 ? "-" : "--", out_option, error);
}

static bool is_number(const char *word) {
    char *end;
    (void)strtod(word, &end);
    return end != word && strspn(end, ",") == strlen(end);
}

/* No flag's name holds a space, so a text such as "- first item" is a value. */
static bool is_flag(const char *word) {
    return word[0] == '-' && word[1] && !is_number(word) && strcspn(word, "=") <= strcspn(word, " \n");
}

/* Parses the flag at the cursor, with its values, and moves the cursor past them. */
static hx_status parse_flag(cli_context *cli, char ***cursor, hx_error *error) {
    const char *word = *(*cursor)++, *equals = strchr(word, '=');
    const hx_option *option;
    HX_TRY(find_flag(cli, word, &option, error));
    if (equals) return hx_set_option(&cli->settings, option, equals + 1, error);
    if (option->kind == HX_OPT_SWITCH) return hx_set_option(&cli->settings, option, "true", error);
    if (!**cursor || is_flag(**cursor))
        return hx_fail(error, HX_BAD_ARGUMENT, "%s needs a value: %s %s", word, word, option->value_name);
    do HX_TRY(hx_set_option(&cli->settings, option, *(*cursor)++, error));
    while (option->kind == HX_OPT_CHANNELS && **cursor && is_number(**cursor));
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

hx_status cli_parse_arguments(cli_context *cli, char **words, hx_error *error) {
    for (bool flags_ended = false; *words;) {
        if (flags_ended || !is_flag(*words)) {
            HX_TRY(hx_strings_add(&cli->arena, &cli->settings.operands, *words++, error));
        } else if (strcmp(*words, "--") == 0) {
            flags_ended = true;
            words++;
        } else {
            HX_TRY(parse_flag(cli, &words, error));
        }
    }
    if (cli->settings.help) return HX_OK;
    HX_TRY(hx_complete_settings(&cli->settings, error));
    return check_operands(cli, error);
}
