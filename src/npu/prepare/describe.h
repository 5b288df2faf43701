/* Reads the name, inputs and outputs of a graph in a QNN context binary, which any compiler may have made. The worker
 * process does the reading, since a damaged binary can crash QNN. */
#ifndef HX_NPU_PREPARE_DESCRIBE_H
#define HX_NPU_PREPARE_DESCRIBE_H

#include "ir/module.h"
#include "qnn/process.h"

typedef struct hx_qnn_described_tensor {
    const char *name; /* a long name is truncated */
    hx_type type;     /* the dtype and the shape; `quant` is always NULL */
    size_t port;      /* the tensor's index among the opaque node's operands, or among its results */
} hx_qnn_described_tensor;

typedef struct hx_qnn_description {
    const char *name;
    size_t graph_count; /* how many graphs the whole context has */
    size_t input_count, output_count;
    hx_qnn_described_tensor *tensors; /* inputs and then outputs, each in the binary's order */
} hx_qnn_description;

/* Initialize a describer as `{qnn_dir}`, where qnn_dir may be NULL. When done, call hx_worker_stop on its worker. */
typedef struct hx_qnn_describer {
    const char *qnn_dir;
    hx_worker worker;
} hx_qnn_describer;

/* Describes the graph named `graph`. If there is none of that name and the context has only one, describes that. */
hx_status hx_qnn_describe(hx_qnn_describer *describer, const hx_npu_context *context, const char *graph,
                          hx_arena *arena, hx_qnn_description *out, hx_error *error);

#endif
