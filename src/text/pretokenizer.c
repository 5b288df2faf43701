#include "text/pretokenizer.h"

#define GPT2_REGEX "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* What a split does with each match. */
typedef enum behavior { ISOLATED, REMOVED, CONTIGUOUS, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT } behavior;
static const char *const BEHAVIORS[] = {"Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"};

typedef struct hx_pretokenizer_step {
    enum { SPLIT, MARK_SPACES, SPELL_BYTES } kind;
    hx_pattern pattern;
    behavior behavior;
    bool inverts; /* the text between matches counts as the matches */
    /* MARK_SPACES replaces each space with `marker`, and starts the text with one if the text has none there. */
    hx_slice marker;
    enum { ALWAYS, AT_START_OF_INPUT, NEVER } prepends;
} step;

static hx_status add(hx_pretokenizer *pretokenizer, step added, hx_error *error) {
    HX_TRY(hx_check_step_count("pre-tokenizer", pretokenizer->steps.count, error));
    return HX_PUSH(&pretokenizer->store->arena, &pretokenizer->steps, added) ? HX_OK : hx_fail_memory(error);
}

static hx_status add_class(hx_pretokenizer *pretokenizer, hx_char_class *char_class, behavior how, hx_error *error) {
    return add(pretokenizer, (step){SPLIT, {.char_class = char_class}, how}, error);
}

static hx_status add_byte_level(hx_pretokenizer *pretokenizer, const hx_json *spec, hx_error *error) {
    if (hx_spec_flag(spec, "add_prefix_space", true))
        HX_TRY(add(pretokenizer, (step){MARK_SPACES, .marker = HX_SLICE(" ")}, error));
    if (hx_spec_flag(spec, "use_regex", true)) {
        step split = {SPLIT};
        HX_TRY(hx_compile_regex(pretokenizer->store, HX_SLICE(GPT2_REGEX), &split.pattern, error));
        HX_TRY(add(pretokenizer, split, error));
    }
    return add(pretokenizer, (step){SPELL_BYTES}, error);
}

static hx_status add_metaspace(hx_pretokenizer *pretokenizer, const hx_json *spec, hx_error *error) {
    step mark = {MARK_SPACES};
    HX_TRY(hx_read_spec_char(pretokenizer->store, spec, "replacement", &mark.marker, error));
    if (hx_json_member_is(spec, "prepend_scheme", "first")) mark.prepends = AT_START_OF_INPUT;
    if (hx_json_member_is(spec, "prepend_scheme", "never") || !hx_spec_flag(spec, "add_prefix_space", true))
        mark.prepends = NEVER;
    HX_TRY(add(pretokenizer, mark, error));
    if (!hx_spec_flag(spec, "split", true)) return HX_OK;
    return add(pretokenizer, (step){SPLIT, {.string = mark.marker}, MERGED_WITH_NEXT}, error);
}

static hx_status read_behavior(const hx_json *spec, behavior *out, hx_error *error) {
    const char *name = hx_json_text(hx_json_member(spec, "behavior"));
    for (*out = ISOLATED; *out < HX_COUNT(BEHAVIORS); (*out)++)
        if (!*name || strcmp(name, BEHAVIORS[*out]) == 0) return HX_OK;
    return hx_fail(error, HX_UNSUPPORTED, "the pre-tokenizer's behavior %s is not supported", name);
}

static hx_status read_step(void *user, const hx_json *spec, hx_error *error) {
    hx_pretokenizer *pretokenizer = user;
    if (hx_spec_is(spec, "ByteLevel")) return add_byte_level(pretokenizer, spec, error);
    if (hx_spec_is(spec, "Metaspace")) return add_metaspace(pretokenizer, spec, error);
    if (hx_spec_is(spec, "WhitespaceSplit")) return add_class(pretokenizer, hx_is_space, REMOVED, error);
    if (hx_spec_is(spec, "Whitespace") || hx_spec_is(spec, "BertPreTokenizer")) {
        HX_TRY(add_class(pretokenizer, hx_is_space, REMOVED, error));
        return hx_spec_is(spec, "Whitespace") ? add_class(pretokenizer, hx_is_word_char, CONTIGUOUS, error)
                                              : add_class(pretokenizer, hx_is_punctuation, ISOLATED, error);
    }
    if (hx_spec_is(spec, "Digits"))
        return add_class(pretokenizer, hx_is_numeric,
                         hx_spec_flag(spec, "individual_digits", false) ? ISOLATED : CONTIGUOUS, error);
    step split = {SPLIT, .inverts = hx_spec_flag(spec, "invert", false)};
    HX_TRY(read_behavior(spec, &split.behavior, error));
    if (hx_spec_is(spec, "Split")) {
        HX_TRY(hx_read_pattern(pretokenizer->store, spec, &split.pattern, error));
    } else if (hx_spec_is(spec, "Punctuation")) {
        split.pattern.char_class = hx_is_punctuation;
    } else if (hx_spec_is(spec, "CharDelimiterSplit")) {
        split.behavior = REMOVED;
        HX_TRY(hx_read_spec_char(pretokenizer->store, spec, "delimiter", &split.pattern.string, error));
    } else {
        return hx_refuse_step("pre-tokenizer", spec, error);
    }
    return add(pretokenizer, split, error);
}

