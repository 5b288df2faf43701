/* Matching names that people type. */
#ifndef HX_BASE_TEXT_H
#define HX_BASE_TEXT_H

#include "hexcast/base.h"

/* The number of edits between two names, ignoring case, for "did you mean". Compares the first 64 characters. */
int hx_edit_distance(const char *a, const char *b);
/* `*` matches any run of characters and `?` any one. Nothing else is special. */
bool hx_glob_match(const char *pattern, const char *text);

#endif
