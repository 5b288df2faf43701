/* Finds where an ONNX node came from, as far as its exporter recorded that. */
#ifndef HX_IMPORT_ONNX_SOURCES_H
#define HX_IMPORT_ONNX_SOURCES_H

#include "import/onnx/fields.h"
#include "ir/origin.h"

/* Describes a NodeProto, in the arena `lasting`, which must hold `op` already. NULL if the reader fails. */
const hx_source *hx_onnx_read_source(hx_proto_reader *r, hx_arena *lasting, hx_message node, const char *name,
                                     const char *op);

#endif
