#include "base/error.h"

#include <stdio.h>
#include <string.h>

const char *hx_version(void) { return HX_VERSION; }

const char *hx_status_name(hx_status status) {
    static const char *const names[] = {"ok",           "bad_argument", "no_memory", "io_error",    "bad_file",
                                        "bad_model",    "unsupported",  "bad_input", "qnn_missing", "qnn_error",
                                        "version_skew", "not_on_npu",   "cancelled", "internal"};
    return (size_t)status < HX_COUNT(names) ? names[status] : "unknown";
}

/* Ends the message with dots, starting at a character boundary so that it stays valid UTF-8. */
static void mark_truncated(hx_error *error) {
    size_t last = sizeof error->message - 1, end = last - 3;
    while (end > 0 && ((unsigned char)error->message[end] & 0xC0) == 0x80) end--;
    memset(error->message + end, '.', last - end); /* fills the buffer, so that later appends add nothing */
}

static void print_at(hx_error *error, size_t offset, const char *format, va_list arguments) {
    size_t room = sizeof error->message - offset;
    int length = vsnprintf(error->message + offset, room, format, arguments);
    if (length >= 0 && (size_t)length >= room) mark_truncated(error);
}

void hx_error_vset(hx_error *error, hx_status code, const char *format, va_list arguments) {
    if (!error) return;
    hx_error fresh; /* an argument may be the old message */
    print_at(&fresh, 0, format, arguments);
    error->code = code;
    memcpy(error->message, fresh.message, strlen(fresh.message) + 1);
}

void hx_error_set(hx_error *error, hx_status code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    hx_error_vset(error, code, format, arguments);
    va_end(arguments);
}

void hx_error_prefix(hx_error *error, const char *format, ...) {
    if (!error) return;
    char context[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    hx_error_set(error, error->code, "%s: %s", context, error->message);
}

void hx_error_append(hx_error *error, const char *format, ...) {
    if (!error) return;
    va_list arguments;
    va_start(arguments, format);
    print_at(error, strlen(error->message), format, arguments);
    va_end(arguments);
}
