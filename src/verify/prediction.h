/* Checks the NPU's results against the CPU's prediction: the same graph, run in the same precision. Any difference
 * beyond rounding is a fault in QNN or in our lowering, and not a cost of the precision. */
#ifndef HX_VERIFY_PREDICTION_H
#define HX_VERIFY_PREDICTION_H

#include "npu/prepare/preparer.h"

typedef struct hx_prediction_options {
    hx_preparer *preparer; /* prepares the extra graph that shows how the NPU broke near ties */
    int threads;
    bool is_strict; /* allows for rounding alone, and for none of HTP's approximations */
} hx_prediction_options;

/* Computes a graph without variables on the CPU, with all floats in float32. */
hx_status hx_predict(const hx_graph *body, const void *const *in, void *const *out, int threads, hx_error *error);
/* An hx_run_opaque_fn that computes a partition on the CPU, rounding as the NPU would. `user` is not used. */
hx_status hx_predict_partition(void *user, const hx_node *node, const void *const *in, void *const *out,
                               hx_error *error);

/* Fails with HX_QNN_ERROR, and describes the difference, if `actual` is wrong for these inputs. */
hx_status hx_check_prediction(const hx_prediction_options *options, const hx_graph *body, const void *const *in,
                              void *const *actual, hx_error *error);

#endif
