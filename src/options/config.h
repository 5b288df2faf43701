/* A config is one JSON object, keyed by the options' names. An option that may be repeated takes an array, or an
 * object whose members stand for KEY=VALUE. */
#ifndef HX_OPTIONS_CONFIG_H
#define HX_OPTIONS_CONFIG_H

#include "formats/json_tree.h"
#include "options/parse.h"

/* Sets the options in a config that are not set yet. On failure, *out_offset locates the error in the text. */
hx_status hx_read_config(hx_settings *settings, const char *text, size_t size, size_t *out_offset, hx_error *error);
/* The same, for a config that has been parsed. */
hx_status hx_apply_config(hx_settings *settings, const hx_json *object, size_t *out_offset, hx_error *error);
/* Call this last. It reads the file that the `config` option names, checks that the options go together, and fills in
 * the members of the public option structs that no single option sets. */
hx_status hx_complete_settings(hx_settings *settings, hx_error *error);

#endif
