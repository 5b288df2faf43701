#include "compiler/report.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/host.h"

json_object *hx_json_put(json_object *object, const char *key, json_object *value) {
    if (object && value && json_object_object_add(object, key, value) == 0) return value;
    json_object_put(value);
    return NULL;
}

json_object *hx_json_push(json_object *array, json_object *value) {
    if (array && value && json_object_array_add(array, value) == 0) return value;
    json_object_put(value);
    return NULL;
}

void hx_json_put_text(json_object *object, const char *key, const char *text) {
    if (text)
        hx_json_put(object, key, json_object_new_string(text));
    else if (object)
        json_object_object_add(object, key, NULL);
}

void hx_json_put_real(json_object *object, const char *key, double number) {
    if (!isfinite(number)) {
        hx_json_put_text(object, key, NULL);
        return;
    }
    char digits[32];
    (void)snprintf(digits, sizeof digits, "%.9g", number);
    char *comma = strchr(digits, ','); /* the application's locale may write one */
    if (comma) *comma = '.';
    hx_json_put(object, key, json_object_new_double_s(number, digits));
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

json_object *hx_json_source(const hx_source *source) {
    json_object *entry = json_object_new_object();
    hx_json_put_text(entry, "name", source->name);
    hx_json_put_text(entry, "op", source->op);
    hx_json_put_text(entry, "module", source->module);
    hx_json_put_text(entry, "source", source->location);
    return entry;
}

json_object *hx_json_tensor_info(const hx_tensor_info *tensor) {
    json_object *entry = json_object_new_object();
    hx_json_put_text(entry, "name", tensor->name);
    if (tensor->alias) hx_json_put_text(entry, "alias", tensor->alias);
    hx_json_put_text(entry, "dtype", hx_dtype_name(tensor->dtype));
    json_object *shape = hx_json_array(entry, "shape");
    for (int i = 0; i < tensor->rank; i++) hx_json_push(shape, json_object_new_int64(tensor->dims[i]));
    return entry;
}

struct hx_report {
    hx_host host;
    bool missed_threshold;
    char json[];
};

hx_status hx_report_create(const hx_host *host, json_object *json, bool missed_threshold, hx_report **out_report,
                           hx_error *error) {
    int style = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;
    size_t length = 0;
    const char *text = json ? json_object_to_json_string_length(json, style, &length) : NULL;
    hx_report *report = text ? hx_alloc(host, 1, sizeof *report + length + 1) : NULL;
    if (!report) return hx_fail_memory(error);
    report->host = host ? *host : (hx_host){0};
    report->missed_threshold = missed_threshold;
    memcpy(report->json, text, length + 1);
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
