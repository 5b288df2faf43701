/* What a compile checks and records of the user's custom ops. */
#ifndef HX_COMPILER_CUSTOM_OPS_H
#define HX_COMPILER_CUSTOM_OPS_H

#include "compilation/compilation.h"

/* Before import, and once the target is open: sets qnn_ops. */
hx_status hx_parse_qnn_ops(hx_compilation *c, hx_error *error);
/* After import: notes which bodies each method was given, and warns of mappings that went unused. */
hx_status hx_note_custom_ops(hx_compilation *c, hx_error *error);

/* Maps the ops as they were mapped for a program, so that importing its model gives the same graphs again. */
hx_status hx_repeat_qnn_ops(hx_compilation *c, const hx_module *program, hx_error *error);
/* Whether a program's method was compiled with the bodies that its model has now been imported with. */
bool hx_has_same_bodies(const hx_module *program, const char *method, const hx_imported *imported);

#endif
