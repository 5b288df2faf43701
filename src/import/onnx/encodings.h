/* Applies an encodings file to a float ONNX model, which then imports as its QDQ form would. */
#ifndef HX_IMPORT_ONNX_ENCODINGS_H
#define HX_IMPORT_ONNX_ENCODINGS_H

#include "base/blob.h"
#include "import/core/exported.h"

/* Puts a node that rounds after each tensor that the file names. Their names go in `lasting`. */
hx_status hx_apply_encodings(hx_archive *archive, const hx_blob *file, hx_arena *lasting, hx_error *error);

#endif
