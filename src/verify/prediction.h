/* Holds the NPU to the CPU's prediction for the same graph, in the same precision. Any gap beyond rounding is a fault
 * of the back end, whatever the price of the precision may be. */
#ifndef HX_VERIFY_PREDICTION_H
#define HX_VERIFY_PREDICTION_H

#include "npu/prepare/preparer.h"

typedef struct hx_prediction_options {
    hx_preparer *preparer; /* to see how the NPU decided near ties */
    int threads;
    bool is_strict; /* allows for rounding alone, and for none of HTP's approximations */
} hx_prediction_options;

/* Computes a graph without variables on the CPU, with all floats in float32. */
hx_status hx_predict(const hx_graph *body, const void *const *in, void *const *out, int threads, hx_error *error);
/* An hx_run_opaque_fn that computes a partition on the CPU, rounding as the NPU would. `user` is not used. */
hx_status hx_predict_partition(void *user, const hx_node *node, const void *const *in, void *const *out,
                               hx_error *error);

/* Fails with HX_QNN_ERROR, and says how, if `actual` is not what a sound NPU gives for these inputs. */
hx_status hx_check_prediction(const hx_prediction_options *options, const hx_graph *body, const void *const *in,
                              void *const *actual, hx_error *error);

#endif
