#include "tools/cli/host/generate.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "formats/json.h"
#include "formats/utf8.h"
#include "hexcast/recording.h"
#include "text/unicode.h"
#include "tools/cli/generation.h"
#include "tools/cli/host/commands.h"
#include "tools/cli/model.h"

enum { INTERRUPT_CHECK_MS = 100 };

typedef struct conversation {
    cli_context *cli;
    hx_generator *generator;
    const hx_engine *engine;
    hx_generate_options options;
    HX_LIST(hx_chat_message) messages;

    bool has_printed, line_is_open; /* of the current reply */
    hx_error print_error;
} conversation;

static bool print(conversation *c, const char *text, size_t size) {
    if (!size) return true;
    cli_console_clear(&c->cli->console);
    c->has_printed = true;
    c->line_is_open = text[size - 1] != '\n';
    return cli_print_now(text, size, &c->print_error) == HX_OK;
}

/* A model can be made to write anything, so it must not be able to send commands to the terminal. Of the control
 * characters, only line feeds and tabs are printed. Whisper starts its text with a space, which is left out. */
static bool print_safely(void *user, const char *text, size_t size) {
    conversation *c = user;
    size_t first = !c->has_printed && hx_generator_sample_rate(c->generator) && size && *text == ' ';
    for (size_t i = first; i < size; i++) {
        if (!hx_is_control(text + i) || text[i] == '\n' || text[i] == '\t') continue;
        hx_slice instead = text[i] == '\r' ? HX_SLICE("") : HX_REPLACEMENT_CHARACTER;
        if (!print(c, text + first, i - first) || !print(c, instead.data, instead.size)) return false;
        i += (unsigned char)text[i] >= 0x80;
        first = i + 1;
    }
    return print(c, text + first, size - first);
}

static void add_tokens(hx_buffer *json, const char *key, const int32_t *ids, size_t count) {
    hx_json_open(json, key, '[');
    for (size_t i = 0; i < count; i++) hx_json_add_int(json, NULL, ids[i]);
    hx_json_close(json, "]");
}

static hx_status print_json(conversation *c, const hx_generation *result, hx_error *error) {
    hx_buffer json = {.host = &c->cli->host};
    hx_json_open(&json, NULL, '{');
    hx_json_write_key(&json, "text");
    hx_json_write_sized_string(&json, result->text, result->text_bytes);
    add_tokens(&json, "tokens", result->tokens, result->token_count);
    add_tokens(&json, "prompt_tokens", result->prompt_tokens, result->prompt_token_count);
    hx_json_add_int(&json, "dropped_messages", (int64_t)result->dropped_messages);
    cli_add_outcome(&json, result, *c->engine);
    hx_json_add_real(&json, "peak_rss_mb", cli_peak_rss_mb());
    hx_buffer_printf(&json, "}\n");
    hx_status status = json.failed ? hx_fail_memory(error) : HX_OK;
    if (status == HX_OK && !print(c, json.data, json.size)) status = HX_CANCELLED;
    hx_buffer_free(&json);
    return status;
}

/* Ends the output of one generation, which gave `status`. */
static hx_status finish_reply(conversation *c, hx_status status, const hx_generation *result, hx_error *error) {
    if (c->line_is_open) print(c, "\n", 1);
    if (status == HX_OK && c->cli->settings.json) status = print_json(c, result, error);
    c->has_printed = false;
    if (c->print_error.code != HX_OK) return hx_fail(error, c->print_error.code, "%s", c->print_error.message);
    HX_TRY(status);
    hx_log(&c->cli->host, HX_LOG_INFO, "On %s: %zu tokens of prompt at %.1f a second, and %zu steps at %.1f a second",
           cli_engine_phrase(*c->engine), result->prefilled, cli_token_rate(result->prefilled, result->prefill_ms),
           result->decoded, cli_token_rate(result->decoded, result->decode_ms));
    return HX_OK;
}

