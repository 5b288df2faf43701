/* What the fuzz targets share. */
#ifndef HX_FUZZ_FUZZ_H
#define HX_FUZZ_FUZZ_H

#include "base/buffer.h"
#include "base/number.h"

/* libFuzzer's interface. Each target defines the first, and may define the second. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

/* A host whose memory runs out at `bytes`, which keeps each input quick. fuzz_end aborts if any is still held. */
const hx_host *fuzz_begin(size_t bytes);
void fuzz_end(void);

/* Aborts, saying what is wrong, unless `holds`. */
void fuzz_require(bool holds, const char *what);
/* Says whether a call succeeded. Aborts if it failed without a message, or blamed hexcast for the input's fault. */
bool fuzz_succeeded(hx_status status, const hx_error *error);

/* The path of a file with these contents, until the next call. */
const char *fuzz_file(const void *data, size_t size);

/* A number below `count`, which is not zero. */
size_t fuzz_random(uint64_t *state, size_t count);
/* Ends a mutator: takes `changed` over as the new input, or if that is empty or too long changes plain bytes. */
size_t fuzz_replace(uint8_t *data, size_t size, size_t capacity, hx_buffer *changed);

#endif
