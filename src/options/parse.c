#include "options/parse.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "base/text.h"
#include "formats/json_tree.h"
#include "hexcast/files.h"

/* A name may be typed in any case, and with _ for -. */
static bool names_match(const char *typed, const char *name) {
    for (; *name; typed++, name++)
        if ((*typed == '_' ? '-' : tolower((unsigned char)*typed)) != *name) return false;
    return !*typed;
}

static const hx_option *nearest_option(const hx_settings *settings, const char *typed) {
    const hx_option *nearest = NULL;
    size_t typed_length = strlen(typed);
    int least = 2 + (int)typed_length / 4;
    for (const hx_option *option = hx_option_table; option->name; option++) {
        size_t shared = HX_MIN(typed_length, strlen(option->name));
        bool is_prefix = shared >= 3 && strncmp(typed, option->name, shared) == 0;
        int distance = HX_MIN(hx_edit_distance(typed, option->name), is_prefix ? 2 : least);
        if (distance >= least || !hx_option_applies(settings, option)) continue;
        least = distance;
        nearest = option;
    }
    return nearest;
}

hx_status hx_find_option(const hx_settings *settings, const char *name, const char *dashes,
                         const hx_option **out_option, hx_error *error) {
    unsigned commands = 0;
    for (const hx_option *option = hx_option_table; option->name; option++) {
        if (!names_match(name, option->name)) continue;
        commands |= option->commands;
        *out_option = option;
        if (hx_option_applies(settings, option)) return HX_OK;
    }
    bool is_stored = settings->command == HX_CMD_TRAIN && commands & HX_CMD_COMPILE;
    if (commands)
        return hx_fail(error, HX_BAD_ARGUMENT, "'%s%s' is not an option of `%s %s`%s", dashes, name,
                       settings->program_name, settings->command_name, is_stored ? ": give it to `compile`" : "");
    hx_error_set(error, HX_BAD_ARGUMENT, "unknown option '%s%s'", dashes, name);
    const hx_option *nearest = nearest_option(settings, name);
    if (nearest) hx_error_append(error, "; did you mean '%s%s'?", dashes, nearest->name);
    return HX_BAD_ARGUMENT;
}

static const hx_option_choice *find_choice(const hx_option_choice *choices, const char *name) {
    for (; choices && choices->name; choices++)
        if (names_match(name, choices->name)) return choices;
    return NULL;
}

/* Says what the option takes: `kind`, such as "a positive number", and then its `choices`. Either may be NULL. */
static hx_status fail_value(const hx_option *option, const char *kind, const hx_option_choice *choices,
                            const char *value, hx_error *error) {
    hx_error_set(error, HX_BAD_ARGUMENT, "--%s takes %s", option->name, kind ? kind : choices++->name);
    for (; choices && choices->name; choices++)
        hx_error_append(error, "%s%s", choices[1].name ? ", " : " or ", choices->name);
    hx_error_append(error, ", not '%s'", value);
    return HX_BAD_ARGUMENT;
}

static hx_status set_switch(const hx_option *option, const char *value, bool *member, hx_error *error) {
    static const hx_option_choice truth_values[] = {{"true", 1}, {"false", 0}, {0}},
                                  digits[] = {{"1", 1}, {"0", 0}, {0}};
    const hx_option_choice *choice = find_choice(isdigit((unsigned char)*value) ? digits : truth_values, value);
    if (!choice) return fail_value(option, NULL, truth_values, value, error);
    *member = choice->value;
    return HX_OK;
}

static hx_status set_int(const hx_option *option, const char *value, int *member, hx_error *error) {
    const hx_option_choice *choice = find_choice(option->choices, value);
    if (!choice && option->kind == HX_OPT_CHOICE) return fail_value(option, NULL, option->choices, value, error);
    double number;
    if (!choice && (!hx_parse_real(value, &number) || number < 1 || number > INT_MAX || number != floor(number)))
        return fail_value(option, "a positive whole number", option->choices, value, error);
    *member = choice ? choice->value : (int)number;
    return HX_OK;
}

