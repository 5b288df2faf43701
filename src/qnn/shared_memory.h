/* Buffers that the CPU and the NPU both map, from the FastRPC library of a device. A tensor whose data lies in one is
 * registered with QNN at its first use, and from then on passed by handle. Not for use from two threads. */
#ifndef HX_QNN_SHARED_MEMORY_H
#define HX_QNN_SHARED_MEMORY_H

#include "qnn/context.h"

/* Start one with its host, and with `qnn` on a device. Without that, or without FastRPC, buffers are ordinary memory.
 */
typedef struct hx_shared_memory {
    const hx_host *host;
    const hx_qnn *qnn;
    struct hx_shared_buffer *buffers;
    struct {
        void *(*allocate)(int heap, uint32_t flags, int bytes);
        void (*release)(void *memory);
        int (*descriptor)(void *memory);
    } rpc;
} hx_shared_memory;

/* NULL when out of memory. */
void *hx_shared_allocate(hx_shared_memory *memory, size_t bytes);
/* Ignores a pointer that is not one of its buffers. */
void hx_shared_release(hx_shared_memory *memory, void *data);
void hx_shared_free(hx_shared_memory *memory);

/* After hx_qnn_set_buffers. Allocates nothing. A tensor that cannot be registered keeps its pointer, and is copied. */
void hx_shared_use_handles(hx_shared_memory *memory, const hx_qnn_context *context, hx_qnn_graph *graph);
/* Call this before the contexts are unloaded. */
void hx_shared_forget_registrations(hx_shared_memory *memory);

#endif
