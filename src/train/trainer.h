/* The inside of a trainer. */
#ifndef HX_TRAIN_TRAINER_H
#define HX_TRAIN_TRAINER_H

#include "hxp/training.h"
#include "runtime/program.h"
#include "train/optimizer.h"

typedef struct hx_trainer_tensor {
    hx_tensor_info info;
    void *data;
} hx_trainer_tensor;

typedef struct hx_train_counters {
    int64_t steps, batches;
    int64_t scale_exponent, quiet_batches; /* loss scale = 2^exponent; batches in a row with small gradients */
} hx_train_counters;

struct hx_trainer {
    hx_session *session;
    hx_arena arena;
    hx_train_options options; /* with the defaults filled in */
    hx_loss loss;
    int64_t classes;
    size_t method_index;
    const hx_method_info *method;
    size_t model_inputs, noise_inputs;
    hx_batch batch;        /* of the model's inputs and the target */
    int64_t weights_outer; /* the loss weights are laid out as [weights_outer][batch rows][inner] */

    hx_input *inputs;
    void **own_inputs; /* buffers for the inputs that follow the model's */
    hx_output *outputs;
    void **saved_state; /* by variable: the state before the batch, restored if the batch fails */

    hx_parameter *parameters; /* the parameters that have a gradient, in the order of the outputs */
    size_t parameter_count;
    hx_program *program;               /* owns the next two, which a device's NPU writes in place */
    void *gradients, *fresh_gradients; /* every parameter's `gradient`, and every parameter's `fresh` */
    HX_LIST(hx_parameter_piece) pieces;
    size_t element_count;   /* in all the parameters */
    float gradient_scale;   /* the loss scale of the step's first batch */
    double gradient_weight; /* the number of loss terms that the summed gradients cover */
    bool has_gradients;
    hx_train_counters counters;
    HX_LIST(hx_trainer_tensor) state;
};

/* Sets each parameter's `gradient`, or its `fresh`. */
hx_status hx_allocate_gradients(hx_trainer *trainer, bool are_fresh, hx_error *error);

/* Calls `function` on each piece, on the session's threads, and keeps each result in its piece. */
void hx_for_each_piece(hx_trainer *trainer, hx_piece_fn *function, const void *user);

#endif