static hx_status set_positive(const hx_option *option, const char *value, double *member, hx_error *error) {
    bool is_number = hx_parse_real(value, member);
    const hx_option_choice *zero = is_number && *member == 0 ? find_choice(option->choices, "0") : NULL;
    if (zero)
        *member = zero->value;
    else if (!is_number || !isfinite(*member) || *member <= 0)
        return fail_value(option, "a positive number", option->choices, value, error);
    return HX_OK;
}

static hx_status add_channels(hx_arena *arena, const hx_option *option, const char *value, hx_channel_values *member,
                              hx_error *error) {
    static const char separators[] = ", []()";
    for (const char *at = value + strspn(value, separators); *at; at += strspn(at, separators)) {
        const char *word = hx_arena_text(arena, at, strcspn(at, separators));
        if (!word) return hx_fail_memory(error);
        double number;
        if (!hx_parse_real(word, &number) || !isfinite((float)number) || member->count == HX_COUNT(member->values))
            return fail_value(option, "one number or three, as in 0.485,0.456,0.406", NULL, value, error);
        member->values[member->count++] = (float)number;
        at += strlen(word);
    }
    return HX_OK;
}

hx_status hx_strings_add(hx_arena *arena, hx_strings *strings, const char *value, hx_error *error) {
    /* The capacity is always the count rounded up to a power of two, so it need not be stored. */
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

hx_status hx_set_option(hx_settings *settings, const hx_option *option, const char *value, hx_error *error) {
    if (!*value) return hx_fail(error, HX_BAD_ARGUMENT, "--%s is given an empty value", option->name);
    if (!HX_PUSH(settings->arena, &settings->given, (hx_given_option){option, value}) ||
        !HX_PUSH(settings->arena, &settings->named, option))
        return hx_fail_memory(error);
    void *member = (char *)settings + option->offset;
    switch (option->kind) {
    case HX_OPT_SWITCH: return set_switch(option, value, member, error);
    case HX_OPT_LIST: return hx_strings_add(settings->arena, member, value, error);
    case HX_OPT_COUNT:
    case HX_OPT_CHOICE: return set_int(option, value, member, error);
    case HX_OPT_POSITIVE: return set_positive(option, value, member, error);
    case HX_OPT_CHANNELS: return add_channels(settings->arena, option, value, member, error);
    case HX_OPT_TEXT: break;
    }
    /* A repeated option normally keeps its last value. For a path, that would silently ignore a file. */
    const char **text = member;
    if (*text && option->flags & HX_OPT_NAMES_PATH)
        return hx_fail(error, HX_BAD_ARGUMENT, "--%s is given twice%s", option->name,
                       option->flags & HX_OPT_READS_DATA ? "; put all inputs in one file, under their names" : "");
    *text = value;
    return HX_OK;
}

hx_status hx_check_output_path(const hx_settings *settings, const char *path, const hx_option *option,
                               hx_error *error) {
    hx_strings others = {0};
    for (size_t i = 0; i < settings->operands.count; i++)
        HX_TRY(hx_strings_add(settings->arena, &others, settings->operands.items[i], error));
    for (size_t i = 0; i < settings->given.count; i++) {
        const hx_given_option *other = &settings->given.items[i];
        bool is_updated = option && option->updates && strcmp(option->updates, other->option->name) == 0;
        if (other->option->flags & HX_OPT_NAMES_PATH && other->option != option && !is_updated)
            HX_TRY(hx_strings_add(settings->arena, &others, other->value, error));
    }
    return hx_check_output(settings->arena->host, path, others, error);
}

hx_status hx_check_output_paths(const hx_settings *settings, hx_error *error) {
    for (size_t i = 0; i < settings->given.count; i++) {
        const hx_given_option *output = &settings->given.items[i];
        if (output->option->flags & HX_OPT_WRITES_FILE)
            HX_TRY(hx_check_output_path(settings, output->value, output->option, error));
    }
    return HX_OK;
}
