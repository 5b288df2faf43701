#include "import/pt2/schema.h"

#include <string.h>

void hx_schema_malformed(hx_schema_reader *reader, const char *what) {
    if (reader->status == HX_OK)
        reader->status =
            hx_fail(reader->error, HX_BAD_FILE, "the exported graph is corrupt: '%s' is missing or malformed", what);
}

void *hx_schema_allocated(hx_schema_reader *reader, void *memory) {
    if (!memory && reader->status == HX_OK) reader->status = hx_fail_memory(reader->error);
    return memory;
}

const hx_json *hx_schema_parse(hx_schema_reader *reader, hx_arena *arena, const void *text, size_t size) {
    const hx_json *root = NULL;
    if (reader->status == HX_OK) reader->status = hx_json_parse(arena, text, size, &root, reader->error);
    return root;
}

const hx_json *hx_schema_member(hx_schema_reader *reader, const hx_json *object, const char *key, hx_json_kind type) {
    const hx_json *member = hx_json_member(object, key);
    if (hx_json_is(member, type)) return member;
    hx_schema_malformed(reader, key);
    return NULL;
}

const char *hx_schema_keep(hx_schema_reader *reader, hx_arena *arena, const hx_json *text) {
    const char *original = hx_json_text(text);
    const char *copy = hx_schema_allocated(reader, hx_arena_text(arena, original, strlen(original)));
    return copy ? copy : "";
}

const char *hx_schema_variant(const hx_json *object, const hx_json **out_contents) {
    *out_contents = NULL;
    if (!hx_json_is(object, HX_JSON_OBJECT)) return "";
    for (const hx_json *member = object->items; member && member < object->items + object->count; member++) {
        if (member->kind == HX_JSON_NULL) continue;
        *out_contents = member;
        return member->key;
    }
    return "";
}

/* Codes 9 to 11 are the complex dtypes. Subtracting 3 gives the code of their parts' dtype. */
static bool is_complex_code(const hx_json *code) { return hx_json_int(code) >= 9 && hx_json_int(code) <= 11; }

bool hx_schema_dtype(const hx_json *code, hx_dtype *out, const char **out_unsupported) {
    static const int codes[HX_DTYPE_COUNT] = {[HX_U8] = 1,    [HX_I8] = 2,    [HX_I16] = 3, [HX_I32] = 4,
                                              [HX_I64] = 5,   [HX_F16] = 6,   [HX_F32] = 7, [HX_F64] = 8,
                                              [HX_BOOL] = 12, [HX_BF16] = 13, [HX_U16] = 28};
    int64_t number = hx_json_int(code) - (is_complex_code(code) ? 3 : 0);
    for (int dtype = 0; dtype < HX_DTYPE_COUNT; dtype++) {
        if (codes[dtype] != number) continue;
        *out = (hx_dtype)dtype;
        return true;
    }
    if (number >= 29 && number <= 33)
        *out_unsupported = "float8";
    else
        *out_unsupported = number == 34 ? "uint32" : number == 35 ? "uint64" : "unknown";
    return false;
}

hx_float8 hx_schema_float8(const hx_json *code) {
    return hx_json_int(code) == 29 ? HX_FLOAT8_E4M3 : hx_json_int(code) == 30 ? HX_FLOAT8_E5M2 : HX_NOT_FLOAT8;
}

hx_size hx_schema_size(hx_schema_reader *reader, const hx_json *size) {
    const hx_json *symbolic = hx_json_member(size, "as_expr");
    if (!symbolic) return (hx_size){NULL, hx_json_int(hx_schema_member(reader, size, "as_int", HX_JSON_INT))};
    const hx_json *hint = hx_json_member(hx_json_member(symbolic, "hint"), "as_int");
    return (hx_size){hx_schema_keep(reader, reader->arena, hx_json_member(symbolic, "expr_str")),
                     hint ? hx_json_int(hint) : -1};
}

static void double_size(hx_schema_reader *reader, hx_size *size) {
    if (size->number > 0) size->number = size->number <= INT64_MAX / 2 ? size->number * 2 : INT64_MAX;
    if (size->expression)
        size->expression = hx_schema_allocated(reader, hx_arena_printf(reader->arena, "2*(%s)", size->expression));
}

static void view_as_real(hx_schema_reader *reader, hx_declared *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++) double_size(reader, &tensor->strides[axis]);
    double_size(reader, &tensor->offset);
    tensor->sizes[tensor->rank] = (hx_size){NULL, 2};
    tensor->strides[tensor->rank++] = (hx_size){NULL, 1};
}

void hx_schema_tensor(hx_schema_reader *reader, const hx_json *meta, hx_declared *out) {
    const hx_json *sizes = hx_schema_member(reader, meta, "sizes", HX_JSON_ARRAY);
    const hx_json *strides = hx_schema_member(reader, meta, "strides", HX_JSON_ARRAY);
    size_t rank = hx_json_length(sizes);
    out->is_tensor = true;
    out->on_cpu = strcmp(hx_json_text(hx_json_member(hx_json_member(meta, "device"), "type")), "cpu") == 0;
    hx_schema_dtype(hx_schema_member(reader, meta, "dtype", HX_JSON_INT), &out->dtype, &out->unsupported);
    /* A float8 tensor stays unsupported, but is described in case it is a weight: see float8.h. */
    const char *float8 = hx_schema_float8(hx_json_member(meta, "dtype")) ? out->unsupported : NULL;
    if (float8) out->dtype = HX_F16;
    if (hx_json_int(hx_json_member(meta, "layout")) != HX_STRIDED_LAYOUT) out->unsupported = "sparse";
    if (rank > HX_MAX_RANK) out->unsupported = "rank 9 or higher";
    out->is_complex = is_complex_code(hx_json_member(meta, "dtype"));
    if (out->is_complex && rank == HX_MAX_RANK) out->unsupported = "complex rank 8";
    if (out->unsupported != float8) return;

    if (hx_json_length(strides) != rank) hx_schema_malformed(reader, "strides");
    out->sizes = hx_schema_allocated(reader, HX_NEW(reader->arena, hx_size, 2 * (rank + out->is_complex)));
    if (reader->status != HX_OK) return;
    out->rank = (int)rank;
    out->strides = out->sizes + rank + out->is_complex;
    for (size_t axis = 0; axis < rank; axis++) {
        out->sizes[axis] = hx_schema_size(reader, hx_json_item(sizes, axis));
        out->strides[axis] = hx_schema_size(reader, hx_json_item(strides, axis));
    }
    out->offset = hx_schema_size(reader, hx_json_member(meta, "storage_offset"));
    if (out->is_complex) view_as_real(reader, out);
}
