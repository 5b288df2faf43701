#include "import/archive/schema.h"

#include <limits.h>
#include <string.h>

enum { MAX_DEPTH = 256 };

void hx_schema_malformed(hx_schema_reader *reader, const char *what) {
    if (reader->status == HX_OK)
        reader->status =
            hx_fail(reader->error, HX_BAD_FILE, "the exported graph is corrupt: '%s' is missing or malformed", what);
}

void *hx_schema_allocated(hx_schema_reader *reader, void *memory) {
    if (!memory && reader->status == HX_OK) reader->status = hx_fail_memory(reader->error);
    return memory;
}

json_object *hx_schema_parse(hx_schema_reader *reader, const void *text, size_t size) {
    json_tokener *tokener = hx_schema_allocated(reader, json_tokener_new_ex(MAX_DEPTH));
    if (!tokener) return NULL;
    json_object *root = size <= INT_MAX ? json_tokener_parse_ex(tokener, text, (int)size) : NULL;
    if (!root && reader->status == HX_OK)
        reader->status = hx_fail(reader->error, HX_BAD_FILE, "the archive is corrupt: its JSON breaks off at byte %zu",
                                 json_tokener_get_parse_end(tokener));
    json_tokener_free(tokener);
    return root;
}

json_object *hx_schema_optional(json_object *object, const char *key) { return json_object_object_get(object, key); }

json_object *hx_schema_member(hx_schema_reader *reader, json_object *object, const char *key, json_type type) {
    json_object *member = hx_schema_optional(object, key);
    if (json_object_is_type(member, type)) return member;
    hx_schema_malformed(reader, key);
    return NULL;
}

size_t hx_schema_length(json_object *array) {
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

const char *hx_schema_text(json_object *text) {
    return json_object_is_type(text, json_type_string) ? json_object_get_string(text) : "";
}

const char *hx_schema_keep(hx_schema_reader *reader, hx_arena *arena, json_object *text) {
    const char *original = hx_schema_text(text);
    const char *copy = hx_schema_allocated(reader, hx_arena_text(arena, original, strlen(original)));
    return copy ? copy : "";
}

const char *hx_schema_variant(json_object *object, json_object **out_contents) {
    *out_contents = NULL;
    if (!json_object_is_type(object, json_type_object)) return "";
    json_object_iter member;
    json_object_object_foreachC(object, member) {
        *out_contents = member.val;
        if (member.val) return member.key;
    }
    return "";
}

bool hx_schema_dtype(json_object *code, hx_dtype *out, const char **out_unsupported) {
    static const int codes[HX_DTYPE_COUNT] = {[HX_U8] = 1,    [HX_I8] = 2,    [HX_I16] = 3, [HX_I32] = 4,
                                              [HX_I64] = 5,   [HX_F16] = 6,   [HX_F32] = 7, [HX_F64] = 8,
                                              [HX_BOOL] = 12, [HX_BF16] = 13, [HX_U16] = 28};
    int number = json_object_get_int(code);
    for (int dtype = 0; dtype < HX_DTYPE_COUNT; dtype++) {
        if (codes[dtype] != number) continue;
        *out = (hx_dtype)dtype;
        return true;
    }
    if (number >= 9 && number <= 11)
        *out_unsupported = "complex";
    else if (number >= 29 && number <= 33)
        *out_unsupported = "float8";
    else
        *out_unsupported = number == 34 ? "uint32" : number == 35 ? "uint64" : "unknown";
    return false;
}

hx_size hx_schema_size(hx_schema_reader *reader, json_object *size) {
    json_object *symbolic = hx_schema_optional(size, "as_expr");
    if (!symbolic)
        return (hx_size){NULL, json_object_get_int64(hx_schema_member(reader, size, "as_int", json_type_int))};
    json_object *hint = hx_schema_optional(hx_schema_optional(symbolic, "hint"), "as_int");
    return (hx_size){hx_schema_keep(reader, reader->arena, hx_schema_optional(symbolic, "expr_str")),
                     hint ? json_object_get_int64(hint) : -1};
}

void hx_schema_tensor(hx_schema_reader *reader, json_object *meta, hx_declared *out) {
    json_object *sizes = hx_schema_member(reader, meta, "sizes", json_type_array);
    json_object *strides = hx_schema_member(reader, meta, "strides", json_type_array);
    size_t rank = hx_schema_length(sizes);
    out->is_tensor = true;
    out->on_cpu = strcmp(hx_schema_text(hx_schema_optional(hx_schema_optional(meta, "device"), "type")), "cpu") == 0;
    hx_schema_dtype(hx_schema_member(reader, meta, "dtype", json_type_int), &out->dtype, &out->unsupported);
    if (json_object_get_int(hx_schema_optional(meta, "layout")) != HX_STRIDED_LAYOUT) out->unsupported = "sparse";
    if (rank > HX_MAX_RANK) out->unsupported = "rank 9 or higher";
    if (out->unsupported) return;

    if (hx_schema_length(strides) != rank) hx_schema_malformed(reader, "strides");
    out->sizes = hx_schema_allocated(reader, HX_NEW(reader->arena, hx_size, 2 * rank));
    if (reader->status != HX_OK) return;
    out->rank = (int)rank;
    out->strides = out->sizes + rank;
    for (size_t axis = 0; axis < rank; axis++) {
        out->sizes[axis] = hx_schema_size(reader, json_object_array_get_idx(sizes, axis));
        out->strides[axis] = hx_schema_size(reader, json_object_array_get_idx(strides, axis));
    }
    out->offset = hx_schema_size(reader, hx_schema_optional(meta, "storage_offset"));
}
