#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/sqnr.h"
#include "base/text.h"
#include "support/support.h"

/* Program files hold these results. The values are those of the XXH64 specification's algorithm. */
static void hash_is_xxh64(void **state) {
    (void)state;
    assert_true(hx_hash_text("") == 0xEF46DB3751D8E999u);
    assert_true(hx_hash_text("abc") == 0x44BC2CF5AD770999u);
    assert_true(hx_hash_text("Nobody inspects the spammish repetition") == 0xFBCEA83C8A378BF1u);
}

static void every_half_survives_and_midpoints_round_to_even(void **state) {
    (void)state;
    for (uint16_t bits = 0; bits < 0x7C00; bits++) {
        float value = hx_f16_to_f32(bits), next = bits == 0x7BFF ? 65536 : hx_f16_to_f32(bits + 1);
        float midpoint = (value + next) / 2;
        assert_int_equal(hx_f32_to_f16(value), bits);
        assert_int_equal(hx_f32_to_f16(-value), bits | 0x8000);
        assert_int_equal(hx_f32_to_f16(midpoint), bits + bits % 2);
        assert_int_equal(hx_f32_to_f16(nextafterf(midpoint, 0)), bits);
        assert_int_equal(hx_f32_to_f16(nextafterf(midpoint, INFINITY)), bits + 1);
    }
    assert_true(hx_f16_to_f32(0x3C00) == 1 && hx_f16_to_f32(0x7BFF) == HX_F16_MAX && hx_f16_to_f32(1) == 0x1p-24f);
    assert_true(isinf(hx_f16_to_f32(0x7C00)) && isnan(hx_f16_to_f32(hx_f32_to_f16(NAN))));
}

static void tables_keep_what_they_are_given(void **state) {
    (void)state;
    hx_arena arena = {0};
    hx_table numbers = {.arena = &arena}, names = {.arena = &arena};
    static char values[1000];
    for (size_t i = 0; i < HX_COUNT(values); i++) {
        assert_true(hx_table_put(&numbers, i << 32, &values[i]));
        assert_true(hx_table_put_text(&names, hx_arena_printf(&arena, "name%zu", i), &values[i]));
    }
    assert_true(hx_table_put(&numbers, 0, &values[5]));
    assert_int_equal(numbers.count, HX_COUNT(values));
    assert_ptr_equal(hx_table_get(&numbers, 0), &values[5]);
    assert_ptr_equal(hx_table_get(&numbers, (uint64_t)999 << 32), &values[999]);
    assert_ptr_equal(hx_table_get_text(&names, "name77"), &values[77]);
    assert_null(hx_table_get(&numbers, 1));
    assert_null(hx_table_get_text(&names, "name1000"));
    assert_null(hx_arena_alloc(&arena, SIZE_MAX / 2, 4));
    hx_arena_free(&arena);
}

static void a_long_message_is_cut_between_characters(void **state) {
    (void)state;
    hx_error error;
    hx_error_set(&error, HX_BAD_FILE, "x");
    for (int i = 0; i < 5000; i++) hx_error_append(&error, "\xC3\xA9");
    const char *end = error.message + strlen(error.message);
    assert_string_equal(end - 6, "\xC3\xA9....");
    hx_error_prefix(&error, "file");
    assert_memory_equal(error.message, "file: x", 7);
    assert_int_equal(error.code, HX_BAD_FILE);
}

static void options_of_other_releases_are_read_or_refused(void **state) {
    (void)state;
    struct {
        size_t size;
        int64_t old, new;
    } theirs = {2 * sizeof(size_t), 7, 9}, ours;
    assert_int_equal(hx_options_copy(&ours, sizeof ours, &theirs, NULL), HX_OK);
    assert_true(ours.old == 7 && ours.new == 0);
    theirs.size = sizeof theirs;
    assert_int_equal(hx_options_copy(&ours, 2 * sizeof(size_t), &theirs, NULL), HX_VERSION_SKEW);
    theirs.new = 0;
    assert_int_equal(hx_options_copy(&ours, 2 * sizeof(size_t), &theirs, NULL), HX_OK);
    theirs.size = 0;
    assert_int_equal(hx_options_copy(&ours, sizeof ours, &theirs, NULL), HX_BAD_ARGUMENT);
}

