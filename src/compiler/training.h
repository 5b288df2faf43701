/* Turns a model's graph into the joint forward and backward graph that hxp/training.h describes. */
#ifndef HX_COMPILER_TRAINING_H
#define HX_COMPILER_TRAINING_H

#include "compiler/models.h"

/* Fails unless the graph's first output can be compared with a target, by --loss mse or cross-entropy. */
hx_status hx_check_takes_target(const hx_graph *graph, hx_loss loss, hx_error *error);

/* Gives the first method its loss and gradients, and its samples a made-up target. */
hx_status hx_add_training(hx_models *models, hx_loss loss, bool targets_npu, hx_error *error);

#endif
