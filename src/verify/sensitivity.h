/* Finds what the rounding in each layer costs at a model's outputs, for `compare` and for --precision auto.
 *
 * A small error d in a tensor moves the outputs by J d, where J is the Jacobian. If r is a vector of random signs, the
 * square of r'J d is on average the power of that movement. One backward pass gives r'J for every tensor at once, so
 * the work does not grow with the number of layers. The result is an estimate: confirm it by a real trial. */
#ifndef HX_VERIFY_SENSITIVITY_H
#define HX_VERIFY_SENSITIVITY_H

#include "data/sample_set.h"

/* Costs are noise powers at the outputs, as multiples of the noise that an output's floor allows, and summed over the
 * outputs. So a graph with one output passes if its costs add up to less than 1. */
typedef struct hx_tensor_cost {
    const hx_source *source; /* the node that is to blame: the layer, if one computes the tensor */
    const hx_origin *origin; /* the PyTorch tensor, in the reference graph */
    double weights, activations;
    double unit_cost; /* the cost of random noise with as much power as the tensor itself */
} hx_tensor_cost;

typedef HX_LIST(hx_tensor_cost) hx_tensor_costs;

typedef struct hx_sensitivity_options {
    const hx_graph *reference; /* the float model */
    const hx_graph *subject;   /* the same model as compiled; its NPU partitions are predicted on the CPU */
    const hx_sample_set *samples;
    const double *floors_db; /* by output; NAN if the output does not matter */
    bool wants_unit_costs;
    int threads;
} hx_sensitivity_options;

/* Gives a cost for each tensor that both graphs hold, as their origins tell. It covers the rounding in all the nodes
 * since the previous such tensors. Error that reaches an output only through state, in a later call, is not counted. */
hx_status hx_measure_sensitivity(hx_arena *arena, const hx_sensitivity_options *options, hx_tensor_costs *out,
                                 hx_error *error);

#endif
