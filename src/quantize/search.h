/* Chooses the cheapest precisions that reach an accuracy, by measuring candidates on the CPU. */
#ifndef HX_QUANTIZE_SEARCH_H
#define HX_QUANTIZE_SEARCH_H

#include "quantize/plan_scorer.h"

/* Raises the w8a8 nodes of `plan` that no pin names, as little as it takes. Nodes made from one PyTorch node move
 * together, so that pins can say the same. If even float misses the thresholds, everything is raised to it. */
hx_status hx_search_plan(hx_plan_scorer *scorer, hx_precision *plan, hx_error *error);

/* Work, as a multiple of the same graph's at w8a8. */
double hx_relative_cost(const hx_quantizer *q, const hx_precision *plan);

#endif
