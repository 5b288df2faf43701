/* Trains a program that was compiled with `trainable`, step by step, from memory. Structs follow the rules in
 * runtime.h.
 *
 * A trainer changes its session's parameters in place, so the session's `forward` method uses them at once, and
 * hx_session_get_variable and hx_session_set_variable save and swap them. */
#ifndef HEXCAST_TRAIN_H
#define HEXCAST_TRAIN_H

#include "hexcast/batch.h"
#include "hexcast/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hx_loss {
    HX_LOSS_NONE = 0,
    HX_LOSS_MSE = 1,           /* mean squared error of the first output */
    HX_LOSS_CROSS_ENTROPY = 2, /* of the first output, as logits with the classes along axis 1 */
    HX_LOSS_MODEL = 3          /* the model computes the loss: its first output that has a single element */
} hx_loss;

typedef enum hx_optimizer { HX_OPTIMIZER_ADAMW = 0, HX_OPTIMIZER_SGD = 1 } hx_optimizer;

/* The optimizers and their defaults are torch.optim's. */
typedef struct hx_train_options {
    size_t size;
    hx_optimizer optimizer;
    double learning_rate;     /* 0: 0.001 */
    double weight_decay;      /* 0: 0.01 for AdamW and none for SGD; negative: none */
    double momentum;          /* for AdamW, its first beta. 0: 0.9 for AdamW and none for SGD; negative: none */
    double max_gradient_norm; /* 0: no clipping */
    int64_t warmup_steps;     /* the learning rate rises linearly over this many steps */
    int64_t cosine_steps;     /* the rate then falls along half a cosine, and reaches zero at this step */
    uint64_t seed;            /* the seed for dropout and other random numbers */
} hx_train_options;

typedef struct hx_trainer hx_trainer;

/* The session must outlive the trainer. */
HX_API hx_status hx_trainer_create(hx_session *session, const hx_train_options *options, hx_trainer **out_trainer,
                                   hx_error *error);
HX_API void hx_trainer_destroy(hx_trainer *trainer);

HX_API hx_loss hx_trainer_loss(const hx_trainer *trainer);
/* What one batch holds: the model's inputs, then `target` unless the loss is the model's own. NULL past the end. */
HX_API const hx_tensor_info *hx_trainer_input(const hx_trainer *trainer, size_t input);
/* The batch axes of the trainer's inputs, and whether a short batch may be padded. `outputs` is not set. */
HX_API const hx_batch *hx_trainer_batch(const hx_trainer *trainer);

/* Computes a batch's loss, and adds its gradients to those accumulated since the last step. For a short batch, set
 * `rows` to the number of real rows and pad with copies of any real rows; this needs HX_BATCH_INDEPENDENT. 0 means a
 * full batch. A loss or gradient that is not finite is an error, and changes nothing. */
HX_API hx_status hx_trainer_backward(hx_trainer *trainer, const hx_input *batch, size_t input_count, int64_t rows,
                                     double *out_loss, hx_error *error);
/* Updates the parameters by the mean of the gradients added. `out_gradient_norm` may be NULL. */
HX_API hx_status hx_trainer_step(hx_trainer *trainer, double *out_gradient_norm, hx_error *error);
HX_API int64_t hx_trainer_step_count(const hx_trainer *trainer);

/* Lists the trainer's own state, such as the optimizer's moments, as named tensors; NULL past the end. To checkpoint,
 * save these with the session's variables after a step. To resume exactly, write them back through *out_data. */
HX_API const hx_tensor_info *hx_trainer_state(hx_trainer *trainer, size_t index, void **out_data);

#ifdef __cplusplus
}
#endif
#endif
