/* Splits samples into those that calibrate and those kept out, to judge the result on. */
#ifndef HX_DATA_HOLDOUT_H
#define HX_DATA_HOLDOUT_H

#include "data/state_flow.h"

/* Moves `count` calls, at least one but not all, from the calibration data to the check, in place of what that had.
 *
 * They are spread evenly, since data often comes sorted by class. Where the graph carries state, the last calls are
 * kept out instead, and the earlier calls of their sequence warm up the check. The sets last as long as the hx_ir. */
hx_status hx_hold_out(hx_method_samples *samples, const hx_graph *graph, size_t count, hx_error *error);

#endif
