/* PyTorch's spatial ops take [N, C, ...] or [C, ...] with one to three spatial axes. The IR's take [N, ..., C] with two
 * or three. The permutes between the two cancel in a later pass. */
#ifndef HX_IMPORT_ATEN_SPATIAL_H
#define HX_IMPORT_ATEN_SPATIAL_H

#include "import/core/rule.h"

typedef struct hx_spatial {
    int count; /* of PyTorch's spatial axes */
    int first; /* the IR's spatial axis for the first of them: 1 if it is alone, else 0 */
    bool batched;
} hx_spatial;

/* Refuses an input of the wrong rank. */
hx_spatial hx_spatial_of(hx_call *call, const hx_value *x, int count);
hx_value *hx_to_channels_last(hx_builder *b, hx_spatial spatial, hx_value *x);
hx_value *hx_from_channels_last(hx_builder *b, hx_spatial spatial, hx_value *x);

/* Reads a per-axis argument into one of an hx_window's arrays. An added axis gets `neutral`, as do all by default. */
void hx_arg_window(hx_call *call, const char *name, hx_spatial spatial, int64_t neutral, int64_t *out);

#endif
