#include "generate/settings.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "formats/json_tree.h"

enum { MOST_CONTEXT = 1 << 24, LEAST_SAMPLE_RATE = 1000 };

/* A whole number from 0 up. Anything else gives `absent`. */
static int32_t number_of(const hx_json *json, int32_t absent) {
    return hx_json_is(json, HX_JSON_INT) && json->integer >= 0 && json->integer <= INT32_MAX ? (int32_t)json->integer
                                                                                             : absent;
}

static int32_t token_at(const hx_json *object, const char *key) {
    return number_of(hx_json_member(object, key), HX_NO_TOKEN);
}

static int count_at(const hx_json *object, const char *key) { return number_of(hx_json_member(object, key), 0); }
static double real_at(const hx_json *object, const char *key) { return hx_json_real(hx_json_member(object, key)); }

/* These three return false when out of memory. */
static bool read_tokens(hx_arena *arena, const hx_json *array, hx_token_list *out) {
    int32_t *ids = HX_NEW(arena, int32_t, hx_json_length(array));
    *out = (hx_token_list){ids, hx_json_length(array)};
    for (size_t i = 0; ids && i < out->count; i++) ids[i] = number_of(hx_json_item(array, i), HX_NO_TOKEN);
    return ids != NULL;
}

static bool read_bad_words(hx_arena *arena, const hx_json *array, hx_generation_settings *out) {
    hx_token_list *words = HX_NEW(arena, hx_token_list, hx_json_length(array));
    out->bad_words = words;
    out->bad_word_count = hx_json_length(array);
    for (size_t i = 0; words && i < out->bad_word_count; i++)
        if (!read_tokens(arena, hx_json_item(array, i), &words[i])) return false;
    return words != NULL;
}

static bool read_speech(hx_arena *arena, const hx_json *root, hx_speech_settings *out) {
    const hx_json *named = hx_json_member(root, "languages");
    size_t count = hx_json_is(named, HX_JSON_OBJECT) ? named->count : 0;
    hx_language *languages = HX_NEW(arena, hx_language, count);
    for (size_t i = 0; languages && i < count; i++)
        languages[i] = (hx_language){named->items[i].key, number_of(&named->items[i], HX_NO_TOKEN)};
    *out = (hx_speech_settings){count_at(root, "sample_rate"),
                                languages,
                                count,
                                token_at(root, "transcribe_token_id"),
                                token_at(root, "translate_token_id"),
                                token_at(root, "no_timestamps_token_id")};
    return languages != NULL;
}

static hx_generate_options read_defaults(const hx_json *root) {
    const char *language = hx_json_text(hx_json_member(root, "language"));
    return (hx_generate_options){.max_tokens = count_at(root, "max_new_tokens"),
                                 .top_k = count_at(root, "top_k"),
                                 .temperature = real_at(root, "temperature"),
                                 .top_p = real_at(root, "top_p"),
                                 .min_p = real_at(root, "min_p"),
                                 .repetition_penalty = real_at(root, "repetition_penalty"),
                                 .translates = hx_json_member_is(root, "task", "translate"),
                                 .language = *language ? language : NULL};
}

