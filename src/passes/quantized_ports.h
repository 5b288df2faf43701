/* --port quantized. A port's encoding is known only after calibration, and the check needs float ports. So the casts at
 * those ports first become host ops, which keeps them out of the NPU's graph, and are removed after the check. */
#ifndef HX_PASSES_QUANTIZED_PORTS_H
#define HX_PASSES_QUANTIZED_PORTS_H

#include "passes/ports.h"

/* Makes host ops of the casts that quantize the chosen inputs, and dequantize the chosen outputs. */
void hx_hold_port_casts(const hx_method *method, const hx_port_options *options);
/* Removes those casts, so that the ports are quantized. Such an input is not guarded: every integer is in range. */
hx_status hx_remove_port_casts(hx_method *method, const hx_port_options *options, hx_error *error);
/* Gives a graph float ports again, for the debugger. */
hx_status hx_restore_port_casts(hx_graph **graph, hx_error *error);

#endif
