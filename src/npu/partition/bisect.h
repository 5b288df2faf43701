/* Finds the shortest runs (sequences of consecutive nodes) that fail a test, and changes their placement so that they
 * pass. The same search serves graphs that will not prepare, and graphs that crash, hang or give wrong numbers. */
#ifndef HX_NPU_PARTITION_BISECT_H
#define HX_NPU_PARTITION_BISECT_H

#include "base/warnings.h"
#include "npu/partition/placement.h"

/* Whether our lowering or QNN rejected a graph, which we can recover from. Any other failure ends the compile. */
static inline bool hx_is_refusal(hx_status status) { return status == HX_UNSUPPORTED || status == HX_QNN_ERROR; }

/* Returns HX_OK if `status` is HX_OK or a refusal (see above). Otherwise copies `failure` to `error`, and fails. */
hx_status hx_unless_fatal(hx_status status, const hx_error *failure, hx_error *error);

/* Tests a run of nodes. `body` is that run as a graph, with each node in the equivalent form now chosen for it. */
typedef hx_status hx_run_test_fn(void *user, hx_node_run run, const hx_body *body, hx_error *error);

hx_status hx_test_run(const hx_placement *placement, hx_node_run run, hx_run_test_fn *test, void *user,
                      hx_error *error);
/* Tries `node` in each of its remaining equivalent forms, and keeps the first with which the run passes the test. */
hx_status hx_find_form(hx_placement *placement, hx_node_run run, const hx_node *node, hx_run_test_fn *test, void *user,
                       bool *out_found, hx_error *error);

typedef struct hx_bisection {
    hx_warnings *warnings;
    hx_placement *placement;
    hx_run_test_fn *test;
    void *user;
    bool unsupported_passes; /* HX_UNSUPPORTED means that the run could not be tested, which proves nothing */
    const bool *ran_out;     /* optional: whether the latest test failed for want of time or memory */
    /* If not 0, a faulty run is never split in two: it goes to the CPU if it has at most this many nodes, or stays. */
    size_t most_moved_nodes;
    bool changed; /* the search sets this if it changed the placement */
} hx_bisection;

/* Finds and fixes every fault in a run that has failed, in about 2 log2(n) tests for each. */
hx_status hx_bisect(hx_bisection *search, hx_node_run run, const hx_error *failure, hx_error *error);

#endif
