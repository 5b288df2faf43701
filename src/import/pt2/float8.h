/* Weights in float8, as torchao's weight-only configuration makes. Each is read as the float16 that holds it exactly.
 * Nothing may round to float8, so only weights and their views are supported. */
#ifndef HX_IMPORT_PT2_FLOAT8_H
#define HX_IMPORT_PT2_FLOAT8_H

#include "import/core/exported.h"

typedef enum hx_float8 { HX_NOT_FLOAT8, HX_FLOAT8_E4M3, HX_FLOAT8_E5M2 } hx_float8;

/* Replaces the tensor's storage, which is in this format, by a float16 copy. */
hx_status hx_widen_float8(hx_unpacked *owner, hx_float8 format, hx_stored *stored, hx_error *error);
/* Clears `unsupported` on the float8 weights and views that are declared as float16. */
void hx_admit_float8_weights(hx_exported *exported);

#endif
