/* Buffers that both the CPU and the NPU map, from a device's FastRPC library. A tensor in such a buffer is registered
 * with QNN on first use, and then passed by handle without a copy. Not thread-safe. */
#ifndef HX_QNN_SHARED_MEMORY_H
#define HX_QNN_SHARED_MEMORY_H

#include "qnn/context.h"

/* If this variable is 0, no buffer is shared. That is the way around a driver whose sharing is faulty. */
#define HX_SHARING_VARIABLE "HEXCAST_SHARED_BUFFERS"

/* Set `host`, and on a device the next two, and zero the rest. Without `qnn` or FastRPC, buffers are ordinary memory.
 */
typedef struct hx_shared_memory {
    const hx_host *host;
    const hx_qnn *qnn;
    size_t port_count; /* of all the program's graphs together */

    uint64_t shared_bytes, copied_bytes; /* of the inputs and outputs of all runs so far */
    bool has_sought_rpc;
    struct hx_shared_buffer *buffers;
    struct {
        void *(*allocate)(int heap, uint32_t flags, int bytes);
        void (*release)(void *memory);
        int (*descriptor)(void *memory);
    } rpc;
} hx_shared_memory;

/* NULL when out of memory. */
void *hx_shared_allocate(hx_shared_memory *memory, size_t bytes);
/* Does nothing if `data` did not come from hx_shared_allocate. */
void hx_shared_release(hx_shared_memory *memory, void *data);
void hx_shared_free(hx_shared_memory *memory);

/* Call after hx_qnn_set_buffers: swaps pointers into shared buffers for handles, where possible. Allocates nothing. */
void hx_shared_use_handles(hx_shared_memory *memory, const hx_qnn_context *context, hx_qnn_graph *graph);
/* Call this before the contexts are unloaded. */
void hx_shared_forget_registrations(hx_shared_memory *memory);

#endif
