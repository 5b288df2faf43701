/* Stores the files that --attach names in the program. */
#ifndef HX_COMPILER_ATTACHMENTS_H
#define HX_COMPILER_ATTACHMENTS_H

#include "ir/module.h"

/* Each entry is "NAME=FILE". */
hx_status hx_attach_files(hx_module *module, hx_strings entries, hx_error *error);

#endif
