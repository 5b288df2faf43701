/* --state: an input and an output, through which a model passes its own state, become state of the program. */
#ifndef HX_PASSES_STATES_H
#define HX_PASSES_STATES_H

#include "import/import.h"

/* One --state option. */
typedef struct hx_state_pair {
    const char *method; /* NULL: each method that has the input */
    const char *input, *output;
    const char *text; /* the option as it was written */
} hx_state_pair;

typedef HX_LIST(hx_state_pair) hx_state_pairs;

/* Applies the pairs that fit a method that has just been imported, and lists those in `out_applied`. A pair may call
 * the method by its name or by its `stem`. */
hx_status hx_pair_states(hx_imported *imported, const char *method, const char *stem, const hx_state_pairs *pairs,
                         hx_state_pairs *out_applied, hx_error *error);

#endif
