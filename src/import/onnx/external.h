/* Finds the weights that an ONNX model keeps in other files. Those must be in the model's folder or below it, so that a
 * model from a stranger cannot copy a private file into a program. */
#ifndef HX_IMPORT_ONNX_EXTERNAL_H
#define HX_IMPORT_ONNX_EXTERNAL_H

#include "import/core/exported.h"
#include "import/onnx/fields.h"

typedef struct hx_external_reader {
    const char *model_path;
    hx_archive *archive; /* gets the files that are opened */
    hx_table by_path;
} hx_external_reader;

/* The bytes that a TensorProto's external_data names. `size` applies if that has no length. */
hx_span hx_read_external(hx_proto_reader *r, hx_external_reader *files, hx_message tensor, const char *name,
                         size_t size);

#endif
