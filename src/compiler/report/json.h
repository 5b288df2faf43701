/* Building the JSON that compiling, inspecting and comparing return. Keys are not copied, and must last until it is
 * rendered. */
#ifndef HX_COMPILER_REPORT_JSON_H
#define HX_COMPILER_REPORT_JSON_H

#include <json-c/json.h>

#include "base/buffer.h"
#include "formats/json_tree.h"
#include "hexcast/compiler.h"
#include "ir/origin.h"

/* These take over `value` and return it, for more to be added. When either side is NULL, as it is after json-c ran
 * out of memory, they return NULL. The container then counts as incomplete, which fails its rendering. */
json_object *hx_json_put(json_object *object, const char *key, json_object *value);
json_object *hx_json_push(json_object *array, json_object *value);

/* NULL text, and a number that is not finite, become null. */
void hx_json_put_text(json_object *object, const char *key, const char *text);
void hx_json_put_real(json_object *object, const char *key, double number);
void hx_json_put_int(json_object *object, const char *key, int64_t number);
void hx_json_put_bool(json_object *object, const char *key, bool flag);
/* The array under `key`, which is added if it is missing. */
json_object *hx_json_array(json_object *object, const char *key);
/* An item of that array, or NULL. */
json_object *hx_json_entry(json_object *object, const char *key, size_t index);
json_object *hx_json_copy(const hx_json *json);
/* Whether something could not be added to this container itself. */
bool hx_json_is_incomplete(json_object *container);

/* Puts an output's SQNR in its entry, and its own as well if near ties made the two differ. */
void hx_json_put_score(json_object *entry, double db, double direct_db);
/* An object with name, op, module and source. */
json_object *hx_json_source(const hx_source *source);
/* An object with name, alias if there is one, dtype and shape. */
json_object *hx_json_tensor_info(const hx_tensor_info *tensor);

/* Fails the buffer if any part is incomplete. json-c's own writer drops text silently when memory runs out. */
void hx_json_write(hx_buffer *out, json_object *json);
/* Renders `json`, which stays the caller's. */
hx_status hx_report_create(const hx_host *host, json_object *json, bool missed_threshold, hx_report **out_report,
                           hx_error *error);

#endif
