/* Greedy generation with a decoder's `prefill` and `decode` methods, which share a cache in one session. Each takes
 * int64 tokens [1, n] and their positions [n], and gives float32 logits [1, n, vocabulary]. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <hexcast/runtime.h>

typedef struct method {
    size_t index, length, vocabulary;
    int64_t *positions;
    float *logits;
} method;

static bool fail(hx_error *error, const char *message) {
    (void)snprintf(error->message, sizeof error->message, "%s", message);
    return false;
}

static bool open_method(const hx_program *program, const char *name, method *m, hx_error *error) {
    if (hx_program_find_method(program, name, &m->index, error) != HX_OK) return false;
    const hx_method_info *info = hx_program_method(program, m->index);
    const hx_tensor_info *logits = info->output_count == 1 ? info->outputs[0] : NULL;
    if (!logits || logits->dtype != HX_F32 || logits->rank != 3 || logits->bytes == 0)
        return fail(error, "each method must return float32 logits [1, n, vocabulary]");
    m->length = (size_t)logits->dims[1];
    m->vocabulary = (size_t)logits->dims[2];
    m->positions = calloc(m->length, sizeof *m->positions);
    m->logits = malloc(logits->bytes);
    return (m->positions && m->logits) || fail(error, "out of memory");
}

/* Runs the method on its number of tokens, starting at `first`, and gives the most likely next token. */
static bool step(hx_session *session, const method *m, const int64_t *tokens, size_t first, int64_t *next,
                 hx_error *error) {
    for (size_t i = 0; i < m->length; i++) m->positions[i] = (int64_t)(first + i);
    hx_input inputs[] = {{tokens + first, m->length * sizeof *tokens}, {m->positions, m->length * sizeof *tokens}};
    hx_output output = {.data = m->logits, .bytes = m->length * m->vocabulary * sizeof *m->logits};
    if (hx_session_run(session, m->index, inputs, 2, &output, 1, error) != HX_OK) return false;
    const float *last = m->logits + (m->length - 1) * m->vocabulary;
    *next = 0;
    for (size_t i = 1; i < m->vocabulary; i++)
        if (last[i] > last[*next]) *next = (int64_t)i;
    return true;
}

/* Whole chunks of the prompt go through prefill. Its remainder and each generated token go through decode. */
static bool generate(hx_session *session, const method *prefill, const method *decode, int64_t *tokens, size_t known,
                     size_t total, hx_error *error) {
    for (size_t fed = 0; known < total;) {
        const method *m = known - fed >= prefill->length ? prefill : decode;
        int64_t next;
        if (m->length > known - fed) return fail(error, "decode must take one token");
        if (!step(session, m, tokens, fed, &next, error)) return false;
        fed += m->length;
        if (fed < known) continue;
        tokens[known++] = next;
        printf("%" PRId64 "\n", next);
    }
    return true;
}

static bool parse(const char *text, int64_t *number) {
    char *end;
    *number = strtoll(text, &end, 10);
    return end > text && !*end && *number >= 0 && *number <= INT32_MAX;
}

int main(int argc, char **argv) {
    hx_error error = {.message = "usage: generate PROGRAM.hxp COUNT TOKEN..., to print COUNT more tokens"};
    int64_t count = 0;
    bool ok = argc > 3 && parse(argv[2], &count);
    size_t known = ok ? (size_t)argc - 3 : 0, total = known + (size_t)count;
    int64_t *tokens = ok ? calloc(total, sizeof *tokens) : NULL;
    ok = ok && (tokens || fail(&error, "out of memory"));
    for (size_t i = 0; ok && i < known; i++) ok = parse(argv[i + 3], &tokens[i]);

    hx_program *program = NULL;
    hx_session *session = NULL;
    method prefill = {0}, decode = {0};
    ok = ok && hx_program_load_file(argv[1], NULL, &program, &error) == HX_OK &&
         hx_session_create(program, NULL, &session, &error) == HX_OK &&
         open_method(program, "prefill", &prefill, &error) && open_method(program, "decode", &decode, &error) &&
         generate(session, &prefill, &decode, tokens, known, total, &error);
    if (!ok) (void)fprintf(stderr, "%s\n", error.message);
    free(prefill.positions);
    free(prefill.logits);
    free(decode.positions);
    free(decode.logits);
    free(tokens);
    hx_session_destroy(session);
    hx_program_destroy(program);
    return !ok;
}
