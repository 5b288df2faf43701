/* Reads protobuf messages in place, field by field. A reader remembers its first failure, and then finds no more
 * fields, so callers check once at the end. */
#ifndef HX_IMPORT_ONNX_FIELDS_H
#define HX_IMPORT_ONNX_FIELDS_H

#include "base/arena.h"
#include "base/error.h"

/* An encoded message or a string. `data` is NULL if the field that holds it is absent. */
typedef struct hx_message {
    const uint8_t *data;
    size_t size;
} hx_message;

enum { HX_FIELD_COST = 4 }; /* what passing one field counts against a reader's allowance */

typedef struct hx_proto_reader {
    hx_arena *arena;
    hx_status status;
    hx_error *error;
    /* Each field that is read and each byte that is allocated counts against this, because a function's body is read
     * again for every call. */
    uint64_t allowance;
} hx_proto_reader;

static inline bool hx_proto_ok(const hx_proto_reader *r) { return r->status == HX_OK; }
void hx_proto_fail(hx_proto_reader *r, hx_status code, const char *format, ...) HX_PRINTF(3);
/* Fails the reader for lack of memory unless `succeeded`. Returns hx_proto_ok. */
bool hx_proto_allocated(hx_proto_reader *r, bool succeeded);
/* Counts against the allowance. Returns hx_proto_ok. */
bool hx_proto_spend(hx_proto_reader *r, uint64_t amount);
/* Zeroed memory in the reader's arena, or NULL after a failure. */
void *hx_proto_alloc(hx_proto_reader *r, size_t count, size_t size);
#define HX_PROTO_PUSH(r, list, ...) \
    hx_proto_allocated(r, hx_proto_spend(r, sizeof *(list)->items) && HX_PUSH((r)->arena, list, __VA_ARGS__))

/* A position among the fields of one number. Start one with `hx_cursor field = {message, number};`. */
typedef struct hx_cursor {
    hx_message rest;
    uint32_t number;
    uint64_t bits;    /* the current field, if it is an integer or a float */
    hx_message bytes; /* the current field, if it is a message or a string */
    hx_message packed;
} hx_cursor;

/* Moves to the next field of that number. False if there is none. */
bool hx_next_field(hx_proto_reader *r, hx_cursor *field);
/* Moves to the next item of a repeated number, packed or not. `width` is 4 or 8 for a float, and 0 for an integer. */
bool hx_next_number(hx_proto_reader *r, hx_cursor *field, size_t width);
#define HX_EACH_FIELD(r, field, message, number) for (hx_cursor field = {message, number}; hx_next_field(r, &field);)
#define HX_EACH_NUMBER(r, field, message, number, width) \
    for (hx_cursor field = {message, number}; hx_next_number(r, &field, width);)

/* These read the last field of a number. An absent one gives 0, or no bytes. */
hx_message hx_field_bytes(hx_proto_reader *r, hx_message message, uint32_t number);
int64_t hx_field_int(hx_proto_reader *r, hx_message message, uint32_t number);
/* A copy of a string, in `arena`. Never NULL. */
const char *hx_proto_text(hx_proto_reader *r, hx_arena *arena, hx_message text);
static inline const char *hx_field_text(hx_proto_reader *r, hx_message message, uint32_t number) {
    return hx_proto_text(r, r->arena, hx_field_bytes(r, message, number));
}
/* The value under `key` in a repeated StringStringEntryProto. */
hx_message hx_field_entry(hx_proto_reader *r, hx_message message, uint32_t number, const char *key);

#endif
