/* Ranks a method's layers and modules by what their errors cost at the outputs. */
#ifndef HX_COMPARE_RANKING_H
#define HX_COMPARE_RANKING_H

#include "compare/comparison.h"
#include "verify/sensitivity.h"

/* A layer or a module. Costs are as in hx_tensor_cost. */
typedef struct hx_ranked {
    const hx_source *source; /* NULL for a module */
    const char *name;
    size_t layer_count;
    double weights, activations, backend;
} hx_ranked;

typedef struct hx_ranking {
    const hx_comparison *comparison;
    HX_LIST(hx_ranked *) layers; /* the costliest first */
    hx_table by_name;
    hx_ranked total;
    /* The quantizer has rewritten the model, so that many layers' results equal none of its tensors. */
    bool is_rewritten;
    bool is_from_recompile; /* see hx_rank_by_recompile */
} hx_ranking;

static inline double hx_total_cost(const hx_ranked *entry) {
    return entry->weights + entry->activations + entry->backend;
}

/* The comparison must have been measured. */
hx_status hx_rank_layers(const hx_comparison *comparison, hx_ranking *out, hx_error *error);
/* Replaces the costs of weights and activations by those that were measured inside a trial compile. */
hx_status hx_rank_by_recompile(hx_ranking *ranking, const hx_tensor_costs *costs, hx_error *error);
/* Sets the report's "ranking". */
hx_status hx_report_ranking(const hx_ranking *ranking, json_object *report, hx_error *error);

#endif
