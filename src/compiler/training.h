/* Turns a model's graph into the joint forward and backward graph that hxp/training.h describes. */
#ifndef HX_COMPILER_TRAINING_H
#define HX_COMPILER_TRAINING_H

#include "compiler/models.h"

/* Gives the first method its loss and gradients, and its samples a made-up target. */
hx_status hx_add_training(hx_models *models, hx_loss loss, bool targets_npu, hx_error *error);

#endif
