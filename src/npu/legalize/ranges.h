/* The magnitudes that a graph's values reach on the samples, and which values are masks. Arrays go by value id. */
#ifndef HX_NPU_LEGALIZE_RANGES_H
#define HX_NPU_LEGALIZE_RANGES_H

#include "base/span.h"
#include "npu/legalize/steps.h"

/* Measuring runs the whole graph, so it stops after this many calls. */
#define HX_MEASURED_CALLS 8

/* A magnitude above this counts as large. It is a quarter of float16's range, which leaves room for data unlike the
 * samples. It is also the largest divisor that HTP gets right, since HTP multiplies by a float16 reciprocal. */
#define HX_LARGE 16384.0f

/* Float16 holds every whole number up to this one. */
#define HX_LARGEST_WHOLE_HALF 2048.0f

/* A magnitude of this or more in a model is always a mask's sentinel, never a real quantity. */
#define HX_SURE_SENTINEL 1e9f

/* The magnitudes seen in a float32 value. All zero if it was not measured. */
typedef struct hx_magnitudes {
    bool measured;
    float largest;     /* the largest finite magnitude */
    float least_large; /* the smallest finite magnitude above HX_LARGE, or 0 if there is none */
    bool has_infinity, has_nan;
    bool has_other_than_0_and_1;

    bool is_open_mask; /* an input that is used as an attention mask, although its samples mask nothing */

    /* hx_find_sentinels sets these two. A sentinel is a huge number, such as -1e9, with which a mask hides an
     * element. */
    bool is_masked;   /* the value may hold a sentinel */
    bool is_absorbed; /* every use ends in an op, such as softmax, for which all huge numbers are alike */
} hx_magnitudes;

/* Measures each float32 value: constants by their contents, and other values by running the first few samples. The
 * graph is not run if it will be quantized and holds no mask. *out_ranges is allocated in `scratch`. */
hx_status hx_measure_ranges(const hx_graph *graph, const hx_legalize_options *options, hx_arena *scratch,
                            hx_magnitudes **out_ranges, hx_error *error);
/* Fills `seen`, in the order of hx_guarded_value, with the span of each input over the first `calls` samples, and of
 * each variable's initial contents. The graph is not run. */
hx_status hx_scan_samples(const hx_graph *graph, const hx_sample_set *samples, size_t calls, hx_arena *scratch,
                          hx_span *seen, hx_error *error);

/* Sets `is_open_mask` on the inputs that are added to attention scores, but whose samples mask nothing. */
hx_status hx_find_open_masks(const hx_graph *graph, hx_arena *scratch, hx_magnitudes *ranges, hx_error *error);
void hx_find_sentinels(const hx_graph *graph, hx_magnitudes *ranges);
/* Shrinks the mask values of an input, constant or variable to fit float16, provided that this changes no result. */
hx_value *hx_shrink_sentinels(hx_builder *b, hx_value *value, const hx_magnitudes *range);
/* A large constant that ordinary numbers are compared with or limited to, as in `depth < 65535`, must not shrink like a
 * sentinel. If the old node's operand is such a bound, returns what to use for it. Otherwise NULL. */
hx_value *hx_own_bound(hx_builder *b, const hx_node *node, int operand, const hx_magnitudes *ranges, bool for_half);

/* Raises the measured peaks of long sums, and of values computed from them, to what they reach if no term cancels. */
hx_status hx_allow_for_full_sums(const hx_graph *graph, hx_arena *scratch, hx_magnitudes *ranges, hx_error *error);

#endif
