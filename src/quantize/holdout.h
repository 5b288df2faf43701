/* Splits samples into those that calibrate and those kept out, to judge the result on. */
#ifndef HX_QUANTIZE_HOLDOUT_H
#define HX_QUANTIZE_HOLDOUT_H

#include "base/arena.h"
#include "hexcast/compiler.h"

/* `count` is above 0 and below the number of samples. They are spread evenly, since data often comes sorted by class.
 * Calls that carry state stay in order: the last are kept out, and the result is judged on all. The two parts live as
 * long as the arena. False when out of memory. */
bool hx_hold_out(hx_arena *arena, hx_samples all, size_t count, bool has_state, hx_samples *out_calibration,
                 hx_samples *out_held);

#endif
