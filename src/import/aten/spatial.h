/* Layout conversion for spatial ops. PyTorch's take [N, C, ...] or [C, ...] with one to three spatial axes, and the
 * IR's take [N, ..., C] with two or three. A later pass cancels the permutes between consecutive layers. */
#ifndef HX_IMPORT_ATEN_SPATIAL_H
#define HX_IMPORT_ATEN_SPATIAL_H

#include "import/core/rule.h"

typedef struct hx_spatial {
    int count; /* the number of spatial axes in PyTorch */
    int first; /* 1 if a leading spatial axis of length 1 is added to a 1-D op, and otherwise 0 */
    bool batched;
} hx_spatial;

/* Describes x as the input of an op with `count` spatial axes. Refuses the node if x has the wrong rank. */
hx_spatial hx_spatial_of(hx_call *call, const hx_value *x, int count);
hx_value *hx_to_channels_last(hx_builder *b, hx_spatial spatial, hx_value *x);
hx_value *hx_from_channels_last(hx_builder *b, hx_spatial spatial, hx_value *x);

/* Reads a per-axis argument, such as `stride`. `neutral` is its default, and its value on an added axis. */
void hx_arg_window(hx_call *call, const char *name, hx_spatial spatial, int64_t neutral, int64_t *out);
/* Reads `padding` into both sides of the window. ONNX's padding may be uneven, and then also gives `padding_after`. */
void hx_arg_padding(hx_call *call, hx_spatial spatial, hx_window *window);

#endif
