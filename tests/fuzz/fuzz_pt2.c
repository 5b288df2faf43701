/* A .pt2 file, which is imported, simplified and run. Changed bytes would seldom get past the zip's checksums and the
 * JSON's syntax, so the mutator mostly changes values in the JSON, and zips the result without checksums. */
#include <json-c/json.h>
#include <string.h>

#include "base/text.h"
#include "support/archive.h"
#include "support/running.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_run_model(data, size, "model", NULL);
    return 0;
}

/* A value, with the key that it or its array lies under. */
typedef struct site {
    json_object *value;
    const char *key;
} site;

typedef struct mutator {
    hx_arena *arena;
    uint64_t random;
    HX_LIST(site) sites;
} mutator;

static size_t pick(mutator *m, size_t count) { return fuzz_random(&m->random, count); }

static void collect(mutator *m, json_object *value, const char *key) {
    static const char unread[] = " kind requires_grad device layout is_hop_single_tensor_return ";
    if (!value || (strlen(key) > 3 && strstr(unread, key))) return;
    fuzz_require(HX_PUSH(m->arena, &m->sites, (site){value, key}), "the mutator is out of memory");
    for (size_t i = 0; json_object_is_type(value, json_type_array) && i < json_object_array_length(value); i++)
        collect(m, json_object_array_get_idx(value, i), key);
    if (!json_object_is_type(value, json_type_object)) return;
    json_object_iter member;
    json_object_object_foreachC(value, member) collect(m, member.val, member.key);
}

/* Mostly another of the same type under the same key, such as another node's op. */
static json_object *find_like(mutator *m, site like) {
    for (int tries = 0; tries < 200; tries++) {
        site other = m->sites.items[pick(m, m->sites.count)];
        if (other.value != like.value && json_object_get_type(other.value) == json_object_get_type(like.value) &&
            (tries > 190 || strcmp(other.key, like.key) == 0))
            return other.value;
    }
    return NULL;
}

static json_object *copy_of(json_object *value) {
    json_object *copy = NULL;
    if (value) json_object_deep_copy(value, &copy, NULL);
    return copy;
}

static int64_t changed_number(mutator *m, int64_t number) {
    static const int64_t extremes[] = {1 << 16,   1 << 20,   INT32_MAX, INT32_MIN,     1LL << 32,    1LL << 39,
                                       1LL << 62, INT64_MAX, INT64_MIN, INT64_MAX - 1, INT64_MIN + 1};
    switch (pick(m, 4)) {
    case 0: return extremes[pick(m, HX_COUNT(extremes))];
    case 1: return (int64_t)((uint64_t)number + pick(m, 5) - 2);
    case 2: return (int64_t)pick(m, 3) - 1;
    default: return (int64_t)pick(m, 24) - 10;
    }
}

/* At times its equals change too, as an axis's length must. */
static void change_number(mutator *m, json_object *root, site at) {
    int64_t old = json_object_get_int64(at.value), chosen = changed_number(m, old);
    json_object_set_int64(at.value, chosen);
    if (old < 2 || pick(m, 4)) return;
    m->sites.count = 0;
    collect(m, root, "");
    for (const site *other = m->sites.items; other < m->sites.items + m->sites.count; other++)
        if (json_object_is_type(other->value, json_type_int) && json_object_get_int64(other->value) == old &&
            strcmp(other->key, at.key) == 0)
            json_object_set_int64(other->value, chosen);
}

static void change_text(mutator *m, site at) {
    char text[512];
    json_object *other = pick(m, 4) ? find_like(m, at) : NULL;
    size_t length = HX_MIN((size_t)json_object_get_string_len(other ? other : at.value), sizeof text);
    memcpy(text, json_object_get_string(other ? other : at.value), length);
    if (!other) length = LLVMFuzzerMutate((uint8_t *)text, length, sizeof text);
    if (length) json_object_set_string_len(at.value, text, (int)length);
}

static void change_array(mutator *m, site at) {
    size_t length = json_object_array_length(at.value);
    json_object *other = pick(m, 2) ? find_like(m, at) : at.value;
    if (length && pick(m, 2))
        json_object_array_del_idx(at.value, pick(m, length), 1);
    else if (other && json_object_array_length(other))
        json_object_array_add(at.value,
                              copy_of(json_object_array_get_idx(other, pick(m, json_object_array_length(other)))));
}

