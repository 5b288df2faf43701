/* Dropout, which other layers hold too. */
#ifndef HX_IMPORT_ATEN_DROPOUT_H
#define HX_IMPORT_ATEN_DROPOUT_H

#include "import/core/rule.h"

/* Whether dropout that the model was exported with is to be applied. Unless the import is for a trainable program,
 * that refuses the node. */
bool hx_dropout_is_live(hx_call *call, double probability);
/* Zeroes each element with this probability, and scales the rest up. */
hx_value *hx_drop_out(hx_call *call, hx_value *x, double probability);

#endif
