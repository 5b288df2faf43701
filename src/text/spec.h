/* What the readers of tokenizer.json's sections share. */
#ifndef HX_TEXT_SPEC_H
#define HX_TEXT_SPEC_H

#include "formats/json_tree.h"
#include "text/unicode.h"

/* The most steps in a normalizer, a pre-tokenizer or a decoder. Real models have a few. */
enum { HX_MAX_TEXT_STEPS = 32 };

/* Holds what is read from a file, for as long as the tokenizer or chat template lives. */
typedef struct hx_spec_store {
    hx_arena arena;
    HX_LIST(void *) regexes; /* compiled by PCRE2, which must free them */
} hx_spec_store;

/* Parses JSON in UTF-8, with or without a byte order mark. Read its strings with the next two functions. */
hx_status hx_parse_spec(hx_arena *arena, const void *json, size_t bytes, const hx_json **out_root, hx_error *error);
/* Appends a string or a key, which may hold NUL. */
void hx_append_spec_text(hx_buffer *buffer, const char *text);
/* Copies a member that is a string. A missing member gives empty text. */
hx_status hx_read_spec_text(hx_spec_store *store, const hx_json *object, const char *key, hx_slice *out,
                            hx_error *error);
/* The same, for a member that must be one character. */
hx_status hx_read_spec_char(hx_spec_store *store, const hx_json *object, const char *key, hx_slice *out,
                            hx_error *error);

/* Fails if a step, the model or an added token has a flag that hx_spec_flag cannot read, such as the string "true". */
hx_status hx_check_spec_flags(const hx_json *object, hx_error *error);
bool hx_spec_flag(const hx_json *object, const char *key, bool if_missing);
static inline bool hx_spec_is(const hx_json *object, const char *type) {
    return hx_json_member_is(object, "type", type);
}

/* Calls `read_step` on a section, or on each step if it is a Sequence, whose list is the member `key`. */
typedef hx_status hx_step_reader(void *user, const hx_json *step, hx_error *error);
hx_status hx_read_spec_steps(const hx_json *section, const char *key, hx_step_reader *read_step, void *user,
                             hx_error *error);

/* Fails, naming the step's type. `section` is a word such as "normalizer". */
hx_status hx_refuse_step(const char *section, const hx_json *step, hx_error *error);
/* Fails if a section that has `count` steps has no room for another. */
hx_status hx_check_step_count(const char *section, size_t count, hx_error *error);

#endif
