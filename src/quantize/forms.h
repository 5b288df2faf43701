/* The rewrites that hx_reform chooses from. Each reads a quantizer's graph and statistics, and builds a float graph
 * with the same outputs. It sets *out_graph to NULL if it finds nothing to do.
 *
 * `choices` keeps what a rewrite derives from the statistics, under a hash of the weights concerned. A choice that is
 * there already is followed, so layers and methods that shared a weight before the rewrite still do after it. */
#ifndef HX_QUANTIZE_FORMS_H
#define HX_QUANTIZE_FORMS_H

#include "quantize/quantizer.h"

typedef hx_status hx_form_fn(const hx_quantizer *q, hx_table *choices, hx_graph **out_graph, hx_error *error);

hx_form_fn hx_rotate_streams, hx_split_neurons, hx_centre_keys;

#endif
