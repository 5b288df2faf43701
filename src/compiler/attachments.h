/* Stores the files that --attach names, and a classifier's class names, in the program. */
#ifndef HX_COMPILER_ATTACHMENTS_H
#define HX_COMPILER_ATTACHMENTS_H

#include "data/class_names.h"

/* Each entry is "NAME=FILE". */
hx_status hx_attach_files(hx_module *module, hx_strings entries, hx_error *error);
/* Does nothing if the sources have no names. Only a model that `is_trained` may have more scores than names. */
hx_status hx_attach_class_names(hx_module *module, hx_class_sources sources, bool is_trained, hx_error *error);

#endif
