#include "base/warnings.h"

void hx_warn(hx_warnings *warnings, const char *format, ...) {
    hx_error message;
    va_list arguments;
    va_start(arguments, format);
    hx_error_vset(&message, HX_OK, format, arguments);
    va_end(arguments);
    if (hx_table_get_text(&warnings->seen, message.message)) return;
    char *text = hx_arena_printf(warnings->seen.arena, "%s", message.message);
    warnings->out_of_memory |= !text || !hx_table_put_text(&warnings->seen, text, text) ||
                               !HX_PUSH(warnings->seen.arena, &warnings->texts, text);
}
