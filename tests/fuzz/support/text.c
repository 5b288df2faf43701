#include "support/text.h"

hx_slice fuzz_json_part(const uint8_t *data, size_t size) {
    const uint8_t *newline = memchr(data, '\n', size);
    return (hx_slice){(const char *)data, newline ? (size_t)(newline + 1 - data) : size};
}

hx_slice fuzz_text_part(const uint8_t *data, size_t size) {
    return hx_slice_from((hx_slice){(const char *)data, size}, fuzz_json_part(data, size).size);
}

size_t fuzz_mutate_part(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    size_t kept = seed % 2 ? fuzz_json_part(data, size).size : 0;
    if (kept == size) kept = 0;
    return kept + LLVMFuzzerMutate(data + kept, size - kept, capacity - kept);
}
