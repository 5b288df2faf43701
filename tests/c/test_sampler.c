/* The sampler's draws against the distribution that sorting gives, and the constraints on worked examples. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "generate/constraints.h"
#include "generate/sampler.h"
#include "support/support.h"

enum { VOCABULARY = 700, DRAWS = 4000 };

/* Temperature, top-k, top-p and min-p, each by its definition. */
static void expect(const float *logits, const hx_generate_options *options, double *chances) {
    double weights[VOCABULARY], total = 0, most = 0, kept = 0;
    for (int i = 0; i < VOCABULARY; i++) {
        int rank = 0;
        for (int k = 0; k < VOCABULARY; k++) rank += logits[k] > logits[i];
        weights[i] = !options->top_k || rank < options->top_k ? exp(logits[i] / options->temperature) : 0;
        total += weights[i];
        most = fmax(most, weights[i]);
    }
    for (int i = 0; i < VOCABULARY; i++) {
        double likelier = 0;
        for (int k = 0; k < VOCABULARY; k++) likelier += weights[k] > weights[i] ? weights[k] : 0;
        kept += chances[i] = likelier < options->top_p * total && weights[i] >= options->min_p * most ? weights[i] : 0;
    }
    for (int i = 0; i < VOCABULARY; i++) chances[i] /= kept;
}

static void draws_follow_the_distribution(void **state) {
    (void)state;
    static const hx_generate_options settings[] = {
        {.temperature = 1, .top_p = 1},
        {.temperature = 0.5, .top_p = 0.7},
        {.temperature = 3, .top_k = 9, .top_p = 1},
        {.temperature = 2, .top_k = 40, .top_p = 0.5},
        {.temperature = 1, .top_p = 0.95, .min_p = 0.2},
        {.temperature = 1, .top_k = 2 * VOCABULARY, .top_p = 0.3},
    };
    float logits[VOCABULARY], row[VOCABULARY];
    for (int i = 0; i < VOCABULARY; i++) logits[i] = i % 50 == 7 ? -INFINITY : 8 * powf(sinf(1.3f * (float)i), 41);
    hx_arena arena = {0};
    hx_sampler sampler;
    assert_int_equal(hx_sampler_init(&sampler, &arena, VOCABULARY, NULL), HX_OK);
    hx_sampler_seed(&sampler, 1);
    for (size_t s = 0; s < HX_COUNT(settings); s++) {
        double chances[VOCABULARY], gap = 0;
        int counts[VOCABULARY] = {0};
        expect(logits, &settings[s], chances);
        for (int draw = 0; draw < DRAWS; draw++) {
            int32_t token;
            memcpy(row, logits, sizeof row);
            assert_int_equal(hx_sample(&sampler, &settings[s], row, &token, NULL), HX_OK);
            assert_true(chances[token] > 0);
            counts[token]++;
        }
        /* The Kolmogorov-Smirnov test, at a significance of 0.001. */
        for (int i = 0; i < VOCABULARY; i++) {
            gap += (double)counts[i] / DRAWS - chances[i];
            assert_true(fabs(gap) < 1.95 / sqrt(DRAWS));
        }
    }
    hx_arena_free(&arena);
}

static void greedy_takes_the_first_of_the_largest_and_needs_one(void **state) {
    (void)state;
    hx_arena arena = {0};
    hx_sampler sampler;
    assert_int_equal(hx_sampler_init(&sampler, &arena, VOCABULARY, NULL), HX_OK);
    float row[VOCABULARY];
    int32_t token;
    for (int i = 0; i < VOCABULARY; i++) row[i] = i % 2 ? NAN : -INFINITY;
    assert_int_equal(hx_sample(&sampler, &(hx_generate_options){0}, row, &token, NULL), HX_BAD_INPUT);
    for (int best = VOCABULARY - 1; best >= 0; best -= 233) {
        row[best] = -3;
        assert_int_equal(hx_sample(&sampler, &(hx_generate_options){0}, row, &token, NULL), HX_OK);
        assert_int_equal(token, best);
    }
    hx_arena_free(&arena);
}

static void constraints_change_only_their_tokens(void **state) {
    (void)state;
    const int32_t tokens[] = {1, 2, 0, 1, 0, 1}, phrase[] = {0, 1, 4}, other_phrase[] = {2, 1, 5}, source[] = {1, 6};
    hx_token_sequence sequence = {{tokens, HX_COUNT(tokens)}, 2, 100, {source, HX_COUNT(source)}};
    hx_generation_settings settings = {.no_repeat_ngram = 3,
                                       .no_source_ngram = 2,
                                       .bad_words = (hx_token_list[]){{phrase, 3}, {other_phrase, 3}},
                                       .bad_word_count = 2,
                                       .suppressed_at_start = {phrase + 1, 1},
                                       .forced_first = 3,
                                       .forced_last = 5};
    float logits[] = {1, 4, -4, 1, 1, 1, 1}, scratch[HX_COUNT(tokens)];
    hx_constrain_logits(&settings, 2, &sequence, scratch, (hx_logit_row){logits, HX_COUNT(logits)});
    assert_memory_equal(logits, ((float[]){-INFINITY, 2, -8, 1, -INFINITY, 1, -INFINITY}), sizeof logits);

    sequence.max_length = HX_COUNT(tokens) + 1;
    hx_constrain_logits(&settings, 1, &sequence, scratch, (hx_logit_row){logits, HX_COUNT(logits)});
    for (size_t i = 0; i < HX_COUNT(logits); i++) assert_int_equal(isfinite(logits[i]) != 0, i == 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(draws_follow_the_distribution),
                                       cmocka_unit_test(greedy_takes_the_first_of_the_largest_and_needs_one),
                                       cmocka_unit_test(constraints_change_only_their_tokens)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
