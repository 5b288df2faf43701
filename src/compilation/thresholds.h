/* --min-sqnr: the accuracy that each output needs. */
#ifndef HX_COMPILATION_THRESHOLDS_H
#define HX_COMPILATION_THRESHOLDS_H

#include "compilation/compilation.h"

hx_status hx_stage_parse_thresholds(hx_compilation *c, hx_error *error);
/* The SQNR in dB that the user asked of an output, or NAN. */
double hx_threshold_db(const hx_compilation *c, const hx_port *output);
/* The same, or else the SQNR below which any output is taken to be wrong. */
double hx_required_db(const hx_compilation *c, const hx_port *output);

#endif
