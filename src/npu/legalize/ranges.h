/* What is known of the numbers in a graph's values. Each array is indexed by value id. */
#ifndef HX_NPU_LEGALIZE_RANGES_H
#define HX_NPU_LEGALIZE_RANGES_H

#include "npu/legalize/steps.h"

/* Measuring runs the whole graph, so it stops after this many calls. */
#define HX_MEASURED_CALLS 8

/* Magnitudes above this are large: a quarter of float16's range, which leaves room for data that was not measured.
 * It is also the largest divisor that HTP gets right, since it multiplies by a float16 reciprocal. */
#define HX_LARGE 16384.0f

/* Float16 holds every whole number up to this one. */
#define HX_LARGEST_WHOLE_HALF 2048.0f

/* The magnitudes seen in a float32 value. All zero if it was not measured. */
typedef struct hx_magnitudes {
    bool measured;
    float largest;     /* of the finite ones */
    float least_large; /* the smallest of the large ones, or 0 */
    bool has_infinity, has_nan;
    bool has_other_than_0_and_1;

    bool is_open_mask; /* set by hx_find_open_masks */

    /* Set by hx_find_sentinels. */
    bool is_masked;   /* may hold a sentinel: a huge number that stands for "leave this out" */
    bool is_absorbed; /* every use ends in an op that gives the same for any huge number */
} hx_magnitudes;

/* Scans the constants, and runs the graph on the first few samples, unless it is to be quantized and has no masks. */
hx_status hx_measure_ranges(const hx_graph *graph, const hx_legalize_options *options, hx_magnitudes *ranges,
                            hx_error *error);

/* Takes the inputs that are added to attention scores for masks, though the samples hide nothing. */
hx_status hx_find_open_masks(const hx_graph *graph, hx_magnitudes *ranges, hx_error *error);
void hx_find_sentinels(const hx_graph *graph, hx_magnitudes *ranges);
/* An input, constant or variable with its sentinels made small enough for float16, if that changes no result. */
hx_value *hx_shrink_sentinels(hx_builder *b, hx_value *value, const hx_magnitudes *range);

/* Raises the magnitudes of long sums, and of what follows from them, to what a full mask or a biased input gives. */
hx_status hx_allow_for_full_sums(const hx_graph *graph, hx_magnitudes *ranges, hx_error *error);

#endif
