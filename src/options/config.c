#include "options/config.h"

#include <math.h>
#include <string.h>

#include "base/blob.h"
#include "base/number.h"
#include "formats/utf8.h"

static bool is_named(const hx_settings *settings, const hx_option *option, size_t first, size_t end) {
    for (size_t i = first; i < end; i++)
        if (settings->named.items[i] == option) return true;
    return false;
}

/* Sets an option from one JSON value. With `with_key`, the option's text is "KEY=VALUE", using the value's JSON key. */
static hx_status set_scalar(hx_settings *settings, const hx_option *option, const hx_json *json, bool with_key,
                            hx_error *error) {
    if (json->kind == HX_JSON_NULL) return HX_OK;
    if (json->kind == HX_JSON_ARRAY || json->kind == HX_JSON_OBJECT)
        return hx_fail(error, HX_BAD_ARGUMENT, "'%s' takes a single string, number, true or false", option->name);
    const char *value = json->kind == HX_JSON_TEXT ? json->text : json->spelling;
    if (json->kind == HX_JSON_BOOL && option->kind != HX_OPT_SWITCH)
        return hx_fail(error, HX_BAD_ARGUMENT, "'%s' takes %s, not %s", option->name, option->value_name, value);
    if (with_key && !(value = hx_arena_printf(settings->arena, "%s=%s", json->key, value)))
        return hx_fail_memory(error);
    return hx_set_option(settings, option, value, error);
}

/* The first `earlier_count` of the named options were given before this config, and keep their values. */
static hx_status set_member(hx_settings *settings, const hx_json *member, size_t earlier_count, hx_error *error) {
    const hx_option *option;
    HX_TRY(hx_find_option(settings, member->key + strspn(member->key, "-"), "", &option, error));
    if (strcmp(option->name, "config") == 0 && settings->config)
        return hx_fail(error, HX_BAD_ARGUMENT, "a config cannot name another");
    if (is_named(settings, option, earlier_count, settings->named.count))
        return hx_fail(error, HX_BAD_ARGUMENT, "'%s' is given twice", member->key);
    if (is_named(settings, option, 0, earlier_count)) return HX_OK;

    bool is_list = member->kind == HX_JSON_ARRAY && (option->kind == HX_OPT_LIST || option->kind == HX_OPT_CHANNELS);
    bool is_pairs = member->kind == HX_JSON_OBJECT && option->kind == HX_OPT_LIST;
    if (!is_list && !is_pairs) return set_scalar(settings, option, member, false, error);
    for (size_t i = 0; i < member->count; i++) HX_TRY(set_scalar(settings, option, &member->items[i], is_pairs, error));
    return HX_PUSH(settings->arena, &settings->named, option) ? HX_OK : hx_fail_memory(error);
}

hx_status hx_apply_config(hx_settings *settings, const hx_json *object, size_t *out_offset, hx_error *error) {
    for (size_t i = 0, earlier_count = settings->named.count; object && i < object->count; i++) {
        *out_offset = object->items[i].end_offset;
        HX_TRY(set_member(settings, &object->items[i], earlier_count, error));
    }
    return HX_OK;
}

hx_status hx_read_config(hx_settings *settings, const char *text, size_t size, size_t *out_offset, hx_error *error) {
    const hx_json *root;
    hx_status status = hx_json_parse_strict(settings->arena, text, size, &root, out_offset, error);
    if (status != HX_OK && status != HX_BAD_FILE) return status;
    if (!hx_json_is(root, HX_JSON_OBJECT))
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "%s. A config is one JSON object, such as {\"threads\": 2}, with double quotes, no comments, no "
                       "comma after the last item, and each backslash doubled",
                       root                  ? "this is not an object"
                       : *out_offset == size ? "the file ends too early"
                                             : "this is not valid JSON");
    return hx_apply_config(settings, root, out_offset, error);
}

static bool starts_with(const hx_blob *file, const char *text) {
    return file->size >= strlen(text) && memcmp(file->data, text, strlen(text)) == 0;
}

static hx_status read_file(hx_settings *settings, const char *path, hx_error *error) {
    hx_blob *file;
    HX_TRY(hx_blob_map_file(settings->arena->host, path, &file, error));
    size_t byte_order_mark = hx_byte_order_mark_length(file->data, file->size), offset = 0, line = 1;
    const char *text = (const char *)file->data + byte_order_mark;
    hx_status status = starts_with(file, "\xFF\xFE") || starts_with(file, "\xFE\xFF")
                           ? hx_fail(error, HX_BAD_ARGUMENT, "the file is in UTF-16; save it as UTF-8")
                           : hx_read_config(settings, text, file->size - byte_order_mark, &offset, error);
    for (size_t i = 0; i < offset; i++) line += text[i] == '\n';
    if (status != HX_OK) hx_error_prefix(error, "%s:%zu", path, line);
    hx_blob_release(file);
    return status;
}

static hx_status complete_image_options(hx_settings *settings, hx_error *error) {
    const hx_channel_values *mean = &settings->mean, *std = &settings->std;
    if (mean->count == 2 || std->count == 2)
        return hx_fail(error, HX_BAD_ARGUMENT, "--%s takes one number or three", mean->count == 2 ? "mean" : "std");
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

hx_status hx_complete_settings(hx_settings *settings, hx_error *error) {
    if (settings->config) HX_TRY(read_file(settings, settings->config, error));
    for (size_t i = 0; i < settings->given.count; i++) {
        const hx_option *option = settings->given.items[i].option;
        if (option->flags & HX_OPT_NEEDS_DEVICE && !settings->device.address)
            return hx_fail(error, HX_BAD_ARGUMENT, "--%s goes with --device", option->name);
    }
    hx_train_settings *train = &settings->train;
    if (train->epochs && train->steps) return hx_fail(error, HX_BAD_ARGUMENT, "give --epochs or --steps, not both");
    train->options.size = sizeof train->options;
    train->options.warmup_steps = train->warmup;
    train->options.seed = (uint64_t)train->seed;
    settings->generate.options.size = sizeof settings->generate.options;
    settings->custom_ops.size = sizeof settings->custom_ops;
    return complete_image_options(settings, error);
}
