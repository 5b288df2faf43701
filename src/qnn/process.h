/* On a host, QNN runs in a worker process, because it may crash, hang and print, and cannot change its SoC once set.
 *
 * To make a request, call hx_worker_begin, hx_worker_write for each item, hx_worker_await, and hx_worker_read for each
 * item of the answer. After a crash or timeout `pid` is 0, and the worker may be restarted. Nothing here allocates. */
#ifndef HX_QNN_PROCESS_H
#define HX_QNN_PROCESS_H

#include <sys/types.h>

#include "base/host.h"
#include "base/number.h"
#include "qnn/protocol.h"

/* QNN's estimate of main-memory traffic for one run, in bytes. No spill and no fill means that the graph fits VTCM. */
typedef struct hx_ddr_traffic {
    uint64_t read, written, spilled, filled;
} hx_ddr_traffic;

/* What hexcast collects from the text that QNN prints. */
typedef struct hx_worker_output {
    char line[512];
    size_t line_length;
    char complaints[600];   /* lines that look like errors, since the request began */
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
    bool limits_processor_time; /* `limit_s` counts processor time, not wall-clock time */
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

/* `bytes` is the sum of hx_wire_size over the items. A `limit_s` of 0 means no time limit. */
void hx_worker_begin(hx_worker *worker, hx_request request, size_t bytes, double limit_s, const char *step);
/* Makes the current request's limit count processor time, so that a busy machine cannot cause a false timeout. A worker
 * that uses no processor time at all for a few seconds also times out. */
void hx_worker_limit_processor_time(hx_worker *worker);
void hx_worker_write(hx_worker *worker, const void *item, size_t bytes);
/* Sends all that has been written, so that the worker can start before the answer is awaited. */
void hx_worker_flush(hx_worker *worker);
/* Gives the answer's status, and its size unless `out_bytes` is NULL. A crash or a timeout is HX_QNN_ERROR. */
hx_status hx_worker_await(hx_worker *worker, size_t *out_bytes, hx_error *error);
hx_status hx_worker_read(hx_worker *worker, void *item, size_t bytes, hx_error *error);

#endif
