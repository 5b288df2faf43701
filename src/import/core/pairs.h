/* The IR has no complex dtype. The importer holds a complex tensor as torch.view_as_real gives it: with a last axis of
 * (real, imaginary) "pairs". So views, writes, weights and state need no special case. Rules compute on the two
 * parts. */
#ifndef HX_IMPORT_CORE_PAIRS_H
#define HX_IMPORT_CORE_PAIRS_H

#include "import/core/importer.h"

typedef struct hx_complex {
    hx_value *real, *imag; /* both have the same shape. `imag` is NULL if the number is real */
} hx_complex;

/* Splits pairs into their two parts. If the pairs were joined by hx_join_pairs and only moved since, the original parts
 * are used, so a chain of complex ops never interleaves them. */
hx_complex hx_split_pairs(hx_builder *b, hx_value *pairs);
hx_value *hx_join_pairs(hx_builder *b, hx_complex z);
/* The imaginary part, which is all zeros if z is real. */
hx_value *hx_imag_part(hx_builder *b, hx_complex z);

bool hx_is_complex_argument(const hx_argument *argument);
bool hx_arg_is_complex(const hx_call *call, const char *name);
bool hx_result_is_complex(const hx_call *call);
/* Reads a tensor or a number, complex or real, as parts of dtype b->real. */
hx_complex hx_arg_complex(hx_call *call, const char *name);
static inline void hx_yield_complex(hx_call *call, hx_complex z) { hx_yield(call, hx_join_pairs(call->b, z)); }

#endif
