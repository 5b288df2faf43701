#include "compiler/report/json.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "formats/json.h"

static json_object *mark_incomplete(json_object *container, json_object *dropped) {
    if (container) json_object_set_userdata(container, container, NULL);
    json_object_put(dropped);
    return NULL;
}

bool hx_json_is_incomplete(json_object *container) { return json_object_get_userdata(container) == container; }

/* The key is marked constant so that json-c does not copy it: json-c leaks that copy if it then runs out of memory. */
static bool add_member(json_object *object, const char *key, json_object *value) {
    return json_object_object_add_ex(object, key, value, JSON_C_OBJECT_KEY_IS_CONSTANT) == 0;
}

json_object *hx_json_put(json_object *object, const char *key, json_object *value) {
    return object && value && add_member(object, key, value) ? value : mark_incomplete(object, value);
}

json_object *hx_json_push(json_object *array, json_object *value) {
    return array && value && json_object_array_add(array, value) == 0 ? value : mark_incomplete(array, value);
}

static void push_null(json_object *array) {
    if (array && json_object_array_add(array, NULL) != 0) mark_incomplete(array, NULL);
}

void hx_json_push_real(json_object *array, double number) {
    if (isfinite(number))
        hx_json_push(array, json_object_new_double(number));
    else
        push_null(array);
}

void hx_json_put_text(json_object *object, const char *key, const char *text) {
    if (text)
        hx_json_put(object, key, json_object_new_string(text));
    else if (object && !add_member(object, key, NULL))
        mark_incomplete(object, NULL);
}

void hx_json_put_real(json_object *object, const char *key, double number) {
    if (isfinite(number))
        hx_json_put(object, key, json_object_new_double(number));
    else
        hx_json_put_text(object, key, NULL);
}

void hx_json_put_strings(json_object *object, const char *key, hx_strings texts) {
    for (size_t i = 0; i < texts.count; i++)
        hx_json_push(hx_json_array(object, key), json_object_new_string(texts.items[i]));
}

void hx_json_put_int(json_object *object, const char *key, int64_t number) {
    hx_json_put(object, key, json_object_new_int64(number));
}

void hx_json_put_bool(json_object *object, const char *key, bool flag) {
    hx_json_put(object, key, json_object_new_boolean(flag));
}

json_object *hx_json_array(json_object *object, const char *key) {
    json_object *array = json_object_object_get(object, key);
    return json_object_is_type(array, json_type_array) ? array : hx_json_put(object, key, json_object_new_array());
}

json_object *hx_json_entry(json_object *object, const char *key, size_t index) {
    json_object *array = hx_json_array(object, key);
    return array ? json_object_array_get_idx(array, index) : NULL;
}

json_object *hx_json_copy(const hx_json *json) {
    switch (json->kind) {
    case HX_JSON_NULL: return NULL;
    case HX_JSON_BOOL: return json_object_new_boolean(json->integer != 0);
    case HX_JSON_INT: return json_object_new_int64(json->integer);
    case HX_JSON_REAL: return json_object_new_double(json->real);
    case HX_JSON_TEXT: return json_object_new_string(json->text);
    default: break;
    }
    json_object *copy = json->kind == HX_JSON_ARRAY ? json_object_new_array() : json_object_new_object();
    for (size_t i = 0; copy && i < json->count; i++) {
        const hx_json *item = &json->items[i];
        if (item->key && item->kind == HX_JSON_NULL)
            hx_json_put_text(copy, item->key, NULL);
        else if (item->key)
            hx_json_put(copy, item->key, hx_json_copy(item));
        else if (item->kind == HX_JSON_NULL)
            push_null(copy);
        else
            hx_json_push(copy, hx_json_copy(item));
    }
    return copy;
}

void hx_json_put_score(json_object *entry, double db, double direct_db) {
    hx_json_put_real(entry, "sqnr_db", db);
    if (db != direct_db) hx_json_put_real(entry, "sqnr_after_selection_db", direct_db);
}