hx_status hx_read_generation_settings(hx_arena *arena, const hx_module *module, hx_generation_settings *out,
                                      hx_error *error) {
    const hx_attachment *json = hx_module_attachment(module, HX_GENERATION_ATTACHMENT);
    if (!json)
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "this program cannot generate text: compile the model with `hexcast from-pretrained`");
    const hx_json *root;
    HX_TRY(hx_json_parse(arena, json->data, json->size, &root, error));
    *out =
        (hx_generation_settings){.context = (size_t)count_at(root, "context"),
                                 .defaults = read_defaults(root),
                                 .start_token = token_at(root, "start_token_id"),
                                 .cleans_up_spaces = hx_json_int(hx_json_member(root, "clean_up_tokenization_spaces")),
                                 .max_length = (size_t)count_at(root, "max_length"),
                                 .min_length = (size_t)count_at(root, "min_length"),
                                 .min_new_tokens = (size_t)count_at(root, "min_new_tokens"),
                                 .no_repeat_ngram = (size_t)count_at(root, "no_repeat_ngram_size"),
                                 .no_source_ngram = (size_t)count_at(root, "encoder_no_repeat_ngram_size"),
                                 .forced_first = token_at(root, "forced_bos_token_id"),
                                 .forced_last = token_at(root, "forced_eos_token_id")};
    if (!read_tokens(arena, hx_json_member(root, "eos_token_ids"), &out->stop_tokens) ||
        !read_tokens(arena, hx_json_member(root, "suppress_tokens"), &out->suppressed) ||
        !read_tokens(arena, hx_json_member(root, "begin_suppress_tokens"), &out->suppressed_at_start) ||
        !read_bad_words(arena, hx_json_member(root, "bad_words_ids"), out) || !read_speech(arena, root, &out->speech))
        return hx_fail_memory(error);
    int rate = out->speech.sample_rate;
    if (!out->context || out->context > MOST_CONTEXT || (rate && rate < LEAST_SAMPLE_RATE))
        return hx_fail(error, HX_BAD_FILE, "the program's generation settings have no valid context or sample rate");
    return HX_OK;
}

const hx_language *hx_find_language(const hx_speech_settings *speech, const char *code) {
    for (size_t i = 0; code && i < speech->language_count; i++)
        if (strcasecmp(speech->languages[i].code, code) == 0) return &speech->languages[i];
    return NULL;
}

static hx_status check_language(const hx_speech_settings *speech, const hx_generate_options *options, hx_error *error) {
    if (!options->language && !options->translates) return HX_OK;
    if (!speech->sample_rate) return hx_fail(error, HX_BAD_ARGUMENT, "--language and --translate are for speech");
    if (!options->language || hx_find_language(speech, options->language)) return HX_OK;
    if (!speech->language_count && strcasecmp(options->language, "en") == 0) return HX_OK;
    hx_error_set(error, HX_BAD_ARGUMENT, "the model has no language '%s'. It has:", options->language);
    for (size_t i = 0; i < speech->language_count; i++) hx_error_append(error, " %s", speech->languages[i].code);
    if (!speech->language_count) hx_error_append(error, " en");
    return HX_BAD_ARGUMENT;
}

hx_status hx_resolve_generate_options(const hx_generation_settings *settings, const hx_generate_options *given,
                                      hx_generate_options *out, hx_error *error) {
    HX_TRY(hx_options_copy(out, sizeof *out, given, error));
    const hx_generate_options *defaults = &settings->defaults;
    /* A speech model's own limit is for one window, not for the whole recording. */
    if (!out->max_tokens && !settings->speech.sample_rate) out->max_tokens = defaults->max_tokens;
    if (!out->top_k) out->top_k = defaults->top_k;
    if (out->temperature == 0) out->temperature = defaults->temperature;
    if (out->top_p == 0) out->top_p = defaults->top_p != 0 ? defaults->top_p : 1;
    if (out->min_p == 0) out->min_p = defaults->min_p;
    if (out->repetition_penalty == 0)
        out->repetition_penalty = defaults->repetition_penalty != 0 ? defaults->repetition_penalty : 1;
    if (!out->language) out->language = defaults->language;
    out->translates |= defaults->translates;

    if (!(out->top_p > 0 && out->top_p <= 1 && out->min_p <= 1))
        return hx_fail(error, HX_BAD_ARGUMENT, "--top-p and --min-p take a probability, from 0 to 1");
    if (out->max_tokens < 0 || !isfinite(out->temperature) || !(out->repetition_penalty > 0))
        return hx_fail(error, HX_BAD_ARGUMENT,
                       "--max-tokens, --temperature and --repetition-penalty take positive numbers");
    return check_language(&settings->speech, out, error);
}

bool hx_has_token(hx_token_list list, int32_t id) {
    for (size_t i = 0; i < list.count; i++)
        if (list.ids[i] == id) return true;
    return false;
}
