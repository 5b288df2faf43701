#include "generate/constraints.h"

#include <math.h>
#include <string.h>

static bool is_valid(hx_logit_row logits, int32_t id) { return id >= 0 && (size_t)id < logits.count; }

static void ban(hx_logit_row logits, int32_t id) {
    if (is_valid(logits, id)) logits.values[id] = -INFINITY;
}

static void ban_all(hx_logit_row logits, hx_token_list list) {
    for (size_t i = 0; i < list.count; i++) ban(logits, list.ids[i]);
}

static void force(hx_logit_row logits, int32_t id) {
    if (!is_valid(logits, id)) return;
    for (size_t i = 0; i < logits.count; i++) logits.values[i] = -INFINITY;
    logits.values[id] = 0;
}

/* Reads all the logits before it writes any, so that a token is penalized once however often it occurs. */
static void penalize(hx_logit_row logits, hx_token_list tokens, float penalty, float *scratch) {
    for (size_t i = 0; i < tokens.count; i++)
        if (is_valid(logits, tokens.ids[i])) scratch[i] = logits.values[tokens.ids[i]];
    for (size_t i = 0; i < tokens.count; i++)
        if (is_valid(logits, tokens.ids[i]))
            logits.values[tokens.ids[i]] = scratch[i] < 0 ? scratch[i] * penalty : scratch[i] / penalty;
}

/* Bans the token that would make `tokens` end with this phrase. */
static void ban_phrase(hx_logit_row logits, hx_token_list tokens, hx_token_list phrase) {
    if (!phrase.count || phrase.count - 1 > tokens.count) return;
    size_t known = phrase.count - 1;
    if (memcmp(tokens.ids + tokens.count - known, phrase.ids, known * sizeof *phrase.ids) == 0)
        ban(logits, phrase.ids[known]);
}

static void ban_ngrams_of(hx_logit_row logits, hx_token_list tokens, hx_token_list text, size_t length) {
    for (size_t first = 0; length && first + length <= text.count; first++)
        ban_phrase(logits, tokens, (hx_token_list){text.ids + first, length});
}

void hx_constrain_logits(const hx_generation_settings *settings, double repetition_penalty,
                         const hx_token_sequence *sequence, float *scratch, hx_logit_row logits) {
    hx_token_list tokens = sequence->tokens;
    size_t new_count = tokens.count - sequence->prompt_count;
    if (repetition_penalty != 1) penalize(logits, tokens, (float)repetition_penalty, scratch);
    ban_ngrams_of(logits, tokens, tokens, settings->no_repeat_ngram);
    ban_ngrams_of(logits, tokens, sequence->source, settings->no_source_ngram);
    for (size_t i = 0; i < settings->bad_word_count; i++) {
        hx_token_list word = settings->bad_words[i];
        if (word.count != 1 || !hx_has_token(settings->stop_tokens, word.ids[0])) ban_phrase(logits, tokens, word);
    }
    if (settings->min_new_tokens ? new_count < settings->min_new_tokens : tokens.count < settings->min_length)
        ban_all(logits, settings->stop_tokens);

    if (tokens.count == 1) force(logits, settings->forced_first);
    if (tokens.count + 1 == sequence->max_length) force(logits, settings->forced_last);
    ban_all(logits, settings->suppressed);
    bool first_is_forced = sequence->prompt_count == 1 && settings->forced_first != HX_NO_TOKEN;
    if (new_count == (first_is_forced ? 1 : 0)) ban_all(logits, settings->suppressed_at_start);
}
