/* Finds where an ONNX node came from, as far as its exporter recorded that. */
#ifndef HX_IMPORT_ONNX_SOURCES_H
#define HX_IMPORT_ONNX_SOURCES_H

#include "import/core/exported.h"
#include "import/onnx/fields.h"

/* Describes a NodeProto, in the arena `lasting`, which must hold `op` already. NULL if the reader fails. */
const hx_source *hx_onnx_read_source(hx_proto_reader *r, hx_arena *lasting, hx_message node, const char *name,
                                     const char *op);
/* PyTorch's exporters give a weight that they transpose or fold a name such as "onnx::MatMul_12" or "val_12". This sets
 * the alias of each such parameter from the module of the first layer that reads it, as "head.fc.weight". */
void hx_onnx_alias_weights(hx_proto_reader *r, hx_exported *exported);

#endif
