/* A path may hold spaces, so a message does not show where one starts or ends. Each clause, which runs to the next ": "
 * or "; ", therefore loses all from its first path to its last. The words before that stay only if the first path is
 * absolute or known. The words after it stay only if the last path is known, or names one of the usual libraries. The
 * known paths are those that the user chose, and they go whole, whatever their names hold. */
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

static size_t measure_known(const path_list *known, const char *text) {
    size_t length = 0;
    for (size_t i = 0; i < known->count; i++) length = HX_MAX(length, measure_match(text, known->items[i]));
    return length;
}

/* The length of the path, or the piece of one, at the start of `text`. Otherwise 0. */
static size_t measure_path(const path_list *known, const char *text) {
    size_t length = measure_known(known, text);
    if (length) return length + strcspn(text + length, SEPARATORS);
    length = measure_word(text);
    return memchr(text, '/', length) && !starts_with(text, "/dev/fastrpc") ? length : 0;
}

/* Whether the text from `path` to `end` is a known path, but for any punctuation after it. */
static bool is_known(const path_list *known, const char *path, const char *end) {
    for (size_t i = 0; i < known->count; i++) {
        const char *rest = path + starts_with(path, known->items[i]);
        if (rest > path && rest + strspn(rest, ":.)") >= end) return true;
    }
    return false;
}

/* If the text from `path` to `end` ends in the name of one of the usual libraries, returns that name. Else NULL. */
static const char *find_library_name(const char *path, const char *end) {
    static const char *const libraries[] = {"/libQnn", "/libcdsprpc.so", "/libstdc++.so", "/libatomic.so", "/libc.so"};
    const char *slash = memrchr(path, '/', (size_t)(end - path));
    size_t length = slash ? (size_t)(end - slash) : 0;
    bool is_file = slash && measure_word(slash) == length && memmem(slash, length, ".so", strlen(".so"));
    for (size_t i = 0; is_file && i < HX_COUNT(libraries); i++)
        if (starts_with(slash, libraries[i])) return slash + 1;
    return NULL;
}

static size_t measure_address(const char *address, const char *text) {
    size_t length = starts_with(text, address);
    return strchr(NAME_ENDS, text[length]) ? length : 0;
}

typedef struct clause {
    const char *start, *end;
    const char *first_path, *last_path, *paths_end; /* NULL if it has no path */
} clause;

static clause read_clause(const char *address, const path_list *known, const char *text) {
    clause found = {text, text};
    for (const char *word = text; *word; word = found.end) {
        bool is_in_path = found.paths_end && word < found.paths_end;
        if (word > text && !is_in_path && *word == ' ' && strchr(":;", word[-1])) break;
        size_t address_length = measure_address(address, word);
        size_t path_length = address_length ? 0 : measure_path(known, word);
        found.end += address_length ? address_length : measure_word(word);
        if (!path_length || (is_in_path && word + path_length <= found.paths_end)) continue;
        if (!found.first_path) found.first_path = word;
        found.last_path = word;
        found.paths_end = word + path_length;
    }
    return found;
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

static void write_clause(hx_buffer *out, const char *address, const path_list *known, clause c) {
    if (!c.first_path) {
        write_words(out, address, c.start, c.end);
        return;
    }
    bool start_is_sure = *c.first_path == '/' || measure_known(known, c.first_path);
    write_words(out, address, c.start, start_is_sure ? c.first_path : c.start + (*c.start == ' '));

    const char *library = find_library_name(c.last_path, c.paths_end);
    const char *end = library || is_known(known, c.last_path, c.paths_end) ? c.paths_end : c.end;
    if (library)
        hx_buffer_append(out, library, (size_t)(end - library));
    else
        hx_buffer_printf(out, "PATH%.*s", strchr(":;", end[-1]) ? 1 : 0, end - 1);
    write_words(out, address, end, c.end);
}

const char *hx_redact(hx_device *device, const char *message) {
    path_list known = {0};
    const char *line = hx_arena_text(&device->arena, message, strcspn(message, "\n"));
    if (!line || !list_known_paths(device, &known)) return NULL;
    hx_buffer out = {.host = device->arena.host};
    for (clause next; *line; line = next.end) {
        next = read_clause(device->options.address, &known, line);
        write_clause(&out, device->options.address, &known, next);
    }
    const char *redacted = out.failed ? NULL : hx_arena_printf(&device->arena, "%s", hx_buffer_text(&out));
    hx_buffer_free(&out);
    return redacted;
}
