/* What the ONNX reader refuses, beside base/limits.h. docs/limits.md explains each. */
#ifndef HX_IMPORT_ONNX_LIMITS_H
#define HX_IMPORT_ONNX_LIMITS_H

#include "base/limits.h"

/* The depth of subgraphs and of calls to the model's functions. */
#define HX_MAX_GRAPH_NESTING 64
/* Reading a graph and inlining its functions may take this many bytes, plus HX_MAX_GRAPH_GROWTH times the file's size.
 */
#define HX_MAX_GRAPH_BYTES (128 * HX_MEGABYTE)
#define HX_MAX_GRAPH_GROWTH 32

#endif
