#ifndef HX_FUZZ_TEXT_H
#define HX_FUZZ_TEXT_H

#include "support/fuzz.h"
#include "text/unicode.h"

/* An input is a line of JSON, and then text. These give the two, which may be any bytes. */
hx_slice fuzz_json_part(const uint8_t *data, size_t size);
hx_slice fuzz_text_part(const uint8_t *data, size_t size);
/* Changes only one of the two. Most changes to the JSON end at the parser, so the text gets half of all changes. */
size_t fuzz_mutate_part(uint8_t *data, size_t size, size_t capacity, unsigned seed);

#endif
