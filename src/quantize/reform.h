/* Rewrites a transformer into a form that has the same outputs, but fewer outliers for 8-bit activations to cover. */
#ifndef HX_QUANTIZE_REFORM_H
#define HX_QUANTIZE_REFORM_H

#include "data/state_flow.h"
#include "quantize/options.h"

/* Sets each method's entry in `out_graphs` to its new form, or leaves it NULL if the method is best as it is. Only w8a8
 * has new forms, and pins do not affect them. Methods with the same weights follow the choices that are made for method
 * `first`, so they still share their weights. Destroy the graphs even if this fails. */
hx_status hx_reform(const hx_module *module, const hx_method_samples *samples, const hx_quantize_options *options,
                    size_t first, hx_graph **out_graphs, hx_error *error);

#endif
