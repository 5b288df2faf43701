/* Dropout, for the layers that include it, such as attention and LSTM. */
#ifndef HX_IMPORT_ATEN_DROPOUT_H
#define HX_IMPORT_ATEN_DROPOUT_H

#include "import/core/rule.h"

/* Whether to apply a dropout that was exported in training mode. Refuses the node unless compiling with --train. */
bool hx_dropout_is_live(hx_call *call, double probability);
/* Zeroes each element with this probability, and scales the rest up. */
hx_value *hx_drop_out(hx_call *call, hx_value *x, double probability);

#endif