hx_status hx_read_pretokenizer(hx_spec_store *store, const hx_json *section, hx_pretokenizer *out, hx_error *error) {
    *out = (hx_pretokenizer){store};
    return hx_read_spec_steps(section, "pretokenizers", read_step, out, error);
}

/* One step at work on one text. */
typedef struct job {
    const hx_pretokenizer *pretokenizer;
    const hx_word_sink *sink;
    size_t index;
    hx_slice text;
    bool starts_input;
    size_t word_start, word_end; /* for a split: the word so far, which the next part may join */
    bool follows_match;
} job;

static hx_status run_step(job *j, hx_error *error);

static hx_status hand_on(const job *j, hx_slice word, bool starts_input, hx_error *error) {
    return run_step(&(job){j->pretokenizer, j->sink, j->index + 1, word, starts_input}, error);
}

static hx_status end_word(job *j, hx_error *error) {
    hx_slice word = hx_slice_between(j->text, j->word_start, j->word_end);
    return hand_on(j, word, j->starts_input && j->word_start == 0, error);
}

/* Takes the next part of the text, which ends at `end` and is a match or lies between two. */
static hx_status take_part(job *j, behavior how, size_t end, bool is_match, hx_error *error) {
    bool joins = (how == CONTIGUOUS && is_match == j->follows_match) ||
                 (how == MERGED_WITH_PREVIOUS && is_match && !j->follows_match) ||
                 (how == MERGED_WITH_NEXT && !is_match && j->follows_match);
    if (!joins) {
        HX_TRY(end_word(j, error));
        j->word_start = how == REMOVED && is_match ? end : j->word_end;
    }
    j->word_end = end;
    j->follows_match = is_match;
    return HX_OK;
}

static hx_status split(job *j, const step *s, hx_error *error) {
    for (hx_search search = {j->sink->matcher, &s->pattern, j->text};;) {
        HX_TRY(hx_search_next(&search, error));
        size_t gap_end = search.is_found ? search.from : j->text.size;
        if (gap_end > j->word_end) HX_TRY(take_part(j, s->behavior, gap_end, s->inverts, error));
        if (!search.is_found) return end_word(j, error);
        HX_TRY(take_part(j, s->behavior, search.to, !s->inverts, error));
    }
}

static void mark_spaces(const job *j, const step *s, hx_buffer *out) {
    hx_slice rest = j->text;
    bool prepends = s->prepends == ALWAYS || (s->prepends == AT_START_OF_INPUT && j->starts_input);
    if (prepends && rest.data[0] != ' ' && !hx_starts_with(rest, s->marker)) hx_append_slice(out, s->marker);
    for (const char *space; (space = memchr(rest.data, ' ', rest.size));) {
        size_t length = (size_t)(space - rest.data);
        hx_buffer_append(out, rest.data, length);
        hx_append_slice(out, s->marker);
        rest = hx_slice_from(rest, length + 1);
    }
    hx_append_slice(out, rest);
}

static hx_status run_step(job *j, hx_error *error) {
    if (j->text.size == 0) return HX_OK;
    if (j->index == j->pretokenizer->steps.count) return j->sink->take(j->sink->user, j->text, error);
    const step *s = &j->pretokenizer->steps.items[j->index];
    if (s->kind == SPLIT) return split(j, s, error);
    hx_buffer *out = hx_emptied(&j->sink->buffers[j->index]);
    if (s->kind == MARK_SPACES)
        mark_spaces(j, s, out);
    else
        hx_append_byte_chars(out, j->text);
    return out->failed ? hx_fail_memory(error) : hand_on(j, hx_buffer_slice(out), j->starts_input, error);
}

hx_status hx_split_words(const hx_pretokenizer *pretokenizer, hx_slice text, bool starts_input,
                         const hx_word_sink *sink, hx_error *error) {
    return run_step(&(job){pretokenizer, sink, 0, text, starts_input}, error);
}
