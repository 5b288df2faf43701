#include "import/aten/search.h"

#include <math.h>

#include "import/core/axes.h"
#include "import/core/elementwise.h"

/* Whether the search for x goes on past `boundary`. Written with a negation so that NaN sorts last. */
static hx_value *goes_past(hx_builder *b, hx_value *boundary, hx_value *x, bool right) {
    return hx_not(b, right ? hx_less(b, x, boundary) : hx_at_most(b, x, boundary));
}

/* Up to this many boundaries, comparing with them all is cheaper than the gathers of a binary search. */
#define FEW_BOUNDARIES 64

hx_value *hx_search_rows(hx_builder *b, hx_value *boundaries, hx_value *x, int64_t length, bool right) {
    if (length <= FEW_BOUNDARIES) {
        hx_value *passed = goes_past(b, hx_unsqueeze(b, boundaries, 1), hx_unsqueeze(b, x, 2), right);
        return hx_count_true(b, passed, 1 << 2, HX_I32);
    }
    hx_value *first = hx_full(b, HX_I32, x->type.shape, 0);
    while (length > 0) {
        int64_t half = (length + 1) / 2;
        hx_value *middle = hx_gather_elements(b, boundaries, hx_plus(b, first, (double)half - 1), 1);
        first = hx_where(b, goes_past(b, middle, x, right), hx_plus(b, first, (double)half), first);
        length -= half;
    }
    return first;
}

hx_value *hx_is_among(hx_builder *b, hx_value *x, hx_value *set) {
    int64_t length = hx_count(set);
    if (HX_MIN(length, hx_count(x)) <= FEW_BOUNDARIES)
        return hx_reduce_truth(b, HX_OP_AMAX, hx_equal(b, hx_unsqueeze(b, x, 1), set), 1 << 1);
    hx_value *sorted = hx_emit(b, HX_OP_TOPK, &set, 1, &(hx_attr){.select = {.smallest = true, .k = length}});
    /* The sort puts NaN last, but the search would step past it, so it is replaced by infinity. */
    hx_value *boundaries = hx_has_float_dtype(set) ? hx_replace(b, sorted, hx_is_nan(b, sorted), INFINITY) : sorted;
    hx_value *places = hx_search_rows(b, hx_unsqueeze(b, boundaries, 0), hx_unsqueeze(b, x, 0), length, false);
    places = hx_binary_number(b, HX_OP_MIN, hx_flatten(b, places), (double)length - 1);
    return hx_equal(b, hx_gather(b, sorted, places, 0), x);
}
