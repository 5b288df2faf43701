/* Reading PyTorch's JSON. A member that is missing or of the wrong type fails the reader, and then reads as empty, so
 * that callers check once. */
#ifndef HX_IMPORT_PT2_SCHEMA_H
#define HX_IMPORT_PT2_SCHEMA_H

#include "formats/json_tree.h"
#include "import/core/exported.h"

#define HX_STRIDED_LAYOUT 7 /* its code in the schema */

typedef struct hx_schema_reader {
    hx_arena *arena;
    hx_status status;
    hx_error *error;
} hx_schema_reader;

/* NULL on failure. */
const hx_json *hx_schema_parse(hx_schema_reader *reader, hx_arena *arena, const void *text, size_t size);
void hx_schema_malformed(hx_schema_reader *reader, const char *what);
/* Passes an allocation on, failing the reader if it is NULL. */
void *hx_schema_allocated(hx_schema_reader *reader, void *memory);

const hx_json *hx_schema_member(hx_schema_reader *reader, const hx_json *object, const char *key, hx_json_kind type);
/* A copy in `arena`, or "" on failure. */
const char *hx_schema_keep(hx_schema_reader *reader, hx_arena *arena, const hx_json *text);
/* The one member that is set in a union such as {"as_int": 3}. Returns its key, or "". */
const char *hx_schema_variant(const hx_json *object, const hx_json **out_contents);

/* False, with the kind of tensor in *out_unsupported, if hexcast has no such dtype. A complex one gives that of its
 * parts. */
bool hx_schema_dtype(const hx_json *code, hx_dtype *out, const char **out_unsupported);
hx_size hx_schema_size(hx_schema_reader *reader, const hx_json *size);
void hx_schema_tensor(hx_schema_reader *reader, const hx_json *meta, hx_declared *out);

#endif
