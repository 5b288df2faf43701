/* The worker process, in which QNN runs on a host: there it may crash, hang, print, and keep its first SoC for ever.
 *
 * A request is begin, the items, await, and then a read for each item of the answer. Once the process has died or run
 * out of time, `pid` is 0, and the caller may start it again. Nothing here allocates. */
#ifndef HX_QNN_PROCESS_H
#define HX_QNN_PROCESS_H

#include <sys/types.h>

#include "base/host.h"
#include "base/number.h"
#include "qnn/protocol.h"

/* The compiler's own estimates for one run, in bytes. No spill and no fill means that the graph fits VTCM. */
typedef struct hx_ddr_traffic {
    uint64_t read, written, spilled, filled;
} hx_ddr_traffic;

/* What is made of the library's printed output. */
typedef struct hx_worker_output {
    char line[512];
    size_t line_length;
    char complaints[600];   /* since the request began */
    hx_ddr_traffic traffic; /* of the last graph in the request */
} hx_worker_output;

typedef struct hx_worker {
    const hx_host *host;
    pid_t pid;
    int socket, output_pipe;
    hx_qnn_versions versions;
    hx_worker_output output;

    const char *step; /* for the progress callback, or NULL */
    double limit_s, deadline_ms;
    bool limits_processor_time; /* in place of the time on the clock */
    double processor_start_s, processor_seen_s;
    int idle_polls;
    enum { HX_WORKER_FINE, HX_WORKER_GONE, HX_WORKER_LATE, HX_WORKER_KILLED, HX_WORKER_CANCELLED } state;
    size_t staged;
    char staging[4096];
} hx_worker;

hx_status hx_worker_start(hx_worker *worker, const hx_host *host, const char *folder, int soc_id, hx_error *error);
/* Does nothing to a worker that is zeroed, or not running. */
void hx_worker_stop(hx_worker *worker);

static inline size_t hx_wire_size(size_t item_bytes) { return hx_round_up(item_bytes, HX_WIRE_ALIGNMENT); }

/* `bytes` is the sum of hx_wire_size over the items. A limit of 0 is none. */
void hx_worker_begin(hx_worker *worker, hx_request request, size_t bytes, double limit_s, const char *step);
/* Makes the current request's limit one of processor time, so that a busy machine cannot make a sound run look like a
 * hang. A worker that uses no processor time at all for a few seconds is late too. */
void hx_worker_limit_processor_time(hx_worker *worker);
void hx_worker_write(hx_worker *worker, const void *item, size_t bytes);
/* Gives the answer's status, and its size unless `out_bytes` is NULL. A crash or a timeout is HX_QNN_ERROR. */
hx_status hx_worker_await(hx_worker *worker, size_t *out_bytes, hx_error *error);
hx_status hx_worker_read(hx_worker *worker, void *item, size_t bytes, hx_error *error);

#endif
