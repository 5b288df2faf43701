#include "options/config.h"

#include <math.h>
#include <string.h>

#include "base/blob.h"
#include "base/number.h"
#include "formats/json.h"

typedef struct config {
    hx_settings *settings;
    hx_json_reader reader;
    size_t earlier_count; /* how many options were named before this config; those keep their values */
} config;

static bool is_named(const hx_settings *settings, const hx_option *option, size_t first, size_t end) {
    for (size_t i = first; i < end; i++)
        if (settings->named.items[i] == option) return true;
    return false;
}

/* With a `key`, the option gets "KEY=VALUE". A syntax error is left in the reader, for read_object to report. */
static hx_status read_scalar(config *c, const hx_option *option, const char *key, hx_error *error) {
    char next = hx_json_peek(&c->reader);
    if (next == '[' || next == '{')
        return hx_fail(error, HX_BAD_ARGUMENT, "'%s' takes a single string, number, true or false", option->name);
    const char *value = next == '"' ? hx_json_read_string(&c->reader) : hx_json_read_word(&c->reader);
    if (c->reader.failed || next == 'n') return HX_OK;
    if ((next == 't' || next == 'f') && option->kind != HX_OPT_SWITCH)
        return hx_fail(error, HX_BAD_ARGUMENT, "'%s' takes %s, not %s", option->name, option->value_name, value);
    if (key && !(value = hx_arena_printf(c->settings->arena, "%s=%s", key, value))) return hx_fail_memory(error);
    return hx_set_option(c->settings, option, value, error);
}

static hx_status read_member(config *c, const char *name, hx_error *error) {
    hx_json_reader *reader = &c->reader;
    const hx_option *option;
    HX_TRY(hx_find_option(c->settings, name + strspn(name, "-"), "", &option, error));
    if (strcmp(option->name, "config") == 0 && c->settings->config)
        return hx_fail(error, HX_BAD_ARGUMENT, "a config cannot name another");
    if (is_named(c->settings, option, c->earlier_count, c->settings->named.count))
        return hx_fail(error, HX_BAD_ARGUMENT, "'%s' is given twice", name);

    char next = hx_json_peek(reader);
    if (is_named(c->settings, option, 0, c->earlier_count)) {
        hx_json_skip_value(reader);
        return HX_OK;
    }
    if (next == '[' && (option->kind == HX_OPT_LIST || option->kind == HX_OPT_CHANNELS)) {
        for (size_t i = 0; hx_json_next_item(reader, i); i++) HX_TRY(read_scalar(c, option, NULL, error));
    } else if (next == '{' && option->kind == HX_OPT_LIST) {
        const char *key;
        for (size_t i = 0; (key = hx_json_next_key(reader, i)); i++) HX_TRY(read_scalar(c, option, key, error));
    } else {
        return read_scalar(c, option, NULL, error);
    }
    return HX_PUSH(c->settings->arena, &c->settings->named, option) ? HX_OK : hx_fail_memory(error);
}

static bool starts_with(const hx_json_reader *reader, const char *text) {
    return (size_t)(reader->end - reader->at) >= strlen(text) && memcmp(reader->at, text, strlen(text)) == 0;
}

static hx_status read_object(config *c, hx_error *error) {
    hx_json_reader *reader = &c->reader;
    if (starts_with(reader, "\xFF\xFE") || starts_with(reader, "\xFE\xFF"))
        return hx_fail(error, HX_BAD_ARGUMENT, "the file is in UTF-16; save it as UTF-8");
    if (starts_with(reader, "\xEF\xBB\xBF")) reader->at += 3;
    const char *name;
    for (size_t i = 0; (name = hx_json_next_key(reader, i)); i++) HX_TRY(read_member(c, name, error));
    if (reader->out_of_memory) return hx_fail_memory(error);
    if (reader->too_deep) return hx_json_fail_nesting(error);
    if (!hx_json_peek(reader) && !reader->failed && reader->at == reader->end) return HX_OK;
    return hx_fail(error, HX_BAD_ARGUMENT,
                   "%s. A config is one JSON object, such as {\"threads\": 2}, with double quotes, no comments, no "
                   "comma after the last item, and each backslash doubled",
                   reader->at == reader->end ? "the file ends too early" : "this is not valid JSON");
}

static config start_config(hx_settings *settings, const char *text, size_t size) {
    return (config){settings, {.arena = settings->arena, .at = text, .end = text + size}, settings->named.count};
}

hx_status hx_read_config(hx_settings *settings, const char *json, hx_error *error) {
    config c = start_config(settings, json, strlen(json));
    return read_object(&c, error);
}

static hx_status read_file(hx_settings *settings, const char *path, hx_error *error) {
    hx_blob *file;
    HX_TRY(hx_blob_map_file(settings->arena->host, path, &file, error));
    const char *text = file->data;
    config c = start_config(settings, text, file->size);
    hx_status status = read_object(&c, error);
    if (status != HX_OK) {
        size_t line = 1;
        for (const char *at = text; at < c.reader.at; at++) line += *at == '\n';
        hx_error_prefix(error, "%s:%zu", path, line);
    }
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
    settings->custom_ops.size = sizeof settings->custom_ops;
    return complete_image_options(settings, error);
}
