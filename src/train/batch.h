/* What goes into a batch besides the data, for all who run a training graph. */
#ifndef HX_TRAIN_BATCH_H
#define HX_TRAIN_BATCH_H

#include "hxp/training.h"

hx_status hx_check_label(int64_t label, int64_t classes, hx_error *error);

/* Fills a noise input. Each multiple of 2^-11 in 0..1 is equally likely, and fp16 holds them all. */
void hx_fill_noise(float *noise, size_t count, uint64_t seed);

#endif
