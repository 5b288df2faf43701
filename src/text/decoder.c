#include "text/decoder.h"

#include <stdlib.h>

typedef struct hx_decoder_step {
    enum { REPLACE, SPACE_WORDS, END_WORDS, STRIP, BYTE_FALLBACK, BYTE_LEVEL } kind;
    /* REPLACE has other replacements for the first token. SPACE_WORDS puts a space before each later token, unless it
     * starts with the pattern's string. END_WORDS turns the pattern into a space, except in the last token. */
    hx_pattern pattern;
    hx_slice replacement, replacement_in_first;
    int64_t most_stripped;
    bool is_fused; /* its tokens are parts of one text */
} step;

typedef struct hx_decoding_step step_state;

static hx_status add(hx_text_decoder *decoder, step added, hx_error *error) {
    HX_TRY(hx_check_step_count("decoder", decoder->steps.count, error));
    added.is_fused = decoder->is_fused;
    decoder->is_fused |= added.kind == BYTE_LEVEL;
    return HX_PUSH(&decoder->store->arena, &decoder->steps, added) ? HX_OK : hx_fail_memory(error);
}

static hx_status add_wordpiece(hx_text_decoder *decoder, const hx_json *spec, hx_error *error) {
    static const char *const cleanups[][2] = {{" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
                                              {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
                                              {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    step space = {SPACE_WORDS};
    HX_TRY(hx_read_spec_text(decoder->store, spec, "prefix", &space.pattern.string, error));
    HX_TRY(add(decoder, space, error));
    for (size_t i = 0; hx_spec_flag(spec, "cleanup", true) && i < HX_COUNT(cleanups); i++) {
        hx_slice from = {cleanups[i][0], strlen(cleanups[i][0])}, to = {cleanups[i][1], strlen(cleanups[i][1])};
        HX_TRY(add(decoder, (step){REPLACE, {from}, to, to}, error));
    }
    return HX_OK;
}

/* Reads the steps that give the same result on each part of a text as on the whole. */
static hx_status read_replace_or_strip(hx_text_decoder *decoder, const hx_json *spec, hx_error *error) {
    step added = {hx_spec_is(spec, "Strip") ? STRIP : REPLACE};
    hx_slice *string = &added.pattern.string;
    if (added.kind == STRIP) {
        if (hx_json_int(hx_json_member(spec, "stop")))
            return hx_fail(error, HX_UNSUPPORTED, "the decoder Strip with a \"stop\" is not supported");
        added.most_stripped = hx_json_int(hx_json_member(spec, "start"));
        HX_TRY(hx_read_spec_char(decoder->store, spec, "content", string, error));
        return add(decoder, added, error);
    }
    HX_TRY(hx_read_pattern(decoder->store, spec, &added.pattern, error));
    HX_TRY(hx_read_spec_text(decoder->store, spec, "content", &added.replacement, error));
    added.replacement_in_first = added.replacement;
    if (decoder->is_fused && (added.pattern.regex || hx_char_after(*string, 0) < string->size))
        return hx_fail(error, HX_UNSUPPORTED,
                       "after Fuse or ByteLevel, the decoder Replace supports only one character");
    return add(decoder, added, error);
}

static hx_status read_step(void *user, const hx_json *spec, hx_error *error) {
    hx_text_decoder *decoder = user;
    if (hx_spec_is(spec, "Fuse")) return decoder->is_fused = true, HX_OK;
    if (hx_spec_is(spec, "Replace") || hx_spec_is(spec, "Strip")) return read_replace_or_strip(decoder, spec, error);
    if (decoder->is_fused) return hx_refuse_step("decoder Fuse or ByteLevel followed by", spec, error);
    if (hx_spec_is(spec, "ByteLevel")) return add(decoder, (step){BYTE_LEVEL}, error);
    if (hx_spec_is(spec, "ByteFallback")) return add(decoder, (step){BYTE_FALLBACK}, error);
    if (hx_spec_is(spec, "WordPiece")) return add_wordpiece(decoder, spec, error);
    step added = {END_WORDS, .replacement = HX_SLICE(" ")};
    if (hx_spec_is(spec, "BPEDecoder")) {
        HX_TRY(hx_read_spec_text(decoder->store, spec, "suffix", &added.pattern.string, error));
    } else if (hx_spec_is(spec, "Metaspace")) {
        bool prepends =
            !hx_json_member_is(spec, "prepend_scheme", "never") && hx_spec_flag(spec, "add_prefix_space", true);
        added.kind = REPLACE;
        added.replacement_in_first = prepends ? HX_SLICE("") : added.replacement;
        HX_TRY(hx_read_spec_char(decoder->store, spec, "replacement", &added.pattern.string, error));
    } else {
        return hx_refuse_step("decoder", spec, error);
    }
    return add(decoder, added, error);
}

hx_status hx_read_text_decoder(hx_spec_store *store, const hx_json *section, hx_text_decoder *out, hx_error *error) {
    *out = (hx_text_decoder){store};
    return section ? hx_read_spec_steps(section, "decoders", read_step, out, error)
                   : add(out, (step){SPACE_WORDS}, error);
}

static hx_status take(hx_decoding *d, size_t index, hx_slice token, hx_error *error);

static hx_status hand_on_result(hx_decoding *d, size_t index, hx_error *error) {
    const step_state *state = &d->steps[index];
    if (state->result.failed || state->held.failed) return hx_fail_memory(error);
    return take(d, index + 1, hx_buffer_slice(&state->result), error);
}

static hx_status replace(hx_decoding *d, size_t index, hx_slice token, hx_slice replacement, hx_error *error) {
    hx_edit edit = {&(hx_marked_text){token}, hx_emptied(&d->steps[index].result)};
    HX_TRY(hx_replace_matches(&d->matcher, &d->decoder->steps.items[index].pattern, replacement, &edit, error));
    HX_TRY(hx_edit_finish(&edit, error));
    return hand_on_result(d, index, error);
}

static hx_slice strip(const step *s, step_state *state, hx_slice token) {
    if (!s->is_fused) state->count = 0;
    for (; state->count < s->most_stripped && hx_starts_with(token, s->pattern.string); state->count++)
        token = hx_slice_from(token, s->pattern.string.size);
    if (token.size) state->count = s->most_stripped;
    return token;
}

/* Ends a run of byte tokens. If any of it is not UTF-8, each of its bytes becomes U+FFFD. */
static hx_status end_byte_run(hx_decoding *d, size_t index, hx_error *error) {
    hx_buffer *held = &d->steps[index].held;
    if (held->failed) return hx_fail_memory(error);
    bool is_text = hx_is_utf8(hx_buffer_slice(held));
    if (is_text && held->size) HX_TRY(take(d, index + 1, hx_buffer_slice(held), error));
    for (size_t i = 0; !is_text && i < held->size; i++) HX_TRY(take(d, index + 1, HX_REPLACEMENT_CHARACTER, error));
    hx_emptied(held);
    return HX_OK;
}

static hx_status take_byte_token(hx_decoding *d, size_t index, hx_slice token, hx_error *error) {
    char digits[3] = {0};
    if (token.size == strlen("<0x00>") && hx_starts_with(token, HX_SLICE("<0x")) && token.data[5] == '>')
        memcpy(digits, token.data + 3, 2);
    if (strspn(digits, "0123456789abcdefABCDEF") == 2) {
        hx_buffer_append(&d->steps[index].held, &(uint8_t){(uint8_t)strtoul(digits, NULL, 16)}, 1);
        return HX_OK;
    }
    HX_TRY(end_byte_run(d, index, error));
    return take(d, index + 1, token, error);
}

/* Appends the bytes that a token spells. A token with any other character, as an added one may have, is plain text. */
static void append_spelled_bytes(hx_buffer *out, hx_slice token) {
    size_t before = out->size;
    for (size_t at = 0; at < token.size;) {
        int byte = hx_byte_of_char(hx_read_char(token, &at));
        if (byte < 0) {
            out->size = before;
            hx_append_slice(out, token);
            return;
        }
        hx_buffer_append(out, &(uint8_t){(uint8_t)byte}, 1);
    }
}

/* Hands on the held bytes as text. Unless the text ends here, it keeps any last bytes that may yet become a character.
 */
static hx_status hand_on_bytes(hx_decoding *d, size_t index, bool is_end, hx_error *error) {
    step_state *state = &d->steps[index];
    hx_slice bytes = hx_buffer_slice(&state->held);
    hx_emptied(&state->result);
    while (bytes.size) {
        size_t size, start = hx_find_ill_formed(bytes, &size);
        hx_buffer_append(&state->result, bytes.data, start);
        bytes = hx_slice_from(bytes, start);
        if (!size || (size == bytes.size && !is_end)) break;
        hx_append_slice(&state->result, HX_REPLACEMENT_CHARACTER);
        bytes = hx_slice_from(bytes, size);
    }
    if (bytes.size) memmove(state->held.data, bytes.data, bytes.size);
    state->held.size = bytes.size;
    return hand_on_result(d, index, error);
}

static hx_status take(hx_decoding *d, size_t index, hx_slice token, hx_error *error) {
    if (index == d->decoder->steps.count) {
        hx_append_slice(&d->out, token);
        return d->out.failed ? hx_fail_memory(error) : HX_OK;
    }
    const step *s = &d->decoder->steps.items[index];
    step_state *state = &d->steps[index];
    hx_slice prefix = s->pattern.string;
    switch (s->kind) {
    case REPLACE: return replace(d, index, token, state->count++ ? s->replacement : s->replacement_in_first, error);
    case STRIP: return take(d, index + 1, strip(s, state, token), error);
    case BYTE_FALLBACK: return take_byte_token(d, index, token, error);
    case BYTE_LEVEL: append_spelled_bytes(&state->held, token); return hand_on_bytes(d, index, false, error);
    case END_WORDS:
        if (state->count++) HX_TRY(replace(d, index, hx_buffer_slice(&state->held), s->replacement, error));
        hx_append_slice(hx_emptied(&state->held), token);
        return HX_OK;
    default:
        if (state->count++ == 0) return take(d, index + 1, token, error);
        if (prefix.data && hx_starts_with(token, prefix))
            return take(d, index + 1, hx_slice_from(token, prefix.size), error);
        hx_append_slice(hx_emptied(&state->result), HX_SLICE(" "));
        hx_append_slice(&state->result, token);
        return hand_on_result(d, index, error);
    }
}

void hx_decoding_init(hx_decoding *decoding, const hx_text_decoder *decoder) {
    const hx_host *host = decoder->store->arena.host;
    *decoding = (hx_decoding){decoder, {host}, {host}};
    for (size_t i = 0; i < HX_COUNT(decoding->steps); i++) decoding->steps[i] = (step_state){{host}, {host}};
}

hx_status hx_decoding_push(hx_decoding *decoding, hx_slice token, hx_error *error) {
    return take(decoding, 0, token, error);
}

hx_status hx_decoding_finish(hx_decoding *decoding, hx_error *error) {
    for (size_t i = 0; i < decoding->decoder->steps.count; i++) {
        step_state *state = &decoding->steps[i];
        const step *s = &decoding->decoder->steps.items[i];
        if (s->kind == BYTE_FALLBACK) HX_TRY(end_byte_run(decoding, i, error));
        if (s->kind == BYTE_LEVEL) HX_TRY(hand_on_bytes(decoding, i, true, error));
        if (s->kind == END_WORDS && state->count)
            HX_TRY(replace(decoding, i, hx_buffer_slice(&state->held), HX_SLICE(""), error));
        state->count = 0;
    }
    return HX_OK;
}

void hx_decoding_free(hx_decoding *decoding) {
    hx_matcher_free(&decoding->matcher);
    hx_buffer_free(&decoding->out);
    for (size_t i = 0; i < HX_COUNT(decoding->steps); i++) {
        hx_buffer_free(&decoding->steps[i].result);
        hx_buffer_free(&decoding->steps[i].held);
    }
}
