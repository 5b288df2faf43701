/* An encodings file from AIMET, applied to a small model with the input x, the weights u, v and w, and the results y
 * and z. */
#include "base/blob.h"
#include "support/running.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char path[] = FUZZ_CORPUS "/onnx/products.onnx";
    static hx_blob *model;
    fuzz_require(model || hx_blob_map_file(NULL, path, &model, NULL) == HX_OK, "the model cannot be read");
    fuzz_run_model(model->data, model->size, path, &(hx_import_options){.encodings_path = fuzz_file(data, size)});
    return 0;
}
