/* Renders a chat template from the description that python/hexcast/_chat.py makes of it. That file gives the format. */
#include <locale.h>
#include <time.h>

#include "text/tokenizer.h"

enum { ROLE_COUNT = 3 };
static const char *const ROLES[ROLE_COUNT] = {"system", "user", "assistant"};

struct hx_chat_template {
    hx_host host;
    hx_spec_store store;
    const hx_json *description;
};

typedef struct rendering {
    hx_spec_store store; /* holds the pieces, and the template's own texts among them */
    HX_LIST(hx_text_piece) pieces;
    const hx_chat_message *by_role[ROLE_COUNT]; /* the messages of the round at hand; NULL for a role that has none */
} rendering;

hx_status hx_chat_template_create(const void *json, size_t bytes, const hx_host *host, hx_chat_template **out_template,
                                  hx_error *error) {
    if (!json || !out_template) return hx_fail(error, HX_BAD_ARGUMENT, "the JSON or out_template is NULL");
    *out_template = NULL;
    hx_host copy;
    HX_TRY(hx_host_copy(&copy, host, error));
    hx_chat_template *chat = hx_alloc(&copy, 1, sizeof *chat);
    if (!chat) return hx_fail_memory(error);
    *chat = (hx_chat_template){copy, .store.arena.host = &chat->host};
    hx_status status = hx_parse_spec(&chat->store.arena, json, bytes, &chat->description, error);
    if (status == HX_OK && !hx_json_member(chat->description, "without_system"))
        status = hx_fail(error, HX_BAD_FILE, "it is not a description that hexcast made");
    if (status == HX_OK) return *out_template = chat, HX_OK;
    hx_chat_template_destroy(chat);
    hx_error_prefix(error, "the chat template");
    return status;
}

void hx_chat_template_destroy(hx_chat_template *chat) {
    if (!chat) return;
    hx_host host = chat->host;
    hx_arena_free(&chat->store.arena);
    hx_free(&host, chat);
}

/* What Python's str.strip() removes. */
static bool is_stripped(int32_t code) { return hx_is_space(code) || (code >= 0x1C && code <= 0x1F); }
static bool is_newline(int32_t code) { return code == '\n'; }
static bool is_nothing(int32_t code) { return (void)code, false; }

static hx_char_class *class_to_strip(const hx_json *part, const char *key) {
    return hx_json_member_is(part, key, "spaces")     ? is_stripped
           : hx_json_member_is(part, key, "newlines") ? is_newline
                                                      : is_nothing;
}

static const char *find(hx_slice text, hx_slice word) {
    return word.size ? memmem(text.data, text.size, word.data, word.size) : NULL;
}

static hx_status filter(rendering *r, const hx_json *part, hx_slice *text, hx_error *error) {
    hx_slice marker;
    HX_TRY(hx_read_spec_text(&r->store, part, "after", &marker, error));
    bool is_cut = false;
    for (const char *found; (found = find(*text, marker)); is_cut = true)
        *text = hx_slice_from(*text, (size_t)(found - text->data) + marker.size);
    if (is_cut) *text = hx_slice_from(*text, hx_skip_class(*text, 0, class_to_strip(part, "strip_after")));
    *text = hx_slice_from(*text, hx_skip_class(*text, 0, class_to_strip(part, "strip_left")));
    text->size = hx_skip_class_back(*text, class_to_strip(part, "strip_right"));
    return HX_OK;
}

/* Today's date with English names, as Python writes it. */
static hx_status format_date(rendering *r, hx_slice *format, hx_error *error) {
    enum { LONGEST_DATE = 256 };
    char *date = HX_NEW(&r->store.arena, char, LONGEST_DATE);
    locale_t plain = date ? newlocale(LC_ALL_MASK, "C", (locale_t)0) : (locale_t)0;
    if (!plain) return hx_fail_memory(error);
    struct tm now = {0};
    localtime_r(&(time_t){time(NULL)}, &now);
    *format = (hx_slice){date, strftime_l(date, LONGEST_DATE, format->data, &now, plain)};
    freelocale(plain);
    return HX_OK;
}

static hx_status render_part(rendering *r, const hx_json *part, hx_error *error) {
    const hx_chat_message *message = NULL;
    for (size_t role = 0; role < ROLE_COUNT; role++)
        if (hx_json_member_is(part, "role", ROLES[role])) message = r->by_role[role];
    hx_slice text;
    if (message) {
        text = (hx_slice){message->text, message->bytes};
        HX_TRY(filter(r, part, &text, error));
    } else if (hx_json_member(part, "date")) {
        HX_TRY(hx_read_spec_text(&r->store, part, "date", &text, error));
        HX_TRY(format_date(r, &text, error));
    } else if (hx_json_member(part, "text")) {
        HX_TRY(hx_read_spec_text(&r->store, part, "text", &text, error));
    } else {
        return hx_fail(error, HX_BAD_FILE, "the chat template has a part that hexcast does not know");
    }
    hx_text_piece piece = {text.data, text.size, .is_trusted = !message};
    return HX_PUSH(&r->store.arena, &r->pieces, piece) ? HX_OK : hx_fail_memory(error);
}

