/* Makes each allocation of the tokenizer fail in turn. A call must then say so or give its usual result, and leak
 * nothing. The tokenizers and texts are the fuzzer's seeds. */
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "base/blob.h"
#include "base/hash.h"
#include "hexcast/tokenizer.h"
#include "support/support.h"

typedef struct allocator {
    size_t calls, failing_call, held;
} allocator;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    allocator *a = user;
    void *memory = NULL;
    if (++a->calls != a->failing_call && posix_memalign(&memory, alignment, bytes) == 0) a->held++;
    return memory;
}

static void release(void *user, void *memory) {
    ((allocator *)user)->held--;
    free(memory);
}

static hx_status hash_decoded(const hx_tokenizer *tokenizer, hx_tokens tokens, uint64_t *hash) {
    hx_detokenizer *detokenizer;
    hx_status status = hx_detokenizer_create(tokenizer, false, &detokenizer, NULL);
    for (size_t i = 0; status == HX_OK && i <= tokens.count; i++) {
        const char *text;
        size_t size;
        status = i < tokens.count ? hx_detokenizer_push(detokenizer, tokens.ids[i], &text, &size, NULL)
                                  : hx_detokenizer_finish(detokenizer, &text, &size, NULL);
        *hash = hx_hash(text, size, *hash + (uint64_t)(i < tokens.count ? tokens.ids[i] : 0));
    }
    hx_detokenizer_destroy(detokenizer);
    return status;
}

/* Encodes and decodes the seed's text, which follows a line of JSON. */
static hx_status round_trip(const hx_blob *seed, allocator *a, uint64_t *out_hash) {
    const char *text = memchr(seed->data, '\n', seed->size);
    size_t json_size = (size_t)(text - (const char *)seed->data);
    hx_text_piece pieces[] = {{"<s>", 3, true}, {text, seed->size - json_size}};
    hx_tokenizer *tokenizer;
    hx_tokens tokens = {0};
    hx_status status =
        hx_tokenizer_create(seed->data, json_size, &(hx_host){sizeof(hx_host), a, allocate, release}, &tokenizer, NULL);
    if (status == HX_OK) status = hx_tokenizer_encode(tokenizer, pieces, HX_COUNT(pieces), true, &tokens, NULL);
    *out_hash = 0;
    if (status == HX_OK) status = hash_decoded(tokenizer, tokens, out_hash);
    hx_tokens_release(tokenizer, &tokens);
    hx_tokenizer_destroy(tokenizer);
    assert_int_equal(a->held, 0);
    return status;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    glob_t seeds;
    assert_int_equal(glob(TEST_CASES "/../fuzz/corpus/tokenizer/*.seed", 0, NULL, &seeds), 0);
    for (size_t i = 0; i < seeds.gl_pathc; i++) {
        hx_blob *seed;
        allocator usual = {0};
        uint64_t expected, actual;
        assert_int_equal(hx_blob_map_file(NULL, seeds.gl_pathv[i], &seed, NULL), HX_OK);
        assert_int_equal(round_trip(seed, &usual, &expected), HX_OK);
        for (size_t call = 1; call <= usual.calls; call++) {
            hx_status status = round_trip(seed, &(allocator){.failing_call = call}, &actual);
            if (status != HX_NO_MEMORY && (status != HX_OK || actual != expected))
                fail_msg("%s: allocation %zu gives %s", seeds.gl_pathv[i], call, hx_status_name(status));
        }
        hx_blob_release(seed);
    }
    globfree(&seeds);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
