#include "npu/choices/choices.h"

#include <string.h>

#define LIST(...) __VA_ARGS__
#define AS_INFO(id, name, values, costs_accuracy, meaning) {name, {LIST values}, costs_accuracy, meaning},
static const hx_choice_info CHOICES[] = {HX_CHOICES(AS_INFO)};

const hx_choice_info *hx_choice_info_of(hx_choice choice) { return &CHOICES[choice]; }

static hx_status parse_value(hx_choice choice, const char *text, hx_selection *selection, hx_error *error) {
    const hx_choice_info *info = &CHOICES[choice];
    selection->is_set[choice] = false;
    for (int value = 0; info->values[value]; value++)
        if (strcmp(text, info->values[value]) == 0) hx_select(selection, choice, value);
    if (selection->is_set[choice] || strcmp(text, "default") == 0) return HX_OK;
    hx_error_set(error, HX_BAD_ARGUMENT, "--lowering %s cannot be '%s'. It says how to %s: use ", info->name, text,
                 info->meaning);
    for (int value = 0; info->values[value]; value++) hx_error_append(error, "%s, ", info->values[value]);
    hx_error_append(error, "or default");
    return HX_BAD_ARGUMENT;
}

static hx_status parse_setting(const char *text, hx_selection *selection, hx_error *error) {
    size_t length = strcspn(text, "=");
    for (hx_choice choice = 0; text[length] && choice < HX_CHOICE_COUNT; choice++)
        if (strlen(CHOICES[choice].name) == length && strncmp(text, CHOICES[choice].name, length) == 0)
            return parse_value(choice, text + length + 1, selection, error);
    hx_error_set(error, HX_BAD_ARGUMENT, "--lowering takes NAME=VALUE, not '%s'. The names are:", text);
    for (hx_choice choice = 0; choice < HX_CHOICE_COUNT; choice++) hx_error_append(error, " %s", CHOICES[choice].name);
    return HX_BAD_ARGUMENT;
}

hx_status hx_parse_selection(hx_strings texts, hx_selection *selection, hx_error *error) {
    for (size_t i = 0; i < texts.count; i++) HX_TRY(parse_setting(texts.items[i], selection, error));
    return HX_OK;
}

const char *hx_choice_text(hx_arena *arena, hx_choice choice, int value) {
    return hx_arena_printf(arena, "%s=%s", CHOICES[choice].name, CHOICES[choice].values[value]);
}

int hx_choose(hx_choices *choices, hx_choice choice, int by_rule) {
    if (!choices) return by_rule;
    choices->ruled[choice] |= 1u << by_rule;
    return choices->selected.is_set[choice] ? choices->selected.values[choice] : by_rule;
}
