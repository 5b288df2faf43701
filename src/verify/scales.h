/* The size of the numbers that each value was computed from.
 *
 * A result can be far smaller than those: a detector's scores near zero, or a difference that cancels. Its SQNR is then
 * poor in any narrow format, though its error is too small to matter. */
#ifndef HX_VERIFY_SCALES_H
#define HX_VERIFY_SCALES_H

#include "ir/graph.h"

/* One for each value of a graph, by id. Start them as zeros. */
typedef struct hx_scale {
    double own;      /* its largest finite magnitude */
    double computed; /* the largest magnitude among the values that it was computed from */
    bool has_nan;    /* it held a NaN in the latest call */
} hx_scale;

/* Updates a value's scale from its contents in one call. Call this for the value's operands first. */
void hx_note_scale(hx_scale *scales, const hx_value *value, const void *data);
/* The largest absolute error in the value that is too small to matter. It is never above 0.001. */
double hx_negligible_error(const hx_scale *scales, const hx_value *value);

#endif
