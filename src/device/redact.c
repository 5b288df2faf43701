#include "device/redact.h"

#include <stdlib.h>
#include <string.h>

#include "device/libraries.h"

#define SEPARATORS " '\"(,;=\n"

static size_t starts_with(const char *text, const char *start) {
    size_t length = start ? strlen(start) : 0;
    return length && strncmp(text, start, length) == 0 ? length : 0;
}

/* The length of `name` if `text` starts with it, as a whole word or as the first part of a path. Otherwise 0. */
static size_t starts_with_whole(const char *text, const char *name) {
    size_t length = starts_with(text, name);
    return strchr(SEPARATORS ":/", text[length]) ? length : 0;
}

/* The length of the path that the user chose, if `text` starts with one. Its name may have spaces, or no slash. */
static size_t measure_known_path(const hx_device *device, const char *text) {
    static const char *const variables[] = {"HOME", "TMPDIR", "QNN_SDK_ROOT", "HEXCAST_CACHE_DIR", "XDG_CACHE_HOME"};
    const hx_device_options *options = &device->options;
    const char *const paths[] = {device->folder, options->sdk_dir, options->qnn_dir, options->runner,
                                 hx_uses_own_qnn(options) ? NULL : options->libraries};
    size_t length = 0;
    for (size_t i = 0; i < HX_COUNT(paths); i++) length = HX_MAX(length, starts_with_whole(text, paths[i]));
    for (size_t i = 0; i < HX_COUNT(variables); i++)
        length = HX_MAX(length, starts_with_whole(text, getenv(variables[i])));
    return length;
}

static void write_path(hx_buffer *out, const char *path, size_t length) {
    const char *slash = memrchr(path, '/', length), *end = path + length;
    size_t name_length = slash ? (size_t)(end - slash - 1) : 0;
    if (slash && starts_with(slash, "/lib") && memmem(slash + 1, name_length, ".so", strlen(".so")))
        hx_buffer_append(out, slash + 1, name_length);
    else
        hx_buffer_printf(out, "PATH%s", end[-1] == ':' ? ":" : "");
}

/* Writes the word or separator at the start of `text`, and returns its length there. */
static size_t write_word(const hx_device *device, const char *text, hx_buffer *out) {
    size_t address = starts_with_whole(text, device->options.address), known = measure_known_path(device, text);
    size_t length = HX_MAX(known + strcspn(text + known, SEPARATORS), 1);
    if (address)
        hx_buffer_printf(out, "the device");
    else if (known || (memchr(text, '/', length) && !starts_with(text, "/dev/fastrpc")))
        write_path(out, text, length);
    else
        hx_buffer_append(out, text, length);
    return address ? address : length;
}

const char *hx_redact(hx_device *device, const char *message) {
    hx_buffer out = {.host = device->arena.host};
    while (*message && *message != '\n') message += write_word(device, message, &out);
    const char *redacted = out.failed ? NULL : hx_arena_printf(&device->arena, "%s", hx_buffer_text(&out));
    hx_buffer_free(&out);
    return redacted;
}
