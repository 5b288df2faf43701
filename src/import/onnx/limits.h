/* What the ONNX reader refuses, beside base/limits.h. docs/limits.md explains each. */
#ifndef HX_IMPORT_ONNX_LIMITS_H
#define HX_IMPORT_ONNX_LIMITS_H

#include "base/limits.h"

/* The depth of subgraphs and of calls to the model's functions. */
#define HX_MAX_GRAPH_NESTING 64
/* The memory that a graph takes without its weights, once its functions are inlined. */
#define HX_MAX_GRAPH_BYTES (1024 * HX_MEGABYTE)

#endif
