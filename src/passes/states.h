/* --state: where a model takes its state as an input and returns the new state, the program keeps that state itself. */
#ifndef HX_PASSES_STATES_H
#define HX_PASSES_STATES_H

#include "import/import.h"

/* One --state option. */
typedef struct hx_state_pair {
    const char *method; /* the method it applies to, or NULL for every method that has the input */
    const char *input, *output;
    const char *text; /* the option as it was written */
} hx_state_pair;

typedef HX_LIST(hx_state_pair) hx_state_pairs;

/* Turns the inputs that `pairs` name for this method into state, and lists the pairs used in `out_applied`. A pair may
 * name the method in full or by its `stem`, such as "forward" for forward_0. */
hx_status hx_pair_states(hx_imported *imported, const char *method, const char *stem, const hx_state_pairs *pairs,
                         hx_state_pairs *out_applied, hx_error *error);

#endif
