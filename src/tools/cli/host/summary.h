/* Helpers for turning a JSON report into text. */
#ifndef HX_TOOLS_CLI_HOST_SUMMARY_H
#define HX_TOOLS_CLI_HOST_SUMMARY_H

#include <json-c/json.h>

#include "base/buffer.h"
#include "base/sqnr.h"

static inline json_object *member(const json_object *object, const char *key) {
    return json_object_object_get(object, key);
}
/* Returns "" for a missing key. A report that was read from a program file may lack any key. */
static inline const char *text_of(const json_object *object, const char *key) {
    const char *text = json_object_get_string(member(object, key));
    return text ? text : "";
}
static inline double number_of(const json_object *object, const char *key) {
    return json_object_get_double(member(object, key));
}
static inline size_t length_of(const json_object *array) {
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}
static inline const char *plural(size_t count) { return count == 1 ? "" : "s"; }

static inline void write_score(hx_buffer *out, double db) {
    if (db >= HX_EXACT_DB)
        hx_buffer_printf(out, "exact");
    else
        hx_buffer_printf(out, "%.1f dB", db);
}

#endif
