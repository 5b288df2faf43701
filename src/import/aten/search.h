/* Searching in a sorted sequence or a set. The cost grows with the logarithm of its length. */
#ifndef HX_IMPORT_ATEN_SEARCH_H
#define HX_IMPORT_ATEN_SEARCH_H

#include "import/core/rule.h"

/* torch.searchsorted, for boundaries [rows, length] and x [rows, count]. Gives one int32 position for each x. */
hx_value *hx_search_rows(hx_builder *b, hx_value *boundaries, hx_value *x, int64_t length, bool right);
/* torch.isin, for two vectors. */
hx_value *hx_is_among(hx_builder *b, hx_value *x, hx_value *set);

#endif
