/* Chooses the cheapest precisions that reach a given accuracy, by measuring candidate plans on the CPU. */
#ifndef HX_QUANTIZE_SEARCH_H
#define HX_QUANTIZE_SEARCH_H

#include "quantize/plan_scorer.h"

/* Fills `plan` with w8a8, and raises as few unpinned nodes to w8a16 or float as it takes to meet the scorer's
 * thresholds. All nodes from one PyTorch node get the same precision, so that the choice can be saved as pins. If even
 * float misses the thresholds, every unpinned node is raised to float. */
hx_status hx_search_plan(hx_plan_scorer *scorer, hx_precision *plan, hx_error *error);

/* The graph's simulated cycles under `plan`, or 0 if there is no simulator for the target. */
hx_status hx_plan_cycles(const hx_quantizer *q, const hx_precision *plan, double *out_cycles, hx_error *error);
/* Estimates the work of running the graph under `plan`, as a multiple of the work at w8a8 throughout. */
double hx_relative_cost(const hx_quantizer *q, const hx_precision *plan);

#endif
