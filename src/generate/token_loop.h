/* Generation from tokens to tokens. It needs only libc and no tokenizer, so hexcast-run can do it on a device. */
#ifndef HX_GENERATE_TOKEN_LOOP_H
#define HX_GENERATE_TOKEN_LOOP_H

#include "generate/sampler.h"
#include "generate/stepper.h"

typedef struct hx_token_job {
    hx_generate_options options; /* with its defaults filled in */
    hx_token_list prompt;        /* for a model that reads text */
    hx_read_samples_fn *read;    /* for one that reads speech */
    void *read_user;
    hx_status (*on_token)(void *user, int32_t id, hx_error *error);
    void *user;
} hx_token_job;

typedef struct hx_token_loop {
    const hx_generation_settings *settings;
    const hx_host *host;
    hx_stepper stepper;
    hx_sampler sampler;
    int32_t *tokens; /* the sequence so far: up to a full context, and the token that follows it */
    float *scratch;
} hx_token_loop;

/* `settings` must outlive the loop, whose memory is in `arena`. Free its stepper, even after a failure. */
hx_status hx_token_loop_init(hx_token_loop *loop, hx_arena *arena, hx_session *session,
                             const hx_generation_settings *settings, hx_error *error);

/* Runs a job that has a prompt. It sets the result's `stop`, and adds to its counts and times. */
hx_status hx_token_loop_answer(hx_token_loop *loop, const hx_token_job *job, hx_generation *result, hx_error *error);

/* The part of that after the encoder: continues `start`, whatever the job's prompt is. */
hx_status hx_token_loop_continue(hx_token_loop *loop, const hx_token_job *job, hx_token_list start,
                                 hx_generation *result, hx_error *error);

#endif
