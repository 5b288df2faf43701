/* Finds the shortest runs of nodes that fail a test, and changes their placement so that they pass.
 * The same search serves graphs that will not prepare, and graphs that crash, hang or give wrong numbers. */
#ifndef HX_NPU_PARTITION_BISECT_H
#define HX_NPU_PARTITION_BISECT_H

#include "base/warnings.h"
#include "npu/partition/placement.h"

/* Whether our lowering or QNN rejected a graph, which we can recover from. Any other failure ends the compile. */
static inline bool hx_is_refusal(hx_status status) { return status == HX_UNSUPPORTED || status == HX_QNN_ERROR; }

/* Returns HX_OK for such a rejection, and passes any other failure on to `error`. */
hx_status hx_unless_fatal(hx_status status, const hx_error *failure, hx_error *error);

/* Tests a run of nodes, which `body` holds in their present forms. */
typedef hx_status hx_run_test_fn(void *user, hx_node_run run, const hx_body *body, hx_error *error);

hx_status hx_test_run(const hx_placement *placement, hx_node_run run, hx_run_test_fn *test, void *user,
                      hx_error *error);
/* Gives `node` the next of its forms with which the run passes the test, if there is one. */
hx_status hx_find_form(hx_placement *placement, hx_node_run run, const hx_node *node, hx_run_test_fn *test, void *user,
                       bool *out_found, hx_error *error);

typedef struct hx_bisection {
    hx_warnings *warnings;
    hx_placement *placement;
    hx_run_test_fn *test;
    void *user;
    bool unsupported_passes; /* HX_UNSUPPORTED means that the run could not be tested, which proves nothing */
    const bool *ran_out;     /* optional: whether the latest test failed for want of time or memory */
    /* If not 0, faulty nodes go to the CPU instead of being split into two partitions, but only up to this many. */
    size_t most_moved_nodes;
    bool changed; /* the search sets this if it changed the placement */
} hx_bisection;

/* Finds and fixes every fault in a run that has failed, in about 2 log2(n) tests for each. */
hx_status hx_bisect(hx_bisection *search, hx_node_run run, const hx_error *failure, hx_error *error);

#endif