static hx_status add_message(conversation *c, hx_chat_role role, const char *text, size_t size, hx_error *error) {
    hx_chat_message message = {role, hx_arena_text(&c->cli->arena, text, size), size};
    return message.text && HX_PUSH(&c->cli->arena, &c->messages, message) ? HX_OK : hx_fail_memory(error);
}

/* After a failure, the conversation is as it was. */
static hx_status take_turn(conversation *c, const char *text, size_t size, hx_error *error) {
    const hx_generation *result;
    HX_TRY(add_message(c, HX_CHAT_USER, text, size, error));
    hx_status status =
        hx_generate_chat(c->generator, c->messages.items, c->messages.count, &c->options, &result, error);
    status = finish_reply(c, status, result, error);
    c->messages.count -= status != HX_OK;
    HX_TRY(status);

    hx_chat_message *oldest = c->messages.items + (c->messages.items[0].role == HX_CHAT_SYSTEM);
    c->messages.count -= result->dropped_messages;
    memmove(oldest, oldest + result->dropped_messages,
            (c->messages.count - (size_t)(oldest - c->messages.items)) * sizeof *oldest);
    return add_message(c, HX_CHAT_ASSISTANT, result->text, result->text_bytes, error);
}

/* Removes what an editor adds: a byte-order mark, the CR of each CRLF, and the line feed that ends the last line. */
static void clean_text(hx_buffer *text) {
    size_t size = 0;
    for (size_t i = hx_byte_order_mark_length(text->data, text->size); i < text->size; i++)
        if (text->data[i] != '\r' || text->data[i + 1] != '\n') text->data[size++] = text->data[i];
    text->size = size - (size && text->data[size - 1] == '\n');
}

/* Reads a line, or gives an empty one at the end of the input. It waits in poll, since Ctrl-C does not end a read. */
static hx_status read_line(cli_context *cli, hx_buffer *line, hx_error *error) {
    for (char c = 0; c != '\n';) {
        HX_TRY(hx_progress(&cli->host, "", 0, 0, error));
        if (poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, INTERRUPT_CHECK_MS) <= 0) continue;
        ssize_t count = read(STDIN_FILENO, &c, 1);
        if (count < 0) return hx_fail(error, HX_IO_ERROR, "cannot read standard input");
        if (count == 0) break;
        hx_buffer_append(line, &c, 1);
    }
    return line->failed ? hx_fail_memory(error) : HX_OK;
}

static bool is_text(const char *data, size_t size) {
    return !size || (!memchr(data, '\0', size) && hx_is_utf8((hx_slice){data, size}));
}

/* On a terminal, a message that is too long is refused, and the chat goes on. */
static hx_status chat_by_lines(conversation *c, hx_error *error) {
    bool is_terminal = isatty(STDIN_FILENO), has_ended = false;
    hx_status status = HX_OK;
    while (status == HX_OK && !has_ended) {
        cli_console_clear(&c->cli->console);
        if (is_terminal) fputs("> ", stderr);
        hx_buffer line = {.host = &c->cli->host};
        status = read_line(c->cli, &line, error);
        has_ended = !line.size;
        if (status == HX_OK && !is_text(line.data, line.size))
            status = hx_fail(error, HX_BAD_INPUT, "the message is not UTF-8 text");
        clean_text(&line);
        if (status == HX_OK && line.size) status = take_turn(c, line.data, line.size, error);
        hx_buffer_free(&line);
        if (status != HX_BAD_INPUT || !is_terminal) continue;
        cli_console_error(&c->cli->console, status, error->message);
        status = HX_OK;
    }
    if (is_terminal) fputs("\n", stderr);
    return status;
}

static hx_status answer(conversation *c, const char *prompt, size_t size, hx_error *error) {
    if (c->cli->settings.generate.chat) return take_turn(c, prompt, size, error);
    const hx_generation *result;
    hx_status status = hx_generate(c->generator, prompt, size, &c->options, &result, error);
    return finish_reply(c, status, result, error);
}

