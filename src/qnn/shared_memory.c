#include "qnn/shared_memory.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "qnn/fastrpc.h"

/* A buffer has room to register every port of the program, as a session's arena may need. SPARE_PLACES more serve an
 * app that moves a tensor around in its buffer, as in a ring of frames. */
enum { SYSTEM_HEAP = 25, CACHED = 1, SPARE_PLACES = 64 };

/* QNN may refuse to register an address twice in one context, so all of a context's graphs use one registration. */
typedef struct registration {
    qnn_handle context;
    size_t offset;
    const qnn_tensor *tensor; /* the first that lay there */
    qnn_handle handle;        /* NULL if QNN refused to register it */
} registration;

typedef struct hx_shared_buffer {
    struct hx_shared_buffer *next;
    char *data;
    size_t bytes;
    bool is_mapped; /* FastRPC allocated the buffer, so the NPU can map it */
    size_t registration_count, capacity;
    registration registrations[];
} buffer;

static bool find_function(void *library, const char *name, void *out_function) {
    void *function = library ? dlsym(library, name) : NULL;
    memcpy(out_function, (const void *)&function, sizeof function);
    return function != NULL;
}

static bool has_rpc(hx_shared_memory *memory) {
    if (!memory->qnn || memory->has_sought_rpc) return memory->rpc.allocate != NULL;
    memory->has_sought_rpc = true;
    const char *setting = getenv(HX_SHARING_VARIABLE);
    if (setting && strcmp(setting, "0") == 0) return false;
    void *library = hx_fastrpc_open();
    if (find_function(library, "rpcmem_free", (void *)&memory->rpc.release) &&
        find_function(library, "rpcmem_to_fd", (void *)&memory->rpc.descriptor) &&
        find_function(library, "rpcmem_alloc", (void *)&memory->rpc.allocate))
        return true;
    hx_log(memory->host, HX_LOG_WARNING, HX_FASTRPC_LIBRARY " offers no shared memory, so NPU buffers will be copied");
    return false;
}

void *hx_shared_allocate(hx_shared_memory *memory, size_t bytes) {
    bool may_share = bytes > 0 && bytes <= INT_MAX && has_rpc(memory);
    size_t capacity = may_share ? memory->port_count + SPARE_PLACES : 0;
    buffer *added = hx_alloc(memory->host, 1, sizeof *added + capacity * sizeof(registration));
    if (!added) return NULL;
    char *mapped = may_share ? memory->rpc.allocate(SYSTEM_HEAP, CACHED, (int)bytes) : NULL;
    if (may_share && !mapped)
        hx_log(memory->host, HX_LOG_WARNING, "there is no shared memory for %zu bytes, so they will be copied", bytes);
    *added = (buffer){.data = mapped ? mapped : hx_alloc(memory->host, bytes, 1),
                      .bytes = bytes,
                      .is_mapped = mapped != NULL,
                      .capacity = capacity};
    if (!added->data) {
        hx_free(memory->host, added);
        return NULL;
    }
    added->next = memory->buffers;
    memory->buffers = added;
    return added->data;
}

static void deregister(const hx_shared_memory *memory, buffer *shared) {
    for (size_t i = 0; i < shared->registration_count; i++)
        if (shared->registrations[i].handle) memory->qnn->api->memory_deregister(&shared->registrations[i].handle, 1);
    shared->registration_count = 0;
}

void hx_shared_forget_registrations(hx_shared_memory *memory) {
    for (buffer *shared = memory->buffers; shared; shared = shared->next) deregister(memory, shared);
}

void hx_shared_release(hx_shared_memory *memory, void *data) {
    buffer **link = &memory->buffers;
    while (*link && (*link)->data != data) link = &(*link)->next;
    buffer *shared = *link;
    if (!shared) return;
    *link = shared->next;
    deregister(memory, shared);
    if (shared->is_mapped)
        memory->rpc.release(data);
    else
        hx_free(memory->host, data);
    hx_free(memory->host, shared);
}

void hx_shared_free(hx_shared_memory *memory) {
    while (memory->buffers) hx_shared_release(memory, memory->buffers->data);
}

static bool is_alike(const qnn_tensor *a, const qnn_tensor *b) {
    bool alike = a->dtype == b->dtype && a->rank == b->rank;
    for (uint32_t axis = 0; alike && axis < a->rank; axis++) alike = a->dims[axis] == b->dims[axis];
    return alike;
}

static qnn_handle handle_for(const hx_shared_memory *memory, buffer *shared, qnn_handle context,
                             const qnn_tensor *tensor, size_t offset) {
    for (size_t i = 0; i < shared->registration_count; i++) {
        const registration *known = &shared->registrations[i];
        if (known->context != context || known->offset != offset) continue;
        /* A registration has a dtype and a shape, so another kind of tensor at the same address is copied. */
        return is_alike(known->tensor, tensor) ? known->handle : NULL;
    }
    if (shared->registration_count == shared->capacity) return NULL;

    qnn_htp_memory place = {QNN_HTP_SHARED_BUFFER, shared->bytes, memory->rpc.descriptor(shared->data), offset};
    qnn_memory described = {tensor->rank, tensor->dims, .dtype = tensor->dtype, .kind = QNN_MEMORY_OF_HTP,
                            .htp = &place};
    qnn_handle handle = NULL;
    hx_error error;
    if (hx_qnn_check(memory->qnn->api->memory_register(context, &described, 1, &handle), "share a buffer", &error)) {
        hx_log(memory->host, HX_LOG_WARNING, "%s will be copied: %s", tensor->name, error.message);
        handle = NULL;
    }
    shared->registrations[shared->registration_count++] = (registration){context, offset, tensor, handle};
    return handle;
}

static void use_handle(hx_shared_memory *memory, qnn_handle context, qnn_tensor *tensor) {
    for (buffer *shared = memory->buffers; shared; shared = shared->next) {
        size_t offset = (uintptr_t)tensor->data - (uintptr_t)shared->data;
        if (!shared->is_mapped || offset > shared->bytes || tensor->data_bytes > shared->bytes - offset) continue;
        qnn_handle handle = handle_for(memory, shared, context, tensor, offset);
        if (handle) {
            tensor->memory_kind = 1;
            tensor->data = handle;
        }
        break;
    }
    *(tensor->memory_kind ? &memory->shared_bytes : &memory->copied_bytes) += tensor->data_bytes;
}

void hx_shared_use_handles(hx_shared_memory *memory, const hx_qnn_context *context, hx_qnn_graph *graph) {
    for (uint32_t i = 0; i < graph->input_count; i++) use_handle(memory, context->handle, &graph->inputs[i]);
    for (uint32_t i = 0; i < graph->output_count; i++) use_handle(memory, context->handle, &graph->outputs[i]);
}
