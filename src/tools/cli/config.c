/* --config: one JSON object keyed by the flags' names. A flag that may be repeated takes an array, or an object whose
 * members stand for KEY=VALUE. */
#include <string.h>

#include "base/blob.h"
#include "formats/json.h"
#include "tools/cli/arguments.h"

typedef struct config {
    cli_context *cli;
    hx_json_reader reader;
    size_t flag_count; /* how many of the arguments came from the command line */
} config;

static bool is_among(const cli_context *cli, const cli_option *option, size_t first, size_t end) {
    for (size_t i = first; i < end; i++)
        if (cli->arguments.items[i].option == option) return true;
    return false;
}

/* `key` may be NULL. A syntax error stays in the reader. */
static hx_status read_scalar(config *c, const cli_option *option, const char *key, hx_error *error) {
    char next = hx_json_peek(&c->reader);
    if (next == '[' || next == '{')
        return hx_fail(error, HX_BAD_ARGUMENT, "'%s' takes a single string, number, true or false", option->name);
    const char *value = next == '"' ? hx_json_read_string(&c->reader) : hx_json_read_word(&c->reader);
    if (c->reader.failed || next == 'n') return HX_OK;
    if ((next == 't' || next == 'f') && option->kind != CLI_SWITCH)
        return hx_fail(error, HX_BAD_ARGUMENT, "'%s' takes %s, not %s", option->name, option->value_name, value);
    if (key && !(value = hx_arena_printf(&c->cli->arena, "%s=%s", key, value))) return hx_fail_memory(error);
    return cli_set_option(c->cli, option, value, error);
}

static hx_status read_member(config *c, const char *name, hx_error *error) {
    hx_json_reader *reader = &c->reader;
    const cli_option *option;
    HX_TRY(cli_find_option(c->cli, name + strspn(name, "-"), "", &option, error));
    if (strcmp(option->name, "config") == 0) return hx_fail(error, HX_BAD_ARGUMENT, "a config cannot name another");
    if (is_among(c->cli, option, c->flag_count, c->cli->arguments.count))
        return hx_fail(error, HX_BAD_ARGUMENT, "'%s' is given twice", name);

    char next = hx_json_peek(reader);
    if (is_among(c->cli, option, 0, c->flag_count)) {
        hx_json_skip_value(reader);
    } else if (next == '[' && (option->kind == CLI_LIST || option->kind == CLI_CHANNELS)) {
        for (size_t i = 0; hx_json_next_item(reader, i); i++) HX_TRY(read_scalar(c, option, NULL, error));
    } else if (next == '{' && option->kind == CLI_LIST) {
        const char *key;
        for (size_t i = 0; (key = hx_json_next_key(reader, i)); i++) HX_TRY(read_scalar(c, option, key, error));
    } else {
        return read_scalar(c, option, NULL, error);
    }
    return HX_OK;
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

hx_status cli_read_config(cli_context *cli, hx_error *error) {
    const char *path = cli->settings.config;
    hx_blob *file;
    HX_TRY(hx_blob_map_file(&cli->host, path, &file, error));
    const char *text = file->data;
    config c = {cli, {.arena = &cli->arena, .at = text, .end = text + file->size}, cli->arguments.count};
    hx_status status = read_object(&c, error);
    if (status != HX_OK) {
        size_t line = 1;
        for (const char *at = text; at < c.reader.at; at++) line += *at == '\n';
        hx_error_prefix(error, "%s:%zu", path, line);
    }
    hx_blob_release(file);
    return status;
}
