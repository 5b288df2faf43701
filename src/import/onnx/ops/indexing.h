#ifndef HX_IMPORT_ONNX_OPS_INDEXING_H
#define HX_IMPORT_ONNX_OPS_INDEXING_H

#include "import/onnx/op.h"

/* A cache with `update` written along `axis`, at positions [batch, length] that are each item's own. */
hx_value *hx_write_cache(hx_call *call, hx_value *cache, hx_value *update, int axis, hx_value *positions);

#endif
