/* Reads an ONNX file as an archive, whose nodes are ONNX's own. op.h says how those are translated. */
#ifndef HX_IMPORT_ONNX_MODEL_H
#define HX_IMPORT_ONNX_MODEL_H

#include "import/core/exported.h"

/* ONNX has no magic number. This is true if the bytes start as a ModelProto does. */
bool hx_is_onnx_file(const void *data, size_t size);
/* External weights are found from `path`. Names that outlive the archive go in `lasting`. Close the archive even if
 * this fails. */
hx_status hx_onnx_open_archive(hx_blob *file, const char *path, hx_arena *lasting, hx_archive *out, hx_error *error);

#endif
