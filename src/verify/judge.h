/* Scores a graph's outputs so that large values cannot hide errors in small ones. A detector concatenates boxes of up
 * to 640 with scores under 1, so each piece of a final concatenation gets its own SQNR, and the worst counts. For an
 * output that follows a top-k or argmax, the judge also lists the floats that it is selected from, to be scored too. */
#ifndef HX_VERIFY_JUDGE_H
#define HX_VERIFY_JUDGE_H

#include "ir/graph.h"
#include "verify/tally.h"

typedef struct hx_judged {
    const hx_value *value;
    size_t output;         /* the index of the output that this tensor is, or feeds */
    bool before_selection; /* true if it feeds the top-k or argmax that the output comes from */

    const uint16_t *piece_of; /* each element's piece number; NULL if there is one piece */
    size_t piece_count;
    hx_sqnr *pieces;
    hx_tally tally;
} hx_judged;

typedef struct hx_judge {
    hx_arena arena;
    HX_LIST(hx_judged) tensors; /* the outputs in order, then the tensors that feed selections, then state */
} hx_judge;

/* The graph is unquantized, and outlives the judge. Free it after a failure too. */
hx_status hx_judge_init(hx_judge *judge, const hx_graph *graph, hx_error *error);
void hx_judge_free(hx_judge *judge);
/* Adds the graph's updated float state to the tensors that are judged. */
hx_status hx_judge_add_state(hx_judge *judge, const hx_graph *graph, hx_error *error);

/* Adds one call's contents of tensors.items[index], both in its value's type. */
void hx_judge_add(hx_judge *judge, size_t index, const void *expected, const void *actual);
void hx_judge_clear(hx_judge *judge);

/* The SQNR of the output's worst piece. */
double hx_judge_output_db(const hx_judge *judge, size_t output);
/* The lowest SQNR of all the float tensors. */
double hx_judge_worst_db(const hx_judge *judge);
/* One SQNR for the outputs from `first` to before `end`, taken together. */
double hx_judge_pooled_db(const hx_judge *judge, size_t first, size_t end);
/* The lowest SQNR of the tensors that feed the output's selection, or NAN if there are none. */
double hx_judge_selection_db(const hx_judge *judge, size_t output);

#endif