static hx_status answer_file(conversation *c, const char *path, hx_error *error) {
    hx_blob *file;
    hx_buffer text = {.host = &c->cli->host};
    HX_TRY(hx_blob_map_file(text.host, path, &file, error));
    bool is_binary = !is_text(file->data, file->size);
    if (!is_binary) hx_buffer_append(&text, file->data, file->size);
    hx_blob_release(file);
    if (is_binary) return hx_fail(error, HX_BAD_INPUT, "this model reads text, and %s is not UTF-8 text", path);
    clean_text(&text);
    hx_status status = text.failed ? hx_fail_memory(error) : answer(c, hx_buffer_text(&text), text.size, error);
    hx_buffer_free(&text);
    return status;
}

static hx_status read_recording(void *user, float *samples, size_t capacity, size_t *out_count, hx_error *error) {
    return hx_recording_read(user, samples, capacity, out_count, error);
}

static hx_status transcribe(conversation *c, const char *path, hx_error *error) {
    hx_recording *recording;
    HX_TRY(hx_recording_open(path, hx_generator_sample_rate(c->generator), &c->cli->host, &recording, error));
    const hx_generation *result;
    hx_status status = hx_transcribe(c->generator, read_recording, recording, &c->options, &result, error);
    hx_recording_close(recording);
    return finish_reply(c, status, result, error);
}

static hx_status converse(conversation *c, hx_error *error) {
    const hx_generate_settings *settings = &c->cli->settings.generate;
    const char *input = c->cli->settings.input;
    if (hx_generator_sample_rate(c->generator)) {
        if (input && !settings->prompt && !settings->chat && !settings->system) return transcribe(c, input, error);
        return hx_fail(error, HX_BAD_ARGUMENT, "this model reads only speech: give it a recording, with --input FILE");
    }
    if (settings->prompt && input) return hx_fail(error, HX_BAD_ARGUMENT, "give --prompt or --input, not both");
    if (settings->system && !settings->chat) return hx_fail(error, HX_BAD_ARGUMENT, "--system goes with --chat");
    if (settings->system) HX_TRY(add_message(c, HX_CHAT_SYSTEM, settings->system, strlen(settings->system), error));
    if (settings->prompt) return answer(c, settings->prompt, strlen(settings->prompt), error);
    if (input) return answer_file(c, input, error);
    if (settings->chat) return chat_by_lines(c, error);
    return hx_fail(error, HX_BAD_ARGUMENT, "generate needs --prompt TEXT, --input FILE or --chat");
}

hx_status cli_generate_with(cli_context *cli, hx_generator *generator, const hx_engine *engine, hx_error *error) {
    conversation c = {cli, generator, engine, cli->settings.generate.options};
    c.options.on_text = cli->settings.json ? NULL : print_safely;
    c.options.user = &c;
    hx_status status = converse(&c, error);
    return c.print_error.code == HX_CANCELLED ? HX_OK : status;
}

static hx_status generate(cli_context *cli, hx_error *error) {
    cli_model model = {0};
    hx_generator *generator = NULL;
    hx_status status = cli_model_load(cli, &model, error);
    if (status == HX_OK) status = hx_generator_create(model.session, &generator, error);
    if (status == HX_OK)
        status = cli_generate_with(cli, generator, &(hx_engine){hx_program_engine(model.program)}, error);
    hx_generator_destroy(generator);
    cli_model_close(&model);
    return status;
}

const cli_command cli_generate_command = {
    .id = HX_CMD_GENERATE,
    .name = "generate",
    .synopsis = "PROGRAM.hxp (--prompt TEXT | --input FILE | --chat) [OPTION...]",
    .summary = "Write text, chat or transcribe speech, with a program that from-pretrained made",
    .example = "smollm.hxp --chat --prompt 'Why is the sky blue?'",
    .operand = "a program (.hxp)",
    .run = generate,
};
