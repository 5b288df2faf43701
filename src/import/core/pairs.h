/* Complex tensors, which the IR does not have. To the importer each is its torch.view_as_real, with a last axis of two
 * parts, so names, views, writes, weights and state work as for any tensor. Rules compute on the parts. */
#ifndef HX_IMPORT_CORE_PAIRS_H
#define HX_IMPORT_CORE_PAIRS_H

#include "import/core/importer.h"

typedef struct hx_complex {
    hx_value *real, *imag; /* of one shape. `imag` is NULL for a real number */
} hx_complex;

/* Looks through the joining and moving of pairs, so that a chain of complex ops never interleaves its parts. */
hx_complex hx_split_pairs(hx_builder *b, hx_value *pairs);
hx_value *hx_join_pairs(hx_builder *b, hx_complex z);
/* Zeros for a real number. */
hx_value *hx_imag_part(hx_builder *b, hx_complex z);

bool hx_is_complex_argument(const hx_argument *argument);
bool hx_arg_is_complex(const hx_call *call, const char *name);
bool hx_result_is_complex(const hx_call *call);
/* A tensor or a number, complex or not, in float32. */
hx_complex hx_arg_complex(hx_call *call, const char *name);
static inline void hx_yield_complex(hx_call *call, hx_complex z) { hx_yield(call, hx_join_pairs(call->b, z)); }

#endif
