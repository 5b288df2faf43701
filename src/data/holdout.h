/* Holds some calibration samples out, so that the quantized program is judged on data that it was not calibrated on. */
#ifndef HX_DATA_HOLDOUT_H
#define HX_DATA_HOLDOUT_H

#include "data/state_flow.h"

/* Moves `count` calls, at least one but not all, from the calibration data to the check samples, replacing those. They
 * are spread evenly, since data often comes sorted by class. If the graph carries state, the last calls are held out
 * instead, and the earlier calls of their sequence run first as a warm-up. The sets last as long as the hx_ir. */
hx_status hx_hold_out(hx_method_samples *samples, const hx_graph *graph, size_t count, hx_error *error);
/* Likewise holds out the run of calls from `first` to before `end`. */
hx_status hx_hold_out_run(hx_method_samples *samples, const hx_graph *graph, size_t first, size_t end, hx_error *error);

#endif
