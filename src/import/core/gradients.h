/* A lowering can have PyTorch's values without its gradient: pieces that meet at a kink each get none there, and a
 * branch that is not taken can still give zero times infinity. These mend that, and add nodes only in training. */
#ifndef HX_IMPORT_CORE_GRADIENTS_H
#define HX_IMPORT_CORE_GRADIENTS_H

#include "import/core/rule.h"

bool hx_will_differentiate(const hx_call *call);

/* PyTorch 2.14 changed the gradients of clamp, fmin and fmax at a tie. Those of the release that exported are used. */
bool hx_has_old_tie_gradients(const hx_call *call);
/* y, which is x limited to some bounds, with the whole gradient for an x that is exactly on one. */
hx_value *hx_with_closed_bounds(hx_call *call, hx_value *y, hx_value *x);
/* y, a pointwise function of x alone, with `slope` as its derivative whatever its formula's is. */
hx_value *hx_with_slope(hx_call *call, hx_value *y, hx_value *x, hx_value *slope);

/* x to the power of 1 / order. As for PyTorch's norms, the gradient at zero is zero. */
hx_value *hx_root(hx_call *call, hx_value *x, double order);

#endif