/* Copies a message as well-formed UTF-8. */
static hx_status repair(rendering *r, hx_chat_message *message, hx_error *error) {
    if (!message->text && message->bytes) return hx_fail(error, HX_BAD_ARGUMENT, "its text is NULL");
    hx_buffer repaired = {.host = r->store.arena.host};
    hx_edit edit = {&(hx_marked_text){{message->text ? message->text : "", message->bytes}}, &repaired};
    hx_edit_repair(&edit);
    bool has_memory = hx_edit_finish(&edit, error) == HX_OK;
    message->text = has_memory ? hx_arena_text(&r->store.arena, repaired.data, repaired.size) : NULL;
    message->bytes = repaired.size;
    hx_buffer_free(&repaired);
    return message->text ? HX_OK : hx_fail_memory(error);
}

/* Fails on a message for which the description is known to differ from the template. */
static hx_status check_message(const hx_json *description, const hx_chat_message *message, hx_error *error) {
    const hx_json *words = hx_json_member(hx_json_member(description, "refused"), ROLES[message->role]);
    hx_slice text = {message->text, message->bytes};
    for (size_t i = 0; i < hx_json_length(words); i++) {
        const char *word = hx_json_text(hx_json_item(words, i));
        if (!*word && hx_skip_class_back(text, is_stripped) == 0)
            return hx_fail(error, HX_BAD_INPUT,
                           "it is blank, which hexcast cannot render in this model's chat template");
        if (find(text, (hx_slice){word, strlen(word)}))
            return hx_fail(error, HX_BAD_INPUT,
                           "this model's chat template gives \"%s\" a meaning that hexcast lacks: leave it out", word);
    }
    return HX_OK;
}

static hx_status prepare(rendering *r, const hx_json *description, hx_chat_message *messages, size_t count,
                         hx_error *error) {
    size_t first_turn = count && messages[0].role == HX_CHAT_SYSTEM;
    bool takes_turns = (count - first_turn) % 2 == 1;
    for (size_t i = first_turn; i < count; i++)
        takes_turns &= messages[i].role == ((i - first_turn) % 2 ? HX_CHAT_ASSISTANT : HX_CHAT_USER);
    if (!takes_turns)
        return hx_fail(error, HX_BAD_INPUT,
                       "a chat is an optional system message, then the user's and the assistant's messages in turn, "
                       "starting and ending with the user's");
    for (size_t i = 0; i < count; i++) {
        hx_status status = repair(r, &messages[i], error);
        if (status == HX_OK) status = check_message(description, &messages[i], error);
        if (status == HX_OK) continue;
        hx_error_prefix(error, "message %zu, from the %s", i + 1, ROLES[messages[i].role]);
        return status;
    }
    return HX_OK;
}

static hx_status render(rendering *r, const hx_json *description, const hx_chat_message *given, size_t count,
                        hx_error *error) {
    hx_chat_message *messages = hx_arena_copy(&r->store.arena, given, count, sizeof *given);
    if (!messages) return hx_fail_memory(error);
    HX_TRY(prepare(r, description, messages, count, error));
    bool has_system = messages[0].role == HX_CHAT_SYSTEM;
    const hx_json *form = hx_json_member(description, has_system ? "with_system" : "without_system");
    if (!form)
        return hx_fail(error, HX_BAD_INPUT, "this model's chat template takes no system message: put it in the user's");
    r->by_role[HX_CHAT_SYSTEM] = has_system ? messages : NULL;
    for (size_t i = has_system; i < count; i += 2) {
        bool is_first = i == has_system, is_last = i + 1 == count;
        const hx_json *parts = hx_json_member(form, is_first  ? (is_last ? "only" : "first")
                                                    : is_last ? "last"
                                                              : "middle");
        r->by_role[HX_CHAT_USER] = &messages[i];
        r->by_role[HX_CHAT_ASSISTANT] = is_last ? NULL : &messages[i + 1];
        if (!hx_json_length(parts)) return hx_fail(error, HX_BAD_FILE, "the chat template lacks one of its rounds");
        for (size_t p = 0; p < hx_json_length(parts); p++) HX_TRY(render_part(r, hx_json_item(parts, p), error));
    }
    return HX_OK;
}

hx_status hx_tokenizer_encode_chat(const hx_tokenizer *tokenizer, const hx_chat_template *chat,
                                   const hx_chat_message *messages, size_t message_count, hx_tokens *out_tokens,
                                   hx_error *error) {
    if (!chat || !out_tokens || (!messages && message_count))
        return hx_fail(error, HX_BAD_ARGUMENT, "the template, the messages or out_tokens is NULL");
    *out_tokens = (hx_tokens){0};
    rendering r = {.store.arena.host = &chat->host};
    hx_status status = render(&r, chat->description, messages, message_count, error);
    if (status == HX_OK)
        status = hx_tokenizer_encode(tokenizer, r.pieces.items, r.pieces.count, false, out_tokens, error);
    hx_arena_free(&r.store.arena);
    return status;
}