json_object *hx_json_source(const hx_source *source) {
    json_object *entry = json_object_new_object();
    hx_json_put_text(entry, "name", source->name);
    hx_json_put_text(entry, "op", source->op);
    hx_json_put_text(entry, "module", source->module);
    hx_json_put_text(entry, "source", source->location);
    return entry;
}

void hx_json_put_encoding(json_object *entry, const hx_tensor_info *tensor) {
    if (tensor->scale == 0) return;
    hx_json_put_real(entry, "scale", tensor->scale);
    hx_json_put_int(entry, "zero_point", tensor->zero_point);
}

json_object *hx_json_tensor_info(const hx_tensor_info *tensor) {
    json_object *entry = json_object_new_object();
    hx_json_put_text(entry, "name", tensor->name);
    if (tensor->alias) hx_json_put_text(entry, "alias", tensor->alias);
    hx_json_put_text(entry, "dtype", hx_dtype_name(tensor->dtype));
    json_object *shape = hx_json_array(entry, "shape");
    for (int i = 0; i < tensor->rank; i++) hx_json_push(shape, json_object_new_int64(tensor->dims[i]));
    if (tensor->flags & HX_TENSOR_BOUNDED) hx_json_put_int(entry, "bounded_axis", tensor->bounded_axis);
    hx_json_put_encoding(entry, tensor);
    return entry;
}

static void write_array(hx_buffer *out, json_object *array) {
    hx_buffer_append(out, "[", 1);
    for (size_t i = 0; i < json_object_array_length(array); i++) {
        hx_json_write_key(out, NULL);
        hx_json_write(out, json_object_array_get_idx(array, i));
    }
    hx_json_close(out, "]");
}

static void write_object(hx_buffer *out, json_object *object) {
    hx_buffer_append(out, "{", 1);
    json_object_object_foreach(object, key, value) {
        hx_json_write_key(out, key);
        hx_json_write(out, value);
    }
    hx_json_close(out, "}");
}

void hx_json_write(hx_buffer *out, json_object *json) {
    out->failed |= json && hx_json_is_incomplete(json);
    switch (json_object_get_type(json)) {
    case json_type_null: hx_buffer_printf(out, "null"); break;
    case json_type_boolean: hx_buffer_printf(out, json_object_get_boolean(json) ? "true" : "false"); break;
    case json_type_int: hx_buffer_printf(out, "%" PRId64, json_object_get_int64(json)); break;
    case json_type_double: hx_json_write_real(out, json_object_get_double(json), FLT_DECIMAL_DIG); break;
    case json_type_string: hx_json_write_string(out, json_object_get_string(json)); break;
    case json_type_array: write_array(out, json); break;
    case json_type_object: write_object(out, json); break;
    }
}

struct hx_report {
    hx_host host;
    bool missed_threshold;
    char json[];
};

hx_status hx_report_create(const hx_host *host, json_object *json, bool missed_threshold, hx_report **out_report,
                           hx_error *error) {
    hx_buffer text = {.host = host};
    hx_json_write(&text, json);
    hx_report *report = json && !text.failed ? hx_alloc(host, 1, sizeof *report + text.size + 1) : NULL;
    if (report) memcpy(report->json, text.data, text.size + 1);
    hx_buffer_free(&text);
    if (!report) return hx_fail_memory(error);
    report->host = host ? *host : (hx_host){0};
    report->missed_threshold = missed_threshold;
    *out_report = report;
    return HX_OK;
}

const char *hx_report_json(const hx_report *report) { return report->json; }
bool hx_report_missed_threshold(const hx_report *report) { return report->missed_threshold; }

void hx_report_destroy(hx_report *report) {
    if (!report) return;
    hx_host host = report->host;
    hx_free(&host, report);
}

json_object *hx_json_clone(hx_arena *arena, json_object *json) {
    hx_buffer text = {.host = arena->host};
    hx_json_write(&text, json);
    const hx_json *parsed;
    bool is_parsed = !text.failed && hx_json_parse(arena, text.data, text.size, &parsed, NULL) == HX_OK;
    json_object *clone = is_parsed ? hx_json_copy(parsed) : NULL;
    hx_buffer_free(&text);
    return clone;
}
