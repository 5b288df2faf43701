/* The parts of the QNN back end that need no library: SoCs, stamps, the search, the cache and requests. */
#include "support/support.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "npu/prepare/cache.h"
#include "npu/prepare/request.h"
#include "qnn/chip.h"
#include "qnn/codes.h"
#include "qnn/search.h"
#include "qnn/soc.h"

static void expect_words(const hx_error *error, const char *words) {
    if (!strstr(error->message, words)) fail_msg("'%s' is missing from: %s", words, error->message);
}

static int make_folder(void **state) {
    const char *root = getenv("TMPDIR");
    char *folder = malloc(HX_MAX_PATH);
    *state = folder;
    return !folder || snprintf(folder, HX_MAX_PATH, "%s/hexcast-XXXXXX", root ? root : "/tmp") < 0 || !mkdtemp(folder);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

static int remove_folder(void **state) {
    int result = nftw(*state, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

static void socs_are_found_overridden_and_suggested(void **state) {
    (void)state;
    hx_soc soc;
    hx_error error;
    assert_int_equal(hx_soc_resolve(&(hx_soc){"sm8650", .vtcm_mb = 2}, &soc, &error), HX_OK);
    assert_string_equal(soc.name, "SM8650");
    assert_true(soc.id == 57 && soc.htp_version == 75 && soc.vtcm_mb == 2);
    assert_int_equal(hx_soc_resolve(&(hx_soc){.id = 69}, &soc, &error), HX_OK);
    assert_string_equal(soc.name, "SM8750");
    assert_int_equal(hx_soc_resolve(&(hx_soc){"FUTURE", 500, 85}, &soc, &error), HX_OK);
    assert_true(soc.id == 500 && soc.htp_version == 85);

    assert_int_equal(hx_soc_resolve(&(hx_soc){"SM865O"}, &soc, &error), HX_BAD_ARGUMENT);
    expect_words(&error, "Near it: SM8650.");
    assert_int_equal(hx_soc_resolve(&(hx_soc){"snapdragon"}, &soc, &error), HX_BAD_ARGUMENT);
    expect_words(&error, "SM8350");
    assert_int_equal(hx_soc_resolve(&(hx_soc){.id = 500}, &soc, &error), HX_BAD_ARGUMENT);
    assert_int_equal(hx_soc_resolve(&(hx_soc){"SM8650", .vtcm_mb = -1}, &soc, &error), HX_BAD_ARGUMENT);
}

static void skew_names_both_sides(void **state) {
    (void)state;
    hx_npu_context context = {"SM8650", 57, 75, 8, "2.47.1"};
    hx_module module = {.contexts = {&context, 1}, .uses_fp16 = true};
    hx_error error;
    assert_int_equal(hx_check_npu_platform(&module, &(hx_npu_platform){"2.47.0", {NULL, 0, 75, 8}}, &error), HX_OK);
    assert_int_equal(hx_check_npu_platform(&module, &(hx_npu_platform){"2.100.0"}, &error), HX_OK);
    assert_int_equal(hx_check_npu_platform(&module, &(hx_npu_platform){"2.9.0"}, &error), HX_VERSION_SKEW);
    expect_words(&error, "QAIRT 2.47.1, but the libraries here are the older 2.9.0");
    assert_int_equal(hx_check_npu_platform(&module, &(hx_npu_platform){"2.47.0", {NULL, 0, 73}}, &error),
                     HX_VERSION_SKEW);
    expect_words(&error, "V75, but this chip's is V73");
    assert_int_equal(hx_check_npu_platform(&module, &(hx_npu_platform){"2.47.0", {NULL, 0, 75, 4}}, &error),
                     HX_VERSION_SKEW);
    expect_words(&error, "8 MB of VTCM, but this chip has 4");
}

static void a_named_folder_is_the_only_place_searched(void **state) {
    const char *root = *state;
    char path[HX_MAX_PATH];
    hx_qnn_location location;
    hx_error error;
    assert_int_equal(hx_qnn_find_libraries(root, &location, &error), HX_QNN_MISSING);
    expect_words(&error, root);
    setenv("QNN_SDK_ROOT", root, 1);
    assert_int_equal(hx_qnn_find_libraries(NULL, &location, &error), HX_QNN_MISSING);
    expect_words(&error, "QNN_SDK_ROOT");

    snprintf(path, sizeof path, "%s/" HX_QNN_LIBRARY, root);
    assert_int_equal(hx_write_file(path, "", 0, &error), HX_OK);
    assert_int_equal(hx_qnn_find_libraries(NULL, &location, &error), HX_OK);
    assert_string_equal(location.found_by, "QNN_SDK_ROOT");
    assert_int_equal(hx_qnn_find_libraries("", &location, &error), HX_QNN_MISSING);
    unsetenv("QNN_SDK_ROOT");

    hx_worker worker;
    assert_int_equal(hx_worker_start(&worker, NULL, root, 57, &error), HX_QNN_MISSING);
    expect_words(&error, "cannot load " HX_QNN_LIBRARY);
    assert_int_equal(worker.pid, 0);
}

static bool is_cached(const hx_cache *cache, uint64_t number) {
    hx_prepared outcome = {0};
    bool found = hx_cache_get(cache, number, &outcome);
    if (found) assert_true(outcome.binary->size == 1000 && outcome.traffic.spilled == number);
    hx_blob_release(outcome.binary);
    return found;
}

static void put(const hx_cache *cache, uint64_t number, char *out_path) {
    static char bytes[1000];
    hx_blob contents = {.data = bytes, .size = sizeof bytes};
    hx_cache_put(cache, number, &(hx_prepared){&contents, {.spilled = number}});
    snprintf(out_path, HX_MAX_PATH, "%s/%016x.prepared", cache->folder, (unsigned)number);
}

static void a_damaged_entry_is_a_miss(void **state) {
    hx_cache cache = {NULL, *state, UINT64_MAX};
    char path[HX_MAX_PATH], other[HX_MAX_PATH];
    put(&cache, 1, path);
    assert_true(is_cached(&cache, 1) && !is_cached(&cache, 2));
    FILE *file = fopen(path, "r+");
    assert_true(file && fputc('x', file) == 'x' && fclose(file) == 0);
    assert_false(is_cached(&cache, 1));

    put(&cache, 1, path);
    put(&cache, 2, other);
    assert_int_equal(rename(other, path), 0);
    assert_false(is_cached(&cache, 1));
    assert_int_equal(truncate(path, 10), 0);
    assert_false(is_cached(&cache, 1));
}

static void a_full_cache_drops_only_its_own_least_used_entries(void **state) {
    hx_cache cache = {NULL, *state, 2500};
    char path[HX_MAX_PATH], foreign[HX_MAX_PATH];
    snprintf(foreign, sizeof foreign, "%s/notes.prepared", cache.folder);
    assert_int_equal(hx_write_file(foreign, (char[5000]){0}, 5000, NULL), HX_OK);
    for (uint64_t number = 1; number <= 2; number++) {
        put(&cache, number, path);
        assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{0}, {(time_t)number}}, 0), 0);
    }
    assert_true(is_cached(&cache, 1));
    put(&cache, 3, path);
    assert_true(is_cached(&cache, 1) && !is_cached(&cache, 2) && is_cached(&cache, 3));
    assert_int_equal(access(foreign, F_OK), 0);
}

