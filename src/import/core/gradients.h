/* A lowering can compute PyTorch's values and still have a different gradient: at a kink, for example, or where an
 * unselected branch contributes 0 * inf. These helpers correct the gradient. They add nodes only when training. */
#ifndef HX_IMPORT_CORE_GRADIENTS_H
#define HX_IMPORT_CORE_GRADIENTS_H

#include "import/core/rule.h"

bool hx_will_differentiate(const hx_call *call);

/* True when training a model exported before PyTorch 2.14, which changed the gradient of clamp, fmin and fmax at
 * ties. */
bool hx_has_old_tie_gradients(const hx_call *call);
/* Returns y, which is x after clamping, such that an x exactly on a bound gets the full gradient instead of none. */
hx_value *hx_with_closed_bounds(hx_call *call, hx_value *y, hx_value *x);
/* Returns y, a pointwise function of x, such that its derivative is `slope` instead of that of its formula. */
hx_value *hx_with_slope(hx_call *call, hx_value *y, hx_value *x, hx_value *slope);

/* x to the power of 1 / order. The gradient at zero is zero, as it is for PyTorch's norms. */
hx_value *hx_root(hx_call *call, hx_value *x, double order);

#endif
