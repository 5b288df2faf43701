/* Netlists in the form of protocol.h. The bytes that the worker is sent are also what the caches are keyed by. */
#ifndef HX_NPU_PREPARE_REQUEST_H
#define HX_NPU_PREPARE_REQUEST_H

#include "npu/lower/netlist.h"
#include "qnn/process.h"

typedef struct hx_request_item {
    const void *data;
    size_t bytes;
} hx_request_item;

/* Refers to the netlists' data. Start one with `hx_request_body body = {.arena.host = host, .error = error};`, check
 * `status` once it is written, and free the arena. */
typedef struct hx_request_body {
    hx_arena arena;
    hx_status status;
    hx_error *error;
    HX_LIST(hx_request_item) items;
} hx_request_body;

void hx_request_add_copy(hx_request_body *body, const void *data, size_t bytes);
void hx_request_add_graph(hx_request_body *body, const char *name, const hx_netlist *net);
/* One op by itself, for the validator: unnamed and without its weights, so that like ops give equal requests. */
void hx_request_add_op(hx_request_body *body, const hx_net_op *op);

uint64_t hx_request_hash(const hx_request_body *body, uint64_t seed);
void hx_request_send(const hx_request_body *body, hx_worker *worker, hx_request kind, double limit_s, const char *step);

#endif
