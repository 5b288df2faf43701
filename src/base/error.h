/* Error reporting: a failure returns a status, and writes its explanation to an hx_error that the caller owns. */
#ifndef HX_BASE_ERROR_H
#define HX_BASE_ERROR_H

#include <stdarg.h>

#include "hexcast/base.h"

#define HX_PRINTF(format_index) __attribute__((format(printf, format_index, format_index + 1)))
#define HX_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define HX_TRY(call)                          \
    do {                                      \
        hx_status status_ = (call);           \
        if (status_ != HX_OK) return status_; \
    } while (0)

void hx_error_set(hx_error *error, hx_status code, const char *format, ...) HX_PRINTF(3);
void hx_error_vset(hx_error *error, hx_status code, const char *format, va_list arguments);

/* Records the message and yields `code`, which is evaluated twice. It is a macro so that static analysis sees the
 * code. */
#define hx_fail(error, code, ...) (hx_error_set(error, code, __VA_ARGS__), (hx_status)(code))
#define hx_fail_memory(error) hx_fail(error, HX_NO_MEMORY, "out of memory")

/* Puts "context: " before the message. */
void hx_error_prefix(hx_error *error, const char *format, ...) HX_PRINTF(2);
/* Appends to the message. A message that outgrows the buffer ends in "...". */
void hx_error_append(hx_error *error, const char *format, ...) HX_PRINTF(2);

#endif
