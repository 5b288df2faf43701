#include "compiler/report/report.h"

void hx_report_socs(const hx_module *module, json_object *report) {
    json_object *names = hx_json_put(report, "socs", json_object_new_array());
    for (size_t i = 0; i < module->socs.count; i++)
        hx_json_push(names, json_object_new_string(module->socs.items[i].name));
    if (!module->socs.count && module->contexts.count)
        hx_json_push(names, json_object_new_string(module->contexts.items[0].soc));
}

static bool lists(json_object *report, const char *key, json_object *message) {
    json_object *listed;
    for (size_t i = 0; (listed = hx_json_entry(report, key, i)); i++)
        if (json_object_equal(listed, message)) return true;
    return false;
}

/* A message of every part is given once. Any other starts with its part's chip. */
static void join_messages(hx_arena *arena, json_object *const *parts, size_t count, const char *key,
                          json_object *whole) {
    json_object *joined = hx_json_put(whole, key, json_object_new_array()), *message;
    for (size_t p = 0; p < count; p++) {
        for (size_t i = 0; (message = hx_json_entry(parts[p], key, i)); i++) {
            size_t sharing = 0;
            while (sharing < count && lists(parts[sharing], key, message)) sharing++;
            if (sharing == count && p > 0) continue;
            const char *text = json_object_get_string(message);
            if (sharing < count)
                text = hx_arena_printf(arena, "for %s: %s",
                                       json_object_get_string(json_object_object_get(parts[p], "soc")), text);
            hx_json_push(joined, text ? json_object_new_string(text) : NULL);
        }
    }
}

json_object *hx_join_reports(hx_arena *arena, json_object *const *parts, size_t count) {
    json_object *whole = hx_json_clone(arena, parts[0]), *name;
    json_object *names = hx_json_put(whole, "socs", json_object_new_array());
    for (size_t p = 0; p < count; p++) {
        for (size_t i = 0; (name = hx_json_entry(parts[p], "socs", i)); i++) hx_json_push(names, json_object_get(name));
        hx_json_push(hx_json_array(whole, "parts"), json_object_get(parts[p]));
    }
    join_messages(arena, parts, count, "warnings", whole);
    join_messages(arena, parts, count, "missed", whole);
    return whole;
}
