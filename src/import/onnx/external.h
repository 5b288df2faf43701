/* Finds the weights that an ONNX model keeps in other files. Those must be in the model's folder or below it, so that a
 * model from a stranger cannot copy a private file into a program. */
#ifndef HX_IMPORT_ONNX_EXTERNAL_H
#define HX_IMPORT_ONNX_EXTERNAL_H

#include "formats/decoders/zip.h"
#include "import/onnx/fields.h"

typedef struct hx_external_files {
    const char *model_path;
    hx_unpacked *owner; /* keeps the files mapped */
    hx_table by_path;
    uint64_t hash; /* of every file that has been opened */
} hx_external_files;

/* The bytes that a TensorProto's external_data names. `size` applies if that has no length. */
hx_span hx_read_external(hx_proto_reader *r, hx_external_files *files, hx_message tensor, const char *name,
                         size_t size);

#endif
