/* The layout of a trainable program, shared by the compiler and the trainer. It is part of the file format.
 *
 * The inputs of the method "train" are: the model's inputs; uniform noise for each dropout; the target and a weight for
 * each loss term, unless the model computes its own loss; and the loss scale. Its outputs are the loss, a weighted mean
 * of the terms, and then the gradient of scale * (weighted sum of terms) for each parameter that has a gradient. */
#ifndef HX_HXP_TRAINING_H
#define HX_HXP_TRAINING_H

#include "hexcast/train.h"

#define HX_TRAIN_METHOD "train"
#define HX_NOISE_PREFIX "train.noise_"
#define HX_TARGET_INPUT "target"
#define HX_WEIGHTS_INPUT "train.weights"
#define HX_SCALE_INPUT "train.scale"

#define HX_LOSS_NOTE "loss"       /* holds the result of hx_loss_name */
#define HX_CLASSES_NOTE "classes" /* holds the number of classes for cross-entropy, in decimal */

/* Targets with this label are left out of the loss. It is PyTorch's default ignore_index. */
#define HX_IGNORED_LABEL (-100)

static inline const char *hx_loss_name(hx_loss loss) {
    return loss == HX_LOSS_MSE ? "mse" : loss == HX_LOSS_CROSS_ENTROPY ? "cross-entropy" : "model";
}

#endif
