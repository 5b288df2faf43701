/* Turns parsed options into calls of the compiler and the debugger. The command and Python both come through here. */
#ifndef HX_COMMANDS_COMMANDS_H
#define HX_COMMANDS_COMMANDS_H

#include <json-c/json.h>

#include "ir/module.h"
#include "options/settings.h"

/* Compiles the models that the operands name, each as "[METHOD=]PATH". */
hx_status hx_compile_with(const hx_settings *settings, hx_report **out_report, hx_error *error);
/* The two operands are the model and the program. The result points into the settings. */
hx_status hx_compare_options_of(const hx_settings *settings, hx_compare_options *out, hx_error *error);

/* Writes what `--precision auto` or `--tune` chose, which the report holds under "config", as a config file. The
 * program is already written by then, so a failure is only logged as a warning. Returns whether the file was written.
 */
bool hx_save_config(hx_arena *arena, const json_object *report, const char *path);

/* The class names that --classes, --weights or the program give. `program` may be NULL. */
hx_status hx_class_names_of(const hx_settings *settings, const hx_module *program, hx_strings *out, hx_error *error);

#endif
