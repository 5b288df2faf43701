/* The legalizer's options, its steps, and the queries that the steps share. `scratch` lasts until hx_legalize
 * returns. */
#ifndef HX_NPU_LEGALIZE_STEPS_H
#define HX_NPU_LEGALIZE_STEPS_H

#include "data/sample_set.h"
#include "ir/module.h"
#include "ir/rewrite.h"

/* Every HTP op accepts tensors of up to this rank. */
#define HX_HTP_RANK 4

typedef struct hx_legalize_options {
    const hx_sample_set *samples; /* for measuring value ranges; if NULL, only constants have known ranges */
    int threads;
    bool for_half; /* floats will be computed in float16, so rescale tensors that would leave its range */
    /* Optional. Says which nodes will run on the CPU, so that they are not rewritten for the NPU. */
    bool (*stays_on_cpu)(const void *user, const hx_node *node);
    const void *user;
    const hx_sample_set *extremes; /* optional: synthetic calls to measure too, with more extreme values */
    struct hx_choices *choices;    /* see npu/choices/choices.h; if NULL, the rules make every choice */
} hx_legalize_options;

/* The steps, in order. */

/* Reduces position * frequency modulo 2 pi, where only its sine and cosine are used, as in rotary embeddings. */
hx_status hx_reduce_angles(hx_graph **graph, hx_arena *scratch, hx_error *error);
/* Keeps indices, counts, phases, and tests for NaN or infinity, in float32. Does nothing if `stays_on_cpu` is NULL. */
hx_status hx_keep_exact_arithmetic(hx_graph **graph, const hx_legalize_options *options, hx_arena *scratch,
                                   hx_error *error);
/* Rewrites vector norms, cumulative sums, and long top-k and argmax ops, so that HTP gets them right on any data. */
hx_status hx_apply_stable_forms(hx_graph **graph, const hx_legalize_options *options, hx_error *error);
/* Makes attention over a KV cache read the old cache and the new rows side by side. */
hx_status hx_attend_beside_caches(hx_graph **graph, const hx_legalize_options *options, hx_error *error);
/* Rewrites each op that HTP lacks, or gets wrong, in terms of ops that it has. */
hx_status hx_apply_forms(hx_graph **graph, const hx_legalize_options *options, hx_error *error);
/* Makes any other product with a KV cache read the old cache and the few new rows separately. */
hx_status hx_read_around_scatters(hx_graph **graph, hx_error *error);
/* Shrinks mask sentinels, and scales tensors by powers of two so that they stay inside float16. Nodes whose tensors
 * still do not fit stay in float32. */
hx_status hx_fit_half(hx_graph **graph, const hx_legalize_options *options, hx_arena *scratch, hx_error *error);
/* Converts values to float32, int32 or bool wherever that is exact, and makes indices non-negative. */
hx_status hx_fit_dtypes(hx_graph **graph, const hx_sample_set *samples, hx_arena *scratch, hx_guard *out_guards,
                        hx_error *error);
/* Reduces each tensor's rank to HX_HTP_RANK, and moves an op's axis to the end if HTP needs it there. */
hx_status hx_fit_axes(hx_graph **graph, hx_error *error);

/* Whether the value is a graph output, or the new contents of a variable. */
bool hx_leaves_graph(const hx_graph *graph, const hx_value *value);
/* Whether operand `index` holds elements that the op works on, rather than a condition, indices or a grid. */
bool hx_is_data_operand(const hx_node *node, int index);
/* The largest magnitude of operand `index` at which the op is right in float16. */
float hx_half_limit(const hx_node *node, int index);
/* Matches the sign test `1 / x < 0`, which tells -0 from 0, and returns its DIV node, or else NULL. Nothing else reads
 * that quotient, so it does not matter if the quotient overflows. */
const hx_node *hx_quotient_for_sign(const hx_node *comparison);
/* Marks, by value id, each value that depends on a product, a convolution or a custom op. NULL when out of memory. */
bool *hx_find_layer_results(hx_arena *arena, const hx_graph *graph);

static inline bool hx_stays_on_cpu(const hx_legalize_options *options, const hx_node *node) {
    return options->stays_on_cpu && options->stays_on_cpu(options->user, node);
}

#endif
