/* Looks options up by name, checks their values, and stores them in hx_settings. */
#ifndef HX_OPTIONS_PARSE_H
#define HX_OPTIONS_PARSE_H

#include "options/table.h"

/* Finds one of the command's options, or fails and suggests a similar name. `dashes`, such as "--", is put before each
 * name in that message. */
hx_status hx_find_option(const hx_settings *settings, const char *name, const char *dashes,
                         const hx_option **out_option, hx_error *error);
/* `value` is not copied, and must outlive the settings. */
hx_status hx_set_option(hx_settings *settings, const hx_option *option, const char *value, hx_error *error);
/* Appends to a list that starts empty and grows only through this function. */
hx_status hx_strings_add(hx_arena *arena, hx_strings *strings, const char *value, hx_error *error);

/* Fails if `path` cannot be written, or would replace any other file that the settings name. `option` is the option
 * that gave `path`, or NULL if the command derived the path itself. */
hx_status hx_check_output_path(const hx_settings *settings, const char *path, const hx_option *option, hx_error *error);
/* Calls hx_check_output_path for every option that names an output. */
hx_status hx_check_output_paths(const hx_settings *settings, hx_error *error);

#endif
