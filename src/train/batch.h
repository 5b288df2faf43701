/* Labels and dropout noise for a training batch, shared by the trainer and the compiler's checks. */
#ifndef HX_TRAIN_BATCH_H
#define HX_TRAIN_BATCH_H

#include "hxp/training.h"
#include "ir/random.h"

hx_status hx_check_label(int64_t label, int64_t classes, hx_error *error);

/* Fills a dropout noise input with uniform multiples of 2^-11 in [0, 1), all of which fp16 represents exactly. */
void hx_fill_noise(float *noise, size_t count, hx_random_state state, size_t input);

#endif
