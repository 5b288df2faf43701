/* The importer on damaged files and without memory, which is where the sanitizers matter. tests/python/test_import_*.py
 * check its results. Given .pt2 files on the command line, it damages their graphs instead. */
#include <json-c/json.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/text.h"
#include "import/archive/zip.h"
#include "import/import.h"
#include "import/symbols.h"
#include "support/support.h"

#define OLD_MODEL TEST_CASES "/torch_versions/torch_2.5/model.pt2"
#define NEW_MODEL TEST_CASES "/torch_versions/torch_2.13/model.pt2"

enum { ROUNDS = 150, LARGEST_ALLOCATION = 8 << 20 };

typedef struct heap {
    size_t allowed, live;
} heap;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    heap *h = user;
    if (h->allowed == 0 || bytes > LARGEST_ALLOCATION) return NULL;
    h->allowed--;
    h->live++;
    return aligned_alloc(alignment, hx_round_up(bytes, alignment));
}

static void release(void *user, void *memory) {
    ((heap *)user)->live--;
    free(memory);
}

/* Whatever happens, nothing leaks, a failure has a message, and a graph is sound. */
static hx_status try_import(const void *data, size_t size, size_t allocations) {
    heap h = {allocations};
    hx_host host = {sizeof host, &h, allocate, release};
    hx_ir ir = {.arena.host = &host, .fold = hx_reference_fold};
    hx_blob *file = hx_blob_create(NULL, size); /* of the exact size, for the sanitizer to guard */
    memcpy(file->data, data, size);
    hx_imported imported;
    hx_error error = {HX_OK};
    hx_status status = hx_import(&ir, file, "model.pt2", &(hx_import_options){0}, &imported, &error);
    if (status == HX_OK) assert_int_equal(hx_graph_verify(imported.method.graph, &error), HX_OK);
    if (status == HX_INTERNAL) fail_msg("%s", error.message);
    assert_int_equal(error.code, status);
    hx_imported_free(&imported);
    hx_ir_free(&ir);
    hx_blob_release(file);
    assert_int_equal(h.live, 0);
    return status;
}

static hx_blob *map(const char *path) {
    hx_blob *file = NULL;
    assert_int_equal(hx_blob_map_file(NULL, path, &file, NULL), HX_OK);
    return file;
}

static void put(hx_buffer *out, uint64_t number, size_t size) {
    for (size_t i = 0; i < size; i++) hx_buffer_append(out, &(uint8_t){i < 8 ? (uint8_t)(number >> 8 * i) : 0}, 1);
}

/* Imports the archive with one entry replaced. It has no checksums, so that damage reaches the readers behind them. */
static hx_status try_replacing(const hx_zip *zip, const hx_zip_entry *replaced, const void *data, size_t size) {
    hx_buffer out = {0}, directory = {0};
    for (const hx_zip_entry *entry = zip->entries; entry < zip->entries + zip->entry_count; entry++) {
        hx_span bytes = entry == replaced ? (hx_span){data, size} : entry->contents;
        put(&directory, 0x02014b50, 20);
        put(&directory, bytes.size, 4);
        put(&directory, bytes.size, 4);
        put(&directory, strlen(entry->name), 14);
        put(&directory, out.size, 4);
        hx_buffer_printf(&directory, "%s", entry->name);
        put(&out, 0x04034b50, 30);
        hx_buffer_append(&out, bytes.data, bytes.size);
    }
    size_t start = out.size;
    hx_buffer_append(&out, directory.data, directory.size);
    put(&out, 0x06054b50, 10);
    put(&out, zip->entry_count, 6);
    put(&out, start, 6);
    hx_status status = try_import(out.data, out.size, SIZE_MAX);
    hx_buffer_free(&out);
    hx_buffer_free(&directory);
    return status;
}

static size_t pick(test_context *t, size_t count) { return (size_t)test_random_int(t, 0, (int64_t)count - 1); }

static void damage_bytes(test_context *t, uint8_t *bytes, size_t size) {
    static const uint8_t extremes[] = {0, 1, 0x7f, 0x80, 0xff};
    for (size_t left = 1 + pick(t, 4); left > 0; left--)
        bytes[pick(t, size)] = pick(t, 2) ? (uint8_t)pick(t, 256) : extremes[pick(t, HX_COUNT(extremes))];
}

