/* Qualcomm's compiler for one SoC, in a worker process that starts again whenever it has crashed or hung.
 * HX_QNN_ERROR always means that QNN refused, crashed or ran out of time. Not for use from two threads. */
#ifndef HX_NPU_PREPARE_PREPARER_H
#define HX_NPU_PREPARE_PREPARER_H

#include "npu/lower/lowering.h"
#include "npu/prepare/cache.h"
#include "qnn/soc.h"

typedef struct hx_preparer hx_preparer;

typedef struct hx_preparer_options {
    const hx_host *host;
    const char *qnn_dir; /* may be NULL */
    hx_soc soc;
    double timeout_s;           /* for each prepare; 0: the default */
    const char *cache_dir;      /* NULL: no cache */
    hx_op_packages op_packages; /* these must outlive the preparer */
} hx_preparer_options;

hx_status hx_preparer_open(const hx_preparer_options *options, hx_preparer **out_preparer, hx_error *error);
void hx_preparer_close(hx_preparer *preparer);
const hx_htp_traits *hx_preparer_traits(const hx_preparer *preparer);
const hx_qnn_versions *hx_preparer_versions(const hx_preparer *preparer);

typedef struct hx_preparer_tally {
    size_t prepares, cache_hits;
    double prepare_ms;
    bool ran_out;       /* the latest prepare was ended for its time or memory, which is no verdict on the graph */
    size_t failed_runs; /* of graphs that had been prepared */
} hx_preparer_tally;

const hx_preparer_tally *hx_preparer_get_tally(const hx_preparer *preparer);

/* Starts `net` and lowers a body into it. Free the netlist after a failure too. */
hx_status hx_preparer_lower(const hx_preparer *preparer, const hx_graph *body, hx_netlist *net, hx_error *error);

/* Puts each op to the library's validator, and stops at the first refusal. Verdicts are remembered by content. */
hx_status hx_preparer_validate(hx_preparer *preparer, const hx_netlist *net, hx_error *error);

typedef struct hx_named_netlist {
    const char *name;
    const hx_netlist *net;
} hx_named_netlist;

/* Makes one context binary. Several graphs in it share their weights. */
hx_status hx_preparer_prepare(hx_preparer *preparer, const hx_named_netlist *graphs, size_t count, hx_prepared *out,
                              hx_error *error);

/* Prepares and runs a tiny graph, past the cache, and checks its result. */
hx_status hx_preparer_self_test(hx_preparer *preparer, hx_error *error);

/* Lowers a body, validates and prepares it, and runs it once on the emulator. To see a value inside a partition, make
 * it an output. */
hx_status hx_preparer_emulate(hx_preparer *preparer, const hx_graph *body, const void *const *in, void *const *out,
                              hx_error *error);

#endif
