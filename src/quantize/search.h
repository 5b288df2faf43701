/* Finds the cheapest layers to raise so that the outputs reach their thresholds, by trials on the CPU. */
#ifndef HX_QUANTIZE_SEARCH_H
#define HX_QUANTIZE_SEARCH_H

#include "quantize/cross_validation.h"
#include "verify/sensitivity.h"

typedef struct hx_plan_cost {
    double cycles;   /* simulated, of all the methods; 0 if that was not done */
    double relative; /* see hx_relative_cost; that of the costliest method */
} hx_plan_cost;

static inline bool hx_is_cheaper(hx_plan_cost a, hx_plan_cost b) {
    return a.cycles > 0 && b.cycles > 0 ? a.cycles < b.cycles : a.relative < b.relative;
}

typedef struct hx_search_goal {
    /* For `compare`, which mends a program: pinned layers may be raised too, and the margin is smaller. */
    bool mends;
    double least_gain_db; /* if above 0, the outputs must also gain this much on the plan that the search starts from */
    double start_slack_db;       /* for that gain, the slack of an earlier search's start; NAN for this search's own */
    bool only_measures;          /* each layer's cost is measured, and nothing is raised */
    const hx_plan_cost *to_beat; /* optional: give up if the start costs more */
    const hx_plan_cost
        *half_cost; /* optional: the cost of fp16 throughout, which is taken if it is cheaper and enough */
} hx_search_goal;

typedef struct hx_search_result {
    bool start_is_enough, is_enough;
    bool is_spread;             /* most layers had to be raised, and none stands out */
    bool takes_half;            /* see `half_cost`; there are no pins then */
    hx_strings pins;            /* each "PATTERN=PRECISION": the layers that were raised */
    hx_validation start, found; /* before any layer is raised, and after */
    hx_plan_cost start_cost, cost;
    size_t folds;
    hx_tensor_costs costs; /* of the first method at the start, if they were measured; without origins */
} hx_search_result;

/* Starts from the precision and pins in `options`. The module is left unquantized. The result is in `arena`. */
hx_status hx_search_precisions(hx_arena *arena, hx_module *module, hx_method_samples *samples,
                               const hx_quantize_options *options, const hx_search_goal *goal, hx_search_result *out,
                               hx_error *error);

#endif
