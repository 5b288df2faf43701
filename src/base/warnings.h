/* Messages for the user that a stage collects without failing. */
#ifndef HX_BASE_WARNINGS_H
#define HX_BASE_WARNINGS_H

#include "base/hash.h"

/* Start one with `hx_warnings warnings = {.seen.arena = arena};`. */
typedef struct hx_warnings {
    hx_table seen;
    HX_LIST(const char *) texts;
    bool out_of_memory;
} hx_warnings;

/* Adds a message, unless it is there already. */
void hx_warn(hx_warnings *warnings, const char *format, ...) HX_PRINTF(2);

#endif
