/* An encodings file from AIMET. */
#include "import/onnx/aimet.h"
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    hx_arena arena = {.host = fuzz_begin(16 << 20)};
    hx_aimet_encodings encodings;
    hx_error error = {0};
    fuzz_succeeded(hx_read_aimet(&arena, data, size, &encodings, &error), &error);
    hx_arena_free(&arena);
    fuzz_end();
    return 0;
}
