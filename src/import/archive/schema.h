/* Reading PyTorch's JSON. A member that is missing or of the wrong type fails the reader, and then reads as empty, so
 * that callers check once. */
#ifndef HX_IMPORT_ARCHIVE_SCHEMA_H
#define HX_IMPORT_ARCHIVE_SCHEMA_H

#include <json-c/json.h>

#include "import/archive/exported.h"

#define HX_STRIDED_LAYOUT 7 /* its code in the schema */

typedef struct hx_schema_reader {
    hx_arena *arena;
    hx_status status;
    hx_error *error;
} hx_schema_reader;

/* The caller puts the result, which is NULL on failure. */
json_object *hx_schema_parse(hx_schema_reader *reader, const void *text, size_t size);
void hx_schema_malformed(hx_schema_reader *reader, const char *what);
/* Passes an allocation on, failing the reader if it is NULL. */
void *hx_schema_allocated(hx_schema_reader *reader, void *memory);

/* NULL if missing or null, which is no failure. */
json_object *hx_schema_optional(json_object *object, const char *key);
json_object *hx_schema_member(hx_schema_reader *reader, json_object *object, const char *key, json_type type);
/* Zero for anything but an array. */
size_t hx_schema_length(json_object *array);
/* Owned by the JSON; "" for anything but a string. */
const char *hx_schema_text(json_object *text);
/* A copy in `arena`, or "" on failure. */
const char *hx_schema_keep(hx_schema_reader *reader, hx_arena *arena, json_object *text);
/* The one member that is set in a union such as {"as_int": 3}. Returns its key, or "". */
const char *hx_schema_variant(json_object *object, json_object **out_contents);

/* False, with the kind of tensor in *out_unsupported, if hexcast has no such dtype. */
bool hx_schema_dtype(json_object *code, hx_dtype *out, const char **out_unsupported);
hx_size hx_schema_size(hx_schema_reader *reader, json_object *size);
void hx_schema_tensor(hx_schema_reader *reader, json_object *meta, hx_declared *out);

#endif
