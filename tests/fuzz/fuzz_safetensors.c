/* A .safetensors file, and so the JSON reader. */
#include "formats/safetensors.h"
#include "support/tensors.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    hx_tensor_file file = {.arena.host = fuzz_begin(16 << 20)};
    hx_error error = {0};
    if (fuzz_succeeded(hx_safetensors_parse(&file, data, size, &error), &error)) fuzz_read_tensors(&file);
    hx_tensor_file_close(&file);
    fuzz_end();
    return 0;
}