typedef HX_LIST(json_object *) json_list;

static void collect(test_context *t, json_object *json, json_list *by_type) {
    assert_true(HX_PUSH(&t->ir.arena, &by_type[json_object_get_type(json)], json));
    if (json_object_is_type(json, json_type_array))
        for (size_t i = 0; i < json_object_array_length(json); i++)
            collect(t, json_object_array_get_idx(json, i), by_type);
    if (!json_object_is_type(json, json_type_object)) return;
    json_object_iter member;
    json_object_object_foreachC(json, member) {
        if (strcmp(member.key, "metadata") != 0 && strcmp(member.key, "kind") != 0) collect(t, member.val, by_type);
    }
}

/* Keeps the JSON valid: changes a number, swaps a name, or shortens or lengthens a list. */
static void damage_json(test_context *t, json_object *root) {
    static const int64_t extremes[] = {0, 1, -1, 2, 3, -2, 5, 8, 9, 12, -9, 1 << 30, INT64_MAX, INT64_MIN, 1LL << 39};
    json_object *graph = json_object_object_get(json_object_object_get(root, "graph_module"), "graph");
    json_list all[json_type_string + 1] = {{0}};
    collect(t, graph && pick(t, 3) ? json_object_object_get(graph, "nodes") : root, all);
    static const json_type kinds[] = {json_type_int, json_type_int, json_type_string, json_type_array};
    json_type kind = kinds[pick(t, HX_COUNT(kinds))];
    if (all[kind].count == 0) return;
    json_object *victim = all[kind].items[pick(t, all[kind].count)], *other = all[kind].items[pick(t, all[kind].count)];
    if (kind == json_type_int) json_object_set_int64(victim, extremes[pick(t, HX_COUNT(extremes))]);
    if (kind == json_type_string && victim != other) json_object_set_string(victim, json_object_get_string(other));
    if (kind != json_type_array || json_object_array_length(victim) == 0) return;
    size_t index = pick(t, json_object_array_length(victim));
    if (pick(t, 2))
        json_object_array_del_idx(victim, index, 1);
    else
        json_object_array_add(victim, json_object_get(json_object_array_get_idx(victim, index)));
}

static hx_status try_damaged_entry(test_context *t, const hx_zip *zip, const hx_zip_entry *entry) {
    char *copy = hx_arena_text(&t->ir.arena, (const char *)entry->contents.data, entry->contents.size);
    if (!hx_glob_match("*.json", entry->name)) {
        /* A pickle in an archive of its own comes first in it, and its checksum is not read. */
        damage_bytes(t, (uint8_t *)copy, HX_MIN(entry->contents.size, 1024));
        return try_replacing(zip, entry, copy, entry->contents.size);
    }
    json_object *root = json_tokener_parse(copy);
    damage_json(t, root);
    const char *text = json_object_to_json_string_ext(root, JSON_C_TO_STRING_PLAIN);
    hx_status status = try_replacing(zip, entry, text, strlen(text));
    json_object_put(root);
    return status;
}

/* Returns how many of the damaged files were refused. */
static size_t damage_entries(const char *path, const char *pattern) {
    test_context t;
    test_begin(&t, hx_hash_text(pattern));
    hx_blob *file = map(path);
    hx_unpacked unpacked = {{0}};
    hx_zip zip;
    EXPECT_OK(&t, hx_zip_open(&unpacked, (hx_span){file->data, file->size, file}, &zip, &t.error));
    for (size_t i = 0; i < zip.entry_count; i++) EXPECT_OK(&t, hx_zip_read(&zip, &zip.entries[i], &t.error));
    assert_int_equal(try_replacing(&zip, NULL, NULL, 0), try_import(file->data, file->size, SIZE_MAX));
    size_t refused = 0;
    for (size_t i = 0; i < zip.entry_count; i++)
        for (int round = 0; round < ROUNDS && hx_glob_match(pattern, zip.entries[i].name); round++)
            refused += try_damaged_entry(&t, &zip, &zip.entries[i]) != HX_OK;
    hx_unpacked_free(&unpacked);
    hx_blob_release(file);
    test_end(&t);
    return refused;
}

