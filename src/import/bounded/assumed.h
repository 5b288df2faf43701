/* torchvision tells export that NMS keeps at least two boxes. So the file declares a fixed size for keep[:1] and
 * keep[:2], and for all that is made from them, although a frame may have fewer. Such a tensor keeps its true length
 * along its first axis, through the ops that are known to pass it on. At any other op, the run checks the assumption.
 */
#ifndef HX_IMPORT_BOUNDED_ASSUMED_H
#define HX_IMPORT_BOUNDED_ASSUMED_H

#include "import/bounded/adapters.h"

/* Whether the tensor keeps its length along this axis, although the file declares `size`. */
bool hx_outlives_declared_size(const hx_tensor *tensor, int axis, int64_t size);

/* Before a rule is adapted. Returns the length that the first axis of each result must be given, or NULL if the
 * adapter sees to that. `broadcasts` says that the rule is pointwise. */
hx_value *hx_settle_assumed_lengths(hx_call *call, const hx_rule *rule, bool broadcasts);

#endif
