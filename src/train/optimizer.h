/* The optimizers' arithmetic, on plain arrays. */
#ifndef HX_TRAIN_OPTIMIZER_H
#define HX_TRAIN_OPTIMIZER_H

#include "base/error.h"
#include "hexcast/train.h"

/* A parameter that has a gradient. The first batch of a step writes its gradient straight to `gradient`. */
typedef struct hx_parameter {
    size_t count;
    float *values;   /* in a trainer, the session's buffer for this parameter */
    float *gradient; /* summed since the last step, and multiplied by the loss scale */
    float *fresh;    /* a later batch's gradient; NULL until a step has a second batch */
    float *first_moment, *second_moment;
} hx_parameter;

/* A stretch of one parameter: the unit of work that threads share. */
typedef struct hx_parameter_piece {
    const hx_parameter *parameter;
    size_t first, end;
    double result;
} hx_parameter_piece;

typedef double hx_piece_fn(const hx_parameter_piece *piece, const void *user);

/* The numbers of one step. */
typedef struct hx_update {
    float factor, rate, decay, momentum;
    float first_gain, correction, kept; /* for AdamW */
} hx_update;

/* Checks the options, and fills in their defaults. */
hx_status hx_settle_train_options(hx_train_options *options, hx_error *error);
/* For step number `step`, counting from 1, and gradients that are to be multiplied by `factor`. */
hx_update hx_plan_update(const hx_train_options *options, int64_t step, float factor);
/* `user` is the hx_update. */
hx_piece_fn hx_update_by_sgd, hx_update_by_adamw;
/* Adds `fresh` to `gradient`. `user` points to a float that multiplies it. */
hx_piece_fn hx_add_fresh_gradient;

#endif
