/* What a context binary from anywhere says of one of its graphs. A worker reads it, since a damaged one can crash QNN.
 */
#ifndef HX_NPU_PREPARE_DESCRIBE_H
#define HX_NPU_PREPARE_DESCRIBE_H

#include "ir/module.h"
#include "qnn/process.h"

typedef struct hx_qnn_described_tensor {
    const char *name; /* its start, if it is long */
    hx_type type;     /* without any encoding */
    size_t port;      /* its place among an opaque node's operands, or results */
} hx_qnn_described_tensor;

typedef struct hx_qnn_description {
    const char *name;
    size_t graph_count; /* of the context */
    size_t input_count, output_count;
    hx_qnn_described_tensor *tensors; /* inputs and then outputs, each in the binary's order */
} hx_qnn_description;

/* Start one with `{qnn_dir}`, which may be NULL, and end it with hx_worker_stop. */
typedef struct hx_qnn_describer {
    const char *qnn_dir;
    hx_worker worker;
} hx_qnn_describer;

/* Describes the graph of this name, or else the context's only one. */
hx_status hx_qnn_describe(hx_qnn_describer *describer, const hx_npu_context *context, const char *graph,
                          hx_arena *arena, hx_qnn_description *out, hx_error *error);

#endif
