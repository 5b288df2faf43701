/* Turns an option's text into its member of cli_settings. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/arguments.h"

static const cli_choice truth_values[] = {{"true", 1}, {"false", 0}, {0}};

static const cli_choice *find_choice(const cli_choice *choices, const char *name) {
    for (; choices && choices->name; choices++)
        if (cli_names_match(name, choices->name)) return choices;
    return NULL;
}

/* `kind` is what the option takes beside its choices. Either may be NULL. */
static hx_status fail_value(const cli_option *option, const char *kind, const cli_choice *choices, const char *value,
                            hx_error *error) {
    hx_error_set(error, HX_BAD_ARGUMENT, "--%s takes %s", option->name, kind ? kind : choices++->name);
    for (; choices && choices->name; choices++)
        hx_error_append(error, "%s%s", choices[1].name ? ", " : " or ", choices->name);
    hx_error_append(error, ", not '%s'", value);
    return HX_BAD_ARGUMENT;
}

static hx_status set_switch(const cli_option *option, const char *value, bool *member, hx_error *error) {
    const cli_choice *choice = find_choice(truth_values, value);
    if (!choice) return fail_value(option, NULL, truth_values, value, error);
    *member = choice->value;
    return HX_OK;
}

static hx_status set_int(const cli_option *option, const char *value, int *member, hx_error *error) {
    const cli_choice *choice = find_choice(option->choices, value);
    if (!choice && option->kind == CLI_CHOICE) return fail_value(option, NULL, option->choices, value, error);
    char *end;
    double number = strtod(value, &end);
    if (!choice && (*end || number < 1 || number > INT_MAX || number != floor(number)))
        return fail_value(option, "a positive whole number", option->choices, value, error);
    *member = choice ? choice->value : (int)number;
    return HX_OK;
}

static hx_status set_positive(const cli_option *option, const char *value, double *member, hx_error *error) {
    char *end;
    *member = strtod(value, &end);
    const cli_choice *zero = !*end && *member == 0 ? find_choice(option->choices, "0") : NULL;
    if (zero)
        *member = zero->value;
    else if (*end || !isfinite(*member) || *member <= 0)
        return fail_value(option, "a positive number", option->choices, value, error);
    return HX_OK;
}

static hx_status add_channels(const cli_option *option, const char *value, cli_channel_values *member,
                              hx_error *error) {
    static const char separators[] = ", []()";
    for (const char *at = value + strspn(value, separators); *at; at += strspn(at, separators)) {
        char *end;
        float number = strtof(at, &end);
        if (end == at || !strchr(separators, *end) || !isfinite(number) || member->count == HX_COUNT(member->values))
            return fail_value(option, "one number or three, as in 0.485,0.456,0.406", NULL, value, error);
        member->values[member->count++] = number;
        at = end;
    }
    return HX_OK;
}

hx_status cli_add_string(hx_arena *arena, hx_strings *strings, const char *value, hx_error *error) {
    /* The capacity need not be stored: it is the next power of two. */
    const char **items = (const char **)strings->items;
    size_t count = strings->count;
    if ((count & (count - 1)) == 0) {
        if (!(items = HX_NEW(arena, const char *, count ? 2 * count : 1))) return hx_fail_memory(error);
        if (count) memcpy(items, strings->items, count * sizeof *items);
    }
    items[count] = value;
    *strings = (hx_strings){items, count + 1};
    return HX_OK;
}

hx_status cli_set_option(cli_context *cli, const cli_option *option, const char *value, hx_error *error) {
    if (!*value) return hx_fail(error, HX_BAD_ARGUMENT, "--%s is given an empty value", option->name);
    if (!HX_PUSH(&cli->arena, &cli->arguments, (cli_argument){option, value})) return hx_fail_memory(error);
    void *member = (char *)&cli->settings + option->offset;
    switch (option->kind) {
    case CLI_SWITCH: return set_switch(option, value, member, error);
    case CLI_LIST: return cli_add_string(&cli->arena, member, value, error);
    case CLI_COUNT:
    case CLI_CHOICE: return set_int(option, value, member, error);
    case CLI_POSITIVE: return set_positive(option, value, member, error);
    case CLI_CHANNELS: return add_channels(option, value, member, error);
    case CLI_TEXT: break;
    }
    /* Of two paths, one would go unused. */
    const char **text = member;
    if (*text && option->flags & CLI_NAMES_PATH)
        return hx_fail(error, HX_BAD_ARGUMENT, "--%s is given twice%s", option->name,
                       option->flags & CLI_READS_DATA ? "; put all inputs in one file, under their names" : "");
    *text = value;
    return HX_OK;
}
