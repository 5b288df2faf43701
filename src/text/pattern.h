/* What a tokenizer searches text for: a string, a regular expression, or any one character of a class. */
#ifndef HX_TEXT_PATTERN_H
#define HX_TEXT_PATTERN_H

#include "text/edit.h"
#include "text/spec.h"

/* One member is set. An empty string matches nowhere. */
typedef struct hx_pattern {
    hx_slice string;
    const void *regex;
    hx_char_class *char_class;
} hx_pattern;

/* `source` is in Oniguruma's syntax, and terminated. */
hx_status hx_compile_regex(hx_spec_store *store, hx_slice source, hx_pattern *out, hx_error *error);
/* Reads a step's member "pattern". */
hx_status hx_read_pattern(hx_spec_store *store, const hx_json *step, hx_pattern *out, hx_error *error);
void hx_free_regexes(hx_spec_store *store);

/* One thread's working memory for regular expressions. Start one with `hx_matcher matcher = {host};`. */
typedef struct hx_matcher {
    const hx_host *host;
    void *match_data, *match_context;
} hx_matcher;

void hx_matcher_free(hx_matcher *matcher);

/* Goes through the matches in a text. Start one with `hx_search search = {matcher, pattern, text};`. */
typedef struct hx_search {
    hx_matcher *matcher;
    const hx_pattern *pattern;
    hx_slice text;
    bool is_found;
    size_t from, to; /* the match, if one is found */
} hx_search;

hx_status hx_search_next(hx_search *search, hx_error *error);

/* Replaces every match in the edit's text. */
hx_status hx_replace_matches(hx_matcher *matcher, const hx_pattern *pattern, hx_slice replacement, hx_edit *edit,
                             hx_error *error);

#endif
