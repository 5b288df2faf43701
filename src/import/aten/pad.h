#ifndef HX_IMPORT_ATEN_PAD_H
#define HX_IMPORT_ATEN_PAD_H

#include "import/core/rule.h"

/* Pads the start and the end of the last axis, in one of F.pad's modes, such as "reflect". */
hx_value *hx_pad_both_ends(hx_call *call, hx_value *x, int64_t amount, const char *mode);

#endif
