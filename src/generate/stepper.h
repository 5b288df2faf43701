/* Calls a program's `encode`, `prefill` and `decode` methods, and tracks which tokens are in the KV cache.
 * docs/decoders.md lists the methods' inputs. */
#ifndef HX_GENERATE_STEPPER_H
#define HX_GENERATE_STEPPER_H

#include "generate/constraints.h"

typedef enum hx_step_input {
    HX_STEP_TOKENS,
    HX_STEP_POSITIONS,
    HX_STEP_LAST,
    HX_STEP_MASK,
    HX_STEP_SAMPLES,
    HX_STEP_INPUT_COUNT
} hx_step_input;

typedef struct hx_step_method {
    size_t index;
    size_t length; /* how many tokens or samples it takes; 0 if the program has no such method */
    void *buffers[HX_STEP_INPUT_COUNT];
    hx_input inputs[HX_STEP_INPUT_COUNT]; /* the same buffers, in the method's order */
    size_t input_count;
    hx_output output;
} hx_step_method;

typedef struct hx_stepper {
    hx_session *session;
    hx_program *program; /* owns the inputs and the logits, which a device's NPU uses in place */
    size_t context;
    hx_step_method encode, prefill, decode;
    hx_logit_row logits; /* those after the last token that was fed */
    int32_t *cached;     /* the tokens whose keys and values are in the cache, from position 0 */
    size_t cached_count;
} hx_stepper;

/* Free the stepper even after a failure, and before its program is destroyed. */
hx_status hx_stepper_init(hx_stepper *stepper, hx_arena *arena, hx_session *session,
                          const hx_generation_settings *settings, hx_error *error);
void hx_stepper_free(hx_stepper *stepper);
void hx_stepper_reset(hx_stepper *stepper);
/* Fails with HX_CANCELLED if the session is cancelled, or the host's progress callback asks to stop. */
hx_status hx_stepper_check_cancelled(const hx_stepper *stepper, hx_error *error);

/* These run the encoder, on from 1 to `encode.length` tokens or samples. */
hx_status hx_stepper_encode_text(hx_stepper *stepper, hx_token_list source, hx_error *error);
hx_status hx_stepper_encode_speech(hx_stepper *stepper, const float *samples, size_t count, hx_error *error);

/* Keeps as much of the cache as starts `tokens`, short of their last one. Returns how many tokens are left to feed. */
size_t hx_stepper_rewind(hx_stepper *stepper, hx_token_list tokens);
/* Feeds the tokens that follow those in the cache, and sets `logits`. `tokens` is the whole sequence, which must fit
 * the context. It can be cancelled between calls, which keeps the cache. */
hx_status hx_stepper_feed(hx_stepper *stepper, hx_token_list tokens, hx_error *error);

#endif
