#include "compare/render.h"

#include <string.h>

#include "compiler/report/json.h"

/* The text of page.html, ending in NUL. */
extern const unsigned char hx_compare_page[];

static const char *text_of(json_object *object, const char *key) {
    const char *text = json_object_get_string(json_object_object_get(object, key));
    return text ? text : "";
}

/* Calls `write` for the nodes that were compared, then for the rest. */
static void for_each_node(json_object *report, hx_buffer *out, void (*write)(json_object *node, hx_buffer *out)) {
    static const char *const lists[] = {"nodes", "not_compared"};
    for (size_t l = 0; l < HX_COUNT(lists); l++) {
        json_object *nodes = json_object_object_get(report, lists[l]);
        for (size_t i = 0; nodes && i < json_object_array_length(nodes); i++)
            write(json_object_array_get_idx(nodes, i), out);
    }
}

static const char *const CSV_COLUMNS[] = {
    "id",      "name",          "output", "op",         "module",  "source",        "backend",       "dtype",
    "sqnr_db", "local_sqnr_db", "cosine", "mse",        "max_abs", "worst_channel", "clipped_share", "metric",
    "passed",  "verdict",       "reason", "absorbed_by"};

static void write_csv_text(const char *text, hx_buffer *out) {
    hx_buffer_printf(out, "\"%s", *text && strchr("=+-@\t\r", *text) ? "'" : ""); /* ' stops it running as a formula */
    for (; *text; text++) hx_buffer_printf(out, *text == '"' ? "\"%c" : "%c", *text);
    hx_buffer_printf(out, "\"");
}

static void write_csv_row(json_object *node, hx_buffer *out) {
    for (size_t i = 0; i < HX_COUNT(CSV_COLUMNS); i++) {
        if (i) hx_buffer_printf(out, ",");
        json_object *cell = json_object_object_get(node, CSV_COLUMNS[i]);
        if (json_object_is_type(cell, json_type_string))
            write_csv_text(json_object_get_string(cell), out);
        else if (cell)
            hx_json_write(out, cell);
    }
    hx_buffer_printf(out, "\r\n");
}

void hx_render_csv(json_object *report, hx_buffer *out) {
    for (size_t i = 0; i < HX_COUNT(CSV_COLUMNS); i++) hx_buffer_printf(out, "%s%s", i ? "," : "", CSV_COLUMNS[i]);
    hx_buffer_printf(out, "\r\n");
    for_each_node(report, out, write_csv_row);
}

/* Graphviz reads backslashes and character entities even inside quotes. */
static void write_dot_text(const char *text, hx_buffer *out) {
    for (; *text; text++) {
        if (*text == '&')
            hx_buffer_printf(out, "&amp;");
        else if (*text == '"' || *text == '\\')
            hx_buffer_printf(out, "\\%c", *text);
        else
            hx_buffer_printf(out, "%c", (unsigned char)*text < ' ' ? ' ' : *text);
    }
}

static const char *fill_colour(json_object *node) {
    const char *verdict = text_of(node, "verdict");
    if (!*verdict) return "#f0f0f0";
    return strcmp(verdict, "ok") == 0 ? "#cdebd3" : strcmp(verdict, "inherited") == 0 ? "#fde3b8" : "#f6b4ae";
}

static void write_dot_node(json_object *node, hx_buffer *out) {
    if (strcmp(text_of(node, "reason"), "constant_or_unused") == 0) return;
    hx_buffer_printf(out, "  \"");
    write_dot_text(text_of(node, "id"), out);
    hx_buffer_printf(out, "\" [fillcolor=\"%s\", shape=%s, label=\"", fill_colour(node),
                     strcmp(text_of(node, "backend"), "npu") == 0 ? "box" : "ellipse");
    write_dot_text(text_of(node, "name"), out);
    hx_buffer_printf(out, "\\n");
    write_dot_text(text_of(node, "module"), out);
    if (*text_of(node, "verdict"))
        hx_buffer_printf(out, "\\n%.1f dB, %s", json_object_get_double(json_object_object_get(node, "sqnr_db")),
                         text_of(node, "verdict"));
    hx_buffer_printf(out, "\", tooltip=\"");
    write_dot_text(text_of(node, "source"), out);
    hx_buffer_printf(out, "\"];\n");

    json_object *inputs = json_object_object_get(node, "inputs");
    for (size_t i = 0; inputs && i < json_object_array_length(inputs); i++) {
        hx_buffer_printf(out, "  \"");
        write_dot_text(json_object_get_string(json_object_array_get_idx(inputs, i)), out);
        hx_buffer_printf(out, "\" -> \"");
        write_dot_text(text_of(node, "id"), out);
        hx_buffer_printf(out, "\";\n");
    }
}

void hx_render_dot(json_object *report, hx_buffer *out) {
    hx_buffer_printf(out, "digraph comparison {\n  node [style=filled, fontname=\"sans-serif\"];\n");
    for_each_node(report, out, write_dot_node);
    hx_buffer_printf(out, "}\n");
}

void hx_render_fix(json_object *report, hx_buffer *out) {
    hx_json_write(out, json_object_object_get(report, "fix"));
    hx_buffer_printf(out, "\n");
}

void hx_render_html(json_object *report, hx_buffer *out) {
    static const char marker[] = "{/*report*/}";
    const char *page = (const char *)hx_compare_page, *slot = strstr(page, marker);
    out->failed |= !slot;
    if (!slot) return;
    hx_buffer text = {.host = out->host};
    hx_json_write(&text, report);
    out->failed |= text.failed;
    const char *json = hx_buffer_text(&text);
    hx_buffer_append(out, page, (size_t)(slot - page));
    while (*json) { /* escape each "<", so that no name can end the script element */
        size_t plain = strcspn(json, "<");
        hx_buffer_append(out, json, plain);
        json += plain;
        if (*json) hx_buffer_printf(out, "\\u%04x", (unsigned)*json++);
    }
    hx_buffer_printf(out, "%s", slot + sizeof marker - 1);
    hx_buffer_free(&text);
}