/* The hash of a one-op graph, or of its op as the validator sees it. 0 if it cannot be sent. */
static uint64_t hash_linear(const int8_t *weights, const float *scales, bool whole_graph) {
    hx_quant quant = {HX_I8, 4, 0, 256, 0, 2, scales};
    hx_netlist net;
    hx_net_init(&net, NULL, NULL);
    hx_net_tensor *in[] = {hx_net_input(&net, 0, (hx_type){HX_F16, HX_SHAPE(1, 512)}),
                           hx_net_static(&net, (hx_type){HX_I8, HX_SHAPE(1, 512), &quant}, weights)};
    hx_net_mark_output(&net, 0, hx_net_emit(&net, "FullyConnected", in, 2, (hx_type){HX_F16, HX_SHAPE(1, 1)}));
    hx_request_body request = {0};
    if (whole_graph)
        hx_request_add_graph(&request, "forward", &net);
    else
        hx_request_add_op(&request, net.ops.items);
    uint64_t hash = request.status == HX_OK ? hx_request_hash(&request, 0) : 0;
    hx_arena_free(&request.arena);
    hx_net_free(&net);
    return hash;
}

static void keys_follow_weights_and_scales(void **state) {
    (void)state;
    const int8_t zeros[512] = {0}, one[512] = {[511] = 1};
    const float scales[] = {1, 0.5f}, finer[] = {1, 0.25f}, uneven[] = {1, 0.3f};
    assert_int_not_equal(hash_linear(zeros, scales, true), hash_linear(one, scales, true));
    assert_int_not_equal(hash_linear(zeros, scales, true), hash_linear(zeros, finer, true));
    assert_int_equal(hash_linear(zeros, scales, false), hash_linear(one, scales, false));
    assert_int_equal(hash_linear(zeros, uneven, true), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(socs_are_found_overridden_and_suggested),
        cmocka_unit_test(skew_names_both_sides),
        cmocka_unit_test_setup_teardown(a_named_folder_is_the_only_place_searched, make_folder, remove_folder),
        cmocka_unit_test_setup_teardown(a_damaged_entry_is_a_miss, make_folder, remove_folder),
        cmocka_unit_test_setup_teardown(a_full_cache_drops_only_its_own_least_used_entries, make_folder, remove_folder),
        cmocka_unit_test(keys_follow_weights_and_scales),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
