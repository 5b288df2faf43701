#include <stdlib.h>

#include "import/core/gradients.h"

#include "import/core/elementwise.h"
#include "import/core/importer.h"

bool hx_will_differentiate(const hx_call *call) { return call->state->importer->settings.mode == HX_IMPORT_TRAINING; }

bool hx_has_old_tie_gradients(const hx_call *call) {
    const char *version = call->state->importer->archive->exported.torch_version;
    if (!hx_will_differentiate(call) || !version) return false;
    char *rest;
    return strtol(version, &rest, 10) == 2 && *rest == '.' && strtol(rest + 1, NULL, 10) < 14;
}

hx_value *hx_with_closed_bounds(hx_call *call, hx_value *y, hx_value *x) {
    return hx_will_differentiate(call) ? hx_where(call->b, hx_equal(call->b, x, y), x, y) : y;
}

hx_value *hx_with_slope(hx_call *call, hx_value *y, hx_value *x, hx_value *slope) {
    hx_builder *b = call->b;
    if (!hx_will_differentiate(call) || hx_is_constant(x)) return y;
    /* `term` has the value 0 and the derivative `slope`. It is NaN if x or the slope is not finite. */
    hx_value *term = hx_mul(b, hx_sub(b, x, hx_unary(b, HX_OP_DETACH, x)), hx_unary(b, HX_OP_DETACH, slope));
    return hx_add(b, hx_unary(b, HX_OP_DETACH, y), hx_replace(b, term, hx_is_nan(b, term), 0));
}

hx_value *hx_root(hx_call *call, hx_value *x, double order) {
    hx_builder *b = call->b;
    if (!hx_will_differentiate(call) || order <= 1) return hx_power(b, x, 1 / order);
    hx_value *is_zero = hx_is(b, x, 0);
    return hx_replace(b, hx_power(b, hx_replace(b, x, is_zero, 1), 1 / order), is_zero, 0);
}
