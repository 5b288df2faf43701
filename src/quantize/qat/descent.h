/* Gradient descent on what a graph learns: runs the training graph, sums its gradients, and takes steps of Adam. */
#ifndef HX_QUANTIZE_QAT_DESCENT_H
#define HX_QUANTIZE_QAT_DESCENT_H

#include "quantize/qat/float_graphs.h"

typedef struct hx_learned_piece {
    const hx_learned *learned;
    hx_parameter_piece span;
} hx_learned_piece;

typedef struct hx_descent {
    hx_learning *learning;
    hx_graph *graph;
    hx_evaluator evaluator;
    HX_LIST(hx_learned_piece) pieces;
    size_t calls; /* since the last step */
    hx_update updates[HX_LEARNED_KIND_COUNT];
} hx_descent;

/* The descent may not move. Free it even if this fails. */
hx_status hx_descent_init(hx_descent *descent, hx_learning *learning, hx_objective *objective, int threads,
                          hx_error *error);
void hx_descent_free(hx_descent *descent);
/* Adds the gradients of one call. The goals must expect its results. */
hx_status hx_add_gradients(hx_descent *descent, void **inputs, hx_error *error);
/* Takes step number `step`, counting from 1, of `steps` in all. `boost` multiplies the learning rates, but never raises
 * that of the ranges. */
void hx_take_step(hx_descent *descent, int64_t step, int64_t steps, double boost);
/* Saves the learned values, or goes back to those that were saved last. They start out saved. */
void hx_save_learned(hx_descent *descent);
void hx_restore_learned(hx_descent *descent);

#endif
