/* The readers of users' files, on damaged input and without memory. tests/python/test_data.py checks their values. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/dataset.h"
#include "formats/decoders/picture.h"
#include "formats/json.h"
#include "formats/json_tree.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "formats/tensor_file.h"
#include "support/support.h"

enum { MUTATIONS = 20000 };

typedef hx_status parser(hx_tensor_file *file, const uint8_t *data, size_t size, hx_error *error);

static hx_status parse_npy(hx_tensor_file *file, const uint8_t *data, size_t size, hx_error *error) {
    return hx_npy_parse(file, "", data, size, error);
}

/* On the heap and of the exact size, so that ASan sees any overrun. */
static uint8_t *damaged_copy(test_context *t, const void *original, size_t *size) {
    static const char telling[] = "0123456789-\"'\\u{}[](),: \0\xFF";
    if (test_random_int(t, 0, 7) == 0) *size = (size_t)test_random_int(t, 1, (int64_t)*size);
    uint8_t *copy = hx_alloc(NULL, *size, 1);
    assert_non_null(copy);
    memcpy(copy, original, *size);
    for (int64_t edits = test_random_int(t, 1, 3); edits > 0; edits--)
        copy[test_random_int(t, 0, (int64_t)*size - 1)] = (uint8_t)telling[test_random_int(t, 0, sizeof telling - 2)];
    return copy;
}

static void expect_damage_is_survived(parser *parse, const hx_buffer *original) {
    test_context t;
    test_begin(&t, 1);
    size_t accepted = 0;
    for (int round = 0; round < MUTATIONS; round++) {
        size_t size = original->size;
        uint8_t *data = damaged_copy(&t, original->data, &size);
        hx_tensor_file file = {0};
        hx_status status = parse(&file, data, size, &t.error);
        assert_true(status == HX_OK || status == HX_BAD_FILE);
        accepted += status == HX_OK;
        for (size_t i = 0; status == HX_OK && i < file.tensors.count; i++) {
            const hx_stored_tensor *tensor = &file.tensors.items[i];
            if (tensor->unreadable) continue;
            double values[256];
            size_t count = (size_t)hx_shape_count(&tensor->type.shape);
            assert_in_range(count, 0, HX_COUNT(values));
            EXPECT_OK(&t, hx_stored_read(tensor, 0, count, HX_F64, values, &t.error));
        }
        hx_tensor_file_close(&file);
        hx_free(NULL, data);
    }
    assert_in_range(accepted, 1, MUTATIONS - 1);
    test_end(&t);
}

static void damaged_safetensors_stay_in_bounds(void **state) {
    (void)state;
    const char *header = "{\"__metadata__\":{\"a\":\"\\ud83d\\ude00\"},"
                         "\"x\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[0,24]},"
                         "\"y\\u00e9\":{\"dtype\":\"U64\",\"shape\":[],\"data_offsets\":[24,32]}}";
    uint64_t header_size = strlen(header);
    hx_buffer file = {0};
    hx_buffer_append(&file, &header_size, sizeof header_size);
    hx_buffer_printf(&file, "%s%32s", header, "");
    expect_damage_is_survived(hx_safetensors_parse, &file);
    hx_buffer_free(&file);
}

static void damaged_npy_stays_in_bounds(void **state) {
    (void)state;
    const char *header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3, 4), }\n";
    hx_buffer file = {0};
    hx_buffer_append(&file, (uint8_t[]){0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, (uint8_t)strlen(header), 0}, 10);
    hx_buffer_printf(&file, "%s%48s", header, "");
    expect_damage_is_survived(parse_npy, &file);
    hx_buffer_free(&file);
}

