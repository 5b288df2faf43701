/* torchvision tells export that NMS keeps at least two boxes. So the file declares fixed sizes for keep[:1], keep[:2]
 * and everything computed from them, although an image may have fewer boxes. The importer keeps the true length of such
 * a tensor's first axis through ops known to preserve it. Any other op checks the assumption when it runs. */
#ifndef HX_IMPORT_BOUNDED_ASSUMED_H
#define HX_IMPORT_BOUNDED_ASSUMED_H

#include "import/bounded/adapters.h"

/* Whether the axis should stay bounded, because its declared `size` comes only from that assumption. */
bool hx_outlives_declared_size(const hx_tensor *tensor, int axis, int64_t size);

/* Call this before the adapter. Returns the length to give the first axis of each result, or NULL if the adapter will
 * set it. `broadcasts` says that the rule is pointwise. */
hx_value *hx_settle_assumed_lengths(hx_call *call, const hx_rule *rule, bool broadcasts);

#endif
