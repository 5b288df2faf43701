#include "device/redact.h"

#include <stdlib.h>
#include <string.h>

#define SEPARATORS " '\"(,;=\n"

static size_t starts_with(const char *text, const char *start) {
    size_t length = start ? strlen(start) : 0;
    return length && strncmp(text, start, length) == 0 ? length : 0;
}

/* The length of the word at `text`. A folder that the user chose counts whole, even if its name has spaces. */
static size_t measure_word(const hx_device *device, const char *text) {
    const hx_device_options *options = &device->options;
    const char *const folders[] = {device->folder,          options->libraries,     options->sdk_dir,
                                   options->qnn_dir,        options->runner,        getenv("HOME"),
                                   getenv("TMPDIR"),        getenv("QNN_SDK_ROOT"), getenv("HEXCAST_CACHE_DIR"),
                                   getenv("XDG_CACHE_HOME")};
    size_t known = 0;
    for (size_t i = 0; i < HX_COUNT(folders); i++) known = HX_MAX(known, starts_with(text, folders[i]));
    return known + strcspn(text + known, SEPARATORS);
}

static void write_word(hx_buffer *out, const char *word, size_t length) {
    const char *slash = memrchr(word, '/', length), *name = slash ? slash + 1 : word, *end = word + length;
    bool is_library = starts_with(name, "lib") && memmem(name, (size_t)(end - name), ".so", strlen(".so"));
    if (!slash || is_library || starts_with(word, "/dev/"))
        hx_buffer_append(out, is_library ? name : word, is_library ? (size_t)(end - name) : length);
    else
        hx_buffer_printf(out, "PATH%s", end[-1] == ':' ? ":" : "");
}

const char *hx_redact(hx_device *device, const char *message) {
    hx_buffer out = {.host = device->arena.host};
    while (*message && *message != '\n') {
        size_t address = starts_with(message, device->options.address), length = measure_word(device, message);
        if (address)
            hx_buffer_printf(&out, "the device");
        else if (length)
            write_word(&out, message, length);
        else
            hx_buffer_append(&out, message, length = 1);
        message += address ? address : length;
    }
    const char *redacted = out.failed ? NULL : hx_arena_printf(&device->arena, "%s", hx_buffer_text(&out));
    hx_buffer_free(&out);
    return redacted;
}
