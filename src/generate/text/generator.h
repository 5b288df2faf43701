/* Lets the command give a generator its tokens from somewhere other than a session, namely from a device. */
#ifndef HX_GENERATE_TEXT_GENERATOR_H
#define HX_GENERATE_TEXT_GENERATOR_H

#include "generate/token_loop.h"

/* Does what hx_token_loop_answer or hx_token_loop_transcribe would. */
typedef hx_status hx_run_job_fn(void *user, const hx_generation_settings *settings, const hx_token_job *job,
                                hx_generation *result, hx_error *error);

/* The module gives the tokenizer, the settings and the host, and must outlive the generator. */
hx_status hx_generator_create_with(const hx_module *module, hx_run_job_fn *run_job, void *user,
                                   hx_generator **out_generator, hx_error *error);

#endif
