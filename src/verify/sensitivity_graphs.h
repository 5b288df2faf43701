/* The two graphs that measure sensitivity on the CPU back end. A point is a tensor that both the reference and the
 * subject hold.
 *
 * The exposed graph is the subject, with each point as an output. The steered graph is the reference, but at each point
 * it takes the subject's value as an input and goes on from that. So the difference at a point is only the error made
 * since the points before it. The steered graph also holds the backward pass. */
#ifndef HX_VERIFY_SENSITIVITY_GRAPHS_H
#define HX_VERIFY_SENSITIVITY_GRAPHS_H

#include "verify/match.h"

/* An index that stands for no input or output. */
#define HX_NO_PORT SIZE_MAX

typedef struct hx_point {
    hx_match in_reference, in_subject;
    const hx_node *layer; /* the subject's last layer with a rounded weight since the points before, or NULL */
    /* The subject's value and, if there is a layer, the part of its error that comes from rounding activations. */
    size_t value_output, rounding_output; /* of the exposed graph */
    size_t value_input, rounding_input;   /* of the steered graph */
    /* Outputs of the steered graph. The first two hold each channel's sum of gradient times error. */
    size_t activations_output, weights_output, unit_cost_output;
} hx_point;

/* A tensor of the reference at which the backward pass starts, with an input of the steered graph as its gradient. */
typedef struct hx_seed {
    const hx_value *value;
    size_t input;
} hx_seed;

typedef struct hx_sensitivity_graphs {
    hx_arena *arena;
    const hx_graph *reference;
    bool wants_unit_costs;
    HX_LIST(hx_seed) seeds;
    HX_LIST(hx_point) points;
    bool *is_cut; /* by node of the reference: it has no gradient, so the backward pass stops at it */
    hx_graph *subject, *exposed, *steered;
} hx_sensitivity_graphs;

/* Sets `is_cut`. */
hx_status hx_find_cuts(hx_sensitivity_graphs *graphs, hx_error *error);
/* Finds the points, and builds the graphs for the seeds that the caller has listed. Free them even if this fails. */
hx_status hx_build_sensitivity_graphs(hx_sensitivity_graphs *graphs, const hx_graph *subject, hx_error *error);
void hx_sensitivity_graphs_free(hx_sensitivity_graphs *graphs);

#endif
