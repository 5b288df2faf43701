/* `hexcast-run generate`, which has no tokenizer. generation.h describes its input and output. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "formats/json.h"
#include "generate/speech.h"
#include "runtime/program.h"
#include "tools/cli/cli.h"
#include "tools/cli/generation.h"
#include "tools/cli/model.h"

static hx_status read_prompt(hx_arena *arena, hx_token_list *out_prompt, hx_error *error) {
    HX_LIST(int32_t) ids = {0};
    for (char word[16], *end; scanf("%15s", word) == 1;) {
        long long id = strtoll(word, &end, 10);
        if (*end || id < 0 || id > INT32_MAX)
            return hx_fail(error, HX_BAD_INPUT, "standard input must hold token ids, separated by spaces");
        if (!HX_PUSH(arena, &ids, (int32_t)id)) return hx_fail_memory(error);
    }
    *out_prompt = (hx_token_list){ids.items, ids.count};
    return ferror(stdin) ? hx_fail(error, HX_IO_ERROR, "cannot read standard input") : HX_OK;
}

static hx_status read_samples(void *user, float *samples, size_t capacity, size_t *out_count, hx_error *error) {
    *out_count = fread(samples, sizeof *samples, capacity, user);
    return ferror(user) ? hx_fail(error, HX_IO_ERROR, "cannot read standard input") : HX_OK;
}

static hx_status print_token(void *user, int32_t id, hx_error *error) {
    (void)user;
    char line[16];
    (void)snprintf(line, sizeof line, "%" PRId32 "\n", id);
    return cli_print_now(line, strlen(line), error);
}

static hx_status generate_with(cli_context *cli, const cli_model *model, hx_token_loop *loop, hx_error *error) {
    hx_generation_settings settings;
    hx_token_job job = {.read = read_samples, .read_user = stdin, .on_token = print_token};
    HX_TRY(hx_read_generation_settings(&cli->arena, &model->program->module, &settings, error));
    HX_TRY(hx_resolve_generate_options(&settings, &cli->settings.generate.options, &job.options, error));
    HX_TRY(hx_token_loop_init(loop, &cli->arena, model->session, &settings, error));
    cli_console_clear(&cli->console);

    hx_generation result = {0};
    bool is_speech = settings.speech.sample_rate > 0;
    if (!is_speech) HX_TRY(read_prompt(&cli->arena, &job.prompt, error));
    HX_TRY((is_speech ? hx_token_loop_transcribe : hx_token_loop_answer)(loop, &job, &result, error));
    hx_json_open(&cli->out, NULL, '{');
    cli_add_outcome(&cli->out, &result, hx_program_engine(model->program));
    hx_json_close(&cli->out, "}");
    return HX_OK;
}

static hx_status generate_tokens(cli_context *cli, hx_error *error) {
    cli_model model = {0};
    hx_token_loop loop = {0};
    hx_status status = cli_model_load(cli, &model, error);
    if (status == HX_OK) status = generate_with(cli, &model, &loop, error);
    hx_stepper_free(&loop.stepper);
    cli_model_close(&model);
    return status;
}

const cli_command cli_generate_tokens_command = {
    .id = HX_CMD_GENERATE,
    .name = "generate",
    .synopsis = "PROGRAM.hxp [OPTION...] <PROMPT",
    .summary = "Generate token ids from those on standard input, or from float32 samples of speech",
    .example = "model.hxp --max-tokens 20 <ids.txt",
    .operand = "a program (.hxp)",
    .run = generate_tokens,
};
