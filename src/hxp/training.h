/* What the compiler and the trainer agree on about a trainable program. It is part of the file format.
 *
 * The method "train" takes the model's inputs; then uniform noise for each dropout; then, unless the model computes its
 * own loss, the target and a weight for each of its terms; and last the scale. It gives the loss, which is the weighted
 * mean of the terms, and then the gradient of scale * (their weighted sum) for each parameter that has one. */
#ifndef HX_HXP_TRAINING_H
#define HX_HXP_TRAINING_H

#include "hexcast/train.h"

#define HX_TRAIN_METHOD "train"
#define HX_NOISE_PREFIX "train.noise_"
#define HX_TARGET_INPUT "target"
#define HX_WEIGHTS_INPUT "train.weights"
#define HX_SCALE_INPUT "train.scale"

#define HX_LOSS_NOTE "loss"       /* hx_loss_name */
#define HX_CLASSES_NOTE "classes" /* for cross-entropy, in decimal */

/* PyTorch's default: a label that counts for nothing. */
#define HX_IGNORED_LABEL (-100)

static inline const char *hx_loss_name(hx_loss loss) {
    return loss == HX_LOSS_MSE ? "mse" : loss == HX_LOSS_CROSS_ENTROPY ? "cross-entropy" : "model";
}

#endif
