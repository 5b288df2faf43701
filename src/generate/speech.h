/* Transcribes a recording with Whisper, one window at a time.
 *
 * A recording that is longer than a window is cut at the quietest moment near each window's end. So no word is split
 * between two windows or heard in both, and the result does not depend on the model's own timestamps, which small
 * models get wrong. */
#ifndef HX_GENERATE_SPEECH_H
#define HX_GENERATE_SPEECH_H

#include "generate/token_loop.h"

enum { HX_MOST_SPEECH_PROMPT = 4 };

/* Writes the tokens that tell the model its task, and returns their count. `language` is NULL if the model has none. */
size_t hx_speech_prompt(const hx_generation_settings *settings, const hx_language *language, bool translates,
                        int32_t out_tokens[HX_MOST_SPEECH_PROMPT]);

/* Runs a job that has a recording, like hx_token_loop_answer. It also sets the result's `language`. Stop tokens are not
 * passed on, since each window has one. */
hx_status hx_token_loop_transcribe(hx_token_loop *loop, const hx_token_job *job, hx_generation *result,
                                   hx_error *error);

#endif
