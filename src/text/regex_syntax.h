/* The regular expressions in a tokenizer.json are written for Oniguruma, whose syntax is close to PCRE2's. */
#ifndef HX_TEXT_REGEX_SYNTAX_H
#define HX_TEXT_REGEX_SYNTAX_H

#include "text/unicode.h"

/* Appends the expression that means the same to PCRE2, with the options UTF, UCP and MULTILINE. Syntax that the two
 * read differently is either rewritten or refused by name. `regex` is terminated. */
hx_status hx_translate_regex(hx_slice regex, hx_buffer *out, hx_error *error);

#endif