/* Gives one member the value that it has in another object, such as another node's argument. */
static void change_object(mutator *m, site at) {
    json_object *other = find_like(m, at);
    if (!other || json_object_object_length(other) == 0) return;
    struct lh_entry *member = lh_table_head(json_object_get_object(other));
    for (size_t skip = pick(m, (size_t)json_object_object_length(other)); skip > 0; skip--)
        member = lh_entry_next(member);
    json_object_object_add(at.value, lh_entry_k(member), copy_of(lh_entry_v(member)));
}

static bool is_number(json_object *value) {
    return json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double) ||
           json_object_is_type(value, json_type_boolean);
}

static void change_value(mutator *m, json_object *root, bool wants_number) {
    static const double reals[] = {0, -1, 0.5, 1e-30, 1e9, 1e19, -1e19, 1e300, -1e300};
    json_object *graph = json_object_object_get(json_object_object_get(root, "graph_module"), "graph");
    json_object *part = json_object_object_get(graph, pick(m, 4) ? "nodes" : "tensor_values");
    m->sites.count = 0;
    collect(m, part && pick(m, 8) ? part : root, "");
    site at = m->sites.items[pick(m, m->sites.count)];
    for (int tries = 0; wants_number && tries < 100 && !is_number(at.value); tries++)
        at = m->sites.items[pick(m, m->sites.count)];
    switch (json_object_get_type(at.value)) {
    case json_type_int: change_number(m, root, at); break;
    case json_type_double: json_object_set_double(at.value, reals[pick(m, HX_COUNT(reals))]); break;
    case json_type_boolean: json_object_set_boolean(at.value, !json_object_get_boolean(at.value)); break;
    case json_type_string: change_text(m, at); break;
    case json_type_array: change_array(m, at); break;
    default: change_object(m, at);
    }
}

static void change_entry(mutator *m, hx_zip_entry *entry) {
    char *text = hx_arena_text(m->arena, (const char *)entry->contents.data, entry->contents.size);
    json_object *root = hx_glob_match("*.json", entry->name) ? json_tokener_parse(text) : NULL;
    if (root) {
        /* The importer goes on past a node that it refuses, so one run can try many numbers. A bad name stops it. */
        bool wants_numbers = pick(m, 3);
        for (size_t left = 1 + pick(m, wants_numbers ? 8 : 3); left > 0; left--) change_value(m, root, wants_numbers);
        const char *changed = json_object_to_json_string_length(root, JSON_C_TO_STRING_PLAIN, &entry->contents.size);
        text = hx_arena_text(m->arena, changed, entry->contents.size);
        json_object_put(root);
    } else {
        entry->contents.size = LLVMFuzzerMutate((uint8_t *)text, entry->contents.size, entry->contents.size + 1);
    }
    entry->contents.data = (const uint8_t *)text;
}

/* Empty if the input is no zip. */
static hx_buffer change_archive(mutator *m, hx_unpacked *owner, hx_span bytes) {
    hx_zip zip;
    if (hx_zip_open(owner, bytes, &zip, NULL) != HX_OK || zip.entry_count == 0) return (hx_buffer){0};
    hx_zip_entry *chosen = &zip.entries[pick(m, zip.entry_count)];
    bool wants_graph = pick(m, 8);
    for (hx_zip_entry *entry = zip.entries; entry < zip.entries + zip.entry_count; entry++) {
        if (hx_zip_read(&zip, entry, NULL) != HX_OK) return (hx_buffer){0};
        if (wants_graph && (hx_glob_match("models/*", entry->name) || hx_glob_match("*_program.json", entry->name)))
            chosen = entry;
    }
    change_entry(m, chosen);
    return fuzz_zip(zip.entries, zip.entry_count);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    hx_unpacked owner = {{0}};
    mutator m = {&owner.arena, (uint64_t)seed << 32};
    hx_buffer changed = pick(&m, 20) ? change_archive(&m, &owner, (hx_span){data, size}) : (hx_buffer){0};
    hx_unpacked_free(&owner);
    return fuzz_replace(data, size, capacity, &changed);
}