static void damaged_exif_stays_in_bounds(void **state) {
    (void)state;
    static const char jpeg[] = "\xFF\xD8\xFF\xE0\0\4ab\xFF\xE1\0\x22"
                               "Exif\0\0MM\0*\0\0\0\x08\0\1\x01\x12\0\3\0\0\0\1\0\6\0\0";
    static const uint8_t pixels[] = {1, 2, 3, 4, 5, 6};
    const hx_picture stored = {pixels, .width = 3, .height = 2, .column_stride = 1, .row_stride = 3, .channels = 1};
    hx_picture upright = hx_picture_upright(stored, (const uint8_t *)jpeg, sizeof jpeg);
    assert_int_equal(upright.width, 2);
    assert_int_equal(*hx_picture_pixel(&upright, 0, 0), 4);

    test_context t;
    test_begin(&t, 2);
    for (int round = 0; round < MUTATIONS; round++) {
        size_t size = sizeof jpeg;
        uint8_t *data = damaged_copy(&t, jpeg, &size);
        upright = hx_picture_upright(stored, data, size);
        int corners =
            *hx_picture_pixel(&upright, 0, 0) + *hx_picture_pixel(&upright, upright.height - 1, upright.width - 1);
        assert_int_equal(corners, 7);
        hx_free(NULL, data);
    }
    test_end(&t);
}

static const char *read_string(hx_arena *arena, const char *json) {
    const hx_json *text;
    hx_status status = hx_json_parse_strict(arena, json, strlen(json), &text, NULL, NULL);
    return status == HX_OK ? hx_json_text(text) : NULL;
}

static void json_strings_survive_a_round_trip(void **state) {
    (void)state;
    hx_arena arena = {0};
    hx_buffer json = {0};
    hx_json_write_string(&json, "a\"b\\c\n\t\x01 é€😀 \xE9 \xED\xA0\x80");
    assert_string_equal(read_string(&arena, json.data), "a\"b\\c\n\t\x01 é€😀 \uFFFD \uFFFD\uFFFD\uFFFD");
    assert_string_equal(read_string(&arena, "\"\\u00e9\\ud83d\\ude00\\/\""), "é😀/");
    const char *const malformed[] = {"\"open", "\"\\", "\"\\x\"", "\"\\u0000\"", "\"\\ud83d\"", "\"\\u12\"", "\"\n\""};
    for (size_t i = 0; i < HX_COUNT(malformed); i++) assert_null(read_string(&arena, malformed[i]));
    hx_buffer_free(&json);
    hx_arena_free(&arena);
}

static void *allocate_from_budget(void *budget, size_t bytes, size_t alignment) {
    return (*(int *)budget)-- == 0 ? NULL : aligned_alloc(alignment, hx_round_up(bytes + 1, alignment));
}

static void release(void *budget, void *memory) {
    (void)budget;
    free(memory);
}

/* Writes five rows, and reads the last call of a model that takes two. */
static hx_status write_and_read(const hx_host *host, const char *path, float *last_call, hx_error *error) {
    static const int16_t rows[] = {1, 2, 3, 4, 5};
    hx_saved_tensor saved = {"x", {HX_I16, HX_SHAPE(5)}};
    hx_output_file file;
    HX_TRY(hx_safetensors_begin(host, &file, path, &saved, 1, error));
    hx_safetensors_append(&file, &saved, rows, sizeof rows);
    HX_TRY(hx_output_commit(&file, error));

    hx_tensor_info input = hx_type_info(&(hx_type){HX_F32, HX_SHAPE(2)}, "x");
    hx_batch batch = {HX_BATCH_INDEPENDENT, 2, &(hx_batch_axis){0, 1}, .reason = ""};
    hx_dataset_options options = {host, &hx_plain_formats, (const hx_tensor_info *[]){&input}, 1, &batch};
    hx_dataset *dataset;
    HX_TRY(hx_dataset_open(path, &options, &dataset, error));
    hx_samples samples = hx_dataset_samples(dataset);
    hx_status status = samples.read(samples.user, samples.count - 1, (void *[]){last_call}, NULL, error);
    hx_dataset_close(dataset);
    return status;
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    char path[] = "/tmp/hexcast-tensorio-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    float last_call[2] = {0};
    hx_status status = HX_NO_MEMORY;
    int attempts = 0;
    while (status == HX_NO_MEMORY) {
        int budget = attempts++;
        hx_host host = {sizeof host, &budget, allocate_from_budget, release};
        status = write_and_read(&host, path, last_call, NULL);
    }
    assert_int_equal(remove(path), 0);
    assert_int_equal(status, HX_OK);
    assert_true(attempts > 3 && last_call[0] == 5 && last_call[1] == 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damaged_safetensors_stay_in_bounds), cmocka_unit_test(damaged_npy_stays_in_bounds),
        cmocka_unit_test(damaged_exif_stays_in_bounds),       cmocka_unit_test(json_strings_survive_a_round_trip),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
