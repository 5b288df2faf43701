/* What training aims at: some tensors of the graph, each with what it should be. The same code gives the gradients on
 * training calls and the scores on held-out ones. */
#ifndef HX_QUANTIZE_QAT_OBJECTIVE_H
#define HX_QUANTIZE_QAT_OBJECTIVE_H

#include "quantize/qat/options.h"
#include "verify/judge.h"

typedef enum hx_goal_kind {
    HX_GOAL_NUMBERS,       /* the least squared error */
    HX_GOAL_PROBABILITIES, /* the least KL divergence from other logits, along the last axis */
    HX_GOAL_LABELS         /* the least cross-entropy, with classes along axis 1 */
} hx_goal_kind;

typedef struct hx_goal {
    hx_goal_kind kind;
    size_t output;            /* in a graph that was encoded with the objective's `extra` */
    hx_type type;             /* of that output */
    bool is_hint;             /* an inner tensor, which guides training but is not scored */
    size_t piece_count;       /* each piece of a concatenation counts alike: see judge.h */
    const uint16_t *piece_of; /* NULL if there is one piece */
    const void *expected;     /* for the current call: floats, or int64 labels */
    float *floats;            /* room for the output in float32, if it has another type */
    double *weights;          /* by piece: multiplies its error in the loss */
    hx_sqnr *sums; /* by piece. With probabilities or labels, `signal` counts rows and `noise` is their loss */
    double right;  /* how many rows had the right first choice */
} hx_goal;

typedef struct hx_objective {
    hx_arena arena;
    hx_judge judge;
    hx_loss loss;
    HX_LIST(hx_goal) goals;
    HX_LIST(hx_value *) extra; /* the tensors of the float graph that have goals, and are not outputs */
} hx_objective;

/* Free the objective even if this fails. */
hx_status hx_objective_init(hx_objective *objective, const hx_graph *float_graph, const hx_qat_options *options,
                            hx_error *error);
void hx_objective_free(hx_objective *objective);

/* Adds one call to the goal's sums. If `gradient` is not NULL, it gets the gradient of the goal's part of the loss. */
hx_status hx_meet_goal(hx_goal *goal, const float *actual, float *gradient, hx_error *error);
void hx_clear_goals(hx_objective *objective);
/* Sets the weights from the sums over this many calls, so that each piece of each goal counts alike. */
void hx_weigh_goals(hx_objective *objective, size_t calls);
/* From the sums: the loss of each row, or the noise of the worst piece over its signal. */
double hx_goal_error(const hx_goal *goal);
hx_qat_score hx_objective_score(const hx_objective *objective, size_t calls);

#endif
