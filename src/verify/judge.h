/* A measure of outputs that scale cannot fool. Boxes up to 640 would hide any error in the scores beside them, so each
 * piece of a final concatenation is judged apart, and the worst counts. A near tie reorders all that follows a top-k
 * or argmax, so for such outputs, and for integers, the judge also names the floats that they are selected from. */
#ifndef HX_VERIFY_JUDGE_H
#define HX_VERIFY_JUDGE_H

#include "ir/graph.h"
#include "verify/tally.h"

typedef struct hx_judged {
    const hx_value *value;
    size_t output;         /* the output that it is, or stands in for */
    bool before_selection; /* it is not the output itself, but feeds the selection that the output comes from */

    const uint16_t *piece_of; /* for each element, or NULL if it is all one piece */
    size_t piece_count;
    hx_sqnr *pieces;
    hx_tally tally;
} hx_judged;

typedef struct hx_judge {
    hx_arena arena;
    HX_LIST(hx_judged) tensors; /* the graph's outputs in order, then those before selections, then any state */
} hx_judge;

/* The graph is unquantized, and outlives the judge. Free it after a failure too. */
hx_status hx_judge_init(hx_judge *judge, const hx_graph *graph, hx_error *error);
void hx_judge_free(hx_judge *judge);
/* Adds the float state that the graph computes, as further tensors. */
hx_status hx_judge_add_state(hx_judge *judge, const hx_graph *graph, hx_error *error);

/* Adds one call's contents of tensors.items[index], both in its value's type. */
void hx_judge_add(hx_judge *judge, size_t index, const void *expected, const void *actual);
void hx_judge_clear(hx_judge *judge);

/* The worst piece of the output itself. */
double hx_judge_output_db(const hx_judge *judge, size_t output);
/* The worst of all the tensors that are floats. */
double hx_judge_worst_db(const hx_judge *judge);
/* The outputs from `first` to before `end`, as if they were one tensor. */
double hx_judge_pooled_db(const hx_judge *judge, size_t first, size_t end);
/* The worst piece of the tensors before the output's selection, which must all have been added; NAN if it has none. */
double hx_judge_selection_db(const hx_judge *judge, size_t output);

#endif
