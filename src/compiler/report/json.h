/* Helpers that build the json-c tree of a report. Keys are not copied, so each must stay valid until the tree is
 * written. */
#ifndef HX_COMPILER_REPORT_JSON_H
#define HX_COMPILER_REPORT_JSON_H

#include <json-c/json.h>

#include "base/buffer.h"
#include "formats/json_tree.h"
#include "hexcast/compiler.h"
#include "ir/origin.h"

/* These take ownership of `value`, and return it so that the caller can add to it. If json-c has run out of memory, the
 * container or the value is NULL. They then return NULL and mark the container as incomplete, so that writing it
 * fails. */
json_object *hx_json_put(json_object *object, const char *key, json_object *value);
json_object *hx_json_push(json_object *array, json_object *value);

/* NULL text, and a number that is not finite, become null. */
void hx_json_put_text(json_object *object, const char *key, const char *text);
void hx_json_put_real(json_object *object, const char *key, double number);
void hx_json_push_real(json_object *array, double number);
void hx_json_put_int(json_object *object, const char *key, int64_t number);
void hx_json_put_bool(json_object *object, const char *key, bool flag);
/* Adds the texts to the array under `key`. With none, no array is made. */
void hx_json_put_strings(json_object *object, const char *key, hx_strings texts);
/* The array under `key`, which is added if it is missing. */
json_object *hx_json_array(json_object *object, const char *key);
/* Returns item `index` of the array under `key`, or NULL. */
json_object *hx_json_entry(json_object *object, const char *key, size_t index);
json_object *hx_json_copy(const hx_json *json);
/* A deep copy, whose keys are in the arena. NULL when out of memory. */
json_object *hx_json_clone(hx_arena *arena, json_object *json);
/* Whether an addition to this container failed. Containers inside it are not checked. */
bool hx_json_is_incomplete(json_object *container);

/* Sets an output's "sqnr_db". An output such as an argmax may have been scored on the values that it selects from. Its
 * direct score is then added as "sqnr_after_selection_db". */
void hx_json_put_score(json_object *entry, double db, double direct_db);
/* An object with name, op, module and source. */
json_object *hx_json_source(const hx_source *source);
/* An object with name, alias if there is one, dtype and shape. */
json_object *hx_json_tensor_info(const hx_tensor_info *tensor);
/* Adds "scale" and "zero_point", if the tensor is quantized. */
void hx_json_put_encoding(json_object *entry, const hx_tensor_info *tensor);

/* Writes the tree, and fails the buffer if any container is incomplete. json-c's own writer is not used, because it
 * drops text silently when memory runs out. */
void hx_json_write(hx_buffer *out, json_object *json);
/* Makes a report from the text of `json`. The caller still owns `json`. */
hx_status hx_report_create(const hx_host *host, json_object *json, bool missed_threshold, hx_report **out_report,
                           hx_error *error);

#endif
