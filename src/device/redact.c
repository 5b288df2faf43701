/* A path may hold any text, so a message does not show where one starts or ends. It therefore loses everything from its
 * first path on, and the words before that too unless the path is absolute or known. Only two endings are put back: the
 * name of one of the usual libraries with what follows it, or the system's text for an error. The known paths are those
 * that the user chose. */
#include "device/redact.h"

#include <errno.h>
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

static size_t measure_known(const path_list *known, const char *text) {
    size_t length = 0;
    for (size_t i = 0; i < known->count; i++) length = HX_MAX(length, measure_match(text, known->items[i]));
    return length;
}

/* The paths of FastRPC's device and of doctor's own trial programs hold none of the user's words. */
static bool is_public_path(const char *text) {
    return starts_with(text, "/dev/fastrpc") || starts_with(text, "../hexcast-cache/trial/");
}

/* The length of the path, or the piece of one, at the start of `text`. Otherwise 0. */
static size_t measure_path(const path_list *known, const char *text) {
    size_t length = measure_known(known, text);
    if (length) return length + strcspn(text + length, SEPARATORS);
    length = measure_word(text);
    return memchr(text, '/', length) && !is_public_path(text) ? length : 0;
}

/* If the text from `path` to `end` ends in the name of one of the usual libraries, returns the slash before it. */
static const char *find_library_name(const char *path, const char *end) {
    static const char *const libraries[] = {"/libQnn", "/libcdsprpc.so", "/libstdc++.so", "/libatomic.so", "/libc.so"};
    const char *slash = memrchr(path, '/', (size_t)(end - path));
    size_t length = slash ? (size_t)(end - slash) : 0;
    bool is_file = slash && measure_word(slash) == length && memmem(slash, length, ".so", strlen(".so"));
    for (size_t i = 0; is_file && i < HX_COUNT(libraries); i++)
        if (starts_with(slash, libraries[i])) return slash;
    return NULL;
}

static size_t measure_address(const char *address, const char *text) {
    size_t length = starts_with(text, address);
    return strchr(NAME_ENDS, text[length]) ? length : 0;
}

typedef struct paths {
    const char *first, *last, *end; /* NULL if there is no path */
} paths;

static paths find_paths(const char *address, const path_list *known, const char *text) {
    paths found = {0};
    while (*text) {
        size_t address_length = measure_address(address, text);
        size_t path_length = address_length ? 0 : measure_path(known, text);
        if (path_length && (!found.end || text + path_length > found.end))
            found = (paths){found.first ? found.first : text, text, text + path_length};
        text += address_length ? address_length : measure_word(text);
    }
    return found;
}

/* Where the line's ending starts, if that is a colon and the system's text for an error. Else the line's end. */
static const char *find_system_error(const char *line) {
    const char *colon = strrchr(line, ':');
    for (int code = 1; colon && colon[1] == ' ' && code <= EHWPOISON; code++)
        if (strcmp(colon + 2, strerror(code)) == 0) return colon;
    return line + strlen(line);
}

/* Writes text that holds no path. */
static void write_words(hx_buffer *out, const char *address, const char *text, const char *end) {
    while (text < end) {
        size_t length = measure_address(address, text);
        if (length)
            hx_buffer_printf(out, "the device");
        else
            hx_buffer_append(out, text, length = measure_word(text));
        text += length;
    }
}

static void write_redacted(hx_buffer *out, const char *address, const path_list *known, const char *text) {
    paths found = find_paths(address, known, text);
    const char *rest = text;
    if (found.first) {
        bool is_absolute = *found.first == '/' || starts_with(found.first, "file:///");
        if (is_absolute || measure_known(known, found.first)) write_words(out, address, text, found.first);
        hx_buffer_printf(out, "PATH");
        rest = find_library_name(found.last, found.end);
    }
    if (rest) write_words(out, address, rest, rest + strlen(rest));
}

const char *hx_redact(hx_device *device, const char *message) {
    path_list known = {0};
    const char *line = hx_arena_text(&device->arena, message, strcspn(message, "\n"));
    const char *cause = line ? find_system_error(line) : NULL;
    const char *text = line ? hx_arena_text(&device->arena, line, (size_t)(cause - line)) : NULL;
    if (!text || !list_known_paths(device, &known)) return NULL;
    hx_buffer out = {.host = device->arena.host};
    write_redacted(&out, device->options.address, &known, text);
    const char *redacted = out.failed ? NULL : hx_arena_printf(&device->arena, "%s%s", hx_buffer_text(&out), cause);
    hx_buffer_free(&out);
    return redacted;
}
