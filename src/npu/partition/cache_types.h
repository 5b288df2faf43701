/* Stores keys and values in the type in which the NPU multiplies by them, so that no call converts a whole cache. That
 * is float16, or an 8-bit or 16-bit encoding that all methods share. */
#ifndef HX_NPU_PARTITION_CACHE_TYPES_H
#define HX_NPU_PARTITION_CACHE_TYPES_H

#include "ir/module.h"
#include "npu/choices/choices.h"

typedef struct hx_cache_options {
    hx_choices *choices;
    bool keeps_state_types; /* for a .pte: the products are rewritten, but each call converts the state */
    bool keeps_accuracy;    /* the precisions were chosen to reach an accuracy, so a cache is not made narrower */
} hx_cache_options;

/* Takes legalized graphs, which may be quantized. */
hx_status hx_narrow_caches(hx_module *module, const hx_cache_options *options, hx_error *error);

#endif
