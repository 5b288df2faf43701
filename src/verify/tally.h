/* The error of one tensor over any number of calls: in all, and in each slice.
 * A slice is one index of one axis, such as a row, a column or a channel. */
#ifndef HX_VERIFY_TALLY_H
#define HX_VERIFY_TALLY_H

#include "base/arena.h"
#include "base/sqnr.h"
#include "ir/type.h"

typedef struct hx_tally {
    hx_type type;
    bool skips_nan; /* ignore NaN in the reference, and accept 65504 for infinity, as for fp16 */
    hx_sqnr whole;
    hx_sqnr *slices; /* the slices of axis 0, then those of axis 1, and so on */
    size_t slice_count;
    size_t element_count, unequal_count; /* summed over all calls */
    double largest_signal, largest_error;
} hx_tally;

/* False when out of memory. */
bool hx_tally_init(hx_tally *tally, hx_arena *arena, const hx_type *type);
void hx_tally_clear(hx_tally *tally);
/* Adds one call. Both buffers have the tally's type, whose encoding, if it has one, is per tensor. */
void hx_tally_add(hx_tally *tally, const void *expected, const void *actual);

typedef struct hx_slice_score {
    double db;
    int axis;
    int64_t index;
} hx_slice_score;

/* The slice with the lowest SQNR. A slice of small values gets as much quantization noise as one of large values. To be
 * fair to it, its signal counts as at least the average slice's, and at least the tensor's largest element squared. */
hx_slice_score hx_tally_worst_slice(const hx_tally *tally);

/* The real number that an element stands for. */
double hx_element_real(const hx_type *type, const void *data, size_t index);

#endif
