/* The legalizer's options, its steps, and what they share. */
#ifndef HX_NPU_LEGALIZE_STEPS_H
#define HX_NPU_LEGALIZE_STEPS_H

#include "data/sample_set.h"
#include "ir/module.h"
#include "ir/rewrite.h"

/* The most axes that every HTP op takes. */
#define HX_HTP_RANK 4

typedef struct hx_legalize_options {
    const hx_sample_set *samples; /* to measure on; with none, only the ranges of constants are known */
    int threads;
    bool for_half; /* floats will be float16, so rescale those that would leave its range */
    /* Optional. Nodes that will run on the CPU, and are better left whole. */
    bool (*stays_on_cpu)(const void *user, const hx_node *node);
    const void *user;
    const hx_sample_set *extremes; /* optional: more calls to measure on, beyond what the samples reach */
} hx_legalize_options;

/* The steps, in order. */

/* Takes integer multiples of constant frequencies modulo 2 pi, where only their sines and cosines are used. */
hx_status hx_reduce_angles(hx_graph **graph, hx_error *error);
/* Keeps indices, counts, phases and tests for NaN or infinity in float32. Does nothing without `stays_on_cpu`. */
hx_status hx_keep_exact_arithmetic(hx_graph **graph, const hx_legalize_options *options, hx_error *error);
/* Writes vector norms, running sums and long selections in forms that hold for any data. */
hx_status hx_apply_stable_forms(hx_graph **graph, const hx_legalize_options *options, hx_error *error);
/* Writes ops that HTP lacks in ones that it has. */
hx_status hx_apply_forms(hx_graph **graph, const hx_legalize_options *options, hx_error *error);
/* Has products with a few rows read a cache as it was, and its new rows beside it. */
hx_status hx_read_around_scatters(hx_graph **graph, hx_error *error);
/* Shrinks mask sentinels, and scales tensors by powers of two so that they stay inside float16. Nodes whose tensors
 * still do not fit stay in float32. */
hx_status hx_fit_half(hx_graph **graph, const hx_legalize_options *options, hx_error *error);
/* Carries values as float32, int32 or bool wherever that is exact, and makes indices non-negative. */
hx_status hx_fit_dtypes(hx_graph **graph, const hx_sample_set *samples, hx_guard *out_guards, hx_error *error);
/* Brings ranks down to HX_HTP_RANK, and moves an axis last for the ops that need it there. */
hx_status hx_fit_axes(hx_graph **graph, hx_error *error);

/* Whether the value is an output or an update. */
bool hx_leaves_graph(const hx_graph *graph, const hx_value *value);
/* Whether operand `index` holds elements that the op works on, rather than a condition, indices or a grid. */
bool hx_is_data_operand(const hx_node *node, int index);
/* The largest magnitude of operand `index` at which the op is right in float16. */
float hx_half_limit(const hx_node *node, int index);
/* For `1 / x < 0`, which tells -0 from 0: the quotient, if nothing else reads it. Its size then does not matter. */
const hx_node *hx_quotient_for_sign(const hx_node *comparison);
/* By value id: whether the value comes after a layer or a custom op. NULL when out of memory. */
bool *hx_find_layer_results(hx_arena *arena, const hx_graph *graph);

static inline bool hx_stays_on_cpu(const hx_legalize_options *options, const hx_node *node) {
    return options->stays_on_cpu && options->stays_on_cpu(options->user, node);
}

#endif