static void damaged_graphs_and_indexes(void **state) {
    (void)state;
    assert_true(damage_entries(OLD_MODEL, "*.json") > ROUNDS / 4);
    assert_true(damage_entries(NEW_MODEL, "*.json") > ROUNDS / 4);
}

static void damaged_pickles(void **state) {
    (void)state;
    assert_true(damage_entries(OLD_MODEL, "*.pt") > ROUNDS / 4);
}

static void damaged_directory(void **state) {
    (void)state;
    test_context t;
    test_begin(&t, 1);
    hx_blob *file = map(NEW_MODEL);
    size_t refused = 0, directory_size = 1500;
    for (int round = 0; round < ROUNDS; round++) {
        uint8_t *copy = hx_arena_copy(&t.ir.arena, file->data, file->size, 1);
        damage_bytes(&t, copy + file->size - directory_size, directory_size);
        refused += try_import(copy, file->size, SIZE_MAX) != HX_OK;
    }
    assert_true(refused > ROUNDS / 4);
    hx_blob_release(file);
    test_end(&t);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    const char *const paths[] = {OLD_MODEL, NEW_MODEL};
    for (size_t i = 0; i < HX_COUNT(paths); i++) {
        hx_blob *file = map(paths[i]);
        size_t allowed = 0;
        for (hx_status status; (status = try_import(file->data, file->size, allowed)) != HX_OK; allowed++)
            assert_int_equal(status, HX_NO_MEMORY);
        assert_true(allowed > 0);
        hx_blob_release(file);
    }
}

static void sizes_and_guards_are_evaluated(void **state) {
    (void)state;
    static const struct {
        const char *text;
        double value;
    } known[] = {
        {"Add(Mul(Integer(-2), Symbol('s1', positive=True, integer=True)), Integer(3))", -11},
        {"FloorDiv(Add(Symbol('s1'), Integer(-8)), Integer(2))", -1},
        {"TruncToInt(Mul(Float('1.5', precision=53), ToFloat(Symbol('s1'))))", 10},
        {"Max(Integer(1), Symbol('s1'), Integer(3))", 7},
        {"2 + 3*s1**2 - 4 // 3 - 1", 147},
        {"-s1 % 4", 1},
        {"2 <= L['xs'][0].size()[1] <= 4", 0},
        {"not L['xs'][0].size()[1] % 2 == 0 and max(1, s1) != 1", 1},
        {"L['Named']['a.b'].size()[0] == math.trunc(s1 / 2)", 1},
    };
    static const char *const unknown[] = {"Symbol('u0')", "Mystery(Integer(1))",   "Add(Integer(1)", "s1 s1", "",
                                          "L['",          "L['xs'][0].stride()[1]"};
    hx_arena arena = {0};
    hx_symbols symbols = {.values.arena = &arena};
    assert_false(hx_size_match(&symbols, (hx_size){"Mul(Integer(2), Symbol('s1'))"}, 15));
    assert_true(hx_size_match(&symbols, (hx_size){"Add(Mul(Integer(2), Symbol('s1')), Integer(1))"}, 15));
    assert_false(hx_size_match(&symbols, (hx_size){"Symbol('s1')"}, 8));
    hx_symbol_bind(&symbols, "xs_0.1", 5);
    hx_symbol_bind(&symbols, "named_a_b.0", 3);
    for (size_t i = 0; i < HX_COUNT(known); i++)
        if (hx_evaluate(&symbols, known[i].text) != known[i].value) fail_msg("%s", known[i].text);
    for (size_t i = 0; i < HX_COUNT(unknown); i++) assert_true(isnan(hx_evaluate(&symbols, unknown[i])));
    hx_arena_free(&arena);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) damage_entries(argv[i], "models/*.json");
    if (argc > 1) return 0;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damaged_graphs_and_indexes),
        cmocka_unit_test(damaged_pickles),
        cmocka_unit_test(damaged_directory),
        cmocka_unit_test(each_allocation_may_fail),
        cmocka_unit_test(sizes_and_guards_are_evaluated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
