/* Streams a chat model's reply to one message. Build it with `pkg-config --cflags --libs hexcast-text`. */
#include <stdio.h>
#include <string.h>

#include <hexcast/generate.h>

/* A model can be made to write a terminal's escape codes, so control characters are left out. Those past ASCII are
 * 0xC2 followed by a byte under 0xA0. */
static bool print(void *user, const char *text, size_t bytes) {
    for (const unsigned char *at = (const unsigned char *)text, *end = at + bytes; at < end; at++) {
        if (*at == 0xC2 && at[1] < 0xA0)
            at++;
        else if (*at == '\n' || *at == '\t' || (*at >= ' ' && *at != 0x7F))
            (void)fputc(*at, user);
    }
    return fflush(user) == 0; /* false cancels */
}

static hx_status reply(hx_session *session, const char *text, hx_error *error) {
    hx_generator *generator;
    hx_status status = hx_generator_create(session, &generator, error);
    if (status != HX_OK) return status;
    hx_chat_message message = {HX_CHAT_USER, text, strlen(text)};
    hx_generate_options options = {.size = sizeof options, .on_text = print, .user = stdout};
    const hx_generation *result;
    status = hx_generate_chat(generator, &message, 1, &options, &result, error);
    if (status == HX_OK) (void)puts("");
    hx_generator_destroy(generator);
    return status;
}

int main(int argc, char **argv) {
    hx_error error = {.message = "usage: chat PROGRAM.hxp MESSAGE"};
    hx_program *program = NULL;
    hx_session *session = NULL;
    bool ok = argc == 3 && hx_program_load_file(argv[1], NULL, &program, &error) == HX_OK &&
              hx_session_create(program, NULL, &session, &error) == HX_OK && reply(session, argv[2], &error) == HX_OK;
    if (!ok) (void)fprintf(stderr, "%s\n", error.message);
    hx_session_destroy(session);
    hx_program_destroy(program);
    return !ok;
}
