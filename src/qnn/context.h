/* A context binary loaded in this process, and the graphs in it. Not thread-safe. */
#ifndef HX_QNN_CONTEXT_H
#define HX_QNN_CONTEXT_H

#include "base/arena.h"
#include "qnn/connection.h"
#include "qnn/op_cost.h"

/* Tensors are named as ExecuTorch names them, "input_0" and so on, so a context can go into a .pte unchanged. */
#define HX_QNN_INPUT_PREFIX "input_"
#define HX_QNN_OUTPUT_PREFIX "output_"

typedef struct hx_qnn_graph {
    const char *name;
    qnn_handle handle;
    uint32_t input_count, output_count;
    qnn_tensor *inputs, *outputs; /* in the binary's order, with data_bytes set */
    uint32_t *input_ports, *output_ports;
} hx_qnn_graph;

typedef struct hx_qnn_context {
    const hx_qnn *qnn;
    hx_arena arena;
    const void *binary;
    size_t binary_bytes;
    int htp_version; /* as recorded in the binary, or 0 if unknown */
    uint64_t spill_bytes;
    size_t graph_count;
    hx_qnn_graph *graphs;
    qnn_handle handle;
} hx_qnn_context;

/* Lists the binary's graphs without loading it. The binary must outlive the context. Close the context even on
 * failure. */
hx_status hx_qnn_context_open(hx_qnn_context *context, const hx_host *host, const hx_qnn *qnn, const void *binary,
                              size_t bytes, hx_error *error);
void hx_qnn_context_close(hx_qnn_context *context);

/* Loads opened contexts onto the NPU, reloading any that were loaded. The contexts share one spill buffer. */
hx_status hx_qnn_contexts_load(hx_qnn_context *contexts, size_t count, hx_error *error);

/* The graph name and the byte sizes of the inputs and then the outputs that a caller expects. */
typedef struct hx_qnn_signature {
    const char *graph;
    size_t input_count, output_count;
    const uint64_t *bytes;
} hx_qnn_signature;

/* Finds the graph with this name and these sizes, or fails with HX_BAD_FILE. */
hx_status hx_qnn_find_graph(hx_qnn_context *context, const hx_qnn_signature *signature, hx_qnn_graph **out_graph,
                            hx_error *error);
/* Points the graph's tensors at these buffers, which are indexed by port number. */
void hx_qnn_set_buffers(hx_qnn_graph *graph, const void *const *in, void *const *out);
/* Runs the graph once. `observer`, which may be NULL, is told the cost of each op, if QNN can profile. */
qnn_result hx_qnn_execute(const hx_qnn *qnn, hx_qnn_graph *graph, const hx_op_observer *observer);
/* Compiles a graph that has been built. If the library simulates this chip, adds its estimate for one run to *cycles.
 */
qnn_result hx_qnn_finalize(const hx_qnn *qnn, qnn_handle graph, uint64_t *cycles);

#endif
