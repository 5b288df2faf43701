/* --state: an input and an output, through which a model passes its own state, become state of the program. */
#ifndef HX_COMPILER_STATES_H
#define HX_COMPILER_STATES_H

#include "compilation/compilation.h"

/* A program has a note of this key for each such state of each method, "METHOD:INPUT=OUTPUT". */
#define HX_STATE_NOTE "state"

/* Applies the options to a method that has just been imported. `stem` is the name that options know it by. `used`
 * has an entry for each option, set if it applies. */
hx_status hx_adopt_states(hx_compilation *c, const char *method, const char *stem, hx_imported *imported, bool *used,
                          hx_error *error);
/* After all the methods: fails if an option applied to none. */
hx_status hx_check_states(const hx_compilation *c, const bool *used, hx_error *error);

/* The state of `method` that a note is about, or NULL. */
const hx_value *hx_noted_state(const hx_note *note, const hx_method *method);

#endif
