/* Serializes netlists into requests for the QNN worker, as qnn/protocol.h lays out. The same bytes key the caches. */
#ifndef HX_NPU_PREPARE_REQUEST_H
#define HX_NPU_PREPARE_REQUEST_H

#include "base/hash.h"
#include "npu/lower/netlist.h"
#include "qnn/process.h"

typedef struct hx_request_item {
    const void *data;
    size_t bytes;
} hx_request_item;

/* A request that is being built. It points into the netlists, which must outlive it. Initialize it as `{.arena.host =
 * host, .error = error}`, check `status` after adding everything, and free `arena` when done. */
typedef struct hx_request_body {
    hx_arena arena;
    hx_status status;
    hx_error *error;
    HX_LIST(hx_request_item) items;
    hx_table weights;    /* the large static tensors that were added, by a hash of their data */
    uint32_t data_count; /* how many tensors had their data added */
} hx_request_body;

void hx_request_add_copy(hx_request_body *body, const void *data, size_t bytes);
void hx_request_add_graph(hx_request_body *body, const char *name, const hx_netlist *net);
/* Adds a single op, for the validator. Its name and weights are left out, so that similar ops give equal requests. */
void hx_request_add_op(hx_request_body *body, const hx_net_op *op);

uint64_t hx_request_hash(const hx_request_body *body, uint64_t seed);
void hx_request_send(const hx_request_body *body, hx_worker *worker, hx_request kind, double limit_s, const char *step);

#endif
