/* Asks QNN about a placement until all its partitions are prepared. */
#ifndef HX_PARTITION_SETTLE_H
#define HX_PARTITION_SETTLE_H

#include "compilation/compilation.h"
#include "partition/placement.h"

/* The statuses by which lowering or QNN turns something down. Any other failure ends the compile. */
static inline bool hx_is_refusal(hx_status status) { return status == HX_UNSUPPORTED || status == HX_QNN_ERROR; }

/* Swallows a refusal, and passes any other failure on to `error`. */
hx_status hx_unless_fatal(hx_status status, const hx_error *failure, hx_error *error);

/* Tries a body, and may refuse it. */
typedef hx_status hx_trial_fn(void *user, const hx_body *body, hx_error *error);

/* Runs the trial on a run in its nodes' present forms. */
hx_status hx_try_run(const hx_placement *placement, hx_node_run run, hx_trial_fn *trial, void *user, hx_error *error);
/* Gives `node` the next of its forms with which the run passes the trial, if there is one. */
hx_status hx_find_form(hx_placement *placement, hx_node_run run, const hx_node *node, hx_trial_fn *trial, void *user,
                       bool *out_found, hx_error *error);

/* Warns of something that was done about a node, naming it and its source line. */
void hx_warn_of_recovery(hx_compilation *c, const hx_node *node, const char *remedy, const char *cause);

hx_status hx_placement_settle(hx_compilation *c, hx_placement *placement, hx_error *error);

#endif
