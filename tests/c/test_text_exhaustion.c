/* Makes each allocation of the tokenizer fail in turn. A call must then say so or give its usual result, and leak
 * nothing. The tokenizers and texts are the fuzzer's seeds. */
#include <glob.h>
#include <string.h>

#include "base/blob.h"
#include "base/hash.h"
#include "hexcast/tokenizer.h"
#include "support/allocator.h"
#include "support/support.h"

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
static hx_status round_trip(const hx_blob *seed, const hx_host *host, uint64_t *out_hash) {
    const char *text = memchr(seed->data, '\n', seed->size);
    size_t json_size = (size_t)(text - (const char *)seed->data);
    hx_text_piece pieces[] = {{"<s>", 3, true}, {text, seed->size - json_size}};
    hx_tokenizer *tokenizer;
    hx_tokens tokens = {0};
    hx_status status = hx_tokenizer_create(seed->data, json_size, host, &tokenizer, NULL);
    if (status == HX_OK) status = hx_tokenizer_encode(tokenizer, pieces, HX_COUNT(pieces), true, &tokens, NULL);
    *out_hash = 0;
    if (status == HX_OK) status = hash_decoded(tokenizer, tokens, out_hash);
    hx_tokens_release(tokenizer, &tokens);
    hx_tokenizer_destroy(tokenizer);
    return status;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    glob_t seeds;
    assert_int_equal(glob(TEST_CASES "/../fuzz/corpus/tokenizer/*.seed", 0, NULL, &seeds), 0);
    for (size_t i = 0; i < seeds.gl_pathc; i++) {
        hx_blob *seed;
        test_allocator allocator;
        hx_host host = test_counting_host(&allocator);
        uint64_t expected, actual;
        assert_int_equal(hx_blob_map_file(NULL, seeds.gl_pathv[i], &seed, NULL), HX_OK);
        assert_int_equal(round_trip(seed, &host, &expected), HX_OK);
        assert_int_equal(allocator.alive, 0);
        for (size_t call = 1, calls = allocator.made; call <= calls; call++) {
            allocator = (test_allocator){.failing = call};
            hx_status status = round_trip(seed, &host, &actual);
            assert_int_equal(allocator.alive, 0);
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
