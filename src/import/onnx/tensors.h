/* Reads an ONNX file's tensors: raw, typed, sparse or in files of their own. */
#ifndef HX_IMPORT_ONNX_TENSORS_H
#define HX_IMPORT_ONNX_TENSORS_H

#include "import/core/stored.h"
#include "import/onnx/external.h"

typedef struct hx_onnx_tensors {
    hx_proto_reader *reader;
    hx_blob *file;
    hx_external_reader external; /* its archive keeps the tensors' data */
    uint64_t unpacked_bytes;
} hx_onnx_tensors;

/* These read a TensorProto and a SparseTensorProto. The tensor has its own name, in the reader's arena. One that cannot
 * be used has a `problem`. They return NULL if the reader fails. */
hx_stored *hx_onnx_read_tensor(hx_onnx_tensors *t, hx_message tensor);
hx_stored *hx_onnx_read_sparse_tensor(hx_onnx_tensors *t, hx_message sparse);

#endif
