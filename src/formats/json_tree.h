/* The JSON reader, which builds a read-only tree in an arena. It needs only libc, so hexcast-run can use it.
 *
 * The importer also reads a .pt2 with it, because json-c is slower and does not allocate through hx_host. On the 1.6 MB
 * of JSON in torchvision's swin_t, this reader takes 8 ms and 4 MB, and json-c takes 25 ms and 19 MB. */
#ifndef HX_FORMATS_JSON_TREE_H
#define HX_FORMATS_JSON_TREE_H

#include "base/buffer.h"
#include "base/hash.h"

typedef enum hx_json_kind {
    HX_JSON_NULL,
    HX_JSON_BOOL,
    HX_JSON_INT,
    HX_JSON_REAL,
    HX_JSON_TEXT,
    HX_JSON_ARRAY,
    HX_JSON_OBJECT
} hx_json_kind;

enum { HX_JSON_OFFSET_BITS = 29 }; /* enough for HX_MAX_JSON_BYTES */

typedef struct hx_json {
    hx_json_kind kind : 3;
    unsigned end_offset : HX_JSON_OFFSET_BITS; /* where a member or item ends in the text, for error messages */
    uint32_t count;                            /* of an array's items or an object's members */
    const char *key;                           /* set if this value is a member of an object */
    union {
        int64_t integer; /* also holds a bool; a number out of range saturates */
        double real;
        const char *text;
        const struct hx_json *items;
    };
    union {
        const hx_table *by_key; /* an index of the members; only large objects have one */
        const char *spelling;   /* a parsed number or bool, as it was written */
    };
} hx_json;

/* Like strtod, but the decimal point is '.' in every locale. Returns false unless the whole text is a number. */
bool hx_parse_real(const char *text, double *out);

/* Accepts what Python writes: Infinity and NaN are numbers, and a character that a C string cannot hold becomes '?'. */
hx_status hx_json_parse(hx_arena *arena, const void *text, size_t size, const hx_json **out_root, hx_error *error);
/* Refuses what only Python writes. A syntax error is HX_BAD_FILE. `out_offset`, if not NULL, gets where it stopped. */
hx_status hx_json_parse_strict(hx_arena *arena, const char *text, size_t size, const hx_json **out_root,
                               size_t *out_offset, hx_error *error);
/* Like hx_json_parse_strict, but a string may hold \u0000. It becomes HX_JSON_NUL, which is never part of UTF-8. */
#define HX_JSON_NUL "\xC0\x80"
hx_status hx_json_parse_with_nul(hx_arena *arena, const char *text, size_t size, const hx_json **out_root,
                                 hx_error *error);
/* Writes a tree as compact JSON, from which Python reads back the same values. */
void hx_json_print(hx_buffer *out, const hx_json *json);

/* The accessors accept NULL or a value of the wrong kind, and then return NULL, zero or "". A JSON null is returned as
 * NULL. */
static inline bool hx_json_is(const hx_json *json, hx_json_kind kind) { return json && json->kind == kind; }
const hx_json *hx_json_member(const hx_json *object, const char *key);
const hx_json *hx_json_item(const hx_json *array, size_t index);
size_t hx_json_length(const hx_json *array);
const char *hx_json_text(const hx_json *text);
/* Whether the object has this text under `key`. */
bool hx_json_member_is(const hx_json *object, const char *key, const char *text);
/* Also converts a bool. */
int64_t hx_json_int(const hx_json *number);
/* Also converts an integer, or a string such as "-Infinity". */
double hx_json_real(const hx_json *number);

#endif
