/* Makes the interpreter break near ties as another computation of the same graph did, such as the NPU's.
 *
 * A decision is a node whose result jumps when its float operands change slightly: an argmax, a top-k, a comparison, a
 * floor. Two correct computations may decide a near tie differently, and then all that follows differs. So the
 * interpreter takes the other's result wherever the difference in their operands explains it. Elsewhere it keeps its
 * own, so a wrong decision still shows in the outputs. */
#ifndef HX_VERIFY_TIES_H
#define HX_VERIFY_TIES_H

#include "base/sqnr.h"
#include "ir/graph.h"

/* The node's result that can jump, or NULL if the node is no decision. */
const hx_value *hx_decided_result(const hx_node *node);

/* The other computation's contents of one of our values, as real numbers in our layout. */
typedef struct hx_counterpart {
    const float *reals; /* NULL if the other computation lacks the value */
    double step;        /* its quantization step, or 0 for a float */
} hx_counterpart;

typedef struct hx_other_run {
    /* Asks the other computation to keep a value in each call. False if it has no such value. */
    bool (*want)(void *user, const hx_value *value);
    /* Gives a value that `want` accepted. New memory comes from `arena`. */
    hx_status (*fetch)(void *user, const hx_value *value, hx_arena *arena, hx_counterpart *out, hx_error *error);
    void *user;
    double resolution; /* the relative rounding error of its floating-point type */
} hx_other_run;

typedef struct hx_ties {
    const hx_graph *graph;
    hx_other_run other;
    hx_arena arena;
    struct hx_tie_notes *notes; /* by value id */
    bool has_decisions;
} hx_ties;

/* Calls `other.want` for each decision and its operands. Call hx_ties_free after a failure too. */
hx_status hx_ties_init(hx_ties *ties, const hx_graph *graph, hx_other_run other, hx_error *error);
void hx_ties_free(hx_ties *ties);

/* Replaces a node's result with the other computation's at each near tie. An hx_adjust_fn; `user` is the hx_ties. */
hx_status hx_follow_ties(void *user, const hx_node *node, const void *const *in, void *const *out, hx_error *error);

typedef struct hx_tie_summary {
    double operand_db; /* the lowest SQNR among the operands of decisions that were followed */
    bool is_partial;   /* some decision could not be read from the other computation */
} hx_tie_summary;

/* After the last call: sums up, for each of the graph's outputs, the decisions that it depends on. */
void hx_ties_summarize(hx_ties *ties, hx_tie_summary *out_summaries);

#endif
