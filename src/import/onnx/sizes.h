/* ONNX computes sizes as small integer tensors. Usually those are constants. If an axis is bounded (core/lengths.h),
 * its tensor's Shape mixes constants with a length that is known only at run time. These functions follow each element
 * of such a tensor back to where it came from, so that the constants stay constants. */
#ifndef HX_IMPORT_ONNX_SIZES_H
#define HX_IMPORT_ONNX_SIZES_H

#include "import/core/rule.h"

/* Element `index` of the flattened x. */
hx_number hx_size_at(hx_builder *b, hx_value *x, int64_t index);
/* The tensor as a constant, if it is a short list of sizes that are all known. Otherwise the tensor itself. */
hx_tensor *hx_fold_known_sizes(hx_builder *b, hx_tensor *tensor);
/* If `end` is `start` plus a constant, as for the positions of a decoder's new tokens, gives that constant. */
bool hx_fixed_distance(hx_number start, hx_number end, int64_t *out);

#endif
