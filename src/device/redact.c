/* A path may hold spaces, so nothing in a message shows where one ends. Everything from the start of a clause's first
 * path to the end of its last is therefore left out. The paths that the user chose are known, so they go whole,
 * whatever their names hold. */
#include "device/redact.h"

#include <stdlib.h>
#include <string.h>

#include "device/libraries.h"

#define SEPARATORS " '\"(,;="
#define NAME_ENDS SEPARATORS ":/.)"

typedef HX_LIST(const char *) path_list;

static size_t starts_with(const char *text, const char *start) {
    size_t length = strlen(start);
    return strncmp(text, start, length) == 0 ? length : 0;
}

/* Adds a path as it was given, and as it resolves. */
static bool add_path(hx_arena *arena, path_list *known, const char *path) {
    if (!path || !*path) return true;
    char room[HX_MAX_PATH];
    const char *resolved = realpath(path, room) ? hx_arena_printf(arena, "%s", room) : path;
    return resolved && HX_PUSH(arena, known, path) && HX_PUSH(arena, known, resolved);
}

static bool list_known_paths(hx_device *device, path_list *known) {
    static const char *const variables[] = {"HOME", "TMPDIR", "QNN_SDK_ROOT", "HEXCAST_CACHE_DIR", "XDG_CACHE_HOME"};
    const hx_device_options *options = &device->options;
    const char *const paths[] = {device->folder,   options->sdk_dir,
                                 options->qnn_dir, options->runner,
                                 "/proc/self/exe", hx_uses_own_qnn(options) ? NULL : options->libraries};
    bool added = true;
    for (size_t i = 0; i < HX_COUNT(paths); i++) added &= add_path(&device->arena, known, paths[i]);
    for (size_t i = 0; i < HX_COUNT(variables); i++) added &= add_path(&device->arena, known, getenv(variables[i]));
    return added;
}

/* How much of `text` is `path`, a folder above it, or its start in a message that was cut short. */
static size_t measure_match(const char *text, const char *path) {
    size_t length = 0;
    for (size_t i = 0;; i++) {
        bool ends_name = !path[i] || (*path == '/' && path[i] == '/');
        if (!text[i] || (ends_name && strchr(NAME_ENDS, text[i]))) length = i;
        if (!text[i] || text[i] != path[i]) return length;
    }
}

/* The length of the word or separator at the start of `text`. */
static size_t measure_word(const char *text) { return HX_MAX(strcspn(text, SEPARATORS), 1); }

/* The length of the path, or the piece of one, at the start of `text`. Otherwise 0. */
static size_t measure_path(const path_list *known, const char *text) {
    size_t length = 0;
    for (size_t i = 0; i < known->count; i++) length = HX_MAX(length, measure_match(text, known->items[i]));
    if (length) return length + strcspn(text + length, SEPARATORS);
    length = measure_word(text);
    return memchr(text, '/', length) && !starts_with(text, "/dev/fastrpc") ? length : 0;
}

static void write_path(hx_buffer *out, const char *path, const char *end) {
    static const char *const libraries[] = {"/libQnn", "/libcdsprpc.so", "/libstdc++.so", "/libatomic.so", "/libc.so"};
    const char *slash = memrchr(path, '/', (size_t)(end - path));
    size_t length = slash ? (size_t)(end - slash) : 0;
    bool is_file = slash && measure_word(slash) == length && memmem(slash, length, ".so", strlen(".so"));
    for (size_t i = 0; is_file && i < HX_COUNT(libraries); i++) {
        if (!starts_with(slash, libraries[i])) continue;
        hx_buffer_append(out, slash + 1, length - 1);
        return;
    }
    hx_buffer_printf(out, "PATH%s", end[-1] == ':' ? ":" : "");
}

/* Writes what is at the start of `text`, and returns where that ends. */
static const char *write_next(const char *address, const path_list *known, const char *text, hx_buffer *out) {
    size_t length = starts_with(text, address);
    if (length && strchr(NAME_ENDS, text[length])) {
        hx_buffer_printf(out, "the device");
        return text + length;
    }
    if (!measure_path(known, text)) {
        hx_buffer_append(out, text, measure_word(text));
        return text + measure_word(text);
    }
    const char *end = text;
    for (const char *word = text; *word; word += measure_word(word)) {
        bool ends_clause = word > text && word >= end && *word == ' ' && strchr(":;", word[-1]);
        if (ends_clause) break;
        if ((length = measure_path(known, word))) end = HX_MAX(end, word + length);
    }
    write_path(out, text, end);
    return end;
}

const char *hx_redact(hx_device *device, const char *message) {
    path_list known = {0};
    const char *line = hx_arena_text(&device->arena, message, strcspn(message, "\n"));
    if (!line || !list_known_paths(device, &known)) return NULL;
    hx_buffer out = {.host = device->arena.host};
    while (*line) line = write_next(device->options.address, &known, line, &out);
    const char *redacted = out.failed ? NULL : hx_arena_printf(&device->arena, "%s", hx_buffer_text(&out));
    hx_buffer_free(&out);
    return redacted;
}
