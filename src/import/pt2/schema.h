/* Helpers for reading PyTorch's JSON. A member that is missing or has the wrong type fails the reader and reads as
 * empty, so callers need to check the status only once, at the end. */
#ifndef HX_IMPORT_PT2_SCHEMA_H
#define HX_IMPORT_PT2_SCHEMA_H

#include "formats/json_tree.h"
#include "import/pt2/float8.h"

#define HX_STRIDED_LAYOUT 7 /* the schema's number for torch.strided */

typedef struct hx_schema_reader {
    hx_arena *arena;
    hx_status status;
    hx_error *error;
} hx_schema_reader;

/* Parses JSON text into `arena`. On failure it fails the reader and returns NULL. */
const hx_json *hx_schema_parse(hx_schema_reader *reader, hx_arena *arena, const void *text, size_t size);
void hx_schema_malformed(hx_schema_reader *reader, const char *what);
/* Returns `memory`, and fails the reader if it is NULL. */
void *hx_schema_allocated(hx_schema_reader *reader, void *memory);

const hx_json *hx_schema_member(hx_schema_reader *reader, const hx_json *object, const char *key, hx_json_kind type);
/* Copies a JSON string into `arena`. Returns "" on failure. */
const char *hx_schema_keep(hx_schema_reader *reader, hx_arena *arena, const hx_json *text);
/* For a union such as {"as_int": 3}, returns the key of the member that is set, or "" if none is. */
const char *hx_schema_variant(const hx_json *object, const hx_json **out_contents);

/* Converts a dtype code; a complex dtype gives that of its parts. If hexcast does not support the dtype, returns false
 * and names it in *out_unsupported. */
bool hx_schema_dtype(const hx_json *code, hx_dtype *out, const char **out_unsupported);
hx_size hx_schema_size(hx_schema_reader *reader, const hx_json *size);
void hx_schema_tensor(hx_schema_reader *reader, const hx_json *meta, hx_declared *out);
hx_float8 hx_schema_float8(const hx_json *code);

#endif
