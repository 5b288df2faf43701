/* hx_module_save, for a file that needs options. */
#ifndef HX_HXP_SAVE_H
#define HX_HXP_SAVE_H

#include "hxp/program_file.h"

hx_status hx_module_save_with(const hx_module *module, const char *path, hx_output_options options, hx_error *error);

#endif