static void a_discarded_output_leaves_the_old_file_and_no_other(void **state) {
    (void)state;
    char folder[] = "output-XXXXXX", path[64];
    assert_non_null(mkdtemp(folder));
    (void)snprintf(path, sizeof path, "%s/result", folder);
    assert_int_equal(hx_write_file(path, "old", 3, NULL), HX_OK);
    hx_output_file file;
    assert_int_equal(hx_output_open(&file, path, NULL), HX_OK);
    hx_output_write(&file, "newer", 5);
    hx_output_discard(&file);

    hx_blob *blob;
    assert_int_equal(hx_blob_map_file(NULL, path, &blob, NULL), HX_OK);
    assert_int_equal(blob->size, 3);
    hx_blob_release(blob);
    assert_int_equal(hx_blob_map_file(NULL, folder, &blob, NULL), HX_IO_ERROR);
    assert_int_equal(unlink(path) | rmdir(folder), 0);

    hx_error error;
    assert_int_equal(hx_write_file("/dev/full", "x", 1, &error), HX_IO_ERROR);
    assert_non_null(strstr(error.message, "No space"));
}

static void a_pageable_blob_is_an_unnamed_file_in_tmpdir(void **state) {
    (void)state;
    char folder[] = "pageable-XXXXXX", line[4096];
    assert_non_null(mkdtemp(folder));
    setenv("TMPDIR", folder, 1);
    hx_blob *blob = hx_blob_create_pageable(NULL, HX_MEGABYTE);
    unsetenv("TMPDIR");
    memset(blob->data, 1, blob->size);

    bool is_mapped = false;
    FILE *mappings = fopen("/proc/self/maps", "r");
    while (mappings && fgets(line, sizeof line, mappings)) is_mapped |= strstr(line, folder) != NULL;
    if (mappings) assert_int_equal(fclose(mappings), 0);
    assert_true(is_mapped);
    assert_int_equal(rmdir(folder), 0);
    hx_blob_release(blob);
}

static void names_are_matched(void **state) {
    (void)state;
    assert_true(hx_glob_match("*.lora_?.*", "layer.0.lora_A.weight") && hx_glob_match("a**", "a"));
    assert_false(hx_glob_match("*.bias", "head.bias2") || hx_glob_match("a?", "a"));
    assert_int_equal(hx_edit_distance("kitten", "SITTING"), 3);
}

static void sqnr_counts_only_what_is_finite(void **state) {
    (void)state;
    const float expected[] = {10, INFINITY, NAN}, close[] = {11, INFINITY, NAN}, wrong[] = {10, 1e30f, NAN};
    hx_type type = {HX_F32, HX_SHAPE(3)};
    assert_true(fabs(test_sqnr_db(&type, expected, close) - 20) < 1e-9);
    assert_true(test_sqnr_db(&type, expected, expected) == HX_EXACT_DB);
    assert_true(test_sqnr_db(&type, expected, wrong) == -HX_EXACT_DB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hash_is_xxh64),
        cmocka_unit_test(every_half_survives_and_midpoints_round_to_even),
        cmocka_unit_test(tables_keep_what_they_are_given),
        cmocka_unit_test(a_long_message_is_cut_between_characters),
        cmocka_unit_test(options_of_other_releases_are_read_or_refused),
        cmocka_unit_test(a_discarded_output_leaves_the_old_file_and_no_other),
        cmocka_unit_test(a_pageable_blob_is_an_unnamed_file_in_tmpdir),
        cmocka_unit_test(names_are_matched),
        cmocka_unit_test(sqnr_counts_only_what_is_finite),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
