/* Applies a generation config's penalties, bans and forced tokens to a row of logits, in transformers' order. */
#ifndef HX_GENERATE_CONSTRAINTS_H
#define HX_GENERATE_CONSTRAINTS_H

#include "generate/settings.h"

typedef struct hx_token_sequence {
    hx_token_list tokens; /* all that the decoder has read: the prompt, and then the new tokens */
    size_t prompt_count;
    size_t max_length;    /* the most that `tokens.count` may become */
    hx_token_list source; /* what the encoder has read, if anything */
} hx_token_sequence;

typedef struct hx_logit_row {
    float *values;
    size_t count;
} hx_logit_row;

/* `scratch` has room for a float for each token of the sequence. */
void hx_constrain_logits(const hx_generation_settings *settings, double repetition_penalty,
                         const hx_token_sequence *sequence, float *scratch, hx_logit_row logits);

#endif
