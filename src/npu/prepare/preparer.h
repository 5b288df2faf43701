/* Runs Qualcomm's validator and compiler for one SoC, in a worker process that is restarted after a crash or a hang.
 * HX_QNN_ERROR always means that QNN refused, crashed or timed out. A preparer is not thread-safe. */
#ifndef HX_NPU_PREPARE_PREPARER_H
#define HX_NPU_PREPARE_PREPARER_H

#include "npu/lower/lowering.h"
#include "npu/prepare/cache.h"
#include "qnn/soc.h"

typedef struct hx_preparer hx_preparer;

typedef struct hx_preparer_options {
    const hx_host *host;
    const char *qnn_dir; /* the folder of QNN's libraries, or NULL to search for them */
    hx_soc soc;
    double timeout_s;           /* the time limit for preparing one graph; 0 for the default */
    const char *cache_dir;      /* NULL turns the cache off */
    hx_op_packages op_packages; /* the user's QNN op packages, which must outlive the preparer */
    bool skips_estimates;       /* never prepare a graph a second time, for the simulator's stand-in chip */
    struct hx_choices *choices; /* for lowering; may be NULL */
} hx_preparer_options;

hx_status hx_preparer_open(const hx_preparer_options *options, hx_preparer **out_preparer, hx_error *error);
void hx_preparer_close(hx_preparer *preparer);
const hx_htp_traits *hx_preparer_traits(const hx_preparer *preparer);
const hx_qnn_versions *hx_preparer_versions(const hx_preparer *preparer);

typedef struct hx_preparer_tally {
    size_t prepares, cache_hits;
    double prepare_ms;
    bool ran_out;       /* the latest prepare ran out of time or memory, so its graph may well be valid */
    size_t failed_runs; /* how many graphs prepared, and then failed on the emulator */
} hx_preparer_tally;

const hx_preparer_tally *hx_preparer_get_tally(const hx_preparer *preparer);

/* Initializes `net`, and lowers a partition's body into it as QNN ops. Free the netlist even if this fails. */
hx_status hx_preparer_lower(const hx_preparer *preparer, const hx_graph *body, hx_netlist *net, hx_error *error);

/* Asks QNN's validator about each op, and fails at the first that it refuses. Answers for equal ops are reused. */
hx_status hx_preparer_validate(hx_preparer *preparer, const hx_netlist *net, hx_error *error);

typedef struct hx_named_netlist {
    const char *name;
    const hx_netlist *net;
} hx_named_netlist;

/* Compiles the graphs into one context binary, in which they share their equal weights. */
hx_status hx_preparer_prepare(hx_preparer *preparer, const hx_named_netlist *graphs, size_t count, hx_prepared *out,
                              hx_error *error);

/* Compiles one graph, and meanwhile has its cycles simulated (simulator.h). Release out->binary even on failure. */
hx_status hx_preparer_prepare_and_estimate(hx_preparer *preparer, hx_named_netlist graph, hx_prepared *out,
                                           hx_error *error);
/* Only simulates the graph, and sets its cycles and traffic. They are 0 if the simulator gives no estimate. */
hx_status hx_preparer_simulate(hx_preparer *preparer, hx_named_netlist graph, hx_prepared *out, hx_error *error);

/* Prepares and runs a tiny graph, without using the cache, and checks its result. */
hx_status hx_preparer_self_test(hx_preparer *preparer, hx_error *error);

/* Lowers a partition's body, validates and prepares it, and runs it once on the emulator. The emulator shows only
 * outputs, so to see an intermediate value, make it an output of the body. */
hx_status hx_preparer_emulate(hx_preparer *preparer, const hx_graph *body, const void *const *in, void *const *out,
                              hx_error *error);

#endif
