/* Arithmetic on complex numbers, each given as its two parts. */
#ifndef HX_IMPORT_ATEN_COMPLEX_H
#define HX_IMPORT_ATEN_COMPLEX_H

#include "import/core/pairs.h"

hx_complex hx_conjugate(hx_builder *b, hx_complex z);
hx_complex hx_complex_product(hx_builder *b, hx_complex x, hx_complex y);
hx_complex hx_complex_quotient(hx_builder *b, hx_complex x, hx_complex y);
hx_complex hx_complex_times(hx_builder *b, hx_complex z, double number);
hx_value *hx_magnitude(hx_call *call, hx_complex z);
/* Rules for complex operands, which replace the real rules of the same names. The table ends in {0}. */
extern const hx_rule hx_complex_arithmetic[];

#endif
